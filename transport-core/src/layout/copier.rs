//! Copying from one layout to another.

use std::fmt;

use super::Layout;
use super::cache::Plans;
use super::kernels::Isa;
use super::runs::Pairs;
use super::shape::Span;
use super::walk::Memory;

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
        self.layout
            .map_or(Span::dense(self.start.cast_signed(), 0), |layout| layout.span(self.start))
    }
}

/// Copies between layouts, and keeps the plans that it compiled for the latest pairs of them.
#[derive(Default)]
pub struct Copier {
    pub(super) isa: Isa,
    plans: Plans,
}

impl fmt::Debug for Copier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Copier").field("isa", &self.isa).finish_non_exhaustive()
    }
}

impl Copier {
    /// Copies `len` stream bytes, touching no byte in a hole of either side. If the two sides
    /// overlap, the bytes written are unspecified.
    ///
    /// # Safety
    ///
    /// [`Layout::bounds`] must accept each side's range. Every byte of the range must be valid to
    /// read in `from` and to write in `to`.
    #[inline]
    pub unsafe fn copy(&mut self, to: Place, from: Place, len: usize) {
        if len == 0 {
            return;
        }
        // SAFETY: the caller's contract.
        unsafe {
            if to.layout.is_none() && from.layout.is_none() {
                to.base.wrapping_add(to.start).copy_from(from.base.wrapping_add(from.start), len);
            } else {
                self.copy_spans(&to, &from, len);
            }
        }
    }

    unsafe fn copy_spans(&mut self, to: &Place, from: &Place, len: usize) {
        let memory = Memory { to: to.base, from: from.base, isa: self.isa };
        // SAFETY: the contract of `copy`.
        unsafe { memory.copy(&to.span(), &from.span(), len, Some(&mut self.plans)) }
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
    for run in Pairs::new(to.span(), from.span(), len) {
        f(to.base.wrapping_offset(run.to), from.base.wrapping_offset(run.from), run.len);
    }
}
