//! One collective on its way through its schedule.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::memory::{Memory, Pool};
use super::teams::Claim;
use super::wire::Header;
use super::{Engine, Reason};
use crate::collective::Reduction;
use crate::collective::plan::Plan;
use crate::collective::schedule::{Slice, Step};
use crate::collective::team::Roll;
use crate::{
    Body, Combine, Dispatch, Endpoint, Error, Key, Level, MAX_IMMEDIATE, Notify, Ops, Result, Sink,
    Start, Started, Token, Traffic, error,
};

/// A receive of the current round.
#[derive(Clone, Copy)]
pub(super) struct Awaited {
    pub(super) origin: Endpoint,
    pub(super) into: Slice,
    pub(super) combine: bool,
}

#[derive(Default)]
pub(super) struct Run {
    /// The slot of its team.
    pub(super) team: usize,
    pub(super) sequence: u64,
    pub(super) header: Header,
    pub(super) plan: Arc<Plan>,
    pub(super) memory: Memory,
    /// Whether the input and the output are the engine's copies.
    pub(super) staged: bool,
    pub(super) reduction: Option<Reduction>,
    /// Who is still to be told the outcome.
    pub(super) notify: Option<Notify>,
    pub(super) next_step: usize,
    /// Receives whose message has not come, in the schedule's order.
    pub(super) awaited: Vec<Awaited>,
    /// A send that was busy, and those after it.
    pub(super) backlog: VecDeque<(u32, Slice)>,
    /// Sends and accepts that are pending.
    pub(super) transfers: usize,
    /// Whether any of its memory has ever been given to a transfer.
    pub(super) lent: bool,
    /// Set while a failed run waits for its transfers.
    pub(super) failure: Option<Error>,
    /// The latest reduction that a sink was given, and its identity.
    combine: Option<(u64, Combine)>,
}

impl Run {
    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        !self.awaited.is_empty() || self.transfers > 0 || self.has_backlog()
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    #[inline]
    pub(super) fn is_at_end(&self) -> bool {
        self.next_step == self.plan.schedule.steps.len()
    }

    /// Takes the steps up to the next wait.
    #[inline]
    pub(super) fn begin_round(
        &mut self,
        ops: &mut dyn Ops,
        key: Key<Engine>,
        index: usize,
        roll: &Roll,
    ) -> Result<()> {
        while let Some(&step) = self.plan.schedule.steps.get(self.next_step) {
            self.next_step += 1;
            match step {
                Step::Send { peer, from } => {
                    if self.has_backlog() || !self.send(ops, key, index, roll.member(peer), from)? {
                        self.backlog.push_back((peer, from));
                    }
                }
                Step::Receive { peer, into, combine } => {
                    self.awaited.push(Awaited { origin: roll.member(peer), into, combine });
                }
                Step::Local { from, into, combine } => {
                    let (into, from) = self.memory.write_and_read(into, from);
                    merge(self.reduction.as_ref().filter(|_| combine), into, from)?;
                }
                Step::Wait => break,
            }
        }
        Ok(())
    }

    pub(super) fn send_backlog(
        &mut self,
        ops: &mut dyn Ops,
        key: Key<Engine>,
        index: usize,
        roll: &Roll,
    ) -> Result<()> {
        while let Some(&(peer, from)) = self.backlog.front()
            && self.send(ops, key, index, roll.member(peer), from)?
        {
            self.backlog.pop_front();
        }
        Ok(())
    }

    /// Sends, or else asks to hear when the peer is no longer busy, and says which.
    #[inline]
    fn send(
        &mut self,
        ops: &mut dyn Ops,
        key: Key<Engine>,
        index: usize,
        to: Endpoint,
        from: Slice,
    ) -> Result<bool> {
        send_when_ready(ops, to, Reason::Ready(index).notify(key), |ops| {
            let header = bytemuck::bytes_of(&self.header);
            if header.len() + from.len <= MAX_IMMEDIATE {
                return ops.send_immediate(
                    to,
                    Dispatch::COLLECTIVE,
                    header,
                    self.memory.read(from),
                );
            }
            let (payload, notify) =
                (self.memory.lend(from), Reason::Transferred(index).notify(key));
            // The batch's end sends it, so that the peer works on it during our local steps.
            ops.begin_batch();
            let start =
                ops.send(to, Dispatch::COLLECTIVE, header, payload.into(), Level::Local, notify);
            ops.end_batch();
            self.track(start)
        })
    }

    fn track(&mut self, start: Start) -> Result<()> {
        self.lent = true;
        self.transfers += usize::from(matches!(start?, Started::Pending));
        Ok(())
    }

