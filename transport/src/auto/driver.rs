//! A driver made of two: one for this host, and one for the others.

use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

use rustix::time::{ClockId, clock_gettime};
use slab::Slab;
use transport_core::driver::{
    Armed, Driver, Event, Far, Limits, Local, Peer, Posted, Registration, RemoteKey, Segment,
    Transfer,
};
use transport_core::{ErrorKind, Result, error};

use super::pacer::Pacer;

const LOCAL: usize = 0;
const NETWORK: usize = 1;

/// Puts a side into the top bit of that side's number for a peer or a key. Local numbers stay as
/// they are, so local events pass through untouched.
fn tag(side: usize, number: u32) -> u32 {
    number | (side as u32) << 31
}

fn untag(number: u32) -> (usize, u32) {
    ((number >> 31) as usize, number & u32::MAX >> 1)
}

/// Joins what the two sides have for an address or a key.
fn join([local, network]: [Vec<u8>; 2]) -> Vec<u8> {
    [&(local.len() as u16).to_le_bytes()[..], &local, &network].concat()
}

fn split(bytes: &[u8]) -> Result<[&[u8]; 2]> {
    let parts = bytes
        .split_first_chunk()
        .and_then(|(len, parts)| parts.split_at_checked(u16::from_le_bytes(*len).into()));
    parts.map(Into::into).ok_or_else(|| error!(Invalid, "the peer is not on the auto back end"))
}

/// One of the two drivers, and whether it registers memory.
pub(super) struct Side {
    pub driver: Box<dyn Driver>,
    pub rma: bool,
}

pub(super) struct AutoDriver {
    sides: [Side; 2],
    registrations: Slab<[Option<Registration>; 2]>,
    pacer: Pacer,
    started: Instant,
    /// Whether the network has been polled since it last ran out of events.
    network_polled: bool,
}

impl AutoDriver {
    pub fn new(local: Side, network: Side) -> Self {
        AutoDriver {
            sides: [local, network],
            registrations: Slab::new(),
            pacer: Pacer::new(),
            started: Instant::now(),
            network_polled: false,
        }
    }

    /// The driver that serves a peer, and its own number for it.
    #[inline]
    fn route(&mut self, peer: Peer) -> (&mut dyn Driver, Peer) {
        let (side, number) = untag(peer.0);
        if side == NETWORK {
            self.pacer.note_use();
        }
        (&mut *self.sides[side].driver, Peer(number))
    }

    #[inline]
    fn is_networks_turn(&mut self) -> bool {
        self.pacer.is_due(|| clock_gettime(ClockId::MonotonicCoarse).tv_nsec as u64)
    }

    #[inline(never)]
    fn poll_network(&mut self) {
        let network = &mut self.sides[NETWORK].driver;
        let began = self.started.elapsed();
        network.poll();
        self.pacer.note_turn(began, self.started.elapsed());
        self.network_polled = true;
    }

    #[inline(never)]
    fn event_of_either(&mut self) -> Option<Event> {
        if let Some(event) = self.sides[LOCAL].driver.next_event() {
            return Some(event);
        }
        let Some(event) = self.sides[NETWORK].driver.next_event() else {
            self.network_polled = false;
            return None;
        };
        self.pacer.note_use();
        Some(match event {
            Event::PeerFailed(peer, error) => Event::PeerFailed(Peer(tag(NETWORK, peer.0)), error),
            event => event,
        })
    }

    fn release(&mut self, registrations: [Option<Registration>; 2]) {
        for (side, registration) in self.sides.iter_mut().zip(registrations) {
            registration.inspect(|&registration| side.driver.deregister(registration));
        }
    }

    /// The same transfer in one side's numbers.
    fn translate(&self, side: usize, transfer: &Transfer) -> Transfer {
        let near = |local: Local| Local {
            registration: local
                .registration
                .and_then(|ours| self.registrations[ours.0 as usize][side]),
            ..local
        };
        let far = |far: Far| Far { key: RemoteKey(untag(far.key.0).1), ..far };
        match *transfer {
            Transfer::Write(from, to) => Transfer::Write(near(from), far(to)),
            Transfer::Read(to, from) => Transfer::Read(near(to), far(from)),
            Transfer::Send(from, label) => Transfer::Send(near(from), label),
            Transfer::Receive(to, label) => Transfer::Receive(near(to), label),
            Transfer::Flush => Transfer::Flush,
            Transfer::Atomic { .. } => unreachable!("the auto fabric offers no atomics"),
        }
    }
}

// SAFETY: every pointer and every completion comes from one of the two drivers, whose own calls of
// `poll`, `next_event` and `arm` happen only within those calls of this one.
unsafe impl Driver for AutoDriver {
    fn address(&self) -> Vec<u8> {
        join(self.sides.each_ref().map(|side| side.driver.address()))
    }

