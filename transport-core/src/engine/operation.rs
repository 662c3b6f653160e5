//! The record of a pending operation, and the rule for when it is over.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Engine;
use super::link::LinkId;
use super::rma::Marks;
use super::wire::{Frame, Verdict};
use crate::driver::{Posted, Transfer};
use crate::layout::Place;
use crate::memory::Span;
use crate::{Buffer, Done, Error, Notify, Outcome, Result, Start, Started, error};

pub(super) struct Operation {
    pub(super) link: LinkId,
    pub(super) notify: Notify,
    pub(super) role: Role,
    /// What it reads or writes here.
    pub(super) local: Span,
    /// An atomic's operands, or arriving bytes that cannot go to `local` yet.
    pub(super) side: Option<Buffer>,
    /// The first of the bytes that lie in `side` instead of `local`.
    pub(super) staged_from: Option<usize>,
    /// Bytes that have arrived.
    pub(super) arrived: usize,
    /// Steps of ours and answers of the peer that are still to come.
    pub(super) waits: u32,
    /// Transfers that the driver has not completed.
    pub(super) in_driver: u32,
    /// Whether the peer has been told where `local` lies in our heap.
    pub(super) shown: bool,
    /// Writes that are visible at the peer once this is over.
    pub(super) confirms: Marks,
    pub(super) error: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// With the label slot that it holds, if its payload was sent early.
    Send {
        early_slot: Option<u8>,
    },
    /// With the sender's operation, if that is to be acknowledged.
    Receive {
        ack: Option<(u64, Verdict)>,
    },
    Put,
    /// A get, or an atomic that fetches a vector.
    Get,
    /// An atomic whose `local` is a staging buffer for its one old value.
    FetchOne,
    /// The user's flush, which reports the link's fault. One of several if it has a group.
    Flush {
        group: Option<u64>,
    },
    /// A step of the library's own, or an attach.
    Internal,
}

impl Role {
    pub(super) fn is_access(self) -> bool {
        matches!(self, Role::Put | Role::Get | Role::FetchOne)
    }

    fn is_bulk(self) -> bool {
        matches!(self, Role::Send { .. } | Role::Receive { .. })
    }

    pub(super) fn writes_locally(self) -> bool {
        matches!(self, Role::Receive { .. } | Role::Get | Role::FetchOne)
    }
}

/// The old value, of 4 or 8 bytes, that an atomic has fetched.
#[inline]
pub(super) fn fetched(bytes: &[u8]) -> u64 {
    bytemuck::try_pod_read_unaligned::<u32>(bytes)
        .map_or_else(|_| bytemuck::pod_read_unaligned(bytes), u64::from)
}

impl Engine {
    /// Records an operation that waits for one step.
    #[inline]
    pub(super) fn begin(&mut self, link: LinkId, role: Role, local: Span, notify: Notify) -> u64 {
        self.links[link].origin.pending += usize::from(role.is_access());
        self.operations.insert(Operation {
            link,
            notify,
            role,
            local,
            side: None,
            staged_from: None,
            arrived: 0,
            waits: 1,
            in_driver: 0,
            shown: false,
            confirms: Marks::default(),
            error: None,
        })
    }

    /// The operation that a frame from `link` names, unless it is over.
    #[inline]
    pub(super) fn operation_on(&mut self, link: LinkId, id: u64) -> Option<&mut Operation> {
        self.operations.get(id).filter(|op| op.link == link)
    }

    /// Has an operation wait for one step more.
    #[inline]
    pub(super) fn expect(&mut self, id: u64) {
        if let Some(op) = self.operations.get(id) {
            op.waits += 1;
        }
    }

    /// Notes that a step has been taken, and completes the operation if it was the last.
    #[inline]
    pub(super) fn step(&mut self, id: u64) {
        if let Some(op) = self.operations.get(id) {
            op.waits = op.waits.saturating_sub(1);
            self.complete_if_over(id);
        }
    }

    /// Like `step`, inside the call that starts the operation.
    #[inline]
    pub(super) fn first_step(&mut self, id: u64) -> Start {
        if let Some(op) = self.operations.get(id) {
            op.waits = op.waits.saturating_sub(1);
        }
        match self.take_if_over(id) {
            Some(op) => self.retire(op).map(Started::Done),
            None => Ok(Started::Pending),
        }
    }

