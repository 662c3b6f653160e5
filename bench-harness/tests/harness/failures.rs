//! Wrong data, dead ranks and signals.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::drivers::STALLED;
use crate::kit::{BE_HARNESS, BRIEF, Folder, Running, assert_holds, column, eventually};
use crate::runs::SIZED;

crate::tests![
    one_wrong_bit_fails_every_test,
    a_failing_back_end_leaves_the_others_their_results,
    under_a_launcher_too,
    a_killed_rank_is_named,
    a_signal_keeps_the_results_and_the_earlier_file,
    the_ranks_die_with_the_harness,
];

fn one_wrong_bit_fails_every_test() {
    for test in SIZED.split_whitespace() {
        let line = format!("{test} --backend corrupting -m 8,4096 -W 4 {BRIEF}");
        let cause = format!("{test} of 4096 bytes: verification failed: byte");
        let run = Folder::new()
            .start_with_drivers(&line)
            .finish()
            .exits(1, &["corrupting: rank ", &cause]);
        assert_eq!(column(run.json()["results"].as_array().unwrap(), "bytes"), "8");
    }
}

fn a_failing_back_end_leaves_the_others_their_results() {
    let line = format!("get -m 4096 --backend corrupting,ofi:pigeon,shm {BRIEF} --rounds 2");
    let run = Folder::new().start_with_drivers(&line).finish();
    let file = run.exits(1, &["verification failed", "no provider `pigeon`"]).json();
    assert_eq!(column(file["results"].as_array().unwrap(), "backend"), "shm");
    assert_eq!(column(file["failures"].as_array().unwrap(), "backend"), "corrupting ofi:pigeon");
}

fn under_a_launcher_too() {
    let folder = Folder::new();
    let mut command = folder.command("mpiexec.mpich", "-iface lo -n 2");
    command.arg(std::env::current_exe().unwrap()).env(BE_HARNESS, "1");
    command.args(format!("put -m 4096 --backend corrupting,shm {BRIEF}").split(' '));
    let run = Running::start(&mut command)
        .finish()
        .exits(1, &["rank 1: put of 4096 bytes: verification failed"]);
    assert_eq!(column(run.json()["results"].as_array().unwrap(), "backend"), "shm");
}

/// A run that has measured one size and hangs in the next.
struct Stalled {
    folder: Folder,
    harness: Running,
    ranks: Vec<Pid>,
}

impl Stalled {
    fn start(output: &str) -> Self {
        let folder = Folder::new();
        let harness = folder.start_with_drivers(&format!(
            "pingpong --backend stalling -m 8,4096 {BRIEF} -o {output}"
        ));
        eventually("the stall", || folder.path(STALLED).exists().then_some(()));
        let children = format!("/proc/{0}/task/{0}/children", harness.child.id());
        let children = fs::read_to_string(children).unwrap();
        let ranks = children.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?));
        let ranks: Vec<_> = ranks.collect();
        assert_eq!(ranks.len(), 2);
        Stalled { folder, harness, ranks }
    }

    fn signal_harness(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.harness.child), signal).unwrap();
    }
}

fn await_end(ranks: &[Pid]) {
    let is_running = |rank: &Pid| {
        let status = fs::read_to_string(format!("/proc/{}/status", rank.as_raw_pid()));
        status.is_ok_and(|status| !status.contains("zombie"))
    };
    eventually("the ranks to end", || (!ranks.iter().any(is_running)).then_some(()));
}

fn a_killed_rank_is_named() {
    let Stalled { folder, harness, ranks } = Stalled::start("run.json");
    kill_process(ranks[1], Signal::KILL).unwrap();
    harness.finish().exits(1, &["rank 1 was killed by signal 9"]);
    await_end(&ranks);
    let file = folder.json("run.json");
    assert_eq!(column(file["results"].as_array().unwrap(), "bytes"), "8");
    assert_holds(&column(file["failures"].as_array().unwrap(), "message"), &["rank 1"]);
}

fn a_signal_keeps_the_results_and_the_earlier_file() {
    for signal in [Signal::INT, Signal::TERM] {
        let stalled = Stalled::start("format-1.json");
        stalled.signal_harness(signal);
        stalled
            .harness
            .finish()
            .exits(128 + signal.as_raw(), &["interrupted", "format-1.partial.json"]);
        await_end(&stalled.ranks);
        assert_eq!(stalled.folder.read("format-1.json"), Folder::new().read("format-1.json"));
        let partial = stalled.folder.json("format-1.partial.json");
        assert_eq!(column(partial["results"].as_array().unwrap(), "bytes"), "8");
        assert_eq!(partial["interrupted"], true);
    }
}

fn the_ranks_die_with_the_harness() {
    let stalled = Stalled::start("format-1.json");
    let before = stalled.folder.list(".");
    stalled.signal_harness(Signal::KILL);
    assert_eq!(stalled.harness.finish().code, None);
    await_end(&stalled.ranks);
    assert_eq!(stalled.folder.list("."), before);
    assert_eq!(before.len(), Folder::new().list(".").len() + 1);
    assert_eq!(stalled.folder.read("format-1.json"), Folder::new().read("format-1.json"));
}
