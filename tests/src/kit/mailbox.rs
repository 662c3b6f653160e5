//! A handler that keeps what it hears, for a case to look at in a straight line.

use std::collections::VecDeque;

use transport::*;

/// A message, copied out of its handler's call.
#[derive(Debug)]
pub struct Arrival {
    /// Who sent it.
    pub origin: Endpoint,
    /// The id that it was sent to.
    pub dispatch: Dispatch,
    /// Its header.
    pub header: Vec<u8>,
    /// Its payload, if that came inline.
    pub inline: Vec<u8>,
    /// Otherwise the token for its payload.
    pub token: Option<Token>,
    /// Its receipt, if the recorder holds inline messages.
    pub held: Option<Held>,
}

impl Arrival {
    /// Its header as a number.
    pub fn number(&self) -> u64 {
        u64::from_le_bytes(self.header[..].try_into().expect("a header of 8 bytes"))
    }

    /// Starts to move its payload to `sink`.
    pub fn start_accept(self, t: &mut impl Ops, sink: impl Into<Sink>, notify: Notify) -> Start {
        let body = match self.token {
            Some(token) => token.into(),
            None => Body::Inline(&self.inline),
        };
        t.accept(body, sink.into(), notify)
    }

    /// Moves its payload to `sink`.
    pub fn accept(self, t: &mut impl Transport, sink: impl Into<Sink>) -> Outcome {
        t.block_on(|t, notify| self.start_accept(t, sink, notify))
    }

    /// Fetches its payload.
    pub fn payload(self, t: &mut impl Transport) -> Result<Vec<u8>> {
        let len = self.token.as_ref().map_or(self.inline.len(), Token::payload_len);
        Ok(self.accept(t, vec![0; len])?.buffer.expect("a sink comes back").into_vec())
    }
}

/// The state of a [`Mailbox`].
#[derive(Debug, Default)]
pub struct Recorder {
    /// Messages not yet taken.
    pub messages: VecDeque<Arrival>,
    /// Completions not yet taken, each with its number.
    pub completions: VecDeque<(u64, Outcome)>,
    /// Peer events not yet taken.
    pub events: VecDeque<PeerEvent>,
    /// Whether to hold inline messages back.
    pub hold: bool,
}

impl Handler for Recorder {
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {
        let Message { origin, dispatch, header, body, receipt } = message;
        let (inline, token, held) = match body {
            Body::Inline(bytes) => (bytes.to_vec(), None, self.hold.then(|| ops.hold(receipt))),
            Body::Deferred(token) => (Vec::new(), Some(token), None),
        };
        let header = header.to_vec();
        self.messages.push_back(Arrival { origin, dispatch, header, inline, token, held });
    }

    fn completed(&mut self, _: &mut dyn Ops, number: u64, outcome: Outcome) {
        self.completions.push_back((number, outcome));
    }

    fn peer(&mut self, _: &mut dyn Ops, event: &PeerEvent) {
        self.events.push_back(event.clone());
    }
}

/// An installed [`Recorder`].
#[derive(Clone, Copy, Debug)]
pub struct Mailbox(pub Key<Recorder>);

impl Mailbox {
    /// Installs one as the handler of these dispatch ids.
    pub fn open(t: &mut impl Ops, dispatches: &[Dispatch]) -> Result<Self> {
        let key = t.install(Recorder::default());
        dispatches.iter().try_for_each(|&dispatch| t.set_dispatch(dispatch, Some(key.id())))?;
        Ok(Mailbox(key))
    }

    /// Sends a completion here, with `number`.
    pub fn notify(self, number: u64) -> Notify {
        self.0.notify(number)
    }

    /// Looks at its state.
    pub fn peek<R>(self, t: &mut impl Ops, look: impl FnOnce(&mut Recorder) -> R) -> R {
        t.with(self.0, |recorder, _| look(recorder)).expect("the mailbox is installed here")
    }

    /// Waits for the next message.
    pub fn message(self, t: &mut impl Transport) -> Result<Arrival> {
        t.wait_for(|t| self.peek(t, |recorder| recorder.messages.pop_front()))
    }

    /// Waits for the next completion.
    pub fn completion(self, t: &mut impl Transport) -> Result<(u64, Outcome)> {
        t.wait_for(|t| self.peek(t, |recorder| recorder.completions.pop_front()))
    }

    /// Waits for the next peer event.
    pub fn event(self, t: &mut impl Transport) -> Result<PeerEvent> {
        t.wait_for(|t| self.peek(t, |recorder| recorder.events.pop_front()))
    }

    /// Waits for the next peer event, and asserts that it is a departure.
    #[track_caller]
    pub fn departure(self, t: &mut impl Transport) -> Result<Departed> {
        match self.event(t)? {
            PeerEvent::Departed(departed) => Ok(departed),
            event => panic!("expected a departure, not {event:?}"),
        }
    }

    /// Waits for `count` messages, and asserts that they are numbered from 0 in order.
    #[track_caller]
    pub fn expect_numbered(self, t: &mut impl Transport, count: u64) -> Result<()> {
        for number in 0..count {
            assert_eq!(self.message(t)?.number(), number);
        }
        Ok(())
    }

    /// Advances for a moment, and asserts that no message or completion is left.
    #[track_caller]
    pub fn assert_quiet(self, t: &mut impl Transport) {
        super::linger(t);
        let left = self.peek(t, |r| (r.messages.pop_front(), r.completions.pop_front()));
        assert!(matches!(left, (None, None)), "unexpected: {left:?}");
    }
}
