//! The message tests, as a side that waits for each send and each receive before the next.

use transport::{Blocking, Job, Result, TaggedBlocking, Transport};

use super::Seat;
use super::payloads::{Inbox, Outbox};
use super::route::{Route, TaggedRoute};
use super::sequential::{BlockingTask, Caller, Task};

pub(super) struct Conversation<R> {
    pub seat: Seat,
    pub route: R,
    pub outbox: Outbox,
    pub inbox: Inbox,
}

impl<R: Route> Conversation<R> {
    #[inline]
    async fn await_sends<T: Transport>(&mut self, caller: &Caller<'_, T>) -> Result<()> {
        let batches = self.outbox.count > 1;
        if let (Caller::Static(reactor), true) = (caller, batches) {
            reactor.with(|t| t.begin_batch());
        }
        for index in 0..self.outbox.count {
            if self.route.copies(self.outbox.len()) {
                self.route.await_copy(caller, self.outbox.borrow(index)).await?;
            } else {
                let source = self.outbox.lend(index).unwrap_or_default();
                self.outbox.restore(self.route.await_send(caller, source).await?.buffer);
            }
        }
        if let (Caller::Static(reactor), true) = (caller, batches) {
            reactor.with(|t| t.end_batch());
        }
        Ok(())
    }
}

impl<R: Route> Task for Conversation<R> {
    fn arm(&mut self, job: &Job, pass: u64) -> Result<()> {
        self.inbox.arm(self.seat.theirs(pass));
        self.outbox.arm(job, self.seat.ours(pass))
    }

    fn verify(&mut self) -> Result<()> {
        self.inbox.verify().and(self.outbox.verify())
    }

    #[inline]
    async fn iterate<T: Transport>(&mut self, caller: &Caller<'_, T>) -> Result<()> {
        if self.seat.leads {
            self.await_sends(caller).await?;
        }
        for _ in 0..self.inbox.count {
            let buffer = self.inbox.lend().unwrap_or_default();
            let mut done = self.route.await_receive(caller, buffer).await?;
            self.inbox.landed(&mut done.buffer, done.value as usize)?;
        }
        if self.seat.leads { Ok(()) } else { self.await_sends(caller).await }
    }
}

impl Conversation<TaggedRoute> {
    #[inline]
    fn send(&mut self, transport: &mut impl Transport) -> Result<()> {
        let TaggedRoute { peer, tag, level, .. } = self.route;
        if self.route.copies(self.outbox.len()) {
            let (batches, mut sent) = (self.outbox.count > 1, 0);
            return transport.retry(|t| {
                batches.then(|| t.begin_batch());
                let send = |payload: &[u8]| self.route.copy(t, payload);
                let all = self.outbox.for_each(&mut sent, send);
                batches.then(|| t.end_batch());
                all
            });
        }
        for index in 0..self.outbox.count {
            let source = self.outbox.lend(index).unwrap_or_default();
            self.outbox.restore(transport.send_tagged_wait(peer, tag, source, level)?.buffer);
        }
        Ok(())
    }

    #[inline]
    fn receive(&mut self, transport: &mut impl Transport) -> Result<()> {
        (0..self.inbox.count).try_for_each(|_| {
            let buffer = self.inbox.lend().unwrap_or_default();
            let mut done = transport.receive_tagged_wait(self.route.pattern, buffer)?;
            self.inbox.landed(&mut done.buffer, done.value as usize)
        })
    }
}

impl BlockingTask for Conversation<TaggedRoute> {
    fn block(&mut self, transport: &mut impl Transport, iterations: u64) -> Result<()> {
        (0..iterations).try_for_each(|_| match self.seat.leads {
            true => self.send(transport).and_then(|()| self.receive(transport)),
            false => self.receive(transport).and_then(|()| self.send(transport)),
        })
    }
}
