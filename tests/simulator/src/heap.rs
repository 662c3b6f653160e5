//! A rank's heap, which its peers "map" by being in the same process.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use transport_core::driver::Segment;

pub(crate) const HEAP_BYTES: usize = 256 << 20;
const PAGE: usize = 4096;

/// Zeroed bytes that take no memory until they are touched.
pub(crate) struct Heap(UnsafeCell<Vec<u8>>, NonNull<u8>);

// SAFETY: it only owns the bytes, and never touches them.
unsafe impl Send for Heap {}
// SAFETY: as above.
unsafe impl Sync for Heap {}

impl Heap {
    pub(crate) fn new() -> Arc<Self> {
        let mut bytes = vec![0; HEAP_BYTES + PAGE];
        let start = bytes.as_mut_ptr().map_addr(|address| address.next_multiple_of(PAGE));
        Arc::new(Heap(bytes.into(), NonNull::new(start).unwrap()))
    }
}

pub(crate) struct Part(pub(crate) Arc<Heap>, pub(crate) Range<usize>);

// SAFETY: the range is checked to lie in the heap, which it keeps alive.
unsafe impl Segment for Part {
    fn memory(&self) -> NonNull<[u8]> {
        let Heap(_owner, start) = &*self.0;
        assert!(self.1.end <= HEAP_BYTES, "the simulated heap is used up");
        NonNull::slice_from_raw_parts(
            start.map_addr(|at| at.saturating_add(self.1.start)),
            self.1.len(),
        )
    }

    fn heap_offset(&self) -> Option<u64> {
        Some(self.1.start as u64)
    }
}
