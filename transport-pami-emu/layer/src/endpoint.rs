//! PAMI's 32-bit names for endpoints.

use transport::{Endpoint, Result, error};

/// The most contexts that a client has in one task.
pub const MAX_CONTEXTS: usize = 64;

const TASK_BITS: u32 = 23;

/// An endpoint as `pami_endpoint_t`, in which a task's number stands for its first context.
#[inline]
pub fn pack_endpoint(endpoint: Endpoint) -> u32 {
    endpoint.rank() | u32::from(endpoint.context()) << TASK_BITS
}

/// The reverse of [`pack_endpoint`]. Fails for an offset that no context has.
#[inline]
pub fn unpack_endpoint(packed: u32) -> Result<Endpoint> {
    checked(packed & ((1 << TASK_BITS) - 1), (packed >> TASK_BITS) as usize, u32::MAX)
}

/// A context of one of `tasks` tasks.
#[inline]
pub(crate) fn checked(task: u32, offset: usize, tasks: u32) -> Result<Endpoint> {
    let tasks = tasks.min(1 << TASK_BITS);
    if task >= tasks {
        return Err(error!(Invalid, "there is no task {task}: the tasks are 0 to {}", tasks - 1));
    }
    if offset >= MAX_CONTEXTS {
        return Err(error!(Invalid, "a context offset is below {MAX_CONTEXTS}, not {offset}"));
    }
    Ok(Endpoint::new(task, offset as u16))
}
