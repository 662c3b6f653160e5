//! This process's heap, and its views of its peers'.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use range_alloc::RangeAllocator;
use rustc_hash::FxHashMap;
use transport_core::driver::Segment;
use transport_core::{Result, error};

use crate::mapping::{FILE_BYTES, File, FileName, Mapping};

/// Views start at this length and double, so that few are ever made.
const FIRST_VIEW: u64 = 128 << 20;

pub(crate) struct Heap {
    file: File,
    pub(crate) name: FileName,
    free: Mutex<RangeAllocator<u64>>,
    /// The longest view of each peer's heap, shared by all contexts.
    views: Mutex<FxHashMap<FileName, Weak<Mapping>>>,
}

impl Heap {
    pub(crate) fn create() -> Result<Arc<Self>> {
        let (file, name) = File::create("transport-heap").map_err(|cause| {
            error!(Unavailable, "shm cannot make its heap with memfd_create: {cause}")
        })?;
        Ok(Arc::new(Heap {
            file,
            name,
            free: Mutex::new(RangeAllocator::new(0..FILE_BYTES)),
            views: Mutex::default(),
        }))
    }

    pub(crate) fn allocate(self: &Arc<Self>, len: usize) -> Result<Box<dyn Segment>> {
        // The kernel would grant it, and kill the process when it is touched.
        let system = rustix::system::sysinfo();
        let memory = (system.totalram + system.totalswap) as usize * system.mem_unit as usize;
        let range =
            (len <= memory).then(|| self.free.lock().allocate_range(len as u64).ok()).flatten();
        let range = range.ok_or_else(|| {
            error!(Unavailable, "cannot allocate {len} bytes on a host that has {memory}")
        })?;
        match self.file.map(range.start, len) {
            Ok(mapping) => Ok(Box::new(HeapSegment {
                mapping,
                range,
                preserved: false.into(),
                heap: self.clone(),
            })),
            Err(cause) => {
                self.free.lock().free_range(range);
                Err(error!(Unavailable, "shm cannot map {len} bytes: {cause}"))
            }
        }
    }

    /// The first `len` bytes, or more, of the heap with this name.
    pub(crate) fn view(&self, name: FileName, len: u64) -> Option<Arc<Mapping>> {
        let mut views = self.views.lock();
        let known = views.get(&name).and_then(Weak::upgrade);
        if let Some(view) = known.filter(|view| view.memory().len() as u64 >= len) {
            return Some(view);
        }
        let len = len.max(FIRST_VIEW).checked_next_power_of_two()?;
        let view = Arc::new(File::open(name).ok()?.map(0, len.try_into().ok()?).ok()?);
        views.retain(|_, view| view.strong_count() > 0);
        views.insert(name, Arc::downgrade(&view));
        Some(view)
    }
}

struct HeapSegment {
    mapping: Mapping,
    range: Range<u64>,
    preserved: AtomicBool,
    heap: Arc<Heap>,
}

// SAFETY: it is its mapping's memory.
unsafe impl Segment for HeapSegment {
    fn memory(&self) -> NonNull<[u8]> {
        self.mapping.memory()
    }

    fn heap_offset(&self) -> Option<u64> {
        Some(self.range.start)
    }

    fn preserve(&self) {
        self.preserved.store(true, Relaxed);
    }
}

impl Drop for HeapSegment {
    fn drop(&mut self) {
        // The kernel frees what is preserved, once the last process has let go of the file.
        if *self.preserved.get_mut() {
            return;
        }
        self.heap.file.discard(self.range.start, self.mapping.memory().len());
        self.heap.free.lock().free_range(self.range.clone());
    }
}
