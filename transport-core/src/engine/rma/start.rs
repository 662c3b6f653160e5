//! Checks an access, and does it on the spot or makes it a request.

use std::mem::take;

use super::queue::{Access, Request};
use crate::atomic::cpu;
use crate::engine::Engine;
use crate::engine::link::{Admitted, LinkId};
use crate::engine::operation::Role;
use crate::engine::send::check_immediate;
use crate::memory::{Handling, Span, copy_bytes};
use crate::region::{Extent, Use, stale};
use crate::{
    Atomic, AtomicOp, AtomicVector, Buffer, Layout, Level, Notify, Protocol, RegionHandle, Remote,
    Result, Signal, Start, Started, Traffic, error,
};

/// The layout at the remote end and the packed byte to start from, unless that end is one run.
pub(in crate::engine) type Shape<'a> = Option<(&'a Layout, usize)>;

#[inline(always)]
fn extent<'a>(at: &Remote, shape: Shape<'a>, len: usize) -> Extent<'a> {
    Extent { offset: at.offset, layout: shape.map(|s| s.0), start: shape.map_or(0, |s| s.1), len }
}

impl Signal {
    pub(super) fn at(&self, data: &Remote) -> Remote {
        self.region.at(data.endpoint, self.offset)
    }
}

impl Atomic {
    /// Writes the operand followed by the value to compare with, as a vector of one has them.
    #[inline]
    pub(super) fn write_operands(&self, to: &mut [u8]) {
        let Atomic { operand, compare, .. } = *self;
        match self.element.size() {
            4 => to[..8].copy_from_slice(bytemuck::bytes_of(&[operand as u32, compare as u32])),
            _ => to[..16].copy_from_slice(bytemuck::bytes_of(&[operand, compare])),
        }
    }
}

impl Engine {
    #[inline(always)]
    pub(in crate::engine) fn put_if_mapped(&mut self, to: &Remote, data: &[u8]) -> bool {
        let Some(address) = self.mapped_run(to, Use::Put, data.len()) else { return false };
        // SAFETY: `mapped_run` has checked the range.
        unsafe { copy_bytes(address, data.as_ptr(), data.len()) };
        true
    }

    #[inline(always)]
    pub(in crate::engine) fn get_if_mapped(&mut self, from: &Remote, data: &mut [u8]) -> bool {
        let Some(address) = self.mapped_run(from, Use::Get, data.len()) else { return false };
        // SAFETY: `mapped_run` has checked the range.
        unsafe { copy_bytes(data.as_mut_ptr(), address, data.len()) };
        true
    }

    #[inline(always)]
    pub(in crate::engine) fn put_small(&mut self, to: Remote, data: &[u8]) -> Result<()> {
        check_immediate("an immediate put", data.len(), "use `rput`")?;
        if self.put_if_mapped(&to, data) { Ok(()) } else { self.put_copy(to, data) }
    }

    #[inline(never)]
    fn put_copy(&mut self, to: Remote, data: &[u8]) -> Result<()> {
        let mut copy = self.staged_span(data.len())?;
        copy.buffer[..data.len()].copy_from_slice(data);
        self.request(Access::new(to, None, Use::Put, data.len()), copy, None, Notify::None)?;
        Ok(())
    }

    pub(in crate::engine) fn put_any(
        &mut self,
        to: Remote,
        shape: Shape<'_>,
        source: &mut Span,
        signal: Option<Signal>,
        level: Level,
        notify: Notify,
    ) -> Start {
        if let Err(error) = source.check() {
            return Err(take(source).refuse(error));
        }
        if self.put_on_the_spot(&to, shape, source, signal.as_ref()).is_some() {
            if level == Level::Remote {
                std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            }
            return Ok(Started::Done(source.take_done(0)));
        }
        let access = Access { level, signal, ..Access::new(to, shape, Use::Put, source.len) };
        self.request(access, take(source), None, notify)
    }

