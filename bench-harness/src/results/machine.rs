//! Where and with what a run was made.

use std::collections::BTreeMap;
use std::{env, fs, thread};

use serde::{Deserialize, Serialize};

const SETTING_PREFIXES: [&str; 5] = ["FI_", "UCX_", "OMPI_", "MPIR_CVAR_", "TRANSPORT_"];
/// Marks of variables that carry a secret, or with which a launcher tells its ranks apart.
const PRIVATE: [&str; 12] = [
    "SECRET",
    "KEY",
    "TOKEN",
    "PASSW",
    "CREDENTIAL",
    "PRECONDITION",
    "_URI",
    "JOBID",
    "OMPI_ARGV",
    "TRANSPORT_CHANNEL",
    "TRANSPORT_RANK",
    "TRANSPORT_SIZE",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Machine {
    pub hosts: Vec<String>,
    /// The processor, cores and kernel of the first host.
    pub cpu: String,
    pub cores: usize,
    pub kernel: String,
    /// Where each thread was allowed to run.
    pub pinning: Vec<String>,
    /// The harness's version, and that of the library beneath each back end.
    pub versions: BTreeMap<String, String>,
    pub build: String,
    pub settings: BTreeMap<String, String>,
}

impl Machine {
    /// What this process can tell by itself. The ranks add the rest.
    pub(crate) fn here() -> Self {
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpus.lines().find(|line| line.starts_with("model name"));
        let system = rustix::system::uname();
        let [name, release, architecture] = [system.sysname(), system.release(), system.machine()]
            .map(|text| text.to_string_lossy());
        let settings = env::vars_os().filter_map(|(name, value)| {
            let name = name.into_string().ok().filter(|name| is_setting(name))?;
            Some((name, value.to_string_lossy().into_owned()))
        });
        let checks = if cfg!(debug_assertions) { "on" } else { "off" };
        Machine {
            cpu: model
                .and_then(|line| line.split_once(": "))
                .map_or(&*architecture, |it| it.1)
                .into(),
            cores: thread::available_parallelism().map_or(1, usize::from),
            kernel: format!("{name} {release} {architecture}"),
            versions: [(env!("CARGO_PKG_NAME").into(), env!("CARGO_PKG_VERSION").into())].into(),
            build: format!("opt-level {}, debug assertions {checks}", env!("OPT_LEVEL")),
            settings: settings.collect(),
            ..Machine::default()
        }
    }

    /// Each fact that is known, with its name.
    pub(crate) fn facts(&self) -> Vec<(&'static str, String)> {
        let join = |map: &BTreeMap<_, _>, between| {
            map.iter()
                .map(|(name, value)| format!("{name}{between}{value}"))
                .collect::<Vec<_>>()
                .join("; ")
        };
        let cores = if self.cores > 0 { self.cores.to_string() } else { String::new() };
        let facts = [
            ("Hosts", self.hosts.join(", ")),
            ("Processor", self.cpu.clone()),
            ("Cores", cores),
            ("Kernel", self.kernel.clone()),
            ("Pinning", self.pinning.join("; ")),
            ("Versions", join(&self.versions, ": ")),
            ("Build", self.build.clone()),
            ("Settings", join(&self.settings, "=")),
        ];
        facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }
}

fn is_setting(name: &str) -> bool {
    let upper = name.to_uppercase();
    SETTING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        && !PRIVATE.iter().any(|mark| upper.contains(mark))
}
