//! Copies by AVX-512 byte permutes, which fill a destination cache line at a time however its bytes
//! are scattered. Loads and stores are masked, so holes are neither read nor written.

use std::arch::x86_64::{
    _MM_HINT_T0, _bzhi_u64, _mm_prefetch, _mm512_loadu_epi8, _mm512_mask_storeu_epi8,
    _mm512_maskz_loadu_epi8, _mm512_permutex2var_epi8, _mm512_permutexvar_epi8,
};

use super::plan::{MAX_PERIOD, Period};
use super::runs::{Pair, Pairs};
use super::shape::{Span, divide};
use super::walk::Memory;

const LINE: usize = 64;
const MAX_STEPS: usize = 1024;
/// A copy of more steps than this outgrows the core's caches, and gains from prefetching.
const CACHED_STEPS: usize = 32 << 10;
const PREFETCH_STEPS: usize = 16;

/// Some of the 64 bytes from a displacement on.
#[derive(Clone, Copy, Default)]
struct Window {
    at: isize,
    mask: u64,
}

impl Window {
    /// The lane of displacement `at`, if the window reaches it.
    fn lane(&self, at: isize) -> Option<usize> {
        Some(at.wrapping_sub(self.at).cast_unsigned()).filter(|&lane| lane < LINE)
    }

    fn include(&mut self, lane: usize, len: usize) {
        self.mask |= u64::MAX >> (LINE - len) << lane;
    }
}

/// A stretch of stream that goes from one or two windows of the source to one of the destination.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Step {
    /// For each lane of `to`, its lane in the two windows of `from` laid end to end.
    lanes: [u8; LINE],
    to: Window,
    from: [Window; 2],
    /// The position in the period of the step's first byte.
    position: usize,
}

impl Step {
    /// Takes in as much of the start of `run` as it can, and returns how much that is.
    fn take(&mut self, run: Pair, descending: bool) -> usize {
        let Some(to_lane) = self.to.lane(run.to) else { return 0 };
        let len = run.len.min(LINE - to_lane);
        for (index, window) in self.from.iter_mut().enumerate() {
            if window.mask == 0 {
                // Leave the room on the side where the next blocks will be.
                window.at = run.from.wrapping_sub_unsigned(if descending { LINE - len } else { 0 });
            }
            if let Some(from_lane) = window.lane(run.from) {
                let len = len.min(LINE - from_lane);
                window.include(from_lane, len);
                self.to.include(to_lane, len);
                for (offset, lane) in self.lanes[to_lane..][..len].iter_mut().enumerate() {
                    *lane = (index * LINE + from_lane + offset) as u8;
                }
                return len;
            }
        }
        0
    }

    /// `WIDE` may be false only if the second source window is empty.
    #[inline]
    #[target_feature(enable = "avx512bw,avx512vbmi")]
    unsafe fn copy<const WIDE: bool>(&self, memory: &Memory) {
        // SAFETY: the masks select just the step's bytes, for which the caller vouches.
        unsafe {
            let lanes = _mm512_loadu_epi8(self.lanes.as_ptr().cast());
            let load = |window: Window| {
                _mm512_maskz_loadu_epi8(window.mask, memory.from.wrapping_offset(window.at).cast())
            };
            let bytes = if WIDE {
                _mm512_permutex2var_epi8(load(self.from[0]), lanes, load(self.from[1]))
            } else {
                _mm512_permutexvar_epi8(lanes, load(self.from[0]))
            };
            let to = memory.to.wrapping_offset(self.to.at);
            _mm512_mask_storeu_epi8(to.cast(), self.to.mask, bytes);
        }
    }
}

/// The start of a step in the endless stream.
pub(super) struct Boundary {
    pub position: usize,
    period: usize,
    step: usize,
}

/// The steps of one period, in stream order.
#[derive(Default)]
pub(super) struct Shuffles {
    steps: Vec<Step>,
    period: Period,
    /// The stream position at which the first period starts.
    lead: usize,
    wide: bool,
}

