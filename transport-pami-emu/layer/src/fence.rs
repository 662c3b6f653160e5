//! Fences.
//!
//! The context beneath flushes puts, and the ledger knows the operations that have events.
//! Messages take a probe: an empty one of the layer's own, which the target holds until it has
//! consumed all before it.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use transport::{
    Dispatch, Done, Endpoint, Error, Held, Level, Message, Notify, Result, Source, Start,
};

use crate::ledger::Account;
use crate::send::Queued;
use crate::{Event, Scope};

#[derive(Default)]
pub(crate) struct Fences {
    /// The peers that have been sent a message since their last probe.
    unprobed: FxHashSet<Endpoint>,
    /// One of those, which spares a run of sends the search.
    latest: Option<Endpoint>,
    /// Probes that have overtaken a message whose dispatch id is not set yet.
    early: Vec<(Endpoint, Held)>,
}

impl Fences {
    #[inline]
    pub(crate) fn note_send(&mut self, dest: Endpoint, dispatch: Dispatch) {
        if self.latest != Some(dest) && dispatch.id().is_some() {
            self.latest = Some(dest);
            self.unprobed.insert(dest);
        }
    }
}

/// A fence's event and its first error, shared by its parts. The last part runs it.
#[derive(Clone)]
struct Join(Arc<Mutex<(Event, Option<Error>)>>);

impl Join {
    fn part(&self) -> Event {
        let join = self.clone();
        Event::new(move |scope, outcome| {
            if let Err(failed) = outcome {
                join.0.lock().1.get_or_insert(failed.error);
            }
            if let Some((done, error)) = Arc::into_inner(join.0).map(Mutex::into_inner) {
                done.fire(scope, error.map_or(Ok(Done::default()), |error| Err(error.into())));
            }
        })
    }
}

impl Scope<'_> {
    /// Runs `done` once this context's earlier sends, puts, gets and rmws to `dest` are complete at
    /// both ends. If there were sends, `dest` must advance.
    pub fn fence_endpoint(&mut self, dest: Endpoint, done: Event) -> Result<()> {
        self.check_dest(dest)?;
        self.fence(&[dest], done, |this, notify| this.ops.flush(dest, notify));
        Ok(())
    }

    /// Like [`fence_endpoint`](Self::fence_endpoint), for every peer.
    pub fn fence_all(&mut self, done: Event) {
        let mut peers = self.state.ledger.targets();
        peers.extend(&self.state.fences.unprobed);
        self.fence(&peers, done, |this, notify| this.ops.flush_all(notify));
    }

    fn fence(
        &mut self,
        peers: &[Endpoint],
        done: Event,
        flush: impl FnOnce(&mut Self, Notify) -> Start,
    ) {
        let join = Join(Arc::new(Mutex::new((done, None))));
        let notify = self.expect(join.part().into(), None);
        let start = flush(self, notify);
        self.ops.forward(start, notify);
        self.state.fences.latest = None;
        for &peer in peers {
            if self.state.fences.unprobed.remove(&peer) {
                let notify = self.expect(join.part().into(), Some(Account::To(peer)));
                let (dispatch, header, data) = (Dispatch::LAYER, Vec::new(), Source::default());
                self.send_in_turn(
                    peer,
                    Queued { dispatch, header, data, level: Level::Remote, notify },
                );
            }
            // The flush's part has yet to run, so one that is not needed can just be dropped.
            self.state.ledger.wait(Account::To(peer), join.part());
        }
    }

    pub(crate) fn on_probe(&mut self, message: Message<'_>) {
        let held = self.ops.hold(message.receipt);
        self.state.fences.early.push((message.origin, held));
    }

    /// Lets probes go on once the messages before them have reached their handlers.
    #[inline]
    pub(crate) fn answer_probes(&mut self) {
        if !self.state.fences.early.is_empty() {
            self.answer_early_probes();
        }
    }

    #[cold]
    fn answer_early_probes(&mut self) {
        for (origin, held) in std::mem::take(&mut self.state.fences.early) {
            if self.ops.keeps_message_from(origin) {
                self.state.fences.early.push((origin, held));
                continue;
            }
            let release = Event::new(move |scope, _| scope.ops.release(held));
            if let Some(release) = self.state.ledger.wait(Account::From(origin), release) {
                release.fire(self, Ok(Done::default()));
            }
        }
    }
}
