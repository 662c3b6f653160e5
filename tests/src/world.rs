//! What a case knows of the other ranks, by a side channel that does not use the library.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use bytemuck::Pod;
use transport::*;

use crate::kit::Memory;
use crate::runner::{Crew, Seat, line};
use crate::{Backend, Case, Checked, Needs};

/// Makes the transport under test from a job's first context. `Ok` tests the context itself.
pub type Open<T> = fn(Context) -> Result<T>;

const ROLE_VARIABLE: &str = "TRANSPORT_TEST_ROLE";

/// One rank's view of a running case.
///
/// Every rank must make the calls that are marked *collective*, in the same order. A rank that
/// has [died](Self::die) is not waited for.
pub struct World<T> {
    seat: Arc<Seat>,
    size: u32,
    backend: Backend,
    open: Open<T>,
    test: String,
    guests: bool,
    deadline: Duration,
}

impl<T> World<T> {
    /// This process's rank.
    pub fn rank(&self) -> u32 {
        self.seat.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The first context of the next rank round the ring.
    pub fn next(&self) -> Endpoint {
        ((self.rank() + 1) % self.size).into()
    }

    /// The first context of the rank whose next one this is.
    pub fn previous(&self) -> Endpoint {
        ((self.rank() + self.size - 1) % self.size).into()
    }

    /// Whom this rank sends to and hears from: first itself, then its neighbours.
    pub fn routes(&self) -> [(Endpoint, Endpoint); 2] {
        [(self.rank().into(), self.rank().into()), (self.next(), self.previous())]
    }

    /// Waits for the other ranks without advancing, like a rank that computes. Collective.
    pub fn stall(&self) {
        self.seat.gather(self.size, &[]);
    }

    /// Enters a barrier without waiting in it. Collective.
    pub fn arrive(&self) -> Meeting<'_> {
        self.contribute(&[])
    }

    fn contribute(&self, part: &[u8]) -> Meeting<'_> {
        self.seat.say(line::GATHER, part);
        Meeting { seat: &self.seat, size: self.size as usize, parts: Vec::new() }
    }

    /// Has this process killed, as SIGKILL does it. The case needs [`Needs::SURVIVAL`].
    pub fn die(&self) -> ! {
        self.seat.say(line::ENDING, &[]);
        Seat::kill()
    }

    /// Like [`die`](Self::die), but in the middle of whatever this rank does after `delay`.
    pub fn die_after(&self, delay: Duration) {
        self.seat.say(line::ENDING, &[]);
        thread::spawn(move || {
            thread::sleep(delay);
            Seat::kill()
        });
    }

    /// Whether the back end turns packets away at random, so that a send may need an `advance`.
    pub fn refuses_at_random(&self) -> bool {
        self.backend.name.contains("+strict")
    }

    /// The role that this process was given, if it runs the case as a [visitor](Self::visit).
    pub fn role(&self) -> Option<String> {
        env::var(ROLE_VARIABLE).ok()
    }
}

impl<T: Transport> World<T> {
    pub(crate) fn run(
        seat: Arc<Seat>,
        test: &str,
        backend: &Backend,
        open: Open<T>,
        case: &Case<T>,
    ) -> Checked {
        let mut world = World {
            seat,
            size: case.ranks,
            backend: backend.clone(),
            open,
            test: test.into(),
            guests: case.needs.contains(Needs::GUESTS),
            deadline: backend.deadline(case),
        };
        if world.role().is_some() {
            world.size = 1;
        }
        // After a failure, closing could only wait for peers that wait for this rank.
        let mut context = ManuallyDrop::new(world.open()?);
        (case.run)(&mut context, &world)?;
        world.barrier(&mut context)?;
        Ok(ManuallyDrop::into_inner(context).close()?)
    }

    /// Starts another job of the same ranks, for a case that must own its context. Collective.
    pub fn open(&self) -> Checked<T> {
        self.open_with(|options| options)
    }

    /// Like [`open`](Self::open), with changed options.
    pub fn open_with(&self, change: impl FnOnce(Options) -> Options) -> Checked<T> {
        let options = change(self.options());
        if self.backend.launcher.is_some() {
            return self.adopt(options.init()?);
        }
        let all_gather = |part: &[u8]| Ok(self.seat.gather(self.size, part));
        self.adopt(options.all_gather(self.rank(), self.size, all_gather).init()?)
    }

    /// Starts a job of this process alone.
    pub fn open_alone(&self) -> Checked<T> {
        self.adopt(self.options().alone().init()?)
    }

    fn options(&self) -> Options {
        let options = Options::new().backend(&self.backend.name).interface("lo");
        self.backend.scalable.into_iter().fold(options.guests(self.guests), Options::scalable)
    }

