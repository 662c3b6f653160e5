//! Accesses that the fabric carries out.

use super::queue::Access;
use crate::driver::{Far, RemoteKey, Transfer};
use crate::engine::Engine;
use crate::engine::link::LinkId;
use crate::region::Use;
use crate::{AtomicOp, Layout, Level};

/// The offset and length of the run that begins at packed byte `position`.
#[inline]
fn run_at(
    origin: usize,
    layout: Option<&Layout>,
    position: usize,
    left: usize,
) -> Option<(usize, usize)> {
    match layout.filter(|layout| !layout.is_contiguous()) {
        None => Some((origin.wrapping_add(position), left)),
        Some(layout) => layout
            .runs(position, left)
            .next()
            .map(|(at, len)| (origin.wrapping_add_signed(at), len)),
    }
}

impl Engine {
    /// Starts what the driver takes, and says whether that was all.
    pub(super) fn issue_native(
        &mut self,
        link: LinkId,
        id: u64,
        access: &mut Access,
        key: RemoteKey,
    ) -> bool {
        while access.issued < access.len && self.links[link].ready {
            let Some((transfer, len)) = self.next_transfer(link, id, access, key) else {
                self.sever(link, "the fabric cannot do an atomic operation that it claims to have");
                break;
            };
            // SAFETY: `local` gave memory of the operation, and the far end was checked against
            // the owner's own record of the region.
            if !unsafe { self.transfer(link, id, &transfer) } {
                return false;
            }
            access.issued += len;
            self.links[link].origin.written.native += u64::from(access.what.writes());
        }
        if !self.links[link].ready {
            return false;
        }
        if let Use::Atomic { fetch: true, .. } = access.what
            && let Some(op) = self.operations.get(id).filter(|_| access.what.writes())
        {
            op.confirms.native = self.links[link].origin.confirmed_by_fetch();
        }
        access.level == Level::Local || access.signal.is_some() || self.issue_native_flush(link, id)
    }

    fn next_transfer(
        &mut self,
        link: LinkId,
        id: u64,
        access: &Access,
        key: RemoteKey,
    ) -> Option<(Transfer, usize)> {
        let (done, max_transfer) = (access.issued, self.links[link].limits.max_transfer);
        let left = (access.len - done).min(max_transfer);
        let (there, len) =
            run_at(access.at.offset, access.layout.as_ref(), access.start + done, left)?;
        let far = Far { key, offset: there as u64 };
        let Use::Atomic { element, op, fetch } = access.what else {
            let span = &self.operations.get(id)?.local;
            let (here, len) = run_at(span.origin, span.layout.as_ref(), span.start + done, len)?;
            let local = self.local(link, id, false, here, len)?;
            let transfer = if access.what.writes() {
                Transfer::Write(local, far)
            } else {
                Transfer::Read(local, far)
            };
            return Some((transfer, len));
        };
        let size = element.size();
        let count = if len == size {
            1
        } else {
            (len / size).min(self.job.0.fabric.max_atomic_count(element, op))
        };
        let len = Some(count * size).filter(|&len| len > 0)?;
        let operands = self.local(link, id, true, done, len)?;
        let compare = op == AtomicOp::CompareSwap;
        let compares =
            if compare { Some(self.local(link, id, true, access.len + done, len)?) } else { None };
        let results = match (fetch, compares) {
            (true, _) => Some(self.local(link, id, false, done, len)?),
            // The fabric always fetches for a compare-swap, so there is room behind the compares.
            (false, Some(_)) => Some(self.local(link, id, true, 2 * access.len + done, len)?),
            (false, None) => None,
        };
        Some((Transfer::Atomic { element, op, operands, compares, results, target: far }, len))
    }

    pub(super) fn issue_native_flush(&mut self, link: LinkId, id: u64) -> bool {
        // SAFETY: a flush has no memory.
        let started = unsafe { self.transfer(link, id, &Transfer::Flush) };
        if let Some(op) = self.operations.get(id).filter(|_| started) {
            op.confirms.native = self.links[link].origin.written.native;
        }
        started
    }
}
