//! Payloads that wait at their sender until the receiver names a buffer.
//!
//! The sender offers; the receiver then copies from the sender's mapped heap, or has the payload
//! moved by the fabric's own send and receive, or asks for it as a stream of packets.

use std::mem::take;

use super::Engine;
use super::credits::cost;
use super::flows::{Bulk, Direction, Stream, StreamSource};
use super::link::{Admitted, LinkId};
use super::operation::Role;
use super::outbox::Haste;
use super::pushed::{Inflow, MAX_PUSHED};
use super::receive::{Claimed, Debt};
use super::send::Envelope;
use super::staging;
use super::wire::{Frame, Head, Kind, Verdict, flag};
use crate::driver::Label;
use crate::layout::Place;
use crate::memory::{Handling, Span};
use crate::{
    Body, Capabilities, Combine, Dispatch, Error, ErrorKind, Level, Notify, Protocol, Result,
    Start, Started, Token, error,
};

/// From this length, one copy from the sender's heap beats two through a packet.
const DIRECT_FROM: usize = 2048;
/// From this length, the sender's help with the copy is worth two more packets.
const SHARED_COPY_FROM: usize = 32 << 10;
/// Up to this length a round trip matters, and an unwanted payload is cheap to discard.
const EARLY_UP_TO: usize = 8 << 20;
/// Through packets up to this long, a stream is slower than a bulk transfer and one more copy.
const SLOW_PACKET: usize = 8 << 10;

/// An offer, as its receiver keeps it.
#[derive(Clone, Copy)]
pub(super) struct Offered {
    head: Head,
    sender_op: u64,
    len: usize,
    /// The payload's offset in the sender's heap, or the label slot under which it was sent.
    source: u64,
}

impl Offered {
    pub(super) fn is_pushed(&self) -> bool {
        self.head.has(flag::PUSHED)
    }

    /// The sender's operation, if it waits to hear that the payload has been received.
    pub(super) fn to_acknowledge(self) -> Option<u64> {
        self.head.has(flag::ACK).then_some(self.sender_op)
    }
}

#[cold]
fn truncated(len: usize, room: usize) -> Error {
    Error::new(
        ErrorKind::Truncated { len },
        format_args!("a message of {len} bytes does not fit in {room}"),
    )
}

impl Engine {
    /// Where the peer finds a span in our heap, if it can and that is worth it.
    #[inline(always)]
    pub(super) fn worth_showing(&self, link: LinkId, span: &Span) -> Option<u64> {
        if span.len < DIRECT_FROM || !self.links[link].limits.mapped {
            return None;
        }
        span.buffer.chunk()?.heap_offset(&self.job.0.heap, span.plain()?)
    }

    pub(super) fn offer_payload(
        &mut self,
        link: LinkId,
        envelope: Envelope<'_>,
        payload: Span,
        heap_offset: Option<u64>,
        level: Level,
        notify: Notify,
    ) -> Start {
        let (len, peer) = (payload.len, &mut self.links[link]);
        peer.credits.spend(envelope.dispatch.lane, cost(envelope.header.len()));
        let bulk = peer.limits.bulk && payload.plain().is_some();
        let early =
            bulk && heap_offset.is_none() && len <= EARLY_UP_TO.min(peer.limits.max_transfer);
        let label = if early { peer.flows.take_early_label(peer.limits.early_bulk) } else { None };
        let (flags, source) = match (heap_offset, label) {
            (Some(offset), _) => (flag::MAPPED | flag::ACK, offset),
            (_, Some(label)) => (flag::EARLY | flag::ACK, label.slot.into()),
            _ => {
                let ack = if level == Level::Remote { flag::ACK } else { 0 };
                (if bulk { flag::BULK | ack } else { ack }, 0)
            }
        };
        let id =
            self.begin(link, Role::Send { early_slot: label.map(|l| l.slot) }, payload, notify);
        if let Some(op) = self.operations.get(id) {
            op.shown = heap_offset.is_some();
            // It waits to be moved from here, unless the peer does that, and for any acknowledgement.
            op.waits = u32::from(!op.shown) + u32::from(flags & flag::ACK != 0);
        }
        let words = [id, len as u64, source];
        self.emit(
            link,
            envelope.head(Kind::Offer, flags),
            words,
            envelope.header,
            &[],
            Haste::Soon,
        );
        if let Some(label) = label {
            self.commit(link);
            self.start_bulk(link, Direction::Send, Bulk::new(id, label, None));
        }
        Ok(Started::Pending)
    }

    pub(super) fn on_offer(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let (Frame { head, header, .. }, [sender_op, len, source]) = (*frame, frame.words()?);
        let (lane, len) = (head.lane()?, len as usize);
        let pushed = if head.has(flag::PUSHED) { len } else { 0 };
        let early = head.has(flag::EARLY);
        if len == 0 || pushed > MAX_PUSHED || (early && (len > EARLY_UP_TO || source >= 32)) {
            return None;
        }
        let debt = Debt { link, lane, cost: cost(header.len() + pushed), ack: None };
        let claim = self.claim(debt, Some(Offered { head, sender_op, len, source }));
        if pushed > 0 {
            self.links[link].flows.inflows.push_back(Inflow::new(claim.id(), len));
        }
        let envelope = Envelope { dispatch: Dispatch { lane, id: head.small }, header };
        self.deliver_token(self.links[link].endpoint, envelope, Token { claim, len });
        Some(())
    }

