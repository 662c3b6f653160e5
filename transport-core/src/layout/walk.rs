//! A copy that follows the two descriptions, and hands repeating stretches to compiled plans.

use super::cache::Plans;
use super::kernels::{Isa, Rows};
use super::runs;
use super::shape::{Body, Item, Part, Span, divide, step};

/// Inside a layout, a shorter stretch is not worth a look in the cache of plans.
const LONG_PART: usize = 512;

/// The two sides' addresses of displacement 0.
///
/// The safety contract of each method is that the bytes which it is asked to copy are valid to
/// read at `from` and to write at `to`.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    pub to: *mut u8,
    pub from: *const u8,
    pub isa: Isa,
}

impl Memory {
    /// The same memory, with displacements counted from `to` and `from`.
    #[inline(always)]
    pub fn at(&self, to: isize, from: isize) -> Memory {
        Memory { to: self.to.wrapping_offset(to), from: self.from.wrapping_offset(from), ..*self }
    }

    /// Copies `len` stream bytes, with a plan if `plans` has one to offer.
    #[inline]
    pub unsafe fn copy(&self, to: &Span, from: &Span, len: usize, mut plans: Option<&mut Plans>) {
        // SAFETY: each call copies just the caller's bytes.
        unsafe {
            if to.is_dense() && from.is_dense() {
                let memory = self.at(to.run().0, from.run().0);
                memory.to.copy_from(memory.from, len);
            } else if !plans.as_mut().is_some_and(|plans| plans.copy(self, to, from, len)) {
                self.walk(to, from, len, plans);
            }
        }
    }

    /// Copies `len` stream bytes by taking the larger of the two items apart.
    pub unsafe fn walk(&self, to: &Span, from: &Span, len: usize, plans: Option<&mut Plans>) {
        // SAFETY: each call copies just the caller's bytes.
        unsafe {
            if let Some(body) = from.body
                && (to.body.is_none() || from.size > to.size)
            {
                self.split::<false>(body, from, *to, len, plans);
            } else if let Some(body) = to.body {
                self.split::<true>(body, to, *from, len, plans);
            } else {
                self.copy_rows(*to, *from, len);
            }
        }
    }

    /// Copies part by part of `body`, the item of `split`, which is the destination if `SCATTER`.
    unsafe fn split<const SCATTER: bool>(
        &self,
        body: &Body,
        split: &Span,
        mut other: Span,
        mut len: usize,
        mut plans: Option<&mut Plans>,
    ) {
        if !other.is_dense() && split.size / body.parts.len() < LONG_PART {
            // Seeking in the other side for each short part costs more than walking both.
            let (to, from) = sides::<SCATTER, _>(split, &other);
            // SAFETY: the same bytes.
            return unsafe { self.copy_runs(to, from, len) };
        }
        let (mut origin, within) = split.locate();
        let mut parts = body.parts_from(within);
        let mut skip = within - parts[0].position;
        while len > 0 {
            let done = if other.is_dense() && skip == 0 {
                let (to, from) = sides::<SCATTER, _>(origin, other.locate().0);
                // SAFETY: these are the next of the caller's bytes, `len` at most.
                unsafe { self.at(to, from).copy_short_parts::<SCATTER>(&mut parts, len) }
            } else {
                0
            };
            (other.start, len) = (other.start + done, len - done);
            if let [part, rest @ ..] = parts
                && len > 0
            {
                let (span, done) = (part.span(origin, skip), len.min(part.size() - skip));
                let (to, from) = sides::<SCATTER, _>(&span, &other);
                let plans = plans.as_deref_mut().filter(|_| done >= LONG_PART);
                // SAFETY: as above.
                unsafe { self.copy(to, from, done, plans) };
                (other.start, len, parts, skip) = (other.start + done, len - done, rest, 0);
            }
            if parts.is_empty() {
                (origin, parts) = (step(origin, 1, split.stride), &body.parts);
            }
        }
    }

    /// Copies leading parts of a few blocks each to or from contiguous bytes, while they fit `len`.
    /// Takes them off `parts` and returns their size.
    unsafe fn copy_short_parts<const SCATTER: bool>(
        self,
        parts: &mut &[Part],
        len: usize,
    ) -> usize {
        self.isa.specialise(
            #[inline(always)]
            move |isa| {
                let (mut done, mut left) = (0, *parts);
                while let [part, rest @ ..] = left
                    && let (&Item::Block(block), ..=4) = (&part.item, part.count)
                    && block * part.count <= len - done
                {
                    for index in 0..part.count {
                        let at = step(part.at, index, part.stride);
                        let (to, from) = sides::<SCATTER, _>(at, done.cast_signed());
                        let Memory { to, from, .. } = self.at(to, from);
                        // SAFETY: the block is among the caller's `len` bytes.
                        unsafe { isa.copy_block(to, from, block) };
                        done += block;
                    }
                    left = rest;
                }
                *parts = left;
                done
            },
        )
    }

    /// Copies run by run, which suits any pair of spans.
    unsafe fn copy_runs(self, to: &Span, from: &Span, len: usize) {
        self.isa.specialise(
            #[inline(always)]
            move |isa| {
                for run in runs::Pairs::new(*to, *from, len) {
                    let Memory { to, from, .. } = self.at(run.to, run.from);
                    // SAFETY: the run is among the caller's bytes.
                    unsafe { isa.copy_block(to, from, run.len) };
                }
            },
        );
    }

    /// Copies between two spans of plain blocks.
    unsafe fn copy_rows(self, mut to: Span, mut from: Span, mut left: usize) {
        self.isa.specialise(
            #[inline(always)]
            move |isa| {
                while left > 0 {
                    let ((to_at, to_room), (from_at, from_room)) = (to.run(), from.run());
                    let len = to_room.min(from_room).min(left);
                    // A side gives further runs of `len` from later blocks, or else from this one.
                    let supply = |span: &Span, room: usize| match span.size == len && room == len {
                        true => (left, span.stride),
                        false => (left.min(room), len.cast_signed()),
                    };
                    let (to_bytes, to_stride) = supply(&to, to_room);
                    let (from_bytes, from_stride) = supply(&from, from_room);
                    let count = divide(to_bytes.min(from_bytes), len).0;
                    let at = self.at(to_at, from_at);
                    let rows =
                        Rows { to: at.to, from: at.from, len, count, to_stride, from_stride };
                    // SAFETY: the rows are the next of the caller's bytes, `left` at most.
                    unsafe { rows.copy(isa) };
                    to.start += count * len;
                    from.start += count * len;
                    left -= count * len;
                }
            },
        );
    }
}

/// The destination and the source, given the side that is being split and the other.
#[inline(always)]
fn sides<const SCATTER: bool, T>(split: T, other: T) -> (T, T) {
    if SCATTER { (split, other) } else { (other, split) }
}
