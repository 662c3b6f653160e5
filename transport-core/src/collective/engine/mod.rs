//! The handler that runs the schedules of all teams on one context.

mod arrival;
mod attended;
mod failure;
mod memory;
mod mergers;
mod neighbours;
mod run;
mod slate;
mod sprint;
mod teams;
mod wire;

use std::sync::Arc;

use arrival::Early;
use attended::Attended;
pub(super) use attended::Data;
use memory::{Memory, Pool};
pub(super) use neighbours::NeighbourId;
use neighbours::Neighbours;
use run::{Run, Wires};
pub(super) use slate::MAX_NOTE;
pub(super) use sprint::{Loan, Sprint};
use teams::{Teams, Turn};
use wire::Header;

use super::plan::{Outline, Plan};
use super::schedule::{Area, Source};
use super::team::Roll;
use super::{Collective, Team};
use crate::{
    Buffer, Dispatch, Done, Failed, Handler, Handlers, Key, Message, Notify, Ops, Outcome,
    PeerEvent, Result, Start, Started,
};

pub(super) struct Engine {
    key: Key<Engine>,
    teams: Teams,
    /// Finished runs stay, to be used again with the room that their lists have.
    runs: Vec<Run>,
    idle_runs: Vec<usize>,
    attended: Attended,
    /// How many runs have been attended.
    attendances: u64,
    neighbours: Neighbours,
    /// Kept for its capacity.
    note_copy: Vec<u8>,
    /// The input, output and scratch space that stand in for a waiting caller's slices.
    desk: Memory,
    early: Early,
    pool: Pool,
    notices: failure::Notices,
    absence: failure::AbsenceCheck,
}

/// Why the engine asked to be called back.
#[derive(Clone, Copy)]
enum Reason {
    /// A send or an accept of this run is over.
    Transferred(usize),
    /// This run's busy send is worth trying again.
    Ready(usize),
    /// This payload has been set aside.
    Spilled(usize),
    /// This busy notice is worth trying again.
    NoticeReady(usize),
    /// This neighbour's slate can be mapped.
    Attached(usize),
    /// Some collective may be waiting for a member that has gone.
    Absence,
}

impl Reason {
    fn notify(self, key: Key<Engine>) -> Notify {
        let (index, tag) = match self {
            Reason::Transferred(run) => (run, 0),
            Reason::Ready(run) => (run, 1),
            Reason::Spilled(spill) => (spill, 2),
            Reason::NoticeReady(notice) => (notice, 3),
            Reason::Attached(neighbour) => (neighbour, 4),
            Reason::Absence => (0, 5),
        };
        key.notify((index as u64) << 3 | tag)
    }

    fn from_number(number: u64) -> Self {
        let index = (number >> 3) as usize;
        match number & 7 {
            0 => Reason::Transferred(index),
            1 => Reason::Ready(index),
            2 => Reason::Spilled(index),
            3 => Reason::NoticeReady(index),
            4 => Reason::Attached(index),
            _ => Reason::Absence,
        }
    }
}

/// How many notes a context's collectives have read, which its driver never sees.
pub(crate) fn notes_read(ops: &mut dyn Ops) -> u64 {
    let engine = ops.dispatch_handler(Dispatch::COLLECTIVE).map(Key::<Engine>::from_id);
    engine
        .and_then(|key| ops.with(key, |engine, _| engine.neighbours.notes_read()).ok())
        .unwrap_or(0)
}

impl Engine {
    /// Makes a handle to a team, and the context's engine if this is its first.
    pub(super) fn enrol(ops: &mut dyn Ops, roll: Roll) -> Result<Team> {
        let engine = match ops.dispatch_handler(Dispatch::COLLECTIVE) {
            Some(id) => Key::from_id(id),
            None => {
                let key = ops.install_with(Engine::new);
                ops.set_dispatch(Dispatch::COLLECTIVE, Some(key.id()))?;
                key
            }
        };
        let (slot, roll) = ops.with(engine, |engine, _| engine.teams.enrol(roll))?;
        Ok(Team { roll, engine, slot })
    }

