//! The baseline on libfabric's own calls: injects where they fit, and a queue with no wait object.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use transport::{AtomicOp, AtomicType, Result};
use transport_ofi::bare::sys::{self, call};
use transport_ofi::bare::{Endpoint, Region};

use super::areas::Areas;
use super::{Area, Bare, Matching, Pairing, TAG, lacks};
use crate::workload::{Case, Test};

const AGAIN: isize = -(sys::FI_EAGAIN as isize);
const REUSABLE: u64 = sys::FI_COMPLETION | sys::FI_INJECT_COMPLETE;
const VISIBLE: u64 = sys::FI_COMPLETION | sys::FI_DELIVERY_COMPLETE;
/// The most requests in flight.
const DEPTH: usize = 64;

/// The endpoint closes first, and so lets go of the memory and the contexts.
pub(super) struct Libfabric {
    endpoint: Endpoint,
    areas: Areas,
    /// Scratch space for the provider, one for each request in flight.
    _contexts: Vec<MaybeUninit<sys::fi_context2>>,
    idle: Vec<*mut c_void>,
    ep: *mut sys::fid_ep,
    queue: *mut sys::fid_cq,
    partner: sys::fi_addr_t,
    ours: Region,
    /// The partner's exposed area: its address and key.
    far: (u64, u64),
    max_inject: Option<usize>,
    max_overlapped: usize,
    tag: u64,
}

/// A message struct for `len` outgoing bytes.
macro_rules! message {
    ($kind:ident, $this:ident, $vector:expr, $context:expr $(, $field:ident: $value:expr)*) => {
        &sys::$kind {
            msg_iov: &$vector,
            desc: &mut { $this.ours.descriptor },
            iov_count: 1,
            addr: $this.partner,
            context: $context,
            data: 0,
            $($field: $value),*
        }
    };
}

impl Libfabric {
    #[inline]
    fn progress(&mut self) -> Result<()> {
        let mut entries = [const { MaybeUninit::<sys::fi_cq_msg_entry>::uninit() }; DEPTH];
        // SAFETY: the queue is open, and has entries of this format.
        let count =
            unsafe { call!(self.queue, ops.read(self.queue, entries.as_mut_ptr().cast(), DEPTH)) };
        match usize::try_from(count) {
            Ok(count) => self.idle.extend(entries[..count].iter().map(|entry| {
                // SAFETY: the call has filled this many.
                unsafe { entry.assume_init_ref() }.op_context
            })),
            Err(_) if count == AGAIN => {}
            Err(_) => return Err(self.endpoint.error(count)),
        }
        Ok(())
    }

    /// Makes a call until the provider takes it.
    #[inline]
    fn insist(&mut self, call: impl Fn(&Self) -> isize) -> Result<()> {
        loop {
            match call(self) {
                0 => return Ok(()),
                AGAIN => self.progress()?,
                code => return Err(self.endpoint.error(code)),
            }
        }
    }

    /// Makes a call that ends in a completion, with a context of its own.
    #[inline]
    fn post(&mut self, call: impl Fn(&Self, *mut c_void) -> isize) -> Result<()> {
        loop {
            match self.idle.pop() {
                Some(context) => return self.insist(|this| call(this, context)),
                None => self.progress()?,
            }
        }
    }

    #[inline]
    fn complete_all(&mut self) -> Result<()> {
        while self.idle.len() < DEPTH {
            self.progress()?;
        }
        Ok(())
    }

    #[inline]
    fn outgoing(&self, len: usize) -> sys::iovec {
        sys::iovec { iov_base: self.areas.start(Area::Outgoing, len).cast(), iov_len: len }
    }

    #[inline]
    fn start_send(&mut self, tag: Option<u64>, len: usize) -> Result<()> {
        let (ep, to, data) = (self.ep, self.partner, self.outgoing(len));
        // SAFETY: the endpoint is open, and the areas are registered and outlive it.
        unsafe {
            match (tag, Some(len) <= self.max_inject) {
                (None, true) => self.insist(|_| call!(ep, msg.inject(ep, data.iov_base, len, to))),
                (Some(tag), true) => {
                    self.insist(|_| call!(ep, tagged.inject(ep, data.iov_base, len, to, tag)))
                }
                (None, false) => self.post(|this, context| {
                    call!(ep, msg.sendmsg(ep, message!(fi_msg, this, data, context), REUSABLE))
                }),
                (Some(tag), false) => self.post(|this, context| {
                    let message = message!(fi_msg_tagged, this, data, context, tag: tag, ignore: 0);
                    call!(ep, tagged.sendmsg(ep, message, REUSABLE))
                }),
            }
        }
    }

    #[inline]
    fn start_receive(&mut self, tag: Option<u64>, len: usize) -> Result<()> {
        let (ep, desc, anyone) = (self.ep, self.ours.descriptor, sys::FI_ADDR_UNSPEC);
        let into = self.areas.start(Area::Incoming, len).cast();
        // SAFETY: as for a send.
        self.post(|_, context| unsafe {
            match tag {
                None => call!(ep, msg.recv(ep, into, len, desc, anyone, context)),
                Some(tag) => call!(ep, tagged.recv(ep, into, len, desc, anyone, tag, 0, context)),
            }
        })
    }

