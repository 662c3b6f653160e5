//! The handler that keeps completions and active messages for futures.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::memory::Copies;
use crate::{
    Body, Dispatch, Endpoint, Handler, Handlers, Held, Key, Message, Notify, Ops, Outcome, Result,
    Sink, Start, Token, error,
};

/// How many emptied messages are kept for reuse, and the most room that one keeps.
const SPARES: usize = 256;
const SPARE_ROOM: usize = 64;

/// An active message that no handler has seen. Until it is [accepted](super::Futures::accept) or
/// dropped, it is not remotely complete, and all but a few count against their senders' budgets.
#[derive(Debug)]
pub struct Incoming(Box<Stored>);

/// Boxed and reused, since it is moved many times on its way to the task.
#[derive(Debug, Default)]
struct Stored {
    origin: Endpoint,
    /// The header, and then an inline payload.
    bytes: Vec<u8>,
    header_len: usize,
    held: Option<Held>,
    /// `None` for an inline payload.
    token: Option<Token>,
    /// Lets the intake count the messages that are out, even those that are dropped.
    census: Arc<()>,
}

impl Incoming {
    /// Who sent it.
    pub fn origin(&self) -> Endpoint {
        self.0.origin
    }

    /// Its header.
    pub fn header(&self) -> &[u8] {
        &self.0.bytes[..self.0.header_len]
    }

    /// The length of its payload in bytes.
    pub fn payload_len(&self) -> usize {
        self.0.token.as_ref().map_or(self.0.bytes.len() - self.0.header_len, Token::payload_len)
    }

    /// Its payload, if that came with it, as one of an immediate send always does.
    #[inline]
    pub fn inline(&self) -> Option<&[u8]> {
        self.0.token.is_none().then(|| &self.0.bytes[self.0.header_len..])
    }
}

#[derive(Default)]
pub(super) struct Intake {
    pub(super) completions: Vec<(u64, Outcome)>,
    messages: FxHashMap<Dispatch, VecDeque<Incoming>>,
    spares: Vec<Incoming>,
    census: Arc<()>,
    copies: Copies,
}

impl Intake {
    /// Takes the oldest message to a dispatch id, and from now on gets those that come to it.
    #[inline]
    pub(super) fn next(
        key: Key<Self>,
        ops: &mut impl Ops,
        dispatch: Dispatch,
    ) -> Result<Option<Incoming>> {
        let message = ops.with(key, |intake, _| intake.messages.get_mut(&dispatch)?.pop_front())?;
        if message.is_some() {
            return Ok(message);
        }
        match ops.dispatch_handler(dispatch) {
            None => ops.set_dispatch(dispatch, Some(key.id()))?,
            Some(other) if other != key.id() => {
                let id = dispatch.id;
                return Err(error!(
                    Invalid,
                    "dispatch id {id} has a handler, which gets its messages: use another id"
                ));
            }
            Some(_) => {}
        }
        Ok(None)
    }

    #[inline(always)]
    pub(super) fn accept(
        key: Key<Self>,
        ops: &mut impl Ops,
        mut message: Incoming,
        sink: Sink,
        notify: Notify,
    ) -> Start {
        message.0.held.take().into_iter().for_each(|held| ops.release(held));
        let body = match message.0.token.take() {
            Some(token) => token.into(),
            None => Body::Inline(message.inline().unwrap_or_default()),
        };
        let start = ops.accept(body, sink, notify);
        let _ = ops.with(key, |intake, _| intake.recycle(message));
        start
    }

    #[inline]
    fn recycle(&mut self, mut message: Incoming) {
        if message.0.bytes.capacity() > SPARE_ROOM {
            self.copies.recycle(std::mem::take(&mut message.0.bytes));
        }
        if self.spares.len() < SPARES && Arc::ptr_eq(&message.0.census, &self.census) {
            message.0.bytes.clear();
            self.spares.push(message);
        }
    }
}

impl Handler for Intake {
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {
        let Message { origin, dispatch, header, body, receipt } = message;
        let others = Arc::strong_count(&self.census) - 1 - self.spares.len();
        let new =
            || Incoming(Box::new(Stored { census: self.census.clone(), ..Stored::default() }));
        let mut incoming = self.spares.pop().unwrap_or_else(new);
        let (stored, queue) = (&mut *incoming.0, self.messages.entry(dispatch).or_default());
        let inline = body.inline().unwrap_or_default();
        let len = header.len() + inline.len();
        if len > stored.bytes.capacity() {
            let short = std::mem::replace(&mut stored.bytes, self.copies.take(len));
            self.copies.recycle(short);
        }
        stored.bytes.extend_from_slice(header);
        stored.bytes.extend_from_slice(inline);
        (stored.origin, stored.header_len) = (origin, header.len());
        match body {
            Body::Inline(_) => stored.held = receipt.hold_unless_slight(ops, len, others),
            Body::Deferred(token) => stored.token = Some(token),
        }
        queue.push_back(incoming);
    }

    fn completed(&mut self, _: &mut dyn Ops, number: u64, outcome: Outcome) {
        self.completions.push((number, outcome));
    }
}