    /// Gives up the remaining steps. It is over at the next `step`, or once the driver lets go.
    #[cold]
    pub(super) fn abort(&mut self, id: u64, error: Option<Error>) {
        if let Some(op) = self.operations.get(id) {
            op.waits = 0;
            op.error = op.error.take().or(error);
        }
    }

    #[inline]
    fn take_if_over(&mut self, id: u64) -> Option<Operation> {
        let op = self.operations.get(id).filter(|op| op.waits | op.in_driver == 0)?;
        if self.background && op.local.combine.is_some() && op.error.is_none() {
            self.chores.push_back(super::mail::Chore::Complete(id));
            return None;
        }
        self.operations.remove(id)
    }

    pub(super) fn complete_if_over(&mut self, id: u64) {
        if let Some(op) = self.take_if_over(id) {
            self.conclude(op);
        }
    }

    /// Retires an operation and has its outcome delivered.
    #[inline]
    pub(super) fn conclude(&mut self, op: Operation) {
        let (link, notify, role) = (op.link, op.notify, op.role);
        let outcome = self.retire(op);
        self.worked = true;
        match role {
            Role::Flush { group: Some(group) } => {
                self.flushed_one(group, outcome.err().map(|f| f.error))
            }
            _ => self.tell(link, notify, outcome),
        }
    }

    /// Does what is left of an operation that waits for nothing.
    #[inline]
    fn retire(&mut self, mut op: Operation) -> Outcome {
        if let (Some(from), Some(side), None) = (op.staged_from, &op.side, &op.error) {
            let staged = Place { base: side.as_raw(), layout: None, start: from };
            // SAFETY: the side buffer is as long as the checked sink, and separate from it.
            op.error = unsafe { self.write(&op.local, from, staged, op.local.len - from) }.err();
        }
        if let Some(side) = op.side.take() {
            self.staging.recycle(side);
        }
        let link = &mut self.links[op.link];
        link.origin.pending -= usize::from(op.role.is_access());
        link.origin.confirmed.raise(op.confirms);
        let mut value = 0;
        match op.role {
            Role::Send { early_slot: Some(slot) } => link.flows.free_early_slot(slot),
            Role::Flush { .. } => op.error = op.error.or_else(|| link.fault.take()),
            Role::FetchOne if op.error.is_none() => {
                value = fetched(&op.local.buffer[..op.local.len])
            }
            Role::Receive { ack } => {
                value = op.local.len as u64;
                if let Some((sender, verdict)) = ack {
                    self.acknowledge(
                        op.link,
                        sender,
                        op.error.as_ref().map_or(verdict, Verdict::of),
                    );
                }
            }
            _ => {}
        }
        let buffer = self.staging.give_back(op.local);
        match op.error {
            None => Ok(Done::new(buffer, value)),
            Some(error) => Err(crate::Failed { error, buffer }),
        }
    }

    /// Copies or combines into a sink. Fails if the combining function panics.
    ///
    /// # Safety
    /// As [`Span::write`].
    #[inline(always)]
    pub(super) unsafe fn write(
        &mut self,
        sink: &Span,
        position: usize,
        from: Place<'_>,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller vouches for it.
        let write = || unsafe { sink.write(&mut self.copier, position, from, len) };
        catch_unwind(AssertUnwindSafe(write)).map_err(|panic| {
            self.panic.get_or_insert(panic);
            error!(Cancelled, "the sink's combining function panicked")
        })
    }

