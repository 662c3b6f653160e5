//! `pingpong-tagged`, `stream-tagged` and `pingpong-sync`: messages into posted receives.

use transport::{
    Done, HandlerId, Level, Notify, Ops, Outcome, Pattern, Result, Started, Tagged, Transport,
};

use super::conversation::Conversation;
use super::payloads::{self, Inbox};
use super::route::TaggedRoute;
use super::script::{self, Flow, Script};
use super::sender::{LANDED, Sender};
use super::{Api, Seat, Setup, Sides, Test, sequential};
use crate::baseline::TAG;

pub(super) fn build<T: Transport>(setup: &mut Setup<'_, T>) -> Result<Sides<T>> {
    let api =
        setup.api_for_both_roles(&[Api::Callbacks, Api::Blocking, Api::Futures, Api::Async])?;
    let level = if setup.case.test == Test::PingpongSync { Level::Remote } else { Level::Local };
    let sides = setup.for_each_role(|setup, seat| {
        let (outbox, inbox) = payloads::boxes(setup, seat.leads, true)?;
        // A context may hold both roles, so each direction has its own tag.
        let pattern = Pattern::new(seat.peer, TAG + u64::from(seat.leads));
        let route =
            TaggedRoute { peer: seat.peer, tag: TAG + u64::from(!seat.leads), level, pattern };
        if api != Api::Callbacks {
            return Ok(sequential::side(api, Conversation { seat, route, outbox, inbox }));
        }
        script::install(setup, true, None, |id| Rally {
            id,
            seat,
            sender: Sender::new(id, route, outbox),
            posted: inbox.count,
            inbox,
            arrived: 0,
            turns_left: 0,
        })
    })?;
    Ok((sides, api))
}

/// Starts each turn's sends and receives from the completion of the last receive before it.
struct Rally {
    id: HandlerId,
    seat: Seat,
    sender: Sender<TaggedRoute>,
    inbox: Inbox,
    /// Of this turn's receives.
    posted: usize,
    arrived: usize,
    turns_left: u64,
}

impl Rally {
    /// Posts what is left of this turn's receives, as far as there are buffers.
    #[inline(always)]
    fn post(&mut self, ops: &mut dyn Ops) -> Result<Flow> {
        if self.posted < self.inbox.count {
            self.post_rest(ops)?;
        }
        Ok(if self.turns_left == 0 && self.sender.is_idle() { Flow::Over } else { Flow::Running })
    }

    #[inline(never)]
    fn post_rest(&mut self, ops: &mut dyn Ops) -> Result<()> {
        while self.posted < self.inbox.count
            && let Some(buffer) = self.inbox.lend()
        {
            self.posted += 1;
            let (pattern, notify) = (self.sender.route.pattern, Notify::Handler(self.id, LANDED));
            if let Started::Done(done) = &mut ops.receive_tagged(pattern, buffer.into(), notify)? {
                self.landed(ops, done)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn landed(&mut self, ops: &mut dyn Ops, done: &mut Done) -> Result<()> {
        self.inbox.landed(&mut done.buffer, done.value as usize)?;
        self.arrived += 1;
        if self.arrived < self.inbox.count {
            return Ok(());
        }
        self.arrived = 0;
        self.turns_left -= 1;
        match self.turns_left {
            0 if self.seat.leads => return Ok(()),
            0 => {}
            _ => self.posted = 0,
        }
        self.sender.begin_turn(ops)
    }
}

impl Script for Rally {
    fn arm(&mut self, ops: &mut dyn Ops, pass: u64) -> Result<()> {
        self.inbox.arm(self.seat.theirs(pass));
        self.sender.outbox.arm(ops.job(), self.seat.ours(pass))
    }

    fn verify(&mut self, _: &mut dyn Ops) -> Result<()> {
        self.inbox.verify().and(self.sender.outbox.verify())
    }

    fn begin(&mut self, ops: &mut dyn Ops, iterations: u64) -> Result<Flow> {
        (self.turns_left, self.posted) = (iterations, 0);
        if self.seat.leads {
            self.sender.begin_turn(ops)?;
        }
        self.post(ops)
    }

    #[inline(always)]
    fn completed(&mut self, ops: &mut dyn Ops, number: u64, mut outcome: Outcome) -> Result<Flow> {
        match &mut outcome {
            Ok(done) if number == LANDED => self.landed(ops, done)?,
            _ => self.sender.completed(ops, number, outcome?)?,
        }
        self.post(ops)
    }
}
