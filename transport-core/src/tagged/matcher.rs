//! The handler that brings messages and receives together.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use slab::Slab;

use super::lease::Orphan;
use super::queue::{Entry, Queue};
use super::{Envelope, Pattern};
use crate::memory::Copies;
use crate::{
    Body, Capabilities, Departed, Dispatch, Done, Endpoint, Error, Failed, Handler, Handlers, Held,
    Key, Message, Notify, Ops, Outcome, PeerEvent, Result, Sink, Start, Started, Token, error,
};

/// A context's receives and the tagged messages that wait for one.
pub struct Matcher {
    key: Key<Matching>,
    pub(super) posted: Queue<Receive>,
    pub(super) waiting: Queue<Waiting>,
    /// Matched messages whose payloads are on their way.
    pub(super) transfers: Slab<(Arrival, Recipient)>,
    /// The outcomes of leased receives, until they are collected.
    pub(super) leases: Slab<Option<(Arrival, Outcome)>>,
    pub(super) orphans: Slab<Orphan>,
    pub(super) copies: Copies,
    pub(super) may_receive: bool,
    /// Counts receives and messages, to tell which is older.
    clock: u64,
    /// The last source that a receive named, whose departure we will hear of.
    watched: Option<Endpoint>,
}

#[derive(Default)]
pub(super) struct Receive {
    pub(super) sink: Sink,
    pub(super) recipient: Recipient,
}

/// Where a receive's outcome goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recipient {
    Caller(Notify),
    /// To this lease; the `Notify` only hears that it is there.
    Lease(usize, Notify),
    Orphan(usize),
}

