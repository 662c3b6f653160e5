//! Puts, gets and atomics.
//!
//! An access to a region that is already mapped is done on the spot (`mapped`). Any other becomes
//! a request in its link's queue (`start`, `queue`), finds its way to the region (`routes`), and
//! is carried by this CPU, the fabric (`native`) or packets (`emulated`, answered by `serve`).

mod emulated;
mod holders;
mod mapped;
mod native;
mod ordering;
mod prompt;
mod queue;
mod routes;
mod serve;
mod start;

use std::collections::VecDeque;
use std::ptr::NonNull;

pub(super) use holders::ServedRegions;
pub(super) use mapped::MappedCache;
pub(super) use ordering::{FlushGroup, Marks};
use rustc_hash::FxHashMap;
pub(super) use serve::TargetSide;
pub(super) use start::Shape;

/// Layouts that a target remembers for each origin.
const LAYOUT_SLOTS: usize = 16;

/// One request in this many is pending even if the fabric has done it at once. Otherwise a caller
/// of blocking accesses would never advance, and so never hear that a region is freed. A prime, so
/// that it falls on each request of a loop in turn.
const PENDING_EVERY: u8 = 251;

/// A link's state as the origin of accesses.
#[derive(Default)]
pub(super) struct OriginSide {
    /// Accesses that are not over.
    pub(super) pending: usize,
    /// Their transfers, and flushes, that the driver has not completed.
    pub(super) in_driver: usize,
    /// What cannot be issued yet, and all that came after it.
    queue: VecDeque<queue::Request>,
    queued_fences: usize,
    /// Counts requests round to `PENDING_EVERY`.
    requests: u8,
    routes: FxHashMap<u64, routes::Route>,
    /// The first of the peer's slots, where a key to them has mapped it.
    slots: Option<NonNull<u8>>,
    written: Marks,
    /// The writes that a flush has been started for.
    flushing: Marks,
    pub(super) confirmed: Marks,
    /// The writes that must be visible before the next access.
    fence: Marks,
    /// The ids of the layouts that the target has, by slot; empty until one is sent.
    layouts: Vec<u64>,
    next_layout: usize,
}

impl OriginSide {
    #[inline]
    fn may_be_done_at_once(&mut self) -> bool {
        self.requests = if self.requests + 1 == PENDING_EVERY { 0 } else { self.requests + 1 };
        self.requests != 0
    }

    pub(super) fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    /// How many native writes the answer to the last one, a fetching update, shows to be visible.
    /// It says nothing of earlier ones.
    #[inline]
    fn confirmed_by_fetch(&self) -> u64 {
        if self.confirmed.native + 1 == self.written.native { self.written.native } else { 0 }
    }

    pub(super) fn has_unconfirmed_writes(&self) -> bool {
        !self.confirmed.covers(self.written)
    }

    /// Whether every write so far is visible at the target.
    #[inline]
    pub(super) fn is_flushed(&self) -> bool {
        self.queue.is_empty() && self.confirmed.covers(self.written)
    }
}