    /// The source must have been checked.
    #[inline(always)]
    pub(in crate::engine) fn put_on_the_spot(
        &mut self,
        to: &Remote,
        shape: Shape<'_>,
        source: &Span,
        signal: Option<&Signal>,
    ) -> Option<()> {
        let signal = match signal {
            Some(signal) => {
                let what = signal.update.as_use();
                Some((
                    self.mapped_memory(&signal.at(to), what)?.try_run(what, signal.offset, 8)?,
                    signal,
                ))
            }
            None => None,
        };
        let into = self
            .mapped_memory(to, Use::Put)?
            .place(Use::Put, &extent(to, shape, source.len))
            .ok()?;
        // SAFETY: both ends are checked, and routes stay mapped outside `advance`'s own steps.
        unsafe { source.read(&mut self.copier, 0, into, source.len) };
        self.stats.count(Protocol::Mapped);
        if let Some((word, signal)) = signal {
            // SAFETY: as above; `try_run` has checked the word and its alignment.
            unsafe { cpu::apply(word, &signal.update) };
            let link = self.links.find(to.endpoint);
            link.inspect(|&link| self.wake(link));
        }
        Some(())
    }

    pub(super) fn wake(&mut self, link: LinkId) {
        if let Some(peer) = self.links[link].peer {
            self.driver.wake(peer);
        }
    }

    pub(in crate::engine) fn get_any(
        &mut self,
        from: Remote,
        shape: Shape<'_>,
        sink: &mut Span,
        notify: Notify,
    ) -> Start {
        if let Err(error) = sink.check() {
            return Err(take(sink).refuse(error));
        }
        match self.get_on_the_spot(&from, shape, sink) {
            Some(()) => sink.answer(Ok(()), 0),
            None => {
                self.request(Access::new(from, shape, Use::Get, sink.len), take(sink), None, notify)
            }
        }
    }

    /// The sink must have been checked, and be the caller's to write.
    #[inline(always)]
    pub(in crate::engine) fn get_on_the_spot(
        &mut self,
        from: &Remote,
        shape: Shape<'_>,
        sink: &Span,
    ) -> Option<()> {
        // A combining function gets slices, which must not change under it as a region may.
        if sink.combine.is_some() {
            return None;
        }
        let extent = extent(from, shape, sink.len);
        let place = self.mapped_memory(from, Use::Get)?.place(Use::Get, &extent).ok()?;
        self.stats.count(Protocol::Mapped);
        // SAFETY: both ends are checked, and a region's memory is no sink's.
        unsafe { sink.write(&mut self.copier, 0, place, sink.len) };
        Some(())
    }

    #[inline(always)]
    pub(in crate::engine) fn atomic_if_mapped(
        &mut self,
        at: &Remote,
        mut atomic: Atomic,
    ) -> Option<u64> {
        atomic.fetch |= atomic.op == AtomicOp::Read;
        let word = self.mapped_run(at, atomic.as_use(), atomic.element.size())?;
        // SAFETY: `mapped_run` has checked the word and its alignment.
        let old = unsafe { cpu::apply(word, &atomic) };
        Some(if atomic.fetch { old } else { 0 })
    }

    #[inline(never)]
    pub(in crate::engine) fn request_atomic(
        &mut self,
        at: Remote,
        mut atomic: Atomic,
        notify: Notify,
    ) -> Start {
        atomic.fetch |= atomic.op == AtomicOp::Read;
        if let Some(start) = self.atomic_promptly(&at, &atomic, notify) {
            return start;
        }
        let len = atomic.element.size();
        let operands = self.stage_operand(&atomic)?;
        let result = if atomic.fetch { self.staged_span(len)? } else { Span::default() };
        self.request(Access::new(at, None, atomic.as_use(), len), result, Some(operands), notify)
    }

    fn stage_operand(&mut self, atomic: &Atomic) -> Result<Buffer> {
        let mut staged = self.stage(16)?;
        atomic.write_operands(&mut staged);
        Ok(staged)
    }

