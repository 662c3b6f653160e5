//! The UCX back end: packets are UCP active messages, bulk moves are tagged messages, and puts,
//! gets and integer atomics are UCP's own. `libucp` is loaded when the back end is first opened.
//!
//! [`FabricOptions::provider`] is `shm`, `tcp`, or any list that `UCX_TLS` takes.

mod driver;
mod fabric;
mod greeting;
mod library;
mod links;
mod mailbox;
mod memory;
mod packets;
mod seal;
mod settings;
mod transfers;
mod transports;
pub mod ucp;
mod unjam;

use transport_core::Result;
use transport_core::driver::{Fabric, FabricInfo, FabricOptions};

use crate::fabric::UcxFabric;
use crate::transports::Selection;

/// Opens UCX for this process.
pub fn open(options: &FabricOptions) -> Result<Box<dyn Fabric>> {
    Ok(Box::new(UcxFabric::open(options)?))
}

/// Describes each provider that [`open`] would take with these options.
pub fn discover(options: &FabricOptions) -> Result<Vec<FabricInfo>> {
    let ucx = library::load()?;
    let describe = |each: &Selection| {
        Ok(fabric::describe(ucx, each, settings::limits_for(each.wire, options)?))
    };
    Selection::all(ucx, options)?.iter().map(describe).collect()
}
