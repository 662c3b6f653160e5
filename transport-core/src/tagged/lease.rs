//! Receives that can be withdrawn at any point, for futures and for waits that time out.
//!
//! A message that such a receive had taken becomes an orphan: it waits again in its old place, and
//! its payload is read back out of the withdrawn buffer. A sink that would not allow that, because it
//! combines or its blocks overlap, is only written when the receive is collected.

use std::mem::{replace, take};

use super::Pattern;
use super::matcher::{Arrival, Matcher, Payload, Receive, Recipient, closing};
use super::shortcut::Shortcut;
use crate::{
    Body, Buffer, Done, Failed, Layout, Notify, Ops, Outcome, Result, Sink, Start, Started,
};

/// A pending receive whose outcome stays with the matcher until it is collected.
pub(crate) struct Lease {
    slot: usize,
    pattern: Pattern,
    bell: Notify,
    shape: Shape,
    /// The user's sink, if the payload goes to a stand-in first.
    awaiting: Option<Box<Sink>>,
}

pub(crate) enum Leased {
    Done(Done),
    Pending(Lease),
}

/// Where a sink puts its bytes.
struct Shape {
    origin: usize,
    start: usize,
    layout: Option<Layout>,
}

impl Shape {
    #[inline]
    fn of(Sink(span): &Sink) -> Self {
        Shape { origin: span.origin, start: span.start, layout: span.layout.clone() }
    }

    fn read(&self, buffer: &[u8], len: usize) -> Result<Vec<u8>> {
        let Some(layout) = &self.layout else {
            return Ok(buffer[self.origin + self.start..][..len].to_vec());
        };
        let mut payload = vec![0; len];
        layout.pack(buffer, self.origin, self.start, &mut payload).map(|()| payload)
    }
}

pub(super) struct Orphan {
    arrival: Arrival,
    shape: Shape,
    /// Once it is all here.
    payload: Option<Result<Vec<u8>>>,
    /// The receive that has matched it while its payload was on its way.
    heir: Option<Receive>,
}

impl Lease {
    /// Posts a receive. If it is pending, `bell` completes once: when there is an outcome to
    /// collect, or the lease is withdrawn.
    #[inline]
    pub(crate) fn start(
        ops: &mut (impl Ops + ?Sized),
        pattern: Pattern,
        sink: &mut Sink,
        bell: Notify,
    ) -> Result<Leased, Failed> {
        if sink.0.combine.is_some()
            || sink.0.layout.as_ref().is_some_and(|layout| !layout.is_disjoint())
        {
            return Self::start_with_stand_in(ops.as_ops(), pattern, sink, bell);
        }
        let (mut slot, shape, awaiting) = (0, Shape::of(sink), None);
        let lease = |matcher: &mut Matcher| {
            slot = matcher.leases.insert(None);
            Recipient::Lease(slot, bell)
        };
        match Matcher::receive_quickly(ops, pattern, sink, lease) {
            Shortcut::Posted => {
                return Ok(Leased::Pending(Lease { slot, pattern, bell, shape, awaiting }));
            }
            Shortcut::Filled(message) => {
                return Ok(Leased::Done(message.done(take(&mut sink.0.buffer))));
            }
            Shortcut::Untouched => {}
        }
        Matcher::enter_with(ops, take(sink), |matcher, ops, sink| {
            let slot = matcher.leases.vacant_key();
            let receive = Receive { sink, recipient: Recipient::Lease(slot, bell) };
            Ok(match matcher.post(ops, pattern, receive)? {
                Started::Done(done) => Leased::Done(done),
                Started::Pending => {
                    matcher.leases.insert(None);
                    Leased::Pending(Lease { slot, pattern, bell, shape, awaiting })
                }
            })
        })
    }

    #[cold]
    fn start_with_stand_in(
        ops: &mut dyn Ops,
        pattern: Pattern,
        sink: &mut Sink,
        bell: Notify,
    ) -> Result<Leased, Failed> {
        let real = match sink.check().and_then(|()| ops.job().scratch(sink.len())) {
            Ok(stand_in) => replace(sink, stand_in.into()),
            Err(error) => return Err(take(sink).0.refuse(error)),
        };
        match Self::start(ops, pattern, sink, bell) {
            Ok(Leased::Pending(lease)) => {
                Ok(Leased::Pending(Lease { awaiting: Some(real.into()), ..lease }))
            }
            Ok(Leased::Done(done)) => move_on(ops, Ok(done), real).map(Leased::Done),
            Err(failed) => Err(real.0.refuse(failed.error)),
        }
    }

