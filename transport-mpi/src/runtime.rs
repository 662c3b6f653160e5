//! MPI's one life in this process: starting it, and what must happen before it ends.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use mpi::Threading;
use mpi::ffi::{self, MPI_Comm, MPI_Request, MPI_Win};
use parking_lot::Mutex;
use transport_core::{Result, error};
use transport_launch::announced_size;

use crate::call;
use crate::gate::{self, Threads};
use crate::library::{self, Family, count};

/// An MPI handle, which names the same object on every thread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handle<T>(pub T);

// SAFETY: a handle is only a name. A `Gate` decides which threads may pass it to MPI.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// What jobs leave for `MPI_Finalize`. Freeing a window waits for every rank, and a freed
/// communicator's late messages would turn up in the next one that the application makes.
pub(crate) struct Kept {
    pub communicators: Vec<Handle<MPI_Comm>>,
    pub windows: Vec<Handle<MPI_Win>>,
    /// The persistent receives of the contexts that are still open.
    pub receives: Vec<Handle<MPI_Request>>,
}

pub(crate) static KEPT: Mutex<Kept> =
    Mutex::new(Kept { communicators: Vec::new(), windows: Vec::new(), receives: Vec::new() });

/// Set once MPI runs and will tell us when it ends.
static THREADS: Mutex<Option<Threads>> = Mutex::new(None);

/// Set if the ranks could not reach each other, after which any collective call would hang.
static CUT_OFF: AtomicBool = AtomicBool::new(false);

/// The network for MPI's TCP traffic.
#[derive(Clone, Copy, Debug)]
pub struct Network<'a> {
    /// The IP interface's name.
    pub interface: &'a str,
    /// How long the ranks may take to reach each other through it.
    pub timeout: Duration,
}

/// Starts MPI unless it runs already, and says which threads may call it.
pub(crate) fn start(network: Option<Network<'_>>) -> Result<Threads> {
    let mut threads = THREADS.lock();
    if mpi::environment::is_finalized() {
        return Err(gate::finalised());
    }
    if CUT_OFF.load(Ordering::Relaxed) {
        return Err(error!(
            Unavailable,
            "MPI's ranks did not reach each other, and it cannot start again"
        ));
    }
    if let Some(threads) = *threads {
        return Ok(threads);
    }
    if !mpi::environment::is_initialized() {
        initialise(network)?;
    }
    let allowed = allowed_threads()?;
    let mut key = 0;
    // SAFETY: this thread may call MPI, and the callbacks have the signatures that it expects.
    unsafe {
        call!(MPI_Comm_create_keyval(Some(never_copy), Some(on_finalise), &mut key, null_mut()))?;
        // `MPI_Finalize` deletes this communicator's attributes before it does anything else.
        call!(MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, null_mut()))?;
    }
    Ok(*threads.insert(allowed))
}

fn allowed_threads() -> Result<Threads> {
    if mpi::environment::threading_support() == Threading::Multiple {
        return Ok(Threads::Any);
    }
    let mut is_main = 0;
    // SAFETY: any thread may ask this.
    unsafe { call!(MPI_Is_thread_main(&mut is_main))? };
    // No thread has the mark 0, so the gate gives its usual refusal.
    let threads = if is_main == 0 { Threads::Only(0) } else { Threads::current() };
    gate::Gate::new(threads).enter().map(|_| threads)
}

/// Refuses the jobs of one that MPI makes under a launcher that it does not understand.
pub(crate) fn check_launcher(world_size: u32) -> Result<()> {
    match announced_size() {
        Some((variable, ranks)) if ranks > 1 && world_size == 1 => Err(error!(
            Unavailable,
            "the launcher announced {ranks} ranks in {variable}, but {} sees only this one: start \
             the program with {}",
            library::name(),
            library::launcher_path()?.display()
        )),
        _ => Ok(()),
    }
}

fn initialise(network: Option<Network<'_>>) -> Result<()> {
    let one_host = announced_size().is_none_or(|(_, ranks)| {
        let local_sizes = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "TRANSPORT_SIZE"];
        local_sizes.into_iter().any(|name| env::var(name) == Ok(ranks.to_string()))
    });
    let variables = Family::linked().interface_variables();
    let interface = network
        .map(|network| network.interface)
        .or(one_host.then_some("lo"))
        .filter(|_| variables.iter().all(|name| env::var_os(name).is_none()));
    if interface.is_some_and(|name| name.contains('\0')) {
        return Err(error!(Invalid, "an interface's name cannot hold a NUL character"));
    }
    let _keep_signal_handlers = transport_launch::library::Guard::new();
    let mut provided = 0;
    // SAFETY: MPI has not been started, and `THREADS` is locked. Starting it writes to the
    // environment in any case, which is also the only way to choose its network.
    unsafe {
        if let Some(interface) = interface {
            env::set_var(variables[0], interface);
        }
        let wanted = ffi::RSMPI_THREAD_MULTIPLE;
        let started = call!(MPI_Init_thread(null_mut(), null_mut(), wanted, &mut provided));
        if interface.is_some() {
            env::remove_var(variables[0]);
        }
        started?;
        on_exit(finalise_at_exit, std::ptr::without_provenance_mut(process::id() as usize));
    }
    let chosen = network.filter(|_| interface.is_some() && !one_host);
    chosen.map_or(Ok(()), meet).inspect_err(|_| CUT_OFF.store(true, Ordering::Relaxed))
}

