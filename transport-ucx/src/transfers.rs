//! Puts, gets, atomics, and bulk moves as tagged messages.

use std::ffi::c_void;
use std::ptr;

use transport_core::driver::{Event, Far, Label, Local, Peer, Posted, Transfer};
use transport_core::{AtomicOp, AtomicType, Result, error};
use ucx_sys::*;

use crate::driver::{Kind, Request, UcxDriver, Work};

/// The bits of a tag that hold the slot. The rest are the sending driver's identity: a label's
/// sender may be reused, and would then match what an earlier peer left behind.
pub(crate) const SLOT_BITS: u64 = 127;
/// A slot that no label has.
pub(crate) const GREETING: u64 = 64;

fn tag(identity: u64, label: Label) -> ucp_tag_t {
    identity & !SLOT_BITS | u64::from(label.slot)
}

/// UCX's name for an atomic operation, if it has one.
pub(crate) fn opcode(element: AtomicType, op: AtomicOp) -> Option<ucp_atomic_op_t> {
    let is_integer = !matches!(element, AtomicType::F32 | AtomicType::F64);
    match op {
        // A read adds the integer 0, which leaves any bits alone.
        AtomicOp::Read => Some(UCP_ATOMIC_OP_ADD),
        AtomicOp::Write => Some(UCP_ATOMIC_OP_SWAP),
        AtomicOp::CompareSwap => Some(UCP_ATOMIC_OP_CSWAP),
        AtomicOp::Add if is_integer => Some(UCP_ATOMIC_OP_ADD),
        AtomicOp::And if is_integer => Some(UCP_ATOMIC_OP_AND),
        AtomicOp::Or if is_integer => Some(UCP_ATOMIC_OP_OR),
        AtomicOp::Xor if is_integer => Some(UCP_ATOMIC_OP_XOR),
        _ => None,
    }
}

#[inline]
fn first_byte(local: Local) -> *mut c_void {
    local.start.as_ptr().cast()
}

impl UcxDriver {
    /// # Safety
    /// That of `Driver::start`.
    #[inline]
    pub(crate) unsafe fn start_transfer(
        &mut self,
        peer: Peer,
        transfer: &Transfer,
        token: u64,
    ) -> Result<Posted> {
        let (ucx, link) = (self.worker.ucx, &self.links[peer.0 as usize]);
        let (endpoint, mut params) = (link.endpoint, self.mailbox.params());
        let mut kind = Kind::Plain;
        // SAFETY: the endpoint is open and the keys are its own. The caller keeps the memory valid
        // until the request has finished.
        let started = unsafe {
            match *transfer {
                Transfer::Write(from, to) => {
                    let (address, key) = self.locate(to);
                    self.name_mapping(from, &mut params);
                    ucx.ucp_put_nbx(endpoint, first_byte(from), from.len, address, key, &params)
                }
                Transfer::Read(to, from) => {
                    let (address, key) = self.locate(from);
                    self.name_mapping(to, &mut params);
                    ucx.ucp_get_nbx(endpoint, first_byte(to), to.len, address, key, &params)
                }
                Transfer::Flush if link.unanswered > 0 => return Ok(Posted::Retry),
                Transfer::Flush => ucx.ucp_ep_flush_nbx(endpoint, &params),
                Transfer::Atomic { element, op, operands, compares, results, target } => {
                    let opcode =
                        opcode(element, op).filter(|_| operands.len == element.size()).ok_or_else(
                            || error!(Unsupported, "UCX has no such {op:?} of {element:?}"),
                        )?;
                    let (operand, mut reply) = self.atomic_buffers(op, operands, compares, results);
                    let (address, mut key) = self.locate(target);
                    let mut endpoint = endpoint;
                    if self.worker.context.separate_atomics {
                        endpoint = self.atomic_endpoint(peer)?;
                        // A flush of the other endpoint would miss it, so it waits for an answer.
                        (kind, reply) = (Kind::SeparateAtomic, reply.or(Some(self.mailbox.sink())));
                        key =
                            self.keys[target.key.0 as usize].for_atomics(&self.worker, endpoint)?;
                    }
                    params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
                    params.datatype = ucp_dt_make_contig(operands.len);
                    if let Some(reply) = reply {
                        params.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
                        params.reply_buffer = reply;
                    }
                    ucx.ucp_atomic_op_nbx(endpoint, opcode, operand, 1, address, key, &params)
                }
                Transfer::Send(from, label) => {
                    let tag = tag(self.identity, label);
                    self.name_mapping(from, &mut params);
                    ucx.ucp_tag_send_nbx(endpoint, first_byte(from), from.len, tag, &params)
                }
                Transfer::Receive(to, label) => {
                    let (worker, tag) = (self.worker.raw(), tag(link.identity, label));
                    (kind, params) = (Kind::Receive, self.mailbox.receive_params());
                    self.name_mapping(to, &mut params);
                    ucx.ucp_tag_recv_nbx(worker, first_byte(to), to.len, tag, !0, &params)
                }
            }
        };
        match started.into() {
            Started::Done => return Ok(Posted::Done),
            Started::Request(request) => {
                self.links[peer.0 as usize].unanswered += usize::from(kind == Kind::SeparateAtomic);
                let work = Work::Transfer { token, kind };
                self.requests.insert(request, Request { peer: Some(peer), work });
            }
            Started::Failed(status) => self.transfer_failed(Some(peer), token, status),
        }
        Ok(Posted::Pending)
    }

