//! Checked access to a region's memory, by its owner or by a peer that maps it.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Rights, Slot, Use};
use crate::atomic::cpu;
use crate::layout::Place;
use crate::memory::{copy_bytes, locate};
use crate::{Atomic, AtomicElement, Error, Layout, Result, error};

/// The bytes of a region that one access covers.
#[derive(Clone, Copy)]
pub(crate) struct Extent<'a> {
    pub(crate) offset: usize,
    pub(crate) layout: Option<&'a Layout>,
    pub(crate) start: usize,
    pub(crate) len: usize,
}

impl Extent<'_> {
    #[inline]
    pub(crate) fn plain(offset: usize, len: usize) -> Self {
        Extent { offset, layout: None, start: 0, len }
    }

    /// Checks rights, bounds and alignment against a region of `capacity` bytes.
    #[inline(always)]
    pub(crate) fn check(&self, what: Use, rights: Rights, capacity: usize) -> Result<()> {
        rights.require(what)?;
        let Extent { offset, layout, start, len } = *self;
        if !locate(capacity, offset, layout, start, len)? {
            return Err(outside(len, offset, capacity, layout.is_some()));
        }
        check_alignment(offset, what)
    }
}

#[cold]
fn outside(len: usize, offset: usize, capacity: usize, typed: bool) -> Error {
    let how = if typed { "packed bytes of a layout" } else { "bytes" };
    error!(OutOfBounds, "{len} {how} at offset {offset} reach outside a region of {capacity}")
}

#[inline]
fn check_alignment(address: usize, what: Use) -> Result<()> {
    let size = what.alignment();
    if address & (size - 1) == 0 {
        return Ok(());
    }
    Err(error!(
        Misaligned,
        "an atomic on {size} bytes needs an offset and address aligned to {size}"
    ))
}

#[cold]
pub(crate) fn stale() -> Error {
    error!(StaleHandle, "the region has been freed by its owner")
}

/// Copies and atomics on a [`Region`](crate::Region) or a [`PeerRegion`](crate::PeerRegion).
///
/// A copy that races with a write may see any mix of old and new bytes.
pub struct RegionMemory {
    start: *mut u8,
    len: usize,
    rights: Rights,
    slot: NonNull<Slot>,
    id: u64,
}

// SAFETY: the memory is only ever reached by raw copies and atomics, as from other processes.
unsafe impl Send for RegionMemory {}
// SAFETY: as above.
unsafe impl Sync for RegionMemory {}

impl RegionMemory {
    /// # Safety
    /// The memory and the slot must outlive the value, and no reference to the memory may exist.
    pub(crate) unsafe fn new(
        start: *mut u8,
        len: usize,
        rights: Rights,
        slot: &Slot,
        id: u64,
    ) -> Self {
        RegionMemory { start, len, rights, slot: slot.into(), id }
    }

    /// # Safety
    /// What keeps the memory and slot of `self` alive must outlive the copy too.
    pub(crate) unsafe fn duplicate(&self) -> Self {
        RegionMemory { ..*self }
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

    /// The first byte. Peers may write the memory at any time.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// Copies bytes out.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let from = self.run(Use::Get, offset, into.len())?;
        // SAFETY: `run` has checked the range.
        unsafe { copy_bytes(into.as_mut_ptr(), from, into.len()) };
        Ok(())
    }

    /// Copies all of its bytes out.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len];
        self.read(0, &mut bytes).map(|()| bytes)
    }

    /// Copies bytes in.
    #[inline]
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        let to = self.run(Use::Put, offset, from.len())?;
        // SAFETY: `run` has checked the range.
        unsafe { copy_bytes(to, from.as_ptr(), from.len()) };
        Ok(())
    }

    /// Applies `atomic` and returns the old value. A region whose atomics are the fabric's
    /// refuses: use [`Ops::atomic`](crate::Ops::atomic) there.
    #[inline]
    pub fn atomic<T: AtomicElement>(&self, offset: usize, atomic: Atomic) -> Result<T> {
        self.apply(offset, &atomic.fetching()).map(T::from_word)
    }

    #[inline]
    pub(crate) fn apply(&self, offset: usize, atomic: &Atomic) -> Result<u64> {
        let at = self.run(atomic.as_use(), offset, atomic.element.size())?;
        // SAFETY: `run` has checked the range and its alignment.
        Ok(unsafe { cpu::apply(at, atomic) })
    }

    /// A function that reads the `u64` at `offset`, whoever's atomics update it.
    #[inline]
    pub(crate) fn word(&self, offset: usize) -> Result<impl Fn() -> u64> {
        let at = self.run(Use::Get, offset, 8)?;
        check_alignment(at.addr(), Atomic::read::<u64>().as_use())?;
        // SAFETY: the word is checked and aligned, and the borrow of `self` keeps it alive.
        let word: &AtomicU64 = unsafe { AtomicU64::from_ptr(at.cast()) };
        Ok(move || word.load(Ordering::Acquire))
    }

    /// The address of `len` bytes at `offset`, or `None` wherever `place` would refuse them.
    #[inline(always)]
    pub(crate) fn try_run(&self, what: Use, offset: usize, len: usize) -> Option<*mut u8> {
        let at = self.start.wrapping_add(offset);
        let allowed = self.rights.allows(what)
            && offset <= self.len
            && len <= self.len - offset
            && (at.addr() | offset) & (what.alignment() - 1) == 0
            && !self.needs_fabric(what)
            && self.is_live();
        allowed.then_some(at)
    }

    #[inline]
    pub(crate) fn run(&self, what: Use, offset: usize, len: usize) -> Result<*mut u8> {
        match self.try_run(what, offset, len) {
            Some(at) => Ok(at),
            None => self.place(what, &Extent::plain(offset, len)).map(|place| place.base),
        }
    }

    /// Where an access lies, once it has passed every check.
    #[inline(always)]
    pub(crate) fn place<'a>(&self, what: Use, extent: &Extent<'a>) -> Result<Place<'a>> {
        if !self.is_live() {
            return Err(stale());
        }
        extent.check(what, self.rights, self.len)?;
        let base = self.start.wrapping_add(extent.offset);
        check_alignment(base.addr(), what)?;
        if self.needs_fabric(what) {
            return Err(error!(Denied, "this region's atomics are the fabric's: use Ops::atomic"));
        }
        Ok(Place { base, layout: extent.layout, start: extent.start })
    }

    #[inline]
    fn needs_fabric(&self, what: Use) -> bool {
        matches!(what, Use::Atomic { .. }) && self.rights.has_fabric_atomics()
    }

    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        self.slot().holds(self.id)
    }

    #[inline]
    pub(crate) fn slot(&self) -> &Slot {
        // SAFETY: the slot outlives `self`, as `new` demands.
        unsafe { self.slot.as_ref() }
    }
}

impl Atomic {
    #[inline]
    pub(crate) fn as_use(&self) -> Use {
        Use::Atomic { element: self.element, op: self.op, fetch: self.fetch }
    }
}
