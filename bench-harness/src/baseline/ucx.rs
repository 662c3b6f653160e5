//! The baseline on UCP's own calls, with UCX's default settings, as `ucx_perftest` has them: no
//! wake-ups, no recovery from a peer's death, and memory that UCX allocated.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;

use transport::Result;
use transport_ucx::ucp::sys::*;
use transport_ucx::ucp::{Context, Mapping, Recovery, Worker};

use super::{Area, Bare, Matching, Pairing, TAG};
use crate::workload::Case;

const MESSAGE: u32 = 0;

/// What the callbacks use.
struct Receiver {
    ucx: &'static Ucx,
    worker: ucp_worker_h,
    incoming: Mapping,
    /// Active messages that are in `incoming`, and that `receive` has yet to count.
    arrived: Cell<usize>,
    status: Cell<ucs_status_t>,
}

pub(super) struct BareUcp {
    /// First, so that it is destroyed before what its callbacks use.
    worker: Worker,
    receiver: Rc<Receiver>,
    outgoing: Mapping,
    exposed: Mapping,
    endpoint: ucp_ep_h,
    /// The partner's exposed area.
    far: u64,
    key: ucp_rkey_h,
    pending: Vec<*mut c_void>,
}

#[inline]
fn start_of(mapping: &Mapping) -> *mut c_void {
    mapping.memory().as_ptr().cast()
}

/// The parameters of an operation on this memory, which spare UCX from looking it up.
#[inline]
fn within(mapping: &Mapping) -> ucp_request_param_t {
    let op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
    ucp_request_param_t { op_attr_mask, memh: mapping.raw(), ..Default::default() }
}

impl Receiver {
    fn finished(&self, status: ucs_status_t) {
        match status {
            UCS_OK => self.arrived.set(self.arrived.get() + 1),
            failure => self.status.set(failure),
        }
    }
}

unsafe extern "C" fn on_message(
    argument: *mut c_void,
    _header: *const c_void,
    _header_len: usize,
    data: *mut c_void,
    len: usize,
    message: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: UCX passes back the receiver, with valid parameters.
    let (receiver, attributes) = unsafe { (&*argument.cast::<Receiver>(), (*message).recv_attr) };
    let to = start_of(&receiver.incoming);
    if len > receiver.incoming.memory().len() {
        receiver.finished(UCS_ERR_MESSAGE_TRUNCATED);
        return UCS_OK;
    }
    if attributes & u64::from(UCP_AM_RECV_ATTR_FLAG_RNDV) == 0 {
        // SAFETY: the data is here, and fits.
        unsafe { to.copy_from_nonoverlapping(data, len) };
        receiver.finished(UCS_OK);
        return UCS_OK;
    }
    let mut params = within(&receiver.incoming);
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    params.cb.recv_am = Some(on_fetched);
    params.user_data = argument;
    // SAFETY: `data` describes a payload that fits, and the receiver outlives the worker.
    match unsafe { receiver.ucx.ucp_am_recv_data_nbx(receiver.worker, data, to, len, &params) }
        .into()
    {
        Started::Done => receiver.finished(UCS_OK),
        Started::Failed(status) => receiver.finished(status),
        Started::Request(_) => {}
    }
    UCS_INPROGRESS
}

unsafe extern "C" fn on_fetched(
    request: *mut c_void,
    status: ucs_status_t,
    _len: usize,
    argument: *mut c_void,
) {
    // SAFETY: UCX passes back the receiver, and a request that has finished.
    unsafe {
        let receiver = &*argument.cast::<Receiver>();
        receiver.finished(status);
        receiver.ucx.ucp_request_free(request);
    }
}

unsafe extern "C" fn on_broken(argument: *mut c_void, _: ucp_ep_h, status: ucs_status_t) {
    // SAFETY: UCX passes back the receiver.
    unsafe { &*argument.cast::<Receiver>() }.status.set(status);
}

