//! The one run whose caller waits for it. It needs no completion, and may receive notes.

use super::Engine;
use super::memory::Memory;
use super::neighbours::Neighbour;
use super::slate::{Label, SLOTS};
use crate::collective::schedule::{Area, Source};
use crate::collective::{Collective, Team};
use crate::{Buffer, Failed, Ops, Result};

/// A few crossings between distant cores, during which the context is not advanced.
const SPINS: u32 = 48;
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
    /// Copied in and out.
    Borrowed(Option<&'a [u8]>, &'a mut [u8]),
    /// Taken. The output is put back at the end.
    Owned(Option<Buffer>, &'a mut Option<Buffer>),
}

impl Engine {
    /// Starts a collective for a caller that then asks for its `outcome` until it has one, or
    /// else calls `leave`.
    #[inline(always)]
    pub(in crate::collective) fn attend(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        collective: &Collective<'_>,
        data: &mut Data<'_>,
    ) -> Result<()> {
        let index = match data {
            Data::Borrowed(input, output) => self.stage(ops, team, collective, *input, output)?,
            Data::Owned(input, output) => {
                self.prepare(ops, team, collective, input.take(), output)?
            }
        };
        if self.neighbours.has_newcomers() {
            self.greet_newcomers(ops);
        }
        if self.idle_runs.len() == self.runs.len() {
            self.runs[index].plan.heard.iter().for_each(|&id| self.neighbours.open(id));
        }
        self.attended = Attended::Running(index);
        let begun = self.begin(team, collective, index);
        self.resume(ops, index, begun);
        let mut spins = if team.roll.seat.crowded { 0 } else { SPINS };
        while self.attended.is(index) && self.take_notes(ops, index, &mut spins) {}
        Ok(())
    }

    /// Readies the next idle run with copies of borrowed data.
    #[inline(always)]
    fn stage(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        collective: &Collective<'_>,
        input: Option<&[u8]>,
        output: &[u8],
    ) -> Result<usize> {
        let source = Source { in_place: input.is_none(), private: false };
        let index = self.plan_run(ops, team, collective, source)?;
        let run = &mut self.runs[index];
        run.plan.check_buffers(input.map_or(0, <[u8]>::len), output.len())?;
        let schedule = &run.plan.schedule;
        run.memory.grow(ops, &mut self.pool, schedule)?;
        run.staged = true;
        if let Some(input) = input {
            run.memory.fill(Area::Input, &input[..schedule.extent(Area::Input)]);
        }
        if run.plan.needs_output {
            run.memory.fill(Area::Output, &output[..schedule.extent(Area::Output)]);
        }
        Ok(index)
    }

    /// Looks for the note that a run awaits last, and says whether to look again at once.
    #[inline(always)]
    fn take_notes(&mut self, ops: &mut dyn Ops, index: usize, spins: &mut u32) -> bool {
        let run = &mut self.runs[index];
        let Some(&awaited) = run.awaited.last() else { return false };
        let Some(Neighbour { slate: Some(slate), is_prompt, .. }) =
            awaited.neighbour.map(|id| self.neighbours.get(id))
        else {
            return false;
        };
        let (team, signature) = (run.header.team, run.plan.signature);
        let expected = Label { team, signature, len: awaited.target.into.len };
        loop {
            for slot in 0..SLOTS {
                if let Some(note) = slate.read(slot).filter(|note| note.sequence == run.sequence)
                    && let (label, bytes) = note.contents()
                    && label == expected
                {
                    let received = run.receive(ops, &mut self.pool, &awaited, bytes);
                    slate.open(slot);
                    *is_prompt = true;
                    self.notes_read += 1;
                    run.awaited.pop();
                    self.resume(ops, index, received);
                    return true;
                }
            }
            if *spins == 0 || !*is_prompt {
                *is_prompt = false;
                return false;
            }
            *spins -= 1;
            // Without the pause, we take the line back before the peer has written to it.
            std::hint::spin_loop();
        }
    }

    /// Reads the notes that have come, and says whether there were any.
    pub(in crate::collective) fn poll(&mut self, ops: &mut dyn Ops) -> bool {
        let mut any = false;
        while let Attended::Running(index) = self.attended {
            if !(self.take_notes(ops, index, &mut 0) || self.read_notes(ops)) {
                break;
            }
            any = true;
        }
        any
    }

    /// Ends the attended run if it is over, and gives the caller its output.
    #[inline(always)]
    pub(in crate::collective) fn outcome(&mut self, data: &mut Data<'_>) -> Option<Result<()>> {
        let index = match self.attended {
            Attended::Succeeded(index) => index,
            Attended::Running(_) => return None,
            _ => return self.failure(data),
        };
        self.attended = Attended::Nothing;
        match data {
            Data::Owned(_, output) => **output = self.retire(index),
            Data::Borrowed(_, output) => {
                let run = &mut self.runs[index];
                if run.plan.schedule.writes_output {
                    run.memory.empty_into(&mut output[..run.plan.schedule.extent(Area::Output)]);
                }
                if run.plan.schedule.longest_extent() > Memory::RESIDENT {
                    self.retire(index);
                } else {
                    // It keeps its buffers for the next call.
                    run.reduction = None;
                    self.idle_runs.push(index);
                }
            }
        }
        Some(Ok(()))
    }

    #[cold]
    fn failure(&mut self, data: &mut Data<'_>) -> Option<Result<()>> {
        let Attended::Failed(failed) = std::mem::take(&mut self.attended) else { return None };
        if let Data::Owned(_, output) = data {
            **output = failed.buffer;
        }
        Some(Err(failed.error))
    }

    /// Lets the attended run, if there is one, go on in the background.
    pub(in crate::collective) fn leave(&mut self, ops: &mut dyn Ops) {
        match std::mem::take(&mut self.attended) {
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
