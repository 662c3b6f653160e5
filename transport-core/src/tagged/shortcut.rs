//! The common case: an inline message and a plain buffer, which match in the order they came.
//!
//! It skips the search and `accept`, and moves the sink as little as it can: copying a value that
//! was just written in smaller pieces stalls the processor for longer than the matching takes.

use std::mem::{forget, replace, take};

use super::matcher::{Matcher, Payload, Receive, Recipient};
use super::{Envelope, Pattern};
use crate::memory::{Span, copy_bytes, restack};
use crate::{Buffer, Done, Endpoint, Handlers, Ops, Sink};

/// What became of a receive.
pub(super) enum Shortcut {
    /// It is pending, and its sink has been taken.
    Posted,
    /// Its sink holds this message.
    Filled(Envelope),
    Untouched,
}

impl Envelope {
    #[inline(always)]
    pub(super) fn done(self, buffer: Buffer) -> Done {
        Done { buffer: Some(buffer), value: self.len as u64, source: self.source, tag: self.tag }
    }
}

/// Whether a sink is one run from its origin on, inside its buffer.
#[inline(always)]
fn is_plain(span: &Span) -> bool {
    let room = span.buffer.len().checked_sub(span.origin);
    span.layout.is_none() && span.combine.is_none() && span.start == 0 && room >= Some(span.len)
}

/// Copies a payload to a plain sink that is long enough, and says whether it was one.
#[inline(always)]
fn fill(Sink(span): &mut Sink, payload: &[u8]) -> bool {
    let fits = is_plain(span) && payload.len() <= span.len;
    if fits {
        // SAFETY: the run lies in the sink's buffer, which is borrowed exclusively.
        unsafe {
            copy_bytes(span.buffer.as_raw().add(span.origin), payload.as_ptr(), payload.len());
        }
    }
    fits
}

impl Matcher {
    /// Posts a receive if no message waits, or fills it if it matches the oldest.
    #[inline(always)]
    pub(super) fn receive_quickly(
        ops: &mut (impl Ops + ?Sized),
        pattern: Pattern,
        sink: &mut Sink,
        recipient: impl FnOnce(&mut Matcher) -> Recipient,
    ) -> Shortcut {
        let Some(key) = Self::of(ops).ok().filter(|_| is_plain(&sink.0)) else {
            return Shortcut::Untouched;
        };
        let shortcut = ops.with(key, |matcher, ops| {
            if !matcher.waiting.is_empty() {
                return matcher.fill_from_oldest(ops, pattern, sink);
            }
            if !matcher.may_receive || matcher.watch(ops, pattern).is_err() {
                return Shortcut::Untouched;
            }
            let recipient = recipient(matcher);
            let Receive { sink: Sink(place), recipient: theirs } = matcher.enqueue(pattern);
            (*theirs, place.origin, place.len, place.handling) =
                (recipient, sink.0.origin, sink.0.len, sink.0.handling);
            // An unused place owns nothing, and is plain.
            forget(replace(&mut place.buffer, restack(take(&mut sink.0.buffer))));
            Shortcut::Posted
        });
        shortcut.unwrap_or(Shortcut::Untouched)
    }

    fn fill_from_oldest(
        &mut self,
        ops: &mut dyn Ops,
        pattern: Pattern,
        sink: &mut Sink,
    ) -> Shortcut {
        let oldest = self.waiting.take_oldest_if(|message| {
            let Payload::Copied(copy, _) = &message.value.payload else { return false };
            pattern.covers(&message.pattern) && fill(sink, copy)
        });
        let Some(oldest) = oldest.map(|entry| take(&mut entry.value)) else {
            return Shortcut::Untouched;
        };
        if let Payload::Copied(copy, held) = oldest.payload {
            ops.release(held);
            self.copies.recycle(copy);
        }
        Shortcut::Filled(oldest.envelope)
    }

    /// Gives a message to the oldest receive if that matches, and says whether it did.
    #[inline(always)]
    pub(super) fn deliver_quickly(
        &mut self,
        ops: &mut dyn Ops,
        source: Endpoint,
        tag: u64,
        payload: &[u8],
    ) -> bool {
        let oldest = self.posted.take_oldest_if(|receive| {
            receive.pattern.matches(source, tag) && fill(&mut receive.value.sink, payload)
        });
        let Some(oldest) = oldest else { return false };
        let envelope = Envelope { source, tag, len: payload.len() };
        let done = envelope.done(take(&mut oldest.value.sink.0.buffer));
        match oldest.value.recipient {
            Recipient::Caller(notify) => ops.complete(notify, restack(Ok(done))),
            recipient => {
                let arrival = self.arrival(envelope);
                self.tell(ops, arrival, recipient, restack(Ok(done)));
            }
        }
        true
    }
}
