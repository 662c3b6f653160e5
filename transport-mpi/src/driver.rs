//! One context's driver.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};
use mpi::ffi::{self, MPI_Aint};
use slab::Slab;
use transport_core::driver::{
    Driver, Event, Far, Label, Limits, Local, Peer, Posted, Registration, RemoteKey, Transfer,
};
use transport_core::{AtomicOp, Result, error};

use crate::fabric::MpiFabric;
use crate::gate::Gate;
use crate::link::Link;
use crate::memory::Place;
use crate::packets::{Inbox, PacketBuffer};
use crate::transfers::{Envelope, InFlight, Target, unless_ended};

/// The most packets to one peer that MPI has not finished sending.
const UNSENT_PER_PEER: u32 = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Address {
    job_id: u128,
    rank: c_int,
    context: u16,
}

/// What a request is for.
struct Work {
    /// `None` once the peer is disconnected, since its number may be reused.
    peer: Option<Peer>,
    kind: Kind,
}

enum Kind {
    Packet(PacketBuffer),
    Send(u64),
    Receive(u64),
    Access(u64),
}

pub(crate) struct MpiDriver {
    gate: Gate,
    fabric: MpiFabric,
    context: u16,
    links: Slab<Link>,
    inbox: Inbox,
    in_flight: InFlight<Work>,
    spare: Vec<PacketBuffer>,
    events: VecDeque<Event>,
    /// The place of each registration that is in a window.
    registrations: Slab<Option<Place>>,
    keys: Slab<(Peer, Place)>,
}

// SAFETY: the driver owns what its pointers lead to, and its gate admits only threads that may
// call MPI.
unsafe impl Send for MpiDriver {}

impl MpiDriver {
    pub fn open(fabric: MpiFabric, context: u16) -> Result<Self> {
        let mut driver = MpiDriver {
            gate: Gate::new(fabric.threads),
            fabric,
            context,
            links: Slab::new(),
            inbox: Inbox::default(),
            in_flight: InFlight::new(),
            spare: Vec::new(),
            events: VecDeque::new(),
            registrations: Slab::new(),
            keys: Slab::new(),
        };
        let (packets, len) = (driver.fabric.packets.0, driver.fabric.info.limits.max_packet);
        let pass = driver.gate.enter()?;
        // SAFETY: the pass is held, and the communicator lives until MPI ends.
        unsafe { driver.inbox.open(packets, context.into(), len)? };
        drop(pass);
        Ok(driver)
    }

    #[inline]
    fn try_poll(&mut self) -> Result<()> {
        let _pass = self.gate.enter()?;
        let Self { links, events, spare, .. } = self;
        let ended = |work: Work, result: Result<()>| {
            let link = work.peer.map(|peer| (peer, &mut links[peer.0 as usize]));
            match work.kind {
                Kind::Packet(buffer) => {
                    spare.push(buffer);
                    if let Some((peer, link)) = link {
                        link.unsent -= 1;
                        events.extend(result.err().and_then(|error| link.fail(peer, error)));
                    }
                }
                Kind::Receive(token) if link.is_none() => {
                    let cancelled = error!(Cancelled, "the sender was disconnected");
                    events.push_back(Event::Completed(token, Err(cancelled)));
                }
                Kind::Send(token) | Kind::Receive(token) => {
                    events.push_back(Event::Completed(token, result));
                }
                Kind::Access(token) => {
                    if let Some((_, link)) = link {
                        link.accesses -= 1;
                    }
                    events.push_back(Event::Completed(token, result));
                }
            }
        };
        // SAFETY: the pass is held.
        unsafe {
            self.in_flight.reap(ended);
            self.inbox.poll()
        }
    }

    /// Cancels the receives from the peers that `matches`, and detaches their work from them.
    fn abandon(&mut self, matches: impl Fn(Peer) -> bool) {
        let pass = self.gate.enter();
        for (request, work) in self.in_flight.iter_mut() {
            let abandoned = work.peer.take_if(|peer| matches(*peer)).is_some();
            if abandoned && pass.is_ok() && matches!(work.kind, Kind::Receive(_)) {
                // SAFETY: the request is live, and the pass is held.
                unsafe { ffi::MPI_Cancel(request) };
            }
        }
    }
}

