//! The handler that keeps completions and active messages for futures.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::memory::Copies;
use crate::{
    Body, Dispatch, Endpoint, Handler, Handlers, Held, Key, Message, Notify, Ops, Outcome, Result,
    Sink, Start, Token, error,
};

/// An active message that no handler has seen. Until it is [accepted](super::Futures::accept) or
/// dropped, it counts against its sender's budget and is not remotely complete.
#[derive(Debug)]
pub struct Incoming {
    origin: Endpoint,
    /// The header, and then an inline payload.
    bytes: Vec<u8>,
    header_len: usize,
    payload: Payload,
}

#[derive(Debug)]
enum Payload {
    Inline(Held),
    Deferred(Token),
}

impl Incoming {
    /// Who sent it.
    pub fn origin(&self) -> Endpoint {
        self.origin
    }

    /// Its header.
    pub fn header(&self) -> &[u8] {
        &self.bytes[..self.header_len]
    }

    /// The length of its payload in bytes.
    pub fn payload_len(&self) -> usize {
        match &self.payload {
            Payload::Inline(_) => self.bytes.len() - self.header_len,
            Payload::Deferred(token) => token.payload_len(),
        }
    }

    /// Its payload, if that came with it, as one of an immediate send always does.
    pub fn inline(&self) -> Option<&[u8]> {
        matches!(self.payload, Payload::Inline(_)).then(|| &self.bytes[self.header_len..])
    }
}

#[derive(Default)]
pub(super) struct Intake {
    pub(super) completions: Vec<(u64, Outcome)>,
    messages: FxHashMap<Dispatch, VecDeque<Incoming>>,
    copies: Copies,
}

impl Intake {
    /// Takes the oldest message to a dispatch id, and from now on gets those that come to it.
    pub(super) fn next(
        key: Key<Self>,
        ops: &mut impl Ops,
        dispatch: Dispatch,
    ) -> Result<Option<Incoming>> {
        let message = ops.with(key, |intake, _| intake.messages.get_mut(&dispatch)?.pop_front())?;
        match ops.dispatch_handler(dispatch) {
            None => ops.set_dispatch(dispatch, Some(key.id()))?,
            Some(other) if other != key.id() && message.is_none() => {
                let id = dispatch.id;
                return Err(error!(
                    Invalid,
                    "dispatch id {id} has a handler, which gets its messages: use another id"
                ));
            }
            Some(_) => {}
        }
        Ok(message)
    }

    pub(super) fn accept(
        key: Key<Self>,
        ops: &mut impl Ops,
        message: Incoming,
        sink: Sink,
        notify: Notify,
    ) -> Start {
        let Incoming { bytes, header_len, payload, .. } = message;
        let start = match payload {
            Payload::Deferred(token) => ops.accept(token.into(), sink, notify),
            Payload::Inline(held) => {
                ops.release(held);
                ops.accept(Body::Inline(&bytes[header_len..]), sink, notify)
            }
        };
        let _ = ops.with(key, |intake, _| intake.copies.recycle(bytes));
        start
    }
}

impl Handler for Intake {
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {
        let Message { origin, dispatch, header, body, receipt } = message;
        let bytes = self.copies.copy([header, body.inline().unwrap_or_default()]);
        let payload = match body {
            Body::Inline(_) => Payload::Inline(ops.hold(receipt)),
            Body::Deferred(token) => Payload::Deferred(token),
        };
        let incoming = Incoming { origin, bytes, header_len: header.len(), payload };
        self.messages.entry(dispatch).or_default().push_back(incoming);
    }

    fn completed(&mut self, _: &mut dyn Ops, number: u64, outcome: Outcome) {
        self.completions.push((number, outcome));
    }
}
