//! The future that takes a step each time it is polled, and waits in between.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::seats::Seat;
use super::state::{Hosting, State};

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

    #[inline(always)]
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
