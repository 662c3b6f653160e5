//! Starts ranks on this host and stays with them until the last has gone.

mod interrupts;
mod rank;
mod relay;
mod report;
mod supervisor;

use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use transport_core::{Result, error};

pub use report::{RankReport, Report, Stop};

use crate::{cannot, host};

/// A job of several processes on this host.
///
/// Each rank finds its number in `TRANSPORT_RANK` and the job's size in `TRANSPORT_SIZE`. The
/// ranks and their children never outlive [`run`](Self::run), even if this process is killed.
///
/// ```
/// let report = transport_launch::Launch::new("sh", 2)
///     .args(["-c", "echo $TRANSPORT_RANK"])
///     .capture(true)
///     .run()?;
/// assert!(report.success(), "{report}");
/// assert_eq!(report.ranks[1].stdout, "1\n");
/// # Ok::<(), transport_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing starts until `run`"]
pub struct Launch {
    program: OsString,
    ranks: u32,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    pin: bool,
    deadline: Option<Duration>,
    capture: bool,
    keep_going: bool,
    catch_interrupts: bool,
    let_orphans_tidy: bool,
}

impl Launch {
    /// A job that runs `program` as each of `ranks` ranks.
    pub fn new(program: impl Into<OsString>, ranks: u32) -> Self {
        Launch { program: program.into(), ranks, ..Launch::default() }
    }

    /// Adds arguments for every rank.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable for every rank.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Pins each rank to the next of [`cpus_to_pin`], going round again if they run out.
    pub fn pin(self, pin: bool) -> Self {
        Launch { pin, ..self }
    }

    /// Ends the job if it has not finished in this time.
    pub fn deadline(self, deadline: Duration) -> Self {
        Launch { deadline: Some(deadline), ..self }
    }

    /// Keeps the ranks' output for the [`Report`], and gives them no input. Otherwise they share
    /// this process's output, their error output in whole lines, and rank 0 gets its input.
    pub fn capture(self, capture: bool) -> Self {
        Launch { capture, ..self }
    }

    /// Lets the other ranks go on when one fails. Otherwise they are ended.
    pub fn keep_going(self, keep_going: bool) -> Self {
        Launch { keep_going, ..self }
    }

    /// Handles SIGINT and SIGTERM while the job runs: passes them on and returns a [`Report`].
    pub fn catch_interrupts(self, catch_interrupts: bool) -> Self {
        Launch { catch_interrupts, ..self }
    }

    /// If this process dies, sends each rank SIGTERM in place of killing it and its children. For
    /// a program that has its own processes and files to remove, such as `mpirun`.
    pub fn let_orphans_tidy(self, let_orphans_tidy: bool) -> Self {
        Launch { let_orphans_tidy, ..self }
    }

    /// Runs the job to its end.
    ///
    /// # Errors
    /// If the ranks cannot be started. How they fared is in the [`Report`].
    pub fn run(&self) -> Result<Report> {
        if self.ranks == 0 {
            return Err(error!(Invalid, "a job needs at least one rank"));
        }
        make_room_for(self.ranks);
        let interrupts = self.catch_interrupts.then(interrupts::Interrupts::catch).transpose()?;
        let mut cpus = if self.pin { cpus_to_pin()? } else { Vec::new() }.into_iter().cycle();
        let ranks = (0..self.ranks).map(|number| rank::Rank::start(self, number, cpus.next()));
        let mut ranks: Vec<_> = ranks.collect::<Result<_>>()?;
        let errors = ranks.iter_mut().filter_map(|rank| rank.errors.take()).collect();
        let _relay = relay::Relay::start(errors).map_err(cannot("relay the ranks' output"))?;
        supervisor::supervise(self, ranks, interrupts.as_ref())
    }
}

/// Raises the limit on descriptors where the usual 1,024 would not hold this many ranks.
fn make_room_for(ranks: u32) {
    let needed = 256 + rank::DESCRIPTORS * u64::from(ranks);
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < needed) {
        let current = Some(needed.min(maximum.unwrap_or(needed)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}

/// The CPUs that this thread may use: one of each core first, then the cores' other threads.
///
/// # Errors
/// If the kernel does not tell.
pub fn cpus_to_pin() -> Result<Vec<usize>> {
    let allowed =
        rustix::thread::sched_getaffinity(None).map_err(cannot("read the CPU affinity"))?;
    let mut cpus: Vec<_> = host::cores(&allowed).collect();
    cpus.sort_by_cached_key(|cpu| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        let siblings = fs::read_to_string(path).unwrap_or_default();
        siblings.trim().split([',', '-']).next() != Some(&cpu.to_string())
    });
    Ok(cpus)
}
