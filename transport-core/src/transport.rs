//! The trait that middleware is written to.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::{Capabilities, Endpoint, Ops, Poster, Result};

/// One context: it starts operations ([`Ops`]), and makes them progress.
///
/// A context moves between threads but is not shared; other threads reach it through a
/// [`Poster`]. [`Blocking`](crate::Blocking) adds calls that wait, and
/// [`Handlers`](crate::Handlers) installs callbacks.
pub trait Transport: Ops + Send + Sized + 'static {
    /// Makes progress in all directions and runs handlers. Returns whether anything happened.
    fn advance(&mut self) -> bool;

    /// Opens the next context of this process.
    fn sibling(&self, capabilities: Capabilities) -> Result<Self>;

    /// A handle with which other threads hand work to this context.
    fn poster(&self) -> Poster;

    /// Prepares for sleep, and says how long it may last at most: zero if there is work, `None`
    /// for no limit. Then [`sleep`](Self::sleep) or wait for the
    /// [`descriptor`](Self::descriptor), and `advance` afterwards.
    fn prepare_sleep(&mut self) -> Option<Duration>;

    /// Sleeps after `prepare_sleep` until something may have happened, or `timeout` passes.
    fn sleep(&mut self, timeout: Option<Duration>);

    /// Offers the fabric what waits for a packet, and says whether it has taken all that was sent
    /// to the peers that `to` picks. If not, those peers get it only once this context advances.
    fn push_sends(&mut self, to: impl FnMut(Endpoint) -> bool) -> bool;

    /// How long a wait should poll before it sleeps, given what the context has been doing.
    fn patience(&mut self) -> Duration;

    /// For an outside event loop: becomes readable after `prepare_sleep` when there may be work.
    fn descriptor(&mut self) -> Result<BorrowedFd<'_>>;

    /// The limit on each blocking call and on `close`. At first there is none.
    fn timeout(&self) -> Option<Duration>;

    /// Sets [`timeout`](Self::timeout).
    fn set_timeout(&mut self, timeout: Option<Duration>);

    /// With `false`, gives each message a packet of its own, to measure the fabric.
    fn set_coalescing(&mut self, coalesce: bool);

    /// Starts or stops a thread that sends what is waiting and serves puts, gets and atomics while
    /// this context is not advanced. It never runs a handler. Each call then takes a lock.
    fn set_progress_thread(&mut self, run: bool) -> Result<()>;

    /// Drops the handlers, then waits until pending operations are over and what was sent has
    /// been acknowledged, for the [`timeout`](Self::timeout) or else two minutes.
    ///
    /// Dropping a process's last context does the same for all of them, but cannot report an
    /// error. Dropping any other does not wait: its siblings finish its work.
    fn close(self) -> Result<()>;
}