    /// Gives an operation the next `len` bytes for its sink, and says whether they were the last.
    /// `None` if it has no room for them.
    ///
    /// # Safety
    /// `from` must be readable for `len` packed bytes.
    pub(super) unsafe fn deposit(&mut self, id: u64, from: Place<'_>, len: usize) -> Option<bool> {
        let op = self.operations.get(id).filter(|op| op.role.writes_locally())?;
        let position = op.arrived;
        op.arrived = position.checked_add(len).filter(|&end| end <= op.local.len)?;
        let last = op.arrived == op.local.len;
        if self.background && op.local.combine.is_some() && op.staged_from.is_none() {
            match self.job.scratch(op.local.len) {
                Ok(side) => (op.side, op.staged_from) = (Some(side), Some(position)),
                Err(error) => op.error = Some(error),
            }
        }
        match (&op.side, op.staged_from) {
            _ if op.error.is_some() => {}
            (Some(side), Some(_)) => {
                let to = Place { base: side.as_raw(), layout: None, start: position };
                // SAFETY: the side buffer is as long as the sink, which has room.
                unsafe { self.copier.copy(to, from, len) };
            }
            _ => {
                let sink = std::mem::take(&mut op.local);
                // SAFETY: the sink was checked at the start, and has room.
                let written = unsafe { self.write(&sink, position, from, len) };
                let op = self.operations.get(id)?;
                (op.local, op.error) = (sink, written.err());
            }
        }
        Some(last)
    }

    pub(super) fn on_data(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let [id] = frame.words()?;
        self.receive_data(link, id, frame.data)
    }

    /// Has all that arrives for an operation gathered in `side`, if there is one, until its end.
    pub(super) fn divert(&mut self, id: u64, side: Option<Buffer>) {
        if let (Some(side), Some(op)) = (side, self.operations.get(id)) {
            (op.side, op.staged_from) = (Some(side), Some(0));
        }
    }

    pub(super) fn receive_data(&mut self, link: LinkId, id: u64, data: &[u8]) -> Option<()> {
        if self.operation_on(link, id).is_some() {
            // SAFETY: the data has this length.
            if unsafe { self.deposit(id, Place::contiguous(data.as_ptr().cast_mut()), data.len()) }?
            {
                self.step(id);
            }
        }
        Some(())
    }

    pub(super) fn on_ack(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let ([id], verdict) = (frame.words()?, Verdict::decode(frame.head.small));
        let error = verdict.error(self.links[link].endpoint);
        if self.operation_on(link, id).is_some() {
            if verdict != Verdict::Done {
                self.abort(id, error);
            }
            self.step(id);
        } else if let (0, Some(error)) = (id, error) {
            self.links[link].fault.get_or_insert(error);
        }
        Some(())
    }

    /// Hands one of an operation's transfers to the driver. False if it must be tried again; a
    /// failure aborts the operation.
    ///
    /// # Safety
    /// The transfer's local memory must belong to the operation, and its far end be checked.
    #[inline]
    pub(super) unsafe fn transfer(&mut self, link: LinkId, id: u64, transfer: &Transfer) -> bool {
        let link = &mut self.links[link];
        let Some(peer) = link.peer else { return false };
        // SAFETY: the operation keeps its memory until `in_driver` is 0, even if its link fails.
        match unsafe { self.driver.start(peer, transfer, id) } {
            Ok(Posted::Retry) => return false,
            Ok(Posted::Done) => {}
            Ok(Posted::Pending) => {
                if let Some(op) = self.operations.get(id) {
                    op.in_driver += 1;
                    link.origin.in_driver += usize::from(!op.role.is_bulk());
                }
            }
            Err(error) => {
                let link = self.operations.get(id).map(|op| op.link);
                link.inspect(|&link| self.transfer_failed(link, id, error));
            }
        }
        self.worked = true;
        true
    }

    pub(super) fn on_transferred(&mut self, id: u64, result: Result<()>) {
        let Some(op) = self.operations.get(id).filter(|op| op.in_driver > 0) else {
            return self.departures.transfer_ended(id);
        };
        op.in_driver -= 1;
        let link = op.link;
        self.links[link].origin.in_driver -= usize::from(!op.role.is_bulk());
        if let Err(error) = result {
            self.transfer_failed(link, id, error);
        }
        self.complete_if_over(id);
    }

    /// The core has checked the transfer, so the fault lies with the peer or the way to it, and
    /// neither side can tell what has moved.
    #[cold]
    fn transfer_failed(&mut self, link: LinkId, id: u64, cause: Error) {
        self.sever(link, cause);
        let error = self.links[link].doom.clone();
        self.abort(id, error);
    }
}
