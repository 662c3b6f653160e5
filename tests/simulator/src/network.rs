//! Everything that is under way between simulated contexts.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use transport_core::driver::{Far, Label, Local, Transfer};
use transport_core::roster::RosterListener;
use transport_core::{Endpoint, Process, Result, error};

use crate::Character;
use crate::heap::Heap;
use crate::roster::Note;

pub(crate) enum Arrival {
    Packet(Vec<u8>),
    Completed(u64, Result<()>),
}

/// A transfer, from its start to its completion.
#[derive(Clone, Copy)]
pub(crate) struct Started {
    pub(crate) from: Endpoint,
    pub(crate) to: Endpoint,
    pub(crate) transfer: Transfer,
    pub(crate) token: u64,
}

enum Flight {
    Packet {
        from: Endpoint,
        to: Endpoint,
        bytes: Vec<u8>,
    },
    Transfer(Started),
    /// A write that is complete at its origin, and not yet visible.
    Landing {
        from: Endpoint,
        to: Endpoint,
        far: Far,
        bytes: Vec<u8>,
    },
    Matched {
        send: Started,
        receive: Started,
    },
}

impl Flight {
    fn ends(&self) -> (Endpoint, Endpoint) {
        match *self {
            Flight::Packet { from, to, .. }
            | Flight::Landing { from, to, .. }
            | Flight::Transfer(Started { from, to, .. })
            | Flight::Matched { send: Started { from, to, .. }, .. } => (from, to),
        }
    }

    fn writes(&self) -> bool {
        use Transfer::{Atomic, Write};
        matches!(
            self,
            Flight::Landing { .. }
                | Flight::Transfer(Started { transfer: Write(..) | Atomic { .. }, .. })
        )
    }
}

pub(crate) struct Network {
    pub(crate) size: u32,
    pub(crate) character: Character,
    pub(crate) random: fastrand::Rng,
    pub(crate) listeners: BTreeMap<Process, Weak<dyn RosterListener>>,
    pub(crate) heaps: BTreeMap<Process, Arc<Heap>>,
    /// By number, which is also the key; `None` once deregistered.
    pub(crate) registrations: Vec<Option<NonNull<[u8]>>>,
    pub(crate) arrivals: BTreeMap<Endpoint, VecDeque<Arrival>>,
    /// Each with the order in which it began.
    flights: Vec<(u64, Flight)>,
    begun: u64,
    unmatched: Vec<Started>,
    notes: VecDeque<Note>,
    /// Pairs of a watcher and the process that it watches.
    watching: BTreeSet<(Process, Process)>,
    dead: BTreeSet<Process>,
    /// Pairs of contexts of which the first has disconnected or been dropped.
    cut: BTreeSet<(Endpoint, Endpoint)>,
}

// SAFETY: its pointers are to memory that the drivers' callers keep for it, on any thread.
unsafe impl Send for Network {}

fn bytes(local: Local) -> &'static mut [u8] {
    // SAFETY: the core leaves a transfer's memory to the fabric until it completes, and no
    // transfer is carried out after that or after its driver is dropped.
    unsafe { std::slice::from_raw_parts_mut(local.start.as_ptr(), local.len) }
}

impl Network {
    pub(crate) fn new(size: u32, character: Character, seed: u64) -> Self {
        Network {
            size,
            character,
            random: fastrand::Rng::with_seed(seed),
            listeners: BTreeMap::new(),
            heaps: BTreeMap::new(),
            registrations: Vec::new(),
            arrivals: BTreeMap::new(),
            flights: Vec::new(),
            begun: 0,
            unmatched: Vec::new(),
            notes: VecDeque::new(),
            watching: BTreeSet::new(),
            dead: BTreeSet::new(),
            cut: BTreeSet::new(),
        }
    }

