//! The driver of one context.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;

use libfabric_sys as sys;
use slab::Slab;
use transport_core::driver::{
    Armed, Driver, Event, Limits, Peer, Posted, Registration, RemoteKey, Transfer,
};
use transport_core::{Error, Result};

use crate::bell::Bell;
use crate::closing::Parked;
use crate::janitor;
use crate::memory::{Memory, REMOTE, SINK, SOURCE};
use crate::operations::{Operation, Operations};
use crate::pacing::Signal;
use crate::packets::{Buffer, Packets};
use crate::peers::{Link, State};
use crate::port::Port;

/// The most completions taken in one poll.
const BATCH: usize = 1024;

/// An event that the core has yet to take.
pub enum Ready {
    Packet(Buffer, usize),
    Event(Event),
}

/// Regions close before the port's domain, and buffers are freed after both.
pub struct OfiDriver {
    pub memory: Memory,
    pub port: Port,
    pub operations: Operations,
    pub packets: Packets,
    pub links: Slab<Link>,
    /// The most packets, and the most one-sided transfers, in flight to one peer.
    pub window: usize,
    /// How many more fit in their share of the receive queue.
    pub bulk_receives_left: isize,
    pub ready: VecDeque<Ready>,
    /// Failed peers, held back until what they sent has been delivered.
    pub failures: Vec<(Peer, Error)>,
    pub signals: Vec<Signal>,
    /// Those for contexts that are not connected here.
    pub parked_signals: Vec<Signal>,
    /// Whether a transfer has been told to retry since the last poll.
    refused: bool,
    pub transfers_ended: u64,
    pub has_lost_peer: bool,
    completions: Vec<sys::fi_cq_msg_entry>,
    pub parked: Arc<Parked>,
}

// SAFETY: its pointers are to memory and objects that it owns, or that the core has lent it.
unsafe impl Send for OfiDriver {}

impl OfiDriver {
    pub fn new(port: Port, parked: Arc<Parked>) -> Result<Self> {
        let offer = port.offer();
        let mut driver = OfiDriver {
            memory: Memory::default(),
            operations: Operations::default(),
            packets: Packets::new(offer),
            links: Slab::new(),
            window: (offer.depths.0 / 8).clamp(1, 64),
            bulk_receives_left: (offer.depths.1 / 4).cast_signed(),
            ready: VecDeque::new(),
            failures: Vec::new(),
            signals: Vec::new(),
            parked_signals: Vec::new(),
            refused: false,
            transfers_ended: 0,
            has_lost_peer: false,
            completions: Vec::with_capacity(BATCH),
            port,
            parked,
        };
        driver.add_receives(driver.port.offer().quirks.min_receives)?;
        driver.post_receives()?;
        Ok(driver)
    }

    #[inline(never)]
    fn complete_batch(&mut self) {
        for index in 0..self.completions.len() {
            let sys::fi_cq_msg_entry { op_context, len, .. } = self.completions[index];
            self.complete(op_context.cast(), Ok(len));
        }
        self.completions.clear();
    }

    #[cold]
    fn complete_failure(&mut self) {
        match self.port.take_failure() {
            Ok(Some((context, error))) => self.complete(context, Err(error)),
            Ok(None) => {}
            Err(error) => self.fail_all(&error),
        }
    }

    /// Tells of the peers that have failed, once what they sent has been delivered.
    #[cold]
    fn report_failures(&mut self) {
        let arrived = self.ready.iter().filter(|ready| matches!(ready, Ready::Packet(..))).count();
        if arrived < self.packets.receives {
            let failures = self.failures.drain(..).map(|(p, error)| Event::PeerFailed(p, error));
            self.ready.extend(failures.map(Ready::Event));
        }
    }

    /// Ends a request. A receive's result is its length.
    #[inline(always)]
    fn complete(&mut self, context: *mut sys::fi_context2, result: Result<usize>) {
        // SAFETY: the completion is from our port.
        match unsafe { self.operations.finish(context) } {
            Some(Operation::Arrival(buffer)) => self.packet_arrived(buffer, result),
            Some(Operation::Packet(peer, buffer)) => {
                self.link(peer).segmented.take_if(|request| *request == context);
                self.packet_left(peer, buffer, result.map(drop));
                self.retire_if_done(peer);
            }
            Some(Operation::Transfer(pending)) => {
                self.link(pending.peer).segmented.take_if(|request| *request == context);
                self.transfer_ended(pending, result.map(drop));
            }
            None => tracing::debug!(?result, "a completion belongs to no request"),
        }
    }