impl Default for Recipient {
    fn default() -> Self {
        Recipient::Caller(Notify::None)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Arrival {
    pub(super) envelope: Envelope,
    pub(super) order: u64,
}

impl Arrival {
    #[inline]
    pub(super) fn pattern(&self) -> Pattern {
        Pattern::new(self.envelope.source, self.envelope.tag)
    }

    #[inline]
    pub(super) fn entry(&self, payload: Payload) -> Entry<Waiting> {
        let value = Waiting { envelope: self.envelope, payload };
        Entry { order: self.order, pattern: self.pattern(), value }
    }

    /// Completes an outcome with who sent the message, and its tag.
    #[inline]
    fn stamp(&self, outcome: Outcome) -> Outcome {
        let Envelope { source, tag, .. } = self.envelope;
        outcome.map(|done| Done { source, tag, ..done }).map_err(|failed| self.blame(failed))
    }

    #[cold]
    fn blame(&self, failed: Failed) -> Failed {
        let Envelope { source, tag, .. } = self.envelope;
        let error = failed.error.during(format_args!("receiving tag {tag:#x} from {source}"));
        Failed { error, ..failed }
    }
}

pub(super) struct Waiting {
    pub(super) envelope: Envelope,
    pub(super) payload: Payload,
}

impl Default for Waiting {
    fn default() -> Self {
        Waiting { envelope: Envelope::default(), payload: Payload::Orphan(0) }
    }
}

pub(super) enum Payload {
    Copied(Vec<u8>, Option<Held>),
    Deferred(Token),
    Orphan(usize),
}

impl Matcher {
    /// Gives a new context its matcher.
    pub(crate) fn install(ops: &mut dyn Ops) {
        let (posted, waiting, transfers, leases, orphans, copies, clock, watched) =
            Default::default();
        let may_receive =
            ops.capabilities().contains(Dispatch::TAGGED.needs(Capabilities::RECEIVE));
        let key = ops.install(Matching);
        ops.set_dispatch(Dispatch::TAGGED, Some(key.id())).expect("the handler is installed");
        ops.return_matcher(Box::new(Matcher {
            key,
            may_receive,
            posted,
            waiting,
            transfers,
            leases,
            orphans,
            copies,
            clock,
            watched,
        }));
    }

    /// Calls `f` with the matcher, unless the context is closing.
    #[inline(always)]
    pub(super) fn with<O: Ops + ?Sized, R>(
        ops: &mut O,
        f: impl FnOnce(&mut Matcher, &mut O) -> R,
    ) -> Option<R> {
        let mut matcher = ops.borrow_matcher()?;
        let result = catch_unwind(AssertUnwindSafe(|| f(&mut matcher, ops)));
        ops.return_matcher(matcher);
        Some(result.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Calls `f` with the matcher, if the context may receive.
    #[inline]
    pub(super) fn enter<R>(
        ops: &mut (impl Ops + ?Sized),
        f: impl FnOnce(&mut Matcher, &mut dyn Ops) -> R,
    ) -> Result<R> {
        let needed = Dispatch::TAGGED.needs(Capabilities::RECEIVE);
        ops.capabilities().require(needed, ops.endpoint())?;
        Self::with(ops, |matcher, ops| f(matcher, ops.as_ops())).ok_or_else(closing)
    }

    /// Like `enter`, for a receive: a refusal gives its buffer back.
    #[inline(never)]
    pub(super) fn enter_with<R>(
        ops: &mut (impl Ops + ?Sized),
        sink: Sink,
        f: impl FnOnce(&mut Matcher, &mut dyn Ops, Sink) -> Result<R, Failed>,
    ) -> Result<R, Failed> {
        let checked = sink.check();
        let mut sink = Some(sink);
        let entered = checked.and_then(|()| {
            Self::enter(ops, |matcher, ops| f(matcher, ops, sink.take().unwrap_or_default()))
        });
        entered.unwrap_or_else(|error| Err(sink.unwrap_or_default().0.refuse(error)))
    }

    #[inline]
    pub(super) fn post(&mut self, ops: &mut dyn Ops, pattern: Pattern, receive: Receive) -> Start {
        if let Some(message) =
            self.waiting.message_for(&pattern).and_then(|m| self.waiting.remove(m))
        {
            let arrival = Arrival { envelope: message.value.envelope, order: message.order };
            return self.redeem(ops, arrival, message.value.payload, receive);
        }
        if let Err(error) = self.watch(ops, pattern) {
            return Err(receive.sink.0.refuse(error));
        }
        *self.enqueue(pattern) = receive;
        Ok(Started::Pending)
    }

    #[inline(always)]
    pub(super) fn enqueue(&mut self, pattern: Pattern) -> &mut Receive {
        self.clock += 1;
        self.posted.push_in_place(self.clock, pattern)
    }

    pub(super) fn probe(
        &mut self,
        ops: &mut dyn Ops,
        pattern: Pattern,
    ) -> Result<Option<Envelope>> {
        match self.waiting.message_for(&pattern) {
            Some(message) => Ok(Some(self.waiting.get(message).value.envelope)),
            None => self.watch(ops, pattern).map(|()| None),
        }
    }

    pub(super) fn cancel(&mut self, ops: &mut dyn Ops, pattern: Pattern, notify: Notify) -> bool {
        let recipient = Recipient::Caller(notify);
        let found = self.posted.remove_equal(pattern, |receive| receive.recipient == recipient);
        let Some(Entry { value: Receive { sink, .. }, .. }) = found else { return false };
        ops.complete(notify, Err(sink.0.refuse(error!(Cancelled, "the receive was cancelled"))));
        true
    }

    /// Fails if the pattern names a source from which nothing more can come.
    #[inline]
    pub(super) fn watch(&mut self, ops: &mut (impl Ops + ?Sized), pattern: Pattern) -> Result<()> {
        if let Some(source) = pattern.source().filter(|&source| self.watched != Some(source)) {
            ops.watch(source)?;
            self.watched = Some(source);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn take_receive(&mut self, arrival: &Arrival) -> Option<Receive> {
        let position = self.posted.receive_for(&arrival.pattern())?;
        Some(self.posted.remove(position)?.value)
    }

    /// Gives a message that had to wait to its receive.
    pub(super) fn redeem(
        &mut self,
        ops: &mut dyn Ops,
        arrival: Arrival,
        payload: Payload,
        receive: Receive,
    ) -> Start {
        match payload {
            Payload::Copied(copy, held) => {
                let start = self.accept(ops, arrival, Body::Inline(&copy), receive);
                held.into_iter().for_each(|held| ops.release(held));
                self.copies.recycle(copy);
                start
            }
            Payload::Deferred(token) => self.accept(ops, arrival, token.into(), receive),
            Payload::Orphan(orphan) => self.adopt(ops, orphan, receive),
        }
    }

    #[inline]
    pub(super) fn accept(
        &mut self,
        ops: &mut dyn Ops,
        arrival: Arrival,
        body: Body<'_>,
        receive: Receive,
    ) -> Start {
        let transfer = self.key.notify(self.transfers.vacant_key() as u64);
        match ops.accept(body, receive.sink, transfer) {
            Ok(Started::Done(done)) => arrival.stamp(Ok(done)).map(Started::Done),
            Ok(Started::Pending) => {
                self.transfers.insert((arrival, receive.recipient));
                Ok(Started::Pending)
            }
            Err(failed) => Err(arrival.blame(failed)),
        }
    }

    /// Passes on what `start` says about a receive that had been pending.
    #[inline]
    pub(super) fn pass_on(
        &mut self,
        ops: &mut dyn Ops,
        arrival: Arrival,
        to: Recipient,
        start: Start,
    ) {
        match start {
            Ok(Started::Pending) => {}
            Ok(Started::Done(done)) => self.tell(ops, arrival, to, Ok(done)),
            Err(failed) => self.tell(ops, arrival, to, Err(failed)),
        }
    }

    #[inline(always)]
    pub(super) fn tell(
        &mut self,
        ops: &mut dyn Ops,
        arrival: Arrival,
        to: Recipient,
        outcome: Outcome,
    ) {
        match to {
            Recipient::Caller(notify) => ops.complete(notify, outcome),
            Recipient::Lease(lease, bell) => {
                self.leases[lease] = Some((arrival, outcome));
                if bell != Notify::None {
                    ops.complete(bell, Ok(Done::default()));
                }
            }
            Recipient::Orphan(orphan) => self.land(ops, orphan, outcome),
        }
    }

    fn search_or_keep(&mut self, ops: &mut dyn Ops, tag: u64, message: Message<'_>) {
        let Message { origin: source, body, receipt, .. } = message;
        let arrival = self.arrival(Envelope { source, tag, len: body.len() });
        if let Some(receive) = self.take_receive(&arrival) {
            let recipient = receive.recipient;
            let start = self.accept(ops, arrival, body, receive);
            return self.pass_on(ops, arrival, recipient, start);
        }
        let payload = match body {
            Body::Inline(bytes) => {
                let held = receipt.hold_unless_slight(ops, bytes.len(), self.waiting.len());
                Payload::Copied(self.copies.copy(bytes), held)
            }
            Body::Deferred(token) => Payload::Deferred(token),
        };
        self.waiting.push(arrival.entry(payload));
    }

    #[inline(always)]
    pub(super) fn arrival(&mut self, envelope: Envelope) -> Arrival {
        self.clock += 1;
        Arrival { envelope, order: self.clock }
    }
}

#[cold]
pub(super) fn closing() -> Error {
    error!(Cancelled, "the context is closing")
}

/// Passes what the context hears on to its matcher.
struct Matching;

impl Handler for Matching {
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {
        let Ok(tag) = message.header.try_into().map(u64::from_le_bytes) else {
            return tracing::warn!(source = %message.origin, "dropped a tagged message with a bad header");
        };
        Matcher::with(ops, |matcher, ops| matcher.search_or_keep(ops, tag, message));
    }

    fn completed(&mut self, ops: &mut dyn Ops, transfer: u64, outcome: Outcome) {
        Matcher::with(ops, |matcher, ops| {
            if let Some((arrival, recipient)) = matcher.transfers.try_remove(transfer as usize) {
                matcher.tell(ops, arrival, recipient, arrival.stamp(outcome));
            }
        });
    }

    fn peer(&mut self, ops: &mut dyn Ops, event: &PeerEvent) {
        if let PeerEvent::Departed(departed) = event {
            Matcher::with(ops, |matcher, ops| matcher.fail_receives_from(ops, departed));
        }
    }
}

impl Matcher {
    fn fail_receives_from(&mut self, ops: &mut dyn Ops, departed: &Departed) {
        self.watched = None;
        let is_hopeless =
            |pattern: &Pattern| pattern.source().is_some_and(|s| departed.includes(s));
        for Entry { value: Receive { sink, recipient }, .. } in self.posted.remove_all(is_hopeless)
        {
            let failed = sink.0.refuse(departed.error.clone());
            self.tell(ops, Arrival::default(), recipient, Err(failed));
        }
    }
}
