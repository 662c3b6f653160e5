//! [`Ops`] on the engine, which is what handlers are given.

use super::Engine;
use super::send::Envelope;
use crate::tagged::Matcher;
use crate::{
    Atomic, AtomicVector, Body, Buffer, Capabilities, Count, Counter, Dispatch, Done, Endpoint,
    Handler, HandlerId, Held, Job, Layout, Level, Notify, Ops, Outcome, PeerRegion, Receipt,
    Region, RegionHandle, Remote, Result, Signal, Sink, Source, Start, Started, Stats, Ticket,
    Traffic,
};

impl Engine {
    pub(crate) fn set_coalescing(&mut self, coalesce: bool) {
        self.commit_all();
        self.outbox.coalescing = coalesce;
    }
}

impl Ops for Engine {
    fn as_ops(&mut self) -> &mut dyn Ops {
        self
    }

    fn job(&self) -> &Job {
        &self.job
    }

    fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    fn stats(&mut self) -> Stats {
        self.stats.with_notes(crate::collective::notes_read(self))
    }

    fn watch(&mut self, peer: Endpoint) -> Result<()> {
        self.watch_peer(peer)
    }

    fn reserve_handler(&mut self) -> HandlerId {
        self.handlers.reserve()
    }

    #[inline]
    fn borrow_handler(&mut self, id: HandlerId) -> Result<Box<dyn Handler>> {
        self.handlers.borrow(id)
    }

    #[inline]
    fn return_handler(&mut self, id: HandlerId, handler: Box<dyn Handler>) {
        self.handlers.put(id, handler);
    }

    fn remove_handler(&mut self, id: HandlerId) {
        self.arrivals.unroute(id);
        self.handlers.remove(id);
    }

    fn set_dispatch(&mut self, dispatch: Dispatch, handler: Option<HandlerId>) -> Result<()> {
        self.route_to(dispatch, handler)
    }

    #[inline]
    fn dispatch_handler(&mut self, dispatch: Dispatch) -> Option<HandlerId> {
        self.arrivals.handler(dispatch)
    }

    #[inline]
    fn borrow_matcher(&mut self) -> Option<Box<Matcher>> {
        self.matcher.take()
    }

    #[inline]
    fn return_matcher(&mut self, matcher: Box<Matcher>) {
        // Nothing is there, and knowing so spares this the code that would drop it.
        std::mem::forget(self.matcher.replace(matcher));
    }

    fn keeps_message_from(&mut self, origin: Endpoint) -> bool {
        self.arrivals.keeps_from(origin)
    }

    fn counter(&mut self) -> Counter {
        Counter(self.completions.counters.insert(Count::default()))
    }

    #[inline]
    fn count(&mut self, counter: Counter) -> Count {
        self.completions.counters.get(counter.0).copied().unwrap_or_default()
    }

    fn free_counter(&mut self, counter: Counter) {
        self.completions.counters.remove(counter.0);
    }

    #[inline]
    fn ticket(&mut self) -> Ticket {
        self.completions.ticket()
    }

    #[inline]
    fn take(&mut self, ticket: Ticket) -> Option<Outcome> {
        self.completions.take(ticket)
    }

    fn abandon(&mut self, ticket: Ticket) {
        self.completions.meet(ticket, None);
    }

    #[inline]
    fn complete(&mut self, notify: Notify, outcome: Outcome) {
        match notify {
            Notify::Counter(counter) => self.completions.count(counter.0, outcome.is_ok()),
            _ => self.completions.push(notify, outcome),
        }
    }

    #[inline]
    fn when_ready(&mut self, peer: Endpoint, traffic: Traffic, notify: Notify) -> Start {
        self.check_mail();
        self.counting(notify, |engine| engine.await_room(peer, traffic, notify))
    }

    fn set_overdraft(&mut self, allowed: bool) {
        self.overdraft = allowed;
    }

    fn send_immediate(
        &mut self,
        to: Endpoint,
        dispatch: Dispatch,
        header: &[u8],
        payload: &[u8],
    ) -> Result<()> {
        self.send_small(to, Envelope { dispatch, header }, payload, false)
    }

    fn send(
        &mut self,
        to: Endpoint,
        dispatch: Dispatch,
        header: &[u8],
        mut payload: Source,
        level: Level,
        notify: Notify,
    ) -> Start {
        self.check_mail();
        self.counting(notify, |engine| {
            engine.send_any(to, Envelope { dispatch, header }, &mut payload.0, level, notify)
        })
    }

    fn reply(
        &mut self,
        _: Receipt<'_>,
        dispatch: Dispatch,
        header: &[u8],
        payload: &[u8],
    ) -> Result<()> {
        self.send_small(self.reply_address()?, Envelope { dispatch, header }, payload, true)
    }

    fn hold(&mut self, _: Receipt<'_>) -> Held {
        self.hold_current()
    }

