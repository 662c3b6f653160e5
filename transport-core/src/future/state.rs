//! A context with the futures that wait on it, and the steps by which a host drives it.

use std::cell::{Cell, RefCell, RefMut};
use std::ops::Deref;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::intake::Intake;
pub(super) use super::seats::Seat;
use super::seats::{Cue, ROOM, Seats};
use crate::tagged::Lease;
use crate::waiting::{Pause, Waiting};
use crate::{Endpoint, Handlers, Key, Started, Traffic, Transport};

/// What differs between a context on one thread and one that threads share.
pub trait Hosting {
    /// The context's type.
    type Transport: Transport;

    /// Gives this thread the state. It may do so again meanwhile.
    fn lock(&self) -> impl Deref<Target = State<Self::Transport>>;

    /// Sees to it that a future whose `step` was pending is woken, or else takes it to its end.
    fn drive<R>(
        &self,
        state: &State<Self::Transport>,
        seat: &mut Seat,
        waker: &Waker,
        step: impl FnMut(&mut Seat) -> Poll<R>,
    ) -> Poll<R>;

    /// The context has been used by someone who last had `seat`, and does not wait any more.
    fn settle(&self, state: &State<Self::Transport>, seat: Seat);
}

pub(super) enum Rest {
    Poll,
    /// For no longer than this. The context is prepared.
    Sleep(Option<Duration>),
}

pub struct State<T> {
    transport: RefCell<T>,
    pub(super) intake: Key<Intake>,
    pub(super) seats: RefCell<Seats>,
    /// Receives that were dropped while the context was in use.
    dropped: RefCell<Vec<Lease>>,
    waiting: RefCell<Waiting>,
    /// Whether a future has begun or ended a wait, or used the context, since the last `pace`.
    pub(super) stirred: Cell<bool>,
    /// Whether the next turn must pass on news that came between turns, or before a panic.
    unread: Cell<bool>,
    /// Whether a future has sent a message since the last turn.
    has_sent: Cell<bool>,
}

impl<T: Transport> State<T> {
    pub(super) fn new(mut transport: T) -> Self {
        State {
            intake: transport.install(Intake::default()),
            waiting: Waiting::new(None, transport.job().placement().crowded).into(),
            transport: transport.into(),
            seats: RefCell::default(),
            dropped: RefCell::default(),
            stirred: Cell::new(false),
            unread: Cell::new(false),
            has_sent: Cell::new(false),
        }
    }

    /// Gives the context back. Messages that wait for `next_message` are discarded.
    pub(super) fn into_transport(self) -> T {
        self.tidy();
        let mut transport = self.transport.into_inner();
        transport.remove_handler(self.intake.id());
        transport
    }

