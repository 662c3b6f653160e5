//! Matching messages to receives, and keeping those that come first.
//!
//! A message that is kept holds its credit, so that a member cannot run ahead without bound. But
//! the credits of a peer that some collective is waiting for are given back, with long payloads
//! *spilled* to library memory: what we need from that peer may be stuck behind them.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::run::Awaited;
use super::teams::{Claim, Turn};
use super::wire::Header;
use super::{Engine, Reason};
use crate::{
    Body, Buffer, Endpoint, Error, Held, Ops, Outcome, Receipt, Result, Started, Token, error,
};

const SPARE_COPIES: usize = 256;
/// The most collectives that a peer may be ahead by. No machine has the memory for more.
const MAX_LEAD: u64 = 1 << 26;

enum Payload {
    Copied(Vec<u8>, Option<Held>),
    Deferred(Token),
    Spilled(usize),
}

struct Kept {
    team: usize,
    sequence: u64,
    payload: Payload,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Kept>,
    /// Whether any of them may hold a credit.
    holding: bool,
}

/// A deferred payload on its way into library memory, or there.
struct Spill {
    len: usize,
    arrived: Option<Result<Buffer>>,
    wanted: Wanted,
}

#[derive(Clone, Copy)]
enum Wanted {
    Later,
    By(usize, Awaited),
    Never,
}

/// Messages that came before their receives.
#[derive(Default)]
pub(super) struct Early {
    by_origin: FxHashMap<Endpoint, Queue>,
    pub(super) count: usize,
    spills: Slab<Spill>,
    spare_copies: Vec<Vec<u8>>,
}

impl Early {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn take(&mut self, origin: Endpoint, team: usize, sequence: u64) -> Option<Payload> {
        let messages = &mut self.by_origin.get_mut(&origin)?.messages;
        let at = messages.iter().position(|kept| (kept.team, kept.sequence) == (team, sequence))?;
        self.count -= 1;
        if at == 0 { messages.pop_front() } else { messages.remove(at) }.map(|kept| kept.payload)
    }

    /// Drops what has come for a team's collectives from `first` on.
    pub(super) fn discard(&mut self, team: usize, first: u64) {
        for queue in self.by_origin.values_mut() {
            queue.messages.retain(|kept| {
                let stays = kept.team != team || kept.sequence < first;
                if let (false, &Payload::Spilled(spill)) = (stays, &kept.payload) {
                    self.spills[spill].wanted = Wanted::Never;
                }
                self.count -= usize::from(!stays);
                stays
            });
        }
        self.spills.retain(|_, s| s.arrived.is_none() || !matches!(s.wanted, Wanted::Never));
    }
}

impl Engine {
    /// Takes a message, or a note, which has no receipt.
    #[inline]
    pub(super) fn arrive(
        &mut self,
        ops: &mut dyn Ops,
        origin: Endpoint,
        header: Header,
        body: Body<'_>,
        receipt: Option<Receipt<'_>>,
    ) {
        let slot = self.teams.slot(header.team);
        let team = &mut self.teams[slot];
        let sequence = header.sequence_near(team.next);
        if let Some(kind) = header.failure() {
            let text = String::from_utf8_lossy(body.inline().unwrap_or_default());
            return self.hear_of_failure(ops, slot, sequence, Error::new(kind, text));
        }
        if team.failure_of(sequence).is_some() {
            return;
        }
        let claim = Claim { origin, signature: header.signature() };
        let plausible = sequence < team.next + MAX_LEAD;
        match plausible.then(|| team.turn(sequence)).flatten() {
            Some(&mut Turn::Running(index)) => {
                let run = &mut self.runs[index];
                if let Err(error) = run.check(&claim) {
                    return self.fail_run(ops, index, error);
                }
                if let Some(awaited) = run.claim_receive(origin) {
                    let received = match body {
                        Body::Inline(bytes) => run.receive(ops, &mut self.pool, &awaited, bytes),
                        Body::Deferred(token) => self.redeem(ops, index, awaited, token),
                    };
                    return self.resume(ops, index, received);
                }
            }
            Some(turn @ Turn::Unheard) => *turn = Turn::Announced([claim; 2]),
            Some(Turn::Announced([first, other])) => {
                if claim.signature != first.signature {
                    *other = claim;
                }
            }
            Some(Turn::Over) | None => {
                let error = error!(Mismatch, "{origin} gave another operation, root or length");
                return self.fail_team(ops, slot, sequence, error);
            }
        }
        self.keep(ops, slot, sequence, origin, body, receipt);
    }

