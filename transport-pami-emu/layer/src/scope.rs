//! A context's PAMI state, and the right to start operations on it.

use std::sync::Arc;

use slab::Slab;
use transport::{
    Dispatch, Done, Endpoint, Failed, Handler, Key, Message, Notify, Ops, Outcome, RegionHandle,
    Start, Started,
};

use crate::as_ops::AsOps;
use crate::dispatch::Dispatches;
use crate::fence::Fences;
use crate::geometry::Teams;
use crate::ledger::{Account, Entry, Ledger};
use crate::send::Backlog;
use crate::{Event, Events, Paths, WorkQueue};

/// Starts PAMI's operations on one context. [`Context::scope`](crate::Context::scope) and every
/// callback are given one.
///
/// An operation that is refused calls none of its events. Any other calls each of them once, from
/// `advance`.
pub struct Scope<'a> {
    pub(crate) state: &'a mut State,
    /// The context beneath.
    pub(crate) ops: &'a mut dyn Ops,
}

/// The handler that stands for PAMI in the context beneath.
pub(crate) struct State {
    pub(crate) key: Key<State>,
    tasks: u32,
    pending: Slab<Pending>,
    pub(crate) ledger: Ledger,
    pub(crate) dispatches: Dispatches,
    pub(crate) backlog: Backlog,
    pub(crate) fences: Fences,
    pub(crate) teams: Teams,
    /// The region through which each task exposes all its memory, if it does.
    pub(crate) address_spaces: Arc<[Option<RegionHandle>]>,
    pub(crate) work: WorkQueue,
    pub(crate) paths: Paths,
}

#[derive(Default)]
struct Pending {
    events: Events,
    entry: Option<Entry>,
}

impl State {
    pub(crate) fn new(key: Key<State>, tasks: u32, work: WorkQueue) -> Self {
        State {
            key,
            tasks,
            pending: Slab::new(),
            ledger: Ledger::default(),
            dispatches: Dispatches::default(),
            backlog: Backlog::default(),
            fences: Fences::default(),
            teams: Teams::default(),
            address_spaces: Arc::default(),
            work,
            paths: Paths::default(),
        }
    }
}

impl Handler for State {
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {
        let mut scope = Scope { state: self, ops };
        match message.dispatch.id() {
            Some(id) => scope.deliver(id, message),
            None if message.header.is_empty() => scope.on_probe(message),
            None => scope.state.dispatches.on_header_piece(&message),
        }
        scope.answer_probes();
    }

    fn completed(&mut self, ops: &mut dyn Ops, number: u64, outcome: Outcome) {
        let Some(Pending { events, entry }) = self.pending.try_remove(number as usize) else {
            return;
        };
        let due = entry.map(|entry| self.ledger.close(entry)).unwrap_or_default();
        let mut scope = Scope { state: self, ops };
        let error = outcome.as_ref().err().map(|failed| failed.error.clone());
        events.local.fire(&mut scope, outcome);
        events.remote.fire(&mut scope, error.map_or(Ok(Done::default()), |e| Err(e.into())));
        due.into_iter().for_each(|waiter| waiter.fire(&mut scope, Ok(Done::default())));
    }

    fn tend(&mut self, ops: &mut dyn Ops) {
        Scope { state: self, ops }.for_each_backlog(Scope::start_what_fits);
    }

    fn closing(&mut self, ops: &mut dyn Ops) {
        Scope { state: self, ops }.retire();
    }

    fn surround(&mut self, ops: &mut dyn Ops, user_code: &mut dyn FnMut(&mut dyn Ops)) {
        let mut as_ops = AsOps(Scope { state: self, ops });
        user_code(&mut as_ops);
        as_ops.0.answer_probes();
    }
}

impl Scope<'_> {
    /// This context's own endpoint.
    pub fn endpoint(&self) -> Endpoint {
        self.ops.endpoint()
    }

    /// Where work is posted to this context.
    pub fn work_queue(&self) -> &WorkQueue {
        &self.state.work
    }

    /// PAMI has no guests, so a task outside the job is a bad argument and not a failed peer.
    #[inline]
    pub(crate) fn check_dest(&self, dest: Endpoint) -> transport::Result<()> {
        crate::endpoint::checked(dest.rank(), dest.context().into(), self.state.tasks).map(drop)
    }

    /// Keeps events until the operation that is given the result completes.
    #[inline]
    pub(crate) fn expect(&mut self, events: Events, account: Option<Account>) -> Notify {
        let entry = account.map(|account| self.state.ledger.open(account));
        self.state.key.notify(self.state.pending.insert(Pending { events, entry }) as u64)
    }

    /// Names the event of an operation that has just been started without one.
    pub(crate) fn set_event(&mut self, notify: Notify, event: Event) {
        if let Notify::Handler(_, number) = notify {
            self.state.pending[number as usize].events.local = event;
        }
    }

    /// Sees to it that the events of an operation run, or else drops them as it is refused.
    #[inline]
    pub(crate) fn started(&mut self, start: Start, notify: Notify) -> Result<(), Failed> {
        match (start, notify) {
            (Ok(Started::Pending), _) => {}
            (Ok(Started::Done(done)), _) => self.ops.complete(notify, Ok(done)),
            (Err(failed), Notify::Handler(_, number)) => {
                // It is the newest entry, so no one waits for it.
                let entry = self.state.pending.remove(number as usize).entry;
                entry.map(|entry| self.state.ledger.close(entry));
                return Err(failed);
            }
            (Err(failed), _) => return Err(failed),
        }
        Ok(())
    }

    /// Has the next `advance` run events with this outcome.
    pub fn schedule(&mut self, events: impl Into<Events>, outcome: Outcome) {
        let notify = self.expect(events.into(), None);
        self.ops.complete(notify, outcome);
    }

    /// Starts what PAMI does not allow to be busy.
    #[inline]
    pub(crate) fn insisting<R>(&mut self, start: impl FnOnce(&mut Self) -> R) -> R {
        self.ops.set_overdraft(true);
        let result = start(self);
        self.ops.set_overdraft(false);
        result
    }

    /// Starts what waits for room, and drops every callback, since their owner is going.
    pub(crate) fn retire(&mut self) {
        self.for_each_backlog(Self::release_queue);
        for id in self.state.dispatches.clear() {
            // Clearing a dispatch id cannot fail.
            let _ = self.ops.set_dispatch(Dispatch::new(id), None);
        }
        self.state.pending.iter_mut().for_each(|(_, pending)| *pending = Pending::default());
        self.state.ledger = Ledger::default();
        self.state.work.clear();
    }
}
