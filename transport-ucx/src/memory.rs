//! Memory that UCX allocates, registrations, and keys.

use std::ptr::{self, NonNull};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use transport_core::driver::{Peer, Registration, RemoteKey, Segment};
use transport_core::{Result, error};
use ucx_sys::{UCS_OK, Ucx, ucp_rkey_h};

use crate::driver::UcxDriver;
use crate::seal::{seal, unseal};
use crate::ucp::{Context, Mapping};

/// The memory that a fabric has allocated. Peers on the host reach it directly, but only with
/// the key of the mapping that allocated it.
#[derive(Default)]
pub(crate) struct Segments(Mutex<Vec<Weak<Mapping>>>);

struct Allocated(Arc<Mapping>);

// SAFETY: UCX's allocation methods all give whole fresh pages, which stay until the unmapping.
// `allocate` has checked the alignment.
unsafe impl Segment for Allocated {
    fn memory(&self) -> NonNull<[u8]> {
        self.0.memory()
    }
}

impl Segments {
    pub fn allocate(&self, context: &Arc<Context>, len: usize) -> Result<Box<dyn Segment>> {
        let mapping = Arc::new(Mapping::allocate(context, len)?);
        if !mapping.memory().addr().get().is_multiple_of(4096) {
            return Err(error!(Fabric, "UCX allocated part of a page: check UCX_ALLOC_PRIO"));
        }
        let mut segments = self.0.lock();
        segments.retain(|segment| segment.strong_count() > 0);
        segments.push(Arc::downgrade(&mapping));
        Ok(Box::new(Allocated(mapping)))
    }

    fn holding(&self, memory: NonNull<[u8]>) -> Option<Arc<Mapping>> {
        self.0.lock().iter().filter_map(Weak::upgrade).find(|segment| {
            let whole = segment.memory();
            let offset = memory.addr().get().checked_sub(whole.addr().get());
            offset.is_some_and(|offset| offset + memory.len() <= whole.len())
        })
    }
}

/// Local memory, within a mapping that may be larger.
pub(crate) struct Registered {
    pub mapping: Arc<Mapping>,
    start: u64,
}

/// A key to a peer's memory. To be dropped after its transfers, and before its worker.
pub(crate) struct Key {
    ucx: &'static Ucx,
    pub raw: ucp_rkey_h,
    /// The address of the registration in the peer.
    pub start: u64,
    pub peer: Peer,
}

impl Key {
    /// Where the registration lies in this process, if UCX has attached its memory.
    pub fn address(&self) -> Option<NonNull<u8>> {
        let mut address = ptr::null_mut();
        // SAFETY: the key is live, and `start` lies in its memory.
        let status = unsafe { self.ucx.ucp_rkey_ptr(self.raw, self.start, &mut address) };
        NonNull::new(address.cast()).filter(|_| status == UCS_OK)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: the driver drops a key only when the type's description allows it.
        unsafe { self.ucx.ucp_rkey_destroy(self.raw) }
    }
}

impl UcxDriver {
    /// # Safety
    /// The memory must outlive the registration.
    pub(crate) unsafe fn register_memory(&mut self, memory: NonNull<[u8]>) -> Result<Registration> {
        let mapping = match self.segments.holding(memory) {
            Some(segment) => segment,
            // SAFETY: the caller's promise.
            None => Arc::new(unsafe { Mapping::register(&self.worker.context, memory) }?),
        };
        let start = memory.addr().get() as u64;
        Ok(Registration(self.registrations.insert(Registered { mapping, start }) as u32))
    }

    pub(crate) fn pack_key(&self, registration: Registration) -> Result<Vec<u8>> {
        let registered = &self.registrations[registration.0 as usize];
        Ok(seal(registered.start, &registered.mapping.pack_key()?))
    }

    pub(crate) fn unpack_key(&mut self, peer: Peer, key: &[u8]) -> Result<RemoteKey> {
        let (start, packed) = unseal(key)
            .ok_or_else(|| error!(Invalid, "these {} bytes are no key of UCX's", key.len()))?;
        // SAFETY: the endpoint is open, and the seal shows that the key is as a driver packed it.
        let raw =
            unsafe { self.worker.unpack_key(self.links[peer.0 as usize].rma_endpoint, packed) }?;
        Ok(RemoteKey(self.keys.insert(Key { ucx: self.worker.ucx, raw, start, peer }) as u32))
    }

    /// Takes a peer's keys out of the table.
    pub(crate) fn take_keys(&mut self, peer: Peer) -> Vec<Key> {
        let of_peer = self.keys.iter().filter(|(_, key)| key.peer == peer);
        let indices: Vec<_> = of_peer.map(|(index, _)| index).collect();
        indices.into_iter().map(|index| self.keys.remove(index)).collect()
    }
}