impl BareUcp {
    #[inline]
    fn check(&self, status: ucs_status_t) -> Result<()> {
        if status == UCS_OK { Ok(()) } else { Err(self.worker.failure(status, "run the baseline")) }
    }

    #[inline]
    fn note(&mut self, started: ucs_status_ptr_t) -> Result<()> {
        match started.into() {
            Started::Done => {}
            Started::Request(request) => self.pending.push(request),
            Started::Failed(status) => return self.check(status),
        }
        Ok(())
    }

    #[inline]
    fn progress(&self) -> Result<()> {
        if self.worker.progress() { Ok(()) } else { self.check(self.receiver.status.get()) }
    }

    /// Waits for every operation that has been noted.
    #[inline]
    fn wait(&mut self) -> Result<()> {
        let ucx = self.worker.ucx();
        while let Some(&request) = self.pending.last() {
            // SAFETY: a request is freed only as it leaves the list.
            match unsafe { ucx.ucp_request_check_status(request) } {
                UCS_INPROGRESS => self.progress()?,
                status => {
                    self.pending.pop();
                    // SAFETY: as above.
                    unsafe { ucx.ucp_request_free(request) };
                    self.check(status)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn finish(&mut self, started: ucs_status_ptr_t) -> Result<()> {
        self.note(started)?;
        self.wait()
    }

    /// `len`, which the harness keeps within the areas.
    #[inline]
    fn fitting(&self, len: usize) -> usize {
        assert!(len <= self.outgoing.memory().len(), "{len} bytes do not fit the baseline's areas");
        len
    }

    fn connect(&mut self, swap: &mut dyn FnMut(&[u8]) -> Result<Vec<u8>>) -> Result<()> {
        let address = swap(&self.worker.address()?)?;
        let key = swap(&self.exposed.pack_key()?)?;
        let far = swap(&(start_of(&self.exposed).addr() as u64).to_le_bytes())?;
        self.far = u64::from_le_bytes(far.try_into().expect("the partner sends an address too"));
        let arg = Rc::as_ptr(&self.receiver).cast_mut().cast();
        // SAFETY: the bytes are those of the partner's worker and mapping, and the receiver
        // outlives our worker.
        unsafe {
            self.worker.on_message(MESSAGE, Some(on_message), arg)?;
            let on_failure = ucp_err_handler { cb: Some(on_broken), arg };
            self.endpoint = self.worker.connect(&address, Recovery::None, on_failure)?;
            self.key = self.worker.unpack_key(self.endpoint, &key)?;
        }
        // UCX connects lazily, with both ends' help. After the second exchange, both know that
        // both have finished.
        for _ in 0..2 {
            self.send(Matching::Untagged, 0, 1)?;
            self.receive(Matching::Untagged, 0, 1)?;
        }
        Ok(())
    }
}

impl Bare for BareUcp {
    fn open(pairing: Pairing<'_>) -> Result<Self> {
        let context = Context::with_defaults(pairing.info)?;
        let worker = Worker::new(&context)?;
        let area = || Mapping::allocate(&context, pairing.capacity.next_multiple_of(4096));
        let receiver = Rc::new(Receiver {
            ucx: worker.ucx(),
            worker: worker.raw(),
            incoming: area()?,
            arrived: Cell::new(0),
            status: Cell::new(UCS_OK),
        });
        let mut bare = BareUcp {
            worker,
            receiver,
            outgoing: area()?,
            exposed: area()?,
            endpoint: ptr::null_mut(),
            far: 0,
            key: ptr::null_mut(),
            pending: Vec::new(),
        };
        if pairing.partner.is_some() {
            bare.connect(pairing.swap)?;
        }
        Ok(bare)
    }

    fn memory(&mut self, area: Area) -> &mut [u8] {
        let mapping = match area {
            Area::Outgoing => &self.outgoing,
            Area::Incoming => &self.receiver.incoming,
            Area::Exposed => &self.exposed,
        };
        // SAFETY: the pages are fresh or written, and no operation runs while they are borrowed.
        unsafe { mapping.memory().as_mut() }
    }

    fn prepare(&mut self, _: &Case) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn send(&mut self, matching: Matching, len: usize, count: usize) -> Result<()> {
        let (ucx, to, len) = (self.worker.ucx(), self.endpoint, self.fitting(len));
        let (data, params) = (start_of(&self.outgoing), within(&self.outgoing));
        for _ in 0..count {
            // SAFETY: the bytes are within an area, which outlives the worker.
            self.note(unsafe {
                match matching {
                    Matching::Untagged => {
                        ucx.ucp_am_send_nbx(to, MESSAGE, ptr::null(), 0, data, len, &params)
                    }
                    Matching::Tagged => ucx.ucp_tag_send_nbx(to, data, len, TAG, &params),
                    Matching::Synchronous => ucx.ucp_tag_send_sync_nbx(to, data, len, TAG, &params),
                }
            })?;
        }
        self.wait()
    }

    #[inline]
    fn receive(&mut self, matching: Matching, len: usize, count: usize) -> Result<()> {
        if matching == Matching::Untagged {
            while self.receiver.arrived.get() < count {
                self.progress()?;
            }
            self.receiver.arrived.update(|arrived| arrived - count);
            return Ok(());
        }
        let (ucx, worker, len) = (self.worker.ucx(), self.worker.raw(), self.fitting(len));
        let (to, params) = (start_of(&self.receiver.incoming), within(&self.receiver.incoming));
        for _ in 0..count {
            // SAFETY: as in `send`.
            self.note(unsafe { ucx.ucp_tag_recv_nbx(worker, to, len, TAG, !0, &params) })?;
        }
        self.wait()
    }

    #[inline]
    fn put(&mut self, len: usize) -> Result<()> {
        let (ucx, to, len) = (self.worker.ucx(), self.endpoint, self.fitting(len));
        let (data, params) = (start_of(&self.outgoing), within(&self.outgoing));
        // SAFETY: the bytes are within an area at both ends, and the key is this endpoint's.
        unsafe {
            self.note(ucx.ucp_put_nbx(to, data, len, self.far, self.key, &params))?;
            self.finish(ucx.ucp_ep_flush_nbx(to, &Default::default()))
        }
    }

    #[inline]
    fn get(&mut self, len: usize) -> Result<()> {
        let (ucx, from, len) = (self.worker.ucx(), self.endpoint, self.fitting(len));
        let (to, params) = (start_of(&self.receiver.incoming), within(&self.receiver.incoming));
        // SAFETY: as in `put`.
        self.finish(unsafe { ucx.ucp_get_nbx(from, to, len, self.far, self.key, &params) })
    }

    #[inline]
    fn fetch_add(&mut self) -> Result<u64> {
        static ONE: u64 = 1;
        let (ucx, one) = (self.worker.ucx(), (&raw const ONE).cast());
        let old = start_of(&self.receiver.incoming);
        let params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
            datatype: ucp_dt_make_contig(size_of::<u64>()),
            reply_buffer: old,
            ..Default::default()
        };
        let (to, add) = (self.endpoint, UCP_ATOMIC_OP_ADD);
        // SAFETY: as in `put`. An area is aligned, and has at least a page.
        unsafe {
            self.finish(ucx.ucp_atomic_op_nbx(to, add, one, 1, self.far, self.key, &params))?;
            Ok(old.cast::<u64>().read())
        }
    }
}

impl Drop for BareUcp {
    fn drop(&mut self) {
        let ucx = self.worker.ucx();
        // SAFETY: neither the requests nor the key are used again.
        unsafe {
            self.pending.iter().for_each(|&request| ucx.ucp_request_free(request));
            if !self.key.is_null() {
                ucx.ucp_rkey_destroy(self.key);
            }
        }
    }
}
