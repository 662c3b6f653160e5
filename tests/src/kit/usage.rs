//! What this process uses.

use std::fs;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The processor time of all its threads so far.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("time is not negative")
}

/// Its resident memory, shared pages included. What `malloc` keeps spare is given back first, or
/// growth could hide in it.
pub fn resident_bytes() -> usize {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free memory.
    let _ = unsafe { libc::malloc_trim(0) };
    let statm = fs::read_to_string("/proc/self/statm").expect("/proc is mounted");
    let pages = statm.split(' ').nth(1).and_then(|pages| pages.parse::<usize>().ok());
    pages.expect("statm's second field counts pages") * rustix::param::page_size()
}

/// How many file descriptors it has open.
pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").expect("/proc is mounted").count()
}
