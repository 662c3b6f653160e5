//! Futures on one thread.

use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{self, Poll, Wake, Waker};

use super::Futures;
use super::seats::{Cue, Seat};
use super::state::{Hosting, Rest, State};
use super::watcher::Watcher;
use crate::{Context, Poster, Result, Transport};

/// A context whose operations are futures on one thread. They take no lock and allocate nothing.
///
/// The context advances only while one of them waits, or inside `block_on` or `run_until`. Under
/// another executor than `block_on`, a small thread watches it while it is idle.
pub type Reactor<T = Context> = Futures<Local<T>>;

/// The host of a [`Reactor`].
pub struct Local<T> {
    /// Stops before the context closes. An error means that tasks cannot sleep.
    watcher: OnceCell<Result<Watcher>>,
    state: State<T>,
    /// How many calls of `block_on` and `run_until` are under way. With none, each future drives.
    drivers: Cell<usize>,
    /// Whether tasks rely on the watcher, and so on the context staying prepared for sleep.
    watched: Cell<bool>,
    signal: Arc<Signal>,
    /// The waker of `block_on`, which polls after any news, so that no seat needs a clone of it.
    root: Waker,
}

struct Signal {
    woken: AtomicBool,
    asleep: AtomicBool,
    poster: Poster,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.woken.swap(true, Ordering::SeqCst) && self.asleep.load(Ordering::SeqCst) {
            self.poster.wake();
        }
    }
}

impl<T: Transport> Reactor<T> {
    /// Wraps a context.
    pub fn new(transport: T) -> Self {
        let (woken, asleep, watcher, drivers, watched) = Default::default();
        let signal = Arc::new(Signal { woken, asleep, poster: transport.poster() });
        let (root, state) = (signal.clone().into(), State::new(transport));
        Futures::on(Local { watcher, state, drivers, watched, signal, root })
    }

    /// Runs any future to its end on this thread, and advances the context meanwhile. It polls
    /// briefly, then sleeps. Only [`timeout`](Futures::timeout) limits it.
    #[inline]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let (host, _driver) = (&self.host, Driver::new(&self.host));
        let (mut future, mut task) = (pin!(future), task::Context::from_waker(&host.root));
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut task) {
                return output;
            }
            host.await_news();
        }
    }

    /// Advances the context while another executor runs `future`. Futures work without this, but
    /// then every task that waits is woken by any news, and sends share no packets.
    pub async fn run_until<F: Future>(&self, future: F) -> F::Output {
        let (mut future, _driver) = (pin!(future), Driver::new(&self.host));
        poll_fn(|task| {
            let polled = future.as_mut().poll(task);
            if polled.is_pending() {
                if self.host.watched.get() && self.host.watcher().is_some_and(Watcher::has_woken) {
                    self.host.state.cue(Cue::Time);
                }
                self.host.carry_on(self.host.state.turn(), task.waker());
            }
            polled
        })
        .await
    }

    /// Gives the context back. Messages that had come for `next_message` are discarded.
    pub fn into_inner(self) -> T {
        self.host.state.into_transport()
    }

    /// [Closes](Transport::close) the context.
    pub fn close(self) -> Result<()> {
        self.into_inner().close()
    }
}

impl<T: Transport> Local<T> {
    #[inline]
    fn await_news(&self) {
        let (state, Signal { woken, asleep, .. }) = (&self.state, &*self.signal);
        loop {
            let worked = state.turn();
            if worked {
                return state.stirred.set(true);
            }
            let is_woken = woken.load(Ordering::Relaxed);
            // A task that only yields may be waiting for a peer that needs this core.
            if let (Rest::Sleep(limit), false) = (state.pace(false), is_woken) {
                asleep.store(true, Ordering::SeqCst);
                if !woken.load(Ordering::SeqCst) {
                    state.transport().sleep(limit);
                }
                asleep.store(false, Ordering::Relaxed);
                state.cue(Cue::Time);
            }
            if is_woken {
                woken.swap(false, Ordering::SeqCst);
            }
            if is_woken || state.seats.borrow().has(Cue::Time) {
                return;
            }
        }
    }

    /// After a turn for a foreign executor, has its task polled again: now, or when there is work.
    fn carry_on(&self, worked: bool, task: &Waker) {
        if let Rest::Sleep(limit) = self.state.pace(worked) {
            let watcher = self.watcher.get_or_init(|| {
                let started = Watcher::start(&mut *self.state.transport());
                started.inspect_err(|error| tracing::warn!(%error, "idle futures will spin"))
            });
            if let Ok(watcher) = watcher {
                self.watched.set(true);
                return watcher.wake_later(task, limit);
            }
        }
        self.rouse();
        task.wake_by_ref();
    }

    fn watcher(&self) -> Option<&Watcher> {
        self.watcher.get()?.as_ref().ok()
    }

    #[inline]
    fn rouse(&self) {
        if self.watched.get() {
            self.watched.set(false);
            self.watcher().into_iter().for_each(Watcher::wake_now);
        }
    }

    #[inline(never)]
    fn drive_alone<R>(
        &self,
        seat: &mut Seat,
        task: &Waker,
        mut step: impl FnMut(&mut Seat) -> Poll<R>,
    ) -> Poll<R> {
        let worked = self.state.turn();
        let polled = step(seat);
        match polled {
            Poll::Ready(_) => self.settle(&self.state, *seat),
            // Whichever task's turn brings its news, this one is then polled too.
            Poll::Pending => self.carry_on(worked, task),
        }
        polled
    }
}

impl<T: Transport> Hosting for Local<T> {
    type Transport = T;

    #[inline(always)]
    fn lock(&self) -> impl Deref<Target = State<T>> {
        &self.state
    }

    #[inline(always)]
    fn drive<R>(
        &self,
        state: &State<T>,
        seat: &mut Seat,
        waker: &Waker,
        step: impl FnMut(&mut Seat) -> Poll<R>,
    ) -> Poll<R> {
        if waker.will_wake(&self.root) {
            return Poll::Pending;
        }
        state.register(*seat, waker);
        if self.drivers.get() == 0 {
            return self.drive_alone(seat, waker, step);
        }
        if state.stirred.get() {
            self.rouse();
        }
        Poll::Pending
    }

    #[inline(always)]
    fn settle(&self, state: &State<T>, _: Seat) {
        if self.drivers.get() == 0 {
            state.push();
        }
        self.rouse();
    }
}

/// Takes the driving over from the futures, and hands it back.
struct Driver<'a, T: Transport>(&'a Local<T>);

impl<'a, T: Transport> Driver<'a, T> {
    #[inline]
    fn new(host: &'a Local<T>) -> Self {
        host.drivers.set(host.drivers.get() + 1);
        Driver(host)
    }
}

impl<T: Transport> Drop for Driver<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let host = self.0;
        host.drivers.set(host.drivers.get() - 1);
        if !host.state.is_lent() {
            host.settle(&host.state, Seat::None);
        }
        if host.drivers.get() == 0 {
            host.state.disturb(usize::MAX);
        }
    }
}
