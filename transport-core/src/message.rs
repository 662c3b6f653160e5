//! An active message as its handler sees it.

use std::marker::PhantomData;

use crate::job::Claim;
use crate::{Capabilities, Endpoint, Ops};

/// The most bytes of header and payload together in an immediate send or a reply, of header in
/// any send, and of data in an immediate put. The same on every back end.
pub const MAX_IMMEDIATE: usize = 896;

/// So many short messages are stored without holding their credit.
const UNHELD: usize = 64;

/// Traffic with a flow-control budget of its own, so that a flood of one kind holds up no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    User,
    Tagged,
    Collective,
}

impl Lane {
    pub(crate) const ALL: [Self; 3] = [Self::User, Self::Tagged, Self::Collective];
}

/// Chooses the handler of a message at its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dispatch {
    pub(crate) lane: Lane,
    pub(crate) id: u16,
}

impl Dispatch {
    pub(crate) const TAGGED: Self = Dispatch { lane: Lane::Tagged, id: 0 };
    pub(crate) const COLLECTIVE: Self = Dispatch { lane: Lane::Collective, id: 0 };
    /// For the own messages of a layer that leaves every id to its users, as PAMI does. They keep
    /// their order with those, and share the budget of the collectives.
    pub const LAYER: Self = Dispatch { lane: Lane::Collective, id: 1 };

    /// An application's dispatch id. All are free to use: the library's own lie elsewhere.
    pub const fn new(id: u16) -> Self {
        Dispatch { lane: Lane::User, id }
    }

    /// The number given to [`new`](Self::new), or `None` for one of the library's own.
    pub const fn id(self) -> Option<u16> {
        if matches!(self.lane, Lane::User) { Some(self.id) } else { None }
    }

    /// What a context needs to use this dispatch id in a direction.
    #[inline]
    pub(crate) fn needs(self, direction: Capabilities) -> Capabilities {
        match self.lane {
            Lane::User => Capabilities::MESSAGES | direction,
            Lane::Tagged => Capabilities::TAGGED | direction,
            Lane::Collective => Capabilities::empty(),
        }
    }
}

/// A message that has arrived. Its bytes last as long as the handler's call, at any alignment.
#[derive(Debug)]
pub struct Message<'a> {
    /// Who sent it.
    pub origin: Endpoint,
    /// The id that it was sent to.
    pub dispatch: Dispatch,
    /// The header, always whole.
    pub header: &'a [u8],
    /// The payload, or a token for it.
    pub body: Body<'a>,
    /// The right to answer it, or to hold it back.
    pub receipt: Receipt<'a>,
}

/// A message's payload. One of at most [`MAX_IMMEDIATE`] bytes with its header is always inline.
#[derive(Debug)]
pub enum Body<'a> {
    /// The payload in place.
    Inline(&'a [u8]),
    /// The payload is not here yet, or not in one piece. It waits until the token is [accepted](crate::Ops::accept).
    Deferred(Token),
}

impl Body<'_> {
    /// The payload's length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Body::Inline(bytes) => bytes.len(),
            Body::Deferred(token) => token.len,
        }
    }

    /// Whether there is no payload.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The payload, if it is inline.
    #[inline]
    pub fn inline(&self) -> Option<&[u8]> {
        match self {
            Body::Inline(bytes) => Some(bytes),
            Body::Deferred(_) => None,
        }
    }
}

/// Stands for a payload that waits, and holds the message's credit.
///
/// Accept it at once or later, on the context that received it. Dropping it discards the payload;
/// the send still succeeds.
#[derive(Debug)]
pub struct Token {
    pub(crate) claim: Claim,
    pub(crate) len: usize,
}

impl Token {
    /// The payload's length in bytes.
    pub fn payload_len(&self) -> usize {
        self.len
    }
}

impl From<Token> for Body<'static> {
    fn from(token: Token) -> Self {
        Body::Deferred(token)
    }
}

/// Lets a handler [`reply`](crate::Ops::reply) to its message or [`hold`](crate::Ops::hold) it.
#[derive(Debug)]
pub struct Receipt<'a> {
    /// Whether the sender may be waiting to hear that the message has been consumed.
    pub(crate) is_awaited: bool,
    pub(crate) handled: PhantomData<&'a ()>,
}

impl Receipt<'_> {
    /// For a layer that stores a copy of `len` bytes behind `stored` others. It holds the message,
    /// unless no one can tell: that takes longer than all the rest, and the first few take little room.
    #[inline]
    pub(crate) fn hold_unless_slight(
        self,
        ops: &mut dyn Ops,
        len: usize,
        stored: usize,
    ) -> Option<Held> {
        (self.is_awaited || len > MAX_IMMEDIATE || stored >= UNHELD).then(|| ops.hold(self))
    }
}

/// An inline message that its handler has copied aside and not yet consumed.
///
/// Until this is [released](crate::Ops::release) or dropped, the sender gets neither the
/// message's credit nor its remote completion, so what is stored stays bounded.
#[derive(Debug)]
pub struct Held(pub(crate) Claim);

/// A kind of operation that can be busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Sends to this dispatch id. All of an application's ids share one budget for each peer.
    Messages(Dispatch),
    /// Puts, gets and atomics.
    Rma,
}