    fn keep(
        &mut self,
        ops: &mut dyn Ops,
        team: usize,
        sequence: u64,
        origin: Endpoint,
        body: Body<'_>,
        receipt: Option<Receipt<'_>>,
    ) {
        let queue = self.early.by_origin.entry(origin).or_default();
        let payload = match body {
            Body::Inline(bytes) => {
                let mut copy = self.early.spare_copies.pop().unwrap_or_default();
                bytes.clone_into(&mut copy);
                let stored = queue.messages.len();
                Payload::Copied(
                    copy,
                    receipt.and_then(|it| it.hold_unless_slight(ops, bytes.len(), stored)),
                )
            }
            Body::Deferred(token) => Payload::Deferred(token),
        };
        let holds = !matches!(payload, Payload::Copied(_, None));
        queue.messages.push_back(Kept { team, sequence, payload });
        queue.holding |= holds;
        self.early.count += 1;
        if holds && self.runs.iter().flat_map(|run| &run.awaited).any(|a| a.origin == origin) {
            self.release_credits(ops, origin);
        }
    }

    /// Gives a round that has just begun the messages that were kept for it.
    #[inline(never)]
    pub(super) fn take_early(&mut self, ops: &mut dyn Ops, index: usize) -> Result<()> {
        let mut at = 0;
        while let Some(&awaited) = self.runs[index].awaited.get(at) {
            let run = &mut self.runs[index];
            let Some(payload) = self.early.take(awaited.origin, run.team, run.sequence) else {
                self.release_credits(ops, awaited.origin);
                at += 1;
                continue;
            };
            run.claim_receive(awaited.origin);
            match payload {
                Payload::Copied(bytes, held) => {
                    held.into_iter().for_each(|held| ops.release(held));
                    run.receive(ops, &mut self.pool, &awaited, &bytes)?;
                    if self.early.spare_copies.len() < SPARE_COPIES {
                        self.early.spare_copies.push(bytes);
                    }
                }
                Payload::Deferred(token) => self.redeem(ops, index, awaited, token)?,
                Payload::Spilled(spill) => self.take_spill(ops, index, awaited, spill)?,
            }
        }
        Ok(())
    }

    fn release_credits(&mut self, ops: &mut dyn Ops, origin: Endpoint) {
        let Some(queue) = self.early.by_origin.get_mut(&origin).filter(|q| q.holding) else {
            return;
        };
        let mut messages = std::mem::take(queue).messages;
        for kept in &mut messages {
            kept.payload = match std::mem::replace(&mut kept.payload, Payload::Spilled(0)) {
                Payload::Copied(bytes, Some(held)) => {
                    ops.release(held);
                    Payload::Copied(bytes, None)
                }
                Payload::Deferred(token) => Payload::Spilled(self.spill(ops, token)),
                released => released,
            };
        }
        self.early.by_origin.insert(origin, Queue { messages, holding: false });
    }

    fn redeem(
        &mut self,
        ops: &mut dyn Ops,
        index: usize,
        awaited: Awaited,
        token: Token,
    ) -> Result<()> {
        let run = &mut self.runs[index];
        if run.accepts_directly(awaited) {
            return run.accept(ops, Reason::Transferred(index).notify(self.key), awaited, token);
        }
        awaited.check_len(token.payload_len())?;
        let spill = self.spill(ops, token);
        self.take_spill(ops, index, awaited, spill)
    }

    fn spill(&mut self, ops: &mut dyn Ops, token: Token) -> usize {
        let len = token.payload_len();
        let notify = Reason::Spilled(self.early.spills.vacant_key()).notify(self.key);
        let start = self
            .pool
            .take(ops, len)
            .and_then(|room| Ok(ops.accept(token.into(), room.into(), notify)?));
        let arrived = match start {
            Ok(Started::Pending) => None,
            Ok(Started::Done(done)) => Some(Ok(done.buffer.unwrap_or_default())),
            Err(error) => Some(Err(error)),
        };
        self.early.spills.insert(Spill { len, arrived, wanted: Wanted::Later })
    }

    /// Receives a spilled payload now, or when it has arrived.
    fn take_spill(
        &mut self,
        ops: &mut dyn Ops,
        index: usize,
        awaited: Awaited,
        spill: usize,
    ) -> Result<()> {
        let run = &mut self.runs[index];
        let Some(arrived) = self.early.spills[spill].arrived.take() else {
            self.early.spills[spill].wanted = Wanted::By(index, awaited);
            run.transfers += 1;
            return Ok(());
        };
        let len = self.early.spills.remove(spill).len;
        let buffer = arrived?;
        if run.failure.is_none() {
            run.receive(ops, &mut self.pool, &awaited, &buffer[..len])?;
        }
        self.pool.give(buffer);
        Ok(())
    }

    pub(super) fn spilled(&mut self, ops: &mut dyn Ops, spill: usize, outcome: Outcome) {
        let entry = &mut self.early.spills[spill];
        entry.arrived =
            Some(outcome.map(|done| done.buffer.unwrap_or_default()).map_err(Into::into));
        match entry.wanted {
            Wanted::Later => {}
            Wanted::Never => drop(self.early.spills.remove(spill)),
            Wanted::By(index, awaited) => {
                self.runs[index].transfers -= 1;
                let received = self.take_spill(ops, index, awaited, spill);
                self.resume(ops, index, received);
            }
        }
    }
}
