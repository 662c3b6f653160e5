//! Bytes that an operation can own.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use super::heap::{Allocation, Chunk};
use super::owner::Owner;
use crate::{Result, error};

/// Owned bytes. A pending operation holds its buffer and gives it back with the result, so
/// forgetting or dropping either is safe.
///
/// Any `Vec<u8>` makes one. One from [`Job::allocate`](crate::Job::allocate) moves faster: it is
/// registered once, and peers on the host map it.
#[repr(C)]
pub struct Buffer {
    /// Never null. The type does not say so, or an `Option` would take it apart from `len`.
    start: *mut u8,
    len: usize,
    owner: Owner,
}

pub(super) enum Block {
    /// A vector that has been divided, or what a [`Lender`] has lent from.
    Whole(Buffer),
    Library(Allocation),
}

// SAFETY: a buffer is the only way to its bytes, like a `Box<[u8]>`.
unsafe impl Send for Buffer {}
// SAFETY: as above; a shared reference only reads.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(super) fn from_allocation(allocation: Allocation, len: usize) -> Self {
        let start = allocation.start().as_ptr();
        Buffer { start, len, owner: Arc::new(Block::Library(allocation)).into() }
    }

    /// Wraps memory that the caller manages, for runtimes with allocators of their own.
    ///
    /// # Safety
    /// The `len` bytes at `start` must stay valid while this buffer or a part of it exists, and
    /// while an operation on it is pending. Nothing else may write them while an operation or a
    /// reference reads them, or touch them while one writes them. Read-only memory may only be
    /// sent or put. If an operation fails because its peer was disconnected or is out of reach,
    /// the fabric may use the memory until the context is closed. A [`Region`](crate::Region)'s
    /// memory must last until peers have stopped using its handle.
    #[inline]
    pub unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Buffer {
            start: NonNull::new(start).unwrap_or(NonNull::dangling()).as_ptr(),
            len,
            owner: Owner::CALLER,
        }
    }

    /// A second buffer on some of the same bytes, which keeps them allocated.
    ///
    /// # Safety
    /// Nothing may write the bytes through one buffer while they are read or written through the
    /// other.
    ///
    /// # Panics
    /// If `range` is not within the buffer.
    #[inline]
    pub unsafe fn alias(&mut self, range: Range<usize>) -> Buffer {
        assert!(range.start <= range.end && range.end <= self.len, "alias outside its buffer");
        self.make_divisible();
        self.part(range)
    }

    /// Cuts off and returns the bytes from `at` on, without copying.
    pub fn split_off(&mut self, at: usize) -> Result<Buffer> {
        if at > self.len {
            return Err(error!(OutOfBounds, "cannot split a buffer of {} bytes at {at}", self.len));
        }
        self.make_divisible();
        let tail = self.part(at..self.len);
        self.len = at;
        Ok(tail)
    }

    /// Takes back what [`split_off`](Self::split_off) cut off. Any other buffer is returned.
    pub fn unsplit(&mut self, tail: Buffer) -> Result<(), Buffer> {
        let adjoins = self.start.addr() + self.len == tail.start.addr();
        match (self.owner.block(), tail.owner.block()) {
            (Some(ours), Some(theirs)) if adjoins && std::ptr::eq(ours, theirs) => {
                self.len += tail.len;
                Ok(())
            }
            _ => Err(tail),
        }
    }

    /// Makes it read-only, so that it can feed many operations at once.
    pub fn freeze(mut self) -> SharedBuffer {
        self.make_divisible();
        SharedBuffer(self)
    }

    /// The bytes as a vector; copied, unless the buffer was one and has not been split.
    pub fn into_vec(self) -> Vec<u8> {
        let Some(capacity) = self.owner.capacity() else { return self.to_vec() };
        let this = ManuallyDrop::new(self);
        // SAFETY: these are the parts of the vector that `from` took, and `this` is not dropped.
        unsafe { Vec::from_raw_parts(this.start, this.len, capacity) }
    }

    /// The first byte, without making a reference to any.
    #[inline]
    pub fn as_raw(&self) -> *mut u8 {
        self.start
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The part of the library's heap that it lies in.
    #[inline]
    pub(crate) fn chunk(&self) -> Option<&Arc<Chunk>> {
        match self.owner.block()? {
            Block::Library(allocation) => Some(allocation.chunk()),
            Block::Whole(whole) => whole.chunk(),
        }
    }

    /// Whether its memory is the caller's, which holding this value does not keep alive.
    pub(crate) fn is_raw(&self) -> bool {
        self.owner.is_caller()
    }

    /// A copy of bytes that a transfer may be writing, and that may therefore have any value.
    #[cold]
    pub(crate) fn snapshot(&self) -> Buffer {
        let mut copy = vec![0; self.len];
        // SAFETY: both hold that many bytes, and no reference to ours is made.
        unsafe { copy.as_mut_ptr().copy_from_nonoverlapping(self.as_raw(), self.len) };
        copy.into()
    }

    #[inline]
    fn make_divisible(&mut self) {
        if self.owner.capacity().is_some() {
            let owner = std::mem::replace(&mut self.owner, Owner::CALLER);
            let whole = Buffer { start: self.start, len: self.len, owner };
            self.owner = Arc::new(Block::Whole(whole)).into();
        }
    }

    /// Needs `make_divisible` first, and a range within the buffer.
    #[inline]
    fn part(&self, range: Range<usize>) -> Buffer {
        let owner = self.owner.share();
        // SAFETY: the callers have checked that the range lies within the buffer.
        Buffer { start: unsafe { self.start.add(range.start) }, len: range.len(), owner }
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if let Some(capacity) = self.owner.capacity() {
            // SAFETY: these are the parts of the vector that `from` took.
            drop(unsafe { Vec::from_raw_parts(self.start, self.len, capacity) });
        }
    }
}