    pub(crate) fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(0..100) < percent
    }

    pub(crate) fn listener(&self, process: Process) -> Option<Arc<dyn RosterListener>> {
        self.listeners.get(&process).filter(|_| !self.dead.contains(&process))?.upgrade()
    }

    /// Takes a note, and returns those to deliver at once.
    pub(crate) fn post_note(&mut self, note: Note) -> Vec<Note> {
        let (from, to) = (note.from, note.to);
        if self.dead.contains(&from) {
            return Vec::new();
        }
        let new = self.watching.insert((from, to));
        if !self.dead.contains(&to) {
            self.watching.insert((to, from));
            self.notes.push_back(note);
        } else if new {
            self.notes.push_back(Note { from: to, to: from, bytes: None });
        }
        if self.character.slow_notes { Vec::new() } else { self.notes.drain(..).collect() }
    }

    pub(crate) fn notes_due(&mut self) -> Vec<Note> {
        let count = self.notes.len().min(usize::from(self.chance(20)) * (1 + self.notes.len() / 8));
        self.notes.drain(..count).collect()
    }

    pub(crate) fn kill(&mut self, process: Process) {
        self.dead.insert(process);
        let watchers = self.watching.iter().filter(|(_, watched)| *watched == process);
        self.notes.extend(watchers.map(|&(to, from)| Note { from, to, bytes: None }));
    }

    pub(crate) fn inject(&mut self, to: Endpoint, packet: &[u8]) {
        self.arrive(to, Arrival::Packet(packet.to_vec()));
    }

    fn arrive(&mut self, at: Endpoint, arrival: Arrival) {
        if let Some(arrivals) = self.arrivals.get_mut(&at) {
            arrivals.push_back(arrival);
        }
    }

    fn launch(&mut self, flight: Flight) {
        self.begun += 1;
        self.flights.push((self.begun, flight));
    }

    pub(crate) fn send(&mut self, from: Endpoint, to: Endpoint, mut bytes: Vec<u8>) {
        if self.chance(self.character.damage_percent) {
            // Lengths and kinds lie near the start.
            let reach = if self.random.bool() { bytes.len().min(80) } else { bytes.len() };
            bytes[self.random.usize(..reach)] ^= 1 << self.random.u8(0..8);
        }
        self.launch(Flight::Packet { from, to, bytes });
    }

    pub(crate) fn start(&mut self, started: Started) {
        // Receives match by label alone, as on fabrics that cannot filter by source.
        let key = |started: &Started| -> Option<(bool, Endpoint, Label)> {
            match started.transfer {
                Transfer::Send(_, label) => Some((true, started.to, label)),
                Transfer::Receive(_, label) => Some((false, started.from, label)),
                _ => None,
            }
        };
        let Some((sends, receiver, label)) = key(&started) else {
            return self.launch(Flight::Transfer(started));
        };
        match self.unmatched.iter().position(|other| key(other) == Some((!sends, receiver, label)))
        {
            None => self.unmatched.push(started),
            Some(other) => {
                let other = self.unmatched.remove(other);
                let (send, receive) = if sends { (started, other) } else { (other, started) };
                self.launch(Flight::Matched { send, receive });
            }
        }
    }

    /// Fails what `from` has under way towards `to`. Some of it is never reported.
    pub(crate) fn disconnect(&mut self, from: Endpoint, to: Endpoint) {
        self.cut.insert((from, to));
        let mut cancelled: Vec<_> =
            self.unmatched.extract_if(.., |s| (s.from, s.to) == (from, to)).collect();
        for (_, flight) in &self.flights {
            match flight {
                Flight::Transfer(started) => cancelled.push(*started),
                Flight::Matched { send, receive } => cancelled.extend([*send, *receive]),
                _ => {}
            }
        }
        for started in
            cancelled.into_iter().filter(|started| (started.from, started.to) == (from, to))
        {
            if self.chance(70) {
                self.arrive(
                    from,
                    Arrival::Completed(started.token, Err(error!(Cancelled, "disconnected"))),
                );
            }
        }
    }

    fn is_open(&self, (from, to): (Endpoint, Endpoint)) -> bool {
        let alive =
            |end: Endpoint| !self.dead.contains(&end.process()) && self.arrivals.contains_key(&end);
        alive(from)
            && alive(to)
            && !self.cut.contains(&(from, to))
            && !self.cut.contains(&(to, from))
    }

    fn far(&self, far: Far, len: usize) -> &'static mut [u8] {
        let memory =
            self.registrations[far.key.0 as usize].expect("an access outlived its registration");
        &mut bytes(Local { start: memory.cast(), len: memory.len(), registration: None })
            [far.offset as usize..][..len]
    }

    /// Lets one thing happen. False if nothing is under way.
    pub(crate) fn step(&mut self) -> bool {
        if self.flights.is_empty() {
            return false;
        }
        let index = self.random.usize(..self.flights.len());
        let (order, flight) = &self.flights[index];
        if !self.is_open(flight.ends()) {
            self.flights.swap_remove(index);
            return true;
        }
        let is_flush =
            matches!(flight, Flight::Transfer(Started { transfer: Transfer::Flush, .. }));
        let precedes = |(earlier, other): &(u64, Flight)| {
            earlier < order && other.writes() && other.ends() == flight.ends()
        };
        if is_flush && self.flights.iter().any(precedes) {
            return true;
        }
        match self.flights.swap_remove(index) {
            (_, Flight::Packet { to, bytes, .. }) => self.arrive(to, Arrival::Packet(bytes)),
            (_, Flight::Landing { far, bytes, .. }) => {
                self.far(far, bytes.len()).copy_from_slice(&bytes)
            }
            (order, Flight::Transfer(started)) => self.carry_out(order, started),
            (_, Flight::Matched { send, receive }) => {
                assert_eq!(send.from, receive.to, "a receive matched another peer's send");
                if let (Transfer::Send(from, _), Transfer::Receive(to, _)) =
                    (send.transfer, receive.transfer)
                {
                    bytes(to).copy_from_slice(bytes(from));
                }
                self.arrive(send.from, Arrival::Completed(send.token, Ok(())));
                self.arrive(receive.from, Arrival::Completed(receive.token, Ok(())));
            }
        }
        true
    }

    fn carry_out(&mut self, order: u64, Started { from, to, transfer, token }: Started) {
        match transfer {
            Transfer::Write(local, far) => {
                self.flights
                    .push((order, Flight::Landing { from, to, far, bytes: bytes(local).to_vec() }));
            }
            Transfer::Read(local, far) => bytes(local).copy_from_slice(self.far(far, local.len)),
            Transfer::Atomic { operands, results, target, .. } => {
                assert!(operands.len / 8 <= self.character.max_atomics);
                let words = self.far(target, operands.len);
                if let Some(results) = results {
                    bytes(results).copy_from_slice(words);
                }
                for (word, operand) in
                    words.as_chunks_mut().0.iter_mut().zip(bytes(operands).as_chunks().0)
                {
                    *word = u64::from_ne_bytes(*word)
                        .wrapping_add(u64::from_ne_bytes(*operand))
                        .to_ne_bytes();
                }
            }
            Transfer::Flush | Transfer::Send(..) | Transfer::Receive(..) => {}
        }
        self.arrive(from, Arrival::Completed(token, Ok(())));
    }
}
