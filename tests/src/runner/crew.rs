//! A set of rank processes that runs one case after another.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use libtest_mimic::Failed;
use tempfile::TempDir;

use super::line::{self, Frame};
use super::{LINE_VARIABLE, RANK_VARIABLES};
use crate::Backend;

const START_AND_EXIT: Duration = Duration::from_secs(60);
const LOOK_AGAIN: Duration = Duration::from_millis(2);
/// How long the other ranks get to say what they saw, once one has failed.
const LAST_WORDS: Duration = Duration::from_millis(300);

/// Keeps every provider off the machine's outer interfaces.
const LOOPBACK: [&str; 6] = [
    "FI_TCP_IFACE",
    "FI_SOCKETS_IFACE",
    "FI_UDP_IFACE",
    "UCX_NET_DEVICES",
    "OMPI_MCA_btl_tcp_if_include",
    "OMPI_MCA_oob_tcp_if_include",
];

pub struct Crew {
    children: Vec<Child>,
    lines: Vec<UnixStream>,
    /// `None` when a rank's line has closed.
    frames: Receiver<(usize, Option<Frame>)>,
    /// Ranks that have ended on purpose.
    ended: Vec<bool>,
    output: fs::File,
    _directory: TempDir,
}

impl Crew {
    pub fn launch(backend: &Backend, ranks: u32, capture: bool) -> Result<Self, Failed> {
        let directory = TempDir::new()?;
        let (socket, log) = (directory.path().join("line"), directory.path().join("output"));
        let listener = UnixListener::bind(&socket)?;
        let writer = fs::File::options().create(true).append(true).open(&log)?;
        let (sender, frames) = channel();
        let mut crew = Crew {
            children: Vec::new(),
            lines: Vec::new(),
            frames,
            ended: vec![false; ranks as usize],
            output: fs::File::open(&log)?,
            _directory: directory,
        };
        for mut command in commands(backend, ranks)? {
            command.envs(LOOPBACK.map(|name| (name, "lo"))).envs(backend.environment.clone());
            command.env(LINE_VARIABLE, &socket).stdin(Stdio::null());
            if capture {
                command.stdout(writer.try_clone()?).stderr(writer.try_clone()?);
            }
            let program = command.get_program().to_owned();
            let child = command.spawn().map_err(|e| format!("cannot start {program:?}: {e}"))?;
            crew.children.push(child);
        }
        crew.lines = crew.accept(&listener).map_err(|why| crew.failure(why))?;
        for (rank, line) in crew.lines.iter().enumerate() {
            let (line, sender) = (line.try_clone()?, sender.clone());
            thread::spawn(move || {
                while let Ok(frame) = line::receive(&line) {
                    let _ = sender.send((rank, Some(frame)));
                }
                let _ = sender.send((rank, None));
            });
        }
        Ok(crew)
    }

    fn ranks(&self) -> usize {
        self.ended.len()
    }

    pub fn is_whole(&self) -> bool {
        !self.ended.contains(&true)
    }

    fn accept(&mut self, listener: &UnixListener) -> io::Result<Vec<UnixStream>> {
        listener.set_nonblocking(true)?;
        let (began, mut lines) = (Instant::now(), Vec::new());
        while lines.len() < self.ranks() {
            match listener.accept() {
                Ok((line, _)) => lines.push((line::receive(&line)?.1, line)),
                Err(_) if began.elapsed() > START_AND_EXIT || !self.exits().is_empty() => {
                    return Err(io::Error::other("the ranks did not start"));
                }
                Err(_) => thread::sleep(LOOK_AGAIN),
            }
        }
        lines.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(lines.into_iter().map(|(_, line)| line).collect())
    }

