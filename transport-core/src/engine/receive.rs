//! Brings active messages to their handlers, or keeps them until there is one.

use std::collections::VecDeque;
use std::marker::PhantomData;

use super::credits::cost;
use super::link::LinkId;
use super::rendezvous::Offered;
use super::send::Envelope;
use super::wire::{Frame, Verdict, flag};
use super::{Engine, Table};
use crate::job::Claim;
use crate::memory::Copies;
use crate::message::Lane;
use crate::{
    Body, Capabilities, Dispatch, Endpoint, Handler, HandlerId, Held, Message, Receipt, Result,
    Token, error,
};

/// What a message's sender gets back once it has been consumed.
#[derive(Clone, Copy)]
pub(super) struct Debt {
    pub(super) link: LinkId,
    pub(super) lane: Lane,
    pub(super) cost: usize,
    /// The sender's operation, if it waits for this.
    pub(super) ack: Option<u64>,
}

/// A message that has left its packet and is not yet consumed.
pub(super) struct Claimed {
    pub(super) debt: Debt,
    pub(super) origin: Endpoint,
    /// The link may be gone by the time it is.
    pub(super) link_serial: u32,
    pub(super) offered: Option<Offered>,
    /// As much of a pushed payload as has come.
    pub(super) arrived: Vec<u8>,
}

struct Kept {
    /// Its place in the order of arrival.
    number: u64,
    origin: Endpoint,
    is_reply: bool,
    header: Vec<u8>,
    body: KeptBody,
}

enum KeptBody {
    Inline(Vec<u8>, Claim),
    Deferred(Token),
}

#[derive(Default)]
struct Route {
    handler: Option<HandlerId>,
    kept: VecDeque<Kept>,
}

/// The message whose handler is running.
struct Current {
    origin: Endpoint,
    is_reply: bool,
    /// What `hold` takes over.
    debt: Option<Debt>,
    claim: Option<Claim>,
}

pub(super) struct Arrivals {
    routes: Vec<Route>,
    /// Dispatch ids that have both a handler and kept messages.
    deliverable: Vec<Dispatch>,
    current: Current,
    handling: bool,
    /// Whether a route may have changed since a run of messages began.
    rerouted: bool,
    pub(super) claims: Table<Claimed>,
    pub(super) copies: Copies,
}

#[inline(always)]
fn route_index(dispatch: Dispatch) -> usize {
    match dispatch.lane {
        Lane::User => 3 + usize::from(dispatch.id),
        library => library as usize - 1 + usize::from(dispatch == Dispatch::LAYER),
    }
}

impl Arrivals {
    pub(super) fn new(seed: u32) -> Self {
        let current =
            Current { origin: Endpoint::new(0, 0), is_reply: false, debt: None, claim: None };
        let (routes, deliverable) = Default::default();
        Arrivals {
            routes,
            deliverable,
            current,
            handling: false,
            rerouted: false,
            claims: Table::new(seed),
            copies: Copies::default(),
        }
    }

    fn route(&mut self, dispatch: Dispatch) -> &mut Route {
        let index = route_index(dispatch);
        if index >= self.routes.len() {
            self.routes.resize_with(index + 1, Route::default);
        }
        &mut self.routes[index]
    }

    #[inline]
    pub(super) fn handler(&self, dispatch: Dispatch) -> Option<HandlerId> {
        self.routes.get(route_index(dispatch))?.handler
    }

    #[inline]
    pub(super) fn has_deliverable(&self) -> bool {
        !self.deliverable.is_empty()
    }

    fn note_if_deliverable(&mut self, dispatch: Dispatch) {
        let route = self.route(dispatch);
        if route.handler.is_some()
            && !route.kept.is_empty()
            && !self.deliverable.contains(&dispatch)
        {
            self.deliverable.push(dispatch);
        }
    }

    pub(super) fn keeps_from(&self, origin: Endpoint) -> bool {
        let users = self.routes.iter().skip(route_index(Dispatch::new(0)));
        users.flat_map(|route| &route.kept).any(|kept| kept.origin == origin)
    }

