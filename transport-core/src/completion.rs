//! How operations answer: at once, or later through a [`Notify`].

use crate::{AtomicElement, Buffer, Endpoint, Error, HandlerId, Ops};

/// What starting an operation gives: done, pending, or refused (which includes busy).
pub type Start = Result<Started, Failed>;

/// How an operation ended.
pub type Outcome = Result<Done, Failed>;

/// An operation that was not refused.
#[derive(Debug)]
pub enum Started {
    /// It is already complete. A handler or ticket is *not* told; a counter has counted it.
    Done(Done),
    /// It completes exactly once, inside a later `advance`, to its [`Notify`].
    Pending,
}

/// The result of an operation that succeeded.
#[derive(Debug, Default)]
pub struct Done {
    /// The buffer that the operation owned, unless it was shared.
    pub buffer: Option<Buffer>,
    /// The bits that an atomic fetched, or the length of an accepted payload; otherwise 0.
    pub value: u64,
    /// Who sent a tagged message. It means nothing for other operations.
    pub source: Endpoint,
    /// The tag of a tagged message; otherwise 0.
    pub tag: u64,
}

impl Done {
    /// The result of any operation but a tagged receive.
    #[inline]
    pub fn new(buffer: Option<Buffer>, value: u64) -> Self {
        Done { buffer, value, source: Endpoint::default(), tag: 0 }
    }

    /// The payload that a receive or an accept has put at the start of a plain buffer.
    #[inline]
    pub fn received(&self) -> &[u8] {
        let buffer = self.buffer.as_deref().unwrap_or_default();
        &buffer[..buffer.len().min(self.value as usize)]
    }

    /// The buffer that the operation owned, or an empty one if it had none or shared it.
    #[inline]
    pub fn into_buffer(self) -> Buffer {
        self.buffer.unwrap_or_default()
    }

    /// The old value that an atomic fetched.
    #[inline]
    pub fn fetched<T: AtomicElement>(&self) -> T {
        T::from_word(self.value)
    }
}

/// An operation that was refused or failed. `?` turns it into its [`Error`].
#[derive(Debug)]
pub struct Failed {
    /// The cause.
    pub error: Error,
    /// The buffer that the operation owned, unless it was shared. If a failed peer could still
    /// reach the original, this is a copy, and the original is kept until it cannot.
    pub buffer: Option<Buffer>,
}

impl From<Error> for Failed {
    #[inline]
    fn from(error: Error) -> Self {
        Failed { error, buffer: None }
    }
}

impl From<Failed> for Error {
    #[inline]
    fn from(failed: Failed) -> Self {
        failed.error
    }
}

impl std::fmt::Display for Failed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Failed {}

/// When a send or a put counts as complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Once its buffer may be reused.
    Local,
    /// Once a put is visible at the target, or the target has consumed a message.
    Remote,
}

/// Who is told when a pending operation completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notify {
    /// No one. The buffer is dropped, and an error is reported by the next `flush`.
    None,
    /// A counter, which also counts what is done or refused at once. The buffer is dropped.
    Counter(Counter),
    /// A ticket, which keeps the outcome until it is taken.
    Ticket(Ticket),
    /// [`Handler::completed`](crate::Handler::completed), with a number of the caller's choice.
    Handler(HandlerId, u64),
}

impl Notify {
    /// Has a counter count a layer's operation that was done or refused at once.
    #[inline]
    pub(crate) fn count_if_over(self, ops: &mut (impl Ops + ?Sized), start: &Start) {
        match (self, start) {
            (Notify::Counter(_), Ok(Started::Done(_))) => ops.complete(self, Ok(Done::default())),
            (Notify::Counter(_), Err(failed)) => {
                ops.complete(self, Err(failed.error.clone().into()))
            }
            _ => {}
        }
    }
}

/// Counts completions on one context. Made by [`Ops::counter`](crate::Ops::counter).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter(pub(crate) u64);

/// A counter's reading. "Busy" counts as neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// Operations that succeeded.
    pub successes: u64,
    /// Operations that were refused or failed.
    pub errors: u64,
}

/// Stands for the outcome of one operation. Made by [`Ops::ticket`](crate::Ops::ticket).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub(crate) u64);

impl From<Counter> for Notify {
    #[inline]
    fn from(counter: Counter) -> Self {
        Notify::Counter(counter)
    }
}

impl From<Ticket> for Notify {
    #[inline]
    fn from(ticket: Ticket) -> Self {
        Notify::Ticket(ticket)
    }
}
