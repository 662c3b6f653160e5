//! Runs this program again as the ranks of a job on this host, and hears from them by a pipe.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::{env, thread};

use serde::{Deserialize, Serialize};
use transport::launch::{Launch, Report, Stop};
use transport::{Error, Options, Result, error};

use crate::cli::RunArgs;
use crate::plan::{Column, Plan};
use crate::rank::{Cause, Event, Turn};

const ORDERS: &str = "BENCH_HARNESS_ORDERS";

/// What a rank needs beyond the command line, which it shares with its supervisor.
#[derive(Serialize, Deserialize)]
struct Orders {
    column: Column,
    rounds: u32,
    rounds_in_all: u32,
    /// A path into the supervisor's descriptors, since MPI's launchers pass none on.
    pipe: PathBuf,
}

fn cannot<E: std::fmt::Display>(action: &str) -> impl FnOnce(E) -> Error {
    move |cause| error!(Fabric, "cannot {action}: {cause}")
}

/// Runs a turn on `ranks` new processes. Returns the signal, if one interrupted it.
pub(super) fn supervise(turn: &Turn<'_>, ranks: u32) -> Result<Option<i32>> {
    let (reader, mut writer) = io::pipe().map_err(cannot("make a pipe"))?;
    let orders = Orders {
        column: turn.column.clone(),
        rounds: turn.rounds,
        rounds_in_all: turn.plan.rounds,
        pipe: format!("/proc/{}/fd/{}", process::id(), writer.as_raw_fd()).into(),
    };
    let orders = serde_json::to_string(&orders).map_err(cannot("encode the ranks' orders"))?;
    let launch = launch(turn.column, ranks)?.env(ORDERS, orders).capture(true);
    let report = thread::scope(|scope| {
        scope.spawn(|| {
            let lines = BufReader::new(reader).lines().map_while(io::Result::ok);
            let events = lines.take_while(|line| !line.is_empty());
            events.filter_map(|line| serde_json::from_str(&line).ok()).for_each(turn.events);
        });
        let report = launch.catch_interrupts(true).run();
        // An empty line ends the reader, even if a launcher has left a rank that holds the pipe.
        let _ = writer.write_all(b"\n\n");
        report
    })?;
    relay_output(&report);
    match report.stop {
        Some(Stop::Interrupted(signal)) => return Ok(Some(signal)),
        _ if report.success() => {}
        _ => {
            let killed = report.failures().iter().any(|(_, status)| status.code().is_none());
            let cause = if killed { Cause::Killed } else { Cause::Exit };
            (turn.events)(Event::Failed { message: describe(&report, turn.column), cause });
        }
    }
    Ok(None)
}

/// This program with its own arguments, as each rank of a job on `column`.
pub(crate) fn launch(column: &Column, ranks: u32) -> Result<Launch> {
    let program = env::current_exe().map_err(cannot("find this program"))?;
    let launch = match column.needs_own_launcher() {
        true => Launch::new("env", 1).args(mpi_launcher(column, ranks)?).args([program]),
        false => Launch::new(program, ranks),
    };
    Ok(launch.args(env::args_os().skip(1)).let_orphans_tidy(column.needs_own_launcher()))
}

/// The arguments with which `env` runs MPI's launcher, which is supervised like a single rank.
#[cfg(feature = "mpi")]
fn mpi_launcher(_: &Column, ranks: u32) -> Result<Vec<OsString>> {
    let launcher = transport_mpi::launcher(ranks)?;
    let ours = ["TRANSPORT_RANK", "TRANSPORT_SIZE", "TRANSPORT_CHANNEL"];
    let unset = ours.into_iter().flat_map(|name| ["-u", name]).map(OsString::from);
    let words = [launcher.get_program()].into_iter().chain(launcher.get_args());
    Ok(unset.chain(words.map(OsString::from)).collect())
}

#[cfg(not(feature = "mpi"))]
fn mpi_launcher(column: &Column, _: u32) -> Result<Vec<OsString>> {
    // Its discovery says how to get it.
    let found = transport::discover(&Options::new().backend(&column.backend)).remove(0);
    found.fabrics.and(Err(error!(Unavailable, "build bench-harness with --features mpi")))
}

/// What libraries print in the ranks must not end up among the results.
fn relay_output(report: &Report) {
    for text in report.ranks.iter().flat_map(|rank| [&rank.stdout, &rank.stderr]) {
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

fn describe(report: &Report, column: &Column) -> String {
    let text = report.to_string().replace('\n', "; ");
    if column.needs_own_launcher() { text.replace("rank 0", "MPI's launcher") } else { text }
}

/// If a supervisor started this process, runs the turn that it ordered.
pub(super) fn act_as_rank(args: &RunArgs) -> Option<Result<ExitCode>> {
    env::var(ORDERS).ok().map(|orders| {
        let orders: Orders =
            serde_json::from_str(&orders).map_err(cannot("read a rank's orders"))?;
        let pipe = OpenOptions::new().write(true).open(&orders.pipe);
        let pipe = pipe.map_err(cannot("reach the harness that started this rank"))?;
        let events = |event: Event| {
            let line = serde_json::to_string(&event).unwrap_or_default() + "\n";
            // A failed rank goes at once: closing would wait for peers that may never advance.
            if (&pipe).write_all(line.as_bytes()).is_err() || matches!(event, Event::Failed { .. })
            {
                process::exit(1);
            }
        };
        let plan = &Plan::new(args, orders.rounds_in_all);
        let turn = Turn {
            plan,
            column: &orders.column,
            rounds: orders.rounds,
            reporter: 0,
            launched: false,
            events: &events,
        };
        turn.run(Options::new()).map(|()| ExitCode::SUCCESS)
    })
}
