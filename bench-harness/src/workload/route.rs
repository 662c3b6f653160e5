//! The two kinds of message, behind one trait.

use transport::{
    Buffer, Dispatch, Endpoint, Level, MAX_IMMEDIATE, MAX_TAGGED_IMMEDIATE, Notify, Ops, Outcome,
    Pattern, Result, Sink, Source, Start, Tagged, Traffic, Transport,
};

use super::sequential::{Caller, call};

/// One kind of message, to and from one peer.
pub(super) trait Route: Copy + Send + 'static {
    /// Whether a message of this length is sent by `copy`.
    fn copies(self, len: usize) -> bool;
    fn copy(self, ops: &mut (impl Ops + ?Sized), payload: &[u8]) -> Result<()>;
    fn send(self, ops: &mut dyn Ops, payload: Source, notify: Notify) -> Start;
    fn when_ready(self, ops: &mut dyn Ops, notify: Notify) -> Start;

    async fn await_copy<T: Transport>(self, caller: &Caller<'_, T>, payload: &[u8]) -> Result<()>;
    async fn await_send<T: Transport>(self, caller: &Caller<'_, T>, payload: Source) -> Outcome;
    async fn await_receive<T: Transport>(self, caller: &Caller<'_, T>, into: Buffer) -> Outcome;
}

#[derive(Clone, Copy)]
pub(super) struct ActiveRoute {
    pub peer: Endpoint,
    pub dispatch: Dispatch,
    /// Where the peer's messages come.
    pub listens: Dispatch,
}

impl Route for ActiveRoute {
    fn copies(self, len: usize) -> bool {
        len <= MAX_IMMEDIATE
    }

    #[inline]
    fn copy(self, ops: &mut (impl Ops + ?Sized), payload: &[u8]) -> Result<()> {
        ops.send_immediate(self.peer, self.dispatch, &[], payload)
    }

    #[inline]
    fn send(self, ops: &mut dyn Ops, payload: Source, notify: Notify) -> Start {
        ops.send(self.peer, self.dispatch, &[], payload, Level::Local, notify)
    }

    fn when_ready(self, ops: &mut dyn Ops, notify: Notify) -> Start {
        ops.when_ready(self.peer, Traffic::Messages(self.dispatch), notify)
    }

    #[inline]
    async fn await_copy<T: Transport>(self, caller: &Caller<'_, T>, payload: &[u8]) -> Result<()> {
        call!(caller.send_immediate(self.peer, self.dispatch, &[], payload))
    }

    #[inline]
    async fn await_send<T: Transport>(self, caller: &Caller<'_, T>, payload: Source) -> Outcome {
        call!(caller.send(self.peer, self.dispatch, &[], payload, Level::Local))
    }

    #[inline]
    async fn await_receive<T: Transport>(self, caller: &Caller<'_, T>, into: Buffer) -> Outcome {
        let sink = Sink::from(into);
        let message = call!(caller.next_message(self.listens))?;
        call!(caller.accept(message, sink))
    }
}

#[derive(Clone, Copy)]
pub(super) struct TaggedRoute {
    pub peer: Endpoint,
    pub tag: u64,
    pub level: Level,
    /// What matches the peer's messages.
    pub pattern: Pattern,
}

impl Route for TaggedRoute {
    fn copies(self, len: usize) -> bool {
        len <= MAX_TAGGED_IMMEDIATE && self.level == Level::Local
    }

    #[inline]
    fn copy(self, ops: &mut (impl Ops + ?Sized), payload: &[u8]) -> Result<()> {
        ops.send_tagged_immediate(self.peer, self.tag, payload)
    }

    #[inline]
    fn send(self, ops: &mut dyn Ops, payload: Source, notify: Notify) -> Start {
        ops.send_tagged(self.peer, self.tag, payload, self.level, notify)
    }

    fn when_ready(self, ops: &mut dyn Ops, notify: Notify) -> Start {
        ops.when_ready(self.peer, Traffic::TAGGED, notify)
    }

    #[inline]
    async fn await_copy<T: Transport>(self, caller: &Caller<'_, T>, payload: &[u8]) -> Result<()> {
        call!(caller.send_tagged_immediate(self.peer, self.tag, payload))
    }

    #[inline]
    async fn await_send<T: Transport>(self, caller: &Caller<'_, T>, payload: Source) -> Outcome {
        call!(caller.send_tagged(self.peer, self.tag, payload, self.level))
    }

    #[inline]
    async fn await_receive<T: Transport>(self, caller: &Caller<'_, T>, into: Buffer) -> Outcome {
        let sink = Sink::from(into);
        call!(caller.receive_tagged(self.pattern, sink))
    }
}
