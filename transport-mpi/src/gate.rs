//! Keeps our calls out of MPI when it would not survive them: from the start of `MPI_Finalize`
//! on, and from a second thread if it was started without full thread support.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::thread::{MembarrierCommand, membarrier};
use transport_core::{Error, Result, error};

static CLOSED: AtomicBool = AtomicBool::new(false);
static GATES: Mutex<Vec<Weak<Occupied>>> = Mutex::new(Vec::new());

#[derive(Default)]
#[repr(align(128))]
struct Occupied(AtomicBool);

/// The threads that may call MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Threads {
    Any,
    Only(usize),
}

impl Threads {
    #[inline]
    pub fn current() -> Self {
        thread_local!(static MARK: u8 = const { 0 });
        MARK.with(|mark| Self::Only(std::ptr::from_ref(mark).addr()))
    }
}

/// One user's way into MPI. Passing it takes no lock and no fence: [`close_all`] pays for both.
pub(crate) struct Gate {
    occupied: Arc<Occupied>,
    threads: Threads,
}

/// MPI may be called while this lives.
pub(crate) struct Pass<'a>(&'a AtomicBool);

impl Gate {
    pub fn new(threads: Threads) -> Self {
        let occupied = Arc::default();
        let mut gates = GATES.lock();
        gates.retain(|gate| gate.strong_count() > 0);
        gates.push(Arc::downgrade(&occupied));
        Gate { occupied, threads }
    }

    #[inline]
    pub fn enter(&mut self) -> Result<Pass<'_>> {
        self.occupied.0.store(true, Relaxed);
        let pass = Pass(&self.occupied.0);
        compiler_fence(SeqCst);
        let stranger = self.threads != Threads::Any && self.threads != Threads::current();
        if stranger || CLOSED.load(Relaxed) { Err(refusal()) } else { Ok(pass) }
    }
}

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

#[cold]
fn refusal() -> Error {
    if CLOSED.load(Relaxed) {
        return finalised();
    }
    error!(
        Unsupported,
        "MPI was started without MPI_THREAD_MULTIPLE, so only the thread that started it can use \
         the mpi back end: stay on that thread, or ask MPI_Init_thread for MPI_THREAD_MULTIPLE"
    )
}

pub(crate) fn finalised() -> Error {
    error!(Unavailable, "MPI has been finalised and cannot start again: close the job before that")
}

/// Lets nobody in from now on, and waits for those inside to leave.
pub(crate) fn close_all() {
    CLOSED.store(true, SeqCst);
    let gates: Vec<_> = GATES.lock().iter().filter_map(Weak::upgrade).collect();
    if gates.is_empty() {
        return;
    }
    // Stands in for the fence that `enter` leaves out.
    let fenced = membarrier(MembarrierCommand::RegisterPrivateExpedited)
        .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited));
    if let Err(cause) = fenced {
        tracing::warn!(%cause, "MPI is finalised without a fence against open contexts");
    }
    while gates.iter().any(|gate| gate.0.load(Acquire)) {
        std::thread::yield_now();
    }
}
