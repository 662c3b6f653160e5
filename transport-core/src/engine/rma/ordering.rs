//! Fences and flushes.
//!
//! A link counts its writes on the two paths that take time, and remembers how many of each are
//! known to be visible. Packets keep their order, so a fence between two of them costs nothing.

use std::sync::atomic::{Ordering, fence};

use super::queue::Request;
use super::routes::Path;
use crate::engine::Engine;
use crate::engine::link::{Admitted, Link, LinkId};
use crate::engine::operation::Role;
use crate::engine::wire::Kind;
use crate::memory::Span;
use crate::{Capabilities, Done, Endpoint, Error, Notify, Protocol, Result, Start, Started};

/// A number of writes on each path.
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct Marks {
    pub(super) emulated: u64,
    pub(super) native: u64,
}

impl Marks {
    #[inline]
    pub(super) fn covers(self, other: Marks) -> bool {
        self.emulated >= other.emulated && self.native >= other.native
    }

    #[inline]
    pub(in crate::engine) fn raise(&mut self, to: Marks) {
        (self.emulated, self.native) = (self.emulated.max(to.emulated), self.native.max(to.native));
    }

    /// Those on one path.
    pub(super) fn on(self, path: Path) -> Marks {
        match path {
            Path::Mapped => Marks::default(),
            Path::Native(_) => Marks { emulated: 0, ..self },
            Path::Emulated => Marks { native: 0, ..self },
        }
    }
}

/// A `flush_all` that waits for its links.
pub(in crate::engine) struct FlushGroup {
    left: usize,
    error: Option<Error>,
    notify: Notify,
}

impl Link {
    #[inline(always)]
    fn has_nothing_to_flush(&self) -> bool {
        self.origin.is_flushed() && self.fault.is_none() && self.out.is_empty()
    }
}

impl Engine {
    pub(in crate::engine) fn fence_peer(&mut self, peer: Endpoint) -> Result<()> {
        fence(Ordering::Release);
        match self.admit(peer, None, Capabilities::empty())? {
            Admitted::Now(link) if self.links[link].origin.is_flushed() => {}
            Admitted::Now(link) => {
                self.mapped.evict_peer(peer);
                let origin = &mut self.links[link].origin;
                if origin.queue.is_empty() {
                    origin.fence = origin.written;
                } else if !matches!(origin.queue.back(), Some(Request::Fence)) {
                    origin.queued_fences += 1;
                    self.enqueue(link, Request::Fence);
                }
            }
            Admitted::Later(link) => drop(self.defer(link, Notify::None, move |engine| {
                engine.fence_peer(peer)?;
                Ok(Started::Done(Done::default()))
            })),
        }
        Ok(())
    }

    /// Whether an access on `path` may go ahead of the link's fence, and of the data it signals.
    #[inline]
    pub(super) fn may_pass(
        &mut self,
        link: LinkId,
        path: Path,
        follows: Option<(Protocol, Marks)>,
    ) -> bool {
        let mut needed = self.links[link].origin.fence;
        follows.inspect(|&(_, data)| needed.raise(data));
        if path == Path::Emulated {
            needed.emulated = 0;
        }
        self.await_visible(link, needed)
    }

    /// Whether these writes are visible. If not, sees to it that they will be.
    #[inline]
    pub(super) fn await_visible(&mut self, link: LinkId, writes: Marks) -> bool {
        let origin = &self.links[link].origin;
        if origin.confirmed.covers(writes) {
            return true;
        }
        let mut coming = origin.flushing;
        coming.raise(origin.confirmed);
        if !coming.covers(writes) {
            let id = self.begin(link, Role::Internal, Span::default(), Notify::None);
            self.issue_flush(link, id);
            self.step(id);
        }
        self.links[link].origin.confirmed.covers(writes)
    }

    /// Has operation `id` wait until all writes so far are visible. False if it must try again.
    pub(super) fn issue_flush(&mut self, link: LinkId, id: u64) -> bool {
        fence(Ordering::SeqCst);
        let (written, confirmed) =
            (self.links[link].origin.written, self.links[link].origin.confirmed);
        if confirmed.native < written.native && !self.issue_native_flush(link, id) {
            return false;
        }
        if confirmed.emulated < written.emulated {
            self.expect(id);
            self.control(link, Kind::Sync.head(), [id]);
        }
        self.links[link].origin.flushing = written;
        if let Some(op) = self.operations.get(id) {
            op.confirms = written;
        }
        true
    }

    #[inline(always)]
    pub(in crate::engine) fn flush_peer(&mut self, peer: Endpoint, notify: Notify) -> Start {
        match self.admit(peer, None, Capabilities::empty())? {
            Admitted::Now(link) if self.links[link].has_nothing_to_flush() => {
                fence(Ordering::SeqCst);
                Ok(Started::Done(Done::default()))
            }
            Admitted::Now(link) => self.flush_link(link, None, notify),
            Admitted::Later(link) => self.defer(link, notify, move |e| e.flush_peer(peer, notify)),
        }
    }

    fn flush_link(&mut self, link: LinkId, group: Option<u64>, notify: Notify) -> Start {
        let id = self.begin(link, Role::Flush { group }, Span::default(), notify);
        let start = self.submit(link, id, Request::Flush(id));
        self.push_out(link);
        start
    }

    pub(in crate::engine) fn flush_everyone(&mut self, notify: Notify) -> Start {
        fence(Ordering::SeqCst);
        let group =
            self.flush_groups.insert(FlushGroup { left: 1, error: self.lost.take(), notify });
        let mut next = 0;
        while let Some(link) = self.links.next_from(next) {
            next = link + 1;
            if !(self.links[link].has_nothing_to_flush() && self.links[link].waiting.is_empty()) {
                self.flush_groups.get(group).into_iter().for_each(|group| group.left += 1);
                self.flush_member(link, group);
            }
        }
        match self.leave_group(group, None) {
            Some(FlushGroup { error: Some(error), .. }) => Err(error.into()),
            Some(_) => Ok(Started::Done(Done::default())),
            None => Ok(Started::Pending),
        }
    }

    fn flush_member(&mut self, link: LinkId, group: u64) {
        let start = match self.admit(self.links[link].endpoint, None, Capabilities::empty()) {
            Ok(Admitted::Now(link)) => self.flush_link(link, Some(group), Notify::None),
            Ok(Admitted::Later(link)) => self.defer(link, Notify::None, move |engine| {
                engine.flush_member(link, group);
                Ok(Started::Pending)
            }),
            Err(error) => Err(error.into()),
        };
        if !matches!(start, Ok(Started::Pending)) {
            self.flushed_one(group, start.err().map(|failed| failed.error));
        }
    }

    pub(in crate::engine) fn flushed_one(&mut self, group: u64, error: Option<Error>) {
        if let Some(FlushGroup { error, notify, .. }) = self.leave_group(group, error) {
            self.completions
                .push(notify, error.map_or(Ok(Done::default()), |error| Err(error.into())));
        }
    }

    /// Gives the group back if this was its last member.
    fn leave_group(&mut self, id: u64, error: Option<Error>) -> Option<FlushGroup> {
        let group = self.flush_groups.get(id)?;
        group.left -= 1;
        group.error = group.error.take().or(error);
        if group.left == 0 { self.flush_groups.remove(id) } else { None }
    }
}
