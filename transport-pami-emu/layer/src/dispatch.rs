//! Dispatch ids, and the delivery of messages to their handlers.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use rustc_hash::FxHashMap;
use transport::{
    Body, Dispatch, Endpoint, Error, MAX_IMMEDIATE, Message, Notify, Result, Sink, Start, Started,
    error,
};

use crate::ledger::Account;
use crate::send::Piece;
use crate::{Calls, Event, Hint, Hints, Scope};

/// The highest dispatch id.
pub const MAX_DISPATCH: usize = 4095;

/// A message, as its handler sees it.
#[derive(Clone, Copy, Debug)]
pub struct Incoming<'a> {
    /// Who sent it.
    pub origin: Endpoint,
    /// The whole header.
    pub header: &'a [u8],
    /// The payload if the delivery is immediate. If not, the handler answers with a [`Recv`].
    pub data: Option<&'a [u8]>,
    /// The length of the payload.
    pub len: usize,
}

/// Where a deferred payload goes.
#[derive(Debug)]
pub struct Recv {
    /// Its memory, with a type and a data function if [`Stream`](crate::Stream) made it.
    pub sink: Sink,
    /// Runs once it is there.
    pub done: Event,
}

type Callback = Box<dyn FnMut(&mut Scope<'_>, Incoming<'_>) -> Option<Recv> + Send>;

struct Route {
    hints: Hints,
    /// Missing while it runs.
    handler: Option<Callback>,
}

#[derive(Default)]
pub(crate) struct Dispatches {
    routes: Vec<Option<Route>>,
    /// The beginnings of long headers whose messages are yet to be delivered.
    headers: FxHashMap<(Endpoint, u16), VecDeque<Vec<u8>>>,
}

impl Dispatches {
    #[inline]
    pub(crate) fn hints(&self, id: usize) -> Result<&Hints> {
        let route = self.routes.get(id).and_then(Option::as_ref);
        route.map(|route| &route.hints).ok_or_else(|| unregistered(id))
    }

    /// Forgets every id, and says which were set.
    pub(crate) fn clear(&mut self) -> Vec<u16> {
        (0..).zip(self.routes.drain(..)).filter_map(|(id, route)| route.map(|_| id)).collect()
    }

    pub(crate) fn on_header_piece(&mut self, message: &Message<'_>) {
        let Ok(Piece { dispatch, first }) = bytemuck::try_pod_read_unaligned(message.header) else {
            return;
        };
        let headers = self.headers.entry((message.origin, dispatch)).or_default();
        headers.extend((first != 0).then(Vec::new));
        if let Some((header, piece)) = headers.back_mut().zip(message.body.inline()) {
            header.extend_from_slice(piece);
        }
    }

    /// The header that ends with `tail`, if its beginning has come in pieces.
    #[cold]
    fn long_header(&mut self, origin: Endpoint, id: u16, tail: &[u8]) -> Option<Vec<u8>> {
        let mut header = self.headers.get_mut(&(origin, id))?.pop_front()?;
        header.extend_from_slice(tail);
        Some(header)
    }
}

pub(crate) fn check_id(id: usize) -> Result<()> {
    if id > MAX_DISPATCH {
        return Err(error!(Invalid, "a dispatch id is at most {MAX_DISPATCH}, not {id}"));
    }
    Ok(())
}

#[cold]
fn unregistered(id: usize) -> Error {
    error!(Invalid, "dispatch id {id} is not set on this context: origin and target both set it")
}

impl Scope<'_> {
    /// Sets the handler of a dispatch id, which also allows sends to that id from this context.
    /// Messages that came earlier are delivered by the next `advance`.
    ///
    /// What the handler returns counts only in a deferred delivery, where `None` drops the payload.
    pub fn set_dispatch(
        &mut self,
        id: usize,
        hints: Hints,
        handler: impl FnMut(&mut Scope<'_>, Incoming<'_>) -> Option<Recv> + Send + 'static,
    ) -> Result<()> {
        check_id(id)?;
        hints.check(self.ops.job().info())?;
        self.ops.set_dispatch(Dispatch::new(id as u16), Some(self.state.key.id()))?;
        let routes = &mut self.state.dispatches.routes;
        routes.resize_with(routes.len().max(id + 1), || None);
        routes[id] = Some(Route { hints, handler: Some(Box::new(handler)) });
        Ok(())
    }

    #[inline]
    pub(crate) fn deliver(&mut self, id: u16, message: Message<'_>) {
        let Message { origin, header, body, .. } = message;
        let dispatches = &mut self.state.dispatches;
        let long = (header.len() == MAX_IMMEDIATE)
            .then(|| dispatches.long_header(origin, id, header))
            .flatten();
        let header = long.as_deref().unwrap_or(header);
        let Some(Some(route)) = dispatches.routes.get_mut(usize::from(id)) else { return };
        let Some(mut handler) = route.handler.take() else { return };
        let immediate = header.len() + body.len() <= MAX_IMMEDIATE
            && route.hints.recv_immediate != Hint::Disable;
        let data = body.inline().filter(|_| immediate);

        let incoming = Incoming { origin, header, data, len: body.len() };
        let answer = catch_unwind(AssertUnwindSafe(|| handler(self, incoming)));
        if let Some(Some(route)) = self.state.dispatches.routes.get_mut(usize::from(id)) {
            // It may have set another in its place.
            route.handler.get_or_insert(handler);
        }
        let answer = answer.unwrap_or_else(|panic| resume_unwind(panic));
        if let Some(recv) = answer.filter(|_| !immediate) {
            self.receive(origin, body, recv);
        }
    }

    fn receive(&mut self, origin: Endpoint, body: Body<'_>, Recv { sink, done }: Recv) {
        if body.inline().is_some() {
            // Its callback runs before the handler counts as over, and so before the sender hears.
            let start = self.start_recv(body, sink, Notify::None);
            let outcome = start.map(|started| match started {
                Started::Done(done) => done,
                Started::Pending => unreachable!("an inline payload is copied at once"),
            });
            return done.fire(self, outcome);
        }
        let notify = self.expect(done.into(), Some(Account::From(origin)));
        let start = self.start_recv(body, sink, notify);
        self.ops.forward(start, notify);
    }

    #[inline]
    pub(crate) fn start_recv(&mut self, body: Body<'_>, sink: Sink, notify: Notify) -> Start {
        self.state.paths.pami |= Calls::RECV;
        self.ops.accept(body, sink, notify)
    }
}
