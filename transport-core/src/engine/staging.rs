//! Library memory that the engine lends to operations, and its registration with the driver.

use std::ptr::NonNull;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Engine;
use super::link::LinkId;
use crate::driver::{Driver, Local, Registration};
use crate::job::Inbox;
use crate::memory::{Chunk, Handling, Span};
use crate::{Buffer, Result};

/// Holds any immediate put.
const SMALL: usize = 1024;
const MAX_SPARE: usize = 1024;
/// The longest payload that is staged by choice, and the longest buffer that is kept for the next.
pub(super) const LONGEST: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Staging {
    spare: Vec<Buffer>,
    longest_spare: Buffer,
    /// `None` for a chunk that the driver refused.
    chunks: FxHashMap<u64, (Arc<Chunk>, Option<Registration>)>,
}

impl Staging {
    /// Takes back a buffer from `Engine::stage`.
    #[inline]
    pub(super) fn recycle(&mut self, buffer: Buffer) {
        if buffer.len() == SMALL && self.spare.len() < MAX_SPARE {
            self.spare.push(buffer);
        } else if (self.longest_spare.len()..=LONGEST).contains(&buffer.len()) {
            self.longest_spare = buffer;
        }
    }

    /// The user's buffer, if the span has one to return.
    #[inline]
    pub(super) fn give_back(&mut self, span: Span) -> Option<Buffer> {
        if span.is(Handling::STAGED) {
            self.recycle(span.buffer);
            return None;
        }
        span.into_buffer()
    }

    /// The registration that covers a library buffer, with a driver that has RMA.
    #[inline]
    pub(super) fn registration(
        &mut self,
        driver: &mut dyn Driver,
        inbox: &Arc<Inbox>,
        buffer: &Buffer,
    ) -> Option<Registration> {
        let chunk = buffer.chunk()?;
        if let Some(&(_, registration)) = self.chunks.get(&chunk.id) {
            return registration;
        }
        chunk.users.add(inbox);
        // SAFETY: the entry keeps the chunk until it has been deregistered.
        let registration = unsafe { driver.register(chunk.segment.memory(), false) }.ok();
        self.chunks.insert(chunk.id, (chunk.clone(), registration));
        registration
    }
}

impl Span {
    /// The first `len` bytes of a buffer from `Engine::stage`.
    #[inline]
    pub(super) fn staged(buffer: Buffer, len: usize) -> Self {
        Span { len, handling: Handling::STAGED, ..Span::whole(buffer, false) }
    }
}

impl Engine {
    /// A buffer of at least `len` bytes.
    #[inline]
    pub(super) fn stage(&mut self, len: usize) -> Result<Buffer> {
        if len > SMALL {
            return self.stage_long(len);
        }
        self.staging.spare.pop().map_or_else(|| self.job.scratch(SMALL), Ok)
    }

    fn stage_long(&mut self, len: usize) -> Result<Buffer> {
        let spare = &mut self.staging.longest_spare;
        if spare.len() >= len { Ok(std::mem::take(spare)) } else { self.job.scratch(len) }
    }

    /// A span of `len` bytes that is recycled when its operation is over.
    #[inline]
    pub(super) fn staged_span(&mut self, len: usize) -> Result<Span> {
        Ok(Span::staged(self.stage(len)?, len))
    }

    /// Describes `len` bytes at `start` in the operation's own or side buffer to the driver.
    #[inline]
    pub(super) fn local(
        &mut self,
        link: LinkId,
        id: u64,
        side: bool,
        offset: usize,
        len: usize,
    ) -> Option<Local> {
        let op = self.operations.get(id)?;
        let buffer = if side { op.side.as_ref()? } else { &op.local.buffer };
        if offset.checked_add(len)? > buffer.len() {
            return None;
        }
        let start = NonNull::new(buffer.as_raw().wrapping_add(offset))?;
        let registration = match self.links[link].limits.rma {
            true => self.staging.registration(&mut *self.driver, &self.inbox, buffer),
            false => None,
        };
        Some(Local { start, len, registration })
    }

    pub(super) fn forget_chunk(&mut self, id: u64) {
        if let Some((_until_deregistered, Some(registration))) = self.staging.chunks.remove(&id) {
            self.driver.deregister(registration);
        }
    }
}
