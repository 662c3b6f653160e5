//! Sends payloads as packets for a while, where reading them from the sender's heap is slower.
//!
//! One copy is best when the receiver's cache holds the bytes already, or the payload overflows the
//! sender's. Otherwise the sender must take each line back before it can write the next payload.

use std::time::{Duration, Instant};

use super::Engine;
use super::link::LinkId;
use super::wire::{Frame, Kind};
use crate::Result;
use crate::gauge::Gauge;
use crate::layout::Place;
use crate::memory::{Handling, Span};

/// Lines that are read one after the other, and the longest that takes from a core's own cache.
const PROBES: usize = 16;
const FROM_OWN_CACHE: Duration = Duration::from_nanos(220);

#[derive(Default)]
pub(super) struct Detours {
    /// Judge our reads from the peer's heap, and our share of the writes to it.
    pub(super) reads: Gauge,
    writes: Gauge,
    /// How many of our payloads, up to which length, the peer still wants as packets.
    left: u64,
    longest: usize,
}

impl Detours {
    /// Whether this payload goes as packets.
    #[inline]
    pub(super) fn take(&mut self, len: usize) -> bool {
        let taken = self.left > 0 && len <= self.longest;
        self.left -= u64::from(taken);
        taken
    }

    /// Runs a copy of `len` bytes to the peer's heap, and now and then judges it.
    #[inline]
    pub(super) fn watch_write(&mut self, len: usize, write: impl FnOnce()) {
        let began = self.writes.is_due(len).then(Instant::now);
        write();
        let Some(began) = began else { return };
        let count = self.writes.judge(len, Gauge::crawled(len, began.elapsed()));
        if count > 0 {
            (self.left, self.longest) = (count.into(), usize::MAX);
        }
    }
}

/// Whether the bytes seem to be in this core's own cache.
///
/// # Safety
/// They must be readable, and `len` must not be 0.
unsafe fn are_at_hand(first: *const u8, len: usize) -> bool {
    let (began, zero, mut wait) = (Instant::now(), std::hint::black_box(0), 0);
    // Each address depends on the last byte, and the order is one that no prefetcher follows.
    for probe in (0..PROBES).map(|probe| (probe * probe + probe) / 2 % PROBES) {
        // SAFETY: `wait` is 0, so this is one of the caller's bytes.
        wait =
            usize::from(unsafe { first.add(len / PROBES * probe + wait).read_volatile() }) & zero;
    }
    began.elapsed() <= FROM_OWN_CACHE
}

impl Engine {
    /// Writes the first `len` bytes of a payload, and tells its sender if that was a slow way.
    ///
    /// # Safety
    /// As [`Engine::write`], with `from` contiguous and `len` not 0.
    #[cold]
    pub(super) unsafe fn write_and_judge(
        &mut self,
        link: LinkId,
        sink: &Span,
        from: Place<'_>,
        len: usize,
    ) -> Result<()> {
        let max_pushed = self.links[link].limits.max_pushed;
        // A sender with copying of its own would not overlap its half of a push with ours.
        let may_push = sink.len <= max_pushed && !sink.is(Handling::UNAIDED);
        // SAFETY: the caller vouches for the bytes.
        let fresh = may_push && !unsafe { are_at_hand(from.base.wrapping_add(from.start), len) };
        let began = Instant::now();
        // SAFETY: as above.
        let written = unsafe { self.write(sink, 0, from, len) };
        let crawled = Gauge::crawled(len, began.elapsed());
        let count = self.links[link].detours.reads.judge(len, fresh || crawled);
        if count > 0 {
            let longest = if crawled { usize::MAX } else { max_pushed };
            self.control(link, Kind::Detour.head(), [count.into(), longest as u64]);
        }
        written
    }

    pub(super) fn on_detour(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let ([count, longest], detours) = (frame.words()?, &mut self.links[link].detours);
        (detours.left, detours.longest) = (count, longest as usize);
        Some(())
    }
}
