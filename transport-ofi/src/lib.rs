//! The libfabric back end: packets, RMA, atomics and bulk moves on reliable datagram endpoints.
//!
//! libfabric 1.17 or later is loaded on first use. Applications open this back end through the
//! `transport` crate, as `ofi`; `docs/backends/ofi.md` lists providers and settings.

mod addresses;
pub mod bare;
mod bell;
mod closing;
mod domain;
mod driver;
mod endpoint;
mod fabric;
mod janitor;
mod library;
mod memory;
mod offer;
mod operations;
mod pacing;
mod packets;
mod peers;
mod port;
mod providers;
mod request;
mod strict;
mod transfers;

pub use fabric::{discover, open};
