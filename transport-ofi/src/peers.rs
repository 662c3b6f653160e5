//! What the driver keeps for each peer, from `connect` until its last request has ended.

use std::collections::VecDeque;

use libfabric_sys as sys;
use transport_core::driver::{Event, Peer};
use transport_core::{Error, Result, error};

use crate::addresses::Address;
use crate::bell::Rope;
use crate::driver::{OfiDriver, Ready};
use crate::janitor;
use crate::operations::Operation;
use crate::pacing::Pace;
use crate::packets::Buffer;
use crate::request::Request;
use crate::transfers::Writes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Open,
    /// A packet to it was lost, so later ones are dropped.
    Failed,
    /// The core has forgotten it, but the provider still holds requests.
    Disconnected,
}

pub struct Link {
    pub state: State,
    pub destination: sys::fi_addr_t,
    pub address: Address,
    pub rope: Option<Rope>,
    pub reserved: Option<Buffer>,
    /// Committed packets, with their lengths, that the provider has not taken yet.
    pub backlog: VecDeque<(Buffer, usize)>,
    /// Packets in the backlog or in flight.
    pub packets: usize,
    pub pace: Pace,
    /// Transfers in flight, and how many of them are one-sided.
    pub transfers: usize,
    pub one_sided: usize,
    pub writes: Writes,
    /// The request that must end before another is sent.
    pub segmented: Option<*mut sys::fi_context2>,
}

impl OfiDriver {
    #[inline]
    pub fn link(&mut self, peer: Peer) -> &mut Link {
        &mut self.links[peer.0 as usize]
    }

    pub fn add_peer(&mut self, address: &[u8]) -> Result<Peer> {
        let address = self.port.address.decode_peer(address, self.port.offer())?;
        if self.port.domain.provider.janitor.is_some() && !janitor::has_file(&address.name) {
            return Err(error!(
                Unavailable,
                "the peer has gone, or does not share /dev/shm: then choose the provider tcp"
            ));
        }
        let link = Link {
            state: State::Open,
            destination: self.port.domain.addresses.lock().acquire(&address)?,
            rope: Rope::new(&address.name, address.bell),
            pace: Pace::new(&address),
            address,
            reserved: None,
            backlog: VecDeque::new(),
            packets: 0,
            transfers: 0,
            one_sided: 0,
            writes: Writes::default(),
            segmented: None,
        };
        self.unpark_signals(&link.pace);
        Ok(Peer(self.links.insert(link) as u32))
    }

    /// Posts a request for a peer. `false` means "try again".
    ///
    /// # Safety
    /// As for [`Port::post`](crate::port::Port::post).
    #[inline(always)]
    pub unsafe fn post_to(
        &mut self,
        peer: Peer,
        request: &Request,
        record: Operation,
    ) -> Result<bool> {
        let (link, sent) = (&mut self.links[peer.0 as usize], request.sent_len());
        if link.segmented.is_some() && sent.is_some() {
            return Ok(false);
        }
        // SAFETY: the caller's promise is passed on.
        let context =
            unsafe { self.operations.post(&mut self.port, request, link.destination, record)? };
        if let (Some(_), Some(len)) = (context, sent) {
            let quirks = &self.port.offer().quirks;
            link.segmented = context.filter(|_| len > quirks.max_unsegmented);
            if quirks.lazy {
                self.port.nudge();
            }
        }
        // A peer that sleeps may be the reason for a refusal too.
        if let (Some(bell), Some(rope), Some(_)) = (&self.port.bell, &mut link.rope, sent) {
            bell.ring(rope);
        }
        Ok(context.is_some())
    }

    #[cold]
    pub fn fail_peer(&mut self, peer: Peer, error: Error) {
        if self.link(peer).state == State::Open {
            tracing::debug!(peer = peer.0, %error, "a packet was not sent");
            self.link(peer).state = State::Failed;
            self.drop_backlog(peer);
            self.failures.push((peer, error));
        }
    }

    pub fn remove_peer(&mut self, peer: Peer) {
        self.link(peer).state = State::Disconnected;
        self.link(peer).rope = None;

        self.drop_backlog(peer);
        if let Some(buffer) = self.link(peer).reserved.take() {
            self.packets.recycle(buffer);
        }
        self.memory.release_keys_of(peer);
        self.cancel_transfers(peer);
        // Its number may be reused before these would be heard.
        self.failures.retain(|(failed, _)| *failed != peer);
        self.ready.retain(|r| !matches!(r, Ready::Event(Event::PeerFailed(p, _)) if *p == peer));
        self.retire_if_done(peer);
    }

    /// Frees a disconnected peer's number and address once the provider is done with them.
    #[inline]
    pub fn retire_if_done(&mut self, peer: Peer) {
        let link = self.link(peer);
        if link.state == State::Disconnected && link.packets + link.transfers == 0 {
            self.retire(peer);
        }
    }

    #[cold]
    fn retire(&mut self, peer: Peer) {
        let link = self.links.remove(peer.0 as usize);
        self.port.domain.addresses.lock().release(link.address.name);
    }
}
