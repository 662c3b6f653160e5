//! The bytes of a buffer that an operation reads or writes.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{Buffer, SharedBuffer, copy_bytes, restack};
use crate::layout::{self, Copier, Place};
use crate::{Done, Error, Failed, Layout, Result, error};

/// What a send or a put reads: a whole buffer, unless narrowed.
#[derive(Debug, Default)]
pub struct Source(pub(crate) Span);

/// What a get or an accepted payload writes: a whole buffer, unless narrowed.
#[derive(Debug, Default)]
pub struct Sink(pub(crate) Span);

macro_rules! selectors {
    ($end:ident) => {
        impl $end {
            /// Uses `len` consecutive bytes from `offset` on.
            #[inline]
            #[must_use]
            pub fn range(mut self, offset: usize, len: usize) -> Self {
                (self.0.origin, self.0.len) = (offset, len);
                restack(self)
            }

            /// Uses `len` packed bytes of `layout`, which repeats without end from `origin`.
            #[inline]
            #[must_use]
            pub fn typed(mut self, origin: usize, layout: &Layout, len: usize) -> Self {
                self.0.layout = Some(layout.clone());
                self.range(origin, len)
            }

            /// Begins at this packed byte instead of the first. The length stays the same.
            #[inline]
            #[must_use]
            pub fn starting_at(mut self, position: usize) -> Self {
                self.0.start = position;
                self
            }

            /// The packed length in bytes.
            #[inline]
            pub fn len(&self) -> usize {
                self.0.len
            }

            /// Whether it covers no bytes.
            #[inline]
            pub fn is_empty(&self) -> bool {
                self.0.len == 0
            }

            /// Fails unless it lies within its buffer, as every operation checks.
            #[inline]
            pub fn check(&self) -> Result<()> {
                self.0.check()
            }

            /// Gives the buffer back, unless it is shared.
            #[inline]
            pub fn into_buffer(self) -> Option<Buffer> {
                self.0.into_buffer()
            }
        }

        impl From<Buffer> for $end {
            #[inline]
            fn from(buffer: Buffer) -> Self {
                $end(Span::whole(buffer, true))
            }
        }

        impl From<Vec<u8>> for $end {
            #[inline]
            fn from(vector: Vec<u8>) -> Self {
                Buffer::from(vector).into()
            }
        }
    };
}
selectors!(Source);
selectors!(Sink);

impl From<SharedBuffer> for Source {
    #[inline]
    fn from(shared: SharedBuffer) -> Self {
        Source(restack(Span::whole(shared.0, false)))
    }
}

impl Source {
    /// A copy of its packed bytes.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        self.check()?;
        let mut packed = vec![0; self.len()];
        let into = Place::contiguous(packed.as_mut_ptr());
        // SAFETY: the span has been checked, and the vector is as long.
        unsafe { self.0.read(&mut Copier::default(), 0, into, packed.len()) };
        Ok(packed)
    }
}

impl Sink {
    /// Combines what arrives with what the buffer holds, instead of replacing it.
    #[must_use]
    pub fn combining(mut self, combine: Combine) -> Self {
        self.0.combine = Some(combine);
        self
    }

    /// Leaves no part of the copy to the sender, which has copying of its own to do.
    #[must_use]
    pub(crate) fn unaided(mut self) -> Self {
        self.0.handling |= Handling::UNAIDED;
        self
    }
}

/// A function that folds arriving bytes into a [`Sink`], inside `advance` or `accept`.
#[derive(Clone)]
pub struct Combine(Arc<Combiner>);

struct Combiner {
    atom: usize,
    fold: Box<Fold>,
}

type Fold = dyn Fn(&mut [u8], &[u8]) + Send + Sync;

impl Combine {
    /// The longest atom in bytes.
    pub const MAX_ATOM: usize = 512;

    /// `fold(into, from)` is called on runs of equal length and any alignment. They hold whole
    /// atoms of `atom` bytes if the length and every block of the layouts do.
    pub fn new(
        atom: usize,
        fold: impl Fn(&mut [u8], &[u8]) + Send + Sync + 'static,
    ) -> Result<Self> {
        if !(1..=Self::MAX_ATOM).contains(&atom) {
            return Err(error!(Invalid, "an atom has 1 to {} bytes, not {atom}", Self::MAX_ATOM));
        }
        Ok(Combine(Arc::new(Combiner { atom, fold: Box::new(fold) })))
    }
}

impl fmt::Debug for Combine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Combine(atoms of {} bytes)", self.0.atom)
    }
}

/// Either end, as the engine holds it.
#[derive(Debug, Default)]
pub(crate) struct Span {
    pub(crate) buffer: Buffer,
    pub(crate) origin: usize,
    pub(crate) start: usize,
    pub(crate) len: usize,
    pub(crate) layout: Option<Layout>,
    pub(crate) combine: Option<Combine>,
    pub(crate) handling: Handling,
}

bitflags::bitflags! {
    /// A whole word, for the sake of [`restack`].
    #[derive(Clone, Copy, Debug, Default)]
    pub(crate) struct Handling: u64 {
        /// The buffer goes back to the user, as a shared one must not.
        const RETURNED = 1;
        /// The buffer is one that the engine lent itself.
        const STAGED = 2;
        /// The sender is not asked to help with the copy.
        const UNAIDED = 4;
    }
}