    fn release(&mut self, held: Held) {
        self.release_held(held);
    }

    fn accept(&mut self, body: Body<'_>, mut sink: Sink, notify: Notify) -> Start {
        self.counting(notify, |engine| engine.accept_body(body, &mut sink.0, notify))
    }

    #[inline]
    fn begin_batch(&mut self) {
        self.outbox.batch_depth += 1;
    }

    #[inline]
    fn end_batch(&mut self) {
        self.outbox.batch_depth = self.outbox.batch_depth.saturating_sub(1);
        if self.outbox.batch_depth == 0 {
            self.commit_all();
        }
    }

    #[inline(always)]
    fn rput_immediate(&mut self, to: Remote, data: &[u8]) -> Result<()> {
        self.put_small(to, data)
    }

    fn rput(&mut self, to: Remote, mut source: Source, level: Level, notify: Notify) -> Start {
        self.counting(notify, |engine| engine.put_any(to, None, &mut source.0, None, level, notify))
    }

    fn rput_typed(
        &mut self,
        to: Remote,
        layout: &Layout,
        start: usize,
        mut source: Source,
        level: Level,
        notify: Notify,
    ) -> Start {
        self.counting(notify, |engine| {
            engine.put_any(to, Some((layout, start)), &mut source.0, None, level, notify)
        })
    }

    fn rget(&mut self, from: Remote, mut sink: Sink, notify: Notify) -> Start {
        self.counting(notify, |engine| engine.get_any(from, None, &mut sink.0, notify))
    }

    fn rget_typed(
        &mut self,
        from: Remote,
        layout: &Layout,
        start: usize,
        mut sink: Sink,
        notify: Notify,
    ) -> Start {
        self.counting(notify, |engine| {
            engine.get_any(from, Some((layout, start)), &mut sink.0, notify)
        })
    }

    #[inline(always)]
    fn try_put(&mut self, to: Remote, data: &[u8]) -> bool {
        self.put_if_mapped(&to, data)
    }

    #[inline(always)]
    fn try_get(&mut self, from: Remote, data: &mut [u8]) -> bool {
        self.get_if_mapped(&from, data)
    }

    #[inline]
    fn try_put_typed(&mut self, to: Remote, layout: &Layout, source: &Source) -> bool {
        source.check().is_ok()
            && self.put_on_the_spot(&to, Some((layout, 0)), &source.0, None).is_some()
    }

    #[inline]
    fn try_get_typed(&mut self, from: Remote, layout: &Layout, sink: &mut Sink) -> bool {
        sink.check().is_ok() && self.get_on_the_spot(&from, Some((layout, 0)), &sink.0).is_some()
    }

    #[inline(always)]
    fn try_atomic(&mut self, at: Remote, atomic: Atomic) -> Option<u64> {
        self.atomic_if_mapped(&at, atomic)
    }

    fn put_signal(
        &mut self,
        to: Remote,
        mut source: Source,
        signal: Signal,
        level: Level,
        notify: Notify,
    ) -> Start {
        self.counting(notify, |engine| {
            engine.put_any(to, None, &mut source.0, Some(signal), level, notify)
        })
    }

    #[inline(always)]
    fn atomic(&mut self, at: Remote, atomic: Atomic, notify: Notify) -> Start {
        let Some(old) = self.atomic_if_mapped(&at, atomic) else {
            return self.counting(notify, |engine| engine.request_atomic(at, atomic, notify));
        };
        self.counting(notify, |_| Ok(Started::Done(Done::new(None, old))))
    }

    fn atomic_vector(
        &mut self,
        at: Remote,
        vector: AtomicVector<'_>,
        results: Option<Buffer>,
        notify: Notify,
    ) -> Start {
        self.counting(notify, |engine| engine.atomic_many(at, vector, results, notify))
    }

    fn fence(&mut self, peer: Endpoint) -> Result<()> {
        self.check_mail();
        self.fence_peer(peer)
    }

    #[inline]
    fn flush(&mut self, peer: Endpoint, notify: Notify) -> Start {
        self.check_mail();
        self.counting(notify, |engine| engine.flush_peer(peer, notify))
    }

    fn flush_all(&mut self, notify: Notify) -> Start {
        self.check_mail();
        self.counting(notify, |engine| engine.flush_everyone(notify))
    }

    fn attach(&mut self, peer: Endpoint, region: RegionHandle, notify: Notify) -> Start {
        self.check_mail();
        self.counting(notify, |engine| engine.attach_region(peer, region, notify))
    }

    fn offer(&mut self, peer: Endpoint, region: &Region) -> Result<()> {
        self.check_mail();
        self.offer_key(peer, region)
    }

    fn map(&mut self, peer: Endpoint, region: RegionHandle) -> Option<PeerRegion> {
        self.check_mail();
        self.map_region(peer, region)
    }
}