    /// Takes the outcome if there is one, which ends the lease.
    #[inline]
    pub(crate) fn collect(&mut self, ops: &mut (impl Ops + ?Sized)) -> Option<Outcome> {
        let collected = Matcher::with(ops, |matcher, _| {
            matcher.leases[self.slot].as_ref()?;
            matcher.leases.remove(self.slot).map(|(_, outcome)| outcome)
        });
        let outcome = collected.unwrap_or_else(|| Some(Err(closing().into())))?;
        Some(match self.awaiting.take() {
            None => outcome,
            Some(real) => move_on(ops.as_ops(), outcome, *real),
        })
    }

    /// Undoes the receive. Gives its buffer back unless a payload is on its way into it.
    #[cold]
    pub(crate) fn withdraw(mut self, ops: &mut (impl Ops + ?Sized)) -> Option<Buffer> {
        let real = self.awaiting.take();
        let posted = Matcher::enter(ops, |matcher, ops| match matcher.leases.remove(self.slot) {
            Some((arrival, Ok(done))) => {
                let buffer = done.buffer.as_deref().unwrap_or_default();
                let payload = Some(self.shape.read(buffer, arrival.envelope.len));
                let orphan = Orphan { arrival, shape: self.shape, payload, heir: None };
                let orphan = matcher.orphans.insert(orphan);
                matcher.offer(ops, orphan);
                done.buffer
            }
            Some((_, Err(failed))) => failed.buffer,
            None => {
                ops.complete(self.bell, Ok(Done::default()));
                matcher.withdraw_pending(ops, self)?.sink.into_buffer()
            }
        });
        real.map_or(posted.ok().flatten(), |real| real.into_buffer())
    }
}

/// Moves a payload from its stand-in to the user's sink.
#[cold]
fn move_on(ops: &mut dyn Ops, outcome: Outcome, real: Sink) -> Outcome {
    let done = match outcome {
        Ok(done) => done,
        Err(failed) => return Err(real.0.refuse(failed.error)),
    };
    match ops.accept(Body::Inline(done.received()), real, Notify::None)? {
        Started::Done(accepted) => Ok(Done { buffer: accepted.buffer, ..done }),
        Started::Pending => unreachable!("an inline payload is accepted at once"),
    }
}

impl Matcher {
    fn withdraw_pending(&mut self, ops: &mut dyn Ops, lease: Lease) -> Option<Receive> {
        let ours = Recipient::Lease(lease.slot, lease.bell);
        if let Some(posted) = self.posted.remove_equal(lease.pattern, |r| r.recipient == ours) {
            return Some(posted.value);
        }
        let inherited = self.orphans.iter_mut().find_map(|(slot, orphan)| {
            Some((slot, orphan.heir.take_if(|heir| heir.recipient == ours)?))
        });
        if let Some((orphan, heir)) = inherited {
            self.offer(ops, orphan);
            return Some(heir);
        }
        let (_, (arrival, recipient)) = self.transfers.iter_mut().find(|(_, (_, r))| *r == ours)?;
        *recipient = Recipient::Caller(Notify::None);
        let orphan = Orphan { arrival: *arrival, shape: lease.shape, payload: None, heir: None };
        let orphan = self.orphans.insert(orphan);
        *recipient = Recipient::Orphan(orphan);
        self.offer(ops, orphan);
        None
    }

    /// Gives an orphan to the oldest receive that matches it, or has it wait for one.
    fn offer(&mut self, ops: &mut dyn Ops, orphan: usize) {
        let arrival = self.orphans[orphan].arrival;
        match self.take_receive(&arrival) {
            Some(receive) => self.bequeath(ops, orphan, receive),
            None => self.waiting.restore(arrival.entry(Payload::Orphan(orphan))),
        }
    }

    fn bequeath(&mut self, ops: &mut dyn Ops, orphan: usize, pending: Receive) {
        let (arrival, recipient) = (self.orphans[orphan].arrival, pending.recipient);
        let start = self.adopt(ops, orphan, pending);
        self.pass_on(ops, arrival, recipient, start);
    }

    pub(super) fn adopt(&mut self, ops: &mut dyn Ops, orphan: usize, receive: Receive) -> Start {
        let Some(payload) = self.orphans[orphan].payload.take() else {
            self.orphans[orphan].heir = Some(receive);
            return Ok(Started::Pending);
        };
        let arrival = self.orphans.remove(orphan).arrival;
        match payload {
            Ok(payload) => self.accept(ops, arrival, Body::Inline(&payload), receive),
            Err(error) => Err(receive.sink.0.refuse(error)),
        }
    }

    /// An orphan's payload has reached the withdrawn buffer.
    #[cold]
    pub(super) fn land(&mut self, ops: &mut dyn Ops, orphan: usize, outcome: Outcome) {
        let Orphan { arrival, shape, payload, heir } = &mut self.orphans[orphan];
        let read = |done: Done| shape.read(&done.buffer.unwrap_or_default(), arrival.envelope.len);
        *payload = Some(outcome.map_err(Into::into).and_then(read));
        if let Some(heir) = heir.take() {
            self.bequeath(ops, orphan, heir);
        }
    }
}
