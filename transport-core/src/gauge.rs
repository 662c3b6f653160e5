//! Decides when data should take another way, from the timing of a few copies.
//!
//! What is fastest between two cores depends on how they lie. Between dies or sockets, writing
//! lines that the other has read runs at a fifth of the speed of memory. Nothing tells a
//! virtual machine how its cores lie, and the scheduler moves ranks, so it has to be measured.

use std::time::Duration;

/// Bytes between two copies that are judged, and what each copy counts for beyond its length.
const SAMPLE_EVERY: usize = 2 << 20;
const PER_COPY: usize = 16 << 10;
/// Slow copies in a row that mean more than a page fault, an interrupt or a first use.
const STRIKES: u8 = 3;
/// The first detour, in such bytes. While each is followed by another, they grow up to the last.
const SHORTEST_DETOUR: usize = 32 << 20;
const LONGEST_DETOUR: usize = 1 << 30;

/// Judges the copies between this core and one peer's.
#[derive(Debug, Default)]
pub struct Gauge {
    unjudged: usize,
    strikes: u8,
    last_detour: usize,
}

impl Gauge {
    /// Whether `len` bytes took longer than they would through memory: 7 GB/s.
    pub fn crawled(len: usize, took: Duration) -> bool {
        took > Duration::from_nanos(100 + len as u64 / 7)
    }

    /// Whether the next copy, of `len` bytes, is to be [judged](Self::judge).
    #[inline]
    pub fn is_due(&mut self, len: usize) -> bool {
        let due = self.is_next();
        self.unjudged = self.unjudged.saturating_sub(len.saturating_add(PER_COPY));
        due
    }

    /// What [`is_due`](Self::is_due) will say next.
    #[inline]
    pub fn is_next(&self) -> bool {
        self.unjudged == 0
    }

    /// Notes whether a copy was slow, and says how many more of `len` bytes should now go another way.
    pub fn judge(&mut self, len: usize, slow: bool) -> u32 {
        if !slow {
            // The first copies after a detour may be fast only because of it.
            *self = Gauge { unjudged: SAMPLE_EVERY, strikes: 0, last_detour: self.last_detour / 2 };
            return 0;
        }
        self.strikes = (self.strikes + 1) % STRIKES;
        if self.strikes > 0 {
            return 0;
        }
        self.last_detour = (self.last_detour * 8).clamp(SHORTEST_DETOUR, LONGEST_DETOUR);
        (self.last_detour / len.saturating_add(PER_COPY)) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_slow_copies_starts_a_detour_and_fast_ones_shorten_the_next() {
        let (mut gauge, len) = (Gauge::default(), 16 << 10);
        let mut judge =
            |micros| gauge.judge(len, Gauge::crawled(len, Duration::from_micros(micros)));
        assert_eq!([8, 8, 1, 8, 8, 1].map(&mut judge), [0; 6]);
        assert_eq!([8; 6].map(&mut judge), [0, 0, 1024, 0, 0, 8192]);
        assert_eq!([8; 30].map(&mut judge)[29], 32768);
        assert_eq!([1; 30].map(&mut judge), [0; 30]);
        assert_eq!([8; 3].map(&mut judge), [0, 0, 1024]);
    }
}