    /// Fails unless a message belongs to the same collective as this.
    #[inline]
    pub(super) fn check(&self, claim: &Claim) -> Result<()> {
        if claim.signature == self.plan.signature { Ok(()) } else { Err(self.disagreement(claim)) }
    }

    #[cold]
    fn disagreement(&self, Claim { origin, signature }: &Claim) -> Error {
        let (ours, theirs) = (self.plan.signature.len, signature.len);
        if ours == theirs {
            error!(Mismatch, "{origin} gave another operation, root, reduction or list of lengths")
        } else {
            error!(Mismatch, "{origin} gave a length of {theirs} bytes, where another gave {ours}")
        }
    }

    /// Takes the receive that the next message from `origin` is for, if it is in this round.
    #[inline]
    pub(super) fn claim_receive(&mut self, origin: Endpoint) -> Option<Awaited> {
        let at = self.awaited.iter().position(|awaited| awaited.origin == origin)?;
        if at + 1 == self.awaited.len() {
            self.awaited.pop()
        } else {
            Some(self.awaited.remove(at))
        }
    }

    #[inline]
    pub(super) fn receive(
        &mut self,
        ops: &dyn Ops,
        pool: &mut Pool,
        awaited: Awaited,
        bytes: &[u8],
    ) -> Result<()> {
        awaited.check_len(bytes.len())?;
        let into = self.memory.write(awaited.into);
        let reduction = self.reduction.as_ref().filter(|_| awaited.combine);
        if reduction.is_none_or(|r| r.kernel().is_some())
            || bytes.as_ptr().addr().is_multiple_of(64)
        {
            return merge(reduction, into, bytes);
        }
        let aligned = pool.copy_of(ops, bytes)?;
        merge(reduction, into, &aligned[..bytes.len()])?;
        pool.give(aligned);
        Ok(())
    }

    /// Whether a payload can go straight to its place. A user's function is only ever run here,
    /// where its operands are aligned and its panic is caught.
    pub(super) fn accepts_directly(&self, awaited: Awaited) -> bool {
        !awaited.combine || self.reduction.as_ref().is_some_and(|r| r.kernel().is_some())
    }

    pub(super) fn accept(
        &mut self,
        ops: &mut dyn Ops,
        notify: Notify,
        awaited: Awaited,
        token: Token,
    ) -> Result<()> {
        awaited.check_len(token.payload_len())?;
        let mut sink = Sink::from(self.memory.lend(awaited.into));
        if let Some(reduction) = self.reduction.as_ref().filter(|_| awaited.combine) {
            let identity = reduction.identity();
            let combine = match self.combine.take() {
                Some((made_for, combine)) if made_for == identity => combine,
                _ => {
                    let own = reduction.clone();
                    Combine::new(own.element_size(), move |into, from| own.apply(into, from))?
                }
            };
            sink = sink.combining(combine.clone());
            self.combine = Some((identity, combine));
        }
        self.track(ops.accept(Body::Deferred(token), sink, notify))
    }
}

impl Awaited {
    #[inline]
    pub(super) fn check_len(&self, len: usize) -> Result<()> {
        let Awaited { origin, into: Slice { len: expected, .. }, .. } = *self;
        if len != expected {
            return Err(error!(
                Mismatch,
                "{origin} sent {len} bytes where {expected} were expected"
            ));
        }
        Ok(())
    }
}

/// Tries to send until it is not busy or `ready` will be told, and says whether it was sent.
#[inline]
pub(super) fn send_when_ready(
    ops: &mut dyn Ops,
    to: Endpoint,
    ready: Notify,
    mut send: impl FnMut(&mut dyn Ops) -> Result<()>,
) -> Result<bool> {
    loop {
        match send(ops) {
            Err(error) if error.is_busy() => {}
            sent => return sent.map(|()| true),
        }
        if let Started::Pending =
            ops.when_ready(to, Traffic::Messages(Dispatch::COLLECTIVE), ready)?
        {
            return Ok(false);
        }
    }
}

/// Combines `from` into `into`, or copies it if there is no reduction.
#[inline]
fn merge(reduction: Option<&Reduction>, into: &mut [u8], from: &[u8]) -> Result<()> {
    let Some(reduction) = reduction else {
        if !from.is_empty() {
            into.copy_from_slice(from);
        }
        return Ok(());
    };
    catch_unwind(AssertUnwindSafe(|| reduction.apply(into, from)))
        .map_err(|_| error!(Cancelled, "the function of the reduction panicked"))
}
