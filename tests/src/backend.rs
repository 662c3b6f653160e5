//! The back ends that the suite runs on.

use std::process::Command;
use std::time::Duration;

use crate::{Case, Needs};

/// Every back end and provider of this workspace. Add a line to test another.
pub fn backends() -> Vec<Backend> {
    vec![
        Backend::new("shm"),
        Backend::new("auto"),
        Backend::new("ofi:tcp"),
        // It takes locks in shared memory, which a killed process may hold. `ofi` does not pick it then.
        Backend::new("ofi:shm").lacks(Needs::SURVIVAL),
        Backend::new("ofi:sockets"),
        Backend::new("ofi:udp;ofi_rxd").lacks(Needs::GUESTS),
        Backend::new("ofi:tcp+virtual").only(REGISTRATION),
        Backend::new("ofi:tcp+offset").only(REGISTRATION),
        Backend::new("ofi:tcp+strict").only(DATA_PATHS),
        Backend::new("ofi:sockets+virtual+strict").only(&["atomics"]),
        Backend::new("ofi:sockets").scalable(16).only(&["contexts", "sleeping", "closing"]),
        Backend::new("ucx:shm"),
        Backend::new("ucx:tcp"),
        // Only then are UCX's own puts, gets, atomics and rendezvous used.
        Backend::new("ucx:tcp")
            .variant("native")
            .env("TRANSPORT_SURVIVORS", "no")
            .lacks(Needs::all()),
        #[cfg(feature = "mpi")]
        Backend::new("mpi").launched_by(transport_mpi::launcher),
        #[cfg(feature = "mpi")]
        Backend::new("mpi:rma").launched_by(transport_mpi::launcher),
        Backend::new("auto").variant("hosts").under(OWN_HOST).lacks(Needs::GUESTS),
        Backend::new("shm").variant("valgrind").under(VALGRIND).only(&["soundness"]),
        Backend::new("ofi:tcp").variant("valgrind").under(VALGRIND).only(&["soundness"]),
        Backend::new("ucx:tcp").variant("valgrind").under(VALGRIND).only(&["soundness"]),
    ]
}

const REGISTRATION: &[&str] = &["rma", "regions", "capabilities"];
const DATA_PATHS: &[&str] = &["messages", "rma", "regions", "atomics", "soundness"];
// A rank with process ids of its own counts as another host, which loopback still reaches. The
// shell is the namespace's first process, because that one cannot kill itself.
const OWN_HOST: &[&str] =
    &["unshare", "-pf", "--kill-child", "--mount-proc", "sh", "-c", "\"$@\"; exit", "sh"];
// Valgrind cannot see what a peer writes, or that padding in a packet is never read.
const VALGRIND: &[&str] =
    &["valgrind", "--quiet", "--error-exitcode=9", "--undef-value-errors=no", "--fair-sched=yes"];

/// Makes the command that starts this many ranks, to which the program is appended.
pub type Launcher = fn(u32) -> transport::Result<Command>;

/// A back end with its provider and settings: one column of the test matrix.
#[derive(Clone, Debug)]
pub struct Backend {
    pub(crate) label: String,
    pub(crate) name: String,
    pub(crate) environment: Vec<(String, String)>,
    pub(crate) launcher: Option<Launcher>,
    pub(crate) wrapper: Vec<String>,
    pub(crate) long: bool,
    pub(crate) scalable: Option<u16>,
    lacks: Needs,
    only: Vec<String>,
}

impl Backend {
    /// `NAME` or `NAME:PROVIDER`. Its tests are called `@NAME:PROVIDER::MODULE::CASE`.
    pub fn new(label: &str) -> Self {
        Backend {
            label: label.into(),
            name: label.into(),
            environment: Vec::new(),
            launcher: None,
            wrapper: Vec::new(),
            long: false,
            scalable: None,
            lacks: Needs::empty(),
            only: Vec::new(),
        }
    }

    /// Tells it from another line with the same provider, by adding `+variant` to its tests' names.
    #[must_use]
    pub fn variant(mut self, variant: &str) -> Self {
        self.label = format!("{}+{variant}", self.label);
        self
    }

    /// Puts up to this many contexts on one scalable endpoint, as the variant `+scalable`.
    #[must_use]
    pub fn scalable(self, contexts: u16) -> Self {
        Backend { scalable: Some(contexts), ..self }.variant("scalable")
    }

    /// Sets an environment variable for its ranks.
    #[must_use]
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Runs only the cases whose `MODULE::CASE` starts with one of these, for a variant that
    /// differs in nothing else.
    #[must_use]
    pub fn only(mut self, prefixes: &[&str]) -> Self {
        self.only = prefixes.iter().map(|&prefix| prefix.into()).collect();
        self
    }

    /// Leaves out the cases that need what it cannot do by design.
    #[must_use]
    pub fn lacks(self, lacks: Needs) -> Self {
        Backend { lacks, ..self }
    }

    /// Has an MPI launcher start the ranks, which then find each other through it.
    #[must_use]
    pub fn launched_by(self, launcher: Launcher) -> Self {
        Backend { launcher: Some(launcher), ..self }.lacks(Needs::all())
    }

    /// Runs each rank under a tool such as valgrind, and only with the long tests. A case fails
    /// unless the tool then exits with success.
    #[must_use]
    pub fn under(self, command: &[&str]) -> Self {
        Backend { wrapper: command.iter().map(|&word| word.into()).collect(), long: true, ..self }
    }

    pub(crate) fn deadline<T>(&self, case: &Case<T>) -> Duration {
        case.deadline * if self.wrapper.is_empty() { 1 } else { 10 }
    }

    pub(crate) fn runs<T>(&self, case: &Case<T>) -> bool {
        let chosen = self.only.is_empty() || self.only.iter().any(|p| case.name.starts_with(p));
        chosen && !self.lacks.intersects(case.needs)
    }
}