    pub(in crate::engine) fn atomic_many(
        &mut self,
        at: Remote,
        vector: AtomicVector<'_>,
        results: Option<Buffer>,
        notify: Notify,
    ) -> Start {
        let (AtomicVector { element, op, operands, compares, .. }, fetch) =
            (vector, results.is_some());
        let mut results = results.map_or_else(Span::default, |buffer| Span::whole(buffer, true));
        let checked = vector.checked_len().and_then(|len| {
            if op == AtomicOp::Read && !fetch {
                return Err(error!(Invalid, "an atomic read needs a buffer for its results"));
            }
            results.len = if fetch { len } else { 0 };
            results.check().map(|()| len)
        });
        let (len, what) = match checked {
            Ok(len) => (len, Use::Atomic { element, op, fetch }),
            Err(error) => return Err(results.refuse(error)),
        };
        if let Some(first) = self.mapped_run(&at, what, len) {
            // SAFETY: the vector, its target and the room for its results have all been checked.
            unsafe { cpu::apply_vector(first, &vector, fetch.then(|| results.buffer.as_raw())) };
            return Ok(Started::Done(results.done(0)));
        }
        // The fabric wants operands even for a read, and always fetches for a compare-swap.
        let spare = op == AtomicOp::Read || (op == AtomicOp::CompareSwap && !fetch);
        let room = if spare && at.region.has_fabric_atomics() { len } else { 0 };
        match self.stage(room + operands.len() + compares.len()) {
            Ok(mut staged) => {
                staged[..operands.len()].copy_from_slice(operands);
                staged[operands.len()..][..compares.len()].copy_from_slice(compares);
                self.request(Access::new(at, None, what, len), results, Some(staged), notify)
            }
            Err(error) => Err(results.refuse(error)),
        }
    }

    /// Starts an access whose local end has been checked.
    #[inline]
    fn request(
        &mut self,
        access: Access,
        local: Span,
        operands: Option<Buffer>,
        notify: Notify,
    ) -> Start {
        self.check_mail();
        self.request_again(access, local, operands, notify)
    }

    fn request_again(
        &mut self,
        access: Access,
        local: Span,
        mut operands: Option<Buffer>,
        notify: Notify,
    ) -> Start {
        let link = match self.admit_access(&access, &mut operands) {
            Ok(Admitted::Now(link)) => link,
            Ok(Admitted::Later(link)) => {
                return self.defer(link, notify, move |e| {
                    e.request_again(access, local, operands, notify)
                });
            }
            Err(error) => {
                operands.into_iter().for_each(|operands| self.staging.recycle(operands));
                return Err(crate::Failed { error, buffer: self.staging.give_back(local) });
            }
        };
        let role = match access.what {
            Use::Get => Role::Get,
            Use::Atomic { fetch: true, .. } if local.is(Handling::STAGED) => Role::FetchOne,
            Use::Atomic { fetch: true, .. } => Role::Get,
            Use::Put | Use::Atomic { .. } => Role::Put,
        };
        let id = self.begin(link, role, local, notify);
        if let (Some(operands), Some(op)) = (operands, self.operations.get(id)) {
            op.side = Some(operands);
        }
        self.submit(link, id, Request::Access(id, access))
    }

    /// Checks what can be checked here, and stages a signal's operand.
    fn admit_access(&mut self, access: &Access, operands: &mut Option<Buffer>) -> Result<Admitted> {
        let Access { at, what, signal, .. } = access;
        access.extent().check(*what, at.region.rights, at.region.region_len())?;
        if let Some(signal) = signal {
            let region = signal.region;
            Extent::plain(signal.offset, 8).check(
                signal.update.as_use(),
                region.rights,
                region.region_len(),
            )?;
            if operands.is_none() {
                *operands = Some(self.stage_operand(&signal.update)?);
            }
        }
        let admitted = self.admit(at.endpoint, Some(Traffic::Rma), what.capabilities())?;
        if let Admitted::Now(link) = admitted {
            self.check_owner(link, &at.region)?;
            signal.map_or(Ok(()), |signal| self.check_owner(link, &signal.region))?;
            // Word of its freeing may still be on its way from this process to itself.
            if at.endpoint.process() == self.endpoint.process() {
                let own = self.job.0.directory.find(at.region.id);
                own.filter(|region| region.memory.is_live()).ok_or_else(stale)?;
            }
        }
        Ok(admitted)
    }

    pub(super) fn check_owner(&self, link: LinkId, region: &RegionHandle) -> Result<()> {
        let link = &self.links[link];
        if link.nonce == region.owner {
            return Ok(());
        }
        Err(error!(
            BadHandle,
            "the region does not belong to {}: address its owner",
            link.endpoint.process()
        ))
    }
}
