//! Runs commands in a scratch folder, with a deadline.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const HARNESS: &str = env!("CARGO_BIN_EXE_bench-harness");
/// Makes the test program a harness, with the back ends of `drivers`.
pub(crate) const BE_HARNESS: &str = "BE_HARNESS_WITH_TEST_DRIVERS";
/// Few iterations, and results that a test can read.
pub(crate) const BRIEF: &str = "-i 2 -x 1 --rounds 1 --format json";
const DEADLINE: Duration = Duration::from_secs(180);

/// A working folder that starts with a copy of the fixtures.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        let folder = Folder(tempfile::tempdir().unwrap());
        for fixture in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).unwrap()
        {
            let fixture = fixture.unwrap();
            fs::copy(fixture.path(), folder.0.path().join(fixture.file_name())).unwrap();
        }
        folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// The names of the files in a folder inside it, sorted.
    pub(crate) fn list(&self, name: &str) -> Vec<String> {
        let files = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> =
            files.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(&self.0).stdin(Stdio::null());
        command.env_remove("CLICOLOR_FORCE").env_remove("TRANSPORT_SECRET");
        command
    }

    pub(crate) fn run(&self, arguments: &str) -> Finished {
        Running::start(&mut self.command(HARNESS, arguments)).finish()
    }

    /// Starts a harness that has the test's own back ends.
    pub(crate) fn start_with_drivers(&self, arguments: &str) -> Running {
        Running::start(self.command(env::current_exe().unwrap(), arguments).env(BE_HARNESS, "1"))
    }
}

/// A process that is killed if the test ends first.
pub(crate) struct Running {
    pub child: Child,
    command: String,
    outputs: [File; 2],
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let open = || File::options().read(true).append(true).open(tempfile::NamedTempFile::new()?);
        let outputs = [open().unwrap(), open().unwrap()];
        let [stdout, stderr] = outputs.each_ref().map(|file| file.try_clone().unwrap());
        let child = command.stdout(stdout).stderr(stderr).spawn();
        let command = format!("{command:?}");
        let child = child.unwrap_or_else(|cause| {
            panic!("{command}: {cause}; scripts/test installs what tests need")
        });
        Running { child, command, outputs }
    }

    /// Standard output and error so far.
    pub(crate) fn texts(&self) -> [String; 2] {
        self.outputs.each_ref().map(|mut file| {
            let mut text = String::new();
            file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
            text
        })
    }

    pub(crate) fn finish(mut self) -> Finished {
        let status = eventually(&self.command, || self.child.try_wait().unwrap());
        let [stdout, stderr] = self.texts();
        Finished { command: self.command.clone(), code: status.code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[derive(Debug)]
pub(crate) struct Finished {
    command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Checks the exit status, and that standard error holds each of `phrases`.
    #[track_caller]
    pub(crate) fn exits(self, code: i32, phrases: &[&str]) -> Self {
        let Finished { command, stdout, stderr, .. } = &self;
        assert_eq!(self.code, Some(code), "{command}\n{stdout}{stderr}");
        assert_holds(stderr, phrases);
        self
    }

    #[track_caller]
    pub(crate) fn output(self) -> String {
        self.exits(0, &[]).stdout
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }

    /// The results of a run in which everything ran and was verified.
    #[track_caller]
    pub(crate) fn results(self) -> Vec<Value> {
        let file = self.exits(0, &[]).json();
        assert_eq!(file["skipped"], serde_json::json!([]));
        let results = file["results"].as_array().unwrap().clone();
        assert!(results.iter().all(|it| it["verified"] == true && it["usec"].as_f64() > Some(0.0)));
        results
    }
}

#[track_caller]
pub(crate) fn assert_holds(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

/// One field of each entry, between spaces.
pub(crate) fn column<'a>(entries: impl IntoIterator<Item = &'a Value>, field: &str) -> String {
    let texts = entries.into_iter().map(|entry| entry[field].to_string().replace('"', ""));
    texts.collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub(crate) fn eventually<V>(awaited: &str, mut look: impl FnMut() -> Option<V>) -> V {
    let start = Instant::now();
    loop {
        if let Some(value) = look() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "waited in vain for {awaited}");
        thread::sleep(Duration::from_millis(5));
    }
}
