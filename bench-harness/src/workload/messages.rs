//! `pingpong` and `stream`: active messages, sent from the handler of the last one.

use std::collections::VecDeque;

use transport::{
    Body, Done, HandlerId, Message, Notify, Ops, Outcome, Result, Started, Token, Transport,
};

use super::conversation::Conversation;
use super::payloads::{self, Inbox};
use super::route::ActiveRoute;
use super::script::{self, Flow, Script};
use super::sender::{LANDED, Sender};
use super::{Api, Seat, Setup, Sides, sequential};

pub(super) fn build<T: Transport>(setup: &mut Setup<'_, T>) -> Result<Sides<T>> {
    let api = setup.api_for_both_roles(&[Api::Callbacks, Api::Futures, Api::Async])?;
    let sides = setup.for_each_role(|setup, seat| {
        let (outbox, inbox) = payloads::boxes(setup, seat.leads, false)?;
        let [listens, dispatch] = seat.dispatches();
        let route = ActiveRoute { peer: seat.peer, dispatch, listens };
        if api != Api::Callbacks {
            return Ok(sequential::awaited(api, Conversation { seat, route, outbox, inbox }));
        }
        script::install(setup, seat.leads, Some(listens), |id| Volley {
            id,
            seat,
            sender: Sender::new(id, route, outbox),
            arrived: 0,
            turns_left: u64::MAX,
            waiting: VecDeque::new(),
            inbox,
        })
    })?;
    Ok((sides, api))
}

/// Sends a turn's messages whenever those of the peer's turn have landed.
struct Volley {
    id: HandlerId,
    seat: Seat,
    sender: Sender<ActiveRoute>,
    inbox: Inbox,
    arrived: usize,
    turns_left: u64,
    /// Payloads that wait for a buffer.
    waiting: VecDeque<Token>,
}

impl Volley {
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
        self.sender.begin_turn(ops).map(|()| Flow::Running)
    }

    fn landed(&mut self, ops: &mut dyn Ops, mut done: Done) -> Result<Flow> {
        self.inbox.landed(&mut done.buffer, done.value as usize)?;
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
        self.sender.outbox.arm(ops.job(), self.seat.ours(pass))
    }

    fn verify(&mut self, _: &mut dyn Ops) -> Result<()> {
        self.inbox.verify().and(self.sender.outbox.verify())
    }

    fn begin(&mut self, ops: &mut dyn Ops, iterations: u64) -> Result<Flow> {
        self.turns_left = iterations;
        self.sender.begin_turn(ops).map(|()| Flow::Running)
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
        if number != LANDED {
            return self.sender.completed(ops, number, outcome?).map(|()| Flow::Running);
        }
        let flow = self.landed(ops, outcome?)?;
        self.accept_waiting(ops, flow)
    }
}
