//! What each rank does: join a job, run the cases, and tell what it measured.

mod cases;
mod contenders;
mod lane;
mod stopwatch;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::resume_unwind;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};
use transport::{Capabilities, Error, ErrorKind, Options, Result, Transport, error};

use cases::Session;
pub(crate) use lane::{Alarm, Lane};

use crate::pami;
use crate::plan::{Column, Plan};
use crate::results::{Wiring, push_new};

/// How many threads' places a result lists.
const MOST_PLACES: usize = 256;

/// What ranks tell whoever keeps the results. Only failures come from any rank but one.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    Opened {
        wiring: Wiring,
        hosts: Vec<String>,
        pinning: Vec<String>,
        crowded: bool,
    },
    /// The case with this index in the plan has begun. The next two are about it.
    Started(usize),
    Measured(Measurement),
    Skipped(String),
    Failed {
        message: String,
        cause: Cause,
    },
}

/// What kind of failure a rank has met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cause {
    WrongData,
    /// Another rank failed first.
    Peer,
    /// The back end cannot do what is asked, here.
    Unsuited,
    /// The supervisor saw ranks exit with an error.
    Exit,
    /// It saw one end by a signal.
    Killed,
    Other,
}

impl Event {
    pub(crate) fn failed(error: &Error) -> Self {
        let cause = match error.kind() {
            ErrorKind::Mismatch => Cause::WrongData,
            ErrorKind::PeerFailed { .. } => Cause::Peer,
            ErrorKind::Unavailable | ErrorKind::Unsupported => Cause::Unsuited,
            _ => Cause::Other,
        };
        Event::Failed { message: error.to_string(), cause }
    }
}

/// One round of one case.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Measurement {
    /// The time of one operation, in each batch.
    pub usec: Vec<f64>,
    pub baseline_usec: Vec<f64>,
    pub no_baseline: Option<String>,
    pub p99_usec: f64,
    pub iterations: u64,
    /// How many pairs, channels and directions ran at once.
    pub flows: usize,
    pub api: String,
    pub protocol: String,
    pub emulated: bool,
    pub paths: String,
}

pub(crate) type Events<'a> = &'a (dyn Fn(Event) + Sync);

/// One start of one back end.
pub(crate) struct Turn<'a> {
    pub plan: &'a Plan,
    pub column: &'a Column,
    pub rounds: u32,
    /// The rank that tells what was measured.
    pub reporter: u32,
    /// Whether an outside launcher started the ranks, and so may have pinned them.
    pub launched: bool,
    pub events: Events<'a>,
}

impl Turn<'_> {
    /// Joins the job that `options` meet in and runs the plan. Errors go to `events` too.
    pub(crate) fn run<G>(&self, options: Options<G>) -> Result<()>
    where
        G: FnMut(&[u8]) -> Result<Vec<Vec<u8>>>,
    {
        let mut options = self.plan.options(self.column, options);
        if self.plan.settings.scalable {
            self.reported(self.column.require_scalable())?;
            options = options.scalable(self.plan.settings.channels);
        }
        let first = self.reported(options.init())?;
        match self.column.backend == pami::NAME {
            true => self.run_on(self.reported(pami::Context::over(first))?),
            false => self.run_on(first),
        }
    }

    fn reported<V>(&self, outcome: Result<V>) -> Result<V> {
        outcome.inspect_err(|error| (self.events)(Event::failed(error)))
    }

    fn run_on<T: Transport>(&self, first: T) -> Result<()> {
        let settings = &self.plan.settings;
        let placement = first.job().placement().clone();
        let siblings = (1..settings.channels).map(|_| first.sibling(Capabilities::empty()));
        let mut contexts = self.reported(siblings.collect::<Result<Vec<_>>>())?;
        contexts.insert(0, first);
        let groups: Vec<Vec<T>> = match settings.threads {
            true => contexts.into_iter().map(|context| vec![context]).collect(),
            false => vec![contexts],
        };

        let host = placement.hosts[placement.rank as usize];
        let on_host = |ranks: &[u32]| ranks.iter().filter(|&&other| other == host).count();
        let threads = groups.len();
        let first_thread = on_host(&placement.hosts[..placement.rank as usize]) * threads;
        let cpus = self.reported(transport::launch::cpus_to_pin())?;
        let has_room = on_host(&placement.hosts) * threads <= cpus.len();
        // Too few CPUs from a launcher are this rank's own share, and not the host's.
        let pins = has_room || !self.launched;
        let crowded = placement.crowded || if pins { !has_room } else { threads > cpus.len() };
        let run_lane = |number: usize, contexts| {
            if pins {
                self.reported(pin(cpus[(first_thread + number) % cpus.len()]))?;
            }
            let lane = self.reported(Lane::new(contexts, settings, crowded))?;
            Session::run(lane, self)
        };
        // The calling thread stays unpinned, and so do the threads that a later job starts from it.
        std::thread::scope(|scope| {
            let spawn = |(number, group)| scope.spawn(move || run_lane(number, group));
            let lanes: Vec<_> = groups.into_iter().enumerate().map(spawn).collect();
            lanes
                .into_iter()
                .try_for_each(|lane| lane.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    }
}

fn pin(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only)
        .map_err(|cause| error!(Unavailable, "cannot pin to CPU {cpu}: {cause}"))
}

/// The CPUs that this thread may use, such as `0-3,8`.
fn allowed_cpus() -> String {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    let spans = cpus.chunk_by(|a, b| a + 1 == *b).map(|span| match span {
        [first, .., last] => format!("{first}-{last}"),
        _ => span[0].to_string(),
    });
    spans.collect::<Vec<_>>().join(",")
}

/// Checks that all lanes have the same plan, and finds out where they run.
fn introduce<T: Transport>(lane: &mut Lane<T>, plan: &Plan) -> Result<Event> {
    let mut digest = DefaultHasher::new();
    plan.summary().hash(&mut digest);
    let (context, digest) = (&lane.contexts[0], digest.finish());
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let place = format!("{} on {host} CPU {}", context.endpoint(), allowed_cpus());
    let mut wiring = Wiring::of(context.job().info(), context.size());
    if pami::is_pami(context) {
        wiring.backend = pami::NAME.into();
    }
    let opened = lane.combine((digest, host, place, lane.is_crowded()), |all| {
        let (mut hosts, mut pinning) = (Vec::new(), Vec::new());
        all.iter().for_each(|lane| push_new(&mut hosts, lane.1.clone()));
        pinning.extend(all.iter().take(MOST_PLACES).map(|lane| lane.2.clone()));
        pinning.extend(all.get(MOST_PLACES).map(|_| format!("{} more", all.len() - MOST_PLACES)));
        let crowded = all.iter().any(|lane| lane.3);
        let agreed = all.iter().all(|lane| lane.0 == digest);
        agreed.then_some(Event::Opened { wiring, hosts, pinning, crowded })
    })?;
    opened.ok_or_else(Plan::differs)
}
