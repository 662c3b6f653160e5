//! UCX's callbacks. They may run inside any call, so they only leave word for the driver.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::rc::Rc;
use std::slice;

use ucx_sys::*;

use crate::unjam::SLOT_BYTES;

/// Bytes in a chunk of copied packets.
const CHUNK: usize = 128 << 10;

/// A shorter packet is copied sooner than UCX can lend it and take it back.
const WORTH_BORROWING: usize = 512;

/// From a packet's first byte in a slot of a shared-memory queue into that slot's second line.
const TO_SECOND_LINE: usize = 32;

/// A packet that has arrived.
pub(crate) struct Arrival {
    pub bytes: NonNull<[u8]>,
    /// Whether the bytes are UCX's, and are to be given back.
    pub borrowed: bool,
}

/// What the callbacks have heard.
#[derive(Default)]
pub(crate) struct Mail {
    arrivals: VecDeque<Arrival>,
    pub finished: VecDeque<(*mut c_void, ucs_status_t)>,
    pub broken: VecDeque<(ucp_ep_h, ucs_status_t)>,
    /// Copies of the packets that UCX does not lend. A chunk never grows, so they never move.
    chunks: Vec<Vec<u8>>,
    filling: usize,
    /// Where the last packet lay that UCX did not offer to lend.
    last_in_slot: usize,
}

impl Mail {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.arrivals.is_empty() && self.finished.is_empty() && self.broken.is_empty()
    }

    /// Asks for the second cache line of the next slot. UCX polls only the first, which no packet
    /// fits in, and would fetch the two one after the other.
    #[inline]
    pub fn expect_packet(&self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch has no effect but on timing, whatever the address.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            let line = self.last_in_slot + SLOT_BYTES + TO_SECOND_LINE;
            _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(line));
        }
    }

    /// The next packet. Once there is none, the room of the copies is reused.
    #[inline]
    pub fn next_arrival(&mut self) -> Option<Arrival> {
        self.arrivals.pop_front().or_else(|| {
            self.chunks.iter_mut().take(self.filling + 1).for_each(Vec::clear);
            self.filling = 0;
            None
        })
    }

    /// Takes in what a greeting held, if that was anything.
    pub fn deliver_copy(&mut self, packet: &[u8]) {
        if !packet.is_empty() {
            let bytes = self.copy(packet);
            self.arrivals.push_back(Arrival { bytes, borrowed: false });
        }
    }

    #[inline]
    fn copy(&mut self, packet: &[u8]) -> NonNull<[u8]> {
        loop {
            match self.chunks.get_mut(self.filling) {
                Some(chunk) if packet.len() <= chunk.capacity() - chunk.len() => {
                    let start = chunk.len();
                    chunk.extend_from_slice(packet);
                    return NonNull::from(&chunk[start..]);
                }
                Some(_) => self.filling += 1,
                None => self.chunks.push(Vec::with_capacity(CHUNK.max(packet.len()))),
            }
        }
    }
}

/// The mail, at an address that the callbacks can keep. It must outlive the worker, and is never
/// borrowed across a call of UCX.
#[derive(Default)]
pub(crate) struct Mailbox {
    mail: Rc<RefCell<Mail>>,
    sink: Rc<Cell<u64>>,
}

impl Mailbox {
    #[inline]
    pub fn open(&self) -> RefMut<'_, Mail> {
        self.mail.borrow_mut()
    }

    /// The argument for each of the callbacks.
    #[inline]
    pub fn argument(&self) -> *mut c_void {
        Rc::as_ptr(&self.mail).cast_mut().cast()
    }

    /// Where UCX may put a fetched value that nobody wants.
    #[inline]
    pub fn sink(&self) -> *mut c_void {
        self.sink.as_ptr().cast()
    }

    /// The parameters of an operation whose request turns up in [`Mail::finished`].
    #[inline]
    pub fn params(&self) -> ucp_request_param_t {
        let mut params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
            user_data: self.argument(),
            ..Default::default()
        };
        params.cb.send = Some(on_finished);
        params
    }

    /// The same for a tagged receive.
    #[inline]
    pub fn receive_params(&self) -> ucp_request_param_t {
        let mut params = self.params();
        params.cb.recv = Some(on_received);
        params
    }
}

/// # Safety
/// `argument` must come from [`Mailbox::argument`] of a mailbox that is still there.
#[inline]
unsafe fn mail<'a>(argument: *mut c_void) -> RefMut<'a, Mail> {
    // SAFETY: the caller's promise. Callbacks run on the thread that calls the worker.
    unsafe { &*argument.cast::<RefCell<Mail>>() }.borrow_mut()
}

pub(crate) unsafe extern "C" fn on_packet(
    argument: *mut c_void,
    _header: *const c_void,
    _header_len: usize,
    data: *mut c_void,
    len: usize,
    params: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: UCX passes back the mailbox's argument, with valid parameters.
    let (mut mail, attributes) = unsafe { (mail(argument), (*params).recv_attr) };
    // Packets are sent eagerly, so a rendezvous is none of ours.
    if attributes & u64::from(UCP_AM_RECV_ATTR_FLAG_RNDV) != 0 {
        return UCS_OK;
    }
    let data = NonNull::new(data.cast::<u8>()).unwrap_or(NonNull::dangling());
    let lent = attributes & u64::from(UCP_AM_RECV_ATTR_FLAG_DATA) != 0;
    if !lent {
        mail.last_in_slot = data.addr().get();
    }
    let borrowed = lent && len >= WORTH_BORROWING;
    let bytes = if borrowed {
        NonNull::slice_from_raw_parts(data, len)
    } else {
        // SAFETY: the data is valid until this callback returns.
        mail.copy(unsafe { slice::from_raw_parts(data.as_ptr(), len) })
    };
    mail.arrivals.push_back(Arrival { bytes, borrowed });
    if borrowed { UCS_INPROGRESS } else { UCS_OK }
}

unsafe extern "C" fn on_finished(
    request: *mut c_void,
    status: ucs_status_t,
    argument: *mut c_void,
) {
    // SAFETY: UCX passes back the mailbox's argument.
    unsafe { mail(argument) }.finished.push_back((request, status));
}

unsafe extern "C" fn on_received(
    request: *mut c_void,
    status: ucs_status_t,
    _message: *const ucp_tag_recv_info_t,
    argument: *mut c_void,
) {
    // SAFETY: UCX passes back the mailbox's argument.
    unsafe { on_finished(request, status, argument) }
}

pub(crate) unsafe extern "C" fn on_broken(
    argument: *mut c_void,
    endpoint: ucp_ep_h,
    status: ucs_status_t,
) {
    // SAFETY: UCX passes back the mailbox's argument.
    unsafe { mail(argument) }.broken.push_back((endpoint, status));
}
