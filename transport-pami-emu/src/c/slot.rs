//! Where contexts live, and how a call or a call from a callback reaches one.

use std::cell::{Cell, UnsafeCell};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};
use transport::{Ops, Outcome, Result, error};

use super::registry::{fresh_number, unknown};
use super::result::{SUCCESS, failure};
use super::{Cookie, EventFunction, Handle};
use crate::{Context, Event, Scope, WorkQueue};

/// Over all clients.
const MOST_CONTEXTS: usize = 1024;
/// Idle rounds after which a polling loop lets others have its core, if they are short of cores
/// and if not.
const YIELD_AFTER: [usize; 2] = [2, 256];

static SLOTS: [Slot; MOST_CONTEXTS] = [const { Slot::new() }; MOST_CONTEXTS];

/// Aligned so that two never share a cache line.
#[repr(align(128))]
pub(super) struct Slot {
    /// 0 while it is vacant.
    handle: AtomicUsize,
    /// The thread that is inside a call on it, or 0. Only that one touches `tenant` and `lent`.
    visitor: AtomicUsize,
    tenant: UnsafeCell<Option<Tenant>>,
    /// What the calls of a running callback work on.
    lent: Cell<Option<NonNull<Scope<'static>>>>,
    /// The program's own lock, which guards nothing here.
    pub(super) advisory: Mutex<()>,
    shared: RwLock<Option<Shared>>,
}

// SAFETY: `visitor` gives one thread at a time the fields that are not `Sync`.
unsafe impl Sync for Slot {}

struct Tenant {
    context: Context,
    idle_rounds: usize,
    yield_after: usize,
}

/// What any thread may use at any time.
#[derive(Clone)]
pub(super) struct Shared {
    pub(super) client: Handle,
    pub(super) work: WorkQueue,
}

/// A thread's stay in a slot.
pub(super) struct Visit(&'static Slot);

impl Drop for Visit {
    #[inline]
    fn drop(&mut self) {
        self.0.visitor.store(0, Ordering::Release);
    }
}

#[inline]
fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

impl Slot {
    const fn new() -> Self {
        Slot {
            handle: AtomicUsize::new(0),
            visitor: AtomicUsize::new(0),
            tenant: UnsafeCell::new(None),
            lent: Cell::new(None),
            advisory: Mutex::new(()),
            shared: RwLock::new(None),
        }
    }

    #[inline]
    pub(super) fn of(handle: Handle) -> Result<&'static Slot> {
        let slot = &SLOTS[handle % MOST_CONTEXTS];
        let is_ours = handle != 0 && slot.handle.load(Ordering::Acquire) == handle;
        if is_ours { Ok(slot) } else { Err(unknown("context", handle)) }
    }

    /// Gives a context a slot, or gives it back if there is none.
    pub(super) fn house(context: Context, client: Handle) -> Result<Handle, Box<Context>> {
        let number = fresh_number() * MOST_CONTEXTS;
        let take = |&index: &usize| {
            let handle = &SLOTS[index].handle;
            handle.compare_exchange(0, number + index, Ordering::AcqRel, Ordering::Relaxed).is_ok()
        };
        let Some(index) = (0..MOST_CONTEXTS).find(take) else { return Err(context.into()) };
        let slot = &SLOTS[index];
        *slot.shared.write() = Some(Shared { client, work: context.work_queue().clone() });
        let yield_after = YIELD_AFTER[usize::from(!context.job().placement().crowded)];
        *slot.wait_turn().tenant() = Some(Tenant { context, idle_rounds: 0, yield_after });
        Ok(number + index)
    }

    /// The contexts of a client.
    pub(super) fn all_of(client: Handle) -> impl Iterator<Item = &'static Slot> {
        let is_its = move |shared: &Shared| shared.client == client;
        SLOTS.iter().filter(move |slot| slot.shared.read().as_ref().is_some_and(is_its))
    }

    pub(super) fn shared(&self) -> Result<Shared> {
        self.shared.read().clone().ok_or_else(destroyed)
    }

    #[inline]
    fn is_ours(&self) -> bool {
        self.visitor.load(Ordering::Relaxed) == this_thread()
    }

    #[inline]
    pub(super) fn try_visit(&'static self) -> Option<Visit> {
        let entered =
            self.visitor.compare_exchange(0, this_thread(), Ordering::Acquire, Ordering::Relaxed);
        entered.ok().map(|_| Visit(self))
    }

    /// PAMI forbids two threads to use a context at once. If they try, they take turns.
    #[inline]
    fn wait_turn(&'static self) -> Visit {
        loop {
            match self.try_visit() {
                Some(visit) => return visit,
                None => std::thread::yield_now(),
            }
        }
    }

    /// Fails inside the context's own callbacks.
    #[inline]
    pub(super) fn visit(&'static self) -> Result<Visit> {
        match self.try_visit() {
            Some(visit) => Ok(visit),
            None if self.is_ours() => {
                Err(error!(Invalid, "a callback cannot advance or destroy its own context"))
            }
            None => Ok(self.wait_turn()),
        }
    }
}

