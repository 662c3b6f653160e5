//! The start of a brief collective, which needs no [`Run`](super::run::Run) until it has to wait.

use bytemuck::bytes_of;

use super::Engine;
use super::memory::{Memory, copy};
use super::neighbours::Neighbours;
use super::slate::Label;
use super::wire::Header;
use crate::collective::plan::{Outline, Plan};
use crate::collective::schedule::{Area, Merge, Source, Step};
use crate::collective::team::Roll;
use crate::collective::{Reduction, Team};
use crate::{Dispatch, MAX_IMMEDIATE, Ops};

/// A caller's slices, and what combines them.
pub(in crate::collective) struct Loan<'a> {
    pub(in crate::collective) input: Option<&'a [u8]>,
    pub(in crate::collective) output: &'a mut [u8],
    pub(in crate::collective) reduction: Option<&'a Reduction>,
}

impl Loan<'_> {
    #[inline(always)]
    pub(in crate::collective) fn source(&self) -> Source {
        Source { in_place: self.input.is_none(), private: false }
    }

    /// Fails unless its slices are long enough for `plan`.
    #[inline(always)]
    pub(super) fn check(&self, plan: &Plan) -> crate::Result<()> {
        plan.check_buffers(self.input.map_or(0, <[u8]>::len), self.output.len())
    }
}

/// How far a sprint has got.
#[derive(Clone, Copy)]
pub(in crate::collective) enum Sprint {
    /// To the end, by notes alone.
    Silent,
    /// To the end, with messages that may not have left yet.
    Sent,
    /// To this step, from which a run has to go on with what lies on the desk.
    Stopped(u32),
    /// Nowhere.
    Unready,
}

impl Engine {
    /// Sprints, if the collective is like the team's last and needs no preparation.
    #[inline(always)]
    pub(in crate::collective) fn sprint_again(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        outline: Outline,
        loan: &mut Loan<'_>,
    ) -> Sprint {
        let state = &self.teams[team.slot];
        let is_ready = state
            .plans
            .repeated(outline)
            .is_some_and(|plan| loan.check(plan).is_ok() && self.desk.holds(&plan.schedule));
        if is_ready && state.failure.is_none() {
            self.sprint(ops, team, loan)
        } else {
            Sprint::Unready
        }
    }

    /// Copies the data to the desk, and takes the steps of the team's latest plan for as long as
    /// each can be taken at once. The plan must suit both the loan and the desk.
    #[inline(never)]
    pub(super) fn sprint(&mut self, ops: &mut dyn Ops, team: &Team, loan: &mut Loan<'_>) -> Sprint {
        let (state, desk) = (&mut self.teams[team.slot], &mut self.desk);
        let (plan, sequence) = (&**state.plans.latest(), state.next);
        let schedule = &plan.schedule;
        let output = &mut loan.output[..schedule.extent(Area::Output)];
        if let Some(input) = loan.input {
            desk.fill(Area::Input, &input[..schedule.extent(Area::Input)]);
        }
        if plan.needs_output {
            desk.fill(Area::Output, output);
        }
        let is_alone = state.is_quiet() && self.idle_runs.len() == self.runs.len();
        if !(plan.is_brief && is_alone) || self.neighbours.has_newcomers() {
            return Sprint::Stopped(0);
        }
        let neighbours = &mut self.neighbours;
        let mut runner =
            Runner { ops, roll: &team.roll, plan, sequence, neighbours, reached: Sprint::Silent };
        if let Err(step) = runner.take_steps(desk, loan.reduction) {
            return Sprint::Stopped(step as u32);
        }
        if schedule.writes_output {
            desk.empty_into(output);
        }
        let reached = runner.reached;
        state.pass();
        reached
    }
}

struct Runner<'a> {
    ops: &'a mut dyn Ops,
    roll: &'a Roll,
    plan: &'a Plan,
    sequence: u64,
    neighbours: &'a mut Neighbours,
    reached: Sprint,
}

impl Runner<'_> {
    /// Fails with the first step that cannot be taken at once.
    #[inline(always)]
    fn take_steps(
        &mut self,
        desk: &mut Memory,
        reduction: Option<&Reduction>,
    ) -> Result<(), usize> {
        let Runner { roll, plan, sequence, .. } = *self;
        for &id in &plan.heard {
            self.neighbours.open(id);
        }
        let label = |len| Label { team: roll.id, signature: plan.signature, len };
        let spin = !roll.seat.crowded;
        for (at, (step, neighbour)) in plan.schedule.steps.iter().zip(&plan.neighbours).enumerate()
        {
            match (step, *neighbour) {
                (Step::Send { peer, from }, neighbour) => {
                    let bytes = desk.read(*from);
                    let is_noted = neighbour.is_some_and(|id| {
                        let waits = spin && !plan.is_mutual;
                        self.neighbours.get(id).leave_note(
                            sequence,
                            label(bytes.len()),
                            waits,
                            bytes,
                        )
                    });
                    if !is_noted {
                        self.reached = Sprint::Sent;
                        send(
                            self.ops,
                            roll,
                            *peer,
                            Header::new(roll.id, sequence, plan.signature),
                            bytes,
                        )
                        .ok_or(at)?;
                    }
                }
                (Step::Receive { target, .. }, Some(id)) => {
                    let (into, how) = desk.target(target);
                    let note =
                        self.neighbours.get(id).await_note(sequence, label(into.len()), spin);
                    merge(reduction, how, into, note.ok_or(at)?.bytes());
                }
                (Step::Receive { .. }, None) => return Err(at),
                (Step::Local { from, into, combine }, _) => {
                    let (into, from) = desk.write_and_read(*into, *from);
                    merge(
                        reduction,
                        if *combine { Merge::Onto } else { Merge::Replace },
                        into,
                        from,
                    );
                }
                (Step::Wait, _) => {}
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn merge(reduction: Option<&Reduction>, how: Merge<&[u8]>, into: &mut [u8], arrived: &[u8]) {
    match (reduction, how) {
        (None, _) | (_, Merge::Replace) => copy(into, arrived),
        (Some(reduction), _) => reduction.merge(how, into, arrived),
    }
}

#[inline(never)]
fn send(ops: &mut dyn Ops, roll: &Roll, peer: u32, header: Header, bytes: &[u8]) -> Option<()> {
    (size_of::<Header>() + bytes.len() <= MAX_IMMEDIATE).then_some(())?;
    ops.send_immediate(roll.member(peer), Dispatch::COLLECTIVE, bytes_of(&header), bytes).ok()
}
