//! A run: the back ends take turns, and the results are kept whatever happens to them.

mod guests;
mod recorder;
mod spawn;
mod tally;

use std::process::{self, ExitCode};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use transport::launch::{announced_size, settings::variable};
use transport::{Options, Result, error};

use crate::cli::RunArgs;
use crate::output;
use crate::plan::{Column, Plan, choose_columns};
use crate::rank::{Event, Turn};
use guests::Link;
use recorder::Recorder;
pub(crate) use spawn::launch;

pub(crate) const DEFAULT_RANKS: u32 = 2;
const DEFAULT_ROUNDS: u32 = 3;

/// How this process comes by its ranks.
enum Ranks {
    /// It starts this many for each turn, and is none of them.
    Own(u32),
    /// A launcher started it as one.
    Launcher,
    /// It is one of two that met by address.
    Guests(Box<Link>),
}

/// The recorder, until the first to finish the run takes it.
#[derive(Clone)]
struct Shared(Arc<Mutex<Option<Recorder>>>);

impl Shared {
    fn with<R: Default>(&self, f: impl FnOnce(&mut Recorder) -> R) -> R {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(f).unwrap_or_default()
    }

    /// Writes the results and gives the exit status. After a signal it ends the process instead.
    fn finish(&self, signal: Option<i32>) -> ExitCode {
        let mut recorder = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let finished = recorder.take().map_or(Ok(true), |it| it.finish(signal.is_some()));
        let succeeded = finished.map_err(output::complain) == Ok(true);
        match signal {
            Some(signal) => process::exit(128 + signal),
            None if succeeded => ExitCode::SUCCESS,
            None => ExitCode::FAILURE,
        }
    }
}

pub(crate) fn run(args: &RunArgs) -> Result<ExitCode> {
    if let Some(status) = spawn::act_as_rank(args) {
        return status;
    }
    let mut columns = choose_columns(&args.backend, &args.provider)?;
    let meets_guest = args.listen.is_some() || args.connect.is_some();
    if meets_guest {
        columns.retain(|column| !(column.implied && column.needs_own_launcher()));
    }
    let rounds = args.rounds.unwrap_or(if columns.len() > 1 { DEFAULT_ROUNDS } else { 1 });
    let plan = Plan::new(args, rounds);
    let launched = !meets_guest && is_launched(args.ranks)?;
    if launched {
        // Open MPI gives ranks a terminal, wherever their output goes in the end.
        anstream::ColorChoice::Never.write_global();
    }
    let recorder = Recorder::new(args, &plan, &columns, launched)?;
    let mut ranks = match launched {
        true => Ranks::Launcher,
        false if meets_guest => Ranks::Guests(Box::new(Link::open(args, &plan, &columns)?)),
        false => Ranks::Own(args.ranks.unwrap_or(DEFAULT_RANKS)),
    };
    let shared = Shared(Arc::new(Mutex::new(Some(recorder))));
    finish_on_signal(shared.clone())?;

    // A single back end runs all its rounds in one job.
    let (turns, rounds) = if columns.len() == 1 { (1, rounds) } else { (rounds, 1) };
    let mut order: Vec<_> = columns.iter().enumerate().collect();
    // MPI must be the first to speak to a launcher that the back ends share.
    order.sort_by_key(|(_, column)| launched && !column.needs_own_launcher());
    for &(index, column) in (0..turns).flat_map(|_| &order) {
        if shared.with(|recorder| recorder.begin(index)) {
            let events = |event| shared.with(|recorder| recorder.record(event));
            let signal = take_turn(&mut ranks, &plan, column, rounds, &events);
            if signal.is_some() {
                return Ok(shared.finish(signal));
            }
            shared.with(Recorder::end);
        }
    }
    Ok(shared.finish(None))
}

/// Runs one job. Its failure goes to `events`; a signal that ended it is returned.
fn take_turn(
    ranks: &mut Ranks,
    plan: &Plan,
    column: &Column,
    rounds: u32,
    events: &(dyn Fn(Event) + Sync),
) -> Option<i32> {
    let reporter = if let Ranks::Guests(link) = ranks { link.rank } else { 0 };
    let launched = matches!(ranks, Ranks::Launcher);
    let turn = Turn { plan, column, rounds, reporter, launched, events };
    match ranks {
        Ranks::Own(count) => {
            return spawn::supervise(&turn, *count)
                .inspect_err(|it| events(Event::failed(it)))
                .ok()?;
        }
        Ranks::Launcher => match column.check_launcher() {
            Ok(()) => drop(turn.run(Options::new())),
            Err(error) => events(Event::failed(&error)),
        },
        Ranks::Guests(link) => drop(link.run(&turn)),
    }
    None
}

/// Whether this process is to join a launcher's job.
pub(crate) fn is_launched(ranks: Option<u32>) -> Result<bool> {
    match (announced_size(), ranks) {
        // A shell inside `srun` is announced as a job of one.
        (Some(("SLURM_STEP_NUM_TASKS", 1)), _) | (Some((_, 1)), Some(2..)) => Ok(false),
        (Some((name, size)), Some(asked)) if asked != size => {
            Err(error!(Invalid, "-n asks for {asked} ranks, but the launcher's {name} is {size}"))
        }
        (Some(_), _) => Ok(true),
        (None, _) => Ok(variable("PMIX_NAMESPACE").is_some()),
    }
}

/// Whether a signal was ignored when this process started, as SIGHUP is under `nohup`.
fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

fn finish_on_signal(shared: Shared) -> Result<()> {
    let mut signals =
        Signals::new([SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)))
            .map_err(|cause| error!(Unavailable, "cannot catch signals: {cause}"))?;
    thread::spawn(move || signals.forever().next().map(|signal| shared.finish(Some(signal))));
    Ok(())
}