#[cold]
fn destroyed() -> transport::Error {
    error!(Invalid, "the context has been destroyed")
}

impl Visit {
    #[inline]
    fn tenant(&mut self) -> &mut Option<Tenant> {
        // SAFETY: there is one visit at a time, and callbacks use `lent` instead.
        unsafe { &mut *self.0.tenant.get() }
    }

    /// Up to `rounds` rounds, which it counts down. Says whether anything happened.
    #[inline]
    pub(super) fn advance(mut self, rounds: &mut usize) -> Result<bool> {
        let tenant = self.tenant().as_mut().ok_or_else(destroyed)?;
        let now = (*rounds).min(tenant.yield_after - tenant.idle_rounds);
        *rounds -= now;
        let worked = tenant.context.advance_up_to(now);
        tenant.idle_rounds += now;
        if worked || tenant.idle_rounds == tenant.yield_after {
            tenant.idle_rounds = 0;
        }
        if !worked && tenant.idle_rounds == 0 {
            drop(self);
            std::thread::yield_now();
        }
        Ok(worked)
    }

    /// Takes the context, and leaves its handle valid.
    pub(super) fn take(&mut self) -> Result<Context> {
        self.tenant().take().map(|tenant| tenant.context).ok_or_else(destroyed)
    }

    /// Takes the context, and makes the slot vacant.
    pub(super) fn evict(mut self) -> Result<Context> {
        let (context, slot) = (self.take()?, self.0);
        *slot.shared.write() = None;
        if slot.advisory.is_locked() {
            // SAFETY: the lock guards no data, and its holder has destroyed the context.
            unsafe { slot.advisory.force_unlock() };
        }
        slot.handle.store(0, Ordering::Release);
        Ok(context)
    }
}

/// Starts operations on a context, from outside its `advance` or from one of its callbacks.
#[inline]
pub(super) fn enter<R>(handle: Handle, f: impl FnOnce(&mut Scope<'_>) -> Result<R>) -> Result<R> {
    let slot = Slot::of(handle)?;
    if !slot.is_ours() {
        return slot.wait_turn().tenant().as_mut().ok_or_else(destroyed)?.context.scope(f);
    }
    let Some(mut scope) = slot.lent.take() else {
        return Err(error!(Invalid, "a data function cannot use the context that runs it"));
    };
    // SAFETY: `call_back` is further up this stack and has lent it, and we have taken it.
    let result = f(unsafe { scope.as_mut() });
    slot.lent.set(Some(scope));
    result
}

/// Runs a callback of the context that this thread is advancing.
#[inline]
pub(super) fn call_back<R>(handle: Handle, scope: &mut Scope<'_>, call: impl FnOnce() -> R) -> R {
    let slot = &SLOTS[handle % MOST_CONTEXTS];
    slot.lent.set(Some(NonNull::from(scope).cast()));
    let result = call();
    slot.lent.set(None);
    result
}

/// An event that calls a C function, if there is one.
#[inline]
pub(super) fn event(handle: Handle, function: EventFunction, cookie: Cookie) -> Event {
    fn fire(scope: &mut Scope<'_>, [handle, function, cookie]: [usize; 3], outcome: Outcome) {
        let code = outcome.map_or_else(|failed| failure("an operation", failed.error), |_| SUCCESS);
        // SAFETY: the word was made from such a function, which C vouches for.
        let function = unsafe { std::mem::transmute::<usize, EventFunction>(function) };
        let Some(function) = function else { return };
        // SAFETY: as above.
        call_back(handle, scope, || unsafe { function(handle, cookie, code) });
    }
    function.map_or(Event::NONE, |function| Event::plain(fire, [handle, function as usize, cookie]))
}