/// Whether `len` packed bytes of a layout, from `start`, lie in `capacity` bytes.
#[inline(always)]
pub(crate) fn locate(
    capacity: usize,
    origin: usize,
    layout: Option<&Layout>,
    start: usize,
    len: usize,
) -> Result<bool> {
    let (low, high) = match layout {
        None => (start as i128, start as i128 + len as i128),
        Some(layout) => layout.bounds(start, len).map(|b| (b.start as i128, b.end as i128))?,
    };
    Ok(origin as i128 + low >= 0 && origin as i128 + high <= capacity as i128)
}

impl Span {
    #[inline]
    pub(crate) fn whole(buffer: Buffer, returned: bool) -> Self {
        let len = buffer.len();
        Span {
            buffer,
            origin: 0,
            start: 0,
            len,
            layout: None,
            combine: None,
            handling: if returned { Handling::RETURNED } else { Handling::empty() },
        }
    }

    #[inline(always)]
    pub(crate) fn is(&self, handling: Handling) -> bool {
        self.handling.contains(handling)
    }

    #[inline(always)]
    pub(crate) fn check(&self) -> Result<()> {
        let fits =
            locate(self.buffer.len(), self.origin, self.layout.as_ref(), self.start, self.len);
        if fits? { Ok(()) } else { Err(self.outside()) }
    }

    #[cold]
    fn outside(&self) -> Error {
        let how = if self.layout.is_some() { "packed bytes of a layout" } else { "bytes" };
        let (len, origin, capacity) = (self.len, self.origin, self.buffer.len());
        error!(OutOfBounds, "{len} {how} at offset {origin} reach outside a buffer of {capacity}")
    }

    /// Where packed byte `position` of the span lies.
    #[inline]
    pub(crate) fn place(&self, position: usize) -> Place<'_> {
        let base = self.buffer.as_raw().wrapping_add(self.origin);
        Place { base, layout: self.layout.as_ref(), start: self.start + position }
    }

    /// The first byte, if the span is one run that is copied as it is.
    #[inline]
    pub(crate) fn plain(&self) -> Option<*mut u8> {
        let plain =
            self.combine.is_none() && self.layout.as_ref().is_none_or(Layout::is_contiguous);
        plain.then(|| self.buffer.as_raw().wrapping_add(self.origin).wrapping_add(self.start))
    }

    /// Where it lies in its buffer, if it is one run there from its origin on.
    #[inline(always)]
    pub(crate) fn run(&self) -> Option<Range<usize>> {
        let room = self.buffer.len().checked_sub(self.origin)?;
        let is_run = self.layout.is_none() && self.combine.is_none() && self.start == 0;
        (is_run && room >= self.len).then(|| self.origin..self.origin + self.len)
    }

    /// The multiple of which each arriving piece must be.
    pub(crate) fn atom(&self) -> usize {
        self.combine.as_ref().map_or(1, |combine| combine.0.atom)
    }

    /// Copies `len` packed bytes out, from `position` on.
    ///
    /// # Safety
    /// The span must be checked and hold those bytes, and `to` must be writable for them.
    #[inline]
    pub(crate) unsafe fn read(
        &self,
        copier: &mut Copier,
        position: usize,
        to: Place<'_>,
        len: usize,
    ) {
        // SAFETY: the caller vouches for both ends.
        unsafe { copy(copier, to, self.place(position), len) }
    }

    /// Copies or combines `len` packed bytes in, from `position` on.
    ///
    /// # Safety
    /// The span must be a checked sink that holds those bytes, and `from` must be readable for
    /// them and lie outside it.
    #[inline]
    pub(crate) unsafe fn write(
        &self,
        copier: &mut Copier,
        position: usize,
        from: Place<'_>,
        len: usize,
    ) {
        let to = self.place(position);
        // SAFETY: the caller vouches for both ends; the sink's buffer is ours alone, so each run
        // of it may be lent.
        unsafe {
            let Some(combine) = &self.combine else { return copy(copier, to, from, len) };
            layout::for_each_run(to, from, len, &mut |to, from, len| {
                let into = std::slice::from_raw_parts_mut(to, len);
                (combine.0.fold)(into, std::slice::from_raw_parts(from, len));
            });
        }
    }

    #[inline]
    pub(crate) fn into_buffer(self) -> Option<Buffer> {
        self.is(Handling::RETURNED).then_some(self.buffer)
    }

    #[inline]
    pub(crate) fn done(mut self, value: u64) -> Done {
        self.take_done(value)
    }

    /// Like `done`, without moving the rest of the span.
    #[inline(always)]
    pub(crate) fn take_done(&mut self, value: u64) -> Done {
        Done::new(self.is(Handling::RETURNED).then(|| std::mem::take(&mut self.buffer)), value)
    }

    #[cold]
    pub(crate) fn refuse(self, error: Error) -> Failed {
        Failed { error, buffer: self.into_buffer() }
    }
}

/// # Safety
/// `from` must be readable and `to` writable for `len` packed bytes.
#[inline]
pub(crate) unsafe fn copy(copier: &mut Copier, to: Place<'_>, from: Place<'_>, len: usize) {
    // SAFETY: the caller vouches for both ends.
    unsafe {
        if to.layout.is_none() && from.layout.is_none() {
            copy_bytes(to.base.wrapping_add(to.start), from.base.wrapping_add(from.start), len);
        } else {
            copier.copy(to, from, len);
        }
    }
}
