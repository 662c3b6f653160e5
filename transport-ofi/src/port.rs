//! A context's endpoint and completion queue. Every data call to libfabric is made here.

use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;

use libfabric_sys::{self as sys, call};
use transport_core::{AtomicOp, AtomicType, Error, Result, error};

use crate::addresses::Address;
use crate::bell::Bell;
use crate::domain::Domain;
use crate::endpoint::{Handles, name_of};
use crate::library::{Object, failure};
use crate::offer::Offer;
use crate::request::{Request, Span, Target, atomic_codes};
use crate::strict::Strict;

const AGAIN: isize = -(sys::FI_EAGAIN as isize);
const NO_MEMORY: isize = -(rustix::io::Errno::NOMEM.raw_os_error() as isize);

/// A request that has failed: its context, which is null if there is none, and the cause.
pub type Failure = (*mut sys::fi_context2, Error);

/// The pointers are to the objects of `handles`.
pub struct Port {
    pub transmit: *mut sys::fid_ep,
    receive: *mut sys::fid_ep,
    pub queue: *mut sys::fid_cq,
    handles: Option<Handles>,
    /// Whether they are contexts of a scalable endpoint.
    shared: bool,
    pub bell: Option<Bell>,
    pub address: Address,
    pub strict: Option<Box<Strict>>,
    pub domain: Arc<Domain>,
}

// SAFETY: the pointers are to objects that the port owns.
unsafe impl Send for Port {}

impl Port {
    /// Opens a context's port; `index` is its place in the domain's scalable endpoint, if any.
    pub fn open(domain: Arc<Domain>, context: u16, index: u16) -> Result<Port> {
        let offer = domain.offer();
        let handles = Handles::open(&domain, context, index)?;
        let name = name_of(handles.endpoint())?;
        let bell = offer.has_bell.then(|| Bell::beside(&name)).flatten();
        let address = Address {
            nonce: RandomState::new().hash_one(context) as u16,
            index,
            provider: offer.signature(),
            bell: bell.as_ref().map_or(0, |bell| bell.port),
            name,
        };
        Ok(Port {
            transmit: handles.endpoints[0].raw(),
            receive: handles.endpoints[handles.endpoints.len() - 1].raw(),
            queue: handles.queue.raw(),
            strict: offer.strict.then(|| Box::new(Strict::new(offer))),
            handles: Some(handles),
            shared: domain.scalable.is_some(),
            bell,
            address,
            domain,
        })
    }

    #[inline]
    pub fn offer(&self) -> &Offer {
        self.domain.offer()
    }

    /// Binds a region of this domain to the endpoint, and enables it.
    pub fn adopt(&mut self, region: &Object<sys::fid_mr>) -> Result<()> {
        if let Some(strict) = &mut self.strict {
            strict.bind(region.raw());
            return Ok(());
        }
        let endpoint = self.handles.as_ref().expect("the port is open").endpoint();
        // SAFETY: the driver closes such regions before the endpoint.
        unsafe { region.bind(endpoint, 0) }.and_then(|()| region.enable())
    }

    /// Gives up the endpoints. Closing them lets go of all requests' memory.
    ///
    /// # Safety
    /// The port may only be dropped afterwards.
    pub unsafe fn shut(&mut self) -> Option<Handles> {
        self.strict.as_deref().inspect(|strict| strict.shutting());
        self.handles.take()
    }

    /// The most elements that one atomic of this kind takes, whether it fetches or not.
    pub fn atomic_count(&self, element: AtomicType, op: AtomicOp) -> usize {
        if !self.offer().atomics || !element.has(op) {
            return 0;
        }
        let (datatype, code) = atomic_codes(element, op);
        // SAFETY: an endpoint with atomics has their table.
        let table = unsafe { &*(*self.transmit).atomic };
        let queries = match op {
            AtomicOp::Read => &[table.readwritevalid][..],
            AtomicOp::CompareSwap => &[table.compwritevalid],
            _ => &[table.writevalid, table.readwritevalid],
        };
        let counts = queries.iter().flatten().map(|valid| {
            let mut count = 0;
            // SAFETY: the endpoint is open.
            let refusal = unsafe { valid(self.transmit, datatype, code, &raw mut count) };
            if refusal == 0 { count } else { 0 }
        });
        // Results that no one has asked for go to a packet's buffer.
        let limits = self.offer().limits();
        let most =
            if self.offer().quirks.must_fetch { limits.max_packet } else { limits.max_transfer };
        counts.min().unwrap_or(0).min(most / element.size())
    }