    fn take_oldest_deliverable(&mut self) -> Option<Dispatch> {
        let first = |dispatch| self.routes[route_index(dispatch)].kept.front().map(|k| k.number);
        let at = (0..self.deliverable.len()).min_by_key(|&at| first(self.deliverable[at]))?;
        Some(self.deliverable.swap_remove(at))
    }

    pub(super) fn forget_routes(&mut self) {
        self.routes.clear();
        self.deliverable.clear();
    }

    pub(super) fn unroute(&mut self, handler: HandlerId) {
        self.rerouted = true;
        for route in &mut self.routes {
            route.handler.take_if(|id| *id == handler);
        }
    }
}

impl Engine {
    pub(super) fn route_to(
        &mut self,
        dispatch: Dispatch,
        handler: Option<HandlerId>,
    ) -> Result<()> {
        if let Some(id) = handler {
            // The tagged layer also serves a context that only sends, and checks its own receives.
            if dispatch.lane == Lane::User {
                self.capabilities.require(dispatch.needs(Capabilities::RECEIVE), self.endpoint)?;
            }
            if !self.handlers.contains(id) {
                return Err(error!(
                    Invalid,
                    "the handler was removed, or belongs to another context"
                ));
            }
        }
        self.arrivals.route(dispatch).handler = handler;
        self.arrivals.rerouted = true;
        self.arrivals.note_if_deliverable(dispatch);
        Ok(())
    }

    /// The handler that a new message can go to without overtaking a kept one.
    #[inline(always)]
    fn route_for(&mut self, dispatch: Dispatch) -> Option<HandlerId> {
        // The handler may need a buffer that came back just ahead of this message.
        self.deliver_completions();
        let route = self.arrivals.routes.get(route_index(dispatch))?;
        route.handler.filter(|_| route.kept.is_empty() && !self.background)
    }

