//! What a dispatch id demands.

use transport::driver::FabricInfo;
use transport::{Result, error};

/// One demand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hint {
    /// As each field of [`Hints`] says.
    #[default]
    Default,
    /// Required or allowed.
    Enable,
    /// Forbidden.
    Disable,
}

/// The demands of a dispatch id, which must be the same on every task. They are binding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// Other contexts may carry part of the work. None does.
    pub multicontext: Hint,
    /// A header may be longer than an immediate message, as it may by default.
    pub long_header: Hint,
    /// A deferred payload lands in consecutive bytes, whatever type a C handler names.
    pub recv_contiguous: Hint,
    /// A deferred payload is copied, whatever function a C handler names.
    pub recv_copy: Hint,
    /// Every delivery is immediate, or with `Disable` none. By default those that fit are.
    pub recv_immediate: Hint,
    /// Handlers run in the order of the sends. They always do.
    pub consistency: Hint,
    /// Buffers lie in memory regions.
    pub buffer_registered: Hint,
    /// The target receives without advancing. This cannot be enabled.
    pub remote_async_progress: Hint,
    /// RDMA is wanted or not. The fabric moves a message as it sees fit either way.
    pub use_rdma: Hint,
    /// Shared memory is required or forbidden.
    pub use_shmem: Hint,
    /// With `Disable`, an immediate send may be busy instead of being queued.
    pub queue_immediate: Hint,
}

impl Hints {
    /// Fails unless all can be met on this fabric.
    pub(crate) fn check(&self, fabric: &FabricInfo) -> Result<()> {
        if self.buffer_registered == Hint::Enable && self.use_rdma == Hint::Disable {
            return Err(error!(Invalid, "buffer_registered is illegal while use_rdma is disabled"));
        }
        if self.remote_async_progress == Hint::Enable {
            return Err(error!(
                Unsupported,
                "remote_async_progress cannot be met: handlers run only while their context advances"
            ));
        }
        let shares_memory = fabric.limits.mapped || fabric.wire.contains("shared memory");
        let (wanted, remedy) = match (self.use_shmem, shares_memory) {
            (Hint::Enable, false) => ("required", "auto"),
            (Hint::Disable, true) => ("forbidden", "ofi:tcp"),
            _ => return Ok(()),
        };
        let FabricInfo { backend, wire, .. } = fabric;
        Err(error!(
            Unsupported,
            "shared memory is {wanted}, but {backend} uses {wire}: set TRANSPORT_BACKEND={remedy}"
        ))
    }
}