    /// Sends up to `inject_size` bytes with no completion. `false` means "try again".
    #[inline]
    pub fn inject(&mut self, bytes: &[u8], to: sys::fi_addr_t) -> Result<bool> {
        let (endpoint, buffer) = (self.transmit, bytes.as_ptr().cast());
        // SAFETY: the endpoint is open, and the call keeps no pointer.
        accepted(unsafe { call!(endpoint, msg.inject(endpoint, buffer, bytes.len(), to)) })
    }

    /// Starts a request. `false` means "try again".
    ///
    /// # Safety
    /// Its memory and regions, and `context`, belong to the provider until it completes or the
    /// port is shut.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        request: &Request,
        to: sys::fi_addr_t,
        context: *mut sys::fi_context2,
    ) -> Result<bool> {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            if let Some(strict) = &mut self.strict
                && !strict.admit(request, context)?
            {
                return Ok(false);
            }
            let taken = match (self.call(request, to, context.cast()), request) {
                // This is how shm says that its receive or completion queue is full.
                (NO_MEMORY, Request::Receive(..) | Request::ReceiveTagged(..)) => Ok(false),
                (code, _) => accepted(code),
            };
            if let Some(strict) = &mut self.strict
                && matches!(taken, Ok(true))
            {
                strict.occupy(context);
            }
            taken
        }
    }

    #[inline(always)]
    unsafe fn call(&self, request: &Request, addr: sys::fi_addr_t, context: *mut c_void) -> isize {
        const REUSABLE: u64 = sys::FI_COMPLETION | sys::FI_INJECT_COMPLETE;
        const VISIBLE: u64 = sys::FI_COMPLETION | sys::FI_DELIVERY_COMPLETE;
        let (tx, rx, anyone) = (self.transmit, self.receive, sys::FI_ADDR_UNSPEC);
        // All of libfabric's message structs share these fields.
        macro_rules! message {
            ($kind:ident, $span:expr, $vector:expr $(, $field:ident: $value:expr)*) => {
                &sys::$kind {
                    msg_iov: &$vector,
                    desc: &mut $span.descriptor(),
                    iov_count: 1,
                    addr,
                    context,
                    data: 0,
                    $($field: $value),*
                }
            };
        }
        // SAFETY: the endpoints are open, `post`'s caller vouches for the memory, and the
        // provider reads the message structs only during the call.
        unsafe {
            match *request {
                Request::Send(s) => {
                    call!(tx, msg.sendmsg(tx, message!(fi_msg, s, s.vector()), REUSABLE))
                }
                Request::Receive(s) => {
                    call!(rx, msg.recv(rx, s.buffer(), s.len, s.descriptor(), anyone, context))
                }
                Request::SendTagged(s, tag) => {
                    let message = message!(fi_msg_tagged, s, s.vector(), tag: tag, ignore: 0);
                    call!(tx, tagged.sendmsg(tx, message, REUSABLE))
                }
                Request::ReceiveTagged(s, tag) => {
                    let (buffer, descriptor) = (s.buffer(), s.descriptor());
                    call!(rx, tagged.recv(rx, buffer, s.len, descriptor, anyone, tag, 0, context))
                }
                Request::Write(s, Target { address, key }) => {
                    let far = sys::fi_rma_iov { addr: address, len: s.len, key };
                    let message =
                        message!(fi_msg_rma, s, s.vector(), rma_iov: &far, rma_iov_count: 1);
                    call!(tx, rma.writemsg(tx, message, VISIBLE))
                }
                Request::Read(s, Target { address: at, key }) => {
                    let (buffer, descriptor) = (s.buffer(), s.descriptor());
                    call!(tx, rma.read(tx, buffer, s.len, descriptor, addr, at, key, context))
                }
                Request::Atomic { element, op, operands, compares, results, target } => {
                    let (datatype, op) = atomic_codes(element, op);
                    let count = operands.len / element.size();
                    let vector = |span: Span| sys::fi_ioc { addr: span.buffer(), count };
                    let far = sys::fi_rma_ioc { addr: target.address, count, key: target.key };
                    let message = message!(
                        fi_msg_atomic, operands, vector(operands),
                        rma_iov: &far, rma_iov_count: 1, datatype: datatype, op: op
                    );
                    let Some(results) = results else {
                        return call!(tx, atomic.writemsg(tx, message, VISIBLE));
                    };
                    let (old, old_desc) = (&mut vector(results), &mut results.descriptor());
                    let Some(compares) = compares else {
                        return call!(
                            tx,
                            atomic.readwritemsg(tx, message, old, old_desc, 1, VISIBLE)
                        );
                    };
                    let (same, desc) = (&vector(compares), &mut compares.descriptor());
                    call!(
                        tx,
                        atomic.compwritemsg(tx, message, same, desc, 1, old, old_desc, 1, VISIBLE)
                    )
                }
            }
        }
    }

    /// Asks the provider to end a posted receive. If it can, the receive completes with an error.
    pub fn cancel(&mut self, context: *mut sys::fi_context2) {
        // SAFETY: the endpoint is open, and the context is only compared.
        unsafe { call!(self.receive, ops.cancel(self.receive.cast(), context.cast())) };
    }

    /// Makes progress, and leaves the completions in the queue.
    pub fn nudge(&mut self) {
        if let Some(_running) = self.domain.running() {
            // SAFETY: the queue is open, and no entry is asked for.
            unsafe { call!(self.queue, ops.read(self.queue, null_mut(), 0)) };
        }
    }

    /// Makes progress, and fills the empty `completions` up to their capacity. False if a failure
    /// waits instead.
    #[inline(always)]
    pub fn poll(&mut self, completions: &mut Vec<sys::fi_cq_msg_entry>) -> bool {
        let (queue, room) = (self.queue, completions.capacity());
        let running = self.shared.then(|| self.domain.running());
        if let Some(None) = running {
            return false;
        }
        // SAFETY: the queue is open and has this format.
        let count = unsafe { call!(queue, ops.read(queue, completions.as_mut_ptr().cast(), room)) };
        let Ok(count) = usize::try_from(count) else { return count == AGAIN };
        // SAFETY: the call has filled this many.
        unsafe { completions.set_len(count) };
        if let Some(strict) = &mut self.strict {
            completions.iter().for_each(|entry| strict.complete(entry.op_context.cast()));
            completions.reverse();
        }
        true
    }

    /// Takes the failure that `poll` has met. An error means that the port has failed as a whole.
    #[cold]
    pub fn take_failure(&mut self) -> Result<Option<Failure>> {
        if self.domain.running().is_none() {
            return Err(error!(
                Fabric,
                "a context of this scalable endpoint closed with a transfer stuck"
            ));
        }
        let failure = self.read_failure();
        if let (Some(strict), Some((context, _))) = (&mut self.strict, &failure) {
            strict.complete(*context);
        }
        Ok(failure)
    }

    #[cold]
    pub fn read_failure(&self) -> Option<Failure> {
        let queue = self.queue;
        // SAFETY: zeros ask for no error data, and the second entry is room for the fields that
        // later versions have added.
        let [entry, _] = unsafe {
            let mut entries: [sys::fi_cq_err_entry; 2] = mem::zeroed();
            (call!(queue, ops.readerr(queue, entries.as_mut_ptr(), 0)) > 0).then_some(entries)?
        };
        let error = failure("transfer", entry.err.saturating_abs()).during(format_args!(
            "{} on {}",
            self.offer().provider,
            self.offer().device
        ));
        Some((entry.op_context.cast(), error))
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        let descriptor = self.handles.as_ref()?.descriptor?;
        // SAFETY: it is open as long as the queue.
        Some(unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    /// Whether it is safe to sleep on the descriptor.
    pub fn try_wait(&mut self) -> bool {
        let (fabric, mut queue) = (self.domain.provider.fabric.raw(), self.queue.cast());
        // SAFETY: both are open.
        unsafe { call!(fabric, ops.trywait(fabric, &raw mut queue, 1)) == 0 }
    }
}

#[inline]
fn accepted(code: isize) -> Result<bool> {
    match code {
        0 => Ok(true),
        AGAIN => Ok(false),
        _ => Err(failure("data call", -code as c_int)),
    }
}