    /// Takes the sink, and moves it only if it must wait.
    pub(super) fn accept_body(&mut self, body: Body<'_>, sink: &mut Span, notify: Notify) -> Start {
        let len = body.len();
        let fits = if len <= sink.len { Ok(()) } else { Err(truncated(len, sink.len)) };
        if let Err(error) = sink.check().and(fits) {
            return Err(take(sink).refuse(error));
        }
        sink.len = len;
        match body {
            Body::Deferred(token) => self.accept_token(token, sink, notify),
            Body::Inline(data) => {
                let from = Place::contiguous(data.as_ptr().cast_mut());
                // SAFETY: the sink is checked and long enough, and is owned while `data` is borrowed.
                let written = unsafe { self.write(sink, 0, from, len) };
                sink.answer(written, len as u64)
            }
        }
    }

    fn accept_token(&mut self, token: Token, sink: &mut Span, notify: Notify) -> Start {
        // The payload is no longer there if its sender has gone since the last `advance`.
        self.check_mail();
        let id = token.claim.id();
        let claimed =
            token.claim.redeem(&self.inbox).and_then(|id| self.arrivals.claims.remove(id));
        let Some(claimed @ Claimed { debt, origin, offered: Some(offered), .. }) = claimed else {
            return Err(take(sink).refuse(error!(Invalid, "the token belongs to another context")));
        };
        let link = Some(debt.link).filter(|&link| self.links.is_same(link, claimed.link_serial));
        if link.is_some() {
            self.repay(debt, true, Verdict::Done);
        }
        let start = match link {
            _ if claimed.arrived.len() == offered.len => {
                self.accept_stored(link, offered, &claimed.arrived, sink)
            }
            Some(_) if offered.is_pushed() => {
                self.accept_inflow(id, &claimed, offered, take(sink), notify)
            }
            Some(link) => self.take_payload(link, offered, sink, Verdict::Done, notify),
            None => {
                let kind = ErrorKind::PeerFailed { rank: origin.rank() };
                Err(take(sink).refuse(Error::new(
                    kind,
                    format_args!("{origin} went before its payload was taken"),
                )))
            }
        };
        self.arrivals.copies.recycle(claimed.arrived);
        start
    }

    pub(super) fn decline(&mut self, link: LinkId, offered: Offered, verdict: Verdict) {
        if !offered.head.has(flag::EARLY) {
            return self.acknowledge(link, offered.sender_op, verdict);
        }
        // The fabric's send cannot be withdrawn, so it has to be received.
        match self.staged_span(offered.len) {
            Ok(mut bin) => drop(self.take_payload(link, offered, &mut bin, verdict, Notify::None)),
            Err(error) => self.sever(link, error),
        }
    }

    fn take_payload(
        &mut self,
        link: LinkId,
        offered: Offered,
        sink: &mut Span,
        verdict: Verdict,
        notify: Notify,
    ) -> Start {
        match self.admit(self.links[link].endpoint, None, Capabilities::empty()) {
            Ok(Admitted::Now(_)) => {}
            Ok(Admitted::Later(_)) => {
                let mut sink = take(sink);
                return self.defer(link, notify, move |e| {
                    e.take_payload(link, offered, &mut sink, verdict, notify)
                });
            }
            Err(error) => return Err(take(sink).refuse(error)),
        }
        let Offered { head, sender_op, len, source } = offered;
        let may_copy = head.has(flag::MAPPED) && !(self.background && sink.combine.is_some());
        if let Some(from) = may_copy.then(|| self.in_peer_heap(link, source, len)).flatten() {
            return self.copy_payload(link, sender_op, from, sink, notify);
        }

        let (plain, atom) = (sink.plain().is_some(), sink.atom());
        let worth_staging =
            self.links[link].limits.max_packet <= SLOW_PACKET && len <= staging::LONGEST;
        let bulk = head.has(flag::EARLY) || (head.has(flag::BULK) && (plain || worth_staging));
        let side = match (bulk && !plain).then(|| self.stage(len)).transpose() {
            Ok(side) => side,
            Err(error) => {
                self.decline(link, offered, Verdict::Failed);
                return Err(take(sink).refuse(error));
            }
        };
        let ack = offered.to_acknowledge().map(|sender_op| (sender_op, verdict));
        let id = self.begin(link, Role::Receive { ack }, take(sink), notify);
        self.note_protocol(if bulk { Protocol::Bulk } else { Protocol::Streamed }, len);
        if !bulk {
            self.control(link, Kind::Clear.with(0, atom as u16), [sender_op, id, 0]);
            return Ok(Started::Pending);
        }
        self.divert(id, side);
        let peer = &mut self.links[link];
        let (slot, clears) = if head.has(flag::EARLY) {
            (source as u8, None)
        } else {
            (peer.flows.next_cleared_slot(), Some(sender_op))
        };
        let label = Label { sender: peer.serial & 0xFF_FFFF, slot };
        self.expect(id);
        self.start_bulk(link, Direction::Receive, Bulk::new(id, label, clears));
        self.first_step(id)
    }

