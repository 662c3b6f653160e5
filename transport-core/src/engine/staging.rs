//! Library memory that the engine lends to operations, and its registration with the driver.

use std::ptr::NonNull;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Engine;
use super::link::LinkId;
use crate::driver::{Local, Registration};
use crate::memory::{Chunk, Span};
use crate::{Buffer, Result};

/// Holds any immediate put.
const SMALL: usize = 1024;
const MAX_SPARE: usize = 1024;

#[derive(Default)]
pub(super) struct Staging {
    spare: Vec<Buffer>,
    /// `None` for a chunk that the driver refused.
    chunks: FxHashMap<u64, (Arc<Chunk>, Option<Registration>)>,
}

impl Staging {
    /// Takes back a buffer from `Engine::stage`.
    #[inline]
    pub(super) fn recycle(&mut self, buffer: Buffer) {
        if buffer.len() == SMALL && self.spare.len() < MAX_SPARE {
            self.spare.push(buffer);
        }
    }

    /// The user's buffer, if the span has one to return.
    #[inline]
    pub(super) fn give_back(&mut self, span: Span) -> Option<Buffer> {
        if span.staged {
            self.recycle(span.buffer);
            return None;
        }
        span.into_buffer()
    }
}

impl Engine {
    /// A buffer of at least `len` bytes.
    #[inline]
    pub(super) fn stage(&mut self, len: usize) -> Result<Buffer> {
        if len > SMALL {
            return self.job.scratch(len);
        }
        self.staging.spare.pop().map_or_else(|| self.job.scratch(SMALL), Ok)
    }

    /// A span of `len` bytes that is recycled when its operation is over.
    #[inline]
    pub(super) fn staged_span(&mut self, len: usize) -> Result<Span> {
        Ok(Span { len, staged: true, ..Span::whole(self.stage(len)?, false) })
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
        let chunk = buffer.chunk().filter(|_| self.links[link].limits.rma);
        let registration = chunk.and_then(|chunk| {
            let entry = self.staging.chunks.entry(chunk.id).or_insert_with(|| {
                chunk.users.add(&self.inbox);
                // SAFETY: the entry keeps the chunk until it has been deregistered.
                let registered = unsafe { self.driver.register(chunk.segment.memory(), false) };
                (chunk.clone(), registered.ok())
            });
            entry.1
        });
        Some(Local { start, len, registration })
    }

    pub(super) fn forget_chunk(&mut self, id: u64) {
        if let Some((_until_deregistered, Some(registration))) = self.staging.chunks.remove(&id) {
            self.driver.deregister(registration);
        }
    }
}
