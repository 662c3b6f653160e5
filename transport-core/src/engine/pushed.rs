//! Payloads of middling length, which follow their offer in several packets without being asked
//! for. The receiver's copy overlaps the sender's, and no round trip is spent.
//!
//! If the handler does not accept one at once it is stored, within its sender's credit.

use super::Engine;
use super::flows::{Stream, StreamSource};
use super::link::LinkId;
use super::operation::Role;
use super::outbox::Haste;
use super::receive::Claimed;
use super::rendezvous::Offered;
use super::send::Envelope;
use super::wire::{Frame, Kind, Verdict, flag};
use crate::layout::Place;
use crate::memory::Span;
use crate::{Level, Notify, Protocol, Start};

/// The most that [`Limits::max_pushed`](crate::driver::Limits::max_pushed) can be.
pub(super) const MAX_PUSHED: usize = 512 << 10;

/// A payload whose packets are still coming. They come in the order of the offers.
pub(super) struct Inflow {
    claim: u64,
    left: usize,
    taker: Taker,
}

#[derive(Clone, Copy)]
enum Taker {
    /// The token has not been redeemed.
    Claim,
    Operation(u64),
    /// It was declined. The sender hears so at the end, or it would break off.
    Nobody(Offered, Verdict),
}

impl Inflow {
    pub(super) fn new(claim: u64, len: usize) -> Self {
        Inflow { claim, left: len, taker: Taker::Claim }
    }
}

impl Engine {
    pub(super) fn push_payload(
        &mut self,
        link: LinkId,
        envelope: Envelope<'_>,
        payload: Span,
        level: Level,
        notify: Notify,
    ) -> Start {
        let (len, acknowledged) = (payload.len, level == Level::Remote);
        let id = self.begin(link, Role::Send { early_slot: None }, payload, notify);
        (0..1 + u8::from(acknowledged)).for_each(|_| self.expect(id));
        let head =
            envelope.head(Kind::Offer, flag::PUSHED | if acknowledged { flag::ACK } else { 0 });
        let offer = self.draft(link, head, [id, len as u64, 0], envelope.header, 0, Haste::Soon);
        self.finish(offer.followed(self.links[link].flows.is_empty()));
        self.start_stream(link, Stream::new(StreamSource::Pushed(id), len, 0, 1));
        self.first_step(id)
    }

    pub(super) fn on_pushed(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let (inflows, data) = (&mut self.links[link].flows.inflows, frame.data);
        let inflow = inflows.front_mut()?;
        inflow.left = inflow.left.checked_sub(data.len())?;
        let (claim, last) = (inflow.claim, inflow.left == 0);
        let (taker, left) = (inflow.taker, inflow.left);
        if last {
            inflows.pop_front();
        }
        match taker {
            Taker::Claim => {
                let arrived = &mut self.arrivals.claims.get(claim)?.arrived;
                if arrived.is_empty() {
                    *arrived = self.arrivals.copies.take(data.len() + left);
                }
                arrived.extend_from_slice(data);
            }
            Taker::Operation(id) => self.receive_data(link, id, data)?,
            Taker::Nobody(offered, verdict) if last => self.settle_pushed(link, offered, verdict),
            Taker::Nobody(..) => {}
        }
        Some(())
    }

    fn settle_pushed(&mut self, link: LinkId, offered: Offered, verdict: Verdict) {
        if let Some(sender_op) = offered.to_acknowledge() {
            self.acknowledge(link, sender_op, verdict);
        }
    }

    fn taker(&mut self, link: LinkId, claim: u64) -> Option<&mut Taker> {
        let inflows = self.links[link].flows.inflows.iter_mut();
        inflows.rev().find(|inflow| inflow.claim == claim).map(|inflow| &mut inflow.taker)
    }

    pub(super) fn decline_pushed(
        &mut self,
        link: LinkId,
        claim: u64,
        offered: Offered,
        verdict: Verdict,
    ) {
        match self.taker(link, claim) {
            Some(taker) => *taker = Taker::Nobody(offered, verdict),
            None => self.settle_pushed(link, offered, verdict),
        }
    }

    /// Accepts a payload that has come in full, which works even if its sender has gone.
    pub(super) fn accept_stored(
        &mut self,
        link: Option<LinkId>,
        offered: Offered,
        stored: &[u8],
        sink: &mut Span,
    ) -> Start {
        self.note_protocol(Protocol::Streamed, sink.len);
        // SAFETY: the sink is checked, and has the payload's length.
        let written =
            unsafe { self.write(sink, 0, Place::contiguous(stored.as_ptr().cast_mut()), sink.len) };
        if let Some(link) = link {
            self.settle_pushed(link, offered, Verdict::Done);
        }
        sink.answer(written, stored.len() as u64)
    }

    /// Accepts a payload of which some is still to come.
    pub(super) fn accept_inflow(
        &mut self,
        claim: u64,
        claimed: &Claimed,
        offered: Offered,
        sink: Span,
        notify: Notify,
    ) -> Start {
        let link = claimed.debt.link;
        self.note_protocol(Protocol::Streamed, sink.len);
        // Pieces are whole cache lines, which would cut other atoms in two.
        let side = match (!64usize.is_multiple_of(sink.atom()))
            .then(|| self.stage(sink.len))
            .transpose()
        {
            Ok(side) => side,
            Err(error) => {
                self.decline_pushed(link, claim, offered, Verdict::Failed);
                return Err(sink.refuse(error));
            }
        };
        let ack = offered.to_acknowledge().map(|sender_op| (sender_op, Verdict::Done));
        let id = self.begin(link, Role::Receive { ack }, sink, notify);
        self.divert(id, side);
        if let Some(taker) = self.taker(link, claim) {
            *taker = Taker::Operation(id);
        }
        if !claimed.arrived.is_empty() {
            self.receive_data(link, id, &claimed.arrived);
        }
        Ok(crate::Started::Pending)
    }
}
