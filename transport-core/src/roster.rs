//! What the core needs to know about the other processes, and how it learns it.
//!
//! A [`Roster`] is a slow, reliable side channel that works while no context advances. The core
//! uses it to look up a context's address on first use, and to hear that a process is gone.
//! `transport-launch` implements it on sockets.

use std::sync::Weak;
use std::time::Duration;

use crate::{Process, Result};

/// The most bytes in one note.
pub const MAX_NOTE: usize = 64 << 10;

/// Where this process stands in its job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// This process's rank.
    pub rank: u32,
    /// For each rank, the number of its host. Hosts count from 0 in the order of their first rank.
    pub hosts: Vec<u32>,
    /// Whether the ranks on this host outnumber the cores that they may use.
    pub crowded: bool,
    /// The same on every rank and different for every job. Not a secret.
    pub job_id: u128,
}

impl Placement {
    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.hosts.len() as u32
    }

    /// Whether all ranks share one host.
    pub fn is_one_host(&self) -> bool {
        self.hosts.iter().all(|&host| host == 0)
    }
}

/// How a process went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Departure {
    /// It said goodbye.
    Left,
    /// It died or cannot be reached; the text says what was seen.
    Lost(String),
}

/// The side channel between processes. Only `connect` may block.
///
/// Dropping it delivers the notes already sent and tells every peer that this process
/// [left](Departure::Left).
///
/// # Safety
/// Memory that a peer maps is reused once it is reported gone, so one on this host must have
/// stopped touching that memory by then.
pub unsafe trait Roster: Send + Sync {
    /// This process's place in the job.
    fn placement(&self) -> &Placement;

    /// Names who hears of notes and peers. Called once; earlier events are held until then.
    fn subscribe(&self, listener: Weak<dyn RosterListener>);

    /// Sends a note to another process, and from then on watches it.
    ///
    /// Notes between two processes arrive once and in order. If the peer cannot be reached, the
    /// listener hears that it is gone. May be called from inside the listener.
    fn send(&self, to: Process, note: &[u8]);

    /// Takes guests that know `secret` at `address`, and returns the address for them to use.
    fn listen(&self, address: &str, secret: &str) -> Result<String>;

    /// Becomes the guest of a listening process, which becomes a guest here in turn.
    fn connect(&self, address: &str, secret: &str, timeout: Duration) -> Result<Process>;

    /// Parts from a guest for good. Both sides hear that the other [left](Departure::Left).
    fn part(&self, guest: Process);
}

/// Hears from a [`Roster`], on any thread, with no lock of the roster held.
///
/// The roster may be dropped from inside these calls.
pub trait RosterListener: Send + Sync {
    /// A guest has come, by `listen` or `connect`. Precedes its notes and `connect`'s return.
    fn joined(&self, guest: Process);

    /// A note has arrived. Its sender is watched from now on.
    fn note(&self, from: Process, note: &[u8]);

    /// A watched process is gone. Said once, after its last note.
    fn gone(&self, process: Process, how: Departure);
}
