//! When a wait polls, yields, sleeps and gives up.

use std::time::{Duration, Instant};

use crate::{Endpoint, Error, error};

/// Polls between two looks at the clock.
const POLLS_PER_LOOK: u32 = 128;
/// Past this, the peer may be waiting for our core.
const YIELD_AFTER: Duration = Duration::from_micros(30);

/// How long to nap when something may happen that wakes no one. It grows with the idle time, so
/// that a nap adds a small share to a wait and an idle rank costs next to nothing.
pub(crate) fn nap_after(idle: Duration) -> Duration {
    (idle / 8).clamp(Duration::from_micros(20), Duration::from_millis(8))
}

pub(crate) enum Pause {
    Poll,
    Sleep,
    Expired,
}

/// The state of one wait.
pub(crate) struct Waiting {
    timeout: Option<Duration>,
    crowded: bool,
    polls_left: u32,
    worked: bool,
    /// When the wait began and when it last saw work. Short waits never read the clock.
    clock: Option<(Instant, Instant)>,
}

impl Waiting {
    #[inline]
    pub(crate) fn new(timeout: Option<Duration>, crowded: bool) -> Self {
        let polls_left = if crowded || timeout.is_some_and(|t| t < YIELD_AFTER) { 0 } else { 32 };
        Waiting { timeout, crowded, polls_left, worked: false, clock: None }
    }

    /// Called after each `advance` that did not end the wait.
    #[inline]
    pub(crate) fn pause(&mut self, worked: bool, patience: impl FnOnce() -> Duration) -> Pause {
        self.worked |= worked;
        if self.polls_left > 0 {
            self.polls_left -= 1;
            return Pause::Poll;
        }
        self.look(patience())
    }

    #[cold]
    fn look(&mut self, patience: Duration) -> Pause {
        let now = Instant::now();
        let (began, last_work) = self.clock.get_or_insert((now, now));
        if self.timeout.is_some_and(|timeout| now - *began >= timeout) {
            return Pause::Expired;
        }
        let worked = std::mem::take(&mut self.worked);
        if worked {
            *last_work = now;
        }
        let idle = now - *last_work;
        if !worked && idle >= patience {
            return Pause::Sleep;
        }
        if !worked && (self.crowded || idle >= YIELD_AFTER) {
            std::thread::yield_now();
        }
        if !self.crowded {
            self.polls_left = POLLS_PER_LOOK;
        }
        Pause::Poll
    }

    /// The shorter of `limit` and the time left.
    pub(crate) fn shortest(&self, limit: Option<Duration>) -> Option<Duration> {
        let spent = self.clock.map_or(Duration::ZERO, |(began, _)| began.elapsed());
        limit.into_iter().chain(self.timeout.map(|timeout| timeout.saturating_sub(spent))).min()
    }

    /// Like `shortest`, but no longer than a nap.
    pub(crate) fn nap(&self, limit: Option<Duration>) -> Option<Duration> {
        let nap = nap_after(self.clock.map_or(Duration::ZERO, |(_, work)| work.elapsed()));
        self.shortest(Some(limit.map_or(nap, |limit| limit.min(nap))))
    }

    #[cold]
    pub(crate) fn timed_out(&self, waiter: Endpoint) -> Error {
        let timeout = self.timeout.unwrap_or_default();
        tracing::debug!(%waiter, ?timeout, "a wait timed out");
        error!(TimedOut, "{waiter} waited {timeout:?} in vain: is its peer advancing?")
    }
}
