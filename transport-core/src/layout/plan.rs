//! The compiled copy of one period: the stretch of stream after which a pair of spans repeats.

use super::kernels::{Isa, Rows};
use super::runs::{Pair, Pairs};
use super::shape::{Span, divide, step};
#[cfg(target_arch = "x86_64")]
use super::shuffle::Shuffles;
use super::walk::Memory;

/// The longest period that is compiled, in stream bytes.
pub(super) const MAX_PERIOD: usize = 32 << 10;
/// The most runs that a period may have.
const MAX_RUNS: usize = 2048;
/// How much of each side a tile spans, so that both stay in the first-level cache.
const TILE_BYTES: usize = 8 << 10;

/// A period's length in the stream and on each side.
#[derive(Clone, Copy, Default)]
pub(super) struct Period {
    pub len: usize,
    pub to: isize,
    pub from: isize,
}

impl Period {
    pub fn of(to: &Span, from: &Span, len: usize) -> Period {
        let advance = |span: &Span| step(0, len / span.size, span.stride);
        Period { len, to: advance(to), from: advance(from) }
    }

    /// `memory`, so many periods on.
    #[inline(always)]
    pub fn advance(&self, memory: &Memory, count: usize) -> Memory {
        memory.at(step(0, count, self.to), step(0, count, self.from))
    }
}

#[derive(Clone, Copy, Default)]
enum Method {
    /// Nothing beats following the descriptions.
    #[default]
    Walk,
    /// Each run in turn is copied for a tile of periods, by the kernel for its length.
    Tiles,
    #[cfg(target_arch = "x86_64")]
    Shuffles,
}

#[derive(Default)]
pub(super) struct Plan {
    method: Method,
    period: Period,
    runs: Vec<Pair>,
    #[cfg(target_arch = "x86_64")]
    shuffles: Shuffles,
}

impl Plan {
    /// The period's length, for items of at most [`MAX_PERIOD`] bytes.
    pub fn period(to: &Span, from: &Span) -> usize {
        let (mut a, mut b) = (to.size, from.size);
        while b != 0 {
            (a, b) = (b, a % b);
        }
        to.size / a * from.size
    }

    /// Replaces the plan with one for spans whose origins are 0, where `to` starts at 0.
    #[cold]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn compile(&mut self, to: Span, from: Span, skew: Option<u8>, isa: Isa) {
        self.method = Method::Walk;
        self.period = Period::of(&to, &from, Plan::period(&to, &from));
        if self.period.len > MAX_PERIOD {
            return;
        }
        self.runs.clear();
        self.runs.extend(Pairs::new(to, from, self.period.len).take(MAX_RUNS + 1));
        if self.runs.len() > MAX_RUNS {
            return;
        }
        // Tiles reorder the stream, which is only right if periods do not write over each other.
        let (low, high) = to
            .body
            .map_or((0, to.size.cast_signed()), |body| (body.outline.low, body.outline.high));
        if self.runs.len() > 1 && high.abs_diff(low) <= to.stride.unsigned_abs() {
            self.method = Method::Tiles;
        }
        #[cfg(target_arch = "x86_64")]
        if isa.has_shuffles() && self.shuffles.compile(to, from, self.period, &self.runs, skew) {
            self.method = Method::Shuffles;
        }
    }

    /// Copies as [`Memory::copy`] does and returns true, or does nothing if the plan does not help.
    ///
    /// # Safety
    ///
    /// Besides, the spans must be those that were compiled, but for their origins and for an equal
    /// advance of both positions.
    #[inline]
    pub unsafe fn copy(&self, memory: &Memory, to: &Span, from: &Span, len: usize) -> bool {
        let origins = memory.at(to.origin, from.origin);
        let range = to.start..to.start + len;
        // Copies the bytes of `edge`, a range of the destination's positions, without the plan.
        let walk = |edge: std::ops::Range<usize>| {
            if !edge.is_empty() {
                let from = Span { start: from.start + (edge.start - to.start), ..*from };
                // SAFETY: both callers pass a part of `range`.
                unsafe { memory.walk(&Span { start: edge.start, ..*to }, &from, edge.len(), None) };
            }
        };
        match self.method {
            Method::Walk => return false,
            Method::Tiles => {
                let (first, within) = divide(range.start, self.period.len);
                let (first, end) =
                    (first + usize::from(within > 0), divide(range.end, self.period.len).0);
                if first >= end {
                    return false;
                }
                walk(range.start..first * self.period.len);
                // SAFETY: these whole periods lie in `range`.
                unsafe { self.copy_tiles(self.period.advance(&origins, first), end - first) };
                walk(end * self.period.len..range.end);
            }
            #[cfg(target_arch = "x86_64")]
            Method::Shuffles => {
                let first = self.shuffles.boundary_after(range.start);
                let end = self.shuffles.boundary_before(range.end);
                let Some(end) = end.filter(|end| first.position < end.position) else {
                    return false;
                };
                walk(range.start..first.position);
                // SAFETY: the steps lie in `range`, and are compiled only if the CPU can run them.
                unsafe { self.shuffles.copy(&origins, &first, &end) };
                walk(end.position..range.end);
            }
        }
        true
    }

    /// Copies `periods` whole periods, the first at the start of `memory`.
    unsafe fn copy_tiles(&self, memory: Memory, periods: usize) {
        let Period { to: to_stride, from: from_stride, .. } = self.period;
        let width = to_stride.unsigned_abs().max(from_stride.unsigned_abs());
        let tile = (TILE_BYTES / width).max(8);
        memory.isa.specialise(
            #[inline(always)]
            move |isa| {
                for first in (0..periods).step_by(tile) {
                    let (memory, count) =
                        (self.period.advance(&memory, first), tile.min(periods - first));
                    for &Pair { to, from, len } in &self.runs {
                        let Memory { to, from, .. } = memory.at(to, from);
                        // SAFETY: these are one run's bytes in some of the caller's periods.
                        unsafe { Rows { to, from, len, count, to_stride, from_stride }.copy(isa) };
                    }
                }
            },
        );
    }
}
