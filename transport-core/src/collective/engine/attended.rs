//! The one run whose caller waits for it. It needs no completion, and may receive notes.

use std::mem::take;

use super::Engine;
use super::slate::Label;
use super::sprint::{Loan, Sprint};
use crate::collective::schedule::Area;
use crate::collective::{Collective, Team};
use crate::{Buffer, Failed, Ops, Result};

/// Up to this length, the buffers that stand in for borrowed slices stay on the desk.
const KEPT_ON_DESK: usize = 64 << 10;
/// However fast its collectives are, a context that runs nothing else still advances this often.
const ADVANCE_EVERY: u64 = 32;

#[derive(Default)]
pub(super) enum Attended {
    #[default]
    Nothing,
    Running(usize),
    Succeeded(usize),
    Failed(Failed),
}

impl Attended {
    #[inline]
    pub(super) fn is(&self, run: usize) -> bool {
        matches!(*self, Attended::Running(index) if index == run)
    }
}

/// A waiting caller's data: its input, if it has one, and its output.
pub(in crate::collective) enum Data<'a> {
    /// Copied in and out, with how far a first sprint has got.
    Borrowed(Loan<'a>, Sprint),
    /// Taken. The output is put back at the end.
    Owned(Option<Buffer>, &'a mut Option<Buffer>),
}

impl Engine {
    /// Starts a collective, and gives its outcome if that is known at once. Otherwise the caller
    /// must `poll` for it until it has it, or else `leave`.
    pub(in crate::collective) fn attend(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        collective: &Collective<'_>,
        data: &mut Data<'_>,
    ) -> Option<Result<()>> {
        let readied = match data {
            Data::Borrowed(loan, sprint) => self.carry_on(ops, team, collective, loan, *sprint),
            Data::Owned(input, output) => {
                self.prepare(ops, team, collective, input.take(), output).map(Some)
            }
        };
        match readied {
            Ok(Some(index)) => self.attend_run(ops, team, collective, index, data),
            over => Some(over.map(drop)),
        }
    }

    /// Prepares and sprints, unless that has been done. Returns the run that goes on, if one must.
    fn carry_on(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        collective: &Collective<'_>,
        loan: &mut Loan<'_>,
        mut sprint: Sprint,
    ) -> Result<Option<usize>> {
        if let Sprint::Unready = sprint {
            self.plan(ops, team, collective, loan.source())?;
            let plan = self.teams[team.slot].plans.latest();
            loan.check(plan)?;
            self.desk.grow(ops, &mut self.pool, &plan.schedule)?;
            sprint = self.sprint(ops, team, loan);
        }
        let Sprint::Stopped(step) = sprint else { return Ok(None) };
        Ok(Some(self.hand_over(team, step as usize)))
    }

    /// Readies the next idle run to go on from `step` with what lies on the desk.
    #[inline(never)]
    fn hand_over(&mut self, team: &Team, step: usize) -> usize {
        let index = self.ready_run(team, step);
        (self.runs[index].memory, self.runs[index].staged) = (take(&mut self.desk), true);
        index
    }

    #[inline(never)]
    fn attend_run(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        collective: &Collective<'_>,
        index: usize,
        data: &mut Data<'_>,
    ) -> Option<Result<()>> {
        if self.neighbours.has_newcomers() {
            self.greet_newcomers(ops);
        }
        if self.idle_runs.len() == self.runs.len() {
            self.runs[index].plan.heard.iter().for_each(|&id| self.neighbours.open(id));
        }
        self.attended = Attended::Running(index);
        let begun = self.begin(team, collective, index);
        self.resume(ops, index, begun);
        while self.attended.is(index) && self.take_awaited_note(ops, index, !team.roll.seat.crowded)
        {
        }
        self.outcome(data)
    }

    /// Takes the note that a run awaits last, and says whether it had come.
    fn take_awaited_note(&mut self, ops: &mut dyn Ops, index: usize, spin: bool) -> bool {
        let run = &mut self.runs[index];
        let Some(awaited) = run.awaited.last() else { return false };
        let (Some(id), awaited) = (awaited.neighbour, *awaited) else { return false };
        let (team, signature) = (run.header.team, run.plan.signature);
        let (sequence, label) =
            (run.sequence, Label { team, signature, len: awaited.target.into.len });
        let Some(note) = self.neighbours.get(id).await_note(sequence, label, spin) else {
            return false;
        };
        let received = run.receive(ops, &mut self.pool, &awaited, note.bytes());
        drop(note);
        run.awaited.pop();
        self.resume(ops, index, received);
        true
    }

    /// Reads the notes that have come, and says whether there were any.
    pub(in crate::collective) fn poll(&mut self, ops: &mut dyn Ops) -> bool {
        let mut any = false;
        while let Attended::Running(index) = self.attended
            && (self.take_awaited_note(ops, index, false) || self.read_notes(ops))
        {
            any = true;
        }
        any
    }

    /// Ends the attended run if it is over, and gives the caller its output.
    pub(in crate::collective) fn outcome(&mut self, data: &mut Data<'_>) -> Option<Result<()>> {
        let index = match self.attended {
            Attended::Succeeded(index) => index,
            Attended::Running(_) => return None,
            _ => return self.failure(data),
        };
        self.attended = Attended::Nothing;
        match data {
            Data::Owned(_, output) => **output = self.retire(index),
            Data::Borrowed(Loan { output, .. }, _) => {
                let run = &mut self.runs[index];
                if run.plan.schedule.writes_output {
                    run.memory.empty_into(&mut output[..run.plan.schedule.extent(Area::Output)]);
                }
                if run.plan.schedule.longest_extent() > KEPT_ON_DESK {
                    self.retire(index);
                } else {
                    (self.desk, run.reduction) = (take(&mut run.memory), None);
                    self.idle_runs.push(index);
                }
            }
        }
        Some(Ok(()))
    }

    #[cold]
    fn failure(&mut self, data: &mut Data<'_>) -> Option<Result<()>> {
        let Attended::Failed(failed) = take(&mut self.attended) else { return None };
        if let Data::Owned(_, output) = data {
            **output = failed.buffer;
        }
        Some(Err(failed.error))
    }

    /// Lets the attended run, if there is one, go on in the background.
    pub(in crate::collective) fn leave(&mut self, ops: &mut dyn Ops) {
        match take(&mut self.attended) {
            Attended::Running(_) => self.close_slates(ops),
            Attended::Succeeded(index) => drop(self.retire(index)),
            Attended::Nothing | Attended::Failed(_) => {}
        }
    }

    /// Has all that the attended run waits for come as messages, which wake a sleeper.
    pub(in crate::collective) fn prepare_sleep(&mut self, ops: &mut dyn Ops) {
        self.close_slates(ops);
    }

    /// Whether a caller whose collective was over at once should advance all the same.
    #[inline(always)]
    pub(in crate::collective) fn is_advance_due(&mut self) -> bool {
        self.attendances += 1;
        self.attendances.is_multiple_of(ADVANCE_EVERY)
    }
}