    fn connect(&mut self, address: &[u8]) -> Result<(Peer, Limits)> {
        let addresses = split(address)?;
        let mut through = |side: usize| {
            let connected = self.sides[side].driver.connect(addresses[side]);
            connected.map(|(peer, limits)| (Peer(tag(side, peer.0)), limits))
        };
        match through(LOCAL) {
            Err(refusal) if refusal.kind() == ErrorKind::Unavailable => {
                // Library buffers belong to the local side, so the network cannot map them.
                through(NETWORK).map(|(peer, limits)| (peer, Limits { mapped: false, ..limits }))
            }
            connected => connected,
        }
    }

    fn disconnect(&mut self, peer: Peer) {
        let (driver, peer) = self.route(peer);
        driver.disconnect(peer);
    }

    fn note_loss(&mut self) {
        self.sides.iter_mut().for_each(|side| side.driver.note_loss());
    }

    fn reserve(&mut self, peer: Peer, len: usize) -> Option<NonNull<u8>> {
        let (driver, peer) = self.route(peer);
        driver.reserve(peer, len)
    }

    fn commit(&mut self, peer: Peer, len: usize) {
        let (driver, peer) = self.route(peer);
        driver.commit(peer, len);
    }

    fn commit_before_more(&mut self, peer: Peer, len: usize) {
        let (driver, peer) = self.route(peer);
        driver.commit_before_more(peer, len);
    }

    fn poll(&mut self) {
        self.sides[LOCAL].driver.poll();
        if self.is_networks_turn() {
            self.poll_network();
        }
    }

    fn poll_for_event(&mut self) -> Option<Event> {
        if !self.is_networks_turn() {
            return self.sides[LOCAL].driver.poll_for_event();
        }
        self.poll_network();
        self.sides[LOCAL].driver.poll();
        self.event_of_either()
    }

    fn next_event(&mut self) -> Option<Event> {
        match self.network_polled {
            false => self.sides[LOCAL].driver.next_event(),
            true => self.event_of_either(),
        }
    }

    fn drain(&mut self) {
        self.sides.iter_mut().for_each(|side| side.driver.drain());
    }

    fn has_unsent(&self) -> bool {
        self.sides.iter().any(|side| side.driver.has_unsent())
    }

    fn has_unsent_to(&self, peer: Peer) -> bool {
        let (side, number) = untag(peer.0);
        self.sides[side].driver.has_unsent_to(Peer(number))
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.sides.iter().flat_map(|side| side.driver.descriptors()).collect()
    }

    fn arm(&mut self) -> Armed {
        self.pacer.poll_next();
        match self.sides.each_mut().map(|side| side.driver.arm()) {
            [Armed::NotNow, _] | [_, Armed::NotNow] => Armed::NotNow,
            [Armed::Sleep, Armed::Sleep] => Armed::Sleep,
            _ => Armed::Nap,
        }
    }

    fn map_heap(&mut self, peer: Peer, len: u64) -> Option<Arc<dyn Segment>> {
        let (driver, peer) = self.route(peer);
        driver.map_heap(peer, len)
    }

    fn wake(&mut self, peer: Peer) {
        let (driver, peer) = self.route(peer);
        driver.wake(peer);
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, remote: bool) -> Result<Registration> {
        let mut registrations = [None; 2];
        for side in [LOCAL, NETWORK] {
            let Side { driver, rma: true } = &mut self.sides[side] else { continue };
            // SAFETY: the caller's promise covers both registrations, which end together.
            let registered = unsafe { driver.register(memory, remote) };
            registrations[side] = Some(registered.inspect_err(|_| self.release(registrations))?);
        }
        Ok(Registration(self.registrations.insert(registrations) as u32))
    }

    fn deregister(&mut self, registration: Registration) {
        let registrations = self.registrations.remove(registration.0 as usize);
        self.release(registrations);
    }

    fn export_key(&mut self, registration: Registration) -> Result<Vec<u8>> {
        let registrations = self.registrations[registration.0 as usize];
        let mut key = |side: usize| match registrations[side] {
            Some(registration) => self.sides[side].driver.export_key(registration),
            None => Ok(Vec::new()),
        };
        Ok(join([key(LOCAL)?, key(NETWORK)?]))
    }

    fn import_key(&mut self, peer: Peer, key: &[u8]) -> Result<RemoteKey> {
        let side = untag(peer.0).0;
        let (driver, peer) = self.route(peer);
        driver.import_key(peer, split(key)?[side]).map(|key| RemoteKey(tag(side, key.0)))
    }

    fn release_key(&mut self, key: RemoteKey) {
        let (side, number) = untag(key.0);
        self.sides[side].driver.release_key(RemoteKey(number));
    }

    unsafe fn start(&mut self, peer: Peer, transfer: &Transfer, token: u64) -> Result<Posted> {
        let transfer = self.translate(untag(peer.0).0, transfer);
        let (driver, peer) = self.route(peer);
        // SAFETY: it is the caller's transfer under other numbers.
        unsafe { driver.start(peer, &transfer, token) }
    }
}