impl Default for Buffer {
    #[inline]
    fn default() -> Self {
        Buffer { start: std::ptr::dangling_mut(), len: 0, owner: Owner::CALLER }
    }
}

impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(vector: Vec<u8>) -> Self {
        let mut vector = ManuallyDrop::new(vector);
        let start = vector.as_mut_ptr();
        Buffer { start, len: vector.len(), owner: Owner::vector(vector.capacity()) }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the buffer owns these initialised bytes.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the buffer owns these bytes; a frozen one never gives out `&mut Buffer`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len)
    }
}

/// Lends parts of one buffer at a time to operations. Anyone may implement [`Ops`](crate::Ops), so
/// a completion does not prove that a part has been dropped: this counts them.
#[derive(Default)]
pub(crate) struct Lender(Option<Arc<Block>>);

impl Lender {
    /// Like [`Buffer::alias`].
    ///
    /// # Safety
    /// As for `alias`, until `recall`, which must precede a loan from another buffer.
    pub(crate) unsafe fn lend(&mut self, buffer: &mut Buffer, range: Range<usize>) -> Buffer {
        // SAFETY: the caller vouches for it.
        let mut part = unsafe { buffer.alias(range) };
        if !part.is_raw() {
            let block = self.0.get_or_insert_with(|| Arc::new(Block::Whole(Buffer::default())));
            if let Some(unused) = Arc::get_mut(block) {
                *unused = Block::Whole(buffer.part(0..buffer.len));
            }
            part.owner = block.clone().into();
        }
        part
    }

    /// Ends the loans. If a part is still out, it keeps the memory and `buffer` becomes a copy.
    pub(crate) fn recall(&mut self, buffer: &mut Buffer) {
        match self.0.as_mut().map(Arc::get_mut) {
            Some(Some(unused)) => *unused = Block::Whole(Buffer::default()),
            Some(None) => (self.0, *buffer) = (None, buffer.snapshot()),
            None => {}
        }
    }
}

/// A read-only buffer whose clones share its bytes.
#[derive(Debug)]
pub struct SharedBuffer(pub(super) Buffer);

impl SharedBuffer {
    /// Makes it writable again, if no clone or other part of its allocation is left.
    pub fn thaw(self) -> Result<Buffer, SharedBuffer> {
        let alone = self.0.owner.is_alone();
        // Pairs with the release by which the last clone was dropped.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        if alone { Ok(self.0) } else { Err(self) }
    }
}

impl Clone for SharedBuffer {
    #[inline]
    fn clone(&self) -> Self {
        SharedBuffer(self.0.part(0..self.0.len))
    }
}

impl Deref for SharedBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_that_is_kept_cannot_reach_a_recalled_buffer() {
        let (mut lender, mut buffer) = (Lender::default(), Buffer::from(vec![1; 8]));
        let start = buffer.as_raw();
        // SAFETY: the buffer is not used while a part is out.
        unsafe { lender.lend(&mut buffer, 0..4) }.fill(2);
        lender.recall(&mut buffer);
        assert_eq!(buffer.as_raw(), start, "nothing is copied once all parts are back");
        // SAFETY: as above, until the recall.
        let mut kept = unsafe { lender.lend(&mut buffer, 4..8) };
        lender.recall(&mut buffer);
        kept.fill(3);
        assert_eq!(*buffer, [2, 2, 2, 2, 1, 1, 1, 1]);
    }
}
