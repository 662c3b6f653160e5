//! Library memory from a window that MPI has put in shared memory. A put or get on it is one copy
//! by the origin in Open MPI, where one on attached memory takes a system call.

use std::ffi::c_void;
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

use crate::call;

/// Pages cost nothing until they are handed out.
const MAX_BYTES: u64 = 256 << 20;

/// This rank's part of the window, in a mapping of our own, since buffers may outlive MPI.
pub(crate) struct Pool {
    memory: NonNull<[u8]>,
    /// Where `memory` begins in the part.
    displacement: usize,
    free: Mutex<RangeAllocator<usize>>,
}

// SAFETY: it only owns the mapping, and never touches its bytes.
unsafe impl Send for Pool {}
// SAFETY: as above.
unsafe impl Sync for Pool {}

impl Pool {
    /// Makes the window, for `size` ranks on one host. There is no pool if MPI has not put this
    /// rank's part in shared memory after all.
    ///
    /// # Safety
    /// The communicator must be live, and the caller must hold a pass.
    pub unsafe fn create(ranks: MPI_Comm, size: u32) -> Result<(MPI_Win, Option<Arc<Self>>)> {
        // MPI refuses a window that this file system could not hold in full.
        let room = rustix::fs::statvfs("/dev/shm").map_or(0, |fs| fs.f_bavail * fs.f_frsize);
        let page = rustix::param::page_size();
        let len = MAX_BYTES.min(room / 4 / u64::from(size)) as usize / page * page;
        // SAFETY: as the caller promises. MPI answers with `len + page` bytes, and a remapping
        // from length 0 leaves them as they are.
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
            let displacement = base.addr().wrapping_neg() % page;
            let start = mremap(base.byte_add(displacement), 0, len, MremapFlags::MAYMOVE);
            let pool = start.ok().and_then(NonNull::new).map(|start| Pool {
                memory: NonNull::slice_from_raw_parts(start.cast(), len),
                displacement,
                free: Mutex::new(RangeAllocator::new(0..len)),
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
        let offset = memory.addr().get().checked_sub(self.memory.addr().get())?;
        (offset + memory.len() <= self.memory.len()).then_some(self.displacement + offset)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `create` made, and every piece has gone.
        let _ = unsafe { munmap(self.memory.as_ptr().cast(), self.memory.len()) };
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
        let start = unsafe { self.pool.memory.cast().add(self.range.start) };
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
