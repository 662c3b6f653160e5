//! The back end of a process: one UCP context, and the memory allocated from it.

use std::sync::Arc;

use transport_core::driver::{Driver, Fabric, FabricInfo, FabricOptions, Limits, Segment};
use transport_core::{AtomicOp, AtomicType, Result};
use ucx_sys::Ucx;

use crate::driver::UcxDriver;
use crate::memory::Segments;
use crate::transports::{Selection, Wire};
use crate::ucp::Context;
use crate::{library, settings, transfers};

pub(crate) struct UcxFabric {
    context: Arc<Context>,
    segments: Arc<Segments>,
}

impl UcxFabric {
    pub fn open(options: &FabricOptions) -> Result<Self> {
        Ok(UcxFabric { context: Context::open(options)?, segments: Arc::default() })
    }
}

// SAFETY: its drivers and its segments share one UCP context.
unsafe impl Fabric for UcxFabric {
    fn info(&self) -> FabricInfo {
        describe(self.context.ucx, &self.context.selection, self.context.limits)
    }

    fn open(&self, _context: u16) -> Result<Box<dyn Driver>> {
        Ok(Box::new(UcxDriver::new(&self.context, self.segments.clone())?))
    }

    fn allocate(&self, len: usize) -> Result<Option<Box<dyn Segment>>> {
        if self.context.selection.wire == Wire::Tcp {
            return Ok(None);
        }
        self.segments.allocate(&self.context, len).map(Some)
    }

    fn max_atomic_count(&self, element: AtomicType, op: AtomicOp) -> usize {
        // On shared memory, UCX 1.13 ignores the operand of those that fetch.
        let is_broken = matches!(op, AtomicOp::And | AtomicOp::Or | AtomicOp::Xor)
            && !settings::has_new_protocols(self.context.ucx);
        (self.context.has_atomics() && transfers::opcode(element, op).is_some() && !is_broken)
            .into()
    }
}

pub(crate) fn describe(ucx: &Ucx, selection: &Selection, limits: Limits) -> FabricInfo {
    let (major, minor, release) = library::version(ucx);
    FabricInfo {
        backend: "ucx".into(),
        provider: selection.provider.clone(),
        library: format!("UCX {major}.{minor}.{release}"),
        wire: selection.wire.name().into(),
        device: selection.devices.join(","),
        other_hosts: selection.wire != Wire::SharedMemory,
        // UCX turns an access into messages whenever it sees fit, and does not say when.
        passive_target: false,
        limits,
    }
}
