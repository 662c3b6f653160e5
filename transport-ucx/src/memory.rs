//! Memory that UCX allocates, registrations, and keys.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use transport_core::driver::{Peer, Registration, RemoteKey, Segment};
use transport_core::{Result, error};
use ucx_sys::{UCS_OK, Ucx, ucp_ep_h, ucp_rkey_h};

use crate::driver::UcxDriver;
use crate::seal::{seal, unseal};
use crate::ucp::{Context, Mapping, Worker};

/// How many of a peer's segments stay attached, and how long each may be. Their memory is not
/// given back meanwhile, even if the peer frees it.
const KEPT_KEYS: usize = 4;
const KEPT_BYTES: usize = 64 << 20;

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
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);
        let mut mapping = Mapping::allocate(context, len)?;
        if len <= KEPT_BYTES {
            mapping.serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
        }
        let mapping = Arc::new(mapping);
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

/// The `ucp_rkey_h` of a mapping. To be dropped after its transfers, and before its worker.
pub(crate) struct Unpacked {
    ucx: &'static Ucx,
    raw: ucp_rkey_h,
    packed: Vec<u8>,
    /// For a separate endpoint of atomics, once one has been started.
    for_atomics: Cell<Option<ucp_rkey_h>>,
}

impl Drop for Unpacked {
    fn drop(&mut self) {
        for raw in [self.raw].into_iter().chain(self.for_atomics.get()) {
            // SAFETY: the driver drops a key only when the type's description allows it.
            unsafe { self.ucx.ucp_rkey_destroy(raw) }
        }
    }
}

/// The keys of a peer's segments that were unpacked last, by [`Mapping::serial`]. Each attachment
/// of a segment takes its page faults anew, which is far slower than a copy.
pub(crate) type KeptKeys = VecDeque<(u64, Rc<Unpacked>)>;

/// A key to a peer's registration.
pub(crate) struct Key {
    unpacked: Rc<Unpacked>,
    /// The address of the registration in the peer.
    pub start: u64,
    peer: Peer,
}

impl Key {
    #[inline]
    pub fn raw(&self) -> ucp_rkey_h {
        self.unpacked.raw
    }

    /// # Safety
    /// The endpoint must be the open one for atomics of the key's peer.
    #[inline]
    pub unsafe fn for_atomics(&self, worker: &Worker, endpoint: ucp_ep_h) -> Result<ucp_rkey_h> {
        let Unpacked { packed, for_atomics, .. } = &*self.unpacked;
        if let Some(raw) = for_atomics.get() {
            return Ok(raw);
        }
        // SAFETY: the caller's promise. These bytes have been unpacked before.
        unsafe { worker.unpack_key(endpoint, packed) }.inspect(|&raw| for_atomics.set(Some(raw)))
    }

    /// Where the registration lies in this process, if UCX has attached its memory.
    pub fn address(&self) -> Option<NonNull<u8>> {
        let mut address = ptr::null_mut();
        // SAFETY: the key is live, and `start` lies in its memory.
        let status =
            unsafe { self.unpacked.ucx.ucp_rkey_ptr(self.raw(), self.start, &mut address) };
        NonNull::new(address.cast()).filter(|_| status == UCS_OK)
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
        let Registered { mapping, start } = &self.registrations[registration.0 as usize];
        Ok(seal(*start, &[&mapping.serial.to_le_bytes()[..], &mapping.pack_key()?].concat()))
    }

    pub(crate) fn unpack_key(&mut self, peer: Peer, key: &[u8]) -> Result<RemoteKey> {
        let (start, (serial, packed)) = unseal(key)
            .and_then(|(start, rest)| Some((start, rest.split_first_chunk()?)))
            .ok_or_else(|| error!(Invalid, "these {} bytes are no key of UCX's", key.len()))?;
        let (link, serial) = (&mut self.links[peer.0 as usize], u64::from_le_bytes(*serial));
        let kept = link.kept_keys.iter().position(|&(each, _)| each == serial);
        let unpacked = match kept.and_then(|index| link.kept_keys.remove(index)) {
            Some((_, unpacked)) => unpacked,
            None => {
                // SAFETY: the endpoint is open, and the seal shows that a driver packed the key.
                let raw = unsafe { self.worker.unpack_key(link.endpoint, packed) }?;
                let (ucx, packed) = (self.worker.ucx, packed.to_vec());
                Rc::new(Unpacked { ucx, raw, packed, for_atomics: Cell::new(None) })
            }
        };
        if serial != 0 {
            link.kept_keys.push_front((serial, unpacked.clone()));
            link.kept_keys.truncate(KEPT_KEYS);
        }
        Ok(RemoteKey(self.keys.insert(Key { unpacked, start, peer }) as u32))
    }

    /// Takes a peer's keys out of the table.
    pub(crate) fn take_keys(&mut self, peer: Peer) -> Vec<Key> {
        let of_peer = self.keys.iter().filter(|(_, key)| key.peer == peer);
        let indices: Vec<_> = of_peer.map(|(index, _)| index).collect();
        indices.into_iter().map(|index| self.keys.remove(index)).collect()
    }
}
