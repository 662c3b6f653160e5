//! Finds the launcher that started this process, and keeps the one connection to it.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{io, process, ptr};

use parking_lot::ReentrantMutex;
use rustix::io::{Errno, FdFlags};
use rustix::net::SendFlags;
use transport_core::{Error, Result, error};

use super::{Bootstrap, local, pmi, pmix};
use crate::settings::variable;

/// How long a launcher may take over a request that waits for no other rank.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(20);

/// Where launchers announce the job's size. `SLURM_NTASKS` is not here: a batch script has it too.
const SIZE_VARIABLES: [&str; 4] =
    [local::SIZE, "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// A connection to a launcher.
pub(super) trait Launcher: Send {
    /// This rank and the job's size.
    fn place(&self) -> (u32, u32);

    /// `round` counts this process's all-gathers.
    fn all_gather(&mut self, round: u64, mine: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Tells the launcher that this process is about to exit with success.
    fn finish(&mut self) {}
}

struct Connection {
    /// After one failure the ranks are out of step, so the error stays.
    launcher: Result<Box<dyn Launcher>>,
    rounds: u64,
    /// A forked child inherits all this, but must not speak for the rank.
    owner: u32,
}

static CONNECTION: ReentrantMutex<RefCell<Option<Connection>>> =
    ReentrantMutex::new(RefCell::new(None));

impl Connection {
    fn launcher(&mut self) -> Result<&mut Box<dyn Launcher>> {
        if self.owner != process::id() {
            return Err(error!(Invalid, "a rank's forked child can only start a job of one"));
        }
        self.launcher.as_mut().map_err(|error| error.clone())
    }

    fn all_gather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.rounds += 1;
        let round = self.rounds;
        let all = self.launcher()?.all_gather(round, mine);
        all.inspect_err(|error| self.launcher = Err(error.clone()))
    }
}

/// A bootstrap through the launcher, if there is one.
pub(super) fn bootstrap() -> Result<Option<Bootstrap<'static>>> {
    let turn = CONNECTION.lock();
    if turn.borrow().is_none() {
        let Some(launcher) = connect().transpose() else { return Ok(None) };
        turn.replace(Some(Connection { launcher, rounds: 0, owner: process::id() }));
        // SAFETY: `finish` has the type that `on_exit` calls, and ignores its argument.
        unsafe { on_exit(finish, ptr::null_mut()) };
    }
    let (rank, size) = turn.borrow_mut().as_mut().expect("set above").launcher()?.place();
    let all_gather = move |mine: &[u8]| turn.borrow_mut().as_mut().expect("kept").all_gather(mine);
    Bootstrap::new(rank, size, all_gather).map(Some)
}

fn connect() -> Result<Option<Box<dyn Launcher>>> {
    let is_set = |name| variable(name).is_some();
    // Launchers nest, as `mpirun` does inside `srun`, and the innermost one counts.
    let mut launcher: Box<dyn Launcher> = if is_set(local::CHANNEL) {
        Box::new(local::Client::connect()?)
    } else if is_set("PMI_FD") && !is_set("OMPI_COMM_WORLD_SIZE") {
        Box::new(pmi::Client::connect()?)
    } else if is_set("PMIX_NAMESPACE") {
        Box::new(pmix::Client::connect()?)
    } else if is_set("PMI_PORT") {
        return Err(error!(Unsupported, "PMI_PORT is set: start mpiexec without -pmi-port"));
    } else {
        return match announced_size() {
            Some((name, size)) if size > 1 => Err(error!(
                Unavailable,
                "{name} announces {size} ranks, but the launcher offers neither PMIx nor PMI: \
                 use srun --mpi=pmix, srun --mpi=pmi2, mpirun or transport-run"
            )),
            _ => Ok(None),
        };
    };
    match announced_size() {
        Some((name, size)) if size > 1 && launcher.place().1 == 1 => {
            launcher.finish();
            Err(error!(Unavailable, "{name} announces {size} ranks, but the launcher knows of one"))
        }
        _ => Ok(Some(launcher)),
    }
}

/// The job's size according to the environment, and the variable that says so.
pub fn announced_size() -> Option<(&'static str, u32)> {
    SIZE_VARIABLES.into_iter().find_map(|name| Some((name, number(name).ok()?)))
}

unsafe extern "C" {
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// A rank that fails says no goodbye, so that its launcher ends the others.
extern "C" fn finish(status: c_int, _: *mut c_void) {
    if status == 0
        && let Some(turn) = CONNECTION.try_lock()
        && let Ok(mut connection) = turn.try_borrow_mut()
        && let Some(Ok(launcher)) = connection.as_mut().map(Connection::launcher)
    {
        launcher.finish();
    }
}

pub(super) fn number(name: &str) -> Result<u32> {
    let text = variable(name).unwrap_or_default();
    text.parse().map_err(|_| error!(Invalid, "the launcher's {name} is {text:?}, not a number"))
}

/// A handle of our own on the inherited socket whose descriptor the variable `name` holds.
pub(super) fn inherited_socket(name: &str) -> Result<UnixStream> {
    let descriptor = number(name)?;
    let adopt = || -> io::Result<UnixStream> {
        let raw = RawFd::try_from(descriptor).map_err(|_| Errno::BADF)?;
        // SAFETY: the launcher lends it for the life of the process. If it is closed after all,
        // the first call fails.
        let inherited = unsafe { BorrowedFd::borrow_raw(raw) };
        rustix::net::sockopt::socket_type(inherited)?;
        rustix::io::fcntl_setfd(inherited, FdFlags::CLOEXEC)?;
        Ok(inherited.try_clone_to_owned()?.into())
    };
    adopt().map_err(|cause| not_inherited(name, cause))
}

pub(super) fn not_inherited(name: &str, cause: impl std::fmt::Display) -> Error {
    error!(
        Unavailable,
        "the launcher does not answer on the descriptor in {name} ({cause}): a wrapper must leave \
         it open, and a rank's child process must start with Options::alone"
    )
}

/// Like `write_all`, but without the SIGPIPE that would kill a C program.
pub(crate) fn send_all(socket: &UnixStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let send = || rustix::net::send(socket, bytes, SendFlags::NOSIGNAL);
        bytes = &bytes[rustix::io::retry_on_intr(send)?..];
    }
    Ok(())
}