    pub(super) fn note_protocol(&mut self, protocol: Protocol, len: usize) {
        self.stats.count(protocol);
        tracing::trace!(?protocol, len, "protocol chosen");
    }

    #[inline]
    fn in_peer_heap(&mut self, link: LinkId, offset: u64, len: usize) -> Option<Place<'static>> {
        let heap = self.peer_heap(link, offset.checked_add(len as u64)?)?.memory();
        Some(Place { base: heap.as_ptr().cast(), layout: None, start: offset as usize })
    }

    /// Copies a payload from the sender's heap, leaving half to the sender if that is faster.
    fn copy_payload(
        &mut self,
        link: LinkId,
        sender_op: u64,
        from: Place<'_>,
        sink: &mut Span,
        notify: Notify,
    ) -> Start {
        let len = sink.len;
        self.note_protocol(Protocol::Direct, len);
        let helped = len >= SHARED_COPY_FROM && !sink.is(Handling::UNAIDED) && self.can_help(link);
        let shown = self.worth_showing(link, sink).filter(|_| helped);
        let ours = if shown.is_some() { (len / 2).next_multiple_of(128) } else { len };
        let id = shown.map(|offset| {
            let id = self.begin(link, Role::Receive { ack: None }, Span::default(), notify);
            self.control(
                link,
                Kind::Share.head(),
                [sender_op, id, offset + ours as u64, ours as u64],
            );
            self.commit(link);
            id
        });
        let is_gauged = sink.layout.is_none() && self.can_help(link);
        // SAFETY: the sink is checked, and the link keeps the peer's heap mapped that far.
        let written = unsafe {
            if is_gauged && self.links[link].detours.reads.is_due(ours) {
                self.write_and_judge(link, sink, from, ours)
            } else {
                self.write(sink, 0, from, ours)
            }
        };
        self.acknowledge(link, sender_op, Verdict::Done);
        match id.and_then(|id| self.operations.get(id)) {
            None => sink.answer(written, len as u64),
            Some(op) => {
                (op.local, op.shown) = (take(sink), true);
                Ok(Started::Pending)
            }
        }
    }

    /// Whether the sender is likely to have a core of its own.
    fn can_help(&self, link: LinkId) -> bool {
        !self.job.placement().crowded && self.links[link].endpoint != self.endpoint
    }

    pub(super) fn on_share(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let [id, receiver_op, offset, position] = frame.words()?;
        let Some(op) = self.operation_on(link, id).filter(|op| op.shown) else { return Some(()) };
        let len = op.local.len.checked_sub(position as usize)?;
        // A peer that has been cut off may have reused the memory.
        let to = self.in_peer_heap(link, offset, len).filter(|_| self.links[link].ready);
        if let (Some(to), Some(op)) = (to, self.operations.get(id)) {
            // SAFETY: the payload is checked, and the link keeps the peer's heap mapped that far.
            let write = || unsafe { op.local.read(&mut self.copier, position as usize, to, len) };
            self.links[link].detours.watch_write(len, write);
        }
        self.acknowledge(
            link,
            receiver_op,
            if to.is_some() { Verdict::Done } else { Verdict::Failed },
        );
        Some(())
    }

    pub(super) fn on_clear(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let [id, receiver_op, label] = frame.words()?;
        let Some(op) = self.operation_on(link, id) else { return Some(()) };
        if !matches!(op.role, Role::Send { early_slot: None }) {
            return None;
        }
        // A payload that was shown did not expect to be moved from here.
        op.waits += u32::from(std::mem::take(&mut op.shown));
        let len = op.local.len;
        if frame.head.has(flag::BULK) {
            let label = Label { sender: (label >> 8) as u32 & 0xFF_FFFF, slot: label as u8 & 63 };
            self.links[link].flows.learn_sender(label.sender);
            self.start_bulk(link, Direction::Send, Bulk::new(id, label, None));
        } else {
            let atom = checked_atom(frame.head.small.into())?;
            self.start_stream(link, Stream::new(StreamSource::Payload(id), len, receiver_op, atom));
        }
        Some(())
    }
}

pub(super) fn checked_atom(atom: u64) -> Option<usize> {
    Some(atom as usize).filter(|atom| (1..=Combine::MAX_ATOM).contains(atom))
}

impl Span {
    /// The answer of an operation that was carried out at once.
    #[inline(always)]
    pub(super) fn answer(&mut self, result: Result<()>, value: u64) -> Start {
        match result {
            Ok(()) => Ok(Started::Done(self.take_done(value))),
            Err(error) => Err(take(self).refuse(error)),
        }
    }
}
