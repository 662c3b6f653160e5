//! The process's table of regions, and the rule for when their memory may be reused.
//!
//! Each region has a slot at the start of the shared heap. A peer that maps the region pins the
//! slot once, and then checks its generation with one load for each access.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use slab::Slab;

use super::{Region, RegionHandle, RegionMemory, Rights};
use crate::driver::Segment;
use crate::job::{Mail, Users};
use crate::memory::Anonymous;
use crate::{Buffer, Result, error};

const MAX_REGIONS: usize = 1 << 20;
pub(crate) const SLOTS_BYTES: usize = MAX_REGIONS * size_of::<Slot>();
const GENERATION: u64 = 1 << 32;

#[repr(C)]
pub(crate) struct Slot {
    /// The generation above, odd while the region lives; the number of pins below.
    state: AtomicU64,
    heap_offset: AtomicU64,
    len: AtomicU64,
    rights: AtomicU64,
}

impl Slot {
    /// The slot of region `id` in a heap, ours or a peer's.
    pub(super) fn find(heap: &dyn Segment, id: u64) -> Option<&Slot> {
        let memory = Some(heap.memory()).filter(|memory| memory.len() >= SLOTS_BYTES)?;
        // SAFETY: the segment is that long, and is borrowed.
        unsafe { Slot::among(memory.cast(), id) }
    }

    /// The slot of region `id`, given where the first slot is.
    ///
    /// # Safety
    /// [`SLOTS_BYTES`] from `first` must be mapped for as long as the slot is used.
    pub(crate) unsafe fn among<'a>(first: NonNull<u8>, id: u64) -> Option<&'a Slot> {
        let (first, index) = (first.cast::<Slot>(), id as u32 as usize);
        // SAFETY: the slot lies within those bytes; any bits are a valid slot.
        (index < MAX_REGIONS && first.is_aligned()).then(|| unsafe { first.add(index).as_ref() })
    }

    #[inline]
    pub(super) fn holds(&self, id: u64) -> bool {
        (self.state.load(Ordering::Acquire) ^ id) < GENERATION
    }

    pub(super) fn pin(&self, id: u64) -> bool {
        let pinned =
            |state: u64| (id & GENERATION != 0 && state ^ id < GENERATION).then(|| state + 1);
        self.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, pinned).is_ok()
    }

    pub(super) fn unpin(&self) {
        let unpinned = |state: u64| (state as u32 > 0).then(|| state - 1);
        let _ = self.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, unpinned);
    }

    pub(super) fn describe(&self) -> (u64, usize, Rights) {
        let [offset, len, rights] =
            [&self.heap_offset, &self.len, &self.rights].map(|word| word.load(Ordering::Relaxed));
        (offset, len as usize, Rights(rights))
    }

    fn is_vacant(&self) -> bool {
        self.state.load(Ordering::Acquire) & (2 * GENERATION - 1) == 0
    }
}

/// A region's memory, which lasts while anything here or at a peer can still reach it.
pub(crate) struct Exposed {
    pub(crate) handle: RegionHandle,
    /// What peers may do.
    pub(crate) memory: RegionMemory,
    /// Contexts that have served it.
    pub(crate) users: Users,
    /// `None` for the whole address space, which cannot be registered.
    pub(crate) buffer: Option<Buffer>,
    _slots: Arc<dyn Segment>,
}

#[derive(Default)]
struct Table {
    regions: Slab<Arc<Exposed>>,
    /// Regions that were freed while pinned. A `PeerRegion` unpins without telling us.
    retired: VecDeque<u64>,
}

pub(crate) struct Directory {
    owner: u32,
    slots: OnceLock<Arc<dyn Segment>>,
    table: Mutex<Table>,
}

impl Directory {
    /// `shared` is memory for the slots, if peers can map it.
    pub(crate) fn new(owner: u32, shared: Option<Box<dyn Segment>>) -> Self {
        let slots = shared.map_or_else(OnceLock::new, |slots| OnceLock::from(Arc::from(slots)));
        Directory { owner, slots, table: Mutex::default() }
    }