    fn adopt(&self, context: Context) -> Checked<T> {
        let mut context = (self.open)(context)?;
        // A wait fails before the case does, so that the report says which one it was.
        context.set_timeout(Some(self.deadline / 3));
        Ok(context)
    }

    /// Runs this case in a new process, which is a job of one and has a [`role`](Self::role), and
    /// advances until it has ended.
    pub fn visit(&self, t: &mut T, role: &str) -> Checked {
        let backend = self.backend.clone().env(ROLE_VARIABLE, role);
        let (test, deadline) = (self.test.clone(), self.deadline);
        let visitor = thread::spawn(move || {
            let mut crew = Crew::launch(&backend, 1, true)?;
            crew.run(&test, deadline).and_then(|_| crew.dismiss())
        });
        t.wait_for(|_| visitor.is_finished().then_some(()))?;
        if let Err(failed) = visitor.join().expect("the runner does not panic") {
            panic!("the visitor {role:?}: {}", failed.message().unwrap_or_default());
        }
        Ok(())
    }

    /// Advances until every rank has come here. Collective.
    #[track_caller]
    pub fn barrier(&self, t: &mut T) -> Checked {
        self.gather_bytes(t, &[]).map(drop)
    }

    /// Every rank's bytes, in the order of the ranks. Advances meanwhile. Collective.
    #[track_caller]
    pub fn gather_bytes(&self, t: &mut T, part: &[u8]) -> Checked<Vec<Vec<u8>>> {
        let mut meeting = self.contribute(part);
        self.seat.wake_on_news(Some(t.poster()));
        let met = t.wait_for(|_| meeting.is_complete().then_some(()));
        self.seat.wake_on_news(None);
        met?;
        Ok(meeting.parts)
    }

    /// Every living rank's value, in the order of the ranks. Advances meanwhile. Collective.
    #[track_caller]
    pub fn gather<V: Pod>(&self, t: &mut T, value: V) -> Checked<Vec<V>> {
        Ok(bytemuck::pod_collect_to_vec(
            &self.gather_bytes(t, bytemuck::bytes_of(&value))?.concat(),
        ))
    }

    /// The value that `root` gave. Advances meanwhile. Collective.
    #[track_caller]
    pub fn broadcast<V: Pod>(&self, t: &mut T, root: u32, value: V) -> Checked<V> {
        Ok(self.gather(t, value)?[root as usize])
    }

    /// Sends a message round the ring, so that neighbours are connected. Collective.
    pub fn greet(&self, t: &mut T) -> Checked {
        const GREETING: Dispatch = Dispatch::new(u16::MAX - 1);
        let heard = Arc::new(AtomicBool::new(false));
        let flag = heard.clone();
        let handler = t.on_message(GREETING, move |_, _| flag.store(true, Ordering::Relaxed))?;
        t.send_wait(self.next(), GREETING, &[], Vec::new(), Level::Remote)?;
        t.wait_for(|_| heard.load(Ordering::Relaxed).then_some(()))?;
        t.remove_handler(handler);
        self.barrier(t)
    }

    /// Exposes a copy of `bytes` for reading and writing, and [shares](Self::share) it.
    #[track_caller]
    pub fn expose(&self, t: &mut T, memory: Memory, bytes: &[u8]) -> Checked<Exposed> {
        self.share(t, t.job().expose(memory.holding(t, bytes)?, Access::READ_WRITE)?)
    }

    /// Tells every rank the handle of each one's region. Collective.
    #[track_caller]
    pub fn share(&self, t: &mut T, region: Region) -> Checked<Exposed> {
        let handles = self.gather_bytes(t, &region.handle().to_bytes())?;
        let handles = handles.iter().map(|bytes| RegionHandle::from_bytes(bytes));
        Ok(Exposed { region, handles: handles.collect::<Result<_>>()? })
    }
}

/// A barrier that this rank has entered.
pub struct Meeting<'a> {
    seat: &'a Seat,
    size: usize,
    parts: Vec<Vec<u8>>,
}

impl Meeting<'_> {
    /// Whether every rank has entered it. Ask until it has, before the next collective call.
    pub fn is_complete(&mut self) -> bool {
        while self.parts.len() < self.size
            && let Some((_, part)) = self.seat.try_hear()
        {
            self.parts.push(part);
        }
        self.parts.len() == self.size
    }
}

/// A region on every rank.
#[derive(Debug)]
pub struct Exposed {
    /// This rank's.
    pub region: Region,
    handles: Vec<RegionHandle>,
}

impl Exposed {
    /// A place in the region of the rank that `endpoint` belongs to.
    pub fn at(&self, endpoint: impl Into<Endpoint>, offset: usize) -> Remote {
        let endpoint = endpoint.into();
        self.handles[endpoint.rank() as usize].at(endpoint, offset)
    }
}
