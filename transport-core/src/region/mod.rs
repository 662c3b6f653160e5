//! Memory that peers may access.

mod directory;
mod handle;
mod rights;
mod window;

use std::ops::Deref;
use std::sync::Arc;

pub(crate) use directory::{Directory, Exposed, Pin, SLOTS_BYTES, Slot};
pub use handle::{RegionHandle, Remote, Signal};
pub use rights::{Access, RegionOptions};
pub(crate) use rights::{Rights, Use};
pub use window::RegionMemory;
pub(crate) use window::{Extent, stale};

use crate::driver::Segment;

/// Local memory that is exposed to peers, through every context of this process.
///
/// Peers may write it at any time, so it offers [copies and atomics](RegionMemory), never a
/// slice. Dropping it does not block: later accesses fail, and the memory is reused once every
/// peer that held it has let go or died.
pub struct Region {
    pub(crate) exposed: Arc<Exposed>,
    directory: Arc<Directory>,
    /// The owner's view, which no right restricts.
    memory: RegionMemory,
}

impl Region {
    /// What a peer needs in order to access it.
    pub fn handle(&self) -> RegionHandle {
        self.exposed.handle
    }
}

impl Deref for Region {
    type Target = RegionMemory;

    #[inline]
    fn deref(&self) -> &RegionMemory {
        &self.memory
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.directory.free(&self.exposed);
    }
}

impl std::fmt::Debug for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Region").field(&self.handle()).finish()
    }
}

/// A peer's region, mapped into this process. Made by [`Ops::map`](crate::Ops::map).
///
/// It keeps the owner from reusing the memory, even beyond this process's death, so drop it once
/// the region has been freed.
pub struct PeerRegion(pub(crate) Mapped);

impl Deref for PeerRegion {
    type Target = RegionMemory;

    #[inline]
    fn deref(&self) -> &RegionMemory {
        &self.0.memory
    }
}

impl Drop for PeerRegion {
    fn drop(&mut self) {
        self.0.memory.slot().unpin();
    }
}

/// A pinned region in a peer's heap.
pub(crate) struct Mapped {
    pub(crate) memory: RegionMemory,
    /// Keeps `memory` and its slot mapped.
    _heap: Arc<dyn Segment>,
}

impl Mapped {
    /// Pins the region `id` in a peer's heap, which `map` maps up to a given length. `None` if
    /// the region is stale, and `Some(None)` if it cannot be mapped.
    pub(crate) fn pin(
        id: u64,
        mut map: impl FnMut(u64) -> Option<Arc<dyn Segment>>,
    ) -> Option<Option<Self>> {
        let Some(slots) = map(SLOTS_BYTES as u64) else { return Some(None) };
        let slot = Slot::find(&*slots, id).filter(|slot| slot.pin(id))?;
        // Only the owner's own record counts: a handle could say anything.
        let (offset, len, rights) = slot.describe();
        let end = offset.checked_add(len as u64).filter(|_| rights.is_mapped());
        let mapped = end.and_then(|end| {
            let heap = map(end).filter(|heap| heap.memory().len() as u64 >= end)?;
            let start = heap.memory().as_ptr().cast::<u8>().wrapping_add(offset as usize);
            // SAFETY: the heap is kept with the view and covers the region, which the pin keeps
            // from being reused.
            let memory =
                unsafe { RegionMemory::new(start, len, rights, Slot::find(&*heap, id)?, id) };
            Some(Mapped { memory, _heap: heap })
        });
        if mapped.is_none() {
            slot.unpin();
        }
        Some(mapped)
    }
}
