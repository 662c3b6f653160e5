//! Who am I, where are the others, and are they alive.
//!
//! - [`Launch`] starts and supervises ranks on this host. `transport-run` is its command line.
//! - [`Bootstrap`] gives a rank its number and an all-gather, from whichever launcher started it.
//! - [`SocketRoster`] is the side channel that carries notes and tells of deaths.
//! - [`library`] loads C libraries and undoes what they do to the process.
//!
//! Applications need none of this by name: `transport::init` puts it together.

mod bootstrap;
mod host;
mod interface;
pub mod library;
mod logging;
mod roster;
pub mod settings;
mod spawn;

pub use bootstrap::{Bootstrap, announced_size, pmi_reply::PmiReply, survival::may_outlive_peers};
pub use host::host_id;
pub use interface::Interface;
pub use logging::log_to_stderr;
pub use roster::{RosterOptions, SocketRoster};
pub use spawn::{Launch, RankReport, Report, Stop, cpus_to_pin};

use std::io;

use transport_core::{Error, error};

/// Turns a failed system call into an error that says what it was for.
fn cannot<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> Error {
    move |cause| error!(Unavailable, "cannot {action}: {}", cause.into())
}
