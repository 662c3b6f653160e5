//! Receives that can be withdrawn at any point, for futures and for waits that time out.
//!
//! A message that such a receive had taken becomes an orphan: it waits again in its old place, and
//! its payload is read back out of the withdrawn buffer.

use std::mem::take;

use super::Pattern;
use super::matcher::{Arrival, Matcher, Payload, Receive, Recipient};
use super::shortcut::Shortcut;
use crate::{
    Body, Buffer, Done, Failed, Layout, Notify, Ops, Outcome, Result, Sink, Start, Started,
};

/// A pending receive whose outcome stays with the matcher until it is collected.
pub(crate) struct Lease {
    slot: usize,
    pattern: Pattern,
    bell: Notify,
    /// `None` for a sink that combines, from which no payload can be read back.
    shape: Option<Shape>,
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
    fn of(Sink(span): &Sink) -> Option<Self> {
        let shape =
            || Shape { origin: span.origin, start: span.start, layout: span.layout.clone() };
        span.combine.is_none().then(shape)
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
        let (mut slot, shape) = (0, Shape::of(sink));
        let lease = |matcher: &mut Matcher| {
            slot = matcher.leases.insert(None);
            Recipient::Lease(slot, bell)
        };
        match Matcher::receive_quickly(ops, pattern, sink, lease) {
            Shortcut::Posted => return Ok(Leased::Pending(Lease { slot, pattern, bell, shape })),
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
                    Leased::Pending(Lease { slot, pattern, bell, shape })
                }
            })
        })
    }

    /// Takes the outcome if there is one, which ends the lease.
    #[inline]
    pub(crate) fn collect(&self, ops: &mut (impl Ops + ?Sized)) -> Option<Outcome> {
        let collected = Matcher::enter(ops, |matcher, _| {
            matcher.leases[self.slot].as_ref()?;
            matcher.leases.remove(self.slot).map(|(_, outcome)| outcome)
        });
        collected.unwrap_or_else(|error| Some(Err(error.into())))
    }

    /// Undoes the receive. Gives its buffer back unless a payload is on its way into it.
    #[cold]
    pub(crate) fn withdraw(self, ops: &mut (impl Ops + ?Sized)) -> Option<Buffer> {
        Matcher::enter(ops, |matcher, ops| match matcher.leases.remove(self.slot) {
            Some((arrival, Ok(done))) => {
                if let Some(shape) = self.shape {
                    let buffer = done.buffer.as_deref().unwrap_or_default();
                    let payload = Some(shape.read(buffer, arrival.envelope.len));
                    let orphan = Orphan { arrival, shape, payload, heir: None };
                    let orphan = matcher.orphans.insert(orphan);
                    matcher.offer(ops, orphan);
                }
                done.buffer
            }
            Some((_, Err(failed))) => failed.buffer,
            None => {
                ops.complete(self.bell, Ok(Done::default()));
                matcher.withdraw_pending(ops, self)?.sink.into_buffer()
            }
        })
        .ok()?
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
        let orphan = Orphan { arrival: *arrival, shape: lease.shape?, payload: None, heir: None };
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
