//! The back ends, by name.

use parking_lot::RwLock;
use transport_core::driver::{Fabric, FabricInfo, FabricOptions};
use transport_core::{Result, error};

/// A back end that [`Options::backend`](crate::Options::backend) can name.
#[derive(Clone, Copy, Debug)]
pub struct Backend {
    /// Its name: letters, digits, `-` and `_`. Case does not count.
    pub name: &'static str,
    /// Opens it for this process.
    pub open: fn(&FabricOptions) -> Result<Box<dyn Fabric>>,
    /// Describes what `open` could give, or says how to get the back end.
    pub discover: fn(&FabricOptions) -> Result<Vec<FabricInfo>>,
}

pub(crate) const DEFAULT: &str = "auto";

const BUILT_IN: &[Backend] = &[
    Backend { name: "shm", open: transport_shm::open, discover: transport_shm::discover },
    Backend { name: "ofi", open: transport_ofi::open, discover: transport_ofi::discover },
    Backend { name: "ucx", open: transport_ucx::open, discover: transport_ucx::discover },
    MPI,
    Backend { name: "auto", open: crate::auto::open, discover: crate::auto::discover },
];

#[cfg(feature = "mpi")]
const MPI: Backend =
    Backend { name: "mpi", open: transport_mpi::open, discover: |_| transport_mpi::discover() };

#[cfg(not(feature = "mpi"))]
const MPI: Backend = Backend { name: "mpi", open: |_| without_mpi(), discover: |_| without_mpi() };

#[cfg(not(feature = "mpi"))]
fn without_mpi<T>() -> Result<T> {
    Err(error!(
        Unavailable,
        "this build lacks the back end mpi: install an MPI (Debian: libopenmpi-dev or \
         libmpich-dev) and libclang-dev, and build with --features mpi"
    ))
}

static REGISTERED: RwLock<Vec<Backend>> = RwLock::new(Vec::new());

/// Adds a back end from another crate, in place of any that was registered under its name.
///
/// # Errors
/// If the name is that of a built-in back end, or holds other characters than it may.
pub fn register(backend: Backend) -> Result<()> {
    let name = backend.name;
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return Err(error!(Invalid, "a back end's name is letters, digits, - and _, not {name:?}"));
    }
    if BUILT_IN.iter().any(|other| other.is_named(name)) {
        return Err(error!(Invalid, "the back end {name} is built in: choose another name"));
    }
    let mut registered = REGISTERED.write();
    registered.retain(|other| !other.is_named(name));
    registered.push(backend);
    Ok(())
}

/// Every back end, built in or [registered](register). Loads nothing, unlike
/// [`discover`](crate::discover).
pub fn backends() -> Vec<Backend> {
    [BUILT_IN, &REGISTERED.read()].concat()
}

pub(crate) fn find(name: &str) -> Result<Backend> {
    let all = backends();
    all.iter().copied().find(|backend| backend.is_named(name)).ok_or_else(|| {
        let names: Vec<_> = all.iter().map(|backend| backend.name).collect();
        error!(Invalid, "there is no back end {name:?}: choose from {}", names.join(", "))
    })
}

impl Backend {
    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}