impl Shuffles {
    /// Compiles the spans, whose `shortest` period has these `runs`. Returns whether the steps
    /// beat copying the runs one by one.
    pub fn compile(
        &mut self,
        to: Span,
        from: Span,
        shortest: Period,
        runs: &[Pair],
        skew: Option<u8>,
    ) -> bool {
        // Stores stay aligned if a period is a whole number of the destination's lines.
        let repeats = LINE >> shortest.to.trailing_zeros().min(LINE.ilog2());
        let repeats = if shortest.len * repeats <= MAX_PERIOD / 4 { repeats } else { 1 };
        self.period = Period::of(&to, &from, shortest.len * repeats);
        let moves = |run: &Pair| match run.len {
            len if len > LINE => 2 * len.div_ceil(LINE),
            len if len.is_power_of_two() => 1,
            _ => 2,
        };
        // A step costs about as much as two plain moves.
        let budget = (repeats * runs.iter().map(moves).sum::<usize>() / 2).min(MAX_STEPS);
        let skew_or_0 = isize::from(skew.unwrap_or(0));
        self.lead = 0;
        if !self.compile_steps(to, from, skew_or_0, budget + 1) {
            return false;
        }
        // Where one line holds the end of a period and the start of the next, start a line later.
        let (first, last) = (self.steps[0].to.at, self.steps[self.steps.len() - 1].to.at);
        if skew.is_some()
            && first.wrapping_add(self.period.to) == last
            && let Some(step) = self.steps.iter().find(|step| step.to.at != first)
        {
            self.lead = step.position;
            return self.compile_steps(to, from, skew_or_0, budget);
        }
        self.steps.len() <= budget
    }

    /// Fails if the period takes more than `budget` steps.
    fn compile_steps(&mut self, mut to: Span, mut from: Span, skew: isize, budget: usize) -> bool {
        (to.start, from.start) = (to.start + self.lead, from.start + self.lead);
        self.steps.clear();
        let mut position = 0;
        for mut run in Pairs::new(to, from, self.period.len) {
            while run.len > 0 {
                let taken = self.steps.last_mut().map_or(0, |step| step.take(run, from.stride < 0));
                if taken == 0 {
                    if self.steps.len() == budget {
                        return false;
                    }
                    let line = (run.to.wrapping_add(skew) & -(LINE as isize)).wrapping_sub(skew);
                    let (to, from) = (Window { at: line, mask: 0 }, Default::default());
                    self.steps.push(Step { lanes: [0; LINE], to, from, position });
                }
                run = run.skip(taken);
                position += taken;
            }
        }
        self.wide = self.steps.iter().any(|step| step.from[1].mask != 0);
        // An empty window is still loaded, and is slow if its address is not mapped.
        for step in self.steps.iter_mut().filter(|step| step.from[1].mask == 0) {
            step.from[1].at = step.from[0].at;
        }
        true
    }

    /// The first boundary at or after stream position `position`.
    #[inline]
    pub fn boundary_after(&self, position: usize) -> Boundary {
        match divide(position.saturating_sub(self.lead), self.period.len) {
            (period, 0) => self.boundary(period, 0),
            (period, within) => match self.steps.partition_point(|step| step.position < within) {
                step if step == self.steps.len() => self.boundary(period + 1, 0),
                step => self.boundary(period, step),
            },
        }
    }

    /// The last boundary at or before stream position `position`.
    #[inline]
    pub fn boundary_before(&self, position: usize) -> Option<Boundary> {
        Some(match divide(position.checked_sub(self.lead)?, self.period.len) {
            (period, 0) => self.boundary(period, 0),
            (period, within) => {
                self.boundary(period, self.steps.partition_point(|s| s.position <= within) - 1)
            }
        })
    }

    #[inline]
    fn boundary(&self, period: usize, step: usize) -> Boundary {
        let position = self.lead + period * self.period.len + self.steps[step].position;
        Boundary { position, period, step }
    }

