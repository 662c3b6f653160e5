//! Library memory from a window that MPI has put in shared memory, which peers load from and store to.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use mpi::ffi::{self, MPI_Aint, MPI_Comm, MPI_Win};
use parking_lot::Mutex;
use range_alloc::RangeAllocator;
use rustix::io::Errno;
use rustix::mm::{Advice, MremapFlags, madvise, mremap, munmap};
use transport_core::Result;
use transport_core::driver::Segment;
use transport_core::roster::Placement;

use crate::call;

/// Pages cost nothing until they are handed out.
const MAX_BYTES: u64 = 256 << 20;

/// A mapping of our own of one rank's part of the window, since buffers may outlive MPI.
pub(crate) struct Part {
    memory: NonNull<[u8]>,
    /// Where `memory` begins in the part.
    displacement: usize,
}

// SAFETY: it only owns the mapping, and never touches its bytes.
unsafe impl Send for Part {}
// SAFETY: as above.
unsafe impl Sync for Part {}

impl Part {
    /// Maps the whole pages of a rank's part, unless MPI has not put it in shared memory after all.
    ///
    /// # Safety
    /// The window must be live and shared, and the caller must hold a pass.
    pub unsafe fn map(window: MPI_Win, rank: c_int) -> Option<Self> {
        let (mut bytes, mut unit, mut base) = (0, 0, null_mut::<c_void>());
        let page = rustix::param::page_size();
        // SAFETY: as the caller promises. The pages lie within the bytes that MPI names, and a
        // remapping from length 0 leaves them as they are.
        unsafe {
            call!(MPI_Win_shared_query(
                window,
                rank,
                &mut bytes,
                &mut unit,
                (&raw mut base).cast()
            ))
            .ok()?;
            let displacement = base.addr().wrapping_neg() % page;
            let len = (bytes as usize).checked_sub(displacement)? / page * page;
            let start = mremap(base.byte_add(displacement), 0, len, MremapFlags::MAYMOVE).ok()?;
            Some(Part {
                memory: NonNull::slice_from_raw_parts(NonNull::new(start)?.cast(), len),
                displacement,
            })
        }
    }

    /// Where `len` bytes at a displacement lie here, if they do.
    pub fn locate(&self, displacement: usize, len: usize) -> Option<NonNull<u8>> {
        let offset = displacement.checked_sub(self.displacement)?;
        // SAFETY: the offset lies within the mapping.
        (offset.checked_add(len)? <= self.memory.len())
            .then(|| unsafe { self.memory.cast().add(offset) })
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and its users have gone.
        let _ = unsafe { munmap(self.memory.as_ptr().cast(), self.memory.len()) };
    }
}

/// Hands out this rank's part.
pub(crate) struct Pool {
    part: Part,
    free: Mutex<RangeAllocator<usize>>,
}

impl Pool {
    /// Makes the window, and the pool if this rank's part can be [mapped](Part::map).
    ///
    /// # Safety
    /// The communicator must be live, and the caller must hold a pass.
    pub unsafe fn create(
        ranks: MPI_Comm,
        placement: &Placement,
    ) -> Result<(MPI_Win, Option<Arc<Self>>)> {
        // MPI refuses a window that this file system could not hold in full.
        let room = rustix::fs::statvfs("/dev/shm").map_or(0, |fs| fs.f_bavail * fs.f_frsize);
        let page = rustix::param::page_size();
        let len = MAX_BYTES.min(room / 4 / u64::from(placement.size())) as usize / page * page;
        // SAFETY: as the caller promises.
        unsafe {
            let (mut base, mut window) = (null_mut::<c_void>(), ffi::RSMPI_WIN_NULL);
            let (bytes, answer) = ((len + page) as MPI_Aint, (&raw mut base).cast());
            call!(MPI_Win_allocate_shared(
                bytes,
                1,
                ffi::RSMPI_INFO_NULL,
                ranks,
                answer,
                &mut window
            ))?;
            let pool = Part::map(window, placement.rank as c_int).map(|part| Pool {
                free: Mutex::new(RangeAllocator::new(0..part.memory.len())),
                part,
            });
            Ok((window, pool.map(Arc::new)))
        }
    }

    /// `len` bytes, a multiple of the page size, if there is room.
    pub fn allocate(self: &Arc<Self>, len: usize) -> Option<Box<dyn Segment>> {
        let range = self.free.lock().allocate_range(len).ok()?;
        let piece = Piece { pool: self.clone(), range };
        // A full file system would otherwise show as SIGBUS. Kernels before 5.14 cannot tell.
        matches!(piece.advise(Advice::LinuxPopulateWrite), Ok(()) | Err(Errno::INVAL))
            .then(|| Box::new(piece) as _)
    }

    /// Where memory lies in this rank's part of the window, if it does.
    pub fn displacement_of(&self, memory: NonNull<[u8]>) -> Option<usize> {
        let Part { memory: all, displacement } = self.part;
        let offset = memory.addr().get().checked_sub(all.addr().get())?;
        (offset + memory.len() <= all.len()).then_some(displacement + offset)
    }
}

struct Piece {
    pool: Arc<Pool>,
    range: Range<usize>,
}

impl Piece {
    fn advise(&self, advice: Advice) -> Result<(), Errno> {
        // SAFETY: it is only called while no one else has the piece.
        unsafe { madvise(self.memory().as_ptr().cast(), self.range.len(), advice) }
    }
}

// SAFETY: it is whole pages of a mapping that the piece keeps, and no other piece has them.
unsafe impl Segment for Piece {
    fn memory(&self) -> NonNull<[u8]> {
        // SAFETY: the allocator only gives out ranges within the mapping.
        let start = unsafe { self.pool.part.memory.cast().add(self.range.start) };
        NonNull::slice_from_raw_parts(start, self.range.len())
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        // If this fails, the pages only stay until MPI ends.
        let _ = self.advise(Advice::LinuxRemove);
        self.pool.free.lock().free_range(self.range.clone());
    }
}
