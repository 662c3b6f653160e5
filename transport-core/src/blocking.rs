//! Calls that wait, on any [`Transport`].

use std::time::Duration;

use crate::waiting::{Pause, Waiting};
use crate::{
    Atomic, AtomicElement, AtomicOp, Dispatch, Done, Endpoint, Layout, Level, MAX_IMMEDIATE,
    Notify, Outcome, Region, Remote, Result, Signal, Sink, Source, Start, Started, Ticket, Traffic,
    Transport,
};

/// Calls that advance the context until they are over, or its
/// [`timeout`](Transport::timeout) passes. They poll briefly, then sleep.
///
/// An operation that times out goes on in the background and keeps its buffer.
pub trait Blocking: Transport {
    /// Advances until something has happened or `timeout` has passed, and says which.
    fn wait(&mut self, timeout: Option<Duration>) -> bool {
        let mut waiting = Waiting::new(timeout, self.job().placement().crowded);
        while !self.advance() {
            match waiting.pause(false, || self.patience()) {
                Pause::Poll => {}
                Pause::Sleep => {
                    let limit = self.prepare_sleep();
                    self.sleep(waiting.shortest(limit));
                }
                Pause::Expired => return false,
            }
        }
        true
    }

    /// Advances until `ready` gives a value. It may look at anything, memory that peers write
    /// included: it is asked again at least every few milliseconds.
    #[inline]
    fn wait_for<R>(&mut self, mut ready: impl FnMut(&mut Self) -> Option<R>) -> Result<R> {
        if let Some(value) = ready(self) {
            return Ok(value);
        }
        let mut waiting = Waiting::new(self.timeout(), self.job().placement().crowded);
        loop {
            let worked = self.advance();
            if let Some(value) = ready(self) {
                return Ok(value);
            }
            match waiting.pause(worked, || self.patience()) {
                Pause::Poll => {}
                Pause::Sleep => {
                    let limit = self.prepare_sleep();
                    if let Some(value) = ready(self) {
                        return Ok(value);
                    }
                    self.sleep(waiting.nap(limit));
                }
                Pause::Expired => return Err(waiting.timed_out(self.endpoint())),
            }
        }
    }

    /// Waits until the `u64` at `offset` in a local region satisfies `condition`, and returns it.
    #[inline]
    fn wait_until(
        &mut self,
        region: &Region,
        offset: usize,
        mut condition: impl FnMut(u64) -> bool,
    ) -> Result<u64> {
        let word = region.word(offset)?;
        self.wait_for(|_| Some(word()).filter(|&value| condition(value)))
    }

    /// Waits for a pending operation's ticket. After a timeout it can be waited for again.
    fn wait_ticket(&mut self, ticket: Ticket) -> Outcome {
        self.wait_for(|this| this.take(ticket))?
    }

    /// Starts one operation with the given [`Notify`], and waits for its outcome.
    #[inline]
    fn block_on(&mut self, start: impl FnOnce(&mut Self, Notify) -> Start) -> Outcome {
        let ticket = self.ticket();
        match start(self, ticket.into())? {
            Started::Done(done) => Ok(done),
            Started::Pending => wait_or_abandon(self, ticket),
        }
    }

