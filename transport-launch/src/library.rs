//! Loads C libraries at run time without letting them take over the process.
//!
//! Some of libfabric's providers and UCX hook signals as they load or start, and some pin the
//! calling thread to one core.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::{mem, ptr};

pub use libloading::Library;
use parking_lot::Mutex;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use transport_core::{Result, error};

/// Loads the first of `names` that the dynamic loader finds, and never unloads it.
///
/// `remedy` ends the error's message, as in `install libfabric (Debian: libfabric1)`.
///
/// # Errors
/// [`Unavailable`](transport_core::ErrorKind::Unavailable), with what the loader said.
///
/// # Safety
/// The library's initialisers run, so it must be one that is sound to load.
pub unsafe fn load(names: &[&str], remedy: &str) -> Result<&'static Library> {
    let _guard = Guard::new();
    let mut refusals = Vec::new();
    for name in names {
        // SAFETY: the caller vouches for the initialisers, and the finalisers never run early.
        match unsafe { Library::new(name) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(refusal) => refusals.push(refusal.to_string()),
        }
    }
    Err(error!(Unavailable, "cannot load {}: {remedy}", refusals.join("; ")))
}

/// Finds the function `name` in a library from [`load`].
///
/// # Errors
/// [`Unavailable`](transport_core::ErrorKind::Unavailable) if the library lacks it.
///
/// # Safety
/// `F` must be the function's pointer type.
pub unsafe fn function<F: Copy>(library: &'static Library, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type, and the library stays loaded.
    unsafe { library.get::<F>(name.as_bytes()) }
        .map(|symbol| *symbol)
        .map_err(|refusal| error!(Unavailable, "{refusal}: the library may be too old"))
}

/// Puts back, when dropped, the process's signal handlers and this thread's CPU affinity.
///
/// Hold one around a call into a library that may change them. Guards may nest and overlap.
#[must_use = "the state is put back when the guard is dropped"]
pub struct Guard {
    affinity: Option<CpuSet>,
    same_thread: PhantomData<*const ()>,
}

/// The handlers as the oldest living guard found them: a younger one may have seen a library's.
struct Saved {
    guards: usize,
    handlers: Vec<(c_int, libc::sigaction)>,
}

static SAVED: Mutex<Saved> = Mutex::new(Saved { guards: 0, handlers: Vec::new() });

impl Guard {
    /// Notes the state to put back.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        let mut saved = SAVED.lock();
        if saved.guards == 0 {
            saved.handlers = (1..=libc::SIGRTMAX())
                .filter_map(|signal| Some((signal, handler_of(signal)?)))
                .collect();
        }
        saved.guards += 1;
        Guard { affinity: sched_getaffinity(None).ok(), same_thread: PhantomData }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let mut saved = SAVED.lock();
        saved.guards -= 1;
        for (signal, before) in &saved.handlers {
            if handler_of(*signal).is_some_and(|now| now.sa_sigaction != before.sa_sigaction) {
                // SAFETY: this is the action that the application had installed.
                unsafe { libc::sigaction(*signal, before, ptr::null_mut()) };
            }
        }
        if let Some(affinity) = &self.affinity {
            // Fails only if all those cores have been taken away meanwhile.
            let _ = sched_setaffinity(None, affinity);
        }
    }
}

fn handler_of(signal: c_int) -> Option<libc::sigaction> {
    // SAFETY: zeros are a valid `sigaction`, and a call with no new action only reads.
    unsafe {
        let mut action = mem::zeroed();
        (libc::sigaction(signal, ptr::null(), &mut action) == 0).then_some(action)
    }
}
