//! Flow control: what a sender may have outstanding, and when it hears that there is room.

use super::Engine;
use super::link::{Admitted, Link, LinkId, MAX_WAITING};
use super::wire::{Frame, Kind};
use crate::message::Lane;
use crate::{Capabilities, Done, Endpoint, Error, Notify, Result, Start, Started, Traffic};

/// Bytes that one sender may have unconsumed at a receiver, by lane. Tagged messages are expected
/// to wait for their receives, so they get the most.
const BUDGETS: [isize; 3] = [2 << 20, 16 << 20, 2 << 20];
/// Credit goes back once this much of a budget is in use.
const RETURN_AT: usize = 512 << 10;
/// Sends are busy while this many bytes wait for the fabric.
const MAX_BACKLOG: usize = 256 << 10;
/// Puts, gets and atomics that may be pending on one link, which bounds their target's work.
const MAX_ACCESSES: usize = 4096;

/// The part of a budget that a message with this many inline bytes takes.
#[inline(always)]
pub(super) fn cost(inline: usize) -> usize {
    128 + inline
}

pub(super) struct Credits {
    /// The last message may overdraw it, so that being busy does not depend on its length.
    left: [isize; 3],
    /// Consumed here, and not yet given back.
    owed: [usize; 3],
    /// Arrived here, and not yet consumed.
    held: [usize; 3],
    pub(super) waiters: Vec<(Traffic, Notify)>,
}

impl Default for Credits {
    fn default() -> Self {
        Credits { left: BUDGETS, owed: [0; 3], held: [0; 3], waiters: Vec::new() }
    }
}

impl Credits {
    #[inline(always)]
    pub(super) fn spend(&mut self, lane: Lane, cost: usize) {
        self.left[lane as usize] -= cost as isize;
    }

    #[inline(always)]
    pub(super) fn has_some(&self, lane: Lane) -> bool {
        self.left[lane as usize] > 0
    }

    #[inline(always)]
    fn is_due(&self, lane: Lane) -> bool {
        let owed = self.owed[lane as usize];
        owed + self.held[lane as usize] >= RETURN_AT && owed > 0
    }
}

impl Link {
    /// Whether `tend_credits` has anything to do.
    pub(super) fn has_credit_news(&self) -> bool {
        Lane::ALL.into_iter().any(|lane| self.credits.is_due(lane))
            || self.credits.waiters.iter().any(|&(traffic, _)| !self.is_busy(traffic))
    }

    #[inline(always)]
    pub(super) fn is_busy(&self, traffic: Traffic) -> bool {
        match traffic {
            _ if !self.ready => self.waiting.len() >= MAX_WAITING,
            Traffic::Messages(dispatch) => {
                !self.credits.has_some(dispatch.lane) || self.out.backlog_len() >= MAX_BACKLOG
            }
            Traffic::Rma => self.origin.pending >= MAX_ACCESSES,
        }
    }
}

impl Engine {
    #[cold]
    pub(super) fn refuse_if_busy(&mut self, link: LinkId, traffic: Traffic) -> Result<()> {
        if self.overdraft || !self.links[link].is_busy(traffic) {
            return Ok(());
        }
        self.push_out(link);
        if !self.links[link].is_busy(traffic) {
            return Ok(());
        }
        self.stats.busy += 1;
        tracing::trace!(peer = %self.links[link].endpoint, ?traffic, "busy");
        Err(Error::BUSY)
    }

    #[inline]
    pub(super) fn await_room(&mut self, peer: Endpoint, traffic: Traffic, notify: Notify) -> Start {
        let (Admitted::Now(link) | Admitted::Later(link)) =
            self.admit(peer, None, Capabilities::empty())?;
        if !self.links[link].is_busy(traffic) {
            return Ok(Started::Done(Done::default()));
        }
        if notify != Notify::None {
            tracing::trace!(%peer, ?traffic, "waiting for room");
            self.links[link].credits.waiters.push((traffic, notify));
            self.attend(link);
        }
        Ok(Started::Pending)
    }

    /// Notes a message that stays here after it has left its packet.
    pub(super) fn hold_credit(&mut self, link: LinkId, lane: Lane, cost: usize) {
        self.links[link].credits.held[lane as usize] += cost;
        self.consume_credit(link, lane, 0, false);
    }

    #[inline(always)]
    pub(super) fn consume_credit(&mut self, link: LinkId, lane: Lane, cost: usize, held: bool) {
        let credits = &mut self.links[link].credits;
        credits.owed[lane as usize] += cost;
        if held {
            credits.held[lane as usize] -= cost;
        }
        if credits.is_due(lane) {
            self.attend(link);
        }
    }

    pub(super) fn on_credit(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let ([bytes], lane) = (frame.words()?, frame.head.lane()? as usize);
        let left = &mut self.links[link].credits.left[lane];
        *left = left.saturating_add_unsigned(bytes as usize).min(BUDGETS[lane]);
        Some(())
    }

    /// Gives back credit that is due, and tells those who wait for room.
    pub(super) fn tend_credits(&mut self, link: LinkId) {
        for lane in Lane::ALL {
            if self.links[link].credits.is_due(lane) {
                let owed = std::mem::take(&mut self.links[link].credits.owed[lane as usize]);
                self.expendable(link, Kind::Credit.with(lane as u8, 0), owed as u64);
            }
        }
        if self.links[link].credits.waiters.is_empty() {
            return;
        }
        let mut waiters = std::mem::take(&mut self.links[link].credits.waiters);
        for (_, notify) in
            waiters.extract_if(.., |(traffic, _)| !self.links[link].is_busy(*traffic))
        {
            self.completions.push(notify, Ok(Done::default()));
        }
        self.links[link].credits.waiters = waiters;
    }
}
