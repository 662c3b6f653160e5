//! Brings outcomes to counters, tickets and handlers.

use std::collections::hash_map::Entry;
use std::mem::{ManuallyDrop, forget, replace};

use rustc_hash::FxHashMap;

use super::link::LinkId;
use super::{Engine, Table};
use crate::memory::{Ring, restack};
use crate::{Count, Done, Notify, Outcome, Start, Started, Ticket};

struct Queued {
    notify: Notify,
    outcome: Outcome,
}

impl Default for Queued {
    fn default() -> Self {
        Queued { notify: Notify::None, outcome: Ok(Done::default()) }
    }
}

pub(super) struct Completions {
    queue: Ring<Queued>,
    pub(super) counters: Table<Count>,
    /// Outcomes not yet taken; `None` for a ticket that was abandoned before its outcome came.
    tickets: FxHashMap<u64, Option<Outcome>>,
    last_ticket: u64,
}

impl Completions {
    pub(super) fn new(seed: u32) -> Self {
        let (queue, tickets) = Default::default();
        Completions {
            queue,
            counters: Table::new(seed),
            tickets,
            last_ticket: u64::from(seed) << 32,
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, notify: Notify, outcome: Outcome) {
        if !matches!(notify, Notify::None) {
            let (outcome, queued) = (ManuallyDrop::new(restack(outcome)), self.queue.push());
            queued.notify = restack(notify);
            // An unused place owns nothing.
            forget(replace(&mut queued.outcome, ManuallyDrop::into_inner(outcome)));
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline]
    pub(super) fn ticket(&mut self) -> Ticket {
        self.last_ticket = self.last_ticket.wrapping_add(1);
        Ticket(self.last_ticket)
    }

    #[inline]
    pub(super) fn take(&mut self, ticket: Ticket) -> Option<Outcome> {
        if self.tickets.is_empty() { None } else { self.tickets.remove(&ticket.0)? }
    }

    /// Stores an outcome or the wish to have none. When both have come, nothing is left.
    pub(super) fn meet(&mut self, ticket: Ticket, outcome: Option<Outcome>) {
        match self.tickets.entry(ticket.0) {
            Entry::Occupied(entry) if entry.get().is_some() != outcome.is_some() => {
                drop(entry.remove())
            }
            entry => drop(entry.insert_entry(outcome)),
        }
    }

    /// Brings an outcome to a counter or a ticket.
    #[inline]
    fn record(&mut self, notify: Notify, outcome: Outcome) {
        match notify {
            Notify::Counter(counter) => self.count(counter.0, outcome.is_ok()),
            Notify::Ticket(ticket) => self.meet(ticket, Some(outcome)),
            Notify::None | Notify::Handler(..) => {}
        }
    }

    pub(super) fn count(&mut self, counter: u64, success: bool) {
        if let Some(count) = self.counters.get(counter) {
            *(if success { &mut count.successes } else { &mut count.errors }) += 1;
        }
    }
}

impl Engine {
    /// Starts an operation, and counts it if it was done or refused at once.
    ///
    /// Otherwise its answer goes straight to the caller: a copy of what was just written in
    /// smaller pieces stalls the processor.
    #[inline(always)]
    pub(super) fn counting(
        &mut self,
        notify: Notify,
        start: impl FnOnce(&mut Self) -> Start,
    ) -> Start {
        let Notify::Counter(counter) = notify else { return start(self) };
        let start = start(self);
        match &start {
            Ok(Started::Done(_)) => self.completions.count(counter.0, true),
            Err(failed) if !failed.error.is_busy() => self.completions.count(counter.0, false),
            _ => {}
        }
        start
    }

    /// Queues the outcome of an operation on `link`. A failure with no one to tell is kept for the
    /// next flush.
    #[inline]
    pub(super) fn tell(&mut self, link: LinkId, notify: Notify, outcome: Outcome) {
        match (notify, outcome) {
            (Notify::None, Err(failed)) => drop(self.links[link].fault.get_or_insert(failed.error)),
            (notify, outcome) => self.completions.push(notify, outcome),
        }
    }

    #[inline(always)]
    pub(super) fn deliver_completions(&mut self) {
        if !self.completions.is_empty() && !self.background {
            self.deliver_queued();
        }
    }

    fn deliver_queued(&mut self) {
        self.worked = true;
        // Those that handlers queue meanwhile wait, so that a round ends.
        for _ in 0..self.completions.queue.len() {
            let Some(queued) = self.completions.queue.pop() else { break };
            let (notify, outcome) =
                (queued.notify, replace(&mut queued.outcome, Ok(Done::default())));
            self.deliver(notify, || outcome);
        }
    }

    /// The outcome is made where it is needed, since moving a fresh one stalls the processor.
    #[inline(always)]
    pub(super) fn deliver(&mut self, notify: Notify, outcome: impl FnOnce() -> Outcome) {
        let Notify::Handler(id, number) = notify else {
            return self.completions.record(notify, outcome());
        };
        self.call(id, move |handler, ops| handler.completed(ops, number, outcome()));
    }
}
