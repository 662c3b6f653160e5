//! The shared-memory back end: rings for packets, and a heap that peers map.
//!
//! All memory is in memfds, which peers open through `/proc`, so nothing is left behind however a
//! process ends, and nothing needs `process_vm_readv` or the right to trace.

mod bypass;
mod driver;
mod fabric;
mod lines;
mod mailbox;
mod mapping;
mod memory;
mod ring;
mod sleep;

pub use fabric::{discover, open};

/// What `ring` and `sleep` are built on. Their model check swaps it for loom's.
mod shared {
    pub(crate) use std::sync::atomic::{AtomicU64, fence};

    pub(crate) const SLOTS: usize = 256;
    pub(crate) const DATA_BYTES: usize = 2 << 20;
    pub(crate) const NARROW_LAP: usize = 256 << 10;
    /// Shorter packets gain nothing by going through main memory.
    pub(crate) const BYPASS_FROM: usize = 384;
}
