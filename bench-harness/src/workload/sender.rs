//! Sends one turn's messages from inside a handler, as far as buffers and credits allow.

use transport::{Done, Failed, HandlerId, Notify, Ops, Result, Started};

use super::payloads::Outbox;
use super::route::Route;

const SENT: u64 = 0;
const READY: u64 = 1;
/// The completion number that a [`Sender`] leaves to the receives of its handler.
pub(super) const LANDED: u64 = 2;

pub(super) struct Sender<R> {
    pub outbox: Outbox,
    handler: HandlerId,
    pub route: R,
    copies: bool,
    /// How many of this turn's messages have left.
    sent: usize,
    /// Whether the peer was busy, and the library is to say when it no longer is.
    stalled: bool,
}

impl<R: Route> Sender<R> {
    pub(super) fn new(handler: HandlerId, route: R, outbox: Outbox) -> Self {
        let (copies, sent) = (route.copies(outbox.len()), outbox.count);
        Sender { outbox, handler, route, copies, sent, stalled: false }
    }

    /// Whether every message of the turn has left.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.sent == self.outbox.count
    }

    #[inline(always)]
    pub(super) fn begin_turn(&mut self, ops: &mut dyn Ops) -> Result<()> {
        // Whatever stops a lone message stops it again below, where that is dealt with.
        if self.copies
            && self.outbox.count == 1
            && self.route.copy(ops, self.outbox.borrow(0)).is_ok()
        {
            return Ok(());
        }
        self.sent = 0;
        self.proceed(ops)
    }

    /// Takes any completion of the handler but [`LANDED`].
    pub(super) fn completed(&mut self, ops: &mut dyn Ops, number: u64, done: Done) -> Result<()> {
        match number {
            SENT => self.outbox.restore(done.buffer),
            _ => self.stalled = false,
        }
        if self.is_idle() { Ok(()) } else { self.proceed(ops) }
    }

    #[inline(never)]
    fn proceed(&mut self, ops: &mut dyn Ops) -> Result<()> {
        let batches = self.outbox.count > 1;
        if batches {
            ops.begin_batch();
        }
        let sent = if self.copies { self.copy(ops) } else { self.lend(ops) };
        if batches {
            ops.end_batch();
        }
        sent.or_else(|error| if error.is_busy() { self.stall(ops) } else { Err(error) })
    }

    #[inline]
    fn copy(&mut self, ops: &mut dyn Ops) -> Result<()> {
        let route = self.route;
        self.outbox.for_each(&mut self.sent, |payload| route.copy(ops, payload))
    }

    fn lend(&mut self, ops: &mut dyn Ops) -> Result<()> {
        while !self.is_idle()
            && let Some(source) = self.outbox.lend(self.sent)
        {
            match self.route.send(ops, source, Notify::Handler(self.handler, SENT)) {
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
    fn stall(&mut self, ops: &mut dyn Ops) -> Result<()> {
        if !std::mem::replace(&mut self.stalled, true) {
            let notify = Notify::Handler(self.handler, READY);
            let ready = self.route.when_ready(ops, notify);
            ops.forward(ready, notify);
        }
        Ok(())
    }
}
