//! What the engine knows about each team.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use crate::collective::plan::{Plan, Plans, Signature};
use crate::collective::team::Roll;
use crate::{Endpoint, Error, Ops};

/// What a message said its collective was.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) origin: Endpoint,
    pub(super) signature: Signature,
}

/// The state of one of a team's collectives.
#[derive(Clone, Copy)]
pub(super) enum Turn {
    Unheard,
    /// Not started here, but messages have come: the first, and one that differs if any does.
    Announced([Claim; 2]),
    Running(usize),
    Over,
}

#[derive(Default)]
pub(super) struct TeamState {
    /// Missing while only messages have named the team.
    pub(super) roll: Option<Arc<Roll>>,
    /// The number of the next collective to start.
    pub(super) next: u64,
    /// The number of the first of `turns`. All before it are over.
    first: u64,
    turns: VecDeque<Turn>,
    pub(super) plans: Plans,
    /// The members that some plan talks to, which are watched.
    pub(super) partners: FxHashSet<u32>,
    /// Partners that have departed, and what a collective that needs one fails with.
    pub(super) gone: Vec<(Endpoint, Error)>,
    /// The first collective that fails, and why.
    pub(super) failure: Option<(u64, Error)>,
}

impl TeamState {
    #[inline]
    pub(super) fn members(&self) -> &Roll {
        self.roll.as_ref().expect("a team that has started a collective has been made here")
    }

    #[inline]
    pub(super) fn failure_of(&self, sequence: u64) -> Option<&Error> {
        self.failure.as_ref().filter(|(first, _)| sequence >= *first).map(|(_, error)| error)
    }

    pub(super) fn watch_partners(&mut self, ops: &mut dyn Ops, plan: &Plan) {
        for peer in plan.schedule.peers() {
            let member = self.members().member(peer);
            if self.partners.insert(peer) {
                self.gone.extend(ops.watch(member).err().map(|error| (member, error)));
            }
        }
    }

    /// The state of a collective, unless it is long over.
    #[inline]
    pub(super) fn turn(&mut self, sequence: u64) -> Option<&mut Turn> {
        let at = sequence.checked_sub(self.first)? as usize;
        while self.turns.len() <= at {
            self.turns.push_back(Turn::Unheard);
        }
        self.turns.get_mut(at)
    }

    /// Whether no collective is running, and nothing has come for a later one.
    #[inline(always)]
    pub(super) fn is_quiet(&self) -> bool {
        self.turns.is_empty()
    }

    /// Counts a collective that began and ended while the team was quiet.
    #[inline(always)]
    pub(super) fn pass(&mut self) {
        self.next += 1;
        self.first = self.next;
    }

    /// Gives a run the next number, and returns what was known about that.
    #[inline(always)]
    pub(super) fn begin(&mut self, run: usize) -> Turn {
        let at = (self.next - self.first) as usize;
        self.next += 1;
        if let Some(turn) = self.turns.get_mut(at) {
            return std::mem::replace(turn, Turn::Running(run));
        }
        self.turns.push_back(Turn::Running(run));
        Turn::Unheard
    }

    /// Ends the turn of a collective that is running.
    #[inline(always)]
    pub(super) fn end(&mut self, sequence: u64) {
        if sequence != self.first {
            self.turns[(sequence - self.first) as usize] = Turn::Over;
            return;
        }
        loop {
            self.turns.pop_front();
            self.first += 1;
            let Some(Turn::Over) = self.turns.front() else { return };
        }
    }

    pub(super) fn running(&self) -> impl Iterator<Item = usize> {
        self.turns.iter().filter_map(|turn| match turn {
            Turn::Running(run) => Some(*run),
            _ => None,
        })
    }

    fn is_disused(&self) -> bool {
        let unheld = self.roll.as_ref().is_some_and(|roll| Arc::strong_count(roll) == 1);
        unheld && self.turns.is_empty() && self.failure.is_none()
    }
}

#[derive(Default)]
pub(super) struct Teams {
    states: Slab<TeamState>,
    slots: FxHashMap<u64, usize>,
    /// Where dropped teams had got to. Members drop and remake a team at different times, so its
    /// collectives must go on counting.
    retired: FxHashMap<u64, u64>,
    sweep_at: usize,
}

impl Teams {
    /// The slot of the team with this id, made if need be.
    #[inline]
    pub(super) fn slot(&mut self, id: u64) -> usize {
        self.slots.get(&id).copied().unwrap_or_else(|| self.add(id))
    }

    #[cold]
    fn add(&mut self, id: u64) -> usize {
        let next = self.retired.remove(&id).unwrap_or(0);
        let slot = self.states.insert(TeamState { next, first: next, ..TeamState::default() });
        self.slots.insert(id, slot);
        slot
    }

    pub(super) fn enrol(&mut self, roll: Roll) -> (usize, Arc<Roll>) {
        if self.states.len() >= self.sweep_at {
            self.sweep();
        }
        let slot = self.slot(roll.id);
        (slot, self.states[slot].roll.get_or_insert_with(|| Arc::new(roll)).clone())
    }

    /// Forgets teams that have been dropped.
    pub(super) fn sweep(&mut self) {
        self.states.retain(|_, state| {
            if !state.is_disused() {
                return true;
            }
            let roll = state.members();
            self.slots.remove(&roll.id);
            if roll.repeatable && state.next > 0 {
                self.retired.insert(roll.id, state.next);
            }
            false
        });
        self.sweep_at = 2 * self.states.len() + 8;
    }

    #[inline]
    pub(super) fn roll(&self, slot: usize) -> Option<&Arc<Roll>> {
        self.states.get(slot)?.roll.as_ref()
    }

    /// The teams that have been made here.
    pub(super) fn rolls(&self) -> Vec<(usize, Arc<Roll>)> {
        self.states.iter().filter_map(|(slot, state)| Some((slot, state.roll.clone()?))).collect()
    }
}

impl Index<usize> for Teams {
    type Output = TeamState;

    #[inline]
    fn index(&self, slot: usize) -> &TeamState {
        &self.states[slot]
    }
}

impl IndexMut<usize> for Teams {
    #[inline]
    fn index_mut(&mut self, slot: usize) -> &mut TeamState {
        &mut self.states[slot]
    }
}
