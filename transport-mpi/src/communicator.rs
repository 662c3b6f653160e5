//! The ranks of a job, and the collective calls that set it up.

use std::ffi::c_int;
use std::fmt;
use std::sync::Arc;

use mpi::ffi::{self, MPI_Comm};
use mpi::topology::SimpleCommunicator;
use parking_lot::Mutex;
use transport_core::driver::{Fabric, FabricOptions};
use transport_core::{Result, error};

use crate::call;
use crate::fabric::MpiFabric;
use crate::gate::{Gate, Threads};
use crate::runtime::{self, Handle, Network};

/// The ranks of a job: a private duplicate of an MPI communicator, so that the application's
/// messages and ours never meet.
///
/// Every method but [`rank`](Self::rank) and [`size`](Self::size) is collective: all ranks call
/// it, in the same order.
#[derive(Clone)]
pub struct MpiCommunicator(Arc<Duplicate>);

struct Duplicate {
    handle: Handle<MPI_Comm>,
    rank: u32,
    size: u32,
    threads: Threads,
    gate: Mutex<Gate>,
}

impl MpiCommunicator {
    /// All the ranks that the launcher started.
    ///
    /// Unless MPI runs already, this starts it, and finalises it when the process exits. MPI's
    /// TCP traffic then uses `network`, or loopback if all ranks share a host, except where the
    /// environment has chosen a network.
    pub fn world(network: Option<Network<'_>>) -> Result<Self> {
        runtime::start(network)?;
        let world = Self::duplicate(&SimpleCommunicator::world())?;
        runtime::check_launcher(world.size())?;
        Ok(world)
    }

    /// The ranks of an application's communicator. Finalising MPI stays the application's task.
    pub fn duplicate(communicator: &impl mpi::topology::Communicator) -> Result<Self> {
        let threads = runtime::start(None)?;
        let mut gate = Gate::new(threads);
        let pass = gate.enter()?;
        if communicator.test_inter() {
            return Err(error!(Invalid, "a job cannot span an intercommunicator: merge it first"));
        }
        // SAFETY: the communicator is live while it is borrowed, and the gate is open.
        let handle = unsafe { duplicate(communicator.as_raw())? };
        let (rank, size) = (communicator.rank() as u32, communicator.size() as u32);
        drop(pass);
        Ok(MpiCommunicator(Arc::new(Duplicate { handle, rank, size, threads, gate: gate.into() })))
    }

    /// This process's rank.
    pub fn rank(&self) -> u32 {
        self.0.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.0.size
    }

    /// Gives every rank the bytes of every rank, which may differ in length.
    pub fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut gate = self.0.gate.lock();
        let _pass = gate.enter()?;
        let communicator = self.0.handle.0;
        let mut lens = vec![0u64; self.size() as usize];
        // SAFETY: the communicator is live, and `lens` has a word for each rank.
        unsafe {
            let (mine, word) = ([bytes.len() as u64], ffi::RSMPI_UINT64_T);
            let (mine, all) = (mine.as_ptr().cast(), lens.as_mut_ptr().cast());
            call!(MPI_Allgather(mine, 1, word, all, 1, word, communicator))?;
        }
        let total = lens.iter().sum::<u64>();
        if c_int::try_from(total).is_err() {
            return Err(error!(TooLarge, "MPI cannot gather {total} bytes: the limit is 2 GiB"));
        }
        let lens: Vec<_> = lens.iter().map(|&len| len as c_int).collect();
        let starts: Vec<_> =
            lens.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len))).collect();
        let mut all = vec![0u8; total as usize];
        // SAFETY: the parts that `starts` and `lens` describe fill `all` exactly.
        unsafe {
            call!(MPI_Allgatherv(
                bytes.as_ptr().cast(),
                bytes.len() as c_int,
                ffi::RSMPI_UINT8_T,
                all.as_mut_ptr().cast(),
                lens.as_ptr(),
                starts.as_ptr(),
                ffi::RSMPI_UINT8_T,
                communicator
            ))?;
        }
        let part = |(&start, &len)| all[start as usize..][..len as usize].to_vec();
        Ok(starts.iter().zip(&lens).map(part).collect())
    }

    /// Opens the back end for a job of these ranks.
    pub fn open(&self, options: &FabricOptions) -> Result<Box<dyn Fabric>> {
        let (rank, size) = (options.placement.rank, options.placement.size());
        if (rank, size) != (self.rank(), self.size()) {
            return Err(error!(
                Unavailable,
                "this is rank {rank} of {size} in the job but rank {} of {} to MPI: the mpi back \
                 end needs its own MPI's launcher, {}",
                self.rank(),
                self.size(),
                crate::launcher_path()?.display()
            ));
        }
        let mut gate = self.0.gate.lock();
        let _pass = gate.enter()?;
        // SAFETY: the communicator is live, and the gate is open.
        Ok(Box::new(unsafe { MpiFabric::open(self.0.handle.0, self.0.threads, options)? }))
    }
}

/// Duplicates a communicator, with errors returned rather than fatal.
///
/// # Safety
/// The communicator must be live, and the caller must hold a pass.
pub(crate) unsafe fn duplicate(communicator: MPI_Comm) -> Result<Handle<MPI_Comm>> {
    // SAFETY: as the caller promises.
    unsafe {
        let mut duplicate = ffi::RSMPI_COMM_NULL;
        call!(MPI_Comm_dup(communicator, &mut duplicate))?;
        call!(MPI_Comm_set_errhandler(duplicate, ffi::RSMPI_ERRORS_RETURN))?;
        Ok(Handle(duplicate))
    }
}

impl Drop for Duplicate {
    fn drop(&mut self) {
        if let Ok(_pass) = self.gate.get_mut().enter() {
            // SAFETY: the handle is ours, and its only traffic, collective calls, has ended.
            unsafe { ffi::MPI_Comm_free(&mut self.handle.0) };
        }
    }
}

impl fmt::Debug for MpiCommunicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MpiCommunicator(rank {} of {})", self.rank(), self.size())
    }
}