    /// An endpoint that cannot receive has lost all its peers.
    #[cold]
    fn fail_all(&mut self, error: &Error) {
        let peers: Vec<_> = self.links.iter().map(|(index, _)| Peer(index as u32)).collect();
        peers.into_iter().for_each(|peer| self.fail_peer(peer, error.clone()));
    }
}

// SAFETY: a packet's buffer is posted again only in `poll` or `arm` after `next_event` has given
// it out. A transfer is reported complete only from its completion, and the drop closes the
// endpoint or sees to it that nothing drives it again.
unsafe impl Driver for OfiDriver {
    fn address(&self) -> Vec<u8> {
        self.port.address.encode()
    }

    fn connect(&mut self, address: &[u8]) -> Result<(Peer, Limits)> {
        let (peer, mut limits) = (self.add_peer(address)?, self.port.offer().limits());
        let sibling = janitor::are_siblings(
            &self.port.address.name,
            &self.links[peer.0 as usize].address.name,
        );
        if sibling && self.port.offer().quirks.packets_to_siblings {
            (limits.bulk, limits.rma) = (false, false);
        }
        Ok((peer, limits))
    }

    fn disconnect(&mut self, peer: Peer) {
        self.remove_peer(peer);
    }

    fn note_loss(&mut self) {
        self.has_lost_peer = true;
    }

    fn reserve(&mut self, peer: Peer, len: usize) -> Option<NonNull<u8>> {
        self.reserve_packet(peer, len)
    }

    fn commit(&mut self, peer: Peer, len: usize) {
        self.commit_packet(peer, len);
    }

    fn poll(&mut self) {
        self.refused = false;
        if !self.packets.spent.is_empty()
            && let Err(error) = self.repost_receives()
        {
            self.fail_all(&error);
        }
        if !self.port.poll(&mut self.completions) {
            self.complete_failure();
        } else if !self.completions.is_empty() {
            self.complete_batch();
        }
        if !self.packets.backlogged.is_empty() {
            self.retry_backlogs();
        }
        if !self.signals.is_empty() {
            self.send_signals();
        }
        if !self.failures.is_empty() {
            self.report_failures();
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        Some(match self.ready.pop_front()? {
            Ready::Packet(buffer, len) => {
                self.packets.spent.push(buffer);
                Event::Packet(NonNull::slice_from_raw_parts(buffer.start, len))
            }
            Ready::Event(event) => event,
        })
    }

    fn has_unsent(&self) -> bool {
        self.links.iter().any(|(index, _)| self.has_unsent_to(Peer(index as u32)))
    }

    fn has_unsent_to(&self, peer: Peer) -> bool {
        let link = &self.links[peer.0 as usize];
        link.state == State::Open && link.packets > 0
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let bell = self.port.bell.as_ref().map(Bell::descriptor);
        self.port.descriptor().or(bell).into_iter().collect()
    }

    fn arm(&mut self) -> Armed {
        if !(self.ready.is_empty() && self.failures.is_empty() && self.packets.spent.is_empty()) {
            Armed::NotNow
        } else if self.port.descriptor().is_none() {
            if self.must_stay_awake() { Armed::NotNow } else { Armed::Nap }
        } else if !self.port.try_wait() {
            Armed::NotNow
        } else if self.refused || !self.packets.backlogged.is_empty() {
            // Nothing tells when the provider will take what it has refused.
            Armed::Nap
        } else {
            Armed::Sleep
        }
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, remote: bool) -> Result<Registration> {
        let access = SOURCE | SINK | if remote { REMOTE } else { 0 };
        // SAFETY: the caller keeps the memory, and the drop closes all regions.
        unsafe { self.memory.register(&mut self.port, memory, access) }
    }

    fn deregister(&mut self, registration: Registration) {
        self.memory.deregister(&mut self.port, registration);
    }

    fn export_key(&mut self, registration: Registration) -> Result<Vec<u8>> {
        self.memory.export_key(registration)
    }

    fn import_key(&mut self, peer: Peer, key: &[u8]) -> Result<RemoteKey> {
        self.memory.import_key(peer, key)
    }

    fn release_key(&mut self, key: RemoteKey) {
        self.memory.release_key(key);
    }

    unsafe fn start(&mut self, peer: Peer, transfer: &Transfer, token: u64) -> Result<Posted> {
        // SAFETY: the caller's promise is passed on.
        let posted = unsafe { self.start_transfer(peer, transfer, token) };
        self.refused |= matches!(posted, Ok(Posted::Retry));
        posted
    }
}
