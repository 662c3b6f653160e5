//! Ends a context without losing what it has sent.

use std::time::{Duration, Instant};

use super::Engine;
use super::link::LinkId;
use super::operation::Role;
use super::wire::{Kind, flag};
use crate::memory::Span;
use crate::{Departed, Error, Notify, Result, error};

pub(super) struct Closing {
    began: Instant,
    limit: Duration,
    asked_for_acknowledgements: bool,
    error: Option<Error>,
    over: bool,
}

impl Engine {
    /// Refuses messages from now on, and drops the handlers.
    pub(crate) fn begin_close(&mut self, limit: Duration) {
        self.check_mail();
        if let Some(layer) = self.surrounding {
            self.call(layer, |layer, ops| layer.closing(ops));
        }
        let began = Instant::now();
        self.closing = Some(Closing {
            began,
            limit,
            asked_for_acknowledgements: false,
            error: None,
            over: false,
        });
        self.outbox.batch_depth = 0;
        self.arrivals.forget_routes();
        for claim in self.arrivals.claims.ids(|_| true) {
            self.drop_claim(claim);
        }
        self.guarded(|engine| engine.matcher = None);
        for id in self.handlers.ids() {
            self.guarded(|engine| drop(engine.handlers.remove(id)));
        }
    }

    /// Notes that a peer died before it acknowledged what a closing context had sent it.
    pub(super) fn closing_loses(&mut self, link: LinkId, departed: &Departed) {
        let link = &self.links[link];
        let unsure = link.has_work()
            || !link.waiting.is_empty()
            || (link.out.unacknowledged && !link.limits.durable);
        if let Some(closing) = self.closing.as_mut().filter(|_| unsure && !departed.orderly) {
            closing.error.get_or_insert_with(|| departed.error.clone().during("closing"));
        }
    }

    /// One round of closing. Says whether anything happened.
    pub(crate) fn continue_close(&mut self) -> bool {
        if self.close_result().is_some() {
            return false;
        }
        let worked = self.round();
        let quiet = self.is_quiet();
        let Some(closing) = &mut self.closing else { return worked };
        if quiet && !std::mem::replace(&mut closing.asked_for_acknowledgements, true) {
            self.ask_for_acknowledgements();
            return true;
        }
        if !quiet || self.driver.has_unsent() {
            if closing.began.elapsed() < closing.limit {
                return worked;
            }
            let (endpoint, limit) = (self.endpoint, closing.limit);
            let error = error!(
                TimedOut,
                "{endpoint} closed after {limit:?} with work that a peer has not taken"
            );
            tracing::warn!(%error);
            closing.error.get_or_insert(error);
            self.driver.note_loss();
        }
        closing.over = true;
        self.leave_peers();
        true
    }

    fn is_quiet(&self) -> bool {
        self.operations.is_empty()
            && !self.links.any(|link| link.has_work() || !link.waiting.is_empty())
    }

    /// Whether nothing is pending and all that was sent is acknowledged, which it asks for once.
    pub(crate) fn has_settled(&mut self, asked: &mut bool) -> bool {
        if self.is_quiet() && !std::mem::replace(asked, true) {
            self.ask_for_acknowledgements();
        }
        self.commit_all();
        self.is_quiet() && self.completions.is_empty() && !self.driver.has_unsent()
    }

    fn ask_for_acknowledgements(&mut self) {
        for link in
            self.links.ids(|link| link.ready && link.out.unacknowledged && !link.limits.durable)
        {
            let id = self.begin(link, Role::Internal, Span::default(), Notify::None);
            self.control(link, Kind::Sync.with(flag::CLOSING, 0), [id]);
        }
    }

    fn leave_peers(&mut self) {
        for id in self.operations.ids(|op| op.shown || op.in_driver > 0) {
            if let Some(mut op) = self.operations.remove(id) {
                self.withhold_memory(id, &mut op);
            }
        }
        self.departures.leak_orphans();
        for link in self.links.ids(|_| true) {
            self.drop_holder(link);
        }
        self.inbox.close();
        self.job.0.switchboard.close_context(self.endpoint.context());
    }

    pub(crate) fn close_result(&self) -> Option<Result<()>> {
        let closing = self.closing.as_ref().filter(|closing| closing.over)?;
        Some(closing.error.clone().map_or(Ok(()), Err))
    }
}
