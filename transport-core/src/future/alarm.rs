//! How a helper thread sleeps on a context that it does not hold.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

use crate::engine::await_readable;
use crate::{Result, Transport, error};

pub(super) struct Alarm {
    /// Not the context's own, which an `advance` could silence before the sleeper has heard it.
    bell: OwnedFd,
    context: OwnedFd,
}

impl Alarm {
    pub(super) fn new(transport: &mut impl Transport) -> Result<Self> {
        let context = transport.descriptor()?.try_clone_to_owned();
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        context
            .and_then(|context| Ok(Alarm { bell: bell?, context }))
            .map_err(|cause| error!(Unavailable, "cannot make a descriptor for futures: {cause}"))
    }

    pub(super) fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    /// Sleeps until the bell rings, `limit` passes or, if it is `watching`, the context has work.
    /// Says whether it was the bell.
    pub(super) fn sleep(&self, watching: bool, limit: Option<Duration>) -> bool {
        let descriptors = [self.context.as_fd(), self.bell.as_fd()];
        let descriptors = &descriptors[usize::from(!watching)..];
        await_readable(descriptors, limit) == Some(descriptors.len() - 1)
            && rustix::io::read(&self.bell, &mut [0; 8]).is_ok()
    }
}

/// Starts a helper thread.
pub(super) fn spawn(run: impl FnOnce() + Send + 'static) -> Result<std::thread::JoinHandle<()>> {
    let thread = std::thread::Builder::new().name("transport-async".into()).spawn(run);
    thread.map_err(|cause| error!(Unavailable, "cannot start a thread for futures: {cause}"))
}

/// Waits for a helper thread, unless it is the one that has dropped the last user of it.
pub(super) fn join(thread: Option<std::thread::JoinHandle<()>>) {
    if let Some(thread) = thread.filter(|it| it.thread().id() != std::thread::current().id()) {
        let _ = thread.join();
    }
}
