//! Removes the shm provider's files however this process ends.
//!
//! The provider finds a peer by opening a file in `/dev/shm`, and nothing in this process can
//! remove that after SIGKILL. A sleeping shell can. It waits for the whole job, because libfabric
//! 1.17 crashes on a first message whose sender's file has gone: each process holds one FIFO open
//! for writing, and each shell reads it to its end.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, Command, Stdio};

use rustix::fs::{CWD, Mode};
use rustix::io::Errno;
use transport_core::{Result, error};

const FOLDER: &str = "/dev/shm";
const SCHEME: &str = "fi_ns://";

/// The shell, which is ended when this is dropped. Forget it to leave the files to the shell.
pub struct Janitor {
    prefix: String,
    fifo: String,
    writer: Option<File>,
    reader: File,
    shell: Child,
}

impl Janitor {
    pub fn start(job_id: u128) -> Result<Self> {
        Self::spawn(job_id).map_err(|cause| {
            error!(Unavailable, "the provider shm needs {FOLDER} and /bin/sh: {cause}; try tcp")
        })
    }

    fn spawn(job_id: u128) -> io::Result<Self> {
        // Process ids repeat, over time and across containers that share the folder.
        let prefix = format!("transport-{:016x}-", RandomState::new().hash_one(process::id()));
        let fifo = format!("{FOLDER}/transport-job-{job_id:x}");
        let writer = loop {
            match rustix::fs::mkfifoat(CWD, &fifo, Mode::RUSR | Mode::WUSR) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(cause) => return Err(cause.into()),
            }
            match File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(&fifo)
            {
                // A rank that has already finished has removed it.
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                writer => break writer?,
            }
        };
        let same = format!("/proc/self/fd/{}", writer.as_raw_fd());
        let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&same)?;
        let script = r#"trap '' HUP INT TERM; read -r _; command -p rm -f "./$0"* "$1""#;
        let shell = Command::new("/bin/sh")
            .args(["-c", script, &prefix, &fifo])
            .env_clear()
            .current_dir(FOLDER)
            // Launchers kill a rank's whole process group.
            .process_group(0)
            .stdin(File::open(&same)?)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Janitor { prefix, fifo, writer: Some(writer), reader, shell })
    }

    /// The name for a context's endpoint, and so for its file.
    pub fn endpoint_name(&self, context: u16) -> String {
        format!("{SCHEME}{}{context}\0", self.prefix)
    }
}

/// Whether the endpoint with this name has a file here.
pub fn has_file(name: &[u8]) -> bool {
    let file = name.strip_prefix(SCHEME.as_bytes()).and_then(|rest| rest.strip_suffix(&[0]));
    file.is_some_and(|file| Path::new(FOLDER).join(OsStr::from_bytes(file)).exists())
}

impl Drop for Janitor {
    /// The provider has removed its own files by now. Errors mean that the work is done already.
    fn drop(&mut self) {
        self.writer = None;
        let last = matches!(self.reader.read(&mut [0]), Ok(0));
        if last {
            let _ = fs::remove_file(&self.fifo);
        }
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

/// Whether two of the names that janitors give belong to different contexts of one process.
pub fn are_siblings(one: &[u8], other: &[u8]) -> bool {
    let process = |name: &[u8]| name.iter().rposition(|&byte| byte == b'-');
    one != other && process(one).is_some_and(|end| other.starts_with(&one[..=end]))
}
