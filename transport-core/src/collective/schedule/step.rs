//! What schedules are made of.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::collective) enum Area {
    Input,
    Output,
    Scratch,
}

/// Some bytes of one of a collective's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::collective) struct Slice {
    pub(in crate::collective) area: Area,
    pub(in crate::collective) offset: usize,
    pub(in crate::collective) len: usize,
}

impl Slice {
    pub(in crate::collective) const EMPTY: Self = Slice::output(0);

    pub(super) const fn output(len: usize) -> Self {
        Slice { area: Area::Output, offset: 0, len }
    }

    pub(super) fn part(self, range: Range<usize>) -> Self {
        // An empty part may have any offset, even one past the buffer.
        let offset = if range.is_empty() { 0 } else { self.offset + range.start };
        Slice { area: self.area, offset, len: range.len() }
    }

    /// The `index`th of consecutive parts of `len` bytes.
    pub(super) fn nth(self, index: u32, len: usize) -> Self {
        self.part(index as usize * len..(index as usize + 1) * len)
    }

    #[inline]
    pub(in crate::collective) fn range(self) -> Range<usize> {
        self.offset..self.offset + self.len
    }

    #[inline]
    pub(in crate::collective) fn overlaps(self, other: Slice) -> bool {
        let (ours, theirs) = (self.range(), other.range());
        self.area == other.area && ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }
}

/// What becomes of data that arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::collective) enum Merge<Operand = Slice> {
    /// It is copied.
    Replace,
    /// It is the right operand, and what its place holds is the left.
    Onto,
    /// It is the right operand, and this is the left.
    After(Operand),
    /// It is the left operand, and this is the right.
    Before(Operand),
}

impl<T> Merge<T> {
    #[inline(always)]
    pub(in crate::collective) fn map<U>(self, f: impl FnOnce(T) -> U) -> Merge<U> {
        match self {
            Merge::Replace => Merge::Replace,
            Merge::Onto => Merge::Onto,
            Merge::After(operand) => Merge::After(f(operand)),
            Merge::Before(operand) => Merge::Before(f(operand)),
        }
    }

    #[inline(always)]
    pub(in crate::collective) fn operand(self) -> Option<T> {
        match self {
            Merge::Replace | Merge::Onto => None,
            Merge::After(operand) | Merge::Before(operand) => Some(operand),
        }
    }

    pub(in crate::collective) fn as_ref(&self) -> Merge<&T> {
        match self {
            Merge::Replace => Merge::Replace,
            Merge::Onto => Merge::Onto,
            Merge::After(operand) => Merge::After(operand),
            Merge::Before(operand) => Merge::Before(operand),
        }
    }
}

/// Where a receive leaves its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::collective) struct Target {
    pub(in crate::collective) into: Slice,
    pub(in crate::collective) merge: Merge,
}

/// To combine is to make `into` the reduction of `into`, on the left, and the other operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::collective) enum Step {
    Send { peer: u32, from: Slice },
    Receive { peer: u32, target: Target },
    Local { from: Slice, into: Slice, combine: bool },
    Wait,
}