    /// The memory of all the slots, which stays until the directory is dropped.
    pub(crate) fn slots(&self) -> Option<NonNull<[u8]>> {
        self.slots.get().map(|slots| slots.memory())
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.slots.get().is_some_and(|slots| slots.heap_offset() == Some(0))
    }

    /// Exposes `buffer`, or with `None` the whole address space.
    ///
    /// # Safety
    /// Without a buffer, every access that peers make must be valid.
    pub(crate) unsafe fn expose(
        self: &Arc<Self>,
        buffer: Option<Buffer>,
        heap_offset: u64,
        rights: Rights,
    ) -> Result<Region> {
        let slots = match self.slots.get() {
            Some(slots) => slots,
            None => {
                let private = Arc::new(Anonymous::new(SLOTS_BYTES)?);
                self.slots.get_or_init(|| private)
            }
        };
        let mut table = self.table.lock();
        table.sweep();
        let index = table.regions.vacant_key() as u64;
        let slot = Slot::find(&**slots, index).ok_or_else(|| {
            error!(Unavailable, "this process already has {MAX_REGIONS} regions: free some")
        })?;
        let (start, len) = match &buffer {
            Some(buffer) => (buffer.as_raw(), buffer.len()),
            None => (std::ptr::with_exposed_provenance_mut(0), isize::MAX as usize),
        };
        slot.heap_offset.store(heap_offset, Ordering::Relaxed);
        slot.len.store(len as u64, Ordering::Relaxed);
        slot.rights.store(rights.0, Ordering::Relaxed);
        let id =
            slot.state.fetch_add(GENERATION, Ordering::Release).wrapping_add(GENERATION) | index;
        // SAFETY: both views live no longer than `exposed`, which holds the buffer and the slots.
        let view = |rights| unsafe { RegionMemory::new(start, len, rights, slot, id) };
        let exposed = Arc::new(Exposed {
            handle: RegionHandle { id, len: len as u64, rights, owner: self.owner },
            memory: view(rights),
            users: Users::default(),
            buffer,
            _slots: slots.clone(),
        });
        table.regions.insert(exposed.clone());
        Ok(Region { exposed, directory: self.clone(), memory: view(rights.for_owner()) })
    }

    /// The region `id`, while it lives or is pinned.
    pub(crate) fn find(&self, id: u64) -> Option<Arc<Exposed>> {
        self.table.lock().get(id).cloned()
    }

    pub(super) fn free(&self, exposed: &Exposed) {
        let id = exposed.handle.id;
        exposed.memory.slot().state.fetch_add(GENERATION, Ordering::SeqCst);
        exposed.users.tell(|| Mail::RegionFreed(id));
        let mut table = self.table.lock();
        if !table.reclaim(id) {
            table.retired.push_back(id);
        }
    }

    /// Takes over the pin that a peer has put on a region, to remove it on the peer's behalf.
    pub(crate) fn adopt_pin(self: &Arc<Self>, region: Arc<Exposed>) -> Pin {
        Pin { region, directory: self.clone() }
    }
}

impl Table {
    fn get(&self, id: u64) -> Option<&Arc<Exposed>> {
        self.regions.get(id as u32 as usize).filter(|region| region.handle.id == id)
    }

    /// Forgets the region if it is freed and unpinned. Says whether it is gone.
    fn reclaim(&mut self, id: u64) -> bool {
        let Some(region) = self.get(id) else { return true };
        let vacant = region.memory.slot().is_vacant();
        if vacant {
            self.regions.remove(id as u32 as usize);
        }
        vacant
    }

    /// Looks at two retired regions, which outpaces their arrival at a constant cost.
    fn sweep(&mut self) {
        for _ in 0..2 {
            if let Some(id) = self.retired.pop_front().filter(|&id| !self.reclaim(id)) {
                self.retired.push_back(id);
            }
        }
    }
}

/// A peer's pin on one of our regions, removed on drop.
pub(crate) struct Pin {
    region: Arc<Exposed>,
    directory: Arc<Directory>,
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.region.memory.slot().unpin();
        self.directory.table.lock().reclaim(self.region.handle.id);
    }
}
