//! One round of progress.

use std::ptr::NonNull;

use super::Engine;
use super::link::LinkId;
use super::wire::{Frame, Kind, PACKET_HEAD, PacketHead};
use crate::Endpoint;
use crate::driver::Event;

impl Engine {
    #[inline]
    pub(crate) fn advance(&mut self) -> bool {
        self.advances += 1;
        self.outbox.batch_depth = 0;
        let worked = self.round();
        if let Some(panic) = self.panic.take_if(|_| true) {
            std::panic::resume_unwind(panic);
        }
        worked
    }

    /// A round for the progress thread, in which messages and completions are only queued.
    pub(crate) fn advance_in_background(&mut self) -> bool {
        self.background = true;
        let worked = self.round();
        if let Some(layer) = self.surrounding.filter(|_| worked) {
            self.call(layer, |layer, ops| layer.tend(ops));
            self.commit_all();
        }
        self.background = false;
        worked
    }

    #[inline(always)]
    pub(super) fn round(&mut self) -> bool {
        self.commit_all();
        (self.worked, self.outbox.in_advance) = (false, true);
        self.check_mail();
        if self.arrivals.has_deliverable() && !self.background {
            self.deliver_kept();
        }
        self.poll_driver();
        if self.departures.pending {
            self.remove_departed();
        }
        if !self.attended.is_empty() {
            self.tend_links();
        }
        self.deliver_completions();
        if !self.chores.is_empty() && !self.background {
            self.do_chores();
        }
        self.outbox.in_advance = false;
        self.commit_all();
        self.worked
    }

    /// Handles what one poll brings, and says whether there was anything.
    #[inline(always)]
    pub(super) fn poll_driver(&mut self) -> bool {
        match self.driver.poll_for_event() {
            None => return false,
            Some(Event::Packet(packet)) => self.handle_events(Some(packet)),
            Some(other) => {
                self.on_news(other);
                self.handle_events(None);
            }
        }
        true
    }

    /// Packets are kept apart from other events, so that they stay in registers.
    #[inline(never)]
    fn handle_events(&mut self, mut packet: Option<NonNull<[u8]>>) {
        self.worked = true;
        loop {
            if let Some(packet) = packet.take() {
                // SAFETY: the packet is valid until the driver is next polled, which nothing that
                // a frame or a handler can call does.
                self.on_packet(unsafe { packet.as_ref() });
                // An answer should not wait for the look at what else has come.
                self.deliver_completions();
            }
            match self.driver.next_event() {
                None => return,
                Some(Event::Packet(next)) => packet = Some(next),
                Some(other) => self.on_news(other),
            }
        }
    }

    fn on_news(&mut self, event: Event) {
        match event {
            Event::Packet(_) => unreachable!("packets are handled apart"),
            Event::Completed(id, result) => self.on_transferred(id, result),
            Event::PeerFailed(peer, cause) => self.on_peer_failed(peer, &cause),
        }
    }

    #[inline(always)]
    fn on_packet(&mut self, packet: &[u8]) {
        self.stats.packets_received += 1;
        let Some((head, frames)) = packet.split_at_checked(PACKET_HEAD) else { return };
        let [origin, number]: PacketHead = bytemuck::pod_read_unaligned(head);
        let origin = Endpoint::from_bits(origin);
        let link = self.links.find(origin).unwrap_or_else(|| self.link_for_arrival(origin));
        if number != self.links[link].next_packet {
            return self.keep_early_packet(link, number, frames);
        }
        self.on_frames(link, origin, frames);
        if !self.links[link].early_packets.is_empty() {
            self.catch_up(link, origin);
        }
    }

    /// What a peer sent before it went is still delivered.
    #[cold]
    fn link_for_arrival(&mut self, origin: Endpoint) -> LinkId {
        self.link(origin).unwrap_or_else(|error| {
            let link = self.links.add(origin);
            self.doom(link, error);
            link
        })
    }

    #[cold]
    fn keep_early_packet(&mut self, link: LinkId, number: u64, frames: &[u8]) {
        let link = &mut self.links[link];
        if number > link.next_packet {
            link.early_packets.insert(number, frames.to_vec());
        }
    }

    #[cold]
    fn catch_up(&mut self, link: LinkId, origin: Endpoint) {
        loop {
            let peer = &mut self.links[link];
            let Some(frames) = peer.early_packets.remove(&peer.next_packet) else { return };
            self.on_frames(link, origin, &frames);
        }
    }

    #[inline(always)]
    fn on_frames(&mut self, link: LinkId, origin: Endpoint, mut frames: &[u8]) {
        self.links[link].next_packet += 1;
        while !frames.is_empty() {
            let understood = match Frame::is_message(frames) {
                true => self.on_messages(link, origin, &mut frames),
                // The slice is passed by value, so that it stays in registers.
                false => self.on_control(link, frames).map(|rest| frames = rest),
            };
            if understood.is_none() {
                return self.sever(link, "it sent a packet that makes no sense");
            }
        }
    }

    #[inline(never)]
    fn on_control<'a>(&mut self, link: LinkId, mut frames: &'a [u8]) -> Option<&'a [u8]> {
        let frame = Frame::take(&mut frames)?;
        let on_frame = match frame.head.kind {
            Kind::Message => return None,
            Kind::Offer => Self::on_offer,
            Kind::Clear => Self::on_clear,
            Kind::Share => Self::on_share,
            Kind::Detour => Self::on_detour,
            Kind::Data => Self::on_data,
            Kind::Pushed => Self::on_pushed,
            Kind::Ack => Self::on_ack,
            Kind::Credit => Self::on_credit,
            Kind::Sync => Self::on_sync,
            Kind::Put => Self::on_put,
            Kind::Get => Self::on_get,
            Kind::Atomic => Self::on_atomic,
            Kind::Layout => Self::on_layout,
            Kind::Attach => Self::on_attach,
            Kind::Key => Self::on_key,
            Kind::Hold => Self::on_hold,
            Kind::Revoke => Self::on_revoke,
            Kind::Release => Self::on_release,
        };
        on_frame(self, link, &frame).map(|()| frames)
    }

    fn tend_links(&mut self) {
        let mut index = 0;
        while let Some(&id) = self.attended.get(index) {
            if self.links[id].out.backlog_len() > 0 {
                self.push_out(id);
            }
            self.tend_flows(id);
            self.tend_requests(id);
            self.tend_credits(id);
            let link = &mut self.links[id];
            link.attended = link.has_work() || !link.credits.waiters.is_empty();
            if link.attended {
                index += 1;
            } else {
                self.attended.swap_remove(index);
            }
        }
    }
}
