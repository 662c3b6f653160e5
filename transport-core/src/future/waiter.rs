//! The three futures that every operation is made of.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use super::seats::{Cue, Seat};
use super::state::{Hosting, State};
use crate::tagged::{Lease, Leased};
use crate::{Endpoint, Notify, Outcome, Pattern, Sink, Start, Started, Traffic};

const POLLED_AGAIN: &str = "a future was polled after its end";

/// What a future does each time that it is looked at.
pub(super) trait Step<T> {
    type Output;

    /// Takes a seat if it is pending, and has left it if it is ready.
    fn step(&mut self, state: &State<T>, seat: &mut Seat) -> Poll<Self::Output>;

    /// The future was dropped while it had a seat.
    fn cancel(&mut self, _: &State<T>) {}
}

pub(super) struct Waiter<'a, H: Hosting, S: Step<H::Transport>> {
    host: &'a H,
    seat: Seat,
    step: S,
}

impl<'a, H: Hosting, S: Step<H::Transport>> Waiter<'a, H, S> {
    #[inline(always)]
    pub(super) fn new(host: &'a H, step: S) -> Self {
        Waiter { host, seat: Seat::None, step }
    }

    #[inline(always)]
    fn advance(&mut self, waker: &Waker) -> Poll<S::Output> {
        let (state, had) = (self.host.lock(), self.seat);
        let polled = self.step.step(&state, &mut self.seat);
        if polled.is_pending() {
            if had != self.seat && had != Seat::None {
                self.host.settle(&state, had);
            }
            let step = &mut self.step;
            return self.host.drive(&state, &mut self.seat, waker, |seat| step.step(&state, seat));
        }
        self.host.settle(&state, had);
        polled
    }

    #[cold]
    fn give_up(&mut self) {
        let (state, had) = (self.host.lock(), self.seat);
        self.step.cancel(&state);
        state.leave(&mut self.seat);
        state.stirred.set(true);
        // Otherwise whoever has the context settles.
        if !state.is_lent() {
            self.host.settle(&state, had);
        }
    }
}

/// Nothing in it is ever pinned.
impl<H: Hosting, S: Step<H::Transport>> Unpin for Waiter<'_, H, S> {}

impl<H: Hosting, S: Step<H::Transport>> Future for Waiter<'_, H, S> {
    type Output = S::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<S::Output> {
        self.get_mut().advance(task.waker())
    }
}

impl<H: Hosting, S: Step<H::Transport>> Drop for Waiter<'_, H, S> {
    #[inline]
    fn drop(&mut self) {
        if self.seat != Seat::None {
            self.give_up();
        }
    }
}

impl<T: crate::Transport> State<T> {
    /// Where the next operation to be seated completes.
    #[inline(always)]
    fn next_notify(&self) -> Notify {
        self.stirred.set(true);
        self.intake.notify(self.seats.borrow().next_operation() as u64)
    }

    #[inline(always)]
    fn outcome(&self, seat: &mut Seat, operation: usize) -> Poll<Outcome> {
        let Some(outcome) = self.seats.borrow_mut().take(operation) else { return Poll::Pending };
        *seat = Seat::None;
        Poll::Ready(outcome)
    }
}

/// Waits for room if it needs that, starts, and waits for its completion.
pub(super) struct Operation<F> {
    pub(super) room: Option<(Endpoint, Traffic)>,
    pub(super) start: Option<F>,
}

impl<T: crate::Transport, F: FnOnce(&mut T, Notify) -> Start> Step<T> for Operation<F> {
    type Output = Outcome;

    #[inline(always)]
    fn step(&mut self, state: &State<T>, seat: &mut Seat) -> Poll<Outcome> {
        if let Seat::Operation(operation) = *seat {
            return state.outcome(seat, operation);
        }
        if self.room.is_some_and(|room| !state.has_room(&mut state.transport(), room)) {
            return state.await_cue(seat, Cue::Room);
        }
        state.leave(seat);
        let (start, notify) = (self.start.take().expect(POLLED_AGAIN), state.next_notify());
        let started = start(&mut state.transport(), notify);
        match started {
            Ok(Started::Done(done)) => Poll::Ready(Ok(done)),
            Ok(Started::Pending) => {
                *seat = state.seats.borrow_mut().seat_operation();
                Poll::Pending
            }
            Err(failed) => Poll::Ready(Err(failed)),
        }
    }
}

/// A tagged receive, which is withdrawn if it is dropped.
pub(super) enum Receive {
    Fresh(Pattern, Sink),
    Posted(Lease),
    Over,
}

impl<T: crate::Transport> Step<T> for Receive {
    type Output = Outcome;

    #[inline(always)]
    fn step(&mut self, state: &State<T>, seat: &mut Seat) -> Poll<Outcome> {
        if let Seat::Operation(operation) = *seat {
            drop(ready!(state.outcome(seat, operation)));
        }
        let transport = &mut *state.transport();
        match std::mem::replace(self, Receive::Over) {
            Receive::Fresh(pattern, sink) => {
                match Lease::start(transport, pattern, sink, state.next_notify())? {
                    Leased::Done(done) => return Poll::Ready(Ok(done)),
                    Leased::Pending(lease) => *self = Receive::Posted(lease),
                }
                *seat = state.seats.borrow_mut().seat_operation();
                Poll::Pending
            }
            Receive::Posted(lease) => {
                Poll::Ready(lease.collect(transport).expect("its bell has rung"))
            }
            Receive::Over => panic!("{POLLED_AGAIN}"),
        }
    }

    fn cancel(&mut self, state: &State<T>) {
        if let Receive::Posted(lease) = std::mem::replace(self, Receive::Over) {
            state.withdraw(lease);
        }
    }
}

/// Looks at the context on each cue, until that gives a value.
pub(super) struct Condition<F> {
    pub(super) cue: Cue,
    pub(super) ready: F,
}

impl<T: crate::Transport, R, F: FnMut(&State<T>) -> Option<R>> Step<T> for Condition<F> {
    type Output = R;

    #[inline(always)]
    fn step(&mut self, state: &State<T>, seat: &mut Seat) -> Poll<R> {
        let value = (self.ready)(state);
        state.tidy();
        let Some(value) = value else { return state.await_cue(seat, self.cue) };
        state.leave(seat);
        state.stirred.set(true);
        Poll::Ready(value)
    }
}
