//! Messages that are matched to receives by source and tag, written on [`Ops`] alone.

mod lease;
mod matcher;
mod pattern;
mod queue;
mod shortcut;

pub(crate) use lease::{Lease, Leased};
pub use matcher::Matcher;
use matcher::{Receive, Recipient};
pub use pattern::Pattern;
use shortcut::Shortcut;

use crate::{
    Blocking, Dispatch, Endpoint, Failed, Level, MAX_IMMEDIATE, Notify, Ops, Outcome, Result, Sink,
    Source, Start, Started, Traffic, Transport,
};

/// The most bytes in an immediate tagged send.
pub const MAX_TAGGED_IMMEDIATE: usize = MAX_IMMEDIATE - size_of::<u64>();

impl Traffic {
    /// Tagged sends, which have a budget of their own for each peer.
    pub const TAGGED: Self = Traffic::Messages(Dispatch::TAGGED);
}

/// What a probe tells of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    /// Who sent it.
    pub source: Endpoint,
    /// Its tag.
    pub tag: u64,
    /// Its length in bytes.
    pub len: usize,
}

/// Tagged messages, on any context and inside any handler.
///
/// A message goes to the oldest receive that matches it, and a receive takes the oldest message
/// that it matches, so no message overtakes another from the same context. Matching takes constant
/// time, except that a receive with a wildcard looks through the messages that wait, and a message
/// costs one lookup for each different ignore mask among the receives.
///
/// Messages that wait for their receives count against their sender's budget, so a flood ends in
/// [`Busy`](crate::ErrorKind::Busy) there.
///
/// ```
/// use transport_core::{Level, Pattern, Result, TaggedBlocking, Transport};
///
/// fn answer(context: &mut impl Transport) -> Result<()> {
///     let question = context.receive_tagged_wait(Pattern::ANY, vec![0; 64])?;
///     let length = question.received().len().to_le_bytes().to_vec();
///     context.send_tagged_wait(question.source, question.tag, length, Level::Local)?;
///     Ok(())
/// }
/// ```
pub trait Tagged: Ops {
    /// Copies and sends at most [`MAX_TAGGED_IMMEDIATE`] bytes, like [`Ops::send_immediate`].
    #[inline]
    fn send_tagged_immediate(&mut self, to: Endpoint, tag: u64, payload: &[u8]) -> Result<()> {
        self.send_immediate(to, Dispatch::TAGGED, &tag.to_le_bytes(), payload)
    }

    /// Sends a message of any length, like [`Ops::send`]. At [`Level::Remote`] it is a synchronous
    /// send: it completes only once a receive has matched it.
    #[inline]
    fn send_tagged(
        &mut self,
        to: Endpoint,
        tag: u64,
        payload: Source,
        level: Level,
        notify: Notify,
    ) -> Start {
        self.send(to, Dispatch::TAGGED, &tag.to_le_bytes(), payload, level, notify)
    }

    /// Receives one message to the start of `sink`. Never busy.
    ///
    /// [`Done`](crate::Done) has its source, its tag and, in `value`, its length. One that is too long is
    /// discarded, and the error is [`Truncated`](crate::ErrorKind::Truncated). A receive from one
    /// source fails once that has departed and none of its messages matches.
    #[inline(always)]
    fn receive_tagged(&mut self, pattern: Pattern, mut sink: Sink, notify: Notify) -> Start {
        let recipient = Recipient::Caller(notify);
        let start = match Matcher::receive_quickly(self, pattern, &mut sink, |_| recipient) {
            Shortcut::Posted => {
                // It is plain and has given its buffer away, so it owns nothing.
                std::mem::forget(sink);
                return Ok(Started::Pending);
            }
            Shortcut::Filled(envelope) => Ok(Started::Done(envelope.done(sink.0.buffer))),
            Shortcut::Untouched => Matcher::enter_with(self, sink, |matcher, ops, sink| {
                matcher.post(ops, pattern, Receive { sink, recipient })
            }),
        };
        notify.count_if_over(self, &start);
        start
    }

    /// Describes the message that a receive would take now, and leaves it waiting.
    ///
    /// Fails if there is none and the pattern's source has departed.
    fn probe(&mut self, pattern: Pattern) -> Result<Option<Envelope>> {
        Matcher::enter(self, |matcher, ops| matcher.probe(ops, pattern))?
    }

    /// Cancels the oldest receive that was posted with this pattern and `notify`, which then
    /// completes as [`Cancelled`](crate::ErrorKind::Cancelled), with its buffer. False if there is
    /// none, as when a message has already matched it.
    fn cancel_receive(&mut self, pattern: Pattern, notify: Notify) -> bool {
        Matcher::enter(self, |matcher, ops| matcher.cancel(ops, pattern, notify)).unwrap_or(false)
    }
}

impl<T: Ops + ?Sized> Tagged for T {}

/// The [`Tagged`] calls that wait, as those of [`Blocking`] do.
pub trait TaggedBlocking: Transport {
    /// Sends a message and waits for its completion at `level`.
    #[inline]
    fn send_tagged_wait(
        &mut self,
        to: Endpoint,
        tag: u64,
        payload: impl Into<Source>,
        level: Level,
    ) -> Outcome {
        self.send_wait(to, Dispatch::TAGGED, &tag.to_le_bytes(), payload, level)
    }

    /// Waits for a message. A timeout withdraws the receive, so a later one gets the message.
    #[inline]
    fn receive_tagged_wait(&mut self, pattern: Pattern, sink: impl Into<Sink>) -> Outcome {
        match Lease::start(self, pattern, &mut sink.into(), Notify::None)? {
            Leased::Done(done) => Ok(done),
            Leased::Pending(mut lease) => match self.wait_for(|this| lease.collect(this)) {
                Ok(outcome) => outcome,
                Err(error) => Err(Failed { error, buffer: lease.withdraw(self) }),
            },
        }
    }

    /// Waits until [`probe`](Tagged::probe) finds a message.
    fn probe_wait(&mut self, pattern: Pattern) -> Result<Envelope> {
        self.wait_for(|this| this.probe(pattern).transpose())?
    }
}

impl<T: Transport> TaggedBlocking for T {}
