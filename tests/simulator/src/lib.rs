//! A seeded, deterministic fabric on which a whole job runs in one thread.
//!
//! It delays and reorders whatever a fabric may, answers "retry", has tight limits, and kills
//! ranks. It panics when the core breaks the driver contract, for instance by letting an access
//! reach memory that is no longer registered.

mod driver;
mod heap;
mod network;
mod roster;

use std::sync::Arc;
use std::time::Duration;

use network::Network;
use parking_lot::Mutex;
use transport_core::driver::{Limits, MIN_PACKET};
use transport_core::{Capabilities, Context, Job, Process, Transport};

/// What the simulated fabric can do, and how badly it behaves.
#[derive(Clone, Copy, Debug)]
pub struct Character {
    /// Its limits towards every peer.
    pub limits: Limits,
    /// The most elements in one of its atomic operations, which add to `u64`s only.
    pub max_atomics: usize,
    /// How often, out of 100, it answers "retry".
    pub retry_percent: u8,
    /// How often, out of 100, it damages a packet, which no real fabric may.
    pub damage_percent: u8,
    /// Whether notes on the side channel take time.
    pub slow_notes: bool,
}

impl Character {
    /// A fabric with packets alone, which only delays and reorders.
    pub const PLAIN: Self = Character {
        limits: Limits::packets(MIN_PACKET),
        max_atomics: 0,
        retry_percent: 0,
        damage_percent: 0,
        slow_notes: false,
    };

    /// Any mix of abilities and limits.
    pub fn from_seed(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let max_packet = MIN_PACKET << random.u32(0..4);
        let limits = Limits {
            max_packet,
            stream_packet: random.usize(MIN_PACKET..=max_packet),
            max_pushed: [0, 16 << 10, 512 << 10][random.usize(0..3)],
            min_piece: random.usize(MIN_PACKET..=max_packet),
            coalesce: random.bool(),
            durable: false,
            mapped: random.u8(0..3) == 0,
            rma: random.bool(),
            lingering_rma: false,
            mapped_keys: false,
            bulk: random.bool(),
            early_bulk: [0, 2, 32][random.usize(0..3)],
            max_transfer: [4096, 1 << 30][random.usize(0..2)],
        };
        let max_atomics = if limits.rma { random.usize(0..3) } else { 0 };
        let (retry_percent, slow_notes) = ([0, 10, 60][random.usize(0..3)], random.bool());
        Character { limits, max_atomics, retry_percent, damage_percent: 0, slow_notes }
    }
}

/// One simulated job.
#[derive(Clone)]
pub struct World(Arc<Mutex<Network>>);

impl World {
    /// A job of `size` ranks, none of which has started.
    pub fn new(size: u32, character: Character, seed: u64) -> Self {
        World(Arc::new(Mutex::new(Network::new(size, character, seed))))
    }

    /// Starts a rank, and opens its contexts. They close without waiting, since no one else would
    /// run meanwhile.
    pub fn start(&self, rank: u32, contexts: usize) -> Vec<Context> {
        let fabric = Box::new(driver::SimulatedFabric::new(self.clone(), rank));
        let job =
            Job::new(fabric, Box::new(roster::SimulatedRoster::new(self.clone(), rank))).unwrap();
        let open = |_| {
            let mut context = job.context(Capabilities::empty()).unwrap();
            context.set_timeout(Some(Duration::ZERO));
            context
        };
        (0..contexts).map(open).collect()
    }

    /// Lets up to `steps` of the things that are under way happen, in a random order.
    pub fn step(&self, steps: usize) {
        let mut network = self.0.lock();
        (0..steps).take_while(|_| network.step()).count();
        let notes = network.notes_due();
        drop(network);
        roster::deliver(self, notes);
    }

    /// Kills a rank: nothing more comes from it or reaches it. Stop advancing its contexts.
    pub fn kill(&self, rank: u32) {
        self.0.lock().kill(Process::member(rank));
    }

    /// Has rank `to` hear these bytes from rank `from` on the side channel.
    pub fn inject_note(&self, from: u32, to: u32, note: &[u8]) {
        let [from, to] = [from, to].map(Process::member);
        roster::deliver(self, vec![roster::Note { from, to, bytes: Some(note.to_vec()) }]);
    }

    /// Has a context receive these bytes as a packet.
    pub fn inject(&self, rank: u32, context: u16, packet: &[u8]) {
        self.0.lock().inject(Process::member(rank).context(context), packet);
    }
}
