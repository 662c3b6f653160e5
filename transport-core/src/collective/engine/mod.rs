//! The handler that runs the schedules of all teams on one context.

mod arrival;
mod failure;
mod memory;
mod run;
mod teams;
mod wire;

use std::sync::Arc;

use arrival::Early;
use memory::{Memory, Pool};
use run::Run;
use teams::{Teams, Turn};
use wire::Header;

use super::plan::Plan;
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
    early: Early,
    pool: Pool,
    notices: failure::Notices,
    absence: failure::AbsenceCheck,
}

/// Where a collective's result goes.
pub(super) enum Output {
    Callers(Buffer),
    /// A stand-in for a borrowed slice. The input, if any, is one too.
    Staged(Buffer),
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
            Reason::Absence => (0, 4),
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
            _ => Reason::Absence,
        }
    }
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
        output: Output,
        notify: Notify,
    ) -> Start {
        let (Output::Callers(buffer) | Output::Staged(buffer)) = &output;
        let private = input.as_ref().unwrap_or(buffer).chunk().is_none();
        let source = Source { in_place: input.is_none(), private };
        let input = input.unwrap_or_default();
        let prepared = self.plan(ops, team, collective, source).and_then(|plan| {
            plan.check_buffers(input.len(), buffer.len())?;
            Ok((self.pool.take(ops, plan.schedule.extent(Area::Scratch))?, plan))
        });
        let staged = matches!(output, Output::Staged(_));
        let (Output::Callers(output) | Output::Staged(output)) = output;
        let (scratch, plan) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return Err(Failed { error, buffer: Some(output) }),
        };

        let index = self.idle_runs.pop().unwrap_or_else(|| {
            self.runs.push(Run::default());
            self.runs.len() - 1
        });
        let (sequence, turn) = self.teams[team.slot].begin(index);
        let run = &mut self.runs[index];
        run.header = Header::new(team.roll.id, sequence, plan.signature);
        (run.team, run.sequence, run.next_step) = (team.slot, sequence, 0);
        (run.plan, run.staged, run.lent) = (plan, staged, false);
        run.memory = Memory::new(input, output, scratch);
        run.reduction = collective.arguments().reduction.cloned();

        let agreed = match turn {
            Turn::Announced(claims) => claims.iter().try_for_each(|claim| run.check(claim)),
            _ => Ok(()),
        };
        match agreed.and_then(|()| self.proceed(ops, index)) {
            Ok(true) => return Ok(Started::Done(self.finish(index))),
            Ok(false) => self.runs[index].notify = Some(notify),
            Err(error) => {
                self.runs[index].notify = Some(notify);
                self.fail_run(ops, index, error);
            }
        }
        Ok(Started::Pending)
    }

    /// Starts a collective on copies. Its outcome's value is how much of the output to copy back.
    pub(super) fn start_borrowed(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        collective: &Collective<'_>,
        input: Option<&[u8]>,
        output: &[u8],
        notify: Notify,
    ) -> Start {
        let source = Source { in_place: input.is_none(), private: false };
        let plan = self.plan(ops, team, collective, source)?;
        plan.check_buffers(input.map_or(0, <[u8]>::len), output.len())?;
        let input = input.map(|input| &input[..plan.schedule.extent(Area::Input)]);
        let output = &output[..plan.schedule.extent(Area::Output)];
        let has_gaps = collective.parts(team.rank())[1].is_some_and(|p| p.offsets.is_some());
        let staged = match input.is_none() || has_gaps {
            true => self.pool.copy_of(ops, output)?,
            false => self.pool.take(ops, output.len())?,
        };
        let input = input.map(|input| self.pool.copy_of(ops, input)).transpose()?;
        self.start(ops, team, collective, input, Output::Staged(staged), notify)
    }

    /// Takes back the output of `start_borrowed`.
    pub(super) fn recycle(&mut self, staged: Buffer) {
        self.pool.give(staged);
    }

    #[inline]
    fn plan(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        collective: &Collective<'_>,
        source: Source,
    ) -> Result<Arc<Plan>> {
        let state = &mut self.teams[team.slot];
        if let Some(error) = state.failure_of(state.next) {
            return Err(error.clone().during(collective.name()));
        }
        match state.plans.find(collective, team.rank(), source) {
            Some(plan) => Ok(plan.clone()),
            None => state.make_plan(ops, collective, source),
        }
    }

    /// Runs as many rounds as can be, and says whether that was all of them.
    #[inline]
    fn proceed(&mut self, ops: &mut dyn Ops, index: usize) -> Result<bool> {
        loop {
            let run = &mut self.runs[index];
            if run.is_waiting() {
                return Ok(false);
            }
            if run.is_at_end() {
                return Ok(true);
            }
            let team = &self.teams[run.team];
            run.begin_round(ops, self.key, index, team.members())?;
            if !team.gone.is_empty() {
                self.absence.request(ops, self.key);
            }
            if !self.early.is_empty() {
                self.take_early(ops, index)?;
            }
        }
    }

    /// Carries on with a pending run, after something has happened to it.
    #[inline]
    fn resume(&mut self, ops: &mut dyn Ops, index: usize, event: Result<()>) {
        if self.runs[index].failure.is_some() {
            return self.wind_up(ops, index);
        }
        match event.and_then(|()| self.proceed(ops, index)) {
            Ok(false) => {}
            Ok(true) => {
                let notify = self.runs[index].notify.take().unwrap_or(Notify::None);
                let done = self.finish(index);
                ops.complete(notify, Ok(done));
            }
            Err(error) => self.fail_run(ops, index, error),
        }
    }

    #[inline]
    fn finish(&mut self, index: usize) -> Done {
        let run = &mut self.runs[index];
        self.teams[run.team].end(run.sequence);
        self.idle_runs.push(index);
        run.reduction = None;
        let [input, output, scratch] = std::mem::take(&mut run.memory).into_buffers();
        self.pool.give(scratch);
        let mut value = 0;
        if run.staged {
            self.pool.give(input);
            if run.plan.schedule.writes_output {
                value = run.plan.schedule.extent(Area::Output) as u64;
            }
        }
        Done::new(Some(output), value)
    }
}

impl Handler for Engine {
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {
        self.absence.note_message();
        self.arrive(ops, message);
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
                let sent = run.send_backlog(ops, self.key, index, self.teams[run.team].members());
                self.resume(ops, index, sent);
            }
            Reason::Ready(_) => {}
            Reason::Spilled(spill) => self.spilled(ops, spill, outcome),
            Reason::NoticeReady(notice) => self.notices.send(ops, self.key, notice),
            Reason::Absence => self.check_absence(ops),
        }
    }

    fn peer(&mut self, ops: &mut dyn Ops, event: &PeerEvent) {
        if let PeerEvent::Departed(departed) = event {
            self.departed(ops, departed);
        }
    }
}
