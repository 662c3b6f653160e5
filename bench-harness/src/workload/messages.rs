//! `pingpong` and `stream`: active messages, sent from the handler of the last one.

use std::collections::VecDeque;

use transport::{
    Body, Dispatch, Done, Failed, HandlerId, Level, Message, Notify, Ops, Outcome, Result, Started,
    Token, Traffic, Transport,
};

use super::payloads::{self, Inbox, Outbox};
use super::script::{self, Flow, Script};
use super::{Api, Seat, Setup, Sides};

const SENT: u64 = 0;
const LANDED: u64 = 1;
const READY: u64 = 2;

pub(super) fn build<T: Transport>(setup: &mut Setup<'_, T>) -> Result<Sides<T>> {
    let api = setup.api(&[Api::Callbacks])?;
    let sides = setup.for_each_role(|setup, seat| {
        let (outbox, inbox) = payloads::boxes(setup, seat.leads)?;
        let [listens, dispatch] = seat.dispatches();
        script::install(setup, seat.leads, Some(listens), |id| Volley {
            id,
            seat,
            dispatch,
            sent: outbox.count,
            arrived: 0,
            turns_left: u64::MAX,
            stalled: false,
            waiting: VecDeque::new(),
            outbox,
            inbox,
        })
    })?;
    Ok((sides, api))
}

/// Sends a turn's messages whenever those of the peer's turn have landed.
struct Volley {
    id: HandlerId,
    seat: Seat,
    dispatch: Dispatch,
    outbox: Outbox,
    inbox: Inbox,
    sent: usize,
    arrived: usize,
    turns_left: u64,
    /// Whether the peer was busy, and the library is to say when it no longer is.
    stalled: bool,
    /// Payloads that wait for a buffer.
    waiting: VecDeque<Token>,
}

impl Volley {
    /// Sends what is left of this turn, as far as buffers and credits allow.
    #[inline]
    fn send(&mut self, ops: &mut dyn Ops) -> Result<Flow> {
        let batches = self.outbox.count > 1;
        if batches {
            ops.begin_batch();
        }
        let sent = if self.outbox.is_short() { self.send_short(ops) } else { self.send_long(ops) };
        if batches {
            ops.end_batch();
        }
        match sent {
            Err(error) if error.is_busy() => self.stall(ops),
            sent => sent.map(|()| Flow::Running),
        }
    }

    #[inline]
    fn send_short(&mut self, ops: &mut dyn Ops) -> Result<()> {
        while self.sent < self.outbox.count {
            ops.send_immediate(self.seat.peer, self.dispatch, &[], self.outbox.borrow(self.sent))?;
            self.sent += 1;
        }
        Ok(())
    }

    fn send_long(&mut self, ops: &mut dyn Ops) -> Result<()> {
        while self.sent < self.outbox.count
            && let Some(source) = self.outbox.lend(self.sent)
        {
            let notify = Notify::Handler(self.id, SENT);
            match ops.send(self.seat.peer, self.dispatch, &[], source, Level::Local, notify) {
                Ok(Started::Done(done)) => self.outbox.restore(done.buffer),
                Ok(Started::Pending) => {}
                Err(Failed { error, buffer }) => {
                    self.outbox.restore(buffer);
                    return Err(error);
                }
            }
            self.sent += 1;
        }
        Ok(())
    }

    #[cold]
    fn stall(&mut self, ops: &mut dyn Ops) -> Result<Flow> {
        if !std::mem::replace(&mut self.stalled, true) {
            let notify = Notify::Handler(self.id, READY);
            let ready = ops.when_ready(self.seat.peer, Traffic::Messages(self.dispatch), notify);
            ops.forward(ready, notify);
        }
        Ok(Flow::Running)
    }

    /// Counts a message that is in a buffer of ours.
    #[inline]
    fn count(&mut self, ops: &mut dyn Ops) -> Result<Flow> {
        self.arrived += 1;
        if self.arrived < self.inbox.count {
            return Ok(Flow::Running);
        }
        self.arrived = 0;
        self.turns_left -= 1;
        if self.turns_left == 0 {
            return Ok(Flow::Over);
        }
        self.sent = 0;
        self.send(ops)
    }

    fn landed(&mut self, ops: &mut dyn Ops, done: Done) -> Result<Flow> {
        self.inbox.landed(done.buffer, done.value as usize)?;
        self.count(ops)
    }

    fn accept_waiting(&mut self, ops: &mut dyn Ops, mut flow: Flow) -> Result<Flow> {
        while !self.waiting.is_empty()
            && let Some(buffer) = self.inbox.lend()
            && let Some(token) = self.waiting.pop_front()
        {
            let notify = Notify::Handler(self.id, LANDED);
            if let Started::Done(done) = ops.accept(token.into(), buffer.into(), notify)? {
                flow = self.landed(ops, done)?;
            }
        }
        Ok(flow)
    }
}

impl Script for Volley {
    fn arm(&mut self, ops: &mut dyn Ops, pass: u64) -> Result<()> {
        self.inbox.arm(self.seat.theirs(pass));
        self.outbox.arm(ops.job(), self.seat.ours(pass))
    }

    fn verify(&mut self, _: &mut dyn Ops) -> Result<()> {
        self.inbox.verify().and(self.outbox.verify())
    }

    fn begin(&mut self, ops: &mut dyn Ops, iterations: u64) -> Result<Flow> {
        (self.turns_left, self.sent) = (iterations, 0);
        self.send(ops)
    }

    #[inline]
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) -> Result<Flow> {
        match message.body {
            Body::Inline(payload) => {
                self.inbox.copy_in(payload)?;
                self.count(ops)
            }
            Body::Deferred(token) => {
                self.waiting.push_back(token);
                self.accept_waiting(ops, Flow::Running)
            }
        }
    }

    fn completed(&mut self, ops: &mut dyn Ops, number: u64, outcome: Outcome) -> Result<Flow> {
        let done = outcome?;
        match number {
            LANDED => {
                let flow = self.landed(ops, done)?;
                return self.accept_waiting(ops, flow);
            }
            SENT => self.outbox.restore(done.buffer),
            _ => self.stalled = false,
        }
        if self.sent < self.outbox.count { self.send(ops) } else { Ok(Flow::Running) }
    }
}
