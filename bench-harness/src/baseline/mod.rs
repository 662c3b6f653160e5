//! The same tests on the libraries' own APIs, to show what the abstraction costs.

mod areas;
mod bare;
mod loops;
#[cfg(feature = "mpi")]
mod mpi;
mod ofi;
mod ucx;

use transport::{Result, error};

pub use bare::{Area, Bare, Matching, Pairing, TAG, lacks};
pub(crate) use loops::Baseline;
pub use loops::Opened;

/// Opens the baseline of the back end that `pairing` describes.
pub(crate) fn open(pairing: Pairing<'_>) -> Result<Opened> {
    match pairing.info.backend.as_str() {
        "ofi" => Opened::new::<ofi::Libfabric>(pairing),
        "ucx" => Opened::new::<ucx::BareUcp>(pairing),
        #[cfg(feature = "mpi")]
        "mpi" => Opened::new::<mpi::Mpi>(pairing).map(mpi::with_collectives),
        other => Err(error!(Unsupported, "{other} has no bare API beneath it")),
    }
}
