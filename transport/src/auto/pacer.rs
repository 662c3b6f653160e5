//! Decides which of a context's polls include the network.
//!
//! Polling a network can cost several times a whole local message. One that is in use is polled
//! every time, and an idle one so seldom that it takes a small share of the context's time.

use std::time::Duration;

/// An idle network gets one part in this many of the time.
const IDLE_SHARE: u32 = 48;

/// How long a network counts as in use after the last sign of it: many round trips.
const BUSY_FOR: Duration = Duration::from_micros(200);

/// A poll this many times dearer than an idle one did something, such as serve a peer's RMA.
const WORK_FACTOR: u32 = 4;

/// It may also have met an interrupt, so the network then counts as in use for only this many
/// times its cost.
const WORK_ECHO: u32 = 8;

/// Bounds the wait between two polls where the clock cannot resolve their cost.
const MAX_STRIDE: u32 = 4096;

/// Even the coarse clock costs as much as a local poll, so only one poll in this many reads it.
const TICK_EVERY: u32 = 8;

/// Counts polls, since reading a fine clock in each would itself slow local traffic.
pub(super) struct Pacer {
    /// Polls left until the network's turn.
    countdown: u32,
    /// Polls from one turn to the next.
    stride: u32,
    /// The coarse clock at the last turn. It catches a caller that has slowed down.
    tick: u64,
    in_use: bool,
    busy_until: Duration,
    last_turn: Duration,
    idle_cost: Duration,
}

impl Pacer {
    pub fn new() -> Self {
        Pacer {
            countdown: 0,
            stride: 1,
            tick: 0,
            in_use: false,
            busy_until: Duration::ZERO,
            last_turn: Duration::ZERO,
            idle_cost: BUSY_FOR,
        }
    }

    /// Notes that something was sent to the network, or came from it.
    #[inline]
    pub fn note_use(&mut self) {
        self.in_use = true;
        self.poll_next();
    }

    /// Gives the network the next poll.
    #[inline]
    pub fn poll_next(&mut self) {
        self.countdown = 0;
    }

    /// Counts a poll, and says whether it is the network's turn.
    #[inline]
    pub fn is_due(&mut self, tick: impl FnOnce() -> u64) -> bool {
        self.countdown = self.countdown.saturating_sub(1);
        if !self.countdown.is_multiple_of(TICK_EVERY) {
            return false;
        }
        self.countdown == 0 || {
            let tick = tick();
            std::mem::replace(&mut self.tick, tick) != tick
        }
    }

    /// Plans the next turn from when this one began and ended.
    pub fn note_turn(&mut self, began: Duration, ended: Duration) {
        let cost = ended - began;
        if std::mem::take(&mut self.in_use) {
            self.busy_until = ended + BUSY_FOR;
        } else if cost > self.idle_cost * WORK_FACTOR {
            self.busy_until = self.busy_until.max(ended + BUSY_FOR.min(cost * WORK_ECHO));
        }
        // Follows a fall at once, and slowly the rise that more connections bring.
        self.idle_cost = cost.min(self.idle_cost + self.idle_cost / 256 + Duration::from_nanos(1));

        let polls = (self.stride - self.countdown).max(1);
        let between = began - std::mem::replace(&mut self.last_turn, ended);
        self.stride = if ended < self.busy_until {
            1
        } else {
            let wanted = (self.idle_cost * IDLE_SHARE * polls).div_duration_f32(between);
            // Grows gradually, so that one quick interval does not make a long gap.
            (wanted as u32).clamp(1, MAX_STRIDE.min(2 * self.stride))
        };
        self.countdown = self.stride;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NETWORK_POLL: Duration = Duration::from_nanos(400);
    const TICK: Duration = Duration::from_millis(4);

    /// A context that polls on a simulated clock.
    struct Caller {
        pacer: Pacer,
        now: Duration,
    }

    impl Caller {
        /// One that has spun on an idle network for a while.
        fn settled() -> Self {
            let mut caller = Caller { pacer: Pacer::new(), now: Duration::ZERO };
            caller.turns(100_000, Duration::from_nanos(20), NETWORK_POLL);
            caller
        }

        /// How many of `polls`, which come `gap` apart, go to a network that takes `cost`.
        fn turns(&mut self, polls: u32, gap: Duration, cost: Duration) -> u32 {
            let mut turns = 0;
            for _ in 0..polls {
                self.now += gap;
                if self.pacer.is_due(|| self.now.div_duration_f64(TICK) as u64) {
                    self.pacer.note_turn(self.now, self.now + cost);
                    self.now += cost;
                    turns += 1;
                }
            }
            turns
        }
    }

    #[test]
    fn an_idle_network_takes_a_small_share() {
        let gap = Duration::from_nanos(20);
        let turns = Caller::settled().turns(1_000_000, gap, NETWORK_POLL);
        let share = (NETWORK_POLL * turns).div_duration_f64(gap * 1_000_000);
        assert!((0.01..0.03).contains(&share), "{share}");
    }

    #[test]
    fn a_network_in_use_gets_every_poll() {
        let mut caller = Caller::settled();
        caller.pacer.note_use();
        assert_eq!(caller.turns(400, Duration::from_nanos(20), NETWORK_POLL), 400);
    }

    #[test]
    fn a_network_that_works_without_events_gets_every_poll() {
        let (mut caller, gap) = (Caller::settled(), Duration::from_nanos(20));
        while caller.turns(1, gap, NETWORK_POLL * 50) == 0 {}
        assert_eq!(caller.turns(400, gap, NETWORK_POLL * 50), 400);
    }

    #[test]
    fn a_caller_that_slows_down_soon_polls_the_network_every_time() {
        let (mut caller, gap) = (Caller::settled(), Duration::from_millis(1));
        caller.turns(5 + TICK_EVERY, gap, NETWORK_POLL);
        assert_eq!(caller.turns(100, gap, NETWORK_POLL), 100);
    }
}