    fn new(key: Key<Engine>) -> Self {
        Engine {
            key,
            teams: Teams::default(),
            runs: Vec::new(),
            idle_runs: Vec::new(),
            attended: Attended::Nothing,
            attendances: 0,
            neighbours: Neighbours::default(),
            note_copy: Vec::new(),
            desk: Memory::default(),
            early: Early::default(),
            pool: Pool::default(),
            notices: failure::Notices::default(),
            absence: failure::AbsenceCheck::new(),
        }
    }

    /// Whether this engine made the handle. Its other methods rely on that.
    #[inline]
    pub(super) fn knows(&self, team: &Team) -> bool {
        self.teams.roll(team.slot).is_some_and(|roll| Arc::ptr_eq(roll, &team.roll))
    }

    pub(super) fn next_sequence(&self, team: &Team) -> u64 {
        self.teams[team.slot].next
    }

    pub(super) fn start(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        collective: &Collective<'_>,
        input: Option<Buffer>,
        output: &mut Option<Buffer>,
        notify: Notify,
    ) -> Start {
        self.close_slates(ops);
        let index = self
            .prepare(ops, team, collective, input, output)
            .map_err(|error| Failed { error, buffer: output.take() })?;
        let over = self.begin(team, collective, index).and_then(|()| self.proceed(ops, index));
        if let Ok(true) = over {
            return Ok(Started::Done(Done::new(self.retire(index), 0)));
        }
        self.runs[index].notify = Some(notify);
        over.err().into_iter().for_each(|error| self.fail_run(ops, index, error));
        Ok(Started::Pending)
    }

    /// Readies the next idle run with the caller's buffers. The output is taken only on success.
    fn prepare(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        collective: &Collective<'_>,
        input: Option<Buffer>,
        output: &mut Option<Buffer>,
    ) -> Result<usize> {
        let private = input.as_ref().or(output.as_ref()).and_then(Buffer::chunk).is_none();
        let source = Source { in_place: input.is_none(), private };
        self.plan(ops, team, collective, source)?;
        let (plan, input) = (self.teams[team.slot].plans.latest(), input.unwrap_or_default());
        plan.check_buffers(input.len(), output.as_ref().map_or(0, Buffer::len))?;
        let scratch = self.pool.take(ops, plan.schedule.extent(Area::Scratch))?;
        let index = self.ready_run(team, 0);
        let run = &mut self.runs[index];
        (run.memory, run.staged) =
            (Memory::new(input, output.take().unwrap_or_default(), scratch), false);
        Ok(index)
    }

    /// Makes the collective's plan its team's latest.
    #[inline(always)]
    fn plan(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        collective: &Collective<'_>,
        source: Source,
    ) -> Result<()> {
        let state = &mut self.teams[team.slot];
        if let Some(error) = state.failure_of(state.next) {
            return Err(error.clone().during(collective.name()));
        }
        let outline = Outline::of(collective.arguments(), source);
        match state.plans.repeated(outline).is_some()
            || state.plans.recall(collective, outline, team.rank())
        {
            true => Ok(()),
            false => self.make_plan(ops, team, collective, source),
        }
    }

    #[cold]
    fn make_plan(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        collective: &Collective<'_>,
        source: Source,
    ) -> Result<()> {
        let mut plan = Plan::new(collective, team.roll.seat, source)?;
        plan.find_neighbours(|rank| self.neighbours.add(team.roll.member(rank)));
        self.teams[team.slot].watch_partners(ops, &plan);
        self.teams[team.slot].plans.keep(plan);
        Ok(())
    }

    /// Gives the next idle run the team's latest plan, and returns its index. It stays idle until
    /// `begin`.
    #[inline(always)]
    fn ready_run(&mut self, team: &Team, first_step: usize) -> usize {
        let index = self.idle_runs.last().copied().unwrap_or_else(|| {
            self.idle_runs.push(self.runs.len());
            self.runs.push(Run::default());
            self.runs.len() - 1
        });
        let (run, plan) = (&mut self.runs[index], self.teams[team.slot].plans.latest());
        if !Arc::ptr_eq(&run.plan, plan) {
            run.plan = plan.clone();
        }
        run.next_step = first_step;
        index
    }

