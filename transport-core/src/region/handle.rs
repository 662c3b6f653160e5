//! Names for a peer's memory.

use std::fmt;
use std::hash::BuildHasher;

use super::{Access, Rights};
use crate::{Atomic, AtomicOp, Endpoint, Notify, Ops, Result, Start, error};

/// Names a [`Region`](crate::Region): a few plain bytes that may be copied and sent anywhere.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RegionHandle {
    /// Generation above, directory slot below.
    pub(crate) id: u64,
    pub(crate) len: u64,
    pub(crate) rights: Rights,
    /// A random number for the owning process.
    pub(crate) owner: u32,
}

impl RegionHandle {
    /// The length of a handle as bytes.
    pub const BYTES: usize = 32;

    /// The region's length in bytes.
    pub fn region_len(&self) -> usize {
        self.len as usize
    }

    /// What peers may do to it.
    pub fn access(&self) -> Access {
        self.rights.access()
    }

    /// Whether the fabric does its atomics, rather than the processor.
    pub fn has_fabric_atomics(&self) -> bool {
        self.rights.has_fabric_atomics()
    }

    /// A place in the region, reached through one of its owner's contexts.
    #[inline]
    pub fn at(self, endpoint: impl Into<Endpoint>, offset: usize) -> Remote {
        Remote { endpoint: endpoint.into(), region: self, offset }
    }

    /// The handle as bytes.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let seal = u64::from(self.checksum()) << 32 | u64::from(self.owner);
        bytemuck::cast([self.id, self.len, self.rights.0, seal])
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, and refuses bytes that have been damaged.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let Ok([id, len, rights, seal]) = bytemuck::try_pod_read_unaligned::<[u64; 4]>(bytes)
        else {
            let (needed, given) = (Self::BYTES, bytes.len());
            return Err(error!(BadHandle, "a region handle has {needed} bytes, not {given}"));
        };
        let handle = RegionHandle { id, len, rights: Rights(rights), owner: seal as u32 };
        if handle.checksum() != (seal >> 32) as u32 {
            return Err(error!(BadHandle, "these bytes are not a region handle, or were damaged"));
        }
        Ok(handle)
    }

    fn checksum(&self) -> u32 {
        let words = [self.id, self.len, self.rights.0, self.owner.into()];
        // Hashed as bytes with a fixed salt, so that zeroes are no handle.
        let hash = rustc_hash::FxBuildHasher.hash_one((bytemuck::bytes_of(&words), "region"));
        (hash ^ hash >> 32) as u32
    }
}

impl fmt::Debug for RegionHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "region {:#x} of {} bytes, {:?}", self.id, self.len, self.access())
    }
}

/// A place in a peer's region. Made by [`RegionHandle::at`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The context of the region's owner that serves the access.
    pub endpoint: Endpoint,
    /// The region.
    pub region: RegionHandle,
    /// Bytes from the region's start.
    pub offset: usize,
}

/// The `u64` that [`put_signal`](crate::Ops::put_signal) updates, and how.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub(crate) region: RegionHandle,
    pub(crate) offset: usize,
    pub(crate) update: Atomic,
}

impl Signal {
    /// Sets the word at `offset` in `region` to `value`.
    #[inline]
    pub fn set(region: RegionHandle, offset: usize, value: u64) -> Self {
        Signal { region, offset, update: Atomic::new(AtomicOp::Write, value) }
    }

    /// Adds `value` to the word at `offset` in `region`.
    #[inline]
    pub fn add(region: RegionHandle, offset: usize, value: u64) -> Self {
        Signal { region, offset, update: Atomic::new(AtomicOp::Add, value) }
    }

    /// Starts the update by itself, behind all earlier puts and atomics to `peer`.
    #[inline]
    pub(crate) fn start(self, ops: &mut impl Ops, peer: Endpoint, notify: Notify) -> Start {
        ops.fence(peer)?;
        ops.atomic(self.region.at(peer, self.offset), self.update, notify)
    }
}