// SAFETY: a packet's buffer is not posted again before the next poll, and a transfer is reported
// only when its request has ended.
unsafe impl Driver for MpiDriver {
    fn address(&self) -> Vec<u8> {
        let MpiFabric { job_id, rank, .. } = self.fabric;
        bytemuck::bytes_of(&Address { job_id, rank, context: self.context }).to_vec()
    }

    fn connect(&mut self, address: &[u8]) -> Result<(Peer, Limits)> {
        let fabric = &self.fabric;
        let Address { rank, context, .. } = bytemuck::try_pod_read_unaligned(address)
            .ok()
            .filter(|&Address { job_id, rank, .. }| {
                job_id == fabric.job_id && (0..fabric.size).contains(&rank)
            })
            .ok_or_else(|| error!(Invalid, "this is not the address of a rank of this MPI job"))?;
        let bulk_tags = fabric
            .first_bulk_tag(self.context, context)
            .zip(fabric.first_bulk_tag(context, self.context));
        let link = Link { rank, context, bulk_tags, ..Link::default() };
        let limits = Limits { bulk: bulk_tags.is_some(), ..fabric.info.limits };
        Ok((Peer(self.links.insert(link) as u32), limits))
    }

    fn disconnect(&mut self, peer: Peer) {
        self.abandon(|other| other == peer);
        self.keys.retain(|_, (owner, _)| *owner != peer);
        self.links.try_remove(peer.0 as usize);
    }

    fn reserve(&mut self, peer: Peer, _: usize) -> Option<NonNull<u8>> {
        let link = &mut self.links[peer.0 as usize];
        if link.unsent == UNSENT_PER_PEER {
            return None;
        }
        let new = || PacketBuffer::new(self.fabric.info.limits.max_packet);
        Some(link.reserved.get_or_insert_with(|| self.spare.pop().unwrap_or_else(new)).start())
    }

    fn commit(&mut self, peer: Peer, len: usize) {
        assert!(len <= self.fabric.info.limits.max_packet, "a packet is over the limit");
        let link = &mut self.links[peer.0 as usize];
        let buffer = link.reserved.take().expect("a reserved packet");
        let communicator = self.fabric.packets.0;
        let envelope = Envelope { communicator, rank: link.rank, tag: link.context.into() };
        let packet = Local { start: buffer.start(), len, registration: None };
        // SAFETY: the pass is held, and the buffer stays with its request.
        match self.gate.enter().and_then(|_pass| unsafe { unless_ended(envelope.send(packet)?) }) {
            Ok(None) => self.spare.push(buffer),
            Ok(Some(request)) => {
                link.unsent += 1;
                self.in_flight.push(request, Work { peer: Some(peer), kind: Kind::Packet(buffer) });
            }
            Err(error) => self.events.extend(link.fail(peer, error)),
        }
    }

    #[inline]
    fn poll(&mut self) {
        if let Err(error) = self.try_poll() {
            for (index, link) in &mut self.links {
                self.events.extend(link.fail(Peer(index as u32), error.clone()));
            }
        }
    }

    #[inline]
    fn next_event(&mut self) -> Option<Event> {
        if self.events.is_empty() {
            return self.inbox.next_packet().map(Event::Packet);
        }
        self.events.pop_front()
    }

    fn has_unsent(&self) -> bool {
        let unsent = |work: &Work| work.peer.is_some() && matches!(work.kind, Kind::Packet(_));
        self.in_flight.notes().iter().any(unsent)
    }

    fn has_unsent_to(&self, peer: Peer) -> bool {
        self.links[peer.0 as usize].unsent > 0
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, remote: bool) -> Result<Registration> {
        let mut place = None;
        if let Some(windows) = self.fabric.windows.as_ref().filter(|_| remote) {
            let _pass = self.gate.enter()?;
            // SAFETY: the pass is held, and the caller keeps the memory until `deregister`.
            place = Some(unsafe { windows.expose(memory)? });
        }
        Ok(Registration(self.registrations.insert(place) as u32))
    }

