//! What is timed: a test through the library, or the same on a bare API.

use std::time::Instant;

use transport::{Result, Transport};

use super::Lane;
use crate::baseline::Baseline;
use crate::pami;
use crate::workload::{Api, Case, Settings, Setup, Side};

/// One lane's part in a test. The steps are those of a [`Side`].
pub(super) trait Contender<T> {
    fn arm(&mut self, lane: &mut Lane<T>, pass: u64) -> Result<()>;
    /// Times `iterations` for each of `seconds`.
    fn time(&mut self, lane: &mut Lane<T>, iterations: u64, seconds: &mut [f64]) -> Result<()>;
    fn verify(&mut self, lane: &mut Lane<T>) -> Result<()>;
}

fn time_each(seconds: &mut [f64], mut run: impl FnMut() -> Result<()>) -> Result<()> {
    seconds.iter_mut().try_for_each(|seconds| {
        let start = Instant::now();
        run().map(|()| *seconds = start.elapsed().as_secs_f64())
    })
}

impl<T> Contender<T> for Box<dyn Baseline> {
    fn arm(&mut self, _: &mut Lane<T>, pass: u64) -> Result<()> {
        Baseline::arm(&mut **self, pass);
        Ok(())
    }

    fn time(&mut self, _: &mut Lane<T>, iterations: u64, seconds: &mut [f64]) -> Result<()> {
        time_each(seconds, || self.run(iterations))
    }

    fn verify(&mut self, _: &mut Lane<T>) -> Result<()> {
        Baseline::verify(&mut **self)
    }
}

/// The sides of all of a lane's channels.
pub(super) struct Library<T> {
    /// Each with its channel. The active ones come first.
    sides: Vec<(usize, Box<dyn Side<T>>)>,
    active: usize,
    /// What the first run has passed through PAMI. Others are timed, and not looked at.
    pub(super) paths: Option<pami::Bits>,
}

impl<T: Transport> Library<T> {
    pub(super) fn new() -> Self {
        Library { sides: Vec::new(), active: 0, paths: None }
    }

    /// Builds the sides, and says which interface they call.
    pub(super) fn build(
        &mut self,
        lane: &mut Lane<T>,
        case: Case,
        settings: &Settings,
    ) -> Result<Api> {
        let mut called = Api::Callbacks;
        for channel in 0..lane.contexts.len() {
            let sides;
            (sides, called) = Setup { lane, channel, case, settings }.build()?;
            self.sides.extend(sides.into_iter().map(|side| (channel, side)));
        }
        self.sides.sort_by_key(|(_, side)| !side.is_active());
        self.active = self.sides.partition_point(|(_, side)| side.is_active());
        Ok(called)
    }

    fn run(&mut self, lane: &mut Lane<T>, iterations: u64) -> Result<()> {
        if self.paths.is_none() {
            self.paths = Some(pami::take_paths(&mut lane.contexts));
            self.run(lane, iterations)?;
            self.paths = Some(pami::take_paths(&mut lane.contexts));
            return Ok(());
        }
        let active = &mut self.sides[..self.active];
        if let ([(_, side)], [context]) = (&mut *active, &mut lane.contexts[..]) {
            return side.run(context, iterations);
        }
        for (channel, side) in &mut *active {
            side.start(&mut lane.contexts[*channel], iterations)?;
        }
        lane.spin_until(|contexts| {
            let mut polls =
                active.iter_mut().map(|(channel, side)| side.poll(&mut contexts[*channel]));
            let over = polls.try_fold(true, |all, over| over.map(|over| all && over));
            over.map(|over| over.then_some(())).transpose()
        })?
    }

    pub(super) fn retire(mut self, lane: &mut Lane<T>) {
        self.sides.iter_mut().for_each(|(channel, side)| side.retire(&mut lane.contexts[*channel]));
    }
}

impl<T: Transport> Contender<T> for Library<T> {
    fn arm(&mut self, lane: &mut Lane<T>, pass: u64) -> Result<()> {
        self.sides
            .iter_mut()
            .try_for_each(|(channel, side)| side.arm(&mut lane.contexts[*channel], pass))
    }

    fn time(&mut self, lane: &mut Lane<T>, iterations: u64, seconds: &mut [f64]) -> Result<()> {
        if let Some(borrower) = self.sides.first_mut().and_then(|(_, side)| side.borrower()) {
            let (context, timed) = borrower.time(lane.contexts.remove(0), iterations, seconds)?;
            lane.contexts.push(context);
            return timed;
        }
        time_each(seconds, || self.run(lane, iterations))
    }

    fn verify(&mut self, lane: &mut Lane<T>) -> Result<()> {
        lane.alarm.check()?;
        self.sides
            .iter_mut()
            .try_for_each(|(channel, side)| side.verify(&mut lane.contexts[*channel]))
    }
}
