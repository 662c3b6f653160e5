//! Turns SIGINT and SIGTERM into a readable descriptor, for as long as a job runs.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use transport_core::Result;

use crate::cannot;

/// Never closed, since a handler may still be running on another thread.
static ALARM: OnceLock<OwnedFd> = OnceLock::new();
static CAUGHT: AtomicI32 = AtomicI32::new(0);
/// How many jobs are catching, and the actions from before the first.
static CATCHERS: Mutex<(usize, Vec<(c_int, libc::sigaction)>)> = Mutex::new((0, Vec::new()));

pub(super) struct Interrupts(&'static OwnedFd);

extern "C" fn note(signal: c_int) {
    CAUGHT.store(signal, Ordering::SeqCst);
    if let Some(alarm) = ALARM.get() {
        let _ = rustix::io::write(alarm, &1u64.to_ne_bytes());
    }
}

impl Interrupts {
    pub(super) fn catch() -> Result<Self> {
        let fresh = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(cannot("make an eventfd"))?;
        let alarm = ALARM.get_or_init(|| fresh);
        let (count, previous) = &mut *CATCHERS.lock();
        if *count == 0 {
            CAUGHT.store(0, Ordering::SeqCst);
            let _ = rustix::io::read(alarm, &mut [0; 8]);
            for signal in [libc::SIGINT, libc::SIGTERM] {
                // SAFETY: zeros are a valid `sigaction`, and `note` is safe in a signal handler.
                unsafe {
                    let (mut ours, mut theirs): (libc::sigaction, _) = mem::zeroed();
                    ours.sa_sigaction = note as extern "C" fn(c_int) as usize;
                    ours.sa_flags = libc::SA_RESTART;
                    libc::sigaction(signal, &ours, &mut theirs);
                    previous.push((signal, theirs));
                }
            }
        }
        *count += 1;
        Ok(Interrupts(alarm))
    }

    /// Readable from the first signal on.
    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub(super) fn caught(&self) -> Option<c_int> {
        Some(CAUGHT.load(Ordering::SeqCst)).filter(|&signal| signal != 0)
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        let (count, previous) = &mut *CATCHERS.lock();
        *count -= 1;
        if *count == 0 {
            for (signal, action) in previous.drain(..) {
                // SAFETY: this is the action that the application had installed.
                unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
            }
        }
    }
}
