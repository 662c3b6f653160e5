//! The `+strict` test mode: plays a demanding NIC on top of a software provider.
//!
//! It refuses memory without a covering, bound and enabled region, uses each request's context as
//! scratch space, answers "retry" at random, and reorders completions.

use libfabric_sys as sys;
use rustc_hash::{FxHashMap, FxHashSet};
use transport_core::driver::MIN_PACKET;
use transport_core::{Result, error};

use crate::offer::Offer;
use crate::request::{Request, Span};

/// One request in this many is told to retry.
const RETRY_ODDS: u32 = 5;
const SCRIBBLE: [usize; 8] = [0x5a5a_5a5a; 8];

/// Gives an offer small limits and the slowest way to flush.
pub fn shrink(offer: &mut Offer) {
    offer.max_transfer = offer.max_transfer.min(100_000);
    offer.depths = (32, 8);
    offer.quirks.max_packet = 2 * MIN_PACKET;
    offer.quirks.durable_inject = false;
    offer.quirks.read_to_flush = true;
}

struct Region {
    range: std::ops::Range<usize>,
    access: u64,
    bound: bool,
}

/// What the played NIC knows. A broken rule fails the request, or panics if no request is at hand.
pub struct Strict {
    max_transfer: usize,
    regions: FxHashMap<*mut sys::fid_mr, Region>,
    in_flight: FxHashSet<*mut sys::fi_context2>,
    random: u32,
}

impl Strict {
    pub fn new(offer: &Offer) -> Self {
        let (regions, in_flight) = Default::default();
        Strict { max_transfer: offer.max_transfer, regions, in_flight, random: 1 }
    }

    pub fn registered(&mut self, span: Span, access: u64) {
        let start = span.start.addr().get();
        let region = Region { range: start..start + span.len, access, bound: false };
        self.regions.insert(span.region, region);
    }

    /// Stands in for binding a region to the endpoint and enabling it.
    pub fn bind(&mut self, region: *mut sys::fid_mr) {
        self.regions.get_mut(&region).expect("strict: an unknown region is bound").bound = true;
    }

    pub fn closed(&mut self, region: *mut sys::fid_mr) {
        assert!(self.regions.remove(&region).is_some(), "strict: a region is closed twice");
    }

    /// Checks that the endpoint may be closed.
    pub fn shutting(&self) {
        assert!(self.regions.is_empty(), "strict: an endpoint is closed before its regions");
    }

    /// Checks a request, and says whether it may go now.
    #[inline(never)]
    pub fn admit(&mut self, request: &Request, context: *mut sys::fi_context2) -> Result<bool> {
        match *request {
            Request::Send(span) | Request::SendTagged(span, _) => self.check(span, sys::FI_SEND)?,
            Request::Receive(span) | Request::ReceiveTagged(span, _) => {
                self.check(span, sys::FI_RECV)?;
            }
            Request::Write(span, _) => self.check(span, sys::FI_WRITE)?,
            Request::Read(span, _) => self.check(span, sys::FI_READ)?,
            Request::Atomic { operands, compares, results, .. } => {
                self.check(operands, sys::FI_WRITE)?;
                compares.map_or(Ok(()), |span| self.check(span, sys::FI_WRITE))?;
                results.map_or(Ok(()), |span| self.check(span, sys::FI_READ))?;
            }
        }
        if self.in_flight.contains(&context) {
            return Err(error!(Fabric, "strict: a context is used by two requests"));
        }
        self.random = self.random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        Ok(!(self.random >> 16).is_multiple_of(RETRY_ODDS))
    }

    fn check(&self, span: Span, access: u64) -> Result<()> {
        let (start, len) = (span.start.addr().get(), span.len);
        let fault = match self.regions.get(&span.region) {
            _ if len > self.max_transfer => "is over the limit",
            None => "has no descriptor",
            Some(region) if !region.bound => "has a region that is not bound to the endpoint",
            Some(region) if region.access & access == 0 => "has a region without that access",
            Some(Region { range, .. }) if start < range.start || start + len > range.end => {
                "reaches outside its region"
            }
            Some(_) => return Ok(()),
        };
        Err(error!(Fabric, "strict: a buffer of {len} bytes {fault}"))
    }

    /// Fills the context of a request that has been taken.
    ///
    /// # Safety
    /// The context must stay until its completion, and the real provider must not use it.
    pub unsafe fn occupy(&mut self, context: *mut sys::fi_context2) {
        self.in_flight.insert(context);
        // SAFETY: the caller vouches for it.
        unsafe { context.cast::<[usize; 8]>().write(SCRIBBLE) };
    }

    /// Checks that the context of a request that has ended was left alone.
    #[inline(never)]
    pub fn complete(&mut self, context: *mut sys::fi_context2) {
        if self.in_flight.remove(&context) {
            // SAFETY: `occupy`'s caller has kept it.
            let scratch = unsafe { context.cast::<[usize; 8]>().read() };
            assert!(scratch == SCRIBBLE, "strict: a context was written while in flight");
        }
    }
}
