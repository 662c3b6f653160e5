//! The library's heap: chunks from the fabric, carved into buffers. Its books are private to the
//! process, so a peer that dies or errs cannot damage them.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use range_alloc::RangeAllocator;
use rustix::mm::{MapFlags, ProtFlags};

use super::Buffer;
use crate::driver::{Fabric, Segment};
use crate::job::{Mail, Users};
use crate::{Result, error};

const PAGE: usize = 4096;
/// Two cache lines, since processors fetch them in pairs.
const LINE: usize = 128;
const CHUNK_UNIT: usize = 64 << 10;
/// Unused chunks are kept, registered and mapped, up to this many bytes.
const KEPT_BYTES: usize = 256 << 20;

/// One segment of the fabric's memory.
pub(crate) struct Chunk {
    pub(crate) id: u64,
    /// Which heap it belongs to: its offset means nothing to the peers of another job.
    heap: Weak<Heap>,
    pub(crate) segment: Box<dyn Segment>,
    start: usize,
    heap_offset: Option<u64>,
    /// Contexts that have registered it.
    pub(crate) users: Users,
}

impl Chunk {
    /// Where peers of `heap`'s job find `address`, which lies in this chunk.
    #[inline]
    pub(crate) fn heap_offset(&self, heap: &Arc<Heap>, address: *mut u8) -> Option<u64> {
        let offset = self.heap_offset.filter(|_| self.belongs_to(heap))?;
        Some(offset + (address.addr() - self.start) as u64)
    }

    #[inline]
    pub(crate) fn belongs_to(&self, heap: &Arc<Heap>) -> bool {
        self.heap.as_ptr() == Arc::as_ptr(heap)
    }
}

struct Ledger {
    chunk: Arc<Chunk>,
    /// Every allocation in it is a multiple of this, and so aligned to it.
    unit: usize,
    free: RangeAllocator<usize>,
}

#[derive(Default)]
pub(crate) struct Heap(Mutex<Vec<Ledger>>);

impl Heap {
    /// A buffer that holds whatever its memory last held.
    pub(crate) fn allocate(self: &Arc<Self>, fabric: &dyn Fabric, len: usize) -> Result<Buffer> {
        if len > isize::MAX as usize / 2 {
            return Err(error!(Unavailable, "cannot allocate a buffer of {len} bytes"));
        }
        let unit = if len >= PAGE { PAGE } else { LINE };
        let size = len.max(1).next_multiple_of(unit);
        let mut ledgers = self.0.lock();
        loop {
            let found = ledgers.iter_mut().filter(|l| l.unit == unit).find_map(|ledger| {
                let range = ledger.free.allocate_range(size).ok()?;
                Some(Allocation { chunk: ledger.chunk.clone(), range })
            });
            if let Some(allocation) = found {
                return Ok(Buffer::from_allocation(allocation, len));
            }
            // Chunks grow with the heap, so that there are few to search and to register.
            let held: usize = ledgers.iter().filter(|l| l.unit == unit).map(Ledger::len).sum();
            let chunk_len = size.max(held.clamp(unit * 512, 64 << 20)).next_multiple_of(CHUNK_UNIT);
            let chunk = self.new_chunk(fabric, chunk_len)?;
            ledgers.push(Ledger { chunk, unit, free: RangeAllocator::new(0..chunk_len) });
        }
    }

    fn new_chunk(self: &Arc<Self>, fabric: &dyn Fabric, len: usize) -> Result<Arc<Chunk>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let segment = match fabric.allocate(len)? {
            Some(segment) if segment.memory().len() >= len => segment,
            _ => Box::new(Anonymous::new(len)?),
        };
        Ok(Arc::new(Chunk {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            heap: Arc::downgrade(self),
            start: segment.memory().addr().get(),
            heap_offset: segment.heap_offset(),
            segment,
            users: Users::default(),
        }))
    }

    /// Has the bytes of all buffers that still exist outlast this process's use of the heap.
    pub(crate) fn preserve_used(&self) {
        let ledgers = self.0.lock();
        ledgers.iter().filter(|l| !l.free.is_empty()).for_each(|l| l.chunk.segment.preserve());
    }

    fn free(&self, allocation: &Allocation) {
        let mut ledgers = self.0.lock();
        let Some(at) = ledgers.iter().position(|l| l.chunk.id == allocation.chunk.id) else {
            return;
        };
        ledgers[at].free.free_range(allocation.range.clone());
        let unused =
            || ledgers.iter().filter(|l| l.free.is_empty()).map(Ledger::len).sum::<usize>();
        if ledgers[at].free.is_empty() && unused() > KEPT_BYTES {
            let chunk = ledgers.swap_remove(at).chunk;
            chunk.users.tell(|| Mail::ChunkRetired(chunk.id));
        }
    }
}

impl Ledger {
    fn len(&self) -> usize {
        self.free.initial_range().end
    }
}

/// A range of a chunk, given back on drop.
pub(super) struct Allocation {
    chunk: Arc<Chunk>,
    range: Range<usize>,
}

impl Allocation {
    #[inline]
    pub(super) fn chunk(&self) -> &Arc<Chunk> {
        &self.chunk
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        // SAFETY: the ledger only gives out ranges within the chunk.
        unsafe { self.chunk.segment.memory().cast::<u8>().add(self.range.start) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(heap) = self.chunk.heap.upgrade() {
            heap.free(self);
        }
    }
}

/// Zeroed pages that cost nothing until they are touched.
pub(crate) struct Anonymous(NonNull<[u8]>);

// SAFETY: it only owns the mapping, and never touches its bytes.
unsafe impl Send for Anonymous {}
// SAFETY: as above.
unsafe impl Sync for Anonymous {}

impl Anonymous {
    pub(crate) fn new(len: usize) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe {
            rustix::mm::mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::PRIVATE)
        }
        .and_then(|start| NonNull::new(start.cast()).ok_or(rustix::io::Errno::NOMEM))
        .map_err(|cause| error!(Unavailable, "cannot allocate {len} bytes: {cause}"))?;
        Ok(Anonymous(NonNull::slice_from_raw_parts(start, len)))
    }
}

// SAFETY: the mapping is zeroed, page-aligned, and lasts until drop.
unsafe impl Segment for Anonymous {
    fn memory(&self) -> NonNull<[u8]> {
        self.0
    }
}

impl Drop for Anonymous {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and no one uses a segment after its drop.
        let _ = unsafe { rustix::mm::munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}
