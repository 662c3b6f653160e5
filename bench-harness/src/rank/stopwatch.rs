//! Warm-up, timed batches, the percentile pass and the checked iterations around them.

use std::time::{Duration, Instant};

use transport::{Result, Transport};

use super::Lane;
use super::contenders::Contender;
use crate::results::quantile;
use crate::workload::Settings;

/// Shares of a size's time.
const WARM_UP: f64 = 0.12;
const BATCHES: f64 = 0.73;
const PERCENTILES: f64 = 0.1;
const ONE_BATCH: f64 = 1.0 / 32.0;

const LEAST_BATCHES: usize = 3;
/// How many batches a given number of iterations is cut into.
const COUNTED_BATCHES: u64 = 15;
const MOST_SINGLE_TIMINGS: u64 = 10_000;

/// Times one case on every lane at once. All decisions rest on times that the lanes share.
pub(super) struct Stopwatch<'a, T> {
    pub lane: &'a mut Lane<T>,
    pub settings: &'a Settings,
    /// The time for this case in this round.
    pub budget: Duration,
    /// Whether this lane's clock counts.
    pub clocked: bool,
    /// Numbers the checked iterations, so that no two have the same data.
    pub pass: &'a mut u64,
}

/// How long a batch took on the slowest lane, in seconds.
#[derive(Clone, Copy, Default)]
struct Lap {
    /// The iterations alone.
    timed: f64,
    /// With the barriers and checks between them.
    whole: f64,
}

/// A contender's timed batches.
#[derive(Default)]
pub(super) struct Laps {
    /// The seconds that one iteration took, in each batch.
    pub seconds: Vec<f64>,
    pub iterations: u64,
    spent: f64,
    /// The least seconds that an iteration has needed, checks included.
    pace: f64,
}

impl<T: Transport> Stopwatch<'_, T> {
    fn share(&self, share: f64) -> f64 {
        self.budget.as_secs_f64() * share
    }

    fn slowest(&mut self, seconds: [f64; 2]) -> Result<[f64; 2]> {
        self.lane.combine(if self.clocked { seconds } else { [0.0; 2] }, |all| {
            all.into_iter().fold([0.0; 2], |[a, b], [c, d]| [c.max(a), d.max(b)])
        })
    }

    fn time(&mut self, contender: &mut dyn Contender<T>, iterations: u64) -> Result<f64> {
        let mut seconds = [0.0];
        contender.time(self.lane, iterations, &mut seconds).map(|()| seconds[0])
    }

    /// Runs one iteration on fresh data and verifies it. Returns its time on this lane.
    pub(super) fn check(&mut self, contender: &mut dyn Contender<T>) -> Result<f64> {
        *self.pass += 1;
        contender.arm(self.lane, *self.pass)?;
        self.lane.barrier()?;
        let seconds = self.time(contender, 1)?;
        self.lane.barrier()?;
        contender.verify(self.lane)?;
        self.lane.barrier()?;
        Ok(seconds)
    }

    fn batch(&mut self, contender: &mut dyn Contender<T>, iterations: u64) -> Result<Lap> {
        let start = Instant::now();
        let timed = if self.settings.check {
            (0..iterations).map(|_| self.check(contender)).sum::<Result<f64>>()?
        } else {
            self.time(contender, iterations)?
        };
        let [timed, whole] = self.slowest([timed, start.elapsed().as_secs_f64()])?;
        Ok(Lap { timed, whole })
    }

    fn fitting(&self, share: f64, pace: f64) -> u64 {
        ((self.share(share) / pace.max(1e-10)) as u64).max(1)
    }

    /// Runs the untimed iterations, which also show how many fill a batch.
    pub(super) fn warm_up(&mut self, contender: &mut dyn Contender<T>) -> Result<Laps> {
        let mut pace = self.share(ONE_BATCH);
        match self.settings.warmup {
            Some(0) => {}
            Some(count) => pace = self.batch(contender, count)?.whole / count as f64,
            None => {
                let (mut count, mut spent) = (1, 0.0);
                while spent < self.share(WARM_UP) {
                    let whole = self.batch(contender, count)?.whole;
                    pace = pace.min(whole / count as f64);
                    // The barrier after a batch takes time too, if no clock here sees it.
                    spent += whole.max(self.share(WARM_UP) / 64.0);
                    count = self.fitting(ONE_BATCH, pace).min(count * 16);
                }
            }
        }
        Ok(Laps { pace, ..Laps::default() })
    }

    /// Times one more batch, if one is due, and says whether it was.
    pub(super) fn lap(
        &mut self,
        contender: &mut dyn Contender<T>,
        laps: &mut Laps,
    ) -> Result<bool> {
        let count = match self.settings.iterations {
            Some(total) => total.div_ceil(COUNTED_BATCHES).min(total - laps.iterations),
            None if laps.spent >= self.share(BATCHES) && laps.seconds.len() >= LEAST_BATCHES => 0,
            None => self.fitting(ONE_BATCH, laps.pace),
        };
        if count > 0 {
            let Lap { timed, whole } = self.batch(contender, count)?;
            laps.seconds.push(timed / count as f64);
            laps.iterations += count;
            laps.spent += whole.max(self.share(ONE_BATCH) / 2.0);
            laps.pace = laps.pace.min(whole / count as f64);
        }
        Ok(count > 0)
    }

    /// Times iterations one by one, and returns the 99th percentile of the slowest lane.
    pub(super) fn tail(&mut self, contender: &mut dyn Contender<T>, laps: &Laps) -> Result<f64> {
        let count = self.settings.iterations.unwrap_or(self.fitting(PERCENTILES, laps.pace));
        let mut singles = vec![0.0; count.min(MOST_SINGLE_TIMINGS) as usize];
        if self.settings.check {
            singles = singles.iter().map(|_| self.check(contender)).collect::<Result<_>>()?;
        } else {
            contender.time(self.lane, 1, &mut singles)?;
        }
        Ok(self.slowest([quantile(&singles, 0.99), 0.0])?[0])
    }
}
