//! What is called when an operation is over.

use std::fmt;

use transport::Outcome;

use crate::Scope;

type Plain = fn(&mut Scope<'_>, [usize; 3], Outcome);
type Closure = Box<dyn FnOnce(&mut Scope<'_>, Outcome) + Send>;

/// A callback that runs at most once, inside `advance`. The default does nothing.
#[derive(Default)]
pub struct Event(Option<Callback>);

enum Callback {
    Plain(Plain, [usize; 3]),
    Closure(Closure),
}

impl Event {
    /// Calls nothing.
    pub const NONE: Event = Event(None);

    /// Calls a closure.
    pub fn new(call: impl FnOnce(&mut Scope<'_>, Outcome) + Send + 'static) -> Self {
        Event(Some(Callback::Closure(Box::new(call))))
    }

    /// Calls a function with three words of the caller's, and allocates nothing.
    #[inline]
    pub fn plain(call: fn(&mut Scope<'_>, [usize; 3], Outcome), words: [usize; 3]) -> Self {
        Event(Some(Callback::Plain(call, words)))
    }

    /// Whether it calls nothing.
    #[inline]
    pub fn is_none(&self) -> bool {
        self.0.is_none()
    }

    /// Runs it now, as an event that wraps it does.
    #[inline]
    pub fn fire(self, scope: &mut Scope<'_>, outcome: Outcome) {
        match self.0 {
            None => {}
            Some(Callback::Plain(call, words)) => call(scope, words, outcome),
            Some(Callback::Closure(call)) => call(scope, outcome),
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_none() { "Event::NONE" } else { "Event" })
    }
}

/// The two completions of a send or a put, which run at the origin and in this order.
#[derive(Debug, Default)]
pub struct Events {
    /// The source may be reused, and comes back in the outcome.
    pub local: Event,
    /// The target has consumed the message, or holds the data.
    pub remote: Event,
}

impl From<Event> for Events {
    #[inline]
    fn from(local: Event) -> Self {
        Events { local, remote: Event::NONE }
    }
}

impl Events {
    #[inline]
    pub(crate) fn level(&self) -> transport::Level {
        if self.remote.is_none() { transport::Level::Local } else { transport::Level::Remote }
    }

    #[inline]
    pub(crate) fn are_none(&self) -> bool {
        self.local.is_none() && self.remote.is_none()
    }
}
