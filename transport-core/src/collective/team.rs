//! Groups of endpoints.

use std::fmt;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashSet;

use super::engine::Engine;
use super::schedule::Seat;
use super::{Collective, digest};
use crate::{
    Buffer, Departed, Done, Endpoint, Error, Failed, Handlers, Key, Notify, Ops, Result,
    SharedBuffer, Source, Start, error,
};

/// An ordered group of endpoints that run collectives together, as one of them sees it.
///
/// It belongs to the context that made it. Clones are cheap and name the same team, and the last
/// may be dropped at any time: collectives that have started go on.
///
/// If a member dies, leaves before its part is done, or disagrees about a collective, then that
/// collective and all later ones on the team fail. Other teams go on.
#[derive(Clone)]
pub struct Team {
    pub(super) roll: Arc<Roll>,
    pub(super) engine: Key<Engine>,
    /// Where the engine keeps the team's state.
    pub(super) slot: usize,
}

/// Who is in a team.
pub(super) struct Roll {
    /// What messages call the team: a hash of its members and of how it was made.
    pub(super) id: u64,
    /// Whether the same team can be made again after it was dropped.
    pub(super) repeatable: bool,
    pub(super) seat: Seat,
    members: Members,
}

enum Members {
    /// The context of this number in every process.
    World(u16),
    Listed(Box<[Endpoint]>),
}

impl Roll {
    #[inline]
    pub(super) fn member(&self, rank: u32) -> Endpoint {
        match &self.members {
            Members::World(context) => Endpoint::new(rank, *context),
            Members::Listed(members) => members[rank as usize],
        }
    }

    pub(super) fn has_lost(&self, departed: &Departed) -> bool {
        match &self.members {
            Members::World(context) => {
                let rank = departed.process.rank;
                rank < self.seat.size && departed.includes(Endpoint::new(rank, *context))
            }
            Members::Listed(members) => members.iter().any(|&member| departed.includes(member)),
        }
    }
}

/// The ways to make a team, which keep their ids apart.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Making {
    World,
    List,
    Split,
    Axis,
}

/// What each member brings to a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Choice {
    /// Tells this split from the team's others.
    sequence: u64,
    /// -1 for none.
    colour: i64,
    key: i64,
}

impl Team {
    /// The team of every process's context that has the same number as this one, in rank order.
    /// It sends nothing, and every call on one context gives the same team.
    pub fn world(ops: &mut (impl Ops + ?Sized)) -> Result<Team> {
        let context = ops.endpoint().context();
        let (rank, size, one_host) = (ops.rank(), ops.size(), ops.job().placement().is_one_host());
        let seat = seat(ops.as_ops(), rank, size, one_host);
        let id = digest([Making::World as u64, context.into()]);
        let roll = Roll { id, repeatable: true, seat, members: Members::World(context) };
        Engine::enrol(ops.as_ops(), roll)
    }

    /// The team of `members`, ranked in that order. It sends nothing, and only members call it.
    ///
    /// All of them must give the same `id` and list, which together name the team: a second call
    /// with both the same gives the same team, and another `id` gives an independent one.
    pub fn new(ops: &mut (impl Ops + ?Sized), id: u64, members: &[Endpoint]) -> Result<Team> {
        let mut seen = FxHashSet::default();
        for &member in members {
            if member.rank() >= ops.size() || member.process().generation != 0 {
                let last = ops.size() - 1;
                return Err(error!(Invalid, "{member} is outside the job, of ranks 0 to {last}"));
            }
            if !seen.insert(member) {
                return Err(error!(Invalid, "{member} is listed twice for one team"));
            }
        }
        Self::listed(ops.as_ops(), Making::List, id, members.into())
    }

    pub(super) fn listed(
        ops: &mut dyn Ops,
        making: Making,
        id: u64,
        members: Box<[Endpoint]>,
    ) -> Result<Team> {
        let us = ops.endpoint();
        let Some(rank) = members.iter().position(|&member| member == us) else {
            return Err(error!(Invalid, "{us} cannot make a team that it is not a member of"));
        };
        let host = |member: Endpoint| ops.job().placement().hosts[member.rank() as usize];
        let one_host = members.iter().all(|&member| host(member) == host(us));
        let roll = Roll {
            id: digest([making as u64, id].into_iter().chain(members.iter().map(|m| m.to_bits()))),
            repeatable: making != Making::Split,
            seat: seat(ops, rank as u32, members.len() as u32, one_host),
            members: Members::Listed(members),
        };
        Engine::enrol(ops, roll)
    }

    /// This member's rank in the team.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.roll.seat.rank
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> u32 {
        self.roll.seat.size
    }

