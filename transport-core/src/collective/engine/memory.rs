//! A running collective's buffers, and the spare ones.

use std::slice;

use crate::collective::schedule::{Area, Merge, Schedule, Slice, Target};
use crate::memory::{Lender, copy_bytes};
use crate::{Buffer, Ops, Result};

const AREAS: [Area; 3] = [Area::Input, Area::Output, Area::Scratch];
const POOLED_BUFFERS: usize = 8;
/// Longer buffers go back to the heap: their transfer dwarfs their allocation.
const POOLED_LEN: usize = 16 << 20;

/// One for each of a run's buffers.
pub(super) type Lenders = [Lender; 3];

/// The input, the output and scratch space.
///
/// Parts of them are lent to transfers while others are used here, so no reference ever covers a
/// whole buffer. That no part is written while something else uses it is the schedule's rule.
#[derive(Default)]
pub(super) struct Memory([Buffer; 3]);

impl Memory {
    #[inline]
    pub(super) fn new(input: Buffer, output: Buffer, scratch: Buffer) -> Self {
        Memory([input, output, scratch])
    }

    #[inline]
    pub(super) fn into_buffers(self) -> [Buffer; 3] {
        self.0
    }

    /// Whether it is long enough for `schedule`.
    #[inline(always)]
    pub(super) fn holds(&self, schedule: &Schedule) -> bool {
        AREAS.into_iter().all(|area| self.0[area as usize].len() >= schedule.extent(area))
    }

    /// Swaps those of the engine's own buffers that are too short for `schedule`.
    #[inline(always)]
    pub(super) fn grow(
        &mut self,
        ops: &dyn Ops,
        pool: &mut Pool,
        schedule: &Schedule,
    ) -> Result<()> {
        for area in AREAS {
            if self.0[area as usize].len() < schedule.extent(area) {
                pool.swap(ops, &mut self.0[area as usize], schedule.extent(area))?;
            }
        }
        Ok(())
    }

    /// Copies to the start of one of the engine's own buffers, before its run begins.
    #[inline(always)]
    pub(super) fn fill(&mut self, area: Area, bytes: &[u8]) {
        copy(&mut self.0[area as usize][..bytes.len()], bytes);
    }

    /// Copies from the start of the output, after its run has ended.
    #[inline(always)]
    pub(super) fn empty_into(&self, bytes: &mut [u8]) {
        copy(bytes, &self.0[Area::Output as usize][..bytes.len()]);
    }

    #[inline(always)]
    fn address(&self, slice: Slice) -> *mut u8 {
        let buffer = &self.0[slice.area as usize];
        assert!(slice.range().end <= buffer.len(), "a schedule stays within its extents");
        buffer.as_raw().wrapping_add(slice.offset)
    }

    #[inline(always)]
    pub(super) fn read(&self, slice: Slice) -> &[u8] {
        // SAFETY: the bytes lie in a buffer held here, and the schedule lets no transfer write them.
        unsafe { slice::from_raw_parts(self.address(slice), slice.len) }
    }

    /// The bytes that a receive writes, and its operand.
    #[inline(always)]
    pub(super) fn target(&mut self, &Target { into, merge }: &Target) -> (&mut [u8], Merge<&[u8]>) {
        let (into, operand) = self.write_and_read(into, merge.operand().unwrap_or(Slice::EMPTY));
        (into, merge.map(|_| operand))
    }

    #[inline(always)]
    pub(super) fn write_and_read(&mut self, into: Slice, from: Slice) -> (&mut [u8], &[u8]) {
        assert!(into.area != Area::Input && !into.overlaps(from), "a schedule writes what it may");
        // SAFETY: the bytes lie in a buffer that is ours alone and apart from those read, and the
        // schedule lets no transfer use them.
        (unsafe { slice::from_raw_parts_mut(self.address(into), into.len) }, self.read(from))
    }

    /// Some bytes for a transfer that is over before the schedule uses them in any other way.
    pub(super) fn lend(&mut self, lenders: &mut Lenders, slice: Slice) -> Buffer {
        let area = slice.area as usize;
        // SAFETY: by the schedule's rule, and because the input is only ever lent to be read. A run
        // recalls its loans after each round, or gives up its memory and its lenders together.
        unsafe { lenders[area].lend(&mut self.0[area], slice.range()) }
    }

    /// Like `lend`, for a caller's input. No one writes that, so its parts need no counting.
    pub(super) fn share_input(&mut self, slice: Slice) -> Buffer {
        // SAFETY: it is a shared buffer, and its parts are only ever given to be read.
        unsafe { self.0[Area::Input as usize].alias(slice.range()) }
    }

    /// Makes all of the memory the run's alone again.
    #[inline(never)]
    pub(super) fn recall(&mut self, lenders: &mut Lenders) {
        lenders.iter_mut().zip(&mut self.0).for_each(|(lender, buffer)| lender.recall(buffer));
    }

    /// Whether the caller may free some of this memory once the collective has completed.
    pub(super) fn is_borrowed(&self) -> bool {
        self.0.iter().any(|buffer| buffer.is_raw() && !buffer.is_empty())
    }

    /// The output of a collective that has failed: a copy, if a transfer may still use it.
    pub(super) fn salvage(self, lent: bool) -> Buffer {
        let [_, output, _] = self.0;
        if !lent || output.is_raw() { output } else { output.snapshot() }
    }
}

/// Like `copy_from_slice`, but short copies need no call.
#[inline(always)]
pub(super) fn copy(into: &mut [u8], from: &[u8]) {
    assert!(into.len() == from.len(), "a copy has two ends of one length");
    // SAFETY: both have this length.
    unsafe { copy_bytes(into.as_mut_ptr(), from.as_ptr(), from.len()) };
}

/// Library buffers that are kept for reuse, shortest first.
#[derive(Default)]
pub(super) struct Pool(Vec<Buffer>);

impl Pool {
    /// A buffer of at least `len` bytes.
    #[inline]
    pub(super) fn take(&mut self, ops: &dyn Ops, len: usize) -> Result<Buffer> {
        if len == 0 {
            return Ok(Buffer::default());
        }
        match self.0.iter().position(|buffer| buffer.len() >= len) {
            Some(at) => Ok(self.0.remove(at)),
            None if len > POOLED_LEN => ops.job().scratch(len),
            None => ops.job().scratch(len.next_power_of_two()),
        }
    }

    #[inline(never)]
    fn swap(&mut self, ops: &dyn Ops, buffer: &mut Buffer, len: usize) -> Result<()> {
        let longer = self.take(ops, len)?;
        self.give(std::mem::replace(buffer, longer));
        Ok(())
    }

    /// A buffer that starts with `bytes`.
    #[inline]
    pub(super) fn copy_of(&mut self, ops: &dyn Ops, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.take(ops, bytes.len())?;
        buffer[..bytes.len()].copy_from_slice(bytes);
        Ok(buffer)
    }

    #[inline]
    pub(super) fn give(&mut self, buffer: Buffer) {
        if buffer.is_empty() || buffer.len() > POOLED_LEN {
            return;
        }
        if self.0.len() == POOLED_BUFFERS {
            // Either end may be stale, and a long buffer can stand in for a short one.
            self.0.remove(0);
        }
        let at = self.0.partition_point(|kept| kept.len() <= buffer.len());
        self.0.insert(at, buffer);
    }
}
