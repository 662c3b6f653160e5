//! Which MPI is linked, what its errors mean, and how its jobs are started.

use std::env;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use mpi::ffi;
use transport_core::{Error, Result, error};

/// Calls a function of [`mpi::ffi`] by name, and turns its return code into a [`Result`].
#[macro_export]
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match $crate::mpi::ffi::$function($($argument),*) {
            0 => Ok(()),
            code => Err($crate::failure(stringify!($function), code)),
        }
    };
}

/// The error for a code that MPI has returned.
#[cold]
pub fn failure(activity: &str, code: c_int) -> Error {
    let mut text = [0u8; ffi::MPI_MAX_ERROR_STRING as usize];
    let mut len = 0;
    // SAFETY: the buffer has the size that MPI asks for.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast::<c_char>(), &mut len) };
    error!(Fabric, "{activity} failed: {}", String::from_utf8_lossy(&text[..len as usize]))
}

/// A buffer length as MPI counts it. The limits that the driver reports keep it in range.
pub(crate) fn count(len: usize) -> c_int {
    c_int::try_from(len).expect("a length within the driver's limits")
}

/// The two lines of MPI implementations. Most vendors' derive from MPICH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    OpenMpi,
    Mpich,
}

impl Family {
    pub fn linked() -> Self {
        if name().contains("Open MPI") { Self::OpenMpi } else { Self::Mpich }
    }

    /// The longest message that goes through shared memory without a handshake.
    pub fn local_eager_limit(self) -> usize {
        match self {
            Self::OpenMpi => 4032,
            Self::Mpich => 8240,
        }
    }

    /// The environment variables that choose the network, the first of which takes an interface.
    pub fn interface_variables(self) -> [&'static str; 2] {
        match self {
            Self::OpenMpi => ["OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_btl_tcp_if_exclude"],
            Self::Mpich => ["UCX_NET_DEVICES", "FI_TCP_IFACE"],
        }
    }
}

/// The library's name and version, such as `Open MPI v4.1.4`. Does not start MPI.
pub(crate) fn name() -> String {
    let text = mpi::environment::library_version().unwrap_or_default();
    let words = text.split([',', '\n']).next().unwrap_or_default().split_whitespace();
    words.filter(|&word| word != "Version:").collect::<Vec<_>>().join(" ")
}

/// The launcher of the linked MPI, with no arguments. Another MPI's would start jobs of one.
pub fn launcher_path() -> Result<PathBuf> {
    // Debian installs both families side by side under these names.
    let (suffixed, package) = match Family::linked() {
        Family::OpenMpi => ("mpiexec.openmpi", "openmpi-bin"),
        Family::Mpich => ("mpiexec.mpich", "mpich"),
    };
    let beside_library = library_path().and_then(|path| Some(path.parent()?.with_file_name("bin")));
    let search_path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = beside_library
        .into_iter()
        .chain(env::split_paths(&search_path))
        .flat_map(|folder| [folder.join(suffixed), folder.join("mpiexec")]);
    candidates.find(|path| path.is_file()).ok_or_else(|| {
        error!(Unavailable, "found no mpiexec for {}: install {package} or add it to PATH", name())
    })
}

fn library_path() -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data, and on success its name is a C string that the loader keeps.
    unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        (libc::dladdr(ffi::MPI_Init as *const _, &mut info) != 0).then(|| {
            Path::new(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes())).to_owned()
        })
    }
}

/// A command that starts `ranks` processes on this host with the linked MPI's own launcher. Add
/// the program and its arguments.
///
/// It works as root and with more ranks than cores, pins nothing, and keeps to loopback.
pub fn launcher(ranks: u32) -> Result<Command> {
    let mut command = Command::new(launcher_path()?);
    match Family::linked() {
        Family::OpenMpi => command
            .args(["--allow-run-as-root", "--oversubscribe", "--use-hwthread-cpus"])
            .args(["--bind-to", "none"])
            // Probing for NICs that one host does not need takes longer than most short jobs.
            .args(["--mca", "pml", "ob1"])
            .args(["--mca", "oob_tcp_if_include", "lo", "--mca", "btl_tcp_if_include", "lo"]),
        Family::Mpich => command.args(["-iface", "lo", "-genv", "UCX_NET_DEVICES", "lo"]),
    };
    command.arg("-n").arg(ranks.to_string());
    Ok(command)
}
