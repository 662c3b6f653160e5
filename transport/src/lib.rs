//! Active messages, RMA and atomics over shared memory, libfabric, UCX and MPI, behind one trait.
//!
//! [`init`] joins the job that a launcher started and returns this rank's first [`Context`], which
//! implements [`Transport`]. [`Options`] chooses the back end and how the ranks meet, and
//! [`discover`] lists what this machine has.
//!
//! ```
//! let context = transport::init()?;
//! # use transport::Ops;
//! println!("{:?}", context.job());
//! # Ok::<(), transport::Error>(())
//! ```

mod auto;
mod backends;
mod discovery;
mod options;
mod start;

pub use backends::{Backend, backends, register};
pub use discovery::{Discovery, discover};
pub use options::{Options, Reach};
pub use transport_core::*;
pub use transport_launch as launch;
pub use transport_launch::log_to_stderr;
#[cfg(feature = "mpi")]
pub use transport_mpi::mpi;

/// The file is a link to `docs/guide.md`, which `cargo package` follows.
#[cfg(doctest)]
#[doc = include_str!("../guide.md")]
struct Guide;

/// Joins the job with the default [`Options`], and opens context 0.
///
/// # Errors
/// As for [`Options::init`].
pub fn init() -> Result<Context> {
    Options::new().init()
}
