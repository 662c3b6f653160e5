//! How a job ended.

use std::ffi::CStr;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// How a job ended. Displays as one line for each thing that went wrong.
#[derive(Clone, Debug)]
#[must_use = "the job may have failed"]
pub struct Report {
    /// Each rank's fate, in the order of the ranks.
    pub ranks: Vec<RankReport>,
    /// Why the job was ended early, if it was.
    pub stop: Option<Stop>,
}

/// How one rank ended.
#[derive(Clone, Debug)]
pub struct RankReport {
    /// Its exit code or fatal signal.
    pub status: ExitStatus,
    /// Whether that signal was the supervisor's, so that the rank is not to blame.
    pub ended: bool,
    /// Its standard output, if captured.
    pub stdout: String,
    /// Its standard error, if captured.
    pub stderr: String,
}

/// Why a job was ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// This rank was the first seen to fail.
    Failed(u32),
    /// The job ran for longer than this.
    Deadline(Duration),
    /// The supervisor caught this signal.
    Interrupted(i32),
}

impl Report {
    /// Whether every rank ran to its end and exited with 0.
    pub fn success(&self) -> bool {
        self.exit_code() == 0
    }

    /// The ranks that failed by themselves, likeliest cause first: a rank that a signal killed
    /// often makes the others exit with an error.
    pub fn failures(&self) -> Vec<(u32, ExitStatus)> {
        let failed = (0..).zip(&self.ranks).filter(|(_, r)| !r.status.success() && !r.ended);
        let mut failures: Vec<_> = failed.map(|(number, rank)| (number, rank.status)).collect();
        failures.sort_by_key(|&(number, status)| {
            (status.signal().is_none(), self.stop != Some(Stop::Failed(number)))
        });
        failures
    }

    /// A code for the supervisor to exit with, as a shell would give: the first failure's own,
    /// 128 plus a signal's number, or 124 for the deadline.
    pub fn exit_code(&self) -> u8 {
        let code = match (self.stop, self.failures().first()) {
            (Some(Stop::Deadline(_)), _) => 124,
            (Some(Stop::Interrupted(signal)), _) => 128 + signal,
            (_, Some((_, status))) => status.code().unwrap_or(128 + status.signal().unwrap_or(0)),
            (_, None) => 0,
        };
        code as u8
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = match self.stop {
            Some(Stop::Deadline(time)) => vec![format!("the job did not finish within {time:?}")],
            Some(Stop::Interrupted(signal)) => vec![format!("interrupted by {}", name(signal))],
            _ if self.success() => vec!["every rank succeeded".into()],
            _ => Vec::new(),
        };
        for (number, status) in self.failures() {
            lines.push(format!("rank {number} {}", describe(status)));
        }
        let ended = (0..).zip(&self.ranks).filter(|(_, rank)| rank.ended);
        match &ended.map(|(number, _): (u32, _)| number.to_string()).collect::<Vec<_>>()[..] {
            [] => {}
            [one] => lines.push(format!("ended rank {one}")),
            several => lines.push(format!("ended ranks {}", several.join(", "))),
        }
        f.write_str(&lines.join("\n"))
    }
}

pub(super) fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("was killed by {}", name(signal)),
        None => format!("exited with status {}", status.code().unwrap_or_default()),
    }
}

fn name(signal: i32) -> String {
    // SAFETY: it returns a C string for any number, valid until this thread's next call.
    let text = unsafe { CStr::from_ptr(libc::strsignal(signal)) };
    format!("signal {signal} ({})", text.to_string_lossy())
}
