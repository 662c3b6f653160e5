//! The collective tests. Every rank takes part, and each channel is a team of its own.

use std::mem::take;

use transport::collective::{Collective, Parts, ReduceOp, Reduction, Team};
use transport::{
    Buffer, Done, HandlerId, Job, Notify, Ops, Outcome, Result, SharedBuffer, Started, Transport,
    error,
};

use super::data::{self, Guards};
use super::exercise::{Exercise, ROOT};
use super::script::{self, Flow, Script};
use super::{Api, Case, Memory, Setup, Side, Sides, Test};

/// As an application would, a test passes short data as slices, and long data in buffers.
const SLICES_UP_TO: usize = 2048;

pub(super) fn build<T: Transport>(setup: &mut Setup<'_, T>) -> Result<Sides<T>> {
    let api = setup.api(&[Api::Blocking, Api::Callbacks])?;
    let (case, memory, touch) = (setup.case, setup.settings.memory, setup.settings.touch);
    let team = Team::world(setup.transport())?;
    let mut member = Member::new(setup.transport().job(), team, case, memory)?;
    member.touch = touch;
    let side: Box<dyn Side<T>> = match api {
        Api::Callbacks => script::install(setup, true, None, |id| Chained { id, member, left: 0 })?,
        _ => Box::new(member),
    };
    Ok((vec![side], api))
}

/// One member of a team, with its buffers for one collective.
pub(crate) struct Member {
    team: Team,
    exercise: Exercise,
    sum: Reduction,
    input: Option<SharedBuffer>,
    output: Buffer,
    guards: Guards,
    /// What the output must hold, from `arm` until `verify`.
    expected: Option<Vec<u8>>,
    touch: bool,
}

impl Member {
    pub(crate) fn new(job: &Job, team: Team, case: Case, memory: Memory) -> Result<Self> {
        let exercise = Exercise::new(case, team.rank(), team.size());
        // Guards would share its allocation, and keep it from being thawed.
        let (input, _) = data::allocate(job, memory, exercise.input_len())?;
        let (output, guards) = data::allocate(job, memory, exercise.output_len())?;
        let (sum, input) = (Reduction::of::<f64>(ReduceOp::Sum)?, Some(input.freeze()));
        Ok(Member { team, exercise, sum, input, output, guards, expected: None, touch: false })
    }

    fn write_input<R>(&mut self, write: impl FnOnce(&mut Self, &mut [u8]) -> R) -> Result<R> {
        let input = self.input.take().and_then(|input| input.thaw().ok());
        let mut input = input.ok_or_else(|| error!(Invalid, "the library has kept the input"))?;
        let result = write(self, &mut input);
        self.input = Some(input.freeze());
        Ok(result)
    }

    /// Writes this pass's data, and spoils the output.
    pub(crate) fn arm(&mut self, pass: u64) -> Result<()> {
        let expected =
            self.write_input(|it, input| it.exercise.arm(pass, input, &mut it.output))?;
        self.expected = Some(expected);
        Ok(())
    }

    pub(crate) fn verify(&mut self) -> Result<()> {
        data::compare(&self.output, &self.expected.take().unwrap_or_default())?;
        self.guards.verify()
    }

    /// Runs the collective so many times, with blocking calls.
    pub(crate) fn repeat(&mut self, transport: &mut impl Transport, times: u64) -> Result<()> {
        if self.exercise.case.test == Test::Barrier {
            return (0..times).try_for_each(|_| self.team.barrier(transport));
        }
        let input = self.input.as_deref().unwrap_or_default();
        if input.len().max(self.output.len()) <= SLICES_UP_TO && !self.touch {
            let (collective, output) = (collective(&self.exercise, &self.sum), &mut *self.output);
            return (0..times).try_for_each(|_| {
                self.team.run_borrowed(transport, collective, Some(input), output)
            });
        }
        (0..times).try_for_each(|_| {
            let output = self.begin()?;
            let done = self.team.run(
                transport,
                collective(&self.exercise, &self.sum),
                self.input.as_ref(),
                output,
            )?;
            self.finish(done);
            Ok(())
        })
    }

    #[inline]
    fn begin(&mut self) -> Result<Buffer> {
        if self.touch && self.expected.is_none() {
            self.write_input(|_, input| data::touch_to_send(input))?;
        }
        Ok(take(&mut self.output))
    }

    #[inline]
    fn finish(&mut self, done: Done) {
        self.output = done.buffer.unwrap_or_default();
        if self.touch {
            data::touch_received(&self.output);
        }
    }
}

#[inline]
fn collective<'a>(exercise: &'a Exercise, reduction: &'a Reduction) -> Collective<'a> {
    let Exercise { case: Case { test, bytes: len }, ref sent, ref received, .. } = *exercise;
    let (root, parts) = (ROOT, Parts::packed(received));
    match test {
        Test::Bcast => Collective::Broadcast { root, len },
        Test::Alltoall => Collective::Alltoall { len },
        Test::Alltoallv => Collective::Alltoallv { send: Parts::packed(sent), receive: parts },
        Test::Allgather => Collective::Allgather { len },
        Test::Allgatherv => Collective::Allgatherv { parts },
        Test::Gather => Collective::Gather { root, len },
        Test::Gatherv => Collective::Gatherv { root, len: sent[0], parts },
        Test::Scatter => Collective::Scatter { root, len },
        Test::Allreduce => Collective::Allreduce { len, reduction },
        Test::Reduce => Collective::Reduce { root, len, reduction },
        _ => Collective::Barrier,
    }
}

impl<T: Transport> Side<T> for Member {
    fn arm(&mut self, _: &mut T, pass: u64) -> Result<()> {
        Member::arm(self, pass)
    }

    fn verify(&mut self, _: &mut T) -> Result<()> {
        Member::verify(self)
    }

    fn start(&mut self, transport: &mut T, iterations: u64) -> Result<()> {
        self.repeat(transport, iterations)
    }
}

/// Starts each collective from the completion of the one before.
struct Chained {
    id: HandlerId,
    member: Member,
    left: u64,
}

impl Script for Chained {
    fn arm(&mut self, _: &mut dyn Ops, pass: u64) -> Result<()> {
        self.member.arm(pass)
    }

    fn verify(&mut self, _: &mut dyn Ops) -> Result<()> {
        self.member.verify()
    }

    fn begin(&mut self, ops: &mut dyn Ops, iterations: u64) -> Result<Flow> {
        for left in (0..iterations).rev() {
            self.left = left;
            let (output, notify) = (self.member.begin()?, Notify::Handler(self.id, 0));
            let Member { team, input, exercise, sum, .. } = &self.member;
            match team.start(ops, collective(exercise, sum), input.as_ref(), output, notify)? {
                Started::Done(done) => self.member.finish(done),
                Started::Pending => return Ok(Flow::Running),
            }
        }
        Ok(Flow::Over)
    }

    fn completed(&mut self, ops: &mut dyn Ops, _: u64, outcome: Outcome) -> Result<Flow> {
        self.member.finish(outcome?);
        self.begin(ops, self.left)
    }
}