/// A barrier with a time limit, since Open MPI waits for ever for a peer that it cannot reach.
fn meet(Network { interface, timeout }: Network<'_>) -> Result<()> {
    let began = Instant::now();
    // SAFETY: we have just started MPI, so nothing else uses this communicator.
    unsafe {
        let mut barrier = [ffi::RSMPI_REQUEST_NULL];
        call!(MPI_Ibarrier(ffi::RSMPI_COMM_WORLD, &mut barrier[0]))?;
        while !test_all(&mut barrier)? {
            if began.elapsed() > timeout {
                return Err(error!(
                    Unavailable,
                    "MPI's ranks did not reach each other through interface {interface} within \
                     {timeout:?}: choose another with TRANSPORT_INTERFACE, or allow more time \
                     with TRANSPORT_FAILURE_TIMEOUT"
                ));
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}

unsafe extern "C" {
    /// Like `atexit`, but tells the exit status.
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// MPI cannot start twice, so it stays up for later jobs until the process exits. Finalising
/// waits for all ranks, so a failing one skips it and the launcher ends the job.
extern "C" fn finalise_at_exit(status: c_int, starter: *mut c_void) {
    let forked = starter.addr() != process::id() as usize;
    let failed = status != 0 || CUT_OFF.load(Ordering::Relaxed);
    if !failed && !forked && !mpi::environment::is_finalized() {
        gate::close_all();
        // SAFETY: we started MPI, and none of our calls is in it.
        unsafe { ffi::MPI_Finalize() };
    }
}

unsafe extern "C" fn never_copy(
    _: MPI_Comm,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    copied: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes the address of a flag.
    unsafe { copied.write(0) };
    0
}

extern "C" fn on_finalise(_: MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    gate::close_all();
    // SAFETY: MPI still works during this callback, and only this thread calls it.
    if let Err(error) = unsafe { KEPT.lock().release() } {
        tracing::warn!(%error, "could not tidy up before MPI_Finalize");
    }
    0
}

impl Kept {
    /// Waits for the other ranks, which lets our last sends leave and lets theirs end.
    unsafe fn release(&mut self) -> Result<()> {
        // SAFETY: the handles are live, and the caller may call MPI.
        unsafe {
            for receive in self.receives.drain(..) {
                withdraw(receive.0)?;
            }
            let mut barriers = vec![ffi::RSMPI_REQUEST_NULL; self.communicators.len()];
            for (communicator, barrier) in self.communicators.iter().zip(&mut barriers) {
                call!(MPI_Ibarrier(communicator.0, barrier))?;
            }
            // After an error, MPI may still write to what is in it.
            let mut discarded = std::mem::ManuallyDrop::new(Vec::new());
            loop {
                let everyone_is_here = test_all(&mut barriers)?;
                for communicator in &self.communicators {
                    discard_messages(communicator.0, &mut discarded)?;
                }
                discarded.retain_mut(|(request, _)| !test_all(request).unwrap_or(true));
                if everyone_is_here && discarded.is_empty() {
                    break;
                }
                thread::sleep(Duration::from_millis(1));
            }
            // Every rank made them in the same order, so these collective calls meet.
            for Handle(mut window) in self.windows.drain(..) {
                call!(MPI_Win_unlock_all(window))?;
                call!(MPI_Win_free(&mut window))?;
            }
        }
        Ok(())
    }
}

/// Frees a persistent receive, and says whether MPI has let go of its buffer, which it has not if
/// a stalled sender has begun to fill it.
///
/// # Safety
/// The request must be live, and the caller must be free to call MPI.
pub(crate) unsafe fn withdraw(receive: MPI_Request) -> Result<bool> {
    let mut requests = [receive];
    // SAFETY: as the caller promises. Only an active request is cancelled.
    unsafe {
        if !test_all(&mut requests)? {
            call!(MPI_Cancel(&mut requests[0]))?;
        }
        let inactive = test_all(&mut requests)?;
        call!(MPI_Request_free(&mut requests[0])).map(|()| inactive)
    }
}

unsafe fn test_all(requests: &mut [MPI_Request]) -> Result<bool> {
    let (len, mut done) = (count(requests.len()), 0);
    // SAFETY: the caller's requests are live or null.
    unsafe {
        call!(MPI_Testall(len, requests.as_mut_ptr(), &mut done, ffi::RSMPI_STATUSES_IGNORE))?;
    }
    Ok(done != 0)
}

/// Starts receiving, into memory kept in `receives`, whatever was sent to closed contexts.
unsafe fn discard_messages(
    communicator: MPI_Comm,
    receives: &mut Vec<([MPI_Request; 1], Vec<u8>)>,
) -> Result<()> {
    // SAFETY: each buffer has room for its message and stays with its request.
    unsafe {
        loop {
            let (mut found, mut len) = (0, 0);
            let (mut message, mut status) = (ffi::RSMPI_MESSAGE_NULL, std::mem::zeroed());
            let (source, tag) = (ffi::RSMPI_ANY_SOURCE, ffi::RSMPI_ANY_TAG);
            call!(MPI_Improbe(source, tag, communicator, &mut found, &mut message, &mut status))?;
            if found == 0 {
                return Ok(());
            }
            call!(MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut len))?;
            let mut bytes = Vec::<u8>::with_capacity(len as usize);
            let (start, mut request) = (bytes.as_mut_ptr().cast(), ffi::RSMPI_REQUEST_NULL);
            call!(MPI_Imrecv(start, len, ffi::RSMPI_UINT8_T, &mut message, &mut request))?;
            receives.push(([request], bytes));
        }
    }
}
