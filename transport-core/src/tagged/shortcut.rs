//! The common case: an inline message and a plain buffer, which match in the order they came.
//!
//! It skips the search and `accept`, and moves the sink as little as it can: copying a value that
//! was just written in smaller pieces stalls the processor for longer than the matching takes.

use std::mem::{forget, replace, take};

use super::matcher::{Matcher, Payload, Receive, Recipient};
use super::{Envelope, Pattern};
use crate::memory::{copy_bytes, restack};
use crate::{Buffer, Done, Notify, Ops, Sink};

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
    pub(crate) fn done(self, buffer: Buffer) -> Done {
        Done { buffer: Some(buffer), value: self.len as u64, source: self.source, tag: self.tag }
    }
}

/// Copies a payload if there is room for it, and says whether there was.
#[inline(always)]
fn fill(room: &mut [u8], payload: &[u8]) -> bool {
    let fits = payload.len() <= room.len();
    if fits {
        // SAFETY: both have that many bytes.
        unsafe { copy_bytes(room.as_mut_ptr(), payload.as_ptr(), payload.len()) };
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
        let Some(run) = sink.0.run() else { return Shortcut::Untouched };
        let shortcut = Self::with(ops, |matcher, ops| {
            if !matcher.waiting.is_empty() {
                return matcher.fill_from_oldest(ops, pattern, &mut sink.0.buffer[run]);
            }
            if !matcher.may_receive || matcher.watch(ops, pattern).is_err() {
                return Shortcut::Untouched;
            }
            let recipient = recipient(matcher);
            let Receive { sink: Sink(place), recipient: theirs } = matcher.enqueue(pattern);
            (*theirs, place.origin, place.len, place.handling) =
                (restack(recipient), sink.0.origin, sink.0.len, sink.0.handling);
            // An unused place owns nothing, and is plain.
            forget(replace(&mut place.buffer, restack(take(&mut sink.0.buffer))));
            Shortcut::Posted
        });
        shortcut.unwrap_or(Shortcut::Untouched)
    }

    fn fill_from_oldest(
        &mut self,
        ops: &mut (impl Ops + ?Sized),
        pattern: Pattern,
        room: &mut [u8],
    ) -> Shortcut {
        let oldest = self.waiting.take_oldest_if(|message| {
            let Payload::Copied(copy, _) = &message.value.payload else { return false };
            pattern.covers(&message.pattern) && fill(room, copy)
        });
        let Some(oldest) = oldest.map(|entry| take(&mut entry.value)) else {
            return Shortcut::Untouched;
        };
        if let Payload::Copied(copy, held) = oldest.payload {
            held.into_iter().for_each(|held| ops.release(held));
            self.copies.recycle(copy);
        }
        Shortcut::Filled(oldest.envelope)
    }

    /// Gives a message to the oldest receive if that matches, and says whom to tell with which buffer.
    #[inline(always)]
    pub(crate) fn fill_oldest(
        &mut self,
        message: Envelope,
        payload: &[u8],
    ) -> Option<(Notify, Buffer)> {
        let oldest = self.posted.take_oldest_if(|receive| {
            let span = &mut receive.value.sink.0;
            receive.pattern.matches(message.source, message.tag)
                && span.run().is_some_and(|run| fill(&mut span.buffer[run], payload))
        })?;
        let mut buffer = take(&mut oldest.value.sink.0.buffer);
        let notify = match oldest.value.recipient {
            Recipient::Caller(notify) => notify,
            Recipient::Lease(lease, bell) => {
                self.leases[lease] =
                    Some((self.arrival(message), Ok(message.done(take(&mut buffer)))));
                bell
            }
            Recipient::Orphan(_) => unreachable!("an orphan's receive has been matched before"),
        };
        Some((notify, buffer))
    }
}
