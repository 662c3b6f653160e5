//! One collective on its way through its schedule.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::memory::{Lenders, Memory, Pool, copy};
use super::mergers::{Mergers, Task};
use super::neighbours::{NeighbourId, Neighbours};
use super::slate::Label;
use super::teams::Claim;
use super::wire::Header;
use super::{Engine, Reason};
use crate::collective::Reduction;
use crate::collective::plan::Plan;
use crate::collective::schedule::{Area, Merge, Slice, Step, Target};
use crate::collective::team::Roll;
use crate::{
    Body, Buffer, Dispatch, Endpoint, Error, Key, Level, MAX_IMMEDIATE, Notify, Ops, Result, Sink,
    Start, Started, Token, Traffic, error,
};

/// A receive of the current round.
#[derive(Clone, Copy)]
pub(super) struct Awaited {
    pub(super) origin: Endpoint,
    /// The origin, if it may leave a note instead of sending a message.
    pub(super) neighbour: Option<NeighbourId>,
    pub(super) target: Target,
}

/// What a run needs in order to send.
pub(super) struct Wires<'a> {
    pub(super) ops: &'a mut dyn Ops,
    pub(super) key: Key<Engine>,
    /// The run's own.
    pub(super) index: usize,
    pub(super) roll: &'a Roll,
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
    /// Who is still to be told the outcome, unless the run is attended.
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
    pub(super) lenders: Lenders,
    /// Set while a failed run waits for its transfers.
    pub(super) failure: Option<Error>,
    pub(super) mergers: Mergers,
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
    #[inline(always)]
    pub(super) fn begin_round(
        &mut self,
        wires: &mut Wires<'_>,
        neighbours: &mut Neighbours,
    ) -> Result<()> {
        while let Some(step) = self.plan.schedule.steps.get(self.next_step) {
            let neighbour = self.plan.neighbours[self.next_step];
            self.next_step += 1;
            match *step {
                Step::Send { peer, from } => {
                    let label = Label {
                        team: self.header.team,
                        signature: self.plan.signature,
                        len: from.len,
                    };
                    if !neighbour.is_some_and(|id| {
                        neighbours.get(id).leave_note(
                            self.sequence,
                            label,
                            false,
                            self.memory.read(from),
                        )
                    }) {
                        self.send_or_queue(wires, peer, from)?;
                    }
                }
                Step::Receive { peer, target } => {
                    self.awaited.push(Awaited {
                        origin: wires.roll.member(peer),
                        neighbour,
                        target,
                    });
                }
                Step::Local { from, into, combine } => self.local_step(from, into, combine)?,
                Step::Wait => break,
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn local_step(&mut self, from: Slice, into: Slice, combine: bool) -> Result<()> {
        let (into, from) = self.memory.write_and_read(into, from);
        merge(
            self.reduction.as_ref(),
            if combine { Merge::Onto } else { Merge::Replace },
            into,
            from,
        )
    }

    #[inline(never)]
    fn send_or_queue(&mut self, wires: &mut Wires<'_>, peer: u32, from: Slice) -> Result<()> {
        if self.has_backlog() || !self.send(wires, peer, from)? {
            self.backlog.push_back((peer, from));
        }
        Ok(())
    }

    pub(super) fn send_backlog(&mut self, wires: &mut Wires<'_>) -> Result<()> {
        while let Some(&(peer, from)) = self.backlog.front()
            && self.send(wires, peer, from)?
        {
            self.backlog.pop_front();
        }
        Ok(())
    }

    /// Sends, or else asks to hear when the peer is no longer busy, and says which.
    #[inline]
    fn send(&mut self, wires: &mut Wires<'_>, peer: u32, from: Slice) -> Result<bool> {
        let (to, key, index) = (wires.roll.member(peer), wires.key, wires.index);
        let header = self.header;
        send_when_ready(wires.ops, to, Reason::Ready(index).notify(key), |ops| {
            let header = bytemuck::bytes_of(&header);
            if header.len() + from.len <= MAX_IMMEDIATE {
                return ops.send_immediate(
                    to,
                    Dispatch::COLLECTIVE,
                    header,
                    self.memory.read(from),
                );
            }
            // Frozen, since other sends and the caller may be reading the same bytes.
            let payload = self.lend(from).freeze();
            let notify = Reason::Transferred(index).notify(key);

            let start =
                ops.send(to, Dispatch::COLLECTIVE, header, payload.into(), Level::Local, notify);
            // The peer can then work on it during our local steps.
            ops.expedite();
            self.track(start)
        })
    }

    fn lend(&mut self, slice: Slice) -> Buffer {
        self.lent = true;
        match slice.area {
            Area::Input if !self.staged => self.memory.share_input(slice),
            _ => self.memory.lend(&mut self.lenders, slice),
        }
    }

    fn track(&mut self, start: Start) -> Result<()> {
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

    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        ops: &dyn Ops,
        pool: &mut Pool,
        awaited: &Awaited,
        bytes: &[u8],
    ) -> Result<()> {
        awaited.check_len(bytes.len())?;
        if !self.accepts_directly(*awaited) && !bytes.as_ptr().addr().is_multiple_of(64) {
            return self.receive_aligned(ops, pool, awaited.target, bytes);
        }
        let (into, how) = self.memory.target(&awaited.target);
        merge(self.reduction.as_ref(), how, into, bytes)
    }

    #[inline(never)]
    fn receive_aligned(
        &mut self,
        ops: &dyn Ops,
        pool: &mut Pool,
        target: Target,
        bytes: &[u8],
    ) -> Result<()> {
        let (aligned, (into, how)) = (pool.copy_of(ops, bytes)?, self.memory.target(&target));
        merge(self.reduction.as_ref(), how, into, &aligned[..bytes.len()])?;
        pool.give(aligned);
        Ok(())
    }

    /// Whether a payload can go straight to its place. A user's function is only ever run here,
    /// where its operands are aligned and its panic is caught.
    #[inline(always)]
    pub(super) fn accepts_directly(&self, awaited: Awaited) -> bool {
        matches!(awaited.target.merge, Merge::Replace)
            || self.reduction.as_ref().is_some_and(Reduction::is_built_in)
    }

    pub(super) fn accept(
        &mut self,
        ops: &mut dyn Ops,
        notify: Notify,
        awaited: Awaited,
        token: Token,
    ) -> Result<()> {
        awaited.check_len(token.payload_len())?;
        let Target { into, merge } = awaited.target;
        let buffer = self.lend(into);
        let (address, mut sink) = (buffer.as_raw().addr(), Sink::from(buffer));
        if let Some(reduction) = self.reduction.clone().filter(|_| merge != Merge::Replace) {
            let merge = merge.map(|operand| self.lend(operand));
            sink = sink.combining(self.mergers.assign(Task { reduction, merge, sink: address })?);
        } else if self.plan.is_mutual {
            sink = sink.unaided();
        }
        self.track(ops.accept(Body::Deferred(token), sink, notify))
    }
}

impl Awaited {
    #[inline(always)]
    pub(super) fn check_len(&self, len: usize) -> Result<()> {
        let (origin, expected) = (self.origin, self.target.into.len);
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

/// Copies or combines `arrived` into `into`.
#[inline(always)]
fn merge(
    reduction: Option<&Reduction>,
    how: Merge<&[u8]>,
    into: &mut [u8],
    arrived: &[u8],
) -> Result<()> {
    let Some(reduction) = reduction.filter(|_| !matches!(how, Merge::Replace)) else {
        copy(into, arrived);
        return Ok(());
    };
    catch_unwind(AssertUnwindSafe(|| reduction.merge(how, into, arrived)))
        .map_err(|_| error!(Cancelled, "the function of the reduction panicked"))
}
