//! The short way for the fabric's atomics on memory that a key maps. They mostly complete within
//! the call, in less time than it takes to record an operation. So one is started under the id that
//! the next operation will get, which is recorded only if the atomic turns out to be pending.

use super::routes::Route;
use crate::driver::{Far, Local, Peer, Posted, Transfer};
use crate::engine::Engine;
use crate::engine::link::LinkId;
use crate::engine::operation::{Role, fetched};
use crate::memory::Span;
use crate::{Atomic, AtomicOp, Done, Notify, Protocol, Remote, Start, Started, Traffic};

impl Engine {
    /// Where an atomic goes, if it passes every check and nothing has to go before it.
    #[inline(always)]
    fn short_way(&mut self, at: &Remote, atomic: &Atomic) -> Option<(LinkId, Peer, Far)> {
        self.check_mail();
        let (id, what, size) =
            (self.links.find(at.endpoint)?, atomic.as_use(), atomic.element.size());
        let (link, needs) = (&self.links[id], what.capabilities());
        let Route::Native(key, len, rights, Some(memory)) =
            link.origin.routes.get(&at.region.id)?
        else {
            return None;
        };
        let open = link.ready
            && link.nonce == at.region.owner
            && self.capabilities.contains(needs)
            && link.capabilities.contains(needs.at_target())
            && !link.is_busy(Traffic::Rma)
            && link.origin.queue.is_empty()
            && link.origin.confirmed.covers(link.origin.fence);
        let allowed = rights.has_fabric_atomics()
            && rights.allows(what)
            && at.offset & (size - 1) == 0
            && at.offset.checked_add(size)? <= *len
            && memory.is_live();
        (open && allowed).then_some((id, link.peer?, Far { key: *key, offset: at.offset as u64 }))
    }

    /// `None` if nothing was started. The queue then does the work, or names the fault.
    #[inline(always)]
    pub(super) fn atomic_promptly(
        &mut self,
        at: &Remote,
        atomic: &Atomic,
        notify: Notify,
    ) -> Option<Start> {
        let (link, peer, target) = self.short_way(at, atomic)?;
        let (Atomic { element, op, fetch, .. }, len) = (*atomic, atomic.element.size());
        // One buffer holds the old value, and behind it the operands.
        let mut staged = self.stage(24).ok()?;
        atomic.write_operands(&mut staged[8..]);
        let registration = self.staging.registration(&mut *self.driver, &self.inbox, &staged);
        let first = std::ptr::NonNull::new(staged.as_raw())?;
        // SAFETY: each offset leaves room for an element in the buffer.
        let part = |offset| Local { start: unsafe { first.add(offset) }, len, registration };
        let compare = op == AtomicOp::CompareSwap;
        let (compares, results) =
            (compare.then(|| part(8 + len)), (fetch || compare).then(|| part(0)));
        let transfer =
            Transfer::Atomic { element, op, operands: part(8), compares, results, target };
        // SAFETY: the far end is checked, and the operation below keeps the buffer.
        let posted = unsafe { self.driver.start(peer, &transfer, self.operations.next_id()) };
        let posted = posted.map_err(|cause| self.sever(link, cause)).ok();
        let posted = posted.filter(|&posted| posted != Posted::Retry)?;

        self.stats.count(Protocol::Native);
        let (origin, writes) = (&mut self.links[link].origin, atomic.as_use().writes());
        origin.written.native += u64::from(writes);
        let confirms = if fetch && writes { origin.confirmed_by_fetch() } else { 0 };
        if posted == Posted::Done {
            origin.confirmed.native = origin.confirmed.native.max(confirms);
            let old = if fetch { fetched(&staged[..len]) } else { 0 };
            self.staging.recycle(staged);
            return Some(Ok(Started::Done(Done::new(None, old))));
        }
        origin.in_driver += 1;
        let role = if fetch { Role::FetchOne } else { Role::Put };
        let id = self.begin(link, role, Span::staged(staged, len), notify);
        if let Some(op) = self.operations.get(id) {
            (op.in_driver, op.confirms.native) = (1, confirms);
        }
        Some(self.first_step(id))
    }
}
