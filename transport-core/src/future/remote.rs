//! Puts, gets and atomics, for either host.

use std::ops::Range;

use super::operations::{at_once, map};
use super::seats::Cue;
use super::steps::{Cargo, OnTheSpot, Throttled};
use super::waiter::Waiter;
use super::{Futures, Host};
use crate::{
    Atomic, AtomicElement, AtomicVector, Buffer, Endpoint, Layout, Level, Notify, Ops, Outcome,
    Region, RegionHandle, Remote, Result, Signal, Sink, Source, Start, Traffic,
};

/// Remote memory.
impl<H: Host> Futures<H> {
    /// [`Ops::rput_immediate`].
    #[inline]
    pub fn rput_immediate(&self, to: Remote, data: &[u8]) -> impl Future<Output = Result<()>> {
        map(self.access(to, None, move |t, _, _| at_once(t.rput_immediate(to, data))), drop)
    }

    /// [`Ops::rput`].
    #[inline]
    pub fn rput(
        &self,
        to: Remote,
        source: impl Into<Source>,
        level: Level,
    ) -> impl Future<Output = Outcome> {
        let attempt = move |t: &mut H::Transport, buffer: &mut Buffer, run: Range<usize>| {
            let is_done = t.try_put(to, &buffer[run]);
            if is_done && level == Level::Remote {
                std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            }
            is_done
        };
        let start =
            move |t: &mut H::Transport, span, notify| t.rput(to, Source(span), level, notify);
        let otherwise =
            Throttled { room: (to.endpoint, Traffic::Rma), cargo: source.into().0, start };
        Waiter::new(&self.host, OnTheSpot { attempt, otherwise })
    }

    /// [`Ops::rput_typed`].
    #[inline]
    pub fn rput_typed(
        &self,
        to: Remote,
        layout: &Layout,
        start: usize,
        source: impl Into<Source>,
        level: Level,
    ) -> impl Future<Output = Outcome> {
        self.access(to, source.into().0, move |t, span, notify| {
            t.rput_typed(to, layout, start, Source(span), level, notify)
        })
    }

    /// [`Ops::rget`].
    #[inline]
    pub fn rget(&self, from: Remote, sink: impl Into<Sink>) -> impl Future<Output = Outcome> {
        let attempt = move |t: &mut H::Transport, buffer: &mut Buffer, run: Range<usize>| {
            t.try_get(from, &mut buffer[run])
        };
        let start = move |t: &mut H::Transport, span, notify| t.rget(from, Sink(span), notify);
        let otherwise =
            Throttled { room: (from.endpoint, Traffic::Rma), cargo: sink.into().0, start };
        Waiter::new(&self.host, OnTheSpot { attempt, otherwise })
    }

    /// [`Ops::rget_typed`].
    #[inline]
    pub fn rget_typed(
        &self,
        from: Remote,
        layout: &Layout,
        start: usize,
        sink: impl Into<Sink>,
    ) -> impl Future<Output = Outcome> {
        self.access(from, sink.into().0, move |t, span, notify| {
            t.rget_typed(from, layout, start, Sink(span), notify)
        })
    }

    /// [`Ops::put_signal`].
    #[inline]
    pub fn put_signal(
        &self,
        to: Remote,
        source: impl Into<Source>,
        signal: Signal,
        level: Level,
    ) -> impl Future<Output = Outcome> {
        self.access(to, source.into().0, move |t, span, notify| {
            t.put_signal(to, Source(span), signal, level, notify)
        })
    }

    /// [`Blocking::signal`](crate::Blocking::signal).
    #[inline]
    pub fn signal(&self, peer: Endpoint, signal: Signal) -> impl Future<Output = Result<()>> {
        map(
            self.with_room((peer, Traffic::Rma), None, move |t, _, notify| {
                signal.start(t, peer, notify)
            }),
            drop,
        )
    }

    /// [`Blocking::wait_until`](crate::Blocking::wait_until).
    #[inline]
    pub async fn wait_until(
        &self,
        region: &Region,
        offset: usize,
        mut condition: impl FnMut(u64) -> bool,
    ) -> Result<u64> {
        let word = region.word(offset)?;
        Ok(self.condition(Cue::Time, |_| Some(word()).filter(|&value| condition(value))).await)
    }

    /// [`Ops::atomic`].
    #[inline]
    pub fn atomic(&self, at: Remote, atomic: Atomic) -> impl Future<Output = Outcome> + Unpin {
        self.access(at, None, move |t, _, notify| t.atomic(at, atomic, notify))
    }

    /// Applies `atomic`, and gives the old value.
    #[inline]
    pub fn fetch<E: AtomicElement>(
        &self,
        at: Remote,
        atomic: Atomic,
    ) -> impl Future<Output = Result<E>> {
        map(self.atomic(at, atomic.fetching()), |done| done.fetched())
    }

    /// [`Ops::atomic_vector`].
    pub fn atomic_vector(
        &self,
        at: Remote,
        vector: AtomicVector<'_>,
        results: Option<Buffer>,
    ) -> impl Future<Output = Outcome> {
        self.access(at, results, move |t, results, notify| {
            t.atomic_vector(at, vector, results, notify)
        })
    }

    /// [`Ops::fence`], which does not wait.
    pub fn fence(&self, peer: Endpoint) -> Result<()> {
        self.with(|t| t.fence(peer))
    }

    /// [`Ops::flush`].
    #[inline]
    pub fn flush(&self, peer: Endpoint) -> impl Future<Output = Result<()>> {
        map(self.started(move |t, notify| t.flush(peer, notify)), drop)
    }

    /// [`Ops::flush_all`].
    pub fn flush_all(&self) -> impl Future<Output = Result<()>> {
        map(self.started(|t, notify| t.flush_all(notify)), drop)
    }

    /// [`Ops::attach`].
    pub fn attach(&self, peer: Endpoint, region: RegionHandle) -> impl Future<Output = Result<()>> {
        map(
            self.access(region.at(peer, 0), None, move |t, _, notify| {
                t.attach(peer, region, notify)
            }),
            drop,
        )
    }

    #[inline(always)]
    fn access<C: Cargo>(
        &self,
        at: Remote,
        cargo: C,
        start: impl FnMut(&mut H::Transport, C, Notify) -> Start,
    ) -> impl Future<Output = Outcome> + Unpin {
        self.with_room((at.endpoint, Traffic::Rma), cargo, start)
    }
}