    /// Runs one test, serving its all-gathers, until every rank has passed or ended on purpose.
    /// Returns the processor time that it took.
    pub fn run(&mut self, test: &str, limit: Duration) -> Result<Duration, Failed> {
        io::copy(&mut self.output, &mut io::sink())?;
        self.tell_all(line::RUN, test.as_bytes());
        let deadline = Instant::now() + limit;
        let mut parts: Vec<Option<Vec<u8>>> = vec![None; self.ranks()];
        let (mut over, mut used) = (vec![false; self.ranks()], Duration::ZERO);
        while over.contains(&false) {
            let left = deadline.saturating_duration_since(Instant::now());
            let Ok((rank, frame)) = self.frames.recv_timeout(left) else {
                let stuck = (0..self.ranks()).filter(|&r| !over[r] && parts[r].is_none());
                let stuck: Vec<_> = stuck.collect();
                return Err(self.failure(format!("ranks {stuck:?} hang after {limit:?}")));
            };
            match frame {
                Some((line::GATHER, part)) => parts[rank] = Some(part),
                Some((line::PASSED, micros)) => {
                    over[rank] = true;
                    used += Duration::from_micros(bytemuck::pod_read_unaligned(&micros));
                }
                Some((line::ENDING, _)) => (over[rank], self.ended[rank]) = (true, true),
                None if self.ended[rank] => {}
                None => return Err(self.failure(format!("rank {rank} died"))),
                Some(_) => return Err(self.failure(format!("rank {rank} failed"))),
            }
            let all_in =
                parts.iter().zip(&self.ended).all(|(part, &ended)| part.is_some() || ended);
            if all_in {
                for part in &mut parts {
                    self.tell_all(line::GATHER, &part.take().unwrap_or_default());
                }
            }
        }
        Ok(used)
    }

    /// Lets the ranks exit, and fails unless they do so in good order.
    pub fn dismiss(mut self) -> Result<(), Failed> {
        self.tell_all(line::QUIT, &[]);
        if !self.await_exits(START_AND_EXIT) {
            return Err(self.failure("the ranks did not exit"));
        }
        let bad = self.exits().iter().any(|(rank, status)| !status.success() && !self.ended[*rank]);
        if bad { Err(self.failure("a rank exited with an error")) } else { Ok(()) }
    }

    fn tell_all(&self, kind: u8, bytes: &[u8]) {
        for line in &self.lines {
            // A rank that has gone is noticed by its reader.
            let _ = line::send(line, kind, bytes);
        }
    }

    fn exits(&mut self) -> Vec<(usize, std::process::ExitStatus)> {
        let children = self.children.iter_mut().enumerate();
        children.filter_map(|(index, child)| Some((index, child.try_wait().ok()??))).collect()
    }

    fn await_exits(&mut self, limit: Duration) -> bool {
        let began = Instant::now();
        while self.exits().len() < self.children.len() {
            if began.elapsed() > limit {
                return false;
            }
            thread::sleep(LOOK_AGAIN);
        }
        true
    }

    fn failure(&mut self, why: impl std::fmt::Display) -> Failed {
        thread::sleep(LAST_WORDS);
        let mut output = Vec::new();
        let _ = self.output.read_to_end(&mut output);
        let exits = self.exits().into_iter().map(|(n, status)| format!("process {n}: {status}\n"));
        format!("{why}\n{}{}", exits.collect::<String>(), String::from_utf8_lossy(&output)).into()
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        // A rank exits when its line closes, which reaches those that a launcher started too.
        for line in &self.lines {
            let _ = line.shutdown(Shutdown::Both);
        }
        self.await_exits(Duration::from_secs(5));
        for child in &mut self.children {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn commands(backend: &Backend, ranks: u32) -> Result<Vec<Command>, Failed> {
    let mut words: Vec<_> = backend.wrapper.iter().map(Into::into).collect();
    words.push(env::current_exe()?.into_os_string());
    if let Some(launcher) = backend.launcher {
        let mut command = launcher(ranks)?;
        command.args(words);
        return Ok(vec![command]);
    }
    let command = |rank: u32| {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env(RANK_VARIABLES[0], rank.to_string());
        command
    };
    Ok((0..ranks).map(command).collect())
}
