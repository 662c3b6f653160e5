//! `rendezvous`: the protocol that middleware builds by hand from a handle, a get and an answer.

use transport::{
    Access, Dispatch, Done, HandlerId, Message, Notify, Ops, Outcome, Region, RegionHandle, Result,
    Started, Transport,
};

use super::data;
use super::payloads::{self, Inbox};
use super::script::{self, Flow, Script};
use super::{Api, Memory, Seat, Setup, Sides};

pub(super) fn build<T: Transport>(setup: &mut Setup<'_, T>) -> Result<Sides<T>> {
    let api = setup.api(&[Api::Callbacks])?;
    let (len, memory, touch) = (setup.case.bytes, setup.settings.memory, setup.settings.touch);
    let sides = setup.for_each_role(|setup, seat| {
        let [listens, dispatch] = seat.dispatches();
        if seat.leads {
            let owner =
                Owner { seat, dispatch, len, memory, touch, pass: None, region: None, left: 0 };
            return script::install(setup, true, Some(listens), |_| owner);
        }
        let inbox = Inbox::new(setup, len, 1, false)?;
        script::install(setup, false, Some(listens), |id| Reader { id, seat, dispatch, inbox })
    })?;
    Ok((sides, api))
}

/// Exposes a fresh region in each iteration, and frees it once it has been read.
struct Owner {
    seat: Seat,
    dispatch: Dispatch,
    len: usize,
    memory: Memory,
    touch: bool,
    pass: Option<u64>,
    region: Option<Region>,
    left: u64,
}

impl Owner {
    fn offer(&mut self, ops: &mut dyn Ops) -> Result<Flow> {
        self.region = None;
        if self.left == 0 {
            return Ok(Flow::Over);
        }
        self.left -= 1;
        let mut buffer = self.memory.allocate(ops.job(), self.len)?;
        match self.pass {
            Some(pass) => payloads::nth(self.seat.ours(pass), 0, self.len).write(&mut buffer),
            None if self.touch => data::touch_to_send(&mut buffer),
            None => {}
        }
        let region = self.region.insert(ops.job().expose(buffer, Access::READ)?);
        ops.offer(self.seat.peer, region)?;
        ops.send_immediate(self.seat.peer, self.dispatch, &region.handle().to_bytes(), &[])?;
        Ok(Flow::Running)
    }
}

impl Script for Owner {
    fn arm(&mut self, _: &mut dyn Ops, pass: u64) -> Result<()> {
        self.pass = Some(pass);
        Ok(())
    }

    fn verify(&mut self, _: &mut dyn Ops) -> Result<()> {
        self.pass = None;
        Ok(())
    }

    fn begin(&mut self, ops: &mut dyn Ops, iterations: u64) -> Result<Flow> {
        self.left = iterations;
        self.offer(ops)
    }

    fn message(&mut self, ops: &mut dyn Ops, _acknowledgement: Message<'_>) -> Result<Flow> {
        self.offer(ops)
    }
}

/// Reads each region that it is told of, and says when it has.
struct Reader {
    id: HandlerId,
    seat: Seat,
    dispatch: Dispatch,
    inbox: Inbox,
}

impl Reader {
    fn acknowledge(&mut self, ops: &mut dyn Ops, done: Done) -> Result<Flow> {
        let len = done.buffer.as_ref().map_or(0, |buffer| buffer.len());
        self.inbox.landed(&mut { done.buffer }, len)?;
        ops.send_immediate(self.seat.peer, self.dispatch, &[], &[])?;
        Ok(Flow::Running)
    }
}

impl Script for Reader {
    fn arm(&mut self, _: &mut dyn Ops, pass: u64) -> Result<()> {
        self.inbox.arm(self.seat.theirs(pass));
        Ok(())
    }

    fn verify(&mut self, _: &mut dyn Ops) -> Result<()> {
        self.inbox.verify()
    }

    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) -> Result<Flow> {
        let from = RegionHandle::from_bytes(message.header)?.at(message.origin, 0);
        let sink = self.inbox.lend().unwrap_or_default().into();
        match ops.rget(from, sink, Notify::Handler(self.id, 0))? {
            Started::Done(done) => self.acknowledge(ops, done),
            Started::Pending => Ok(Flow::Running),
        }
    }

    fn completed(&mut self, ops: &mut dyn Ops, _: u64, outcome: Outcome) -> Result<Flow> {
        self.acknowledge(ops, outcome?)
    }
}
