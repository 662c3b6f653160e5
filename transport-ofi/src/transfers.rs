//! Writes, reads, atomics and bulk moves, and the flushes that wait for them.
//!
//! Providers share no ordering that a flush could lean on. So every write and atomic asks to
//! complete only once it is visible, and a flush waits for the completions before it.

use std::collections::VecDeque;
use std::ptr::NonNull;

use transport_core::driver::{Event, Label, Local, Peer, Posted, Registration, Transfer};
use transport_core::{Error, Result, error};

use crate::driver::{OfiDriver, Ready};
use crate::memory::{SINK, SOURCE};
use crate::operations::Operation;
use crate::packets::Buffer;
use crate::request::{Request, Span, Target};

/// What one transfer alone uses.
#[derive(Clone, Copy, Default)]
struct Temporary {
    registrations: [Option<Registration>; 3],
    /// Takes data that no one wants.
    bin: Option<Buffer>,
}

#[derive(Clone, Copy)]
enum Kind {
    Send,
    Receive,
    Read,
    /// A write or an atomic, after this many flushes.
    Write(u64),
    /// The read that a flush sends behind a write. The core does not hear of it.
    ReadBack(u64),
}

/// A transfer in flight.
#[derive(Clone, Copy)]
pub struct Pending {
    pub peer: Peer,
    pub len: usize,
    token: u64,
    kind: Kind,
    temporary: Temporary,
}

/// The writes between one flush and the next.
#[derive(Default)]
struct Epoch {
    in_flight: usize,
    failure: Option<Error>,
}

/// The unfinished writes and flushes to one peer.
#[derive(Default)]
pub struct Writes {
    /// Flushes that wait, oldest first, each with the epoch that it ended.
    flushes: VecDeque<(u64, Epoch)>,
    /// How many flushes have left that queue.
    flushed: u64,
    current: Epoch,
    /// Where the latest unflushed write went, if flushes have to read behind it.
    latest: Option<Target>,
}

impl Writes {
    fn current_number(&self) -> u64 {
        self.flushed + self.flushes.len() as u64
    }

    /// Notes the end of a write, and completes the flushes that were left waiting for it.
    fn finish(&mut self, number: u64, failure: Option<&Error>, ready: &mut VecDeque<Ready>) {
        // A disconnection has cancelled the flush of an earlier epoch.
        let Some(index) = number.checked_sub(self.flushed) else { return };
        let epoch = self.flushes.get_mut(index as usize).map_or(&mut self.current, |f| &mut f.1);
        epoch.in_flight -= 1;
        if let Some(failure) = failure {
            epoch.failure = Some(failure.clone());
        }
        while let Some((token, epoch)) = self.flushes.pop_front_if(|f| f.1.in_flight == 0) {
            self.flushed += 1;
            let result = epoch.failure.map_or(Ok(()), Err);
            ready.push_back(Ready::Event(Event::Completed(token, result)));
        }
    }
}

impl OfiDriver {
    /// # Safety
    /// As for [`Driver::start`](transport_core::driver::Driver::start).
    #[inline]
    pub unsafe fn start_transfer(
        &mut self,
        peer: Peer,
        transfer: &Transfer,
        token: u64,
    ) -> Result<Posted> {
        let link = &self.links[peer.0 as usize];
        let kind = match transfer {
            Transfer::Flush => return self.flush(peer, token),
            Transfer::Send(..) => Kind::Send,
            // Packets need the rest of the queue, and shm fails a receive that finds it full. Each
            // peer may have one all the same, so that a stalled one holds up no other.
            Transfer::Receive(..) if self.bulk_receives_left <= 0 && link.transfers > 0 => {
                return Ok(Posted::Retry);
            }
            Transfer::Receive(..) => Kind::Receive,
            // A stalled peer must not fill the queue that all peers share.
            _ if link.one_sided >= self.window => return Ok(Posted::Retry),
            Transfer::Read(..) => Kind::Read,
            Transfer::Write(..) | Transfer::Atomic { .. } => {
                Kind::Write(link.writes.current_number())
            }
        };
        let len = match transfer {
            Transfer::Send(local, _)
            | Transfer::Receive(local, _)
            | Transfer::Write(local, _)
            | Transfer::Read(local, _) => local.len,
            Transfer::Atomic { .. } | Transfer::Flush => 0,
        };
        let mut pending = Pending { peer, len, token, kind, temporary: Temporary::default() };
        // SAFETY: the caller lends the memory until the transfer is complete.
        let taken = unsafe {
            self.request(peer, transfer, &mut pending.temporary)
                .and_then(|request| self.post_transfer(&request, pending))
        };
        if !matches!(taken, Ok(true)) {
            self.release(pending.temporary);
        }
        Ok(if taken? { Posted::Pending } else { Posted::Retry })
    }

