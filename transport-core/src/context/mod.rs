//! The library's own [`Transport`].

mod cell;
mod lingering;
mod progress_thread;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use cell::{EngineCell, Entered};
pub(crate) use lingering::Lingering;
use progress_thread::ProgressThread;
use rustix::event::epoll;

use crate::driver::Driver;
use crate::engine::Engine;
use crate::tagged::Matcher;
use crate::{
    Atomic, AtomicVector, Body, Buffer, Capabilities, Count, Counter, Dispatch, Endpoint, Handler,
    HandlerId, Held, Job, Layout, Level, Notify, Ops, Outcome, PeerRegion, Poster, Receipt, Region,
    RegionHandle, Remote, Result, Signal, Sink, Source, Start, Stats, Ticket, Traffic, Transport,
    error,
};

/// Long enough for a peer that is computing, but a forgotten one does not hang the exit for good.
const CLOSE_LIMIT: Duration = Duration::from_secs(120);
const CLOSE_LIMIT_IN_PANIC: Duration = Duration::from_secs(1);
/// Advances between two looks at dropped siblings.
const LINGERING_EVERY: u64 = 64;

/// A context on any back end. See [`Transport`], [`Ops`], [`Blocking`](crate::Blocking) and
/// [`Handlers`](crate::Handlers) for what it does.
pub struct Context {
    cell: Arc<EngineCell>,
    thread: Option<ProgressThread>,
    endpoint: Endpoint,
    capabilities: Capabilities,
    timeout: Option<Duration>,
    poster: Poster,
    epoll: Option<OwnedFd>,
    closed: bool,
    job: Job,
}

impl Context {
    pub(crate) fn new(
        job: Job,
        number: u16,
        driver: Box<dyn Driver>,
        capabilities: Capabilities,
    ) -> Self {
        job.0.lingering.context_opened();
        let mut engine = Engine::new(job.clone(), number, driver, capabilities);
        Matcher::install(&mut engine);
        Context {
            endpoint: engine.endpoint(),
            poster: Poster(engine.inbox.clone()),
            cell: EngineCell::new(engine),
            thread: None,
            capabilities,
            timeout: None,
            epoll: None,
            closed: false,
            job,
        }
    }

    #[inline(always)]
    fn engine(&mut self) -> Entered<'_> {
        // SAFETY: until this context closes, only its progress thread has the cell as well.
        unsafe { self.cell.enter(self.thread.is_some()) }
    }

    /// Calls `f` with the operations that a handler gets. With a progress thread, they then take
    /// its lock once between them.
    #[inline]
    pub fn enter<R>(&mut self, f: impl FnOnce(&mut dyn Ops) -> R) -> R {
        f(&mut *self.engine())
    }

    /// Advances up to `rounds` times, stops after a round that did something, and says whether one
    /// did. With a progress thread, the rounds take its lock once between them.
    #[inline]
    pub fn advance_up_to(&mut self, rounds: usize) -> bool {
        let mut engine = self.engine();
        let before = engine.advances;
        let (worked, after) = ((0..rounds).any(|_| engine.advance()), engine.advances);
        drop(engine);
        if before / LINGERING_EVERY != after / LINGERING_EVERY {
            self.job.0.lingering.tend();
        }
        worked
    }

    /// Has every other handler, and posted work, called through this one's
    /// [`surround`](Handler::surround).
    pub fn surround_with(&mut self, layer: HandlerId) {
        self.engine().surrounding = Some(layer);
    }

    /// Waits as [`close`](Transport::close) does, but keeps the handlers and stays open.
    pub fn settle(&mut self) -> Result<()> {
        let timeout = self.timeout;
        self.timeout = timeout.or(Some(CLOSE_LIMIT));
        let mut asked = false;
        let settled = crate::Blocking::wait_for(self, |this| {
            this.engine().has_settled(&mut asked).then_some(())
        });
        self.timeout = timeout;
        settled
    }

    fn shut(&mut self, wait: bool) -> Result<()> {
        self.thread = None;
        let limit = if std::thread::panicking() { CLOSE_LIMIT_IN_PANIC } else { CLOSE_LIMIT };
        let limit = self.timeout.unwrap_or(limit);
        self.closed = true;
        self.engine().begin_close(limit);
        self.job.0.lingering.close(&self.job, &self.cell, wait)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.closed {
            // The engine has traced the error, and there is no one else to tell.
            let _ = self.shut(false);
        }
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on {}", self.endpoint, self.job.info().backend)
    }
}

impl Transport for Context {
    #[inline]
    fn advance(&mut self) -> bool {
        let mut engine = self.engine();
        let (worked, advances) = (engine.advance(), engine.advances);
        drop(engine);
        if advances.is_multiple_of(LINGERING_EVERY) {
            self.job.0.lingering.tend();
        }
        worked
    }

    fn sibling(&self, capabilities: Capabilities) -> Result<Self> {
        self.job.context(capabilities)
    }

    fn poster(&self) -> Poster {
        self.poster.clone()
    }

    fn prepare_sleep(&mut self) -> Option<Duration> {
        if self.job.0.lingering.tend() {
            return Some(Duration::ZERO);
        }
        let naps = self.job.0.lingering.any();
        self.engine().prepare_sleep(naps)
    }

    fn sleep(&mut self, timeout: Option<Duration>) {
        self.engine().sleep(timeout);
    }

