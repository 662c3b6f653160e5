//! The operations that a context, or a handler inside it, can start.

use crate::tagged::Matcher;
use crate::{
    Atomic, AtomicVector, Body, Buffer, Capabilities, Count, Counter, Dispatch, Endpoint, Handler,
    HandlerId, Held, Job, Layout, Level, Notify, Outcome, PeerRegion, Receipt, Region,
    RegionHandle, Remote, Result, Signal, Sink, Source, Start, Started, Stats, Ticket, Traffic,
};

/// Starts operations. Nothing here runs a handler or waits for a peer to advance.
///
/// An operation with a [`Notify`] answers with a [`Start`]. A fault that can only be found later,
/// such as one at a peer that is contacted for the first time, comes in the completion or, if
/// there is none, from the next [`flush`](Self::flush).
pub trait Ops {
    /// This value as a trait object.
    fn as_ops(&mut self) -> &mut dyn Ops;

    /// The process's part in the job: memory, regions, more contexts, guests.
    fn job(&self) -> &Job;

    /// This context's own address.
    fn endpoint(&self) -> Endpoint;

    /// This process's rank.
    fn rank(&self) -> u32 {
        self.endpoint().rank()
    }

    /// The number of ranks in the job.
    fn size(&self) -> u32 {
        self.job().size()
    }

    /// What this context was granted.
    fn capabilities(&self) -> Capabilities;

    /// What this context has done so far.
    fn stats(&mut self) -> Stats;

    /// Makes sure that handlers hear when `peer` departs. Fails if they already have.
    fn watch(&mut self, peer: Endpoint) -> Result<()>;

    // Handlers. `Handlers` has the typed forms, which most code wants.

    /// Makes an empty place for a handler, to be filled by `return_handler`.
    fn reserve_handler(&mut self) -> HandlerId;

    /// Takes a handler out of its place, until `return_handler`.
    fn borrow_handler(&mut self, id: HandlerId) -> Result<Box<dyn Handler>>;

    /// Puts a handler in its place, or drops it if the place was removed.
    fn return_handler(&mut self, id: HandlerId, handler: Box<dyn Handler>);

    /// Drops a handler and its place.
    fn remove_handler(&mut self, id: HandlerId);

    /// Sets or clears the handler of a dispatch id. Messages that come while it has none are
    /// kept, and delivered in order by the first `advance` after it is set.
    fn set_dispatch(&mut self, dispatch: Dispatch, handler: Option<HandlerId>) -> Result<()>;

    /// The handler of a dispatch id.
    fn dispatch_handler(&mut self, dispatch: Dispatch) -> Option<HandlerId>;

    /// Takes the state of tagged messages out of its place, until `return_matcher`.
    #[doc(hidden)]
    fn borrow_matcher(&mut self) -> Option<Box<Matcher>>;

    /// Puts it back.
    #[doc(hidden)]
    fn return_matcher(&mut self, matcher: Box<Matcher>);

    /// Whether a message from `origin` to an application's dispatch id waits for its handler.
    fn keeps_message_from(&mut self, origin: Endpoint) -> bool;

    // Completions.

    /// Makes a counter at zero.
    fn counter(&mut self) -> Counter;

    /// Reads a counter. One that was freed reads zero.
    fn count(&mut self, counter: Counter) -> Count;

    /// Frees a counter.
    fn free_counter(&mut self, counter: Counter);

    /// Makes a ticket for one operation. It costs nothing unless that operation is pending.
    fn ticket(&mut self) -> Ticket;

    /// Takes a ticket's outcome, if its operation has completed.
    fn take(&mut self, ticket: Ticket) -> Option<Outcome>;

    /// Gives up on a pending operation's ticket. The operation goes on; its outcome is dropped.
    fn abandon(&mut self, ticket: Ticket);

    /// Has the next `advance` deliver an outcome, as a layer does for its own operations. A
    /// counter counts it at once.
    fn complete(&mut self, notify: Notify, outcome: Outcome);

    /// Sends an operation that was done or refused at once to its `notify` as well, for code
    /// that wants every outcome in one place.
    #[inline]
    fn forward(&mut self, start: Start, notify: Notify) {
        match (start, notify) {
            (Ok(Started::Pending), _) | (_, Notify::Counter(_)) => {}
            (Ok(Started::Done(done)), _) => self.complete(notify, Ok(done)),
            (Err(failed), _) => self.complete(notify, Err(failed)),
        }
    }

    /// Is done if the next operation of this kind to `peer` will not be busy; otherwise completes
    /// when it is worth trying again.
    fn when_ready(&mut self, peer: Endpoint, traffic: Traffic, notify: Notify) -> Start;

    /// With `true`, no operation is busy until the call with `false`. Nothing then bounds what
    /// waits, here or at the peer, so this is for layers whose own users cannot be refused.
    fn set_overdraft(&mut self, allowed: bool);

    // Active messages. Between two endpoints, handlers run in the order of the sends.

    /// Copies and sends a message of at most [`MAX_IMMEDIATE`](crate::MAX_IMMEDIATE) bytes.
    ///
    /// It is offered to the fabric at once, except in a handler or a batch. What the fabric will
    /// not take yet leaves with the next `advance`, `flush` or `close`.
    fn send_immediate(
        &mut self,
        to: Endpoint,
        dispatch: Dispatch,
        header: &[u8],
        payload: &[u8],
    ) -> Result<()>;