    #[inline(always)]
    unsafe fn request(
        &mut self,
        peer: Peer,
        transfer: &Transfer,
        temporary: &mut Temporary,
    ) -> Result<Request> {
        let (own, theirs) = (self.port.address.nonce, self.link(peer).address.nonce);
        let mask = self.port.offer().tag_mask;
        let tag = |nonce: u16, label: Label| {
            (u64::from(nonce) << 30 | u64::from(label.sender) << 6 | u64::from(label.slot)) & mask
        };
        if let Transfer::Atomic { results: None, .. } = transfer
            && self.port.offer().quirks.must_fetch
        {
            temporary.bin = Some(self.take_buffer()?);
        }
        let Temporary { registrations: temporary, bin } = temporary;
        let mut span = |slot: usize, Local { start, len, registration }, access| -> Result<Span> {
            if registration.is_none() {
                let memory = NonNull::slice_from_raw_parts(start, len);
                // SAFETY: the registration ends with the transfer.
                temporary[slot] =
                    unsafe { self.memory.register_if_demanded(&mut self.port, memory, access)? };
            }
            Ok(Span { start, len, region: self.memory.region(registration.or(temporary[slot])) })
        };
        Ok(match *transfer {
            Transfer::Send(local, label) => {
                Request::SendTagged(span(0, local, SOURCE)?, tag(own, label))
            }
            Transfer::Receive(local, label) => {
                Request::ReceiveTagged(span(0, local, SINK)?, tag(theirs, label))
            }
            Transfer::Write(local, far) => {
                Request::Write(span(0, local, SOURCE)?, self.memory.target(far))
            }
            Transfer::Read(local, far) => {
                Request::Read(span(0, local, SINK)?, self.memory.target(far))
            }
            Transfer::Atomic { element, op, operands, compares, results, target } => {
                Request::Atomic {
                    element,
                    op,
                    operands: span(0, operands, SOURCE)?,
                    compares: compares.map(|local| span(1, local, SOURCE)).transpose()?,
                    results: match results {
                        Some(local) => Some(span(2, local, SINK)?),
                        None => bin.map(|bin| bin.span(operands.len)),
                    },
                    target: self.memory.target(target),
                }
            }
            Transfer::Flush => unreachable!("a flush is no request"),
        })
    }

    #[inline(always)]
    unsafe fn post_transfer(&mut self, request: &Request, pending: Pending) -> Result<bool> {
        // SAFETY: the caller vouches for the memory.
        if !unsafe { self.post_to(pending.peer, request, Operation::Transfer(pending))? } {
            return Ok(false);
        }
        let link = &mut self.links[pending.peer.0 as usize];
        link.transfers += 1;
        self.bulk_receives_left -= isize::from(matches!(pending.kind, Kind::Receive));
        link.one_sided += usize::from(!matches!(pending.kind, Kind::Send | Kind::Receive));
        if let Kind::Write(_) | Kind::ReadBack(_) = pending.kind {
            link.writes.current.in_flight += 1;
        }
        if let Request::Write(_, target) = *request
            && self.port.offer().quirks.read_to_flush
        {
            link.writes.latest = Some(target);
        }
        Ok(true)
    }

    #[inline]
    fn flush(&mut self, peer: Peer, token: u64) -> Result<Posted> {
        if let Some(target) = self.link(peer).writes.latest
            && !self.read_back(peer, target)?
        {
            return Ok(Posted::Retry);
        }
        let writes = &mut self.link(peer).writes;
        let epoch = std::mem::take(&mut writes.current);
        if epoch.in_flight == 0 && writes.flushes.is_empty() {
            return epoch.failure.map_or(Ok(Posted::Done), Err);
        }
        writes.flushes.push_back((token, epoch));
        Ok(Posted::Pending)
    }

    fn read_back(&mut self, peer: Peer, target: Target) -> Result<bool> {
        let buffer = self.take_buffer()?;
        let kind = Kind::ReadBack(self.link(peer).writes.current_number());
        let temporary = Temporary { bin: Some(buffer), ..Temporary::default() };
        let pending = Pending { peer, len: 0, token: 0, kind, temporary };
        // SAFETY: the record keeps the buffer from other uses.
        let taken = unsafe { self.post_transfer(&Request::Read(buffer.span(1), target), pending) };
        match taken {
            Ok(true) => self.link(peer).writes.latest = None,
            _ => self.release(temporary),
        }
        taken
    }

    #[inline]
    pub fn transfer_ended(&mut self, pending: Pending, result: Result<()>) {
        let Pending { peer, token, kind, temporary, .. } = pending;
        self.transfers_ended += 1;
        self.release(temporary);
        let failure = result.as_ref().err().cloned();
        if !matches!(kind, Kind::ReadBack(_)) {
            self.ready.push_back(Ready::Event(Event::Completed(token, result)));
        }
        let link = &mut self.links[peer.0 as usize];
        link.transfers -= 1;
        self.bulk_receives_left += isize::from(matches!(kind, Kind::Receive));
        link.one_sided -= usize::from(!matches!(kind, Kind::Send | Kind::Receive));
        if let Kind::Write(epoch) | Kind::ReadBack(epoch) = kind {
            link.writes.finish(epoch, failure.as_ref(), &mut self.ready);
        }
        self.retire_if_done(peer);
    }

    #[inline]
    fn release(&mut self, temporary: Temporary) {
        for registration in temporary.registrations.into_iter().flatten() {
            self.memory.deregister(&mut self.port, registration);
        }
        if let Some(bin) = temporary.bin {
            self.packets.recycle(bin);
        }
    }

    /// Ends a peer's flushes, and the receives that nothing has matched. The rest cannot be recalled.
    pub fn cancel_transfers(&mut self, peer: Peer) {
        let writes = &mut self.links[peer.0 as usize].writes;
        while let Some((token, _)) = writes.flushes.pop_front() {
            writes.flushed += 1;
            let cancelled = error!(Cancelled, "the peer was disconnected during a flush");
            self.ready.push_back(Ready::Event(Event::Completed(token, Err(cancelled))));
        }
        for (pending, context) in self.operations.transfers() {
            if pending.peer == peer && matches!(pending.kind, Kind::Receive) {
                self.port.cancel(context);
            }
        }
    }
}
