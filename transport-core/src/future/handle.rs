//! Futures on any thread.
//!
//! A hop to another thread costs many times an operation, so callers start theirs under a lock, and
//! one of the futures that wait advances the context. The handle's thread does that when none does.

use std::cell::Cell;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use super::Futures;
use super::alarm::{self, Alarm};
use super::seats::{Cue, Seat};
use super::state::{Hosting, Rest, State};
use crate::{Context, Result, Transport, error};

/// Turns that a future takes before it lets its executor run other tasks.
const TURNS_PER_POLL: u32 = 32;
/// Operations that are done at once between two turns, which keep handlers served.
const USES_PER_TURN: u32 = 64;
/// How soon the thread looks whether futures still advance: at first, and once they keep at it.
const FIRST_LOOK: Duration = Duration::from_micros(50);
const LONGEST_LOOK: Duration = Duration::from_millis(1);

/// A context that any thread or task may use, and that a thread of its own keeps advancing.
///
/// Clones are cheap, and dropping the last closes the context. Handlers run on that thread, or on
/// one whose future waits; a panic in one is printed and goes no further. A handler that holds a
/// clone keeps the context open for good.
pub type Handle<T = Context> = Futures<Shared<T>>;

/// The host of a [`Handle`].
pub struct Shared<T>(Arc<Owner<T>>);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Shared(self.0.clone())
    }
}

struct Owner<T> {
    hub: Arc<Hub<T>>,
    thread: Option<JoinHandle<()>>,
}

struct Hub<T> {
    alarm: Alarm,
    locked: ReentrantMutex<Locked<T>>,
}

struct Locked<T> {
    state: State<T>,
    /// The seat of the future that advances the context, if one does.
    spinner: Cell<Seat>,
    /// Whether a caller has advanced since the thread last looked.
    advanced: Cell<bool>,
    /// Whether the thread relies on the context staying prepared for sleep.
    asleep: Cell<bool>,
    uses: Cell<u32>,
    stop: Cell<bool>,
}

impl<T: Transport> Handle<T> {
    /// Wraps a context, and starts its thread.
    pub fn spawn(mut transport: T) -> Result<Self> {
        let (alarm, spinner) = (Alarm::new(&mut transport)?, Cell::new(Seat::None));
        let (state, (advanced, asleep, uses, stop)) = (State::new(transport), Default::default());
        let locked = ReentrantMutex::new(Locked { state, spinner, advanced, asleep, uses, stop });
        let hub = Arc::new(Hub { alarm, locked });
        let theirs = hub.clone();
        let thread = Some(alarm::spawn(move || theirs.run())?);
        Ok(Futures::on(Shared(Arc::new(Owner { hub, thread }))))
    }

    /// Stops the thread and gives the context back, if this is the last clone. Messages that had
    /// come for `next_message` are discarded.
    pub fn into_inner(self) -> Result<T> {
        let hub = self.host.0.hub.clone();
        let endpoint = self.endpoint;
        drop(self);
        let hub = Arc::into_inner(hub).ok_or_else(|| {
            error!(Invalid, "other clones of the handle of {endpoint} are in use: drop them first")
        })?;
        Ok(hub.locked.into_inner().state.into_transport())
    }

    /// [Closes](Transport::close) the context, if this is the last clone. It blocks meanwhile.
    pub fn close(self) -> Result<()> {
        self.into_inner()?.close()
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        self.hub.locked.lock().stop.set(true);
        self.hub.alarm.ring();
        alarm::join(self.thread.take());
    }
}

impl<T: Transport> Locked<T> {
    /// No task is to blame for a handler's panic, and the hook has printed it.
    #[inline]
    fn turn(&self) -> bool {
        catch_unwind(AssertUnwindSafe(|| self.state.turn())).unwrap_or(true)
    }
}

impl<T: Transport> Hub<T> {
    fn run(&self) {
        let mut look = FIRST_LOOK;
        loop {
            let locked = self.locked.lock();
            if locked.stop.get() {
                return;
            }
            locked.asleep.set(false);
            if locked.advanced.take() {
                // Callers that never wait advance without looking at the time.
                locked.state.cue(Cue::Time);
                drop(locked);
                self.alarm.sleep(false, Some(look));
                look = LONGEST_LOOK.min(2 * look);
                continue;
            }
            look = FIRST_LOOK;
            locked.spinner.set(Seat::None);
            let Rest::Sleep(limit) = locked.state.pace(locked.turn()) else {
                drop(locked);
                // The task that this has woken may need the lock, or the core.
                std::thread::yield_now();
                continue;
            };
            locked.asleep.set(true);
            drop(locked);
            if !self.alarm.sleep(true, limit) {
                self.locked.lock().state.cue(Cue::Time);
            }
        }
    }

    #[inline]
    fn rouse(&self, locked: &Locked<T>) {
        if locked.asleep.get() {
            locked.asleep.set(false);
            self.alarm.ring();
        }
    }

    /// Has a future advance the context for a moment.
    fn spin<R>(
        &self,
        locked: &Locked<T>,
        seat: &mut Seat,
        task: &Waker,
        mut step: impl FnMut(&mut Seat) -> Poll<R>,
    ) -> Poll<R> {
        self.rouse(locked);
        locked.advanced.set(true);
        for _ in 0..TURNS_PER_POLL {
            let worked = locked.turn();
            if let Poll::Ready(output) = step(seat) {
                locked.spinner.set(Seat::None);
                locked.state.push();
                locked.state.disturb(1);
                return Poll::Ready(output);
            }
            if let Rest::Sleep(_) = locked.state.pace(worked) {
                locked.spinner.set(Seat::None);
                locked.advanced.set(false);
                locked.state.register(*seat, task);
                self.alarm.ring();
                return Poll::Pending;
            }
            // The news is for another task, which may share this thread.
            if worked {
                break;
            }
        }
        locked.spinner.set(*seat);
        task.wake_by_ref();
        Poll::Pending
    }
}

impl<T: Transport> Hosting for Shared<T> {
    type Transport = T;

    #[inline]
    fn lock(&self) -> impl Deref<Target = State<T>> {
        let guard = self.0.hub.locked.lock();
        ReentrantMutexGuard::map(guard, |locked| &locked.state)
    }

    #[inline]
    fn drive<R>(
        &self,
        state: &State<T>,
        seat: &mut Seat,
        waker: &Waker,
        step: impl FnMut(&mut Seat) -> Poll<R>,
    ) -> Poll<R> {
        let (hub, locked) = (&self.0.hub, self.0.hub.locked.lock());
        let is_idle = locked.asleep.get() && !state.stirred.get();
        if !is_idle && [Seat::None, *seat].contains(&locked.spinner.get()) {
            return hub.spin(&locked, seat, waker, step);
        }
        state.register(*seat, waker);
        Poll::Pending
    }

    #[inline]
    fn settle(&self, state: &State<T>, seat: Seat) {
        let (hub, locked) = (&self.0.hub, self.0.hub.locked.lock());
        if seat != Seat::None && locked.spinner.get() == seat {
            locked.spinner.set(Seat::None);
            state.disturb(1);
        }
        locked.uses.set(locked.uses.get().wrapping_add(1));
        if locked.uses.get().is_multiple_of(USES_PER_TURN) {
            locked.advanced.set(true);
            locked.turn();
        } else if locked.spinner.get() == Seat::None {
            state.push();
        }
        hub.rouse(&locked);
    }
}
