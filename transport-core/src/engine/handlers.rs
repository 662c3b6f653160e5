//! The installed handlers, and the one place where they are called.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Engine, Table};
use crate::{Handler, HandlerId, Ops, PeerEvent, Result, error};

/// A place is empty while its handler runs, so the handler can be given the whole engine.
pub(super) struct Registry(Table<Option<Box<dyn Handler>>>);

impl Registry {
    pub(super) fn new(seed: u32) -> Self {
        Registry(Table::new(seed))
    }

    pub(super) fn reserve(&mut self) -> HandlerId {
        HandlerId(self.0.insert(None))
    }

    pub(super) fn contains(&mut self, id: HandlerId) -> bool {
        self.0.get(id.0).is_some()
    }

    #[inline(always)]
    pub(super) fn take(&mut self, id: HandlerId) -> Option<Box<dyn Handler>> {
        self.0.get(id.0)?.take()
    }

    #[inline]
    pub(super) fn borrow(&mut self, id: HandlerId) -> Result<Box<dyn Handler>> {
        self.take(id).ok_or_else(|| {
            error!(Invalid, "the handler is running, was removed, or belongs to another context")
        })
    }

    #[inline(always)]
    pub(super) fn put(&mut self, id: HandlerId, handler: Box<dyn Handler>) {
        match self.0.get(id.0) {
            Some(place @ None) => *place = Some(handler),
            place => replace_or_drop(place, handler),
        }
    }

    pub(super) fn remove(&mut self, id: HandlerId) -> Option<Box<dyn Handler>> {
        self.0.remove(id.0)?
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = HandlerId> + use<> {
        self.0.ids(|_| true).into_iter().map(HandlerId)
    }
}

#[cold]
fn replace_or_drop(place: Option<&mut Option<Box<dyn Handler>>>, handler: Box<dyn Handler>) {
    if let Some(place) = place {
        *place = Some(handler);
    }
}

impl Engine {
    /// Runs user code. A panic is put off, so that the protocol step around it is completed.
    #[inline(always)]
    pub(super) fn guarded(&mut self, user_code: impl FnOnce(&mut Engine)) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| user_code(self))) {
            self.panic.get_or_insert(panic);
        }
    }

    /// Runs user code that starts operations.
    #[inline(always)]
    pub(super) fn lend(&mut self, user_code: impl FnOnce(&mut dyn Ops)) {
        let Some(layer) = self.surrounding else { return self.guarded(|engine| user_code(engine)) };
        let mut user_code = Some(user_code);
        self.lend_through(layer, &mut |ops| user_code.take().map_or((), |code| code(ops)));
    }

    #[inline(never)]
    fn lend_through(&mut self, id: HandlerId, user_code: &mut dyn FnMut(&mut dyn Ops)) {
        // The layer is out of its place when the code is its own.
        let Some(mut layer) = self.handlers.take(id) else {
            return self.guarded(|engine| user_code(engine));
        };
        self.guarded(|engine| layer.surround(engine, user_code));
        self.handlers.put(id, layer);
    }

    /// Calls a handler, if it is in its place.
    #[inline(always)]
    pub(super) fn call(
        &mut self,
        id: HandlerId,
        call: impl FnOnce(&mut dyn Handler, &mut dyn Ops),
    ) {
        if let Some(mut handler) = self.handlers.take(id) {
            let taken = &mut *handler;
            self.lend(move |ops| call(taken, ops));
            self.put_back(id, handler);
        }
    }

    /// Returns a handler that has run to its place, unless that has been removed meanwhile.
    #[inline(always)]
    pub(super) fn put_back(&mut self, id: HandlerId, handler: Box<dyn Handler>) {
        match self.handlers.0.get(id.0) {
            Some(place @ None) => *place = Some(handler),
            _ => self.guarded(|_| drop(handler)),
        }
    }

    pub(super) fn announce(&mut self, event: &PeerEvent) {
        for id in self.handlers.ids() {
            self.call(id, |handler, ops| handler.peer(ops, event));
        }
    }
}