    /// Takes the first message off `frames`, and those behind it that go the same way.
    #[inline(always)]
    pub(super) fn on_messages(
        &mut self,
        link: LinkId,
        origin: Endpoint,
        frames: &mut &[u8],
    ) -> Option<()> {
        let mut frame = Frame::take_message(frames)?;
        let dispatch = Dispatch { lane: frame.head.lane()?, id: frame.head.small };
        let is_reply = frame.head.has(flag::REPLY);
        // Made at each use: a copy of one just written would stall the processor.
        let debt = |frame: &Frame<'_>| Debt {
            link,
            lane: dispatch.lane,
            cost: if is_reply { 0 } else { cost(frame.header.len() + frame.data.len()) },
            ack: frame.words().map(|[op]| op),
        };
        let (route, mut owed) = (self.route_for(dispatch), 0);
        'run: {
            if dispatch.lane == Lane::Tagged && route.is_some() {
                while self
                    .match_at_once(origin, &frame, |engine| owed += engine.consume(debt(&frame)))
                {
                    let Some(next) = frame.take_alike(frames) else { break 'run };
                    frame = next;
                }
            }
            let Some((id, mut handler)) = route.and_then(|id| Some((id, self.handlers.take(id)?)))
            else {
                let envelope = Envelope { dispatch, header: frame.header };
                break 'run self.keep_inline(envelope, origin, is_reply, frame.data, debt(&frame));
            };
            let arrivals = &mut self.arrivals;
            (arrivals.current.origin, arrivals.current.is_reply, arrivals.rerouted) =
                (origin, is_reply, false);
            loop {
                self.stats.messages_received += 1;
                self.arrivals.current.debt = Some(debt(&frame));
                let envelope = Envelope { dispatch, header: frame.header };
                self.show(
                    &mut *handler,
                    origin,
                    envelope,
                    Body::Inline(frame.data),
                    debt(&frame).ack.is_some(),
                );
                if self.arrivals.current.debt.take().is_some() {
                    owed += self.consume(debt(&frame));
                }
                let goes_on = !self.arrivals.rerouted && self.completions.is_empty();
                let Some(next) = goes_on.then(|| frame.take_alike(frames)).flatten() else { break };
                frame = next;
            }
            self.put_back(id, handler);
        }
        self.consume_credit(link, dispatch.lane, owed, false);
        Some(())
    }

    /// Completes the oldest tagged receive with a message if they match, and says whether they did.
    /// The message is `consumed` first.
    #[inline(always)]
    fn match_at_once(
        &mut self,
        origin: Endpoint,
        frame: &Frame<'_>,
        consumed: impl FnOnce(&mut Self),
    ) -> bool {
        let (Some(matcher), Ok(tag)) = (&mut self.matcher, frame.header.try_into()) else {
            return false;
        };
        let envelope =
            crate::Envelope { source: origin, tag: u64::from_le_bytes(tag), len: frame.data.len() };
        let Some((notify, buffer)) = matcher.fill_oldest(envelope, frame.data) else {
            return false;
        };
        self.stats.messages_received += 1;
        consumed(self);
        match self.completions.is_empty() {
            true => self.deliver(notify, move || Ok(envelope.done(buffer))),
            false => self.completions.push(notify, Ok(envelope.done(buffer))),
        }
        true
    }

    /// Tells a sender that waits that its message has been consumed, and returns the credit owed.
    #[inline(always)]
    fn consume(&mut self, debt: Debt) -> usize {
        if let Some(op) = debt.ack {
            self.acknowledge(debt.link, op, Verdict::Done);
        }
        debt.cost
    }

    #[cold]
    fn keep_inline(
        &mut self,
        envelope: Envelope<'_>,
        origin: Endpoint,
        is_reply: bool,
        data: &[u8],
        debt: Debt,
    ) {
        self.stats.messages_received += 1;
        let body = KeptBody::Inline(data.to_vec(), self.claim(debt, None));
        self.keep(envelope, origin, is_reply, body);
    }

    pub(super) fn deliver_token(&mut self, origin: Endpoint, envelope: Envelope<'_>, token: Token) {
        self.stats.messages_received += 1;
        match self.route_for(envelope.dispatch).and_then(|id| Some((id, self.handlers.take(id)?))) {
            Some((id, handler)) => {
                (self.arrivals.current.origin, self.arrivals.current.is_reply) = (origin, false);
                self.hand_over(id, handler, envelope, Body::Deferred(token));
            }
            None => self.keep(envelope, origin, false, KeptBody::Deferred(token)),
        }
    }

    fn hand_over(
        &mut self,
        id: HandlerId,
        mut handler: Box<dyn Handler>,
        envelope: Envelope<'_>,
        body: Body<'_>,
    ) {
        self.show(&mut *handler, self.arrivals.current.origin, envelope, body, true);
        self.put_back(id, handler);
    }

    #[inline(always)]
    fn show(
        &mut self,
        handler: &mut dyn Handler,
        origin: Endpoint,
        envelope: Envelope<'_>,
        body: Body<'_>,
        is_awaited: bool,
    ) {
        let Envelope { dispatch, header } = envelope;
        self.arrivals.handling = true;
        self.lend(move |ops| {
            handler.message(
                ops,
                Message {
                    origin,
                    dispatch,
                    header,
                    body,
                    receipt: Receipt { is_awaited, handled: PhantomData },
                },
            )
        });
        self.arrivals.handling = false;
    }

    #[cold]
    fn keep(&mut self, envelope: Envelope<'_>, origin: Endpoint, is_reply: bool, body: KeptBody) {
        // Dropping it refuses it.
        if self.closing.is_none() {
            let (number, header) = (self.stats.messages_received, envelope.header.to_vec());
            let kept = Kept { number, origin, is_reply, header, body };
            self.arrivals.route(envelope.dispatch).kept.push_back(kept);
            self.arrivals.note_if_deliverable(envelope.dispatch);
        }
    }

    /// Delivers in the order of arrival, across dispatch ids too.
    #[cold]
    pub(super) fn deliver_kept(&mut self) {
        let mut put_off = Vec::new();
        while let Some(dispatch) = self.arrivals.take_oldest_deliverable() {
            self.deliver_completions();
            let Some(id) = self.arrivals.handler(dispatch) else { continue };
            let Some(handler) = self.handlers.take(id) else {
                put_off.push(dispatch);
                continue;
            };
            let Some(kept) = self.arrivals.route(dispatch).kept.pop_front() else {
                self.handlers.put(id, handler);
                continue;
            };
            let envelope = Envelope { dispatch, header: &kept.header };
            let current = &mut self.arrivals.current;
            (current.origin, current.is_reply, self.worked) = (kept.origin, kept.is_reply, true);
            match kept.body {
                KeptBody::Deferred(token) => self.hand_over(id, handler, envelope, token.into()),
                KeptBody::Inline(data, claim) => {
                    current.claim = Some(claim);
                    self.hand_over(id, handler, envelope, Body::Inline(&data));
                    if let Some(claim) = self.arrivals.current.claim.take() {
                        self.release_held(Held(claim));
                    }
                }
            }
            self.arrivals.note_if_deliverable(dispatch);
        }
        put_off.into_iter().for_each(|dispatch| self.arrivals.note_if_deliverable(dispatch));
    }

    /// Where a reply to the message being handled goes.
    #[inline]
    pub(super) fn reply_address(&self) -> Result<Endpoint> {
        match self.arrivals.current {
            _ if !self.arrivals.handling => {
                Err(error!(Invalid, "the receipt belongs to another context"))
            }
            Current { is_reply: true, .. } => {
                Err(error!(Invalid, "a reply cannot be replied to: use `send_immediate`"))
            }
            Current { origin, .. } => Ok(origin),
        }
    }

    pub(super) fn hold_current(&mut self) -> Held {
        let Current { debt, claim, .. } = &mut self.arrivals.current;
        let claim = claim.take();
        Held(debt.take().map(|debt| self.claim(debt, None)).or(claim).unwrap_or_else(Claim::none))
    }

    pub(super) fn release_held(&mut self, held: Held) {
        if let Some(id) = held.0.redeem(&self.inbox) {
            self.drop_claim(id);
        }
    }

    pub(super) fn claim(&mut self, debt: Debt, offered: Option<Offered>) -> Claim {
        self.hold_credit(debt.link, debt.lane, debt.cost);
        let (origin, link_serial) = (self.links[debt.link].endpoint, self.links[debt.link].serial);
        Claim::new(
            self.arrivals.claims.insert(Claimed {
                debt,
                origin,
                link_serial,
                offered,
                arrived: Vec::new(),
            }),
            &self.inbox,
        )
    }

    /// Consumes a claimed message without taking any payload that waits for it.
    pub(super) fn drop_claim(&mut self, id: u64) {
        let Some(Claimed { debt, link_serial, offered, .. }) = self.arrivals.claims.remove(id)
        else {
            return;
        };
        if !self.links.is_same(debt.link, link_serial) {
            return;
        }
        let closing = self.closing.is_some().then_some(Verdict::Closing);
        self.repay(debt, true, closing.unwrap_or(Verdict::Done));
        let verdict = closing.unwrap_or(Verdict::Declined);
        match offered {
            Some(offered) if offered.is_pushed() => {
                self.decline_pushed(debt.link, id, offered, verdict)
            }
            Some(offered) => self.decline(debt.link, offered, verdict),
            None => {}
        }
    }

    #[inline(always)]
    pub(super) fn repay(&mut self, debt: Debt, held: bool, verdict: Verdict) {
        self.consume_credit(debt.link, debt.lane, debt.cost, held);
        if let Some(op) = debt.ack {
            self.acknowledge(debt.link, op, verdict);
        }
    }
}