    /// Runs the steps from `first` up to `end`, on `memory` at the spans' origins.
    ///
    /// # Safety
    ///
    /// The stream between the two must be valid to read and to write.
    #[target_feature(enable = "avx512bw,avx512vbmi")]
    pub unsafe fn copy(&self, memory: &Memory, first: &Boundary, end: &Boundary) {
        let at = |period| self.period.advance(memory, period);
        // SAFETY: the calls together run just the steps between the boundaries.
        unsafe {
            if first.period == end.period {
                return copy_steps::<true>(&self.steps[first.step..end.step], &at(first.period));
            }
            if first.step > 0 {
                copy_steps::<true>(&self.steps[first.step..], &at(first.period));
            }
            let whole = first.period + usize::from(first.step > 0);
            if (end.period - whole) * self.steps.len() > CACHED_STEPS {
                self.stream_periods(at(whole), end.period - whole);
            } else if self.wide {
                self.copy_periods::<true>(at(whole), end.period - whole);
            } else {
                self.copy_periods::<false>(at(whole), end.period - whole);
            }
            copy_steps::<true>(&self.steps[..end.step], &at(end.period));
        }
    }

    /// Copies `count` whole periods that are not expected to be in the caches.
    #[target_feature(enable = "avx512bw,avx512vbmi")]
    unsafe fn stream_periods(&self, memory: Memory, count: usize) {
        let (period, lead) = (self.period, PREFETCH_STEPS.div_ceil(self.steps.len()));
        for index in 0..count {
            let (now, soon) =
                (period.advance(&memory, index), period.advance(&memory, index + lead));
            for step in &self.steps {
                for window in step.from {
                    _mm_prefetch::<_MM_HINT_T0>(soon.from.wrapping_offset(window.at).cast());
                }
                _mm_prefetch::<_MM_HINT_T0>(soon.to.wrapping_offset(step.to.at).cast());
                // SAFETY: the caller vouches for `count` periods.
                unsafe { step.copy::<true>(&now) };
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx512bw,avx512vbmi")]
    unsafe fn copy_periods<const WIDE: bool>(&self, memory: Memory, count: usize) {
        // A short period gets a loop of its own, which keeps its steps in registers.
        macro_rules! repeat {
            ($steps:expr) => {{
                let (steps, period) = ($steps, self.period);
                for index in 0..count {
                    // SAFETY: the caller vouches for `count` periods.
                    unsafe { copy_steps::<WIDE>(&steps[..], &period.advance(&memory, index)) };
                }
            }};
        }
        match self.steps[..] {
            [a] => repeat!([a]),
            [a, b] => repeat!([a, b]),
            [a, b, c] => repeat!([a, b, c]),
            [a, b, c, d] => repeat!([a, b, c, d]),
            [a, b, c, d, e] => repeat!([a, b, c, d, e]),
            [a, b, c, d, e, f] => repeat!([a, b, c, d, e, f]),
            _ => repeat!(&self.steps[..]),
        }
    }
}

#[inline]
#[target_feature(enable = "avx512bw,avx512vbmi")]
unsafe fn copy_steps<const WIDE: bool>(steps: &[Step], memory: &Memory) {
    for step in steps {
        // SAFETY: the caller vouches for the bytes of each step.
        unsafe { step.copy::<WIDE>(memory) };
    }
}

/// Copies `len` bytes, at most 64, with no branch.
#[inline]
#[target_feature(enable = "avx512bw,bmi2")]
pub(super) unsafe fn copy_masked(to: *mut u8, from: *const u8, len: usize) {
    let mask = _bzhi_u64(u64::MAX, len as u32);
    // SAFETY: the mask selects the `len` bytes for which the caller vouches.
    unsafe { _mm512_mask_storeu_epi8(to.cast(), mask, _mm512_maskz_loadu_epi8(mask, from.cast())) };
}
