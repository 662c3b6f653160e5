//! Waits for the other ranks under a launcher that does not tell when one has exited.

use std::fs;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use transport_core::{Result, error};

use super::launcher::number;
use crate::settings::duration_variable;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A launcher that has started no rank for this many looks has started them all.
const LOOKS_TO_SETTLE: u32 = 10;

/// The programs whose children are the ranks on a host: Open MPI 4's, Open MPI 5's and MPICH's.
const DAEMONS: [&str; 5] = ["orterun", "orted", "prte", "prted", "hydra_pmi_proxy"];
pub(super) const LOCAL_SIZE_VARIABLES: [&str; 2] =
    ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"];

pub(super) fn join_timeout() -> Result<Duration> {
    Ok(duration_variable("TRANSPORT_JOIN_TIMEOUT")?.unwrap_or(Duration::from_secs(300)))
}

/// Calls `wait`, which waits for at most the time that it is given, until that has a value.
pub(super) fn await_ranks<T>(
    timeout: Duration,
    mut wait: impl FnMut(Duration) -> Option<T>,
) -> Result<T> {
    let (began, mut seen, mut unchanged) = (Instant::now(), None, 0);
    while let Some(left) = timeout.checked_sub(began.elapsed()) {
        if let Some(value) = wait(left.min(LOOK_EVERY)) {
            return Ok(value);
        }
        let before = std::mem::replace(&mut seen, census());
        unchanged = if seen == before { unchanged + 1 } else { 0 };
        if let Some((running, all)) = seen
            && running < all
            && unchanged >= LOOKS_TO_SETTLE
        {
            return Err(error!(
                Unavailable,
                "a rank exited before it joined the job: the launcher is left with {running} of \
                 this host's {all}"
            ));
        }
    }
    Err(error!(
        TimedOut,
        "not all ranks joined within {timeout:?}: one has exited, or needs a longer \
         TRANSPORT_JOIN_TIMEOUT"
    ))
}

/// How many ranks run on this host at most, and how many should. `None` if in any doubt.
fn census() -> Option<(u32, u32)> {
    let all = LOCAL_SIZE_VARIABLES.into_iter().find_map(|name| number(name).ok())?;
    let is_daemon = |path: &PathBuf| DAEMONS.iter().any(|name| path.ends_with(name));
    let mut ancestors = std::iter::successors(Some(parent_id()), |&id| parent_of(id));
    let daemon = ancestors.find(|&id| program_of(id).as_ref().is_some_and(is_daemon))?;
    let mut running = 0;
    for thread in fs::read_dir(format!("/proc/{daemon}/task")).ok()? {
        let children = fs::read_to_string(thread.ok()?.path().join("children")).ok()?;
        for child in children.split_whitespace() {
            // One that is slow to load its program holds up the start of the others.
            program_of(child.parse().ok()?).filter(|path| !is_daemon(path))?;
            running += 1;
        }
    }
    Some((running, all))
}

fn program_of(process: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{process}/exe")).ok()
}

fn parent_of(process: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}