    #[inline]
    pub(super) fn transport(&self) -> RefMut<'_, T> {
        self.transport.try_borrow_mut().unwrap_or_else(|_| reentered())
    }

    /// Whether a handler or a closure further up this thread's stack has the context.
    #[inline]
    pub(super) fn is_lent(&self) -> bool {
        self.transport.try_borrow_mut().is_err()
    }

    /// Runs code that may do anything with the context, even advance it.
    pub(super) fn lend<R>(&self, lent: impl FnOnce(&mut T) -> R) -> R {
        self.stirred.set(true);
        self.unread.set(true);
        let result = lent(&mut self.transport());
        self.unread.set(!self.seats.borrow().is_empty());
        self.read_news();
        result
    }

    /// Advances once, wakes whom that concerns, and says whether anything happened.
    #[inline]
    pub(super) fn turn(&self) -> bool {
        self.has_sent.set(false);
        let unread = self.unread.replace(true);
        let worked = self.transport().advance() | unread;
        self.unread.set(false);
        if worked {
            self.read_news();
        }
        worked
    }

    #[inline]
    fn read_news(&self) {
        let mut seats = self.seats.borrow_mut();
        // This fails only if the user has swapped the context for another.
        let _ = self.transport().with(self.intake, |intake, _| {
            for (number, outcome) in intake.completions.drain(..) {
                seats.complete(number, outcome);
            }
        });
        seats.cue(Cue::Event);
        drop(seats);
        self.tidy();
    }

    /// Does what had to wait until no cell was borrowed.
    #[inline]
    pub(super) fn tidy(&self) {
        if !self.seats.borrow().due.is_empty() || !self.dropped.borrow().is_empty() {
            self.wake_and_withdraw();
        }
    }

    #[inline(never)]
    fn wake_and_withdraw(&self) {
        for lease in self.dropped.take() {
            self.withdraw(lease);
        }
        let mut due = std::mem::take(&mut self.seats.borrow_mut().due);
        due.drain(..).for_each(Waker::wake);
        // Kept for its capacity. Whoever has added to the other meanwhile has emptied it too.
        self.seats.borrow_mut().due = due;
    }

    /// Decides after a turn whether to go on, and if so has the conditions on time looked at.
    #[inline]
    pub(super) fn pace(&self, worked: bool) -> Rest {
        let worked = worked | self.stirred.take();
        let mut waiting = self.waiting.borrow_mut();
        let pause = waiting.pause(worked, || self.transport().patience());
        let timed = self.seats.borrow().has(Cue::Time);
        if matches!(pause, Pause::Sleep) {
            let limit = self.transport().prepare_sleep();
            if limit != Some(Duration::ZERO) {
                return Rest::Sleep(if timed { waiting.nap(limit) } else { limit });
            }
        }
        drop(waiting);
        if timed {
            self.cue(Cue::Time);
        }
        Rest::Poll
    }

    pub(super) fn cue(&self, cue: Cue) {
        self.seats.borrow_mut().cue(cue);
        self.tidy();
    }

    /// Wakes up to `count` futures, so that one of them drives the context.
    #[inline]
    pub(super) fn disturb(&self, count: usize) {
        if !self.seats.borrow().is_empty() {
            self.seats.borrow_mut().disturb(count);
            self.tidy();
        }
    }

    /// Sends what waits for a packet to share, as no `advance` may be coming.
    #[inline]
    pub(super) fn push(&self) {
        self.transport().expedite();
    }

    /// A lone message is likely to be awaited at the far end; those that follow it share packets.
    #[inline]
    pub(super) fn push_if_first(&self) {
        if !self.has_sent.replace(true) {
            self.push();
        }
    }

    #[inline]
    pub(super) fn register(&self, seat: Seat, waker: &Waker) {
        let replaced = self.seats.borrow_mut().register(seat, waker);
        drop(replaced);
        self.tidy();
    }

    #[inline]
    pub(super) fn leave(&self, seat: &mut Seat) {
        if *seat != Seat::None {
            let waker = self.seats.borrow_mut().leave(std::mem::replace(seat, Seat::None));
            drop(waker);
        }
    }

    /// Has a future that is not yet seated wait for `cue`.
    pub(super) fn await_cue<R>(&self, seat: &mut Seat, cue: Cue) -> Poll<R> {
        if *seat == Seat::None {
            *seat = self.seats.borrow_mut().seat_condition(cue);
            self.stirred.set(true);
        }
        Poll::Pending
    }

    /// Whether the next operation of this kind will not be busy. It may still fail.
    #[inline]
    pub(super) fn has_room(&self, transport: &mut T, room: (Endpoint, Traffic)) -> bool {
        let rooms = &mut self.seats.borrow_mut().rooms;
        if !rooms.is_empty() && rooms.iter().any(|(_, awaited)| *awaited == room) {
            return false;
        }
        let notify = self.intake.notify(ROOM | rooms.vacant_key() as u64);
        let busy = matches!(transport.when_ready(room.0, room.1, notify), Ok(Started::Pending));
        if busy {
            rooms.insert(room);
        }
        !busy
    }

    pub(super) fn withdraw(&self, lease: Lease) {
        // Its message may be what a probe waits for.
        self.unread.set(true);
        match self.transport.try_borrow_mut() {
            Ok(mut transport) => drop(lease.withdraw(&mut *transport)),
            Err(_) => self.dropped.borrow_mut().push(lease),
        }
    }
}

#[cold]
fn reentered() -> ! {
    panic!("a handler or closure used the futures of its own context: use the `ops` it is given")
}