    fn tag(&self, matching: Matching) -> Option<u64> {
        (matching != Matching::Untagged).then_some(self.tag)
    }

    /// Few providers have `FI_MATCH_COMPLETE`, so a synchronous send waits for an empty message
    /// with this tag, as it does in the MPI libraries that run on libfabric.
    fn receipt_tag(&self) -> Option<u64> {
        Some(self.tag ^ 1)
    }
}

impl Bare for Libfabric {
    fn open(pairing: Pairing<'_>) -> Result<Self> {
        let areas = Areas::new(pairing.capacity);
        let mut endpoint = Endpoint::open(pairing.info)?;
        // SAFETY: the areas are dropped after the endpoint.
        let ours = unsafe { endpoint.register(areas.whole())? };
        let (mut partner, mut far) = (sys::FI_ADDR_UNSPEC, (0, 0));
        if pairing.partner.is_some() {
            let exposed = ours.address + areas.offset(Area::Exposed) as u64;
            let mut swap = |word: u64| -> Result<u64> {
                let bytes = (pairing.swap)(&word.to_le_bytes())?;
                Ok(bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
            };
            far = (swap(exposed)?, swap(ours.key)?);
            partner = endpoint.connect(&(pairing.swap)(&endpoint.address())?)?;
        }
        let mut contexts: Vec<_> = (0..DEPTH).map(|_| MaybeUninit::zeroed()).collect();
        let (ep, queue) = endpoint.objects();
        Ok(Libfabric {
            idle: contexts.iter_mut().map(|context| context.as_mut_ptr() as *mut c_void).collect(),
            _contexts: contexts,
            max_inject: endpoint.max_inject(),
            max_overlapped: endpoint.max_overlapped(),
            tag: TAG & endpoint.tag_mask(),
            endpoint,
            areas,
            ep,
            queue,
            partner,
            ours,
            far,
        })
    }

    fn memory(&mut self, area: Area) -> &mut [u8] {
        self.areas.get(area)
    }

    fn prepare(&mut self, case: &Case) -> Result<()> {
        if case.bytes > self.endpoint.max_transfer() {
            return Err(lacks("single transfer of this length"));
        }
        if case.test == Test::FetchAdd && !self.endpoint.has_atomic(AtomicType::U64, AtomicOp::Add)
        {
            return Err(lacks("atomics on this provider"));
        }
        Ok(())
    }

    #[inline]
    fn send(&mut self, matching: Matching, len: usize, count: usize) -> Result<()> {
        for _ in 0..count {
            self.start_send(self.tag(matching), len)?;
            if matching == Matching::Synchronous {
                self.start_receive(self.receipt_tag(), 0)?;
            }
            if len > self.max_overlapped {
                self.complete_all()?;
            }
        }
        self.complete_all()
    }

    #[inline]
    fn receive(&mut self, matching: Matching, len: usize, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.start_receive(self.tag(matching), len))?;
        self.complete_all()?;
        if matching == Matching::Synchronous {
            (0..count).try_for_each(|_| self.start_send(self.receipt_tag(), 0))?;
        }
        self.complete_all()
    }

    fn put(&mut self, len: usize) -> Result<()> {
        let (ep, data) = (self.ep, self.outgoing(len));
        let far = sys::fi_rma_iov { addr: self.far.0, len, key: self.far.1 };
        self.post(|this, context| {
            let message =
                message!(fi_msg_rma, this, data, context, rma_iov: &far, rma_iov_count: 1);
            // SAFETY: as for a send; the partner's areas are as long as ours.
            unsafe { call!(ep, rma.writemsg(ep, message, VISIBLE)) }
        })?;
        self.complete_all()
    }

    fn get(&mut self, len: usize) -> Result<()> {
        let (ep, desc, from, (at, key)) = (self.ep, self.ours.descriptor, self.partner, self.far);
        let into = self.areas.start(Area::Incoming, len).cast();
        // SAFETY: as for a put.
        self.post(|_, ctx| unsafe {
            call!(ep, rma.read(ep, into, len, desc, from, at, key, ctx))
        })?;
        self.complete_all()
    }

    fn fetch_add(&mut self) -> Result<u64> {
        let (ep, desc, to, (at, key)) = (self.ep, self.ours.descriptor, self.partner, self.far);
        self.areas.get(Area::Outgoing)[..8].copy_from_slice(&1u64.to_ne_bytes());
        let (one, old) = (self.outgoing(8).iov_base, self.areas.start(Area::Incoming, 8).cast());
        let (kind, op) = (sys::FI_UINT64, sys::FI_SUM);
        // SAFETY: as for a put, and `prepare` has found this atomic.
        self.post(|_, ctx| unsafe {
            call!(ep, atomic.readwrite(ep, one, 1, desc, old, desc, to, at, key, kind, op, ctx))
        })?;
        self.complete_all()?;
        // SAFETY: the area is aligned, and the provider is done with it.
        Ok(unsafe { old.cast::<u64>().read() })
    }
}
