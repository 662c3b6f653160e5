//! What keeps a buffer's bytes allocated, in one word.
//!
//! An enum would do, but the compiler writes one in pieces and copies it whole, which stalls the
//! processor each time that a buffer changes hands.

use std::mem::ManuallyDrop;
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::Arc;

use super::buffer::Block;

const CALLER: NonZero<usize> = NonZero::new(2).unwrap();

/// An odd number for a whole vector, with its capacity above; `CALLER`; or else an `Arc<Block>`.
pub(super) struct Owner(NonNull<Block>);

impl Owner {
    /// The caller of `Buffer::from_raw`.
    pub(super) const CALLER: Self = Owner(NonNull::without_provenance(CALLER));

    /// A whole vector, which its buffer frees. No capacity of bytes uses the top bit.
    #[inline(always)]
    pub(super) fn vector(capacity: usize) -> Self {
        Owner(NonNull::without_provenance(NonZero::<usize>::MIN | capacity << 1))
    }

    #[inline(always)]
    pub(super) fn is_caller(&self) -> bool {
        self.0.addr() == CALLER
    }

    /// The capacity, if it is a whole vector.
    #[inline(always)]
    pub(super) fn capacity(&self) -> Option<usize> {
        Some(self.0.addr().get()).filter(|word| word & 1 != 0).map(|word| word >> 1)
    }

    /// The memory, if it may have other parts elsewhere.
    #[inline(always)]
    pub(super) fn block(&self) -> Option<&Block> {
        let block = Some(self.0).filter(|block| block.is_aligned())?;
        // SAFETY: only the pointer of an `Arc` is aligned, and this holds one of its counts.
        Some(unsafe { block.as_ref() })
    }

    #[inline(always)]
    fn arc(&self) -> Option<ManuallyDrop<Arc<Block>>> {
        // SAFETY: as in `block`. Only `drop` gives the count up.
        self.block().map(|_| ManuallyDrop::new(unsafe { Arc::from_raw(self.0.as_ptr()) }))
    }

    /// A second hold on a block. Anything else gives none.
    #[inline(always)]
    pub(super) fn share(&self) -> Self {
        self.arc().map_or(Self::CALLER, |block| Arc::clone(&block).into())
    }

    /// Whether it is the only hold on a block.
    pub(super) fn is_alone(&self) -> bool {
        self.arc().is_some_and(|block| Arc::strong_count(&block) == 1)
    }
}

impl From<Arc<Block>> for Owner {
    #[inline(always)]
    fn from(block: Arc<Block>) -> Self {
        // SAFETY: an `Arc` is never null.
        Owner(unsafe { NonNull::new_unchecked(Arc::into_raw(block).cast_mut()) })
    }
}

impl Drop for Owner {
    #[inline(always)]
    fn drop(&mut self) {
        drop(self.arc().map(ManuallyDrop::into_inner));
    }
}