    #[inline]
    fn push_sends(&mut self, to: impl FnMut(Endpoint) -> bool) -> bool {
        self.engine().push_sends(to)
    }

    fn patience(&mut self) -> Duration {
        self.engine().patience()
    }

    fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        let epoll = match self.epoll.take() {
            Some(epoll) => epoll,
            None => gather(&self.engine().descriptors()?).map_err(|cause| {
                error!(Unavailable, "cannot make a descriptor to sleep on: {cause}")
            })?,
        };
        Ok((*self.epoll.insert(epoll)).as_fd())
    }

    #[inline]
    fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    fn set_coalescing(&mut self, coalesce: bool) {
        self.engine().set_coalescing(coalesce);
    }

    fn set_progress_thread(&mut self, run: bool) -> Result<()> {
        if run != self.thread.is_some() {
            self.thread =
                run.then(|| ProgressThread::start(self.cell.clone(), self.poster())).transpose()?;
        }
        Ok(())
    }

    fn close(mut self) -> Result<()> {
        self.shut(true)
    }
}

/// One descriptor that is readable when any of these is.
fn gather(descriptors: &[BorrowedFd<'_>]) -> rustix::io::Result<OwnedFd> {
    let all = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    for descriptor in descriptors {
        epoll::add(&all, descriptor, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
    }
    Ok(all)
}

macro_rules! to_engine {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        fn $name(&mut self, $($argument: $type),*) $(-> $result)? {
            Ops::$name(&mut *self.engine(), $($argument),*)
        }
    )*};
}

impl Ops for Context {
    #[inline]
    fn as_ops(&mut self) -> &mut dyn Ops {
        self
    }

    #[inline]
    fn job(&self) -> &Job {
        &self.job
    }

    #[inline]
    fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    #[inline]
    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    to_engine! {
        fn stats() -> Stats;
        fn watch(peer: Endpoint) -> Result<()>;
        fn reserve_handler() -> HandlerId;
        fn borrow_handler(id: HandlerId) -> Result<Box<dyn Handler>>;
        fn return_handler(id: HandlerId, handler: Box<dyn Handler>);
        fn remove_handler(id: HandlerId);
        fn set_dispatch(dispatch: Dispatch, handler: Option<HandlerId>) -> Result<()>;
        fn dispatch_handler(dispatch: Dispatch) -> Option<HandlerId>;
        fn borrow_matcher() -> Option<Box<Matcher>>;
        fn return_matcher(matcher: Box<Matcher>);
        fn keeps_message_from(origin: Endpoint) -> bool;
        fn set_overdraft(allowed: bool);
        fn counter() -> Counter;
        fn count(counter: Counter) -> Count;
        fn free_counter(counter: Counter);
        fn ticket() -> Ticket;
        fn take(ticket: Ticket) -> Option<Outcome>;
        fn abandon(ticket: Ticket);
        fn complete(notify: Notify, outcome: Outcome);
        fn when_ready(peer: Endpoint, traffic: Traffic, notify: Notify) -> Start;
        fn send_immediate(to: Endpoint, dispatch: Dispatch, header: &[u8], payload: &[u8]) -> Result<()>;
        fn send(to: Endpoint, dispatch: Dispatch, header: &[u8], payload: Source, level: Level, notify: Notify) -> Start;
        fn reply(receipt: Receipt<'_>, dispatch: Dispatch, header: &[u8], payload: &[u8]) -> Result<()>;
        fn hold(receipt: Receipt<'_>) -> Held;
        fn release(held: Held);
        fn accept(body: Body<'_>, sink: Sink, notify: Notify) -> Start;
        fn begin_batch();
        fn end_batch();
        fn rput_immediate(to: Remote, data: &[u8]) -> Result<()>;
        fn rput(to: Remote, source: Source, level: Level, notify: Notify) -> Start;
        fn rput_typed(to: Remote, layout: &Layout, start: usize, source: Source, level: Level, notify: Notify) -> Start;
        fn rget(from: Remote, sink: Sink, notify: Notify) -> Start;
        fn rget_typed(from: Remote, layout: &Layout, start: usize, sink: Sink, notify: Notify) -> Start;
        fn try_put(to: Remote, data: &[u8]) -> bool;
        fn try_get(from: Remote, data: &mut [u8]) -> bool;
        fn try_put_typed(to: Remote, layout: &Layout, source: &Source) -> bool;
        fn try_get_typed(from: Remote, layout: &Layout, sink: &mut Sink) -> bool;
        fn try_atomic(at: Remote, atomic: Atomic) -> Option<u64>;
        fn put_signal(to: Remote, source: Source, signal: Signal, level: Level, notify: Notify) -> Start;
        fn atomic(at: Remote, atomic: Atomic, notify: Notify) -> Start;
        fn atomic_vector(at: Remote, vector: AtomicVector<'_>, results: Option<Buffer>, notify: Notify) -> Start;
        fn fence(peer: Endpoint) -> Result<()>;
        fn flush(peer: Endpoint, notify: Notify) -> Start;
        fn flush_all(notify: Notify) -> Start;
        fn attach(peer: Endpoint, region: RegionHandle, notify: Notify) -> Start;
        fn offer(peer: Endpoint, region: &Region) -> Result<()>;
        fn map(peer: Endpoint, region: RegionHandle) -> Option<PeerRegion>;
    }
}
