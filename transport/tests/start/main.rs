//! Starting jobs, in real processes. The ranks are this program, running the test `rank_program`.

mod events;
mod examples;
mod footprint;
mod hosts;
mod launchers;
mod options;
mod under_tokio;

use std::env;
use std::io::{self, Write};
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use transport::launch::Launch;
use transport::{Blocking, Context, Dispatch, Handlers, Ops, Options, Result, Transport};

const PATIENCE: Duration = Duration::from_secs(120);
const RANK_PROGRAM: [&str; 3] = ["--exact", "rank_program", "--nocapture"];
const APART: [&str; 6] = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"];
const BACKENDS: [&str; 4] = ["shm", "ofi:tcp", "ucx", "auto"];

/// Sends this rank's number to the next rank, and returns the one that it gets.
fn pass_round(context: &mut Context) -> Result<u32> {
    const RING: Dispatch = Dispatch::new(1);
    let (rank, (sender, heard)) = (context.rank(), mpsc::channel());
    context.set_timeout(Some(PATIENCE));
    context.on_message(RING, move |_, message| {
        sender.send(u32::from_le_bytes(message.header.try_into().unwrap())).unwrap();
    })?;
    let next = ((rank + 1) % context.size()).into();
    context.retry(|context| context.send_immediate(next, RING, &rank.to_le_bytes(), &[]))?;
    context.wait_for(|_| heard.try_recv().ok())
}

/// Two jobs at once, and one after them.
fn three_jobs() -> Result<String> {
    let (first, second) = (transport::init()?, transport::init()?);
    assert_ne!(first.job().placement().job_id, second.job().placement().job_id);
    let mut heard = Vec::new();
    for mut context in [second, first] {
        heard.push(pass_round(&mut context)?);
        context.close()?;
    }
    let mut third = transport::init()?;
    heard.push(pass_round(&mut third)?);
    Ok(format!(
        "{:?} heard {heard:?} through the provider {}",
        third.job(),
        third.job().info().provider
    ))
}

/// By itself, a job of one. `ODD_RANK` makes rank 1 misbehave.
#[test]
fn rank_program() {
    if env::var_os("LIST_SOCKETS_AND_DIE").is_some() {
        footprint::list_sockets_and_die();
    }
    let names = ["TRANSPORT_RANK", "PMI_RANK", "PMIX_RANK"];
    let is_odd = names.into_iter().any(|name| env::var(name).is_ok_and(|rank| rank == "1"));
    let outcome = match env::var("ODD_RANK").ok().filter(|_| is_odd).as_deref() {
        None => three_jobs(),
        Some("stays away") => return,
        Some(backend) => Options::new().backend(backend).init().map(|_| String::new()),
    };
    println!("{}", outcome.expect("the job failed"));
}

fn check_ring(output: &str, size: u32, backend: &str) {
    let backend = backend.split(':').next().unwrap();
    for rank in 0..size {
        let heard = [(rank + size - 1) % size; 3];
        let line = format!("rank {rank} of {size} on {backend} heard {heard:?}");
        assert!(output.contains(&line), "no {line:?} in:\n{output}");
    }
}

/// Runs the ranks as `transport-run` does. Gives whether all went well, and each rank's output.
fn spawn(ranks: u32, variables: &[(&str, &str)]) -> (bool, Vec<String>) {
    finish(Launch::new(env::current_exe().unwrap(), ranks).args(RANK_PROGRAM), variables)
}

fn finish(launch: Launch, variables: &[(&str, &str)]) -> (bool, Vec<String>) {
    let launch = variables.iter().fold(launch, |launch, (name, value)| launch.env(name, value));
    let report = launch.capture(true).keep_going(true).deadline(PATIENCE).run().unwrap();
    assert_eq!(report.stop, None, "{report:?}");
    (report.success(), report.ranks.into_iter().map(|rank| rank.stdout + &rank.stderr).collect())
}

/// Runs a command to its end. Gives whether it succeeded, and all its output.
fn run<'a>(words: impl IntoIterator<Item = &'a str>, variables: &[(&str, &str)]) -> (bool, String) {
    let output = Command::new("timeout")
        .args(["--kill-after=5", &(3 * PATIENCE).as_secs().to_string()])
        .args(words)
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(!matches!(output.status.code(), Some(124 | 127)), "it hung or is missing:\n{text}");
    (output.status.success(), text)
}

/// Whether this is the run of `test` that has network, mount and process namespaces of its own,
/// after the shell script `prepare` of this folder. If not, makes that run and checks its result.
fn is_apart(test: &str, prepare: &str) -> bool {
    if env::var_os("IN_TEST_NAMESPACES").is_some() {
        return true;
    }
    if !can_make_namespaces(test) {
        return false;
    }
    let (directory, program) = (tempfile::tempdir().unwrap(), env::current_exe().unwrap());
    let script = format!("{}/tests/start/{prepare}", env!("CARGO_MANIFEST_DIR"));
    let inside = ["sh", &script, directory.path().to_str().unwrap(), program.to_str().unwrap()];
    let words = APART.into_iter().chain(inside).chain([test]);
    let (succeeded, output) = run(words, &[("IN_TEST_NAMESPACES", "1")]);
    assert!(succeeded && output.contains("ok. 1 passed"), "{output}");
    false
}

/// If not, says that `test` is skipped, or fails where the variable `CI` is set.
fn can_make_namespaces(test: &str) -> bool {
    let (can, refusal) = run(APART.into_iter().chain(["true"]), &[]);
    if !can {
        assert!(env::var_os("CI").is_none(), "CI must be able to make namespaces: {refusal}");
        // Past the test harness's capture, so that it shows.
        let _ = write!(io::stderr(), "skipped {test}, which needs namespaces: {refusal}");
    }
    can
}
