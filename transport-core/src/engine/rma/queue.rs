//! Issues a link's requests in order, each as soon as it can be.

use super::routes::{Path, Route};
use super::{Marks, Shape};
use crate::atomic::cpu;
use crate::driver::RemoteKey;
use crate::engine::Engine;
use crate::engine::link::LinkId;
use crate::region::{Extent, Use, stale};
use crate::{
    AtomicOp, AtomicVector, Layout, Level, Protocol, RegionHandle, Remote, Result, Signal, Start,
    Started,
};

pub(super) enum Request {
    Access(u64, Access),
    Fence,
    Flush(u64),
    Attach {
        op: u64,
        region: RegionHandle,
        asked: bool,
    },
    /// Lets go of a revoked region's key, once nothing uses it.
    Release(u64, RemoteKey),
}

pub(super) struct Access {
    pub(super) at: Remote,
    pub(super) layout: Option<Layout>,
    pub(super) start: usize,
    pub(super) len: usize,
    pub(super) what: Use,
    pub(super) level: Level,
    /// What follows the data of a put.
    pub(super) signal: Option<Signal>,
    /// For a signal, the way that its data went, and the writes that must be visible first.
    pub(super) follows: Option<(Protocol, Marks)>,
    /// Whether it has waited for the region's key.
    pub(super) asked: bool,
    /// Set once it is under way.
    pub(super) path: Option<Path>,
    pub(super) issued: usize,
}

impl Access {
    #[inline]
    pub(super) fn new(at: Remote, shape: Shape<'_>, what: Use, len: usize) -> Self {
        Access {
            at,
            layout: shape.map(|(layout, _)| layout.clone()),
            start: shape.map_or(0, |(_, start)| start),
            len,
            what,
            level: Level::Local,
            signal: None,
            follows: None,
            asked: false,
            path: None,
            issued: 0,
        }
    }

    #[inline]
    pub(super) fn extent(&self) -> Extent<'_> {
        Extent {
            offset: self.at.offset,
            layout: self.layout.as_ref(),
            start: self.start,
            len: self.len,
        }
    }

    /// Bytes `from..from + len` of an atomic access, given its staged operands.
    pub(super) fn vector<'a>(
        &self,
        staged: &'a [u8],
        from: usize,
        len: usize,
    ) -> Option<AtomicVector<'a>> {
        let Use::Atomic { element, op, .. } = self.what else { return None };
        let part = |used: bool, first: usize| {
            if used { staged.get(first + from..)?.get(..len) } else { Some(&[][..]) }
        };
        let (operands, compares) =
            (part(op != AtomicOp::Read, 0)?, part(op == AtomicOp::CompareSwap, self.len)?);
        Some(AtomicVector { element, op, count: len / element.size(), operands, compares })
    }
}

impl Engine {
    /// Issues the request of a new operation, or queues it.
    #[inline]
    pub(super) fn submit(&mut self, link: LinkId, id: u64, mut request: Request) -> Start {
        if self.links[link].origin.queue.is_empty() && self.issue(link, &mut request) {
            if self.links[link].origin.may_be_done_at_once() {
                return self.first_step(id);
            }
            self.step(id);
            return Ok(Started::Pending);
        }
        self.enqueue(link, request);
        Ok(Started::Pending)
    }

    pub(super) fn enqueue(&mut self, link: LinkId, request: Request) {
        self.links[link].origin.queue.push_back(request);
        self.attend(link);
    }

    pub(in crate::engine) fn tend_requests(&mut self, link: LinkId) {
        while let Some(mut request) = self.links[link].origin.queue.pop_front() {
            if !self.issue(link, &mut request) {
                return self.links[link].origin.queue.push_front(request);
            }
            self.worked = true;
            if let Request::Access(id, _) | Request::Flush(id) | Request::Attach { op: id, .. } =
                request
            {
                self.step(id);
            }
        }
    }

    /// Issues as much as can be, and says whether that was all.
    #[inline]
    fn issue(&mut self, link: LinkId, request: &mut Request) -> bool {
        if !self.links[link].ready {
            return false;
        }
        let (id, issued) = match request {
            Request::Access(id, access) => (*id, self.issue_access(link, *id, access)),
            Request::Attach { op, region, asked } => {
                (*op, self.route(link, region, true, true, asked).map(|path| path.is_some()))
            }
            Request::Flush(id) => return self.issue_flush(link, *id),
            Request::Release(region, key) => return self.issue_release(link, *region, *key),
            Request::Fence => {
                let origin = &mut self.links[link].origin;
                (origin.fence, origin.queued_fences) = (origin.written, origin.queued_fences - 1);
                return true;
            }
        };
        issued.unwrap_or_else(|error| {
            self.abort(id, Some(error));
            true
        })
    }

    fn issue_access(&mut self, link: LinkId, id: u64, access: &mut Access) -> Result<bool> {
        loop {
            if self.operations.get(id).is_none_or(|op| op.error.is_some()) {
                return Ok(true);
            }
            let path = match access.path {
                Some(path) => path,
                None => {
                    let Some(path) = self.choose_path(link, id, access)? else { return Ok(false) };
                    if !self.may_pass(link, path, access.follows) {
                        return Ok(false);
                    }
                    if access.follows.is_none() {
                        self.note_protocol(path.protocol(), access.len);
                    }
                    *access.path.insert(path)
                }
            };
            let issued = match path {
                Path::Mapped => self.issue_mapped(link, id, access).map(|()| true)?,
                Path::Native(key) => self.issue_native(link, id, access, key),
                Path::Emulated => self.issue_emulated(link, id, access),
            };
            let Some(signal) = access.signal.take_if(|_| issued) else { return Ok(issued) };
            let follows = Some((path.protocol(), self.links[link].origin.written.on(path)));
            let update = Access::new(signal.at(&access.at), None, signal.update.as_use(), 8);
            *access = Access { level: access.level, follows, ..update };
        }
    }

    fn issue_mapped(&mut self, link: LinkId, id: u64, access: &Access) -> Result<()> {
        // A combining function works on a copy, which no one else can write.
        if self.operations.get(id).is_some_and(|op| op.local.combine.is_some()) {
            let copy = self.stage(access.len)?;
            self.divert(id, Some(copy));
        }
        let route = self.links[link].origin.routes.get(&access.at.region.id);
        let memory = route.and_then(Route::memory).ok_or_else(stale)?;
        let place = memory.place(access.what, &access.extent())?;
        let Some(op) = self.operations.get(id) else { return Ok(()) };
        // SAFETY: the remote end has just been checked, and the local one was at the start.
        unsafe {
            match access.what {
                Use::Put => op.local.read(&mut self.copier, 0, place, access.len),
                Use::Get => drop(self.deposit(id, place, access.len)),
                Use::Atomic { fetch, .. } => {
                    if let Some(vector) =
                        op.side.as_ref().and_then(|side| access.vector(side, 0, access.len))
                    {
                        cpu::apply_vector(
                            place.base,
                            &vector,
                            fetch.then(|| op.local.buffer.as_raw()),
                        );
                    }
                }
            }
        }
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        if access.follows.is_some() {
            self.wake(link);
        }
        Ok(())
    }
}
