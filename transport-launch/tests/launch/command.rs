//! `transport-run`, as a user meets it.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::{collections::BTreeSet, fs};

use rustix::process::{Pid, Signal, kill_process};

use crate::eventually;

/// Each rank prints its own id and that of a child, and then waits.
const LINGER: &str = "sleep 300 & echo $$; echo $!; wait";

fn start(options: &str, script: &str) -> Child {
    Command::new(env!("CARGO_BIN_EXE_transport-run"))
        .args(options.split_whitespace())
        .args(["sh", "-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// The exit code, the distinct lines of output in order, and the error output.
fn finish(launcher: Child) -> (Option<i32>, Vec<String>, String) {
    let output = launcher.wait_with_output().unwrap();
    let lines: BTreeSet<_> = output.stdout.lines().map(Result::unwrap).collect();
    (output.status.code(), lines.into_iter().collect(), String::from_utf8(output.stderr).unwrap())
}

/// Signals the launcher of two lingering ranks, and waits until they and their children are gone.
fn signal_launcher(signal: Signal) -> (Option<i32>, String) {
    let mut launcher = start("-n 2", LINGER);
    let lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
    let ids: Vec<_> = lines.take(4).map(Result::unwrap).collect();
    kill_process(Pid::from_child(&launcher), signal).unwrap();
    let is_gone = |id: &String| {
        fs::read_to_string(format!("/proc/{id}/stat")).map_or(true, |stat| stat.contains(") Z "))
    };
    eventually("all processes are gone", || ids.len() == 4 && ids.iter().all(is_gone));
    let (code, _, said) = finish(launcher);
    (code, said)
}

#[test]
fn ranks_get_their_number_and_rank_0_the_input() {
    let mut launcher = start("-np 3", "echo $TRANSPORT_RANK/$TRANSPORT_SIZE $(cat)");
    launcher.stdin.take().unwrap().write_all(b"input").unwrap();
    let (code, lines, said) = finish(launcher);
    assert_eq!((code, &*said), (Some(0), ""));
    assert_eq!(lines, ["0/3 input", "1/3", "2/3"]);
}

#[test]
fn error_output_comes_in_whole_lines() {
    let script = "for n in $(seq 10); do printf a >&2; sleep 0.02; echo b >&2; done";
    let (_, _, said) = finish(start("-n 4", script));
    // A rank that is kept off its core in mid-line has that line passed on in pieces.
    assert!(said.len() == 120 && said.lines().filter(|&line| line == "ab").count() > 25, "{said}");
}

#[test]
fn a_prompt_shows_and_a_ranks_child_does_not_hold_up_the_end() {
    let script =
        "[ $TRANSPORT_RANK = 1 ] && exit; printf ? >&2; read -r _; sleep 300 & printf ! >&2";
    let mut launcher = start("-n 2", script);
    launcher.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert_eq!(finish(launcher), (Some(0), vec![], "!".into()));
}

#[test]
fn a_failed_rank_is_named_and_the_others_are_ended() {
    for (failure, code, how) in [
        ("exit 7", 7, "exited with status 7"),
        ("kill -KILL $$", 137, "was killed by signal 9 (Killed)"),
    ] {
        let script = format!("[ $TRANSPORT_RANK = 1 ] && {failure}; sleep 300; true");
        let said = format!("transport-run: rank 1 {how}\ntransport-run: ended ranks 0, 2\n");
        assert_eq!(finish(start("-n 3", &script)), (Some(code), vec![], said));
    }
}

#[test]
fn survivors_can_be_left_to_finish() {
    let script = "[ $TRANSPORT_RANK = 1 ] && exit 3; sleep 1; echo finished";
    let (code, lines, said) = finish(start("-n 2 --keep-going", script));
    assert_eq!((code, &*said), (Some(3), "transport-run: rank 1 exited with status 3\n"));
    assert_eq!(lines, ["finished"]);
}

#[test]
fn the_deadline_ends_even_ranks_that_ignore_sigterm() {
    let (code, _, said) = finish(start("-n 2 --timeout 500ms", "trap '' TERM; sleep 300; true"));
    assert_eq!(code, Some(124));
    assert!(said.contains("within 500ms") && said.contains("ended ranks 0, 1"), "{said}");
}

#[test]
fn an_interrupt_ends_all_ranks() {
    let (code, said) = signal_launcher(Signal::INT);
    assert_eq!(code, Some(130));
    assert!(said.contains("interrupted by signal 2"), "{said}");
}

#[test]
fn ranks_and_their_children_go_with_a_killed_launcher() {
    assert_eq!(signal_launcher(Signal::KILL), (None, String::new()));
}

#[test]
fn pinned_ranks_get_a_cpu_each() {
    let cpus = rustix::thread::sched_getaffinity(None).unwrap().count().min(4) as usize;
    let (_, lines, _) = finish(start("-n 4 --pin", "grep Cpus_allowed_list /proc/self/status"));
    assert_eq!(lines.len(), cpus, "{lines:?}");
    assert!(lines.iter().all(|line| !line.contains([',', '-'])), "{lines:?}");
}

#[test]
fn bad_command_lines_say_what_is_wrong() {
    for (options, code, cause) in [
        ("", 2, "number of ranks"),
        ("-n 0", 2, "from 1 up, not \"0\""),
        ("-n 2 --hosts a", 2, "--hosts"),
        ("-n 2 --timeout soon", 2, "such as 10s"),
        ("-n 2 ./absent", 127, "cannot start \"./absent\""),
    ] {
        let (actual, _, said) = finish(start(options, "true"));
        assert!(actual == Some(code) && said.contains(cause), "{options}: {actual:?} {said}");
    }
}

#[test]
fn rust_log_tells_of_each_rank() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_transport-run"));
    let output = command.args(["-n", "2", "true"]).env("RUST_LOG", "info").output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(log.contains("rank started rank=1") && log.contains("rank ended rank=1"), "{log}");
}
