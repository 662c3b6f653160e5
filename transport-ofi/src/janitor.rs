//! Removes the shm provider's files however this process ends.
//!
//! The provider finds a peer by opening a file in `/dev/shm`, so the file must stay as long as
//! its endpoint, and nothing in this process can remove it after SIGKILL. A shell that sleeps on
//! a pipe from this process can.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, Stdio};

use transport_core::{Result, error};

/// The shell. It ends when this is dropped.
pub struct Janitor {
    prefix: String,
    shell: Child,
}

impl Janitor {
    pub fn start() -> Result<Self> {
        // Process ids repeat, over time and across containers that share the folder.
        let prefix = format!("transport-{:016x}-", RandomState::new().hash_one(process::id()));
        let script = r#"trap '' HUP INT TERM; read -r _; command -p rm -f /dev/shm/"$0"*"#;
        let shell = Command::new("/bin/sh")
            .args(["-c", script, &prefix])
            .env_clear()
            .current_dir("/")
            // Launchers kill a rank's whole process group.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|cause| {
                error!(Unavailable, "the provider shm needs /bin/sh to clean up: {cause}; try tcp")
            })?;
        Ok(Janitor { prefix, shell })
    }

    /// The name for a context's endpoint, and so for its file.
    pub fn endpoint_name(&self, context: u16) -> String {
        format!("fi_ns://{}{context}\0", self.prefix)
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // A line, since a forked child may hold the pipe open. Errors mean that it has gone.
        if let Some(pipe) = &mut self.shell.stdin {
            let _ = std::io::Write::write_all(pipe, b"\n");
        }
        let _ = self.shell.wait();
    }
}
