//! Whether, and for how long, a context may sleep.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::Engine;
use super::wire::Kind;
use crate::Result;
use crate::driver::Armed;
use crate::waiting::nap_after;

/// How long to poll for an answer that is on its way, since a wake-up would add to its latency.
const PATIENCE_WHILE_PENDING: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_micros(300);

#[derive(Default)]
pub(super) struct Rest {
    /// The context's activity when it last went to sleep, unless the fabric then woke it.
    slept_at: Option<u64>,
    /// The activity when it was last seen to change, and when that was.
    idle_since: Option<(u64, Instant)>,
    /// The activity at the last call of `patience`, and after the last nudge.
    looked_at: u64,
    nudged_at: u64,
}

/// Waits until a descriptor is readable, and returns the index of the last that is.
pub(crate) fn await_readable(
    descriptors: &[BorrowedFd<'_>],
    timeout: Option<Duration>,
) -> Option<usize> {
    let mut polled: Vec<_> =
        descriptors.iter().map(|&fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // A signal only ends the sleep early.
    rustix::event::poll(&mut polled, timeout.as_ref()).ok()?;
    polled.iter().rposition(|fd| !fd.revents().is_empty())
}

impl Engine {
    pub(crate) fn patience(&mut self) -> Duration {
        let activity = self.stats.activity();
        if std::mem::replace(&mut self.rest.looked_at, activity) == activity
            && self.rest.nudged_at != activity
        {
            self.nudge_targets();
            self.rest.nudged_at = self.stats.activity();
        }
        match self.rest.slept_at {
            Some(slept_at) if slept_at == activity => Duration::ZERO,
            _ if self.operations.is_empty() && self.attended.is_empty() => PATIENCE,
            _ => PATIENCE_WHILE_PENDING,
        }
    }

    /// A target that has no descriptor cannot see the native accesses that it serves, and would
    /// take ever longer naps between them. A packet shows it that it is in use.
    fn nudge_targets(&mut self) {
        if self.operations.is_empty() || !self.driver.descriptors().is_empty() {
            return;
        }
        for link in self.links.ids(|link| link.ready && link.origin.in_driver > 0) {
            self.expendable(link, Kind::Credit.head(), 0);
            self.commit(link);
        }
    }

    /// With `naps` true, there is more to look after than this engine can be woken for.
    pub(crate) fn prepare_sleep(&mut self, naps: bool) -> Option<Duration> {
        self.commit_all();
        let queued = !self.completions.is_empty()
            || !self.chores.is_empty()
            || self.arrivals.has_deliverable();
        let bell = self.inbox.bell().is_ok();
        if queued || self.departures.pending || !self.inbox.arm() {
            return Some(Duration::ZERO);
        }
        let stalled = self.attended.iter().any(|&link| {
            let link = &self.links[link];
            link.has_work() || link.has_credit_news()
        });
        match self.driver.arm() {
            Armed::NotNow => Some(Duration::ZERO),
            Armed::Sleep if bell && !stalled && !naps => None,
            Armed::Sleep | Armed::Nap => Some(nap_after(self.idle_time())),
        }
    }

    /// Arms the driver for the progress thread, and says whether that may sleep.
    pub(crate) fn arm_driver(&mut self) -> bool {
        self.driver.arm() != Armed::NotNow
    }

    fn idle_time(&mut self) -> Duration {
        let (activity, now) = (self.stats.activity(), Instant::now());
        self.rest.idle_since.take_if(|(then, _)| *then != activity);
        now - self.rest.idle_since.get_or_insert((activity, now)).1
    }

    pub(crate) fn driver_descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.driver.descriptors()
    }

    /// The bell first, then the driver's.
    pub(crate) fn descriptors(&self) -> Result<Vec<BorrowedFd<'_>>> {
        Ok([self.inbox.bell()?].into_iter().chain(self.driver.descriptors()).collect())
    }

    pub(crate) fn sleep(&mut self, timeout: Option<Duration>) {
        if timeout == Some(Duration::ZERO) {
            return;
        }
        self.stats.sleeps += 1;
        let woken_by = await_readable(&self.descriptors().unwrap_or_default(), timeout);
        // The fabric may have work that shows in no event, such as serving native accesses.
        self.rest.slept_at = woken_by.is_none().then(|| self.stats.activity());
    }
}
