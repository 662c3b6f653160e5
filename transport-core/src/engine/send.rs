//! Sending active messages.

use std::mem::take;
use std::time::Duration;

use super::Engine;
use super::credits::cost;
use super::link::{Admitted, LinkId};
use super::operation::Role;
use super::outbox::Haste;
use super::wire::{Head, Kind, PACKET_HEAD, flag, frame_len};
use crate::driver::Limits;
use crate::layout::Place;
use crate::memory::Span;
use crate::{
    Capabilities, Dispatch, Done, Endpoint, Error, Level, MAX_IMMEDIATE, Notify, Protocol, Result,
    Start, Started, Traffic, error,
};

/// How long a first immediate send waits for its peer's address, so that it leaves even if its
/// sender does not advance soon. The answer needs no help from the peer's application.
const FIRST_CONTACT: Duration = Duration::from_millis(20);

/// Everything about a message but its payload.
#[derive(Clone, Copy)]
pub(super) struct Envelope<'a> {
    pub(super) dispatch: Dispatch,
    pub(super) header: &'a [u8],
}

impl Envelope<'_> {
    #[inline(always)]
    pub(super) fn head(&self, kind: Kind, flags: u8) -> Head {
        kind.with(self.dispatch.lane as u8 | flags, self.dispatch.id)
    }

    /// The head of an immediate message or a reply of `len` bytes, and the credit that it takes.
    #[inline(always)]
    fn small(&self, len: usize, reply: bool) -> (Head, usize) {
        let (flags, cost) = if reply { (flag::REPLY, 0) } else { (0, cost(len)) };
        (self.head(Kind::Message, flags), cost)
    }
}

#[inline(always)]
pub(super) fn check_immediate(what: &str, len: usize, instead: &str) -> Result<()> {
    if len <= MAX_IMMEDIATE { Ok(()) } else { Err(too_large(what, len, instead)) }
}

#[cold]
fn too_large(what: &str, len: usize, instead: &str) -> Error {
    error!(TooLarge, "{what} has {len} bytes, and the limit is {MAX_IMMEDIATE}: {instead}")
}

impl Engine {
    /// Sends an immediate message or a reply.
    #[inline(always)]
    pub(super) fn send_small(
        &mut self,
        to: Endpoint,
        envelope: Envelope<'_>,
        payload: &[u8],
        reply: bool,
    ) -> Result<()> {
        let Envelope { dispatch, header } = envelope;
        let len = header.len() + payload.len();
        let (head, cost) = envelope.small(len, reply);
        let is_usual = len <= MAX_IMMEDIATE && !self.inbox.needs_attention();
        if is_usual && self.emit_if_clear(to, head, (dispatch.lane, cost), header, payload) {
            self.stats.count_eager();
            return Ok(());
        }
        self.check_mail();
        self.admit_and_send_small(to, dispatch, header, payload, reply)
    }

    #[inline(never)]
    fn admit_and_send_small(
        &mut self,
        to: Endpoint,
        dispatch: Dispatch,
        header: &[u8],
        payload: &[u8],
        reply: bool,
    ) -> Result<()> {
        let (envelope, len) = (Envelope { dispatch, header }, header.len() + payload.len());
        check_immediate("an immediate message with its header", len, "use `send`")?;
        let traffic = (!reply).then_some(Traffic::Messages(dispatch));
        let link = match self.admit(to, traffic, dispatch.needs(Capabilities::SEND))? {
            Admitted::Now(link) => link,
            Admitted::Later(link) => return self.send_small_later(link, envelope, payload, reply),
        };
        let (head, cost) = envelope.small(len, reply);
        self.links[link].credits.spend(dispatch.lane, cost);
        self.emit(link, head, [], header, payload, Haste::Now);
        self.stats.count_eager();
        Ok(())
    }

    #[cold]
    fn send_small_later(
        &mut self,
        link: LinkId,
        envelope: Envelope<'_>,
        payload: &[u8],
        reply: bool,
    ) -> Result<()> {
        let to = self.links[link].endpoint;
        if self.outbox.batch_depth == 0 {
            self.job.0.switchboard.await_answer(to, FIRST_CONTACT);
            self.read_mail();
        }
        if self.links[link].ready || self.links[link].doom.is_some() {
            // It was admitted, and must not be busy because those before it have now been sent.
            let was = std::mem::replace(&mut self.overdraft, true);
            let sent =
                self.admit_and_send_small(to, envelope.dispatch, envelope.header, payload, reply);
            self.overdraft = was;
            return sent;
        }
        let (dispatch, header, payload) =
            (envelope.dispatch, envelope.header.to_vec(), payload.to_vec());
        self.defer(link, Notify::None, move |engine| {
            engine.admit_and_send_small(to, dispatch, &header, &payload, reply)?;
            Ok(Started::Done(Done::default()))
        })?;
        Ok(())
    }

    /// Takes the payload, and moves it only if the send stays pending.
    pub(super) fn send_any(
        &mut self,
        to: Endpoint,
        envelope: Envelope<'_>,
        payload: &mut Span,
        level: Level,
        notify: Notify,
    ) -> Start {
        let Envelope { dispatch, header } = envelope;
        let admitted = check_immediate("a header", header.len(), "move some of it to the payload")
            .and_then(|()| payload.check())
            .and_then(|()| {
                self.admit(
                    to,
                    Some(Traffic::Messages(dispatch)),
                    dispatch.needs(Capabilities::SEND),
                )
            });
        let link = match admitted {
            Ok(Admitted::Now(link)) => link,
            Ok(Admitted::Later(link)) => {
                let (header, mut payload) = (header.to_vec(), take(payload));
                return self.defer(link, notify, move |engine| {
                    engine.send_any(
                        to,
                        Envelope { dispatch, header: &header },
                        &mut payload,
                        level,
                        notify,
                    )
                });
            }
            Err(error) => return Err(take(payload).refuse(error)),
        };
        self.stats.messages_sent += 1;
        let Limits { max_packet, max_pushed, min_piece, .. } = self.links[link].limits;
        let fits = payload.len < max_packet.min(2 * min_piece)
            && PACKET_HEAD + frame_len(1, header.len(), payload.len) <= max_packet;
        let heap_offset = self
            .worth_showing(link, payload)
            .filter(|_| !self.links[link].detours.take(payload.len));
        if heap_offset.is_some() || (!fits && payload.len > max_pushed) {
            return self.offer_payload(link, envelope, take(payload), heap_offset, level, notify);
        }

        self.links[link].credits.spend(dispatch.lane, cost(header.len() + payload.len));
        if !fits {
            return self.push_payload(link, envelope, take(payload), level, notify);
        }
        self.stats.count(Protocol::Eager);
        let head = envelope.head(Kind::Message, 0);
        let op = (level == Level::Remote)
            .then(|| self.begin(link, Role::Send { early_slot: None }, Span::default(), notify));
        let draft = match op {
            None => self.draft(link, head, [], header, payload.len, Haste::Soon),
            Some(op) => self.draft(link, head, [op], header, payload.len, Haste::Soon),
        };
        let into = Place::contiguous(draft.data);
        // SAFETY: the payload has been checked, and the draft has room for it.
        unsafe { payload.read(&mut self.copier, 0, into, payload.len) };
        self.finish(draft);
        match op.and_then(|op| self.operations.get(op)) {
            None => Ok(Started::Done(payload.take_done(0))),
            Some(op) => {
                op.local = take(payload);
                Ok(Started::Pending)
            }
        }
    }
}
