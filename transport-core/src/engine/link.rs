//! What a context knows about each endpoint that it talks to. Made on first use.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::credits::Credits;
use super::detour::Detours;
use super::flows::Flows;
use super::outbox::Outgoing;
use super::pushed::MAX_PUSHED;
use super::wire::MAX_PACKET;
use super::{Engine, rma};
use crate::driver::{Limits, MIN_PACKET, Peer, Segment};
use crate::job::Card;
use crate::message::Lane;
use crate::{Capabilities, Dispatch, Endpoint, Error, Notify, Result, Start, Started, Traffic};

pub(super) type LinkId = usize;
type Retry = Box<dyn FnOnce(&mut Engine) -> Start + Send>;

/// Operations that may wait for a link before it is busy.
pub(super) const MAX_WAITING: usize = 256;

pub(super) struct Link {
    pub(super) endpoint: Endpoint,
    /// Tells it from earlier links in the same place.
    pub(super) serial: u32,
    /// Whether it is connected and not known to have failed.
    pub(super) ready: bool,
    /// A bit for each lane on which, while it is ready, both ends' capabilities allow messages.
    pub(super) lanes: u8,
    pub(super) attended: bool,
    pub(super) peer: Option<Peer>,
    pub(super) capabilities: Capabilities,
    pub(super) nonce: u32,
    pub(super) limits: Limits,
    pub(super) out: Outgoing,
    pub(super) credits: Credits,
    pub(super) next_packet: u64,
    /// Packets that overtook `next_packet`.
    pub(super) early_packets: BTreeMap<u64, Vec<u8>>,
    pub(super) flows: Flows,
    pub(super) detours: Detours,
    pub(super) origin: rma::OriginSide,
    pub(super) target: rma::TargetSide,
    /// As much of the peer's heap as has been mapped.
    heap: Option<Arc<dyn Segment>>,
    /// Operations to start once the peer's card has come.
    pub(super) waiting: VecDeque<(Retry, Notify)>,
    /// The first failure that had no one to tell, for the next flush.
    pub(super) fault: Option<Error>,
    /// Why it is about to be removed.
    pub(super) doom: Option<Error>,
}

impl Link {
    /// Whether something waits for the fabric or the peer to make room.
    pub(super) fn has_work(&self) -> bool {
        self.out.backlog_len() > 0 || !self.flows.is_empty() || self.origin.has_queued()
    }
}

#[derive(Default)]
pub(super) struct Links {
    all: Slab<Link>,
    by_endpoint: FxHashMap<Endpoint, LinkId>,
    last: Option<(Endpoint, LinkId)>,
    serial: u32,
}

impl Links {
    #[inline(always)]
    pub(super) fn find(&mut self, endpoint: Endpoint) -> Option<LinkId> {
        match self.last {
            Some((last, link)) if last == endpoint => Some(link),
            _ => self.search(endpoint),
        }
    }

    /// The link that was used last, if it leads to `endpoint`.
    #[inline(always)]
    pub(super) fn recent(&mut self, endpoint: Endpoint) -> Option<(LinkId, &mut Link)> {
        let (_, link) = self.last.filter(|&(last, _)| last == endpoint)?;
        Some((link, self.all.get_mut(link)?))
    }

    fn search(&mut self, endpoint: Endpoint) -> Option<LinkId> {
        let link = *self.by_endpoint.get(&endpoint)?;
        self.last = Some((endpoint, link));
        Some(link)
    }

    pub(super) fn add(&mut self, endpoint: Endpoint) -> LinkId {
        self.serial = self.serial.wrapping_add(1);
        let link = self.all.insert(Link {
            endpoint,
            serial: self.serial,
            ready: false,
            lanes: 0,
            attended: false,
            peer: None,
            capabilities: Capabilities::empty(),
            nonce: 0,
            limits: Limits::default(),
            out: Outgoing::default(),
            credits: Credits::default(),
            next_packet: 0,
            early_packets: BTreeMap::new(),
            flows: Flows::default(),
            detours: Detours::default(),
            origin: rma::OriginSide::default(),
            target: rma::TargetSide::default(),
            heap: None,
            waiting: VecDeque::new(),
            fault: None,
            doom: None,
        });
        self.by_endpoint.insert(endpoint, link);
        link
    }

    pub(super) fn remove(&mut self, link: LinkId) -> Link {
        let link = self.all.remove(link);
        self.by_endpoint.remove(&link.endpoint);
        self.last = None;
        link
    }

    pub(super) fn is_same(&self, link: LinkId, serial: u32) -> bool {
        self.all.get(link).is_some_and(|link| link.serial == serial)
    }

    pub(super) fn any(&self, wanted: impl Fn(&Link) -> bool) -> bool {
        self.all.iter().any(|(_, link)| wanted(link))
    }

    pub(super) fn ids(&self, wanted: impl Fn(&Link) -> bool) -> Vec<LinkId> {
        self.all.iter().filter(|(_, link)| wanted(link)).map(|(id, _)| id).collect()
    }

    /// The first link from `from` on, for a walk that changes the engine as it goes.
    pub(super) fn next_from(&self, from: LinkId) -> Option<LinkId> {
        (from..self.all.capacity()).find(|&link| self.all.contains(link))
    }
}

impl Index<LinkId> for Links {
    type Output = Link;

    #[inline(always)]
    fn index(&self, link: LinkId) -> &Link {
        &self.all[link]
    }
}

impl IndexMut<LinkId> for Links {
    #[inline(always)]
    fn index_mut(&mut self, link: LinkId) -> &mut Link {
        &mut self.all[link]
    }
}

/// Whether an operation can start on its link now.
pub(super) enum Admitted {
    Now(LinkId),
    /// The peer's card has not come yet: `defer` it.
    Later(LinkId),
}

