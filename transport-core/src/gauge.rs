//! Notices when reading what another core wrote is slower than going through main memory.
//!
//! Between the dies or sockets of a large processor, a cache line that one core has just written
//! reaches the other at a tenth of the speed of memory. Nothing tells a virtual machine how its
//! cores lie, and the scheduler moves ranks, so a few reads are timed.

use std::time::{Duration, Instant};

/// Reads between two that are timed.
const SAMPLE_EVERY: u8 = 32;
/// Slow reads in a row that mean more than a page fault or an interrupt.
const STRIKES: u8 = 3;
/// The first detour, in transfers. While each is followed by another, they grow up to the last.
const SHORTEST_DETOUR: u32 = 16;
const LONGEST_DETOUR: u32 = 4096;

/// The longest that `len` bytes take to come from memory or from a cache nearby: 5 GB/s.
fn allowance(len: usize) -> Duration {
    Duration::from_nanos(200 + len as u64 / 5)
}

/// Judges the reads from one peer's memory.
#[derive(Debug, Default)]
pub struct Gauge {
    untimed: u8,
    strikes: u8,
    last_detour: u32,
}

impl Gauge {
    /// The time now, if the read that follows is to be [judged](Self::judge).
    #[inline]
    pub fn start(&mut self) -> Option<Instant> {
        if self.untimed == 0 {
            return Some(Instant::now());
        }
        self.untimed -= 1;
        None
    }

    /// Given how long `len` bytes took, says how many transfers should now go another way.
    pub fn judge(&mut self, len: usize, took: Duration) -> u32 {
        if took <= allowance(len) {
            *self = Gauge { untimed: SAMPLE_EVERY, ..Gauge::default() };
            return 0;
        }
        self.strikes = (self.strikes + 1) % STRIKES;
        if self.strikes > 0 {
            return 0;
        }
        self.last_detour = (self.last_detour * 4).clamp(SHORTEST_DETOUR, LONGEST_DETOUR);
        self.last_detour
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_slow_reads_starts_a_detour_and_a_fast_one_resets_it() {
        let mut gauge = Gauge::default();
        let mut judge = |micros| gauge.judge(16 << 10, Duration::from_micros(micros));
        assert_eq!([8, 8, 1, 8, 8, 1].map(&mut judge), [0; 6]);
        assert_eq!([8; 6].map(&mut judge), [0, 0, 16, 0, 0, 64]);
        assert_eq!([8; 30].map(&mut judge)[29], LONGEST_DETOUR);
        assert_eq!([1, 8, 8, 8].map(&mut judge), [0, 0, 0, 16]);
    }
}
