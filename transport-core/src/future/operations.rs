//! Messages and collectives, and what every operation is built with, for either host.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::{Duration, Instant};

use super::intake::{Incoming, Intake};
use super::seats::Cue;
use super::state::State;
use super::steps::{Cargo, Condition, Operation, Receive, Throttled};
use super::waiter::Waiter;
use super::{Futures, Host};
use crate::collective::{Collective, Team};
use crate::{
    Buffer, Dispatch, Done, Endpoint, Envelope, Level, Notify, Ops, Outcome, Pattern, Result,
    SharedBuffer, Sink, Source, Start, Started, Tagged, Traffic, Transport, error,
};

/// Reduces a future's outcome with `then`, and stays as light as that future.
#[inline(always)]
pub(super) fn map<F: Future<Output = Outcome> + Unpin, R>(
    mut future: F,
    then: impl Fn(Done) -> R,
) -> impl Future<Output = Result<R>> {
    poll_fn(move |task| Pin::new(&mut future).poll(task).map(|outcome| Ok(then(outcome?))))
}

#[inline(always)]
pub(super) fn at_once(result: Result<()>) -> Start {
    Ok(result.map(|()| Started::Done(Done::default()))?)
}

/// Anything else.
impl<H: Host> Futures<H> {
    /// Starts any operation with the given [`Notify`], and waits for its outcome. Unlike the others
    /// it can be busy.
    #[inline]
    pub fn operate(
        &self,
        start: impl FnOnce(&mut dyn Ops, Notify) -> Start,
    ) -> impl Future<Output = Outcome> + Unpin {
        self.started(|transport, notify| start(transport, notify))
    }

    /// Waits until `ready` gives a value. It may look at anything, such as a handler's state: it is
    /// asked again at least every few milliseconds.
    #[inline]
    pub fn wait_for<R>(
        &self,
        mut ready: impl FnMut(&mut dyn Ops) -> Option<R>,
    ) -> impl Future<Output = R> + Unpin {
        self.condition(Cue::Time, move |state| ready(&mut *state.transport()))
    }

    /// Drops `future` and fails unless it ends within `limit`, give or take a few milliseconds.
    pub async fn timeout<F: Future>(&self, limit: Duration, future: F) -> Result<F::Output> {
        let (began, mut future) = (Instant::now(), pin!(future));
        let mut expiry = self.condition(Cue::Time, |_| (began.elapsed() >= limit).then_some(()));
        poll_fn(|task| match future.as_mut().poll(task) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => Pin::new(&mut expiry).poll(task).map(|()| {
                Err(error!(TimedOut, "a future of {} waited {limit:?} in vain", self.endpoint))
            }),
        })
        .await
    }

    #[inline(always)]
    pub(super) fn condition<R>(
        &self,
        cue: Cue,
        ready: impl FnMut(&State<H::Transport>) -> Option<R>,
    ) -> impl Future<Output = R> + Unpin {
        Waiter::new(&self.host, Condition { cue, ready })
    }

    #[inline(always)]
    pub(super) fn started(
        &self,
        start: impl FnOnce(&mut H::Transport, Notify) -> Start,
    ) -> impl Future<Output = Outcome> + Unpin {
        Waiter::new(&self.host, Operation(Some(start)))
    }

    #[inline(always)]
    pub(super) fn with_room<C: Cargo>(
        &self,
        room: (Endpoint, Traffic),
        cargo: C,
        start: impl FnMut(&mut H::Transport, C, Notify) -> Start,
    ) -> impl Future<Output = Outcome> + Unpin {
        Waiter::new(&self.host, Throttled { room, cargo, start })
    }
}

/// Messages.
impl<H: Host> Futures<H> {
    /// [`Ops::send_immediate`].
    #[inline]
    pub fn send_immediate(
        &self,
        to: Endpoint,
        dispatch: Dispatch,
        header: &[u8],
        payload: &[u8],
    ) -> impl Future<Output = Result<()>> {
        let send = move |t: &mut H::Transport, _, _| {
            at_once(t.send_immediate(to, dispatch, header, payload))
        };
        map(self.with_room((to, Traffic::Messages(dispatch)), None, send), drop)
    }

