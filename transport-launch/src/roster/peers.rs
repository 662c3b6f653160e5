//! The processes that this one has spoken to, and the numbers of its guests.

use rustc_hash::{FxHashMap, FxHashSet};
use transport_core::Process;
use transport_core::roster::Departure;

use super::link::Token;

#[derive(Default)]
pub(super) struct Peer {
    /// Its open links: two if both sides dialled at once. Each side sends on its own first.
    pub(super) links: Vec<Token>,
    /// Notes that wait for the first link.
    pub(super) waiting: Vec<Vec<u8>>,
    /// Whether our dial is under way. Notes may already lie behind its welcome.
    pub(super) dialling: bool,
    /// How many dials have ended without an answer.
    pub(super) unanswered: u32,
    /// What the links that have ended showed.
    pub(super) departure: Option<Departure>,
}

pub(super) struct Peers {
    pub(super) active: FxHashMap<Process, Peer>,
    members: u32,
    departed_members: FxHashSet<u32>,
    /// The lowest rank that no guest has had.
    next_guest: u32,
    /// Departed guests' ranks, each with its next generation.
    vacancies: Vec<Process>,
}

impl Peers {
    pub(super) fn new(members: u32) -> Self {
        Peers {
            active: FxHashMap::default(),
            members,
            departed_members: FxHashSet::default(),
            next_guest: members,
            vacancies: Vec::new(),
        }
    }

    /// Whether it is a member that is not known to be gone.
    pub(super) fn is_member(&self, process: Process) -> bool {
        process.rank < self.members
            && process.generation == 0
            && !self.departed_members.contains(&process.rank)
    }

    /// Whether no process has ever had this rank.
    pub(super) fn is_unknown(&self, process: Process) -> bool {
        process.rank >= self.next_guest
    }

    pub(super) fn number_guest(&mut self) -> Process {
        self.vacancies.pop().unwrap_or_else(|| {
            self.next_guest += 1;
            Process { rank: self.next_guest - 1, generation: 0 }
        })
    }

    pub(super) fn remove(&mut self, process: Process) -> Option<Peer> {
        let peer = self.active.remove(&process)?;
        if process.rank < self.members {
            self.departed_members.insert(process.rank);
        } else if let Some(generation) = process.generation.checked_add(1) {
            // A rank whose generations have run out is retired, so no name ever comes back.
            self.vacancies.push(Process { generation, ..process });
        }
        Some(peer)
    }
}