    /// The member of this rank, if there is one.
    pub fn member(&self, rank: u32) -> Option<Endpoint> {
        (rank < self.size()).then(|| self.roll.member(rank))
    }

    /// Every member, in rank order.
    pub fn members(&self) -> impl ExactSizeIterator<Item = Endpoint> {
        (0..self.size()).map(|rank| self.roll.member(rank))
    }

    /// The rank of an endpoint, if it is a member.
    pub fn rank_of(&self, endpoint: Endpoint) -> Option<u32> {
        self.members().position(|member| member == endpoint).map(|rank| rank as u32)
    }

    /// Starts a collective. It is never busy, and works in place if there is no `input`.
    ///
    /// The outcome's buffer is `output`. The collective shares `input`, and has let go of it when
    /// it succeeds, so that it can be [thawed](SharedBuffer::thaw). Arguments that are refused
    /// send nothing and leave the team as it was.
    #[inline]
    pub fn start(
        &self,
        ops: &mut (impl Ops + ?Sized),
        collective: Collective<'_>,
        input: Option<&SharedBuffer>,
        output: Buffer,
        notify: Notify,
    ) -> Start {
        let (input, mut output) = (input.map(share), Some(output));
        let start = self.with_engine(ops, |engine, ops| {
            engine.start(ops, self, &collective, input, &mut output, notify)
        });
        let start = start.unwrap_or_else(|error| Err(Failed { error, buffer: output }));
        notify.count_if_over(ops, &start);
        start
    }

    /// Starts a [`split`](Self::split). Give what it completes with to
    /// [`finish_split`](Self::finish_split).
    pub fn start_split(
        &self,
        ops: &mut (impl Ops + ?Sized),
        colour: Option<u32>,
        key: i64,
        notify: Notify,
    ) -> Start {
        let (allgather, choices) = self.prepare_split(ops, colour, key)?;
        self.start(ops, allgather, None, choices, notify)
    }

    /// The collective that a split is, and the buffer that it runs on.
    pub(super) fn prepare_split(
        &self,
        ops: &mut (impl Ops + ?Sized),
        colour: Option<u32>,
        key: i64,
    ) -> Result<(Collective<'static>, Buffer)> {
        let sequence = self.with_engine(ops, |engine, _| engine.next_sequence(self))?;
        let choice = Choice { sequence, colour: colour.map_or(-1, i64::from), key };
        let choices = bytemuck::bytes_of(&choice).repeat(self.size() as usize);
        Ok((Collective::Allgather { len: size_of::<Choice>() }, choices.into()))
    }

    /// Makes the team that a [`start_split`](Self::start_split) has agreed on.
    pub fn finish_split(&self, ops: &mut (impl Ops + ?Sized), done: Done) -> Result<Option<Team>> {
        let choices: Vec<Choice> = bytemuck::pod_collect_to_vec(&done.buffer.unwrap_or_default());
        if choices.len() != self.size() as usize {
            return Err(error!(Invalid, "this is not the outcome of a split of this team"));
        }
        let ours = choices[self.rank() as usize];
        if ours.colour < 0 {
            return Ok(None);
        }
        let mut members: Vec<_> = choices.iter().zip(self.members()).collect();
        members.retain(|(choice, _)| choice.colour == ours.colour);
        members.sort_by_key(|(choice, _)| choice.key);
        let members = members.into_iter().map(|(_, member)| member).collect();
        let id = digest([self.roll.id, ours.sequence]);
        Self::listed(ops.as_ops(), Making::Split, id, members).map(Some)
    }

    #[inline(always)]
    pub(super) fn with_engine<R>(
        &self,
        ops: &mut (impl Ops + ?Sized),
        f: impl FnOnce(&mut Engine, &mut dyn Ops) -> R,
    ) -> Result<R> {
        let result =
            ops.with(self.engine, |engine, ops| engine.knows(self).then(|| f(engine, ops)));
        result.ok().flatten().ok_or_else(|| self.misplaced(ops.endpoint()))
    }

    #[cold]
    fn misplaced(&self, user: Endpoint) -> Error {
        let owner = self.roll.member(self.rank());
        error!(
            Invalid,
            "a team works only on the context that made it, {owner}, not on this {user}"
        )
    }
}

/// An input as the engine holds it, which never writes it.
pub(super) fn share(input: &SharedBuffer) -> Buffer {
    Source::from(input.clone()).0.buffer
}

fn seat(ops: &dyn Ops, rank: u32, size: u32, one_host: bool) -> Seat {
    let (placement, limits) = (ops.job().placement(), &ops.job().info().limits);
    Seat { rank, size, mapped: one_host && limits.mapped, crowded: one_host && placement.crowded }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "member {} of a team of {}", self.rank(), self.size())
    }
}
