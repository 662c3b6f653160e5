//! The MPI back end, for Open MPI and MPICH.
//!
//! MPI is linked at build time, so this crate is empty without its feature `mpi`. The variable
//! `MPICC` picks the MPI to build against.
//!
//! Packets and large payloads are point-to-point messages on private communicators. The core
//! emulates RMA on those, unless the provider is `rma`, which uses windows.
#![cfg(feature = "mpi")]

mod communicator;
mod driver;
mod fabric;
mod gate;
mod library;
mod link;
mod memory;
mod packets;
mod pool;
mod runtime;
mod transfers;

pub use communicator::MpiCommunicator;
pub use fabric::{discover, open};
pub use library::{failure, launcher, launcher_path};
/// The bindings that this crate is built on.
pub use mpi;
pub use runtime::Network;
