//! Moves data that a peer has asked for: as a stream of packets, or by the fabric's send and
//! receive. These never wait for the peer's own requests, so two ranks cannot block each other.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Engine;
use super::link::{Link, LinkId};
use super::pushed::Inflow;
use super::wire::{Kind, OVERHEAD, Verdict, flag};
use crate::Layout;
use crate::driver::{Label, Limits, MIN_PACKET, Transfer};
use crate::layout::Place;
use crate::region::{Exposed, Extent, Use};

/// One long stream must not keep `advance` from its other work.
pub(super) const PACKETS_PER_TURN: usize = 64;

/// A stream is cut into this many pieces, within the limits of the link.
const PIECES: usize = 8;

pub(super) enum StreamSource {
    /// The payload of our operation.
    Payload(u64),
    /// The same, sent without being asked for.
    Pushed(u64),
    /// A get from our region.
    Region { region: Arc<Exposed>, offset: usize, layout: Option<Layout>, start: usize },
}

pub(super) struct Stream {
    source: StreamSource,
    len: usize,
    sent: usize,
    /// The peer's operation.
    to: u64,
    atom: usize,
}

impl Stream {
    pub(super) fn new(source: StreamSource, len: usize, to: u64, atom: usize) -> Self {
        Stream { source, len, sent: 0, to, atom }
    }

