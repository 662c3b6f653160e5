//! One-sided operations on memory that MPI has allocated, which is its fastest kind.

use std::ffi::c_int;
use std::ptr::null_mut;

use transport::Result;
use transport::mpi::ffi::{self, MPI_Aint, MPI_Win};
use transport::mpi::point_to_point::send_receive;
use transport::mpi::topology::{Communicator, SimpleCommunicator};
use transport::mpi::traits::AsRaw;
use transport_mpi::call;

use super::datatype::Datatype;

/// A window that is open to all ranks. Every operation reaches the start of the partner's part.
pub(super) struct Window {
    handle: MPI_Win,
    partner: c_int,
    /// Where the partner's first page begins in its part.
    target: MPI_Aint,
    start: *mut u8,
    len: usize,
}

impl Window {
    /// Collective, with the same `len` on every rank.
    pub fn allocate(ranks: &SimpleCommunicator, partner: c_int, len: usize) -> Result<Self> {
        let (page, mut start) = (rustix::param::page_size(), null_mut::<u8>());
        // SAFETY: the communicator is live, and MPI answers with `size` bytes.
        unsafe {
            let (mut handle, info) = (ffi::RSMPI_WIN_NULL, ffi::RSMPI_INFO_NULL);
            let (size, base) = ((len + page) as MPI_Aint, (&raw mut start).cast());
            call!(MPI_Win_allocate(size, 1, info, ranks.as_raw(), base, &mut handle))?;
            call!(MPI_Win_set_errhandler(handle, ffi::RSMPI_ERRORS_RETURN))?;
            call!(MPI_Win_lock_all(0, handle))?;
            let skipped = start.addr().wrapping_neg() % page;
            let (start, partners) = (start.add(skipped), ranks.process_at_rank(partner));
            start.write_bytes(0, len);
            let (target, _): (usize, _) = send_receive(&skipped, &partners, &partners);
            Ok(Window { handle, partner, target: target as MPI_Aint, start, len })
        }
    }

    /// This rank's part, while no peer uses it.
    pub fn memory(&mut self) -> &mut [u8] {
        // SAFETY: the memory is initialised, and lives as long as the window.
        unsafe {
            ffi::MPI_Win_sync(self.handle);
            std::slice::from_raw_parts_mut(self.start, self.len)
        }
    }

    #[inline]
    pub fn put(&mut self, from: &[u8]) -> Result<()> {
        let len = from.len().min(self.len) as c_int;
        // SAFETY: both ends have `len` bytes.
        unsafe {
            let (from, byte) = (from.as_ptr().cast(), ffi::RSMPI_UINT8_T);
            call!(MPI_Put(from, len, byte, self.partner, self.target, len, byte, self.handle))?;
        }
        self.flush()
    }

    #[inline]
    pub fn get(&mut self, to: &mut [u8]) -> Result<()> {
        let len = to.len().min(self.len) as c_int;
        // SAFETY: both ends have `len` bytes.
        unsafe {
            let (to, byte) = (to.as_mut_ptr().cast(), ffi::RSMPI_UINT8_T);
            call!(MPI_Get(to, len, byte, self.partner, self.target, len, byte, self.handle))?;
        }
        self.flush()
    }

    #[inline]
    pub fn get_typed(&mut self, to: &mut [u8], here: &Datatype, there: &Datatype) -> Result<()> {
        assert!(here.span <= to.len() && there.span <= self.len);
        let to = to.as_mut_ptr().cast();
        // SAFETY: each type lies within its end.
        unsafe {
            call!(MPI_Get(
                to,
                1,
                here.handle,
                self.partner,
                self.target,
                1,
                there.handle,
                self.handle
            ))?
        };
        self.flush()
    }

    #[inline]
    pub fn fetch_add(&mut self) -> Result<u64> {
        let (one, mut old) = (1u64, 0u64);
        // SAFETY: both words outlive the flush.
        unsafe {
            let (one, old) = ((&raw const one).cast(), (&raw mut old).cast());
            let (word, sum) = (ffi::RSMPI_UINT64_T, ffi::RSMPI_SUM);
            call!(MPI_Fetch_and_op(one, old, word, self.partner, self.target, sum, self.handle))?;
        }
        self.flush().map(|()| old)
    }

    #[inline]
    fn flush(&mut self) -> Result<()> {
        // SAFETY: the window is live and locked.
        unsafe { call!(MPI_Win_flush(self.partner, self.handle)) }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: the window is ours, and every operation on it has been flushed.
        unsafe {
            ffi::MPI_Win_unlock_all(self.handle);
            ffi::MPI_Win_free(&mut self.handle);
        }
    }
}