    /// Sends a message of any length. It may wait for the next `advance` to leave, even if done.
    fn send(
        &mut self,
        to: Endpoint,
        dispatch: Dispatch,
        header: &[u8],
        payload: Source,
        level: Level,
        notify: Notify,
    ) -> Start;

    /// Answers the message being handled, like `send_immediate` but never busy. A reply cannot
    /// itself be replied to.
    fn reply(
        &mut self,
        receipt: Receipt<'_>,
        dispatch: Dispatch,
        header: &[u8],
        payload: &[u8],
    ) -> Result<()>;

    /// Marks the message being handled as not yet consumed.
    fn hold(&mut self, receipt: Receipt<'_>) -> Held;

    /// Consumes a held message. Dropping it does the same, a little later.
    fn release(&mut self, held: Held);

    /// Moves a payload, inline or deferred, to the start of `sink`. Never busy.
    ///
    /// [`Done::value`](crate::Done::value) is its length. If the sink is too short, the payload
    /// is discarded and the error is [`Truncated`](crate::ErrorKind::Truncated).
    fn accept(&mut self, body: Body<'_>, sink: Sink, notify: Notify) -> Start;

    /// Lets what is started from now on share packets, until the matching `end_batch` or the next
    /// `advance`.
    fn begin_batch(&mut self);

    /// Ends a batch, and sends it unless it lies inside another.
    fn end_batch(&mut self);

    /// Offers the fabric what waits for a packet to share, unless a batch is open.
    #[inline]
    fn expedite(&mut self) {
        self.begin_batch();
        self.end_batch();
    }

    // Remote memory. Only `fence`, `flush` and `put_signal` order it.

    /// Copies and writes at most [`MAX_IMMEDIATE`](crate::MAX_IMMEDIATE) bytes.
    fn rput_immediate(&mut self, to: Remote, data: &[u8]) -> Result<()>;

    /// Writes `source` to consecutive bytes.
    fn rput(&mut self, to: Remote, source: Source, level: Level, notify: Notify) -> Start;

    /// Writes `source` through `layout`, whose origin is `to`, from its packed byte `start` on.
    fn rput_typed(
        &mut self,
        to: Remote,
        layout: &Layout,
        start: usize,
        source: Source,
        level: Level,
        notify: Notify,
    ) -> Start;

    /// Fills `sink` from consecutive bytes.
    fn rget(&mut self, from: Remote, sink: Sink, notify: Notify) -> Start;

    /// Fills `sink` through `layout`, whose origin is `from`, from its packed byte `start` on.
    fn rget_typed(
        &mut self,
        from: Remote,
        layout: &Layout,
        start: usize,
        sink: Sink,
        notify: Notify,
    ) -> Start;

    /// Writes `data` now if the region is mapped, attached and allows it; otherwise does nothing
    /// and returns false, and `rput` does the work or names the fault.
    fn try_put(&mut self, to: Remote, data: &[u8]) -> bool;

    /// The counterpart of [`try_put`](Self::try_put) for reading.
    fn try_get(&mut self, from: Remote, data: &mut [u8]) -> bool;

    /// Like [`try_put`](Self::try_put), through `layout`.
    fn try_put_typed(&mut self, _to: Remote, _layout: &Layout, _source: &Source) -> bool {
        false
    }

    /// Like [`try_get`](Self::try_get), through `layout`.
    fn try_get_typed(&mut self, _from: Remote, _layout: &Layout, _sink: &mut Sink) -> bool {
        false
    }

    /// Like [`try_put`](Self::try_put), for an atomic. Gives the old value if it fetches.
    fn try_atomic(&mut self, _at: Remote, _atomic: Atomic) -> Option<u64> {
        None
    }

    /// Writes `source`, then updates a word at the same endpoint once the data is visible there.
    fn put_signal(
        &mut self,
        to: Remote,
        source: Source,
        signal: Signal,
        level: Level,
        notify: Notify,
    ) -> Start;

    /// Updates or reads one element. A fetch completes with the old value in
    /// [`Done::value`](crate::Done::value); other updates complete locally, and `flush` makes
    /// them visible.
    fn atomic(&mut self, at: Remote, atomic: Atomic, notify: Notify) -> Start;

    /// Updates or reads consecutive elements. It fetches, to the start of `results`, if that is
    /// given.
    fn atomic_vector(
        &mut self,
        at: Remote,
        vector: AtomicVector<'_>,
        results: Option<Buffer>,
        notify: Notify,
    ) -> Start;

    /// Orders earlier puts and atomics to `peer` before later ones, without waiting.
    fn fence(&mut self, peer: Endpoint) -> Result<()>;

    /// Completes when earlier puts and atomics to `peer` are visible there, and fails if an
    /// operation to it that had no one to tell has failed. Also sends what waits for a packet.
    fn flush(&mut self, peer: Endpoint, notify: Notify) -> Start;

    /// Flushes every peer.
    fn flush_all(&mut self, notify: Notify) -> Start;

    /// Maps a peer's region or fetches its key, as the first access otherwise does.
    fn attach(&mut self, peer: Endpoint, region: RegionHandle, notify: Notify) -> Start;

    /// Sends `peer` the key to a region ahead of the message that carries its handle, which saves
    /// a short-lived region the round trip for it.
    fn offer(&mut self, peer: Endpoint, region: &Region) -> Result<()>;

    /// Direct access to a peer's region, if it has been attached and is mapped.
    fn map(&mut self, peer: Endpoint, region: RegionHandle) -> Option<PeerRegion>;
}
