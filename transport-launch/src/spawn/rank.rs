//! One rank's process, as its supervisor holds it.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, PidfdFlags, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};
use transport_core::{Result, error};

use super::{Launch, RankReport};
use crate::bootstrap::{local, survival};

/// `fcntl`'s choice of the signal that `O_ASYNC` sends. The `libc` crate lacks it.
const F_SETSIG: c_int = 10;

/// The most descriptors that a [`Rank`] holds.
pub(super) const DESCRIPTORS: u64 = 5;

pub(super) struct Rank {
    process: Process,
    /// Readable once the process has exited.
    pub(super) exit: OwnedFd,
    /// `None` once the rank has closed its end.
    pub(super) channel: Option<UnixStream>,
    /// What it has sent towards the next all-gather.
    pub(super) received: Vec<u8>,
    /// Its error output, if that must be kept apart from other ranks'.
    pub(super) errors: Option<PipeReader>,
    captured: Option<[File; 2]>,
    _lifeline: PipeWriter,
}

/// Kills and reaps the process when dropped.
struct Process {
    child: Child,
    leads_group: bool,
    status: Option<ExitStatus>,
    signals_sent: Vec<c_int>,
}

impl Rank {
    pub(super) fn start(launch: &Launch, number: u32, cpu: Option<usize>) -> Result<Self> {
        Self::spawn(launch, number, cpu).map_err(|cause| {
            let program = &launch.program;
            let hint = match cause.raw_os_error() {
                Some(libc::EMFILE) => "; raise the limit with ulimit -n",
                Some(libc::ENOENT) if std::path::Path::new(program).is_file() => {
                    "; the file exists, so put ./ before its name, or check its #! line"
                }
                _ => "",
            };
            error!(Unavailable, "cannot start {program:?} as rank {number}: {cause}{hint}")
        })
    }

    fn spawn(launch: &Launch, number: u32, cpu: Option<usize>) -> io::Result<Self> {
        let (channel, far_end) = UnixStream::pair()?;
        let (lifeline_end, lifeline) = io::pipe()?;
        let mut command = Command::new(&launch.program);
        command
            .args(&launch.args)
            .envs(launch.env.iter().cloned())
            .env(local::RANK, number.to_string())
            .env(local::SIZE, launch.ranks.to_string())
            .env(local::CHANNEL, far_end.as_raw_fd().to_string())
            .env(local::CHANNEL_INODE, rustix::fs::fstat(&far_end)?.st_ino.to_string());

        command.env(survival::SURVIVORS, if launch.keep_going { "yes" } else { "no" });
        let reads_input = number == 0 && !launch.capture;
        if !reads_input {
            command.stdin(Stdio::null());
        }
        let (mut captured, mut errors) = (None, None);
        if launch.capture {
            let file = || memfd_create("rank-output", MemfdFlags::CLOEXEC).map(File::from);
            let [stdout, stderr] = captured.insert([file()?, file()?]);
            command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        } else if launch.ranks > 1 {
            let (reader, writer) = io::pipe()?;
            command.stderr(writer);
            errors = Some(reader);
        }
        // In a group of its own a rank's children can be ended too, but no terminal can be read.
        let leads_group = !(reads_input && io::stdin().is_terminal());
        if leads_group {
            command.process_group(0);
        }
        let tidies = launch.let_orphans_tidy;
        let prepare = move || {
            fcntl_setfd(&far_end, FdFlags::empty())?;
            match tidies {
                true => process::set_parent_process_death_signal(Some(Signal::TERM))?,
                false => tie_to_supervisor(&lifeline_end, leads_group)?,
            }
            if let Some(cpu) = cpu {
                let mut only = CpuSet::new();
                only.set(cpu);
                sched_setaffinity(None, &only)?;
            }
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls, which is safe between fork and exec.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;

        tracing::info!(rank = number, pid = child.id(), cpu, "rank started");
        let process = Process { child, leads_group, status: None, signals_sent: Vec::new() };
        Ok(Rank {
            exit: process::pidfd_open(Pid::from_child(&process.child), PidfdFlags::empty())?,
            process,
            channel: Some(channel),
            received: Vec::new(),
            errors,
            captured,
            _lifeline: lifeline,
        })
    }

    pub(super) fn status(&self) -> Option<ExitStatus> {
        self.process.status
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Takes the status of a rank whose `exit` is readable.
    pub(super) fn reap(&mut self) -> io::Result<ExitStatus> {
        Ok(*self.process.status.insert(self.process.child.wait()?))
    }

    pub(super) fn report(mut self) -> io::Result<RankReport> {
        let status = self.reap()?;
        let mut texts = [String::new(), String::new()];
        for (file, text) in self.captured.iter_mut().flatten().zip(&mut texts) {
            let mut bytes = Vec::new();
            file.rewind()?;
            file.read_to_end(&mut bytes)?;
            *text = String::from_utf8_lossy(&bytes).into_owned();
        }
        let [stdout, stderr] = texts;
        let ended = status.signal().is_some_and(|s| self.process.signals_sent.contains(&s));
        Ok(RankReport { status, ended, stdout, stderr })
    }
}

/// Has the kernel kill this process, or its group, when the lifeline's other end closes.
fn tie_to_supervisor(lifeline: &PipeReader, whole_group: bool) -> io::Result<()> {
    // This reaches no children, but holds even if the program closes its descriptors.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let me = process::getpid().as_raw_pid();
    let owner = if whole_group { -me } else { me };
    for (command, argument) in
        [(libc::F_SETOWN, owner), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
    {
        // SAFETY: each of these commands takes an integer.
        if unsafe { libc::fcntl(lifeline.as_raw_fd(), command, argument) } == -1 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(fcntl_setfd(lifeline.as_fd(), FdFlags::empty())?)
}

impl Process {
    /// Once reaped, the id may be another process's, so nothing is sent.
    fn signal(&mut self, signal: Signal) {
        if self.status.is_none() {
            self.signals_sent.push(signal.as_raw());
            let id = Pid::from_child(&self.child);
            if !self.leads_group || process::kill_process_group(id, signal).is_err() {
                let _ = process::kill_process(id, signal);
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.wait();
    }
}
