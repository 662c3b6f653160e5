//! The memory of a baseline whose library registers what it is given.

use std::ptr::NonNull;

use super::Area;

const PAGE: usize = 4096;

/// The three [`Area`]s, page-aligned, one after the other.
pub(super) struct Areas {
    /// Never resized, and reached only through `first`.
    _owner: Vec<u8>,
    first: NonNull<u8>,
    stride: usize,
}

impl Areas {
    pub(super) fn new(capacity: usize) -> Self {
        let stride = capacity.next_multiple_of(PAGE);
        // Not zeros, so that every page exists before the clock starts.
        let mut owner = vec![1; 3 * stride + PAGE];
        let skipped = owner.as_ptr().align_offset(PAGE);
        Areas { first: NonNull::from(&mut owner[skipped..]).cast(), _owner: owner, stride }
    }

    /// All three, for one registration.
    pub(super) fn whole(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.first, 3 * self.stride)
    }

    /// Where an area starts within the [`whole`](Self::whole).
    #[inline]
    pub(super) fn offset(&self, area: Area) -> usize {
        area as usize * self.stride
    }

    /// An area's first byte, for a call that reaches `len` bytes from there.
    #[inline]
    pub(super) fn start(&self, area: Area, len: usize) -> *mut u8 {
        assert!(len <= self.stride, "an operation is longer than its area");
        self.first.as_ptr().wrapping_add(self.offset(area))
    }

    /// An area, between operations.
    pub(super) fn get(&mut self, area: Area) -> &mut [u8] {
        // SAFETY: it lies within the owner, and `self` is borrowed for as long.
        unsafe { std::slice::from_raw_parts_mut(self.start(area, 0), self.stride) }
    }
}