    /// Makes the run that has been readied its team's next, unless a message has contradicted it.
    #[inline(always)]
    fn begin(&mut self, team: &Team, collective: &Collective<'_>, index: usize) -> Result<()> {
        self.idle_runs.pop();
        let (run, state) = (&mut self.runs[index], &mut self.teams[team.slot]);
        run.header = Header::new(team.roll.id, state.next, run.plan.signature);
        (run.team, run.sequence, run.lent) = (team.slot, state.next, false);
        run.reduction = collective.arguments().reduction.cloned();
        match state.begin(index) {
            Turn::Announced(claims) => claims.iter().try_for_each(|claim| run.check(claim)),
            _ => Ok(()),
        }
    }

    /// Runs as many rounds as can be. If that was all of them, it ends the run's turn and says so.
    #[inline(always)]
    fn proceed(&mut self, ops: &mut dyn Ops, index: usize) -> Result<bool> {
        loop {
            let run = &mut self.runs[index];

            if run.is_waiting() {
                return Ok(false);
            }
            let team = &mut self.teams[run.team];
            run.mergers.release();
            if run.lent {
                run.memory.recall(&mut run.lenders);
            }
            if run.is_at_end() {
                team.end(run.sequence);
                return Ok(true);
            }
            let (key, roll, neighbours) = (self.key, team.members(), &mut self.neighbours);
            run.begin_round(&mut Wires { ops, key, index, roll }, neighbours)?;
            if !team.gone.is_empty() {
                self.absence.request(ops, self.key);
            }
            if !self.early.is_empty() {
                self.take_early(ops, index)?;
            }
        }
    }

    /// Carries on with a pending run, after something has happened to it.
    fn resume(&mut self, ops: &mut dyn Ops, index: usize, event: Result<()>) {
        if self.runs[index].failure.is_some() {
            return self.wind_up(ops, index);
        }
        match if event.is_ok() { self.proceed(ops, index) } else { event.map(|()| false) } {
            Ok(false) => {}
            Ok(true) if self.attended.is(index) => self.attended = Attended::Succeeded(index),
            Ok(true) => self.complete(ops, index),
            Err(error) => self.fail_run(ops, index, error),
        }
    }

    fn complete(&mut self, ops: &mut dyn Ops, index: usize) {
        let notify = self.runs[index].notify.take().unwrap_or(Notify::None);
        ops.complete(notify, Ok(Done::new(self.retire(index), 0)));
    }

    /// Frees a run that has succeeded, and returns its output if that is the caller's.
    fn retire(&mut self, index: usize) -> Option<Buffer> {
        let run = &mut self.runs[index];
        self.idle_runs.push(index);
        run.reduction = None;
        let [input, output, scratch] = std::mem::take(&mut run.memory).into_buffers();
        self.pool.give(scratch);
        if !run.staged {
            return Some(output);
        }
        self.pool.give(input);
        self.pool.give(output);
        None
    }
}

impl Handler for Engine {
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {
        self.absence.note_message();
        let Message { origin, header, body, receipt, .. } = message;
        match bytemuck::try_pod_read_unaligned(header) {
            Ok(Header::OFFER) => self.take_offer(ops, origin, body.inline().unwrap_or_default()),
            Ok(header) => self.arrive(ops, origin, header, body, Some(receipt)),
            Err(_) => tracing::warn!(%origin, "dropped a collective message with a bad header"),
        }
    }

    fn completed(&mut self, ops: &mut dyn Ops, number: u64, outcome: Outcome) {
        match Reason::from_number(number) {
            Reason::Transferred(index) => {
                self.runs[index].transfers -= 1;
                self.resume(ops, index, outcome.map(drop).map_err(Into::into));
            }
            // If the peer has failed, the send says so.
            Reason::Ready(index) if self.runs[index].has_backlog() => {
                let run = &mut self.runs[index];
                let (key, roll) = (self.key, self.teams[run.team].members());
                let sent = run.send_backlog(&mut Wires { ops, key, index, roll });
                self.resume(ops, index, sent);
            }
            Reason::Ready(_) => {}
            Reason::Spilled(spill) => self.spilled(ops, spill, outcome),
            Reason::NoticeReady(notice) => self.notices.send(ops, self.key, notice),
            Reason::Attached(neighbour) => self.map_offer(ops, neighbour),
            Reason::Absence => self.check_absence(ops),
        }
    }

    fn peer(&mut self, ops: &mut dyn Ops, event: &PeerEvent) {
        if let PeerEvent::Departed(departed) = event {
            self.part_with(ops, departed);
            self.departed(ops, departed);
        }
    }
}
