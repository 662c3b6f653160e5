//! What a port is asked to do, in libfabric's terms.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

use libfabric_sys as sys;
use transport_core::{AtomicOp, AtomicType};

/// Local memory, and the region that covers it if there is one.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: NonNull<u8>,
    pub len: usize,
    pub region: *mut sys::fid_mr,
}

impl Span {
    #[inline]
    pub fn buffer(&self) -> *mut c_void {
        self.start.as_ptr().cast()
    }

    #[inline]
    pub fn vector(&self) -> sys::iovec {
        sys::iovec { iov_base: self.buffer(), iov_len: self.len }
    }

    /// # Safety
    /// The region must be open.
    #[inline]
    pub unsafe fn descriptor(&self) -> *mut c_void {
        // SAFETY: the caller vouches for it.
        unsafe { self.region.as_ref() }.map_or(null_mut(), |region| region.mem_desc)
    }
}

/// A place in a peer's region, as the provider addresses it.
#[derive(Clone, Copy)]
pub struct Target {
    pub address: u64,
    pub key: u64,
}

/// One call that ends in a completion.
#[derive(Clone, Copy)]
pub enum Request {
    Send(Span),
    Receive(Span),
    SendTagged(Span, u64),
    ReceiveTagged(Span, u64),
    /// Complete only when visible at the target, as is an atomic.
    Write(Span, Target),
    Read(Span, Target),
    Atomic {
        element: AtomicType,
        op: AtomicOp,
        operands: Span,
        compares: Option<Span>,
        results: Option<Span>,
        target: Target,
    },
}

impl Request {
    /// The bytes of data that it sends, or `None` for a receive.
    #[inline(always)]
    pub fn sent_len(&self) -> Option<usize> {
        match *self {
            Request::Receive(_) | Request::ReceiveTagged(..) => None,
            Request::Read(..) => Some(0),
            Request::Send(span)
            | Request::SendTagged(span, _)
            | Request::Write(span, _)
            | Request::Atomic { operands: span, .. } => Some(span.len),
        }
    }
}

pub fn atomic_codes(element: AtomicType, op: AtomicOp) -> (sys::fi_datatype, sys::fi_op) {
    // These move and compare bits, which providers would treat as numbers if they were floats.
    let bits = matches!(op, AtomicOp::Read | AtomicOp::Write | AtomicOp::CompareSwap);
    let datatype = match element {
        AtomicType::I32 if !bits => sys::FI_INT32,
        AtomicType::I64 if !bits => sys::FI_INT64,
        AtomicType::F32 if !bits => sys::FI_FLOAT,
        AtomicType::F64 if !bits => sys::FI_DOUBLE,
        _ if element.size() == 4 => sys::FI_UINT32,
        _ => sys::FI_UINT64,
    };
    let op = match op {
        AtomicOp::Read => sys::FI_ATOMIC_READ,
        AtomicOp::Write => sys::FI_ATOMIC_WRITE,
        AtomicOp::CompareSwap => sys::FI_CSWAP,
        AtomicOp::Add => sys::FI_SUM,
        AtomicOp::Min => sys::FI_MIN,
        AtomicOp::Max => sys::FI_MAX,
        AtomicOp::And => sys::FI_BAND,
        AtomicOp::Or => sys::FI_BOR,
        AtomicOp::Xor => sys::FI_BXOR,
    };
    (datatype, op)
}
