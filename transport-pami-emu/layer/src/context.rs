//! Contexts.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use transport::{Capabilities, Dispatch, Endpoint, Handlers, Key, Ops, Poster, Result, Transport};

use crate::scope::State;
use crate::{Beneath, Paths, Scope, WorkQueue};

/// A PAMI context, which one thread at a time may use.
///
/// [`scope`](Self::scope) starts PAMI's operations, and [`Transport::advance`] runs their
/// callbacks. As a [`Transport`] it takes the same way wherever PAMI can express an operation,
/// inside handlers too, and [`take_paths`](Self::take_paths) tells which did.
pub struct Context {
    pub(crate) beneath: transport::Context,
    state: Key<State>,
    work: WorkQueue,
}

impl Context {
    /// Makes a PAMI context of any other, without a [`Client`](crate::Client). It starts no
    /// progress thread unless [asked to](Transport::set_progress_thread).
    pub fn over(mut beneath: transport::Context) -> Result<Self> {
        let (tasks, work) = (beneath.size(), WorkQueue::new(beneath.poster()));
        let state = beneath.install_with(|key| State::new(key, tasks, work.clone()));
        beneath.set_dispatch(Dispatch::LAYER, Some(state.id()))?;
        beneath.surround_with(state.id());
        Ok(Context { beneath, state, work })
    }

    /// Calls `f` with the right to start operations.
    #[inline]
    pub fn scope<R>(&mut self, f: impl FnOnce(&mut Scope<'_>) -> R) -> R {
        let key = self.state;
        let result =
            self.beneath.enter(|ops| ops.with(key, |state, ops| f(&mut Scope { state, ops })));
        result.expect("PAMI's own handler must stay in its place")
    }

    /// Advances up to `rounds` times, stops after a round that did something, and says whether one
    /// did.
    #[inline]
    pub fn advance_up_to(&mut self, rounds: usize) -> bool {
        if rounds > 0 && self.work.has_work() {
            return self.advance();
        }
        // Work that is posted meanwhile wakes it, which ends the rounds.
        self.beneath.advance_up_to(rounds)
    }

    /// Where any thread posts work to this context.
    pub fn work_queue(&self) -> &WorkQueue {
        &self.work
    }

    /// The kinds of operation that were started since the last call, and which way each went.
    pub fn take_paths(&mut self) -> Paths {
        self.scope(|scope| std::mem::take(&mut scope.state.paths))
    }
}

impl Transport for Context {
    #[inline]
    fn advance(&mut self) -> bool {
        let has_work = self.work.has_work();
        if has_work {
            self.scope(|scope| scope.state.work.clone().run(scope));
        }
        self.beneath.advance() | has_work
    }

    fn sibling(&self, capabilities: Capabilities) -> Result<Self> {
        Context::over(self.beneath.sibling(capabilities)?)
    }

    fn poster(&self) -> Poster {
        self.beneath.poster()
    }

    fn prepare_sleep(&mut self) -> Option<Duration> {
        if self.work.has_work() { Some(Duration::ZERO) } else { self.beneath.prepare_sleep() }
    }

    fn sleep(&mut self, timeout: Option<Duration>) {
        if timeout != Some(Duration::ZERO) {
            self.scope(|scope| scope.state.paths.beneath |= Beneath::SLEEP);
        }
        self.beneath.sleep(timeout);
    }

    #[inline]
    fn push_sends(&mut self, to: impl FnMut(Endpoint) -> bool) -> bool {
        self.beneath.push_sends(to)
    }

    fn patience(&mut self) -> Duration {
        self.beneath.patience()
    }

    fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        self.beneath.descriptor()
    }

    #[inline]
    fn timeout(&self) -> Option<Duration> {
        self.beneath.timeout()
    }

    fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.beneath.set_timeout(timeout);
    }

    fn set_coalescing(&mut self, coalesce: bool) {
        self.beneath.set_coalescing(coalesce);
    }

    fn set_progress_thread(&mut self, run: bool) -> Result<()> {
        self.beneath.set_progress_thread(run)
    }

    fn close(self) -> Result<()> {
        self.beneath.close()
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PAMI over {:?}", self.beneath)
    }
}

/// A context with its lock, for several threads.
#[derive(Debug)]
pub struct SharedContext {
    context: Mutex<Context>,
    work: WorkQueue,
}

impl From<Context> for SharedContext {
    fn from(context: Context) -> Self {
        SharedContext { work: context.work.clone(), context: Mutex::new(context) }
    }
}

impl SharedContext {
    /// Waits for the lock.
    pub fn lock(&self) -> MutexGuard<'_, Context> {
        self.context.lock()
    }

    /// Takes the lock if it is free.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, Context>> {
        self.context.try_lock()
    }

    /// Where any thread posts work, without the lock.
    pub fn work_queue(&self) -> &WorkQueue {
        &self.work
    }

    /// Gives the context back.
    pub fn into_inner(self) -> Context {
        self.context.into_inner()
    }
}