    /// Calls `attempt` until it is not busy.
    #[inline]
    fn retry<R>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<R>) -> Result<R> {
        match attempt(self) {
            Err(error) if error.is_busy() => retry_when_busy(self, attempt),
            result => result,
        }
    }

    /// Waits until the next operation of this kind to `peer` will not be busy.
    #[inline]
    fn wait_ready(&mut self, peer: Endpoint, traffic: Traffic) -> Result<()> {
        loop {
            let ticket = self.ticket();
            match self.when_ready(peer, traffic, ticket.into())? {
                Started::Done(_) => return Ok(()),
                Started::Pending => drop(wait_or_abandon(self, ticket)?),
            }
        }
    }

    /// Sends a message and waits for its completion at `level`.
    fn send_wait(
        &mut self,
        to: Endpoint,
        dispatch: Dispatch,
        header: &[u8],
        payload: impl Into<Source>,
        level: Level,
    ) -> Outcome {
        let payload = payload.into();
        if let Err(error) = self.wait_ready(to, Traffic::Messages(dispatch)) {
            return Err(payload.0.refuse(error));
        }
        let sent = self.block_on(|t, notify| t.send(to, dispatch, header, payload, level, notify));
        // A send that was done at once may still be waiting for a packet to share.
        self.expedite();
        sent
    }

    /// Writes `data` and waits until it is visible at the target.
    ///
    /// Long data for a region that is not mapped is copied first; `rput` avoids that.
    #[inline]
    fn put(&mut self, to: Remote, data: &[u8]) -> Result<()> {
        if self.try_put(to, data) {
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            return Ok(());
        }
        put_by_copy(self, to, data)
    }

    /// Reads into `data`.
    ///
    /// Data from a region that is not mapped is copied once more; `rget` avoids that.
    #[inline]
    fn get(&mut self, from: Remote, data: &mut [u8]) -> Result<()> {
        if self.try_get(from, data) { Ok(()) } else { get_by_copy(self, from, data) }
    }

    /// Writes `source` through `layout`, and waits until it is visible at the target.
    #[inline]
    fn put_typed(&mut self, to: Remote, layout: &Layout, source: impl Into<Source>) -> Outcome {
        let source = source.into();
        if self.try_put_typed(to, layout, &source) {
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            return Ok(source.0.done(0));
        }
        if let Err(error) = self.wait_ready(to.endpoint, Traffic::Rma) {
            return Err(source.0.refuse(error));
        }
        self.block_on(|t, notify| t.rput_typed(to, layout, 0, source, Level::Remote, notify))
    }

    /// Fills `sink` through `layout`.
    #[inline]
    fn get_typed(&mut self, from: Remote, layout: &Layout, sink: impl Into<Sink>) -> Outcome {
        let mut sink = sink.into();
        if self.try_get_typed(from, layout, &mut sink) {
            return Ok(sink.0.done(0));
        }
        if let Err(error) = self.wait_ready(from.endpoint, Traffic::Rma) {
            return Err(sink.0.refuse(error));
        }
        self.block_on(|t, notify| t.rget_typed(from, layout, 0, sink, notify))
    }

    /// Updates a word at `peer` once all earlier puts and atomics are visible there. It does not
    /// wait for that.
    #[inline]
    fn signal(&mut self, peer: Endpoint, signal: Signal) -> Result<()> {
        self.wait_ready(peer, Traffic::Rma)?;
        self.block_on(|t, notify| signal.start(t, peer, notify))?;
        self.expedite();
        Ok(())
    }

    /// Applies `atomic`, and returns the old value.
    #[inline(always)]
    fn fetch<T: AtomicElement>(&mut self, at: Remote, atomic: Atomic) -> Result<T> {
        let atomic = atomic.fetching();
        self.try_atomic(at, atomic)
            .map_or_else(|| fetch_by_request(self, at, atomic), Ok)
            .map(T::from_word)
    }

    /// Adds to an element, and returns its old value.
    #[inline]
    fn fetch_add<T: AtomicElement>(&mut self, at: Remote, operand: T) -> Result<T> {
        self.fetch(at, Atomic::new(AtomicOp::Add, operand))
    }

    /// Stores `new` if the element is `expected`, and returns its old value.
    #[inline]
    fn compare_swap<T: AtomicElement>(&mut self, at: Remote, expected: T, new: T) -> Result<T> {
        self.fetch(at, Atomic::compare_swap(expected, new))
    }

    /// Waits until earlier puts and atomics to `peer` are visible there.
    #[inline]
    fn flush_wait(&mut self, peer: Endpoint) -> Result<()> {
        self.block_on(|t, notify| t.flush(peer, notify))?;
        Ok(())
    }

    /// Waits until all earlier puts and atomics are visible at their targets.
    fn flush_all_wait(&mut self) -> Result<()> {
        self.block_on(Self::flush_all)?;
        Ok(())
    }
}

impl<T: Transport> Blocking for T {}

#[inline(never)]
fn wait_or_abandon<T: Transport>(transport: &mut T, ticket: Ticket) -> Outcome {
    transport.wait_for(|t| t.take(ticket)).inspect_err(|_| transport.abandon(ticket))?
}

#[cold]
fn retry_when_busy<T: Transport, R>(
    transport: &mut T,
    mut attempt: impl FnMut(&mut T) -> Result<R>,
) -> Result<R> {
    transport.wait_for(|t| Some(attempt(t)).filter(|r| !matches!(r, Err(e) if e.is_busy())))?
}

#[inline(never)]
fn put_by_copy<T: Transport>(transport: &mut T, to: Remote, data: &[u8]) -> Result<()> {
    if data.len() <= MAX_IMMEDIATE {
        transport.retry(|t| t.rput_immediate(to, data))?;
        return transport.flush_wait(to.endpoint);
    }
    let mut copy = transport.job().scratch(data.len())?;
    copy.copy_from_slice(data);
    transport.wait_ready(to.endpoint, Traffic::Rma)?;
    transport.block_on(|t, notify| t.rput(to, copy.into(), Level::Remote, notify))?;
    Ok(())
}

#[inline(never)]
fn get_by_copy<T: Transport>(transport: &mut T, from: Remote, data: &mut [u8]) -> Result<()> {
    let copy = transport.job().scratch(data.len())?;
    transport.wait_ready(from.endpoint, Traffic::Rma)?;
    let Done { buffer, .. } = transport.block_on(|t, notify| t.rget(from, copy.into(), notify))?;
    data.copy_from_slice(&buffer.unwrap_or_default());
    Ok(())
}

#[inline(never)]
fn fetch_by_request<T: Transport>(transport: &mut T, at: Remote, atomic: Atomic) -> Result<u64> {
    transport.retry(|t| Ok(t.block_on(|t, notify| t.atomic(at, atomic, notify))?.value))
}