    #[inline]
    fn locate(&self, far: Far) -> (u64, ucp_rkey_h) {
        let key = &self.keys[far.key.0 as usize];
        (key.start + far.offset, key.raw())
    }

    /// Saves UCX from registering memory again.
    #[inline]
    fn name_mapping(&self, local: Local, params: &mut ucp_request_param_t) {
        if let Some(registration) = local.registration {
            params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
            params.memh = self.registrations[registration.0 as usize].mapping.raw();
        }
    }

    /// The operand and the reply buffer, as UCX wants them.
    ///
    /// # Safety
    /// Each `Local` must be valid for one element.
    #[inline]
    unsafe fn atomic_buffers(
        &self,
        op: AtomicOp,
        operands: Local,
        compares: Option<Local>,
        results: Option<Local>,
    ) -> (*const c_void, Option<*mut c_void>) {
        static ZERO: u64 = 0;
        let reply = results.map(first_byte);
        match (op, compares.zip(results)) {
            (AtomicOp::Read, _) => ((&raw const ZERO).cast(), reply),
            // A swap always fetches.
            (AtomicOp::Write, _) => (first_byte(operands), reply.or(Some(self.mailbox.sink()))),
            // The reply buffer carries the new value in.
            (AtomicOp::CompareSwap, Some((compares, results))) => {
                // SAFETY: the caller's promise.
                unsafe { results.start.copy_from(operands.start, operands.len) };
                (first_byte(compares), reply)
            }
            _ => (first_byte(operands), reply),
        }
    }

    /// Queues the transfer's error, after the news of its peer's failure if that is the cause.
    #[cold]
    pub(crate) fn transfer_failed(&mut self, peer: Option<Peer>, token: u64, status: ucs_status_t) {
        let is_local = matches!(
            status,
            UCS_ERR_NO_MEMORY
                | UCS_ERR_INVALID_PARAM
                | UCS_ERR_UNSUPPORTED
                | UCS_ERR_MESSAGE_TRUNCATED
        );
        if let Some(peer) = peer.filter(|_| !is_local) {
            self.fail(peer, status);
        }
        let error = self.worker.failure(status, "complete a transfer");
        self.break_news(Event::Completed(token, Err(error)));
    }

    /// Throws away the bulk sends of a departed driver for which no receive was started.
    pub(crate) fn discard_unreceived(&self, identity: u64) {
        let (ucx, worker) = (self.worker.ucx, self.worker.raw());
        let (tag, mut found, params) =
            (identity & !SLOT_BITS, Default::default(), Default::default());
        loop {
            // SAFETY: a probed message is received once, into no memory at all.
            unsafe {
                let message =
                    ucx.ucp_tag_probe_nb(worker, tag, !SLOT_BITS | GREETING, 1, &mut found);
                if message.is_null() {
                    return;
                }
                let started =
                    ucx.ucp_tag_msg_recv_nbx(worker, ptr::null_mut(), 0, message, &params);
                self.worker.abandon(started);
            }
        }
    }
}
