//! The simulated fabric, as the core sees it.

use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use transport_core::driver::{
    Driver, Event, Fabric, FabricInfo, Limits, Peer, Posted, Registration, RemoteKey, Segment,
    Transfer,
};
use transport_core::{AtomicOp, AtomicType, Endpoint, Process, Result, error};

use crate::heap::{HEAP_BYTES, Heap, Part};
use crate::network::{Arrival, Started};
use crate::{Character, World};

pub(crate) struct SimulatedFabric {
    world: World,
    process: Process,
    character: Character,
    heap: Option<Arc<Heap>>,
    allocated: AtomicUsize,
}

impl SimulatedFabric {
    pub(crate) fn new(world: World, rank: u32) -> Self {
        let (process, character) = (Process::member(rank), world.0.lock().character);
        let heap = character.limits.mapped.then(Heap::new);
        world.0.lock().heaps.extend(heap.clone().map(|heap| (process, heap)));
        SimulatedFabric { world, process, character, heap, allocated: 0.into() }
    }
}

// SAFETY: its drivers map the heaps that its segments lie in.
unsafe impl Fabric for SimulatedFabric {
    fn info(&self) -> FabricInfo {
        FabricInfo {
            backend: "simulator".into(),
            limits: self.character.limits,
            ..FabricInfo::default()
        }
    }

    fn open(&self, context: u16) -> Result<Box<dyn Driver>> {
        let endpoint = self.process.context(context);
        self.world.0.lock().arrivals.insert(endpoint, VecDeque::new());
        let (peers, reserved, gathered, packet) = Default::default();
        let (world, character) = (self.world.clone(), self.character);
        Ok(Box::new(SimulatedDriver {
            world,
            character,
            endpoint,
            peers,
            reserved,
            gathered,
            packet,
        }))
    }

    fn allocate(&self, len: usize) -> Result<Option<Box<dyn Segment>>> {
        let Some(heap) = self.heap.clone() else { return Ok(None) };
        let start = self.allocated.fetch_add(len, Ordering::Relaxed);
        Ok(Some(Box::new(Part(heap, start..start + len))))
    }

    fn max_atomic_count(&self, element: AtomicType, op: AtomicOp) -> usize {
        if (element, op) == (AtomicType::U64, AtomicOp::Add) {
            self.character.max_atomics
        } else {
            0
        }
    }
}

struct SimulatedDriver {
    world: World,
    character: Character,
    endpoint: Endpoint,
    /// `None` once disconnected.
    peers: Vec<Option<Endpoint>>,
    reserved: BTreeMap<u32, Vec<u8>>,
    gathered: VecDeque<Arrival>,
    /// The packet that is lent out.
    packet: Vec<u8>,
}

impl SimulatedDriver {
    fn peer(&self, peer: Peer) -> Endpoint {
        self.peers[peer.0 as usize].expect("a peer was used after it was disconnected")
    }
}

// SAFETY: reserved room and the lent packet are vectors that last as long as the contract says, and
// the network carries out no transfer after its completion or the drop of its driver.
unsafe impl Driver for SimulatedDriver {
    fn address(&self) -> Vec<u8> {
        self.endpoint.to_bits().to_ne_bytes().to_vec()
    }

    fn connect(&mut self, address: &[u8]) -> Result<(Peer, Limits)> {
        let bits = address.try_into().map_err(|_| error!(Invalid, "not a simulated address"))?;
        self.peers.push(Some(Endpoint::from_bits(u64::from_ne_bytes(bits))));
        Ok((Peer(self.peers.len() as u32 - 1), self.character.limits))
    }

    fn disconnect(&mut self, peer: Peer) {
        self.world.0.lock().disconnect(self.endpoint, self.peer(peer));
        self.reserved.remove(&peer.0);
        self.peers[peer.0 as usize] = None;
    }

    fn reserve(&mut self, peer: Peer, len: usize) -> Option<NonNull<u8>> {
        assert!(len <= self.character.limits.max_packet, "a packet is over the limit");
        assert!(!self.reserved.contains_key(&peer.0), "two packets are reserved for one peer");
        if self.world.0.lock().chance(self.character.retry_percent) {
            return None;
        }
        NonNull::new(self.reserved.entry(peer.0).or_insert(vec![0xEE; len]).as_mut_ptr())
    }

    fn commit(&mut self, peer: Peer, len: usize) {
        let packet = self.reserved.remove(&peer.0).expect("nothing is reserved")[..len].to_vec();
        self.world.0.lock().send(self.endpoint, self.peer(peer), packet);
    }

    fn poll(&mut self) {
        self.gathered
            .extend(self.world.0.lock().arrivals.entry(self.endpoint).or_default().drain(..));
    }

    fn next_event(&mut self) -> Option<Event> {
        self.packet.fill(0xDD);
        Some(match self.gathered.pop_front()? {
            Arrival::Completed(token, result) => Event::Completed(token, result),
            Arrival::Packet(packet) => {
                self.packet = packet;
                Event::Packet(NonNull::from(&self.packet[..]))
            }
        })
    }

    fn map_heap(&mut self, peer: Peer, _len: u64) -> Option<Arc<dyn Segment>> {
        let heap = self.world.0.lock().heaps.get(&self.peer(peer).process())?.clone();
        Some(Arc::new(Part(heap, 0..HEAP_BYTES)))
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, _remote: bool) -> Result<Registration> {
        let registrations = &mut self.world.0.lock().registrations;
        registrations.push(Some(memory));
        Ok(Registration(registrations.len() as u32 - 1))
    }

    fn deregister(&mut self, registration: Registration) {
        self.world.0.lock().registrations[registration.0 as usize]
            .take()
            .expect("deregistered twice");
    }

    fn export_key(&mut self, registration: Registration) -> Result<Vec<u8>> {
        Ok(registration.0.to_ne_bytes().to_vec())
    }

    fn import_key(&mut self, _: Peer, key: &[u8]) -> Result<RemoteKey> {
        key.try_into()
            .map(|key| RemoteKey(u32::from_ne_bytes(key)))
            .map_err(|_| error!(Invalid, "not a key"))
    }

    unsafe fn start(&mut self, peer: Peer, transfer: &Transfer, token: u64) -> Result<Posted> {
        use Transfer::{Read, Receive, Send, Write};
        let limits = self.character.limits;
        let offered =
            if matches!(transfer, Send(..) | Receive(..)) { limits.bulk } else { limits.rma };
        if !offered {
            return Err(error!(Unsupported, "the simulated fabric lacks {transfer:?}"));
        }
        if let Write(local, _) | Read(local, _) | Send(local, _) | Receive(local, _) = transfer {
            assert!(
                (1..=limits.max_transfer).contains(&local.len),
                "a transfer is empty or over the limit"
            );
        }
        let mut network = self.world.0.lock();
        if network.chance(self.character.retry_percent) {
            return Ok(Posted::Retry);
        }
        network.start(Started {
            from: self.endpoint,
            to: self.peer(peer),
            transfer: *transfer,
            token,
        });
        Ok(Posted::Pending)
    }
}

impl Drop for SimulatedDriver {
    fn drop(&mut self) {
        self.world.0.lock().arrivals.remove(&self.endpoint);
    }
}