impl Engine {
    /// The link to `endpoint`, made if need be. It may not be ready yet.
    #[inline(always)]
    pub(super) fn link(&mut self, endpoint: Endpoint) -> Result<LinkId> {
        match self.links.find(endpoint) {
            Some(link) => Ok(link),
            None => self.new_link(endpoint),
        }
    }

    #[cold]
    fn new_link(&mut self, endpoint: Endpoint) -> Result<LinkId> {
        self.job.0.switchboard.look_up(endpoint, &self.inbox)?;
        let link = self.links.add(endpoint);
        self.read_mail();
        Ok(link)
    }

    /// Checks that an operation may go to `endpoint`, given what it `needs` of this context.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        endpoint: Endpoint,
        traffic: Option<Traffic>,
        needs: Capabilities,
    ) -> Result<Admitted> {
        self.capabilities.require(needs, self.endpoint)?;
        let id = self.link(endpoint)?;
        let link = &self.links[id];
        if !link.ready {
            return self.admit_later(id, traffic);
        }
        link.capabilities.require(needs.at_target(), endpoint)?;
        if let Some(traffic) = traffic.filter(|&traffic| link.is_busy(traffic)) {
            self.refuse_if_busy(id, traffic)?;
        }
        Ok(Admitted::Now(id))
    }

    #[cold]
    fn admit_later(&mut self, link: LinkId, traffic: Option<Traffic>) -> Result<Admitted> {
        if let Some(error) = &self.links[link].doom {
            return Err(error.clone());
        }
        if let Some(traffic) = traffic {
            self.refuse_if_busy(link, traffic)?;
        }
        Ok(Admitted::Later(link))
    }

    /// Starts an operation again once its link is ready, or has failed.
    #[cold]
    pub(super) fn defer(
        &mut self,
        link: LinkId,
        notify: Notify,
        retry: impl FnOnce(&mut Engine) -> Start + Send + 'static,
    ) -> Start {
        self.links[link].waiting.push_back((Box::new(retry), notify));
        self.deferred += 1;
        Ok(Started::Pending)
    }

    #[inline]
    pub(crate) fn push_sends(&mut self, mut to: impl FnMut(Endpoint) -> bool) -> bool {
        self.commit_all();
        let in_driver = self.driver.has_unsent();
        let mut is_stuck = |link: &Link| {
            let held = in_driver && link.peer.is_some_and(|peer| self.driver.has_unsent_to(peer));
            (held || link.out.backlog_len() > 0 || !link.waiting.is_empty()) && to(link.endpoint)
        };
        if in_driver || self.deferred > 0 {
            !self.links.all.iter().any(|(_, link)| is_stuck(link))
        } else {
            !self.attended.iter().any(|&link| is_stuck(&self.links[link]))
        }
    }

    pub(super) fn replay(&mut self, link: LinkId) {
        let was = std::mem::replace(&mut self.overdraft, true);
        for (retry, notify) in std::mem::take(&mut self.links[link].waiting) {
            self.deferred -= 1;
            match retry(self) {
                Ok(Started::Pending) => {}
                Ok(Started::Done(done)) => self.tell(link, notify, Ok(done)),
                Err(failed) => self.tell(link, notify, Err(failed)),
            }
        }
        self.overdraft = was;
    }

    pub(super) fn connect(&mut self, endpoint: Endpoint, card: &Card) {
        let unconnected = |link: &Link| link.peer.is_none() && link.doom.is_none();
        let Some(id) = self.links.find(endpoint).filter(|&id| unconnected(&self.links[id])) else {
            return;
        };
        let (peer, mut limits) = match self.driver.connect(&card.address) {
            Ok((_, limits)) if limits.max_packet < MIN_PACKET => {
                return self
                    .sever(id, format_args!("the driver's packets are under {MIN_PACKET} bytes"));
            }
            Ok(connected) => connected,
            Err(error) => return self.sever(id, error),
        };
        limits.max_packet = limits.max_packet.min(MAX_PACKET) & !7;
        limits.stream_packet = limits.stream_packet.clamp(MIN_PACKET, limits.max_packet) & !7;
        limits.max_pushed = limits.max_pushed.min(MAX_PUSHED);
        limits.min_piece = limits.min_piece.clamp(MIN_PACKET, MAX_PACKET);
        limits.max_transfer = limits.max_transfer.max(1);
        tracing::debug!(from = %self.endpoint, to = %endpoint, ?limits, "link connected");
        let link = &mut self.links[id];
        link.out.sender = card.asker.context(self.endpoint.context());
        (link.peer, link.limits, link.ready) = (Some(peer), limits, true);
        (link.capabilities, link.nonce) = (card.capabilities, card.nonce);
        for lane in Lane::ALL {
            let needs = Dispatch { lane, id: 0 }.needs(Capabilities::SEND);
            let allowed =
                self.capabilities.contains(needs) && link.capabilities.contains(needs.at_target());
            link.lanes |= u8::from(allowed) << lane as u8;
        }
        self.replay(id);
    }

    /// Has `advance` look after the link until nothing waits on it.
    #[inline]
    pub(super) fn attend(&mut self, link: LinkId) {
        if !std::mem::replace(&mut self.links[link].attended, true) {
            self.attended.push(link);
        }
    }

    /// The peer's heap, mapped up to at least `end`.
    #[inline]
    pub(super) fn peer_heap(&mut self, link: LinkId, end: u64) -> Option<&Arc<dyn Segment>> {
        let link = &mut self.links[link];
        let covers = |heap: &Arc<dyn Segment>| heap.memory().len() as u64 >= end;
        if !link.heap.as_ref().is_some_and(covers) {
            link.heap = Some(self.driver.map_heap(link.peer?, end).filter(covers)?);
        }
        link.heap.as_ref()
    }
}
