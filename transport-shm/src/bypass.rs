//! Writes packets to main memory, while taking the ring's lines back from the consumer crawls.

use std::time::Instant;

use transport_core::driver::Gauge;

use crate::lines::{self, CAN_BYPASS, LINE};
use crate::shared::BYPASS_FROM;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; LINE]);

#[derive(Default)]
pub(crate) struct Bypass {
    gauge: Gauge,
    /// How many more long packets go past the caches.
    pub(crate) left: u32,
    /// Where such a packet is put together, and how much of it the reserved one has.
    stage: Vec<Line>,
    staged: usize,
}

impl Bypass {
    /// Whether the next packet, if it has this length, is written to the ring untimed.
    #[inline(always)]
    pub(crate) fn is_plain(&self, len: usize) -> bool {
        !CAN_BYPASS || len < BYPASS_FROM || (self.left == 0 && !self.gauge.is_next())
    }

    /// Where to write what is meant for the `len` bytes at `place`.
    ///
    /// # Safety
    /// They must be whole lines that the caller may write.
    #[inline(always)]
    pub(crate) unsafe fn room(&mut self, place: *mut u8, len: usize) -> *mut u8 {
        self.staged = 0;
        if !CAN_BYPASS || len < BYPASS_FROM || (self.left == 0 && !self.gauge.is_due(len)) {
            return place;
        }
        // SAFETY: the caller vouches for it.
        unsafe { self.time_or_stage(place, len) }
    }

    #[inline(never)]
    unsafe fn time_or_stage(&mut self, place: *mut u8, len: usize) -> *mut u8 {
        if self.left == 0 {
            let began = Instant::now();
            // SAFETY: the caller of `room` vouches for it.
            unsafe { lines::claim(place, len) };
            self.left = self.gauge.judge(len, Gauge::crawled(len, began.elapsed()));
            return place;
        }
        (self.left, self.staged) = (self.left - 1, len);
        self.stage.resize(self.stage.len().max(len / LINE), Line([0; LINE]));
        self.stage.as_mut_ptr().cast()
    }

    /// Makes sure that the first `len` bytes of the last `room`, in whole lines, are at `place`.
    ///
    /// # Safety
    /// `place` must be the one that `room` was given, and still be the caller's to write.
    #[inline(always)]
    pub(crate) unsafe fn deliver(&mut self, place: *mut u8, len: usize) {
        let staged = std::mem::take(&mut self.staged).min(len);
        if staged > 0 {
            // SAFETY: both have had room for these lines since `room`.
            unsafe { lines::copy_past_caches(place, self.stage.as_ptr().cast(), staged) };
        }
    }
}
