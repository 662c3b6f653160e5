//! The simulated side channel.

use std::sync::Weak;
use std::time::Duration;

use transport_core::roster::{Departure, Placement, Roster, RosterListener};
use transport_core::{Process, Result, error};

use crate::World;

pub(crate) struct Note {
    pub(crate) from: Process,
    pub(crate) to: Process,
    /// `None` says that the sender is dead.
    pub(crate) bytes: Option<Vec<u8>>,
}

pub(crate) fn deliver(world: &World, notes: Vec<Note>) {
    for Note { from, to, bytes } in notes {
        let listener = world.0.lock().listener(to);
        match (listener, bytes) {
            (Some(listener), Some(bytes)) => listener.note(from, &bytes),
            (Some(listener), None) => listener.gone(from, Departure::Lost("it was killed".into())),
            (None, _) => {}
        }
    }
}

pub(crate) struct SimulatedRoster {
    world: World,
    placement: Placement,
}

impl SimulatedRoster {
    pub(crate) fn new(world: World, rank: u32) -> Self {
        let hosts = vec![0; world.0.lock().size as usize];
        SimulatedRoster { world, placement: Placement { rank, hosts, crowded: false, job_id: 1 } }
    }
}

// SAFETY: a simulated rank that is reported gone is never run again.
unsafe impl Roster for SimulatedRoster {
    fn placement(&self) -> &Placement {
        &self.placement
    }

    fn subscribe(&self, listener: Weak<dyn RosterListener>) {
        self.world.0.lock().listeners.insert(Process::member(self.placement.rank), listener);
    }

    fn send(&self, to: Process, note: &[u8]) {
        let note =
            Note { from: Process::member(self.placement.rank), to, bytes: Some(note.to_vec()) };
        let now = self.world.0.lock().post_note(note);
        deliver(&self.world, now);
    }

    fn listen(&self, _: &str, _: &str) -> Result<String> {
        Err(error!(Unsupported, "the simulator has no guests"))
    }

    fn connect(&self, _: &str, _: &str, _: Duration) -> Result<Process> {
        Err(error!(Unsupported, "the simulator has no guests"))
    }

    fn part(&self, _: Process) {}
}
