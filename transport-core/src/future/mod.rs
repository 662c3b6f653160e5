//! Every operation as a future, under any executor.
//!
//! | | [`Reactor`] | [`Handle`] | `dyn` [`AsyncTransport`] |
//! | --- | --- | --- | --- |
//! | Used from | One thread | Any, through clones | Any |
//! | Advanced by | The futures that wait | Those, and a thread of its own | Its handle |
//! | An operation costs | No lock, no allocation | A lock | A lock and a box |
//!
//! All three have the operations of [`Futures`].
//!
//! ```
//! use transport_core::future::Reactor;
//! use transport_core::{Context, Level, Pattern, Result};
//!
//! fn echo(context: Context) -> Result<()> {
//!     let reactor = Reactor::new(context);
//!     reactor.block_on(async {
//!         let got = reactor.receive_tagged(Pattern::ANY, vec![0; 64]).await?;
//!         reactor.send_tagged(got.source, got.tag, got.received().to_vec(), Level::Local).await
//!     })?;
//!     reactor.close()
//! }
//! ```

mod alarm;
mod dynamic;
mod handle;
mod intake;
mod operations;
mod reactor;
mod remote;
mod seats;
mod state;
mod steps;
mod waiter;
mod watcher;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

pub use dynamic::AsyncTransport;
pub use handle::{Handle, Shared};
pub use intake::Incoming;
pub use reactor::{Local, Reactor};

use crate::{Endpoint, Job, Key, Ops};

/// The operations of a [`Reactor`] or a [`Handle`].
///
/// An operation starts when its future is first polled, or as soon after that as flow control lets
/// it: none is ever busy. Of two that must keep their order, await the first.
///
/// A future may be dropped at any point. An operation that has started goes on, and its buffer is
/// freed when it is over. A receive is withdrawn instead, and its message goes to the next one.
///
/// A handler and a closure that is given the context must use what they are given: polling one of
/// these futures from there panics.
#[derive(Clone)]
pub struct Futures<H> {
    host: H,
    endpoint: Endpoint,
    job: Job,
    intake: Key<intake::Intake>,
}

/// Where the context of [`Futures`] lives: [`Local`] or [`Shared`].
pub trait Host: state::Hosting {}

impl<H: state::Hosting> Host for H {}

impl<H: Host> Futures<H> {
    fn on(host: H) -> Self {
        let state = host.lock();
        let (transport, intake) = (state.transport(), state.intake);
        let (endpoint, job) = (transport.endpoint(), transport.job().clone());
        drop(transport);
        drop(state);
        Futures { host, endpoint, job, intake }
    }

    /// The context's own address.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// The process's part in the job: its rank and size, memory and regions.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// Lends the context, to install handlers, make teams or do anything else that is no future.
    pub fn with<R>(&self, lent: impl FnOnce(&mut H::Transport) -> R) -> R {
        let state = self.host.lock();
        let result = catch_unwind(AssertUnwindSafe(|| state.lend(lent)));
        // Even after a panic: the context may have been prepared for sleep, and be so no longer.
        if !state.is_lent() {
            self.host.settle(&state, state::Seat::None);
        }
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<H> std::fmt::Debug for Futures<H> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "futures of {} on {}", self.endpoint, self.job.info().backend)
    }
}