    /// [`Ops::send`].
    #[inline]
    pub fn send(
        &self,
        to: Endpoint,
        dispatch: Dispatch,
        header: &[u8],
        payload: impl Into<Source>,
        level: Level,
    ) -> impl Future<Output = Outcome> {
        self.with_room(
            (to, Traffic::Messages(dispatch)),
            payload.into().0,
            move |t, span, notify| t.send(to, dispatch, header, Source(span), level, notify),
        )
    }

    /// The next active message to a dispatch id that has no handler. From the first call on, all
    /// messages to that id wait for this.
    #[inline]
    pub fn next_message(&self, dispatch: Dispatch) -> impl Future<Output = Result<Incoming>> {
        self.condition(Cue::Event, move |state| {
            Intake::next(state.intake, &mut *state.transport(), dispatch).transpose()
        })
    }

    /// Consumes a message, and moves its payload as [`Ops::accept`] does.
    #[inline]
    pub fn accept(
        &self,
        message: Incoming,
        sink: impl Into<Sink>,
    ) -> impl Future<Output = Outcome> {
        let (intake, sink) = (self.intake, sink.into());
        self.started(move |t, notify| Intake::accept(intake, t, message, sink, notify))
    }

    /// [`Tagged::send_tagged_immediate`].
    #[inline]
    pub fn send_tagged_immediate(
        &self,
        to: Endpoint,
        tag: u64,
        payload: &[u8],
    ) -> impl Future<Output = Result<()>> {
        let send =
            move |t: &mut H::Transport, _, _| at_once(t.send_tagged_immediate(to, tag, payload));
        map(self.with_room((to, Traffic::TAGGED), None, send), drop)
    }

    /// [`Tagged::send_tagged`].
    #[inline]
    pub fn send_tagged(
        &self,
        to: Endpoint,
        tag: u64,
        payload: impl Into<Source>,
        level: Level,
    ) -> impl Future<Output = Outcome> {
        self.with_room((to, Traffic::TAGGED), payload.into().0, move |t, span, n| {
            t.send_tagged(to, tag, Source(span), level, n)
        })
    }

    /// [`Tagged::receive_tagged`]. Dropping it loses no message.
    #[inline]
    pub fn receive_tagged(
        &self,
        pattern: Pattern,
        sink: impl Into<Sink>,
    ) -> impl Future<Output = Outcome> {
        Waiter::new(&self.host, Receive::Fresh(pattern, sink.into()))
    }

    /// Waits until [`Tagged::probe`] finds a message.
    pub fn probe(&self, pattern: Pattern) -> impl Future<Output = Result<Envelope>> {
        self.condition(Cue::Event, move |state| state.transport().probe(pattern).transpose())
    }
}

/// Teams. Every member first polls the same collectives in the same order.
impl<H: Host> Futures<H> {
    /// [`Team::world`], which does not wait.
    pub fn world(&self) -> Result<Team> {
        self.with(Team::world)
    }

    /// Any collective, as [`Team::start`] runs it.
    #[inline]
    pub fn collective(
        &self,
        team: &Team,
        collective: Collective<'_>,
        input: Option<&SharedBuffer>,
        output: Buffer,
    ) -> impl Future<Output = Outcome> {
        self.together(team, move |t, notify| team.start(t, collective, input, output, notify))
    }

    /// [`Team::barrier`].
    #[inline]
    pub async fn barrier(&self, team: &Team) -> Result<()> {
        self.collective(team, Collective::Barrier, None, Buffer::default()).await?;
        Ok(())
    }

    /// [`Team::split`].
    pub async fn split(&self, team: &Team, colour: Option<u32>, key: i64) -> Result<Option<Team>> {
        let done =
            self.together(team, |t, notify| team.start_split(t, colour, key, notify)).await?;
        self.with(|t| team.finish_split(t, done))
    }

    /// Also waits for its last messages to leave, since other members may still need them.
    #[inline]
    async fn together(
        &self,
        team: &Team,
        start: impl FnOnce(&mut H::Transport, Notify) -> Start,
    ) -> Outcome {
        let done = self.started(start).await?;
        let is_member = |peer| team.rank_of(peer).is_some();
        self.condition(Cue::Time, |state| state.transport().push_sends(is_member).then_some(()))
            .await;
        Ok(done)
    }
}
