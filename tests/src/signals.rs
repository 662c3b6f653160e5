//! Whether anything has replaced this process's signal handlers.

use std::mem::MaybeUninit;
use std::sync::OnceLock;

static AT_START: OnceLock<Vec<usize>> = OnceLock::new();

fn handlers() -> Vec<usize> {
    let handler = |signal| {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: with no new action the call only fills `action`, which is valid as zeroes.
        unsafe {
            libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
            action.assume_init().sa_sigaction
        }
    };
    (0..32).map(handler).collect()
}

/// Notes the handlers, before any back end has loaded.
pub fn remember() {
    AT_START.get_or_init(handlers);
}

/// The signals whose handlers are not those that were remembered.
pub fn changed() -> Vec<usize> {
    let (before, now) = (AT_START.get().expect("a rank remembers them first"), handlers());
    (0..now.len()).filter(|&signal| before[signal] != now[signal]).collect()
}