    #[inline]
    fn next_piece(&self, link: &Link) -> (Kind, usize) {
        let (limits, left) = (&link.limits, self.len - self.sent);
        // The receiver cannot start before the first piece, nor end before it has copied the last.
        let overlapping = (self.len / PIECES).max(limits.min_piece).next_multiple_of(64);
        let len = piece(limits, left.min(overlapping - overlapping % self.atom), self.atom);
        if !matches!(self.source, StreamSource::Pushed(_)) {
            return (Kind::Data, len);
        }
        // The first piece shares the offer's packet, where that is still open.
        match link.out.room_left().saturating_sub(OVERHEAD) & !63 {
            room if room >= MIN_PACKET / 2 => (Kind::Pushed, len.min(room)),
            _ => (Kind::Pushed, len),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Send,
    Receive,
}

pub(super) struct Bulk {
    op: u64,
    label: Label,
    started: usize,
    /// The sender's operation, which is told once the receive is in place.
    clears: Option<u64>,
}

impl Bulk {
    pub(super) fn new(op: u64, label: Label, clears: Option<u64>) -> Self {
        Bulk { op, label, started: 0, clears }
    }
}

#[derive(Default)]
pub(super) struct Flows {
    streams: VecDeque<Stream>,
    pub(super) inflows: VecDeque<Inflow>,
    /// By direction, each in order, since labels repeat.
    bulk: [VecDeque<Bulk>; 2],
    /// The peer's number for us in labels, learnt from its first answer.
    sender: Option<u32>,
    /// Label slots 0 to 31 that early sends hold.
    early_slots: u32,
    /// Takes turns among slots 32 to 63, for receives that are posted first.
    cleared: u8,
}

impl Flows {
    pub(super) fn is_empty(&self) -> bool {
        self.streams.is_empty() && self.bulk.iter().all(VecDeque::is_empty)
    }

    pub(super) fn learn_sender(&mut self, sender: u32) {
        self.sender = Some(sender);
    }

    pub(super) fn take_early_label(&mut self, limit: u8) -> Option<Label> {
        let (sender, slot) = (self.sender?, self.early_slots.trailing_ones() as u8);
        (slot < limit.min(32)).then(|| {
            self.early_slots |= 1 << slot;
            Label { sender, slot }
        })
    }

    pub(super) fn free_early_slot(&mut self, slot: u8) {
        self.early_slots &= !(1 << slot);
    }

    pub(super) fn next_cleared_slot(&mut self) -> u8 {
        self.cleared = (self.cleared + 1) % 32;
        32 + self.cleared
    }
}

/// How much of `left` bytes goes in the next packet: whole atoms, and whole cache lines if it can.
#[inline]
pub(super) fn piece(limits: &Limits, left: usize, atom: usize) -> usize {
    let room = (limits.stream_packet - OVERHEAD) & !63;
    if left <= room { left } else { room - room % atom }
}

impl Engine {
    pub(super) fn start_stream(&mut self, link: LinkId, mut stream: Stream) {
        // A short answer need not wait behind a long one.
        let now = self.links[link].flows.streams.is_empty() || stream.len <= 512;
        if !(now && self.pump_stream(link, &mut stream)) {
            self.links[link].flows.streams.push_back(stream);
            self.attend(link);
        }
    }

    pub(super) fn start_bulk(&mut self, link: LinkId, direction: Direction, mut bulk: Bulk) {
        let now = self.links[link].flows.bulk[direction as usize].is_empty();
        if !(now && self.pump_bulk(link, direction, &mut bulk)) {
            self.links[link].flows.bulk[direction as usize].push_back(bulk);
            self.attend(link);
        }
    }

    pub(super) fn tend_flows(&mut self, link: LinkId) {
        for direction in [Direction::Receive, Direction::Send] {
            while let Some(mut bulk) = self.links[link].flows.bulk[direction as usize].pop_front() {
                if !self.pump_bulk(link, direction, &mut bulk) {
                    self.links[link].flows.bulk[direction as usize].push_front(bulk);
                    break;
                }
            }
        }
        while let Some(mut stream) = self.links[link].flows.streams.pop_front() {
            if !self.pump_stream(link, &mut stream) {
                self.links[link].flows.streams.push_front(stream);
                break;
            }
        }
    }

    /// Sends what there is room for, and says whether the stream is over.
    fn pump_stream(&mut self, link: LinkId, stream: &mut Stream) -> bool {
        for packet in 1..=PACKETS_PER_TURN {
            let (kind, len) = stream.next_piece(&self.links[link]);
            let from = match &stream.source {
                StreamSource::Payload(id) | StreamSource::Pushed(id)
                    if self.operations.get(*id).is_none() =>
                {
                    return true;
                }
                StreamSource::Payload(_) | StreamSource::Pushed(_) => None,
                StreamSource::Region { region, offset, layout, start } => {
                    let (layout, start) = (layout.as_ref(), start.saturating_add(stream.sent));
                    match region
                        .memory
                        .place(Use::Get, &Extent { offset: *offset, layout, start, len })
                    {
                        Ok(from) => Some(from),
                        Err(error) => {
                            self.acknowledge(link, stream.to, Verdict::of(&error));
                            return true;
                        }
                    }
                }
            };
            let Some(draft) = self.try_draft(link, kind.head(), [stream.to], len) else {
                return false;
            };
            let into = Place::contiguous(draft.data);
            // SAFETY: the draft has room for the piece, and either source has been checked for it.
            unsafe {
                match (&stream.source, from) {
                    (_, Some(from)) => crate::memory::copy(&mut self.copier, into, from, len),
                    (StreamSource::Payload(id) | StreamSource::Pushed(id), None) => {
                        if let Some(op) = self.operations.get(*id) {
                            op.local.read(&mut self.copier, stream.sent, into, len);
                        }
                    }
                    (StreamSource::Region { .. }, None) => {}
                }
            }
            self.finish(
                draft.followed(stream.sent + len < stream.len && packet < PACKETS_PER_TURN),
            );
            (stream.sent, self.worked) = (stream.sent + len, true);
            if stream.sent == stream.len {
                if let StreamSource::Payload(id) | StreamSource::Pushed(id) = stream.source {
                    self.step(id);
                }
                return true;
            }
        }
        false
    }

    /// Starts what the driver takes, and says whether that was all.
    fn pump_bulk(&mut self, link: LinkId, direction: Direction, bulk: &mut Bulk) -> bool {
        let Some(op) = self.operations.get(bulk.op) else { return true };
        let (total, side) = (op.local.len, op.staged_from.is_some());
        let first = if side { 0 } else { op.local.origin.wrapping_add(op.local.start) };
        while bulk.started < total && self.links[link].ready {
            let len = (total - bulk.started).min(self.links[link].limits.max_transfer);
            let Some(local) = self.local(link, bulk.op, side, first + bulk.started, len) else {
                self.sever(link, "it asked for a payload in a way that was not offered");
                break;
            };
            let transfer = match direction {
                Direction::Send => Transfer::Send(local, bulk.label),
                Direction::Receive => Transfer::Receive(local, bulk.label),
            };
            // SAFETY: `local` lies in the operation's buffer.
            if !unsafe { self.transfer(link, bulk.op, &transfer) } {
                return false;
            }
            bulk.started += len;
            // Waiting for all the receives to be posted could take more than the fabric has.
            if let Some(sender_op) = bulk.clears.take() {
                let label = u64::from(bulk.label.sender) << 8 | u64::from(bulk.label.slot);
                self.control(link, Kind::Clear.with(flag::BULK, 0), [sender_op, bulk.op, label]);
            }
        }
        // On a link that has failed, the operation ends with the link.
        if bulk.started == total {
            self.step(bulk.op);
        }
        true
    }
}