    fn deregister(&mut self, registration: Registration) {
        if let Some(Some(place)) = self.registrations.try_remove(registration.0 as usize)
            && let Some(windows) = &self.fabric.windows
            && let Ok(_pass) = self.gate.enter()
        {
            // SAFETY: the pass is held.
            unsafe { windows.conceal(place) };
        }
    }

    fn export_key(&mut self, registration: Registration) -> Result<Vec<u8>> {
        let place = self.registrations.get(registration.0 as usize).copied().flatten();
        let place = place.ok_or_else(|| error!(Invalid, "this memory is in no window"))?;
        Ok(bytemuck::bytes_of(&place).into())
    }

    fn import_key(&mut self, peer: Peer, key: &[u8]) -> Result<RemoteKey> {
        let place = bytemuck::try_pod_read_unaligned::<Place>(key).ok();
        let place = place.filter(|place| usize::from(place.window) < self.fabric.windows().len());
        let place = place.ok_or_else(|| error!(BadHandle, "this is no place in an MPI window"))?;
        Ok(RemoteKey(self.keys.insert((peer, place)) as u32))
    }

    fn map_key(&mut self, key: RemoteKey) -> Option<NonNull<u8>> {
        let ((peer, place), _pass) = (self.keys[key.0 as usize], self.gate.enter().ok()?);
        // SAFETY: the pass is held.
        unsafe { self.fabric.windows.as_ref()?.map(self.links[peer.0 as usize].rank, place) }
    }

    fn release_key(&mut self, key: RemoteKey) {
        self.keys.try_remove(key.0 as usize);
    }

    unsafe fn start(&mut self, peer: Peer, transfer: &Transfer, token: u64) -> Result<Posted> {
        let _pass = self.gate.enter()?;
        let link = &mut self.links[peer.0 as usize];
        let (rank, communicator) = (link.rank, self.fabric.bulk.0);
        let lacking = || error!(Unsupported, "MPI cannot carry {transfer:?} to this peer");
        let envelope = |first: Option<c_int>, label: Label| -> Result<_> {
            let tag = first.ok_or_else(lacking)? + c_int::from(label.slot);
            Ok(Envelope { communicator, rank, tag })
        };
        let ((outward, inward), windows) = (link.bulk_tags.unzip(), self.fabric.windows());
        let mut target = |far: Far, writes: bool| {
            let Place { address, window, .. } = self.keys[far.key.0 as usize].1;
            link.unflushed |= u8::from(writes) << window;
            let window = windows[usize::from(window)].0;
            Target { window, rank, address: address + far.offset as MPI_Aint }
        };
        // SAFETY: the pass is held, and the caller vouches for the memory at both ends.
        unsafe {
            let (request, kind) = match *transfer {
                Transfer::Send(from, label) => {
                    (envelope(outward, label)?.send(from)?, Kind::Send(token))
                }
                Transfer::Receive(to, label) => {
                    (envelope(inward, label)?.receive(to)?, Kind::Receive(token))
                }
                Transfer::Write(from, far) => (target(far, true).write(from)?, Kind::Access(token)),
                Transfer::Read(to, far) => (target(far, false).read(to)?, Kind::Access(token)),
                Transfer::Atomic {
                    element,
                    op: AtomicOp::Add,
                    operands,
                    results,
                    target: far,
                    ..
                } => (target(far, true).add(element, operands, results)?, Kind::Access(token)),
                Transfer::Atomic { .. } => return Err(lacking()),
                Transfer::Flush => return link.flush(windows),
            };
            let Some(request) = unless_ended(request)? else { return Ok(Posted::Done) };
            link.accesses += u32::from(matches!(kind, Kind::Access(_)));
            self.in_flight.push(request, Work { peer: Some(peer), kind });
        }
        Ok(Posted::Pending)
    }
}

impl Drop for MpiDriver {
    fn drop(&mut self) {
        self.abandon(|_| true);
        let registrations: Vec<_> = self.registrations.iter().map(|(index, _)| index).collect();
        registrations.into_iter().for_each(|index| self.deregister(Registration(index as u32)));
        if let Ok(_pass) = self.gate.enter() {
            // SAFETY: the pass is held.
            unsafe {
                self.inbox.close();
                self.in_flight.reap(|_, _| {});
            }
        }
    }
}
