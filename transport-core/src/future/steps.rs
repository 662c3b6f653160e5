//! The kinds of step that every future is made of.

use std::mem::take;
use std::ops::Range;
use std::task::{Poll, ready};

use super::seats::{Cue, Seat};
use super::state::State;
use super::waiter::Step;
use crate::memory::{Handling, Span, restack};
use crate::tagged::{Lease, Leased};
use crate::{Buffer, Endpoint, Notify, Outcome, Pattern, Sink, Start, Started, Traffic, Transport};

const POLLED_AGAIN: &str = "a future was polled after its end";

impl<T: Transport> State<T> {
    /// Where the next operation to be seated completes.
    #[inline(always)]
    fn next_notify(&self) -> Notify {
        self.stirred.set(true);
        self.intake.notify(self.seats.borrow().next_operation() as u64)
    }

    #[inline(always)]
    fn seat_if_pending(&self, seat: &mut Seat, start: Start) -> Poll<Outcome> {
        match start? {
            Started::Done(done) => Poll::Ready(restack(Ok(done))),
            Started::Pending => {
                *seat = self.seats.borrow_mut().seat_operation();
                Poll::Pending
            }
        }
    }

    #[inline(always)]
    fn outcome(&self, seat: &mut Seat, operation: usize) -> Poll<Outcome> {
        let Some(outcome) = self.seats.borrow_mut().take(operation) else { return Poll::Pending };
        *seat = Seat::None;
        Poll::Ready(outcome)
    }
}

/// Starts an operation that flow control does not hold back, and waits for its completion.
pub(super) struct Operation<F>(pub(super) Option<F>);

impl<T: Transport, F: FnOnce(&mut T, Notify) -> Start> Step<T> for Operation<F> {
    type Output = Outcome;

    #[inline(always)]
    fn step(&mut self, state: &State<T>, seat: &mut Seat) -> Poll<Outcome> {
        if let Seat::Operation(operation) = *seat {
            return state.outcome(seat, operation);
        }
        let start = self.0.take().expect(POLLED_AGAIN)(&mut state.transport(), state.next_notify());
        state.seat_if_pending(seat, start)
    }
}

/// What an operation owns.
pub(super) trait Cargo {
    /// Whether `restore` undoes `lend`, so that the operation can be tried without asking for room.
    fn comes_back(&self) -> bool {
        true
    }

    fn lend(&mut self) -> Self;

    fn restore(&mut self, buffer: Option<Buffer>);
}

impl Cargo for Option<Buffer> {
    #[inline(always)]
    fn lend(&mut self) -> Self {
        self.take()
    }

    fn restore(&mut self, buffer: Option<Buffer>) {
        *self = buffer;
    }
}

impl Cargo for Span {
    #[inline(always)]
    fn comes_back(&self) -> bool {
        self.is(Handling::RETURNED) && self.layout.is_none() && self.combine.is_none()
    }

    #[inline(always)]
    fn lend(&mut self) -> Self {
        let (layout, combine) = (self.layout.take(), self.combine.take());
        restack(Span { buffer: take(&mut self.buffer), layout, combine, ..*self })
    }

    fn restore(&mut self, buffer: Option<Buffer>) {
        self.buffer = buffer.unwrap_or_default();
    }
}

/// Starts an operation once there is room for it, and waits for its completion.
pub(super) struct Throttled<C, F> {
    pub(super) room: (Endpoint, Traffic),
    pub(super) cargo: C,
    pub(super) start: F,
}

impl<T: Transport, C: Cargo, F: FnMut(&mut T, C, Notify) -> Start> Step<T> for Throttled<C, F> {
    type Output = Outcome;

    #[inline(always)]
    fn step(&mut self, state: &State<T>, seat: &mut Seat) -> Poll<Outcome> {
        if let Seat::Operation(operation) = *seat {
            return state.outcome(seat, operation);
        }
        let mut asks = *seat != Seat::None || !self.cargo.comes_back();
        loop {
            if asks {
                if !state.has_room(&mut state.transport(), self.room) {
                    return state.await_cue(seat, Cue::Room);
                }
                state.leave(seat);
            }
            let start =
                (self.start)(&mut state.transport(), self.cargo.lend(), state.next_notify());
            match start {
                Err(failed) if !asks && failed.error.is_busy() => self.cargo.restore(failed.buffer),
                start => {
                    if self.room.1 != Traffic::Rma {
                        state.push_if_first();
                    }
                    return state.seat_if_pending(seat, start);
                }
            }
            asks = true;
        }
    }
}

/// Tries `attempt` on the bytes where they lie, which spares an access to mapped memory several
/// moves of them. Otherwise it starts the operation.
pub(super) struct OnTheSpot<A, F> {
    pub(super) attempt: A,
    pub(super) otherwise: Throttled<Span, F>,
}

impl<T: Transport, A, F> Step<T> for OnTheSpot<A, F>
where
    A: FnMut(&mut T, &mut Buffer, Range<usize>) -> bool,
    F: FnMut(&mut T, Span, Notify) -> Start,
{
    type Output = Outcome;

    #[inline(always)]
    fn step(&mut self, state: &State<T>, seat: &mut Seat) -> Poll<Outcome> {
        let span = &mut self.otherwise.cargo;
        if *seat == Seat::None
            && let Some(run) = span.run()
            && (self.attempt)(&mut state.transport(), &mut span.buffer, run)
        {
            return Poll::Ready(Ok(span.take_done(0)));
        }
        self.otherwise.step(state, seat)
    }
}

/// A tagged receive, which is withdrawn if it is dropped.
pub(super) enum Receive {
    Fresh(Pattern, Sink),
    Posted(Lease),
    Over,
}

impl<T: Transport> Step<T> for Receive {
    type Output = Outcome;

    #[inline(always)]
    fn step(&mut self, state: &State<T>, seat: &mut Seat) -> Poll<Outcome> {
        match (&mut *self, *seat) {
            (Receive::Fresh(pattern, sink), _) => {
                let bell = state.next_notify();
                let leased = Lease::start(&mut *state.transport(), *pattern, sink, bell)?;
                match leased {
                    Leased::Done(done) => return Poll::Ready(Ok(done)),
                    Leased::Pending(lease) => *self = Receive::Posted(lease),
                }
                state.seat_if_pending(seat, Ok(Started::Pending))
            }
            (Receive::Posted(lease), Seat::Operation(operation)) => {
                drop(ready!(state.outcome(seat, operation)));
                Poll::Ready(lease.collect(&mut *state.transport()).expect("its bell has rung"))
            }
            _ => panic!("{POLLED_AGAIN}"),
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

impl<T: Transport, R, F: FnMut(&State<T>) -> Option<R>> Step<T> for Condition<F> {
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
