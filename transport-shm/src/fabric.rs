//! The back end, once for each process.

use std::sync::Arc;

use transport_core::driver::{Driver, Fabric, FabricInfo, FabricOptions, Limits, Segment};
use transport_core::{Result, error};

use crate::driver::ShmDriver;
use crate::memory::Heap;

pub(crate) const LIMITS: Limits = Limits {
    stream_packet: (32 << 10) + 64,
    max_pushed: 256 << 10,
    min_piece: (4 << 10) + 64,
    coalesce: false,
    durable: true,
    mapped: true,
    ..Limits::packets((32 << 10) + 64)
};

// A longer packet might fit neither before the end of an empty ring nor after it.
const _: () = assert!(2 * LIMITS.max_packet < crate::shared::NARROW_LAP);

/// Opens shared memory. It reaches only peers on this host, whatever `options` says of others.
pub fn open(options: &FabricOptions) -> Result<Box<dyn Fabric>> {
    check_provider(options)?;
    Ok(Box::new(ShmFabric { heap: Heap::create()?, host: transport_launch::host_id()? }))
}

/// Describes what [`open`] gives.
pub fn discover(options: &FabricOptions) -> Result<Vec<FabricInfo>> {
    check_provider(options).map(|()| vec![info()])
}

fn check_provider(options: &FabricOptions) -> Result<()> {
    match options.provider.as_deref() {
        None | Some("memfd") => Ok(()),
        Some(other) => Err(error!(Invalid, "shm has no provider `{other}`: its only one is memfd")),
    }
}

fn info() -> FabricInfo {
    FabricInfo {
        backend: "shm".into(),
        provider: "memfd".into(),
        library: concat!("transport-shm ", env!("CARGO_PKG_VERSION")).into(),
        wire: "shared memory".into(),
        device: String::new(),
        other_hosts: false,
        passive_target: false,
        limits: LIMITS,
    }
}

struct ShmFabric {
    heap: Arc<Heap>,
    host: [u8; 16],
}

// SAFETY: its drivers and its segments share one heap.
unsafe impl Fabric for ShmFabric {
    fn info(&self) -> FabricInfo {
        info()
    }

    fn open(&self, _context: u16) -> Result<Box<dyn Driver>> {
        let driver = ShmDriver::open(self.heap.clone(), self.host)
            .map_err(|cause| error!(Unavailable, "shm cannot open a context: {cause}"))?;
        Ok(Box::new(driver))
    }

    fn allocate(&self, len: usize) -> Result<Option<Box<dyn Segment>>> {
        self.heap.allocate(len).map(Some)
    }
}
