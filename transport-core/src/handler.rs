//! State that a context calls back.

use std::any::Any;
use std::marker::PhantomData;

use crate::{Dispatch, Endpoint, Error, Message, Notify, Ops, Outcome, Process, Result, error};

/// State that is installed in a context and called from its `advance`.
///
/// Each call may start any operation through `ops`. If it panics, `advance` finishes its round
/// and then passes the panic on; the context stays usable.
#[allow(unused_variables)]
pub trait Handler: Any + Send {
    /// A message has arrived for a dispatch id that is set to this handler.
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {}

    /// An operation that was started with [`Key::notify`] and this number has completed.
    fn completed(&mut self, ops: &mut dyn Ops, number: u64, outcome: Outcome) {}

    /// A peer has come or gone. Every installed handler hears of it.
    fn peer(&mut self, ops: &mut dyn Ops, event: &PeerEvent) {}

    /// The progress thread has got something done, so a layer may start what waited for that. It
    /// must run none of its user's code. Only the handler given to
    /// [`Context::surround_with`](crate::Context::surround_with) is told.
    fn tend(&mut self, ops: &mut dyn Ops) {}

    /// The context is about to close, and this is the last chance to start operations. Only the
    /// handler given to [`Context::surround_with`](crate::Context::surround_with) is told.
    fn closing(&mut self, ops: &mut dyn Ops) {}

    /// Runs other user code, once, on operations of this layer's choice. Only the handler given
    /// to [`Context::surround_with`](crate::Context::surround_with) is asked.
    fn surround(&mut self, ops: &mut dyn Ops, user_code: &mut dyn FnMut(&mut dyn Ops)) {
        user_code(ops);
    }
}

/// A change among the peers.
#[derive(Clone, Debug)]
pub enum PeerEvent {
    /// A guest has come, by `listen` or `connect`.
    Arrived(Process),
    /// A peer that this process has talked to, or [watches](Ops::watch), has gone. All that had
    /// arrived from it has been delivered.
    Departed(Departed),
}

/// A process or a context that has gone.
#[derive(Clone, Debug)]
pub struct Departed {
    /// The process.
    pub process: Process,
    /// The one context that closed, or `None` if the whole process has gone.
    pub context: Option<u16>,
    /// Whether it went of its own accord, rather than dying or being cut off.
    pub orderly: bool,
    /// The error that operations to it fail with.
    pub error: Error,
}

impl Departed {
    /// Whether `endpoint` went with it.
    pub fn includes(&self, endpoint: Endpoint) -> bool {
        self.process == endpoint.process() && self.context.is_none_or(|c| c == endpoint.context())
    }
}

/// Names an installed handler within its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandlerId(pub(crate) u64);

/// Names an installed handler and remembers its type.
#[derive(Debug)]
pub struct Key<H>(HandlerId, PhantomData<fn() -> H>);

impl<H> Clone for Key<H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for Key<H> {}

impl<H> Key<H> {
    /// Gives an id a type, which is checked at each use.
    #[inline]
    pub fn from_id(id: HandlerId) -> Self {
        Key(id, PhantomData)
    }

    /// The handler's id.
    #[inline]
    pub fn id(self) -> HandlerId {
        self.0
    }

    /// Sends an operation's completion to this handler, with `number`.
    #[inline]
    pub fn notify(self, number: u64) -> Notify {
        Notify::Handler(self.0, number)
    }
}

struct OnMessage<F>(F);

impl<F: FnMut(&mut dyn Ops, Message<'_>) + Send + 'static> Handler for OnMessage<F> {
    #[inline]
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {
        (self.0)(ops, message);
    }
}

/// Typed access to handlers, on any context and inside any handler.
pub trait Handlers: Ops {
    /// Installs a handler.
    fn install<H: Handler>(&mut self, handler: H) -> Key<H> {
        self.install_with(|_| handler)
    }

    /// Installs a handler that needs its own key.
    fn install_with<H: Handler>(&mut self, make: impl FnOnce(Key<H>) -> H) -> Key<H> {
        let key = Key::from_id(self.reserve_handler());
        self.return_handler(key.0, Box::new(make(key)));
        key
    }

    /// Installs a closure as the handler of a dispatch id.
    fn on_message(
        &mut self,
        dispatch: Dispatch,
        handle: impl FnMut(&mut dyn Ops, Message<'_>) + Send + 'static,
    ) -> Result<HandlerId> {
        let id = self.install(OnMessage(handle)).0;
        self.set_dispatch(dispatch, Some(id)).inspect_err(|_| self.remove_handler(id))?;
        Ok(id)
    }

    /// Calls `f` with a handler's state and the right to start operations.
    ///
    /// Fails if the handler is running, has been removed or belongs to another context.
    #[inline(always)]
    fn with<H: Handler, R>(
        &mut self,
        key: Key<H>,
        f: impl FnOnce(&mut H, &mut dyn Ops) -> R,
    ) -> Result<R> {
        let handler = Some(self.borrow_handler(key.0)?);
        let mut loan = Loan { ops: self, id: key.0, handler };
        let state = loan.handler.as_deref_mut().and_then(|h| (h as &mut dyn Any).downcast_mut());
        let result = f(state.ok_or_else(wrong_type::<H>)?, loan.ops.as_ops());
        // The drop is left to errors and panics, since it is not inlined.
        loan.end();
        std::mem::forget(loan);
        Ok(result)
    }

    /// Removes a handler and gives its state back. Later completions to it are dropped, and later
    /// messages to its dispatch ids are kept.
    fn uninstall<H: Handler>(&mut self, key: Key<H>) -> Result<H> {
        self.with(key, |_, _| ())?;
        let handler: Box<dyn Any> = self.borrow_handler(key.0)?;
        self.remove_handler(key.0);
        handler.downcast().map(|handler| *handler).map_err(|_| wrong_type::<H>())
    }
}

impl<T: Ops + ?Sized> Handlers for T {}

#[cold]
fn wrong_type<H>() -> Error {
    error!(Invalid, "the key does not name a {} in this context", std::any::type_name::<H>())
}

/// Puts a borrowed handler back, even after a panic.
struct Loan<'a, T: Ops + ?Sized> {
    ops: &'a mut T,
    id: HandlerId,
    handler: Option<Box<dyn Handler>>,
}

impl<T: Ops + ?Sized> Drop for Loan<'_, T> {
    fn drop(&mut self) {
        self.end();
    }
}

impl<T: Ops + ?Sized> Loan<'_, T> {
    #[inline(always)]
    fn end(&mut self) {
        if let Some(handler) = self.handler.take() {
            self.ops.return_handler(self.id, handler);
        }
    }
}
