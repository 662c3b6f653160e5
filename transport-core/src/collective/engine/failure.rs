//! Failing a team so that none of its members is left waiting.
//!
//! A team fails from some collective on; earlier ones go on, since every member has done or will
//! do its part in them. Whoever finds the fault tells every member. Those who are told pass it on
//! to the members that they have talked to, in case the finder dies while telling.

use bytemuck::bytes_of;
use slab::Slab;

use super::attended::Attended;
use super::run::send_when_ready;
use super::wire::Header;
use super::{Engine, Reason};
use crate::{Departed, Dispatch, Done, Endpoint, Error, Failed, Key, MAX_IMMEDIATE, Ops};

/// Notices of failure and offers of slates, whose target is busy.
#[derive(Default)]
pub(super) struct Notices(Slab<Notice>);

struct Notice {
    to: Endpoint,
    header: Header,
    payload: Vec<u8>,
}

impl Notices {
    pub(super) fn post(
        &mut self,
        ops: &mut dyn Ops,
        key: Key<Engine>,
        to: Endpoint,
        header: Header,
        payload: &[u8],
    ) {
        let index = self.0.insert(Notice { to, header, payload: payload.to_vec() });
        self.send(ops, key, index);
    }

    pub(super) fn send(&mut self, ops: &mut dyn Ops, key: Key<Engine>, index: usize) {
        let Notice { to, header, payload } = &self.0[index];
        let sent = send_when_ready(ops, *to, Reason::NoticeReady(index).notify(key), |ops| {
            ops.send_immediate(*to, Dispatch::COLLECTIVE, bytes_of(header), payload)
        });
        // A member that cannot be reached is not waiting for us.
        if sent.unwrap_or(true) {
            self.0.remove(index);
        }
    }
}

/// Puts off the search for abandoned collectives until messages pause. A member's last ones may
/// have come before the engine was installed, and those are delivered between completions.
pub(super) struct AbsenceCheck {
    requested: bool,
    stirred: bool,
}

impl AbsenceCheck {
    pub(super) fn new() -> Self {
        AbsenceCheck { requested: false, stirred: true }
    }

    #[inline]
    pub(super) fn note_message(&mut self) {
        self.stirred = true;
    }

    pub(super) fn request(&mut self, ops: &mut dyn Ops, key: Key<Engine>) {
        if !std::mem::replace(&mut self.requested, true) {
            ops.complete(Reason::Absence.notify(key), Ok(Done::default()));
        }
    }
}

impl Engine {
    #[cold]
    pub(super) fn fail_run(&mut self, ops: &mut dyn Ops, index: usize, error: Error) {
        let run = &self.runs[index];
        self.fail_team(ops, run.team, run.sequence, error);
    }

    /// Acts on a fault that was found here.
    #[cold]
    pub(super) fn fail_team(&mut self, ops: &mut dyn Ops, slot: usize, first: u64, error: Error) {
        if self.fail_from(ops, slot, first, error) {
            let size = self.teams.roll(slot).map_or(0, |roll| roll.seat.size);
            self.tell(ops, slot, 0..size);
        }
    }

    #[cold]
    pub(super) fn hear_of_failure(
        &mut self,
        ops: &mut dyn Ops,
        slot: usize,
        first: u64,
        error: Error,
    ) {
        if self.fail_from(ops, slot, first, error) {
            let partners: Vec<_> = self.teams[slot].partners.iter().copied().collect();
            self.tell(ops, slot, partners);
        }
    }

    /// Fails the collectives from `first` on, and says whether that is news.
    fn fail_from(&mut self, ops: &mut dyn Ops, slot: usize, first: u64, error: Error) -> bool {
        let team = &mut self.teams[slot];
        if team.failure_of(first).is_some() {
            return false;
        }
        tracing::debug!(%error, first, "a team has failed");
        team.failure = Some((first, error.clone()));
        self.early.discard(slot, first);
        let doomed: Vec<_> =
            team.running().filter(|&run| self.runs[run].sequence >= first).collect();
        for index in doomed {
            let run = &mut self.runs[index];
            self.teams[slot].end(run.sequence);
            run.failure = Some(error.clone().during(run.plan.name));
            run.awaited.clear();
            run.backlog.clear();
            self.wind_up(ops, index);
        }
        true
    }

    /// Reports a failed run as soon as that is safe, and frees it once its transfers are over.
    #[cold]
    pub(super) fn wind_up(&mut self, ops: &mut dyn Ops, index: usize) {
        let run = &mut self.runs[index];
        if run.transfers > 0 && run.memory.is_borrowed() {
            return;
        }
        let is_attended = self.attended.is(index);
        if let Some(error) = run.failure.clone().filter(|_| is_attended || run.notify.is_some()) {
            let output = std::mem::take(&mut run.memory).salvage(run.lent && !run.staged);
            let failed = Failed { error, buffer: Some(output).filter(|_| !run.staged) };
            match run.notify.take() {
                Some(notify) => ops.complete(notify, Err(failed)),
                None => self.attended = Attended::Failed(failed),
            }
        }
        if run.transfers == 0 {
            run.mergers.release();
            (run.memory, run.lenders) = Default::default();
            (run.failure, run.reduction) = (None, None);
            self.idle_runs.push(index);
        }
    }

    fn tell(&mut self, ops: &mut dyn Ops, slot: usize, ranks: impl IntoIterator<Item = u32>) {
        let team = &self.teams[slot];
        let (Some(roll), Some((first, error))) = (&team.roll, &team.failure) else { return };
        let (header, text) = (Header::notice(roll.id, *first, error), error.to_string());
        let text = &text[..text.floor_char_boundary(MAX_IMMEDIATE - size_of::<Header>())];
        for to in ranks.into_iter().filter(|&r| r != roll.seat.rank).map(|r| roll.member(r)) {
            self.notices.post(ops, self.key, to, header, text.as_bytes());
        }
    }

    pub(super) fn departed(&mut self, ops: &mut dyn Ops, departed: &Departed) {
        self.teams.sweep();
        for (slot, roll) in self.teams.rolls() {
            if !roll.has_lost(departed) {
                continue;
            }
            let team = &mut self.teams[slot];
            let partners = team.partners.iter().map(|&partner| roll.member(partner));
            let gone = partners.filter(|&member| departed.includes(member));
            team.gone.extend(gone.map(|member| (member, departed.error.clone())));
            if !departed.orderly {
                let next = team.next;
                self.fail_team(ops, slot, next, departed.error.clone());
            }
        }
        self.absence.request(ops, self.key);
    }

    /// Fails the collectives that wait for a message from a member that has gone.
    pub(super) fn check_absence(&mut self, ops: &mut dyn Ops) {
        self.absence.requested = false;
        if std::mem::take(&mut self.absence.stirred) {
            return self.absence.request(ops, self.key);
        }
        for index in 0..self.runs.len() {
            let run = &self.runs[index];
            let cause = run.awaited.iter().find_map(|awaited| {
                self.teams[run.team].gone.iter().find(|(member, _)| *member == awaited.origin)
            });
            if let Some((_, error)) = cause {
                self.fail_run(ops, index, error.clone());
            }
        }
    }
}
