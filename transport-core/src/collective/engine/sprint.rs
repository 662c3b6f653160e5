//! The start of a brief collective, which needs no [`Run`](super::run::Run) until it has to wait.

use bytemuck::bytes_of;

use super::Engine;
use super::memory::copy;
use super::slate::Label;
use super::wire::Header;
use crate::collective::schedule::{Merge, Step};
use crate::collective::{Reduction, Team};
use crate::{Dispatch, MAX_IMMEDIATE, Ops};

impl Engine {
    /// Takes the steps of the team's latest plan on the desk, for as long as each can be taken
    /// at once. Returns the first that cannot, from which a run has to go on.
    #[inline(always)]
    pub(super) fn sprint(
        &mut self,
        ops: &mut dyn Ops,
        team: &Team,
        reduction: Option<&Reduction>,
    ) -> Option<usize> {
        let (state, roll, desk) = (&mut self.teams[team.slot], &*team.roll, &mut self.desk);
        let (plan, sequence) = (state.plans.latest(), state.next);
        if !(plan.is_brief && state.is_quiet() && self.idle_runs.len() == self.runs.len()) {
            return Some(0);
        }
        if self.neighbours.has_newcomers() {
            return Some(0);
        }
        plan.heard.iter().for_each(|&id| self.neighbours.open(id));
        let label = |len| Label { team: roll.id, signature: plan.signature, len };
        let merge = |how: Merge<&[u8]>, into: &mut [u8], arrived: &[u8]| match (reduction, how) {
            (None, _) | (_, Merge::Replace) => copy(into, arrived),
            (Some(reduction), _) => reduction.merge(how, into, arrived),
        };
        for (at, (step, neighbour)) in plan.schedule.steps.iter().zip(&plan.neighbours).enumerate()
        {
            match step {
                Step::Send { peer, from } => {
                    let bytes = desk.read(*from);
                    let slate = neighbour.and_then(|id| self.neighbours.get(id).slate.as_mut());
                    if slate.is_some_and(|it| it.write(sequence, roll.id, plan.signature, bytes)) {
                        continue;
                    }
                    let (to, header) =
                        (roll.member(*peer), Header::new(roll.id, sequence, plan.signature));
                    if size_of::<Header>() + bytes.len() > MAX_IMMEDIATE
                        || ops
                            .send_immediate(to, Dispatch::COLLECTIVE, bytes_of(&header), bytes)
                            .is_err()
                    {
                        return Some(at);
                    }
                }
                Step::Receive { target, .. } => {
                    let Some(id) = *neighbour else { return Some(at) };
                    let ((into, how), origin) = (desk.target(target), self.neighbours.get(id));
                    let (label, spin) = (label(into.len()), !roll.seat.crowded);
                    if origin
                        .take_note(sequence, label, spin, |bytes| merge(how, into, bytes))
                        .is_none()
                    {
                        return Some(at);
                    }
                }
                Step::Local { from, into, combine } => {
                    let (into, from) = desk.write_and_read(*into, *from);
                    merge(if *combine { Merge::Onto } else { Merge::Replace }, into, from);
                }
                Step::Wait => {}
            }
        }
        state.pass();
        None
    }
}
