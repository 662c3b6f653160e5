//! Copying from one layout to another.

use super::shape::Span;
use super::{Layout, runs};

/// One side of a copy: memory, how the stream lies in it, and where in the stream to start.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// The address of displacement 0, which may itself lie outside the allocation.
    pub base: *mut u8,
    /// The layout, or `None` for contiguous bytes.
    pub layout: Option<&'a Layout>,
    /// The stream position of the first byte.
    pub start: usize,
}

impl<'a> Place<'a> {
    /// The contiguous bytes from `base` on.
    #[inline]
    pub fn contiguous(base: *mut u8) -> Self {
        Place { base, layout: None, start: 0 }
    }

    #[inline]
    fn span(&self) -> Span<'a> {
        self.layout.map_or(Span::dense(0, self.start), |layout| layout.span(self.start))
    }
}

/// Copies between layouts, and keeps the plans that it compiled for the latest pairs of them.
#[derive(Debug, Default)]
pub struct Copier {}

impl Copier {
    /// Copies `len` stream bytes, touching no byte in a hole of either side. If the two sides
    /// overlap, the bytes written are unspecified.
    ///
    /// # Safety
    ///
    /// [`Layout::bounds`] must accept each side's range. Every byte of the range must be valid to
    /// read in `from` and to write in `to`.
    pub unsafe fn copy(&mut self, to: Place, from: Place, len: usize) {
        // SAFETY: the caller's contract.
        unsafe { for_each_run(to, from, len, &mut |to, from, len| to.copy_from(from, len)) }
    }
}

/// Calls `f(to, from, len)` for each run that is contiguous on both sides, in stream order.
///
/// # Safety
///
/// As for [`Copier::copy`], so that `f` may use the pointers.
pub unsafe fn for_each_run(
    to: Place,
    from: Place,
    len: usize,
    f: &mut dyn FnMut(*mut u8, *const u8, usize),
) {
    runs::zip(to.span(), from.span(), len, |to_at, from_at, len| {
        f(to.base.wrapping_offset(to_at), from.base.wrapping_offset(from_at), len);
    });
}
