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
use transport_core::{AtomicOp, Error, Result, error};

use crate::call;
use crate::fabric::MpiFabric;
use crate::gate::Gate;
use crate::packets::{Inbox, PacketBuffer};
use crate::transfers::{Envelope, InFlight, Target, has_ended};

/// The most packets to one peer that MPI has not finished sending.
const UNSENT_PER_PEER: u32 = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Address {
    job_id: u128,
    rank: c_int,
    context: u16,
}

struct Link {
    rank: c_int,
    context: u16,
    /// The first bulk tags towards the peer and from it.
    bulk_tags: Option<(c_int, c_int)>,
    reserved: Option<PacketBuffer>,
    unsent: u32,
    /// Window operations whose requests have not ended.
    accesses: u32,
    failed: bool,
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
    /// The address of each registration that is attached to the window.
    registrations: Slab<Option<usize>>,
    keys: Slab<(Peer, MPI_Aint)>,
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
            self.inbox.poll(|packet| self.events.push_back(Event::Packet(packet)))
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

impl Link {
    #[cold]
    fn fail(&mut self, peer: Peer, error: Error) -> Option<Event> {
        (!std::mem::replace(&mut self.failed, true)).then_some(Event::PeerFailed(peer, error))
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
        let link = Link {
            rank,
            context,
            bulk_tags,
            reserved: None,
            unsent: 0,
            accesses: 0,
            failed: false,
        };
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
        let link = &mut self.links[peer.0 as usize];
        let buffer = link.reserved.take().expect("a reserved packet");
        let communicator = self.fabric.packets.0;
        let envelope = Envelope { communicator, rank: link.rank, tag: link.context.into() };
        let packet = Local { start: buffer.start(), len, registration: None };
        // SAFETY: the pass is held, and the buffer stays with its request.
        match self.gate.enter().and_then(|_pass| unsafe { envelope.send(packet) }) {
            Ok(request) => {
                link.unsent += 1;
                self.in_flight.push(request, Work { peer: Some(peer), kind: Kind::Packet(buffer) });
            }
            Err(error) => self.events.extend(link.fail(peer, error)),
        }
    }

    fn poll(&mut self) {
        if let Err(error) = self.try_poll() {
            for (index, link) in &mut self.links {
                self.events.extend(link.fail(Peer(index as u32), error.clone()));
            }
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn has_unsent(&self) -> bool {
        let unsent = |work: &Work| work.peer.is_some() && matches!(work.kind, Kind::Packet(_));
        self.in_flight.notes().iter().any(unsent)
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, remote: bool) -> Result<Registration> {
        let mut attached = None;
        if let Some(window) = self.fabric.window.as_ref().filter(|_| remote) {
            let _pass = self.gate.enter()?;
            // SAFETY: the pass is held, and the caller keeps the memory until `deregister`.
            unsafe { window.attach(memory)? };
            attached = Some(memory.as_ptr().addr());
        }
        Ok(Registration(self.registrations.insert(attached) as u32))
    }

    fn deregister(&mut self, registration: Registration) {
        if let Some(Some(address)) = self.registrations.try_remove(registration.0 as usize)
            && let Some(window) = &self.fabric.window
            && let Ok(_pass) = self.gate.enter()
        {
            // SAFETY: the pass is held.
            unsafe { window.detach(address) };
        }
    }

    fn export_key(&mut self, registration: Registration) -> Result<Vec<u8>> {
        let address = self.registrations.get(registration.0 as usize).copied().flatten();
        let address = address.ok_or_else(|| error!(Invalid, "this memory is in no window"))?;
        Ok((address as MPI_Aint).to_le_bytes().into())
    }

    fn import_key(&mut self, peer: Peer, key: &[u8]) -> Result<RemoteKey> {
        let key = key.try_into().map_err(|_| error!(BadHandle, "this is no MPI window address"))?;
        Ok(RemoteKey(self.keys.insert((peer, MPI_Aint::from_le_bytes(key))) as u32))
    }

    fn release_key(&mut self, key: RemoteKey) {
        self.keys.try_remove(key.0 as usize);
    }

    unsafe fn start(&mut self, peer: Peer, transfer: &Transfer, token: u64) -> Result<Posted> {
        let _pass = self.gate.enter()?;
        let link = &mut self.links[peer.0 as usize];
        let (rank, communicator) = (link.rank, self.fabric.bulk.0);
        let lacking = || error!(Unsupported, "MPI cannot carry {transfer:?} to this peer");
        let tags = || link.bulk_tags.ok_or_else(lacking);
        let envelope = |first: c_int, label: Label| Envelope {
            communicator,
            rank,
            tag: first + c_int::from(label.slot),
        };
        let window = || self.fabric.window.as_ref().map(|w| w.handle.0).ok_or_else(lacking);
        let target = |far: Far| {
            let address = self.keys[far.key.0 as usize].1 + far.offset as MPI_Aint;
            window().map(|window| Target { window, rank, address })
        };
        // SAFETY: the pass is held, and the caller vouches for the memory at both ends.
        unsafe {
            let (mut request, kind) = match *transfer {
                Transfer::Send(from, label) => {
                    (envelope(tags()?.0, label).send(from)?, Kind::Send(token))
                }
                Transfer::Receive(to, label) => {
                    (envelope(tags()?.1, label).receive(to)?, Kind::Receive(token))
                }
                Transfer::Write(from, far) => (target(far)?.write(from)?, Kind::Access(token)),
                Transfer::Read(to, far) => (target(far)?.read(to)?, Kind::Access(token)),
                Transfer::Atomic {
                    element,
                    op: AtomicOp::Add,
                    operands,
                    results,
                    target: far,
                    ..
                } => (target(far)?.add(element, operands, results)?, Kind::Access(token)),
                Transfer::Atomic { .. } => return Err(lacking()),
                // MPI's flush blocks, but has nothing to wait for once the requests have ended.
                Transfer::Flush if link.accesses > 0 => return Ok(Posted::Retry),
                Transfer::Flush => {
                    return call!(MPI_Win_flush(rank, window()?)).map(|()| Posted::Done);
                }
            };
            if let Kind::Access(_) = kind {
                if has_ended(&mut request)? {
                    return Ok(Posted::Done);
                }
                link.accesses += 1;
            }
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
