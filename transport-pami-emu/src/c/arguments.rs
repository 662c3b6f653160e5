//! The pointers that C passes.
//!
//! Rust cannot make these types. They arrive as arguments, from a caller who vouches that they are
//! null or as the header describes them, and so using them takes no more than a check for null.

use std::ops::Range;

use transport::{Buffer, Error, Result, error};

#[cold]
pub(super) fn null(what: &str) -> Error {
    error!(Invalid, "{what} is null")
}

/// Points to one value, at any alignment.
#[repr(transparent)]
pub(super) struct One<T>(*mut T);

/// Points to as many values as another argument says.
#[repr(transparent)]
pub(super) struct List<T>(*mut T);

/// Points to the memory of an operation, which lasts until that is over.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Memory(*mut u8);

macro_rules! copyable {
    ($($pointer:ident),*) => {$(
        impl<T> Clone for $pointer<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $pointer<T> {}

        impl<T> $pointer<T> {
            pub(super) fn is_null(self) -> bool {
                self.0.is_null()
            }
        }
    )*};
}
copyable!(One, List);

// SAFETY: PAMI lets whichever thread advances a context write an operation's results.
unsafe impl<T> Send for One<T> {}

impl<T> One<T> {
    /// For a result, before anything is done that would have to be undone.
    #[inline]
    pub(super) fn require(self, what: &str) -> Result<Self> {
        if self.is_null() { Err(null(what)) } else { Ok(self) }
    }

    #[inline]
    pub(super) fn read(self, what: &str) -> Result<T> {
        // SAFETY: the caller in C vouches for it.
        self.require(what).map(|this| unsafe { this.0.read_unaligned() })
    }

    #[inline]
    pub(super) fn write(self, value: T, what: &str) -> Result<()> {
        // SAFETY: the caller in C vouches for it.
        self.require(what).map(|this| unsafe { this.0.write_unaligned(value) })
    }

    /// The same address, for a `void *` or a union whose type another argument names.
    pub(super) fn cast<U>(self) -> One<U> {
        One(self.0.cast())
    }
}

impl<T> List<T> {
    /// It may be null if it is empty.
    #[inline]
    pub(super) fn slice<'a>(self, len: usize, what: &str) -> Result<&'a [T]> {
        match len {
            0 => Ok(&[]),
            _ if self.is_null() => Err(null(what)),
            _ if len > isize::MAX as usize / size_of::<T>() => {
                Err(error!(Invalid, "{what} cannot be {len} long"))
            }
            // SAFETY: the caller in C vouches for it.
            _ => Ok(unsafe { std::slice::from_raw_parts(self.0, len) }),
        }
    }

    /// Writes values from its start on, which must be no more than it was said to hold.
    pub(super) fn fill(self, values: impl IntoIterator<Item = T>, what: &str) -> Result<()> {
        let mut values = values.into_iter().enumerate();
        values.try_for_each(|(index, value)| {
            One(self.0).require(what)?;
            One(self.0.wrapping_add(index)).write(value, what)
        })
    }
}

impl Memory {
    pub(super) const NULL: Memory = Memory(std::ptr::null_mut());

    pub(super) fn address(self) -> usize {
        self.0.expose_provenance()
    }

    /// Its first `len` bytes. It may be null if there are none.
    #[inline]
    pub(super) fn bytes(self, len: usize, what: &str) -> Result<Buffer> {
        let end =
            isize::try_from(len).map_err(|_| error!(Invalid, "{what} cannot have {len} bytes"))?;
        self.around(0..end, what).map(|(buffer, _)| buffer)
    }

    /// A buffer that holds these displacements, and the index of displacement 0 in it.
    #[inline]
    pub(super) fn around(self, reach: Range<isize>, what: &str) -> Result<(Buffer, usize)> {
        if reach.is_empty() {
            return Ok((Buffer::default(), 0));
        }
        let (before, after) = (reach.start.min(0).unsigned_abs(), reach.end.max(0).unsigned_abs());
        if self.0.is_null() {
            return Err(null(what));
        }
        if before >= self.address() || self.address().saturating_add(after) > isize::MAX as usize {
            return Err(error!(OutOfBounds, "{what} would reach outside the address space"));
        }
        // SAFETY: the caller in C vouches for it until its operation is over.
        Ok((unsafe { Buffer::from_raw(self.0.wrapping_sub(before), before + after) }, before))
    }
}
