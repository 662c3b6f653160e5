//! Launching and the roster, in real processes. A test's ranks are this program, running that test.

mod bootstrap;
mod command;
mod guests;
mod hosts;
mod members;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use transport_core::Process;
use transport_core::roster::{Departure, Roster, RosterListener};
use transport_launch::{Bootstrap, Launch, RosterOptions, SocketRoster};

const PATIENCE: Duration = Duration::from_secs(60);

/// Whether this process is one of a test's ranks.
fn is_rank() -> bool {
    env::var_os("TRANSPORT_RANK").is_some()
}

fn job(test: &str, ranks: u32) -> Launch {
    let program = env::current_exe().unwrap();
    Launch::new(program, ranks)
        .args(["--exact", test, "--nocapture"])
        .capture(true)
        .deadline(2 * PATIENCE)
}

/// Runs the job, and checks that just these ranks failed and the others ran their test.
fn expect(launch: Launch, failed: &[u32]) {
    let report = launch.keep_going(true).run().unwrap();
    let errors: String = report.ranks.iter().map(|rank| &*rank.stderr).collect();
    let passed = |rank: &transport_launch::RankReport| rank.stdout.contains("ok. 1 passed");
    for (number, rank) in (0..).zip(&report.ranks) {
        assert_eq!(passed(rank), !failed.contains(&number), "rank {number}: {report}\n{errors}");
        if let Some(start) = rank.stdout.find("skipped:").filter(|_| number == 0) {
            // Past the test harness's capture, so that it shows.
            let _ = writeln!(io::stderr(), "{}", rank.stdout[start..].lines().next().unwrap());
        }
    }
}

/// Defines a test whose body is run by each of several ranks. Those after `dying` must fail.
#[macro_export]
macro_rules! ranks {
    ($count:literal $(dying $dying:literal)?, fn $name:ident() $body:block) => {
        #[test]
        fn $name() {
            if $crate::is_rank() {
                return $body;
            }
            let test = concat!(module_path!(), "::", stringify!($name)).split_once("::").unwrap().1;
            $crate::expect($crate::job(test, $count), &[$($dying)?]);
        }
    };
}

#[derive(Debug, PartialEq)]
enum Heard {
    Joined(Process),
    Note(Process, Vec<u8>),
    Gone(Process, Departure),
}

struct Ear(Sender<Heard>);

impl RosterListener for Ear {
    fn joined(&self, guest: Process) {
        let _ = self.0.send(Heard::Joined(guest));
    }

    fn note(&self, from: Process, note: &[u8]) {
        let _ = self.0.send(Heard::Note(from, note.to_vec()));
    }

    fn gone(&self, process: Process, how: Departure) {
        let _ = self.0.send(Heard::Gone(process, how));
    }
}

/// A roster and what its listener hears.
struct Member {
    roster: SocketRoster,
    rank: u32,
    heard: Receiver<Heard>,
    _ear: Arc<dyn RosterListener>,
}

impl Member {
    fn join() -> Self {
        Self::with(Bootstrap::from_launcher().unwrap(), &RosterOptions::default())
    }

    fn alone() -> Self {
        Self::with(Bootstrap::alone(), &RosterOptions::default())
    }

    fn with(mut bootstrap: Bootstrap<'_>, options: &RosterOptions) -> Self {
        let roster = SocketRoster::start(&mut bootstrap, options).unwrap();
        let (sender, heard) = mpsc::channel();
        let ear: Arc<dyn RosterListener> = Arc::new(Ear(sender));
        roster.subscribe(Arc::downgrade(&ear));
        Member { roster, rank: bootstrap.rank(), heard, _ear: ear }
    }

    fn send(&self, rank: u32, note: &[u8]) {
        self.roster.send(Process::member(rank), note);
    }

    fn next(&self) -> Heard {
        self.heard.recv_timeout(PATIENCE).unwrap()
    }

    /// The reason given for the loss that must come next.
    fn next_loss(&self, expected: Process) -> String {
        match self.next() {
            Heard::Gone(process, Departure::Lost(why)) if process == expected => why,
            other => panic!("heard {other:?}"),
        }
    }
}

fn note(rank: u32, bytes: &[u8]) -> Heard {
    Heard::Note(Process::member(rank), bytes.to_vec())
}

fn barrier() {
    Bootstrap::from_launcher().unwrap().all_gather(&[]).unwrap();
}

fn die() -> ! {
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
        .unwrap();
    unreachable!()
}

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never: {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
