//! Registrations and keys, in whichever style the provider demands.

use std::ptr::{NonNull, null_mut};

use libfabric_sys::{self as sys, call};
use slab::Slab;
use transport_core::driver::{Far, Peer, Registration, RemoteKey};
use transport_core::{Result, error};

use crate::library::Object;
use crate::port::Port;
use crate::request::{Span, Target};

/// Access for memory that the fabric only reads, which may be on read-only pages.
pub const SOURCE: u64 = sys::FI_SEND | sys::FI_WRITE;
/// Access for memory that the fabric fills.
pub const SINK: u64 = sys::FI_RECV | sys::FI_READ;
/// Access for peers.
pub const REMOTE: u64 = sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;

struct Region {
    object: Object<sys::fid_mr>,
    /// Its first byte, as peers address it.
    base: Target,
}

/// A context's regions, and the keys to its peers'.
#[derive(Default)]
pub struct Memory {
    regions: Slab<Region>,
    keys: Slab<(Peer, Target)>,
}

impl Memory {
    /// # Safety
    /// The memory must stay valid until it is deregistered, which must precede the port's drop.
    pub unsafe fn register(
        &mut self,
        port: &mut Port,
        memory: NonNull<[u8]>,
        access: u64,
    ) -> Result<Registration> {
        let (start, len) = (memory.cast::<u8>(), memory.len());
        let (domain, buffer) = (port.domain.object.raw(), start.as_ptr().cast());
        let key = port.domain.next_key();
        // SAFETY: the domain is open, and the caller vouches for the rest.
        let object: Object<sys::fid_mr> = unsafe {
            Object::open("fi_mr_reg", |out| {
                call!(
                    domain,
                    mr.reg(domain.cast(), buffer, len, access, 0, key, 0, out, null_mut())
                )
            })
        }
        .map_err(|e| e.during(format_args!("registering {len} bytes (see `ulimit -l`)")))?;
        if let Some(strict) = &mut port.strict {
            strict.registered(Span { start, len, region: object.raw() }, access);
        }
        if port.offer().demands(sys::FI_MR_ENDPOINT) {
            port.adopt(&object)?;
        }
        let by_address = port.offer().demands(sys::FI_MR_VIRT_ADDR);
        let base = Target {
            address: if by_address { start.addr().get() as u64 } else { 0 },
            // SAFETY: the region is open. It is enabled too, so its key is final.
            key: unsafe { (*object.raw()).key },
        };
        Ok(Registration(self.regions.insert(Region { object, base }) as u32))
    }

    /// Registers memory for local `access`, if the provider demands that.
    ///
    /// # Safety
    /// As for [`register`](Self::register).
    #[inline]
    pub unsafe fn register_if_demanded(
        &mut self,
        port: &mut Port,
        memory: NonNull<[u8]>,
        access: u64,
    ) -> Result<Option<Registration>> {
        let demanded = port.offer().demands(sys::FI_MR_LOCAL);
        // SAFETY: the caller's promise is passed on.
        demanded.then(|| unsafe { self.register(port, memory, access) }).transpose()
    }

    pub fn deregister(&mut self, port: &mut Port, registration: Registration) {
        let region = self.regions.try_remove(registration.0 as usize);
        if let (Some(region), Some(strict)) = (region, &mut port.strict) {
            strict.closed(region.object.raw());
        }
    }

    pub fn deregister_all(&mut self, port: &mut Port) {
        let all: Vec<_> = self.regions.iter().map(|(id, _)| Registration(id as u32)).collect();
        all.into_iter().for_each(|registration| self.deregister(port, registration));
    }

    /// The region of a registration, or null for none.
    #[inline]
    pub fn region(&self, registration: Option<Registration>) -> *mut sys::fid_mr {
        registration.map_or(null_mut(), |id| self.regions[id.0 as usize].object.raw())
    }

    /// A registration's first byte, as peers address it.
    pub fn base(&self, registration: Registration) -> Target {
        self.regions[registration.0 as usize].base
    }

    pub fn export_key(&self, registration: Registration) -> Result<Vec<u8>> {
        let Target { address, key } = self.base(registration);
        if key == sys::FI_KEY_NOTAVAIL {
            return Err(error!(Unsupported, "the provider's keys are longer than 64 bits"));
        }
        Ok([address.to_le_bytes(), key.to_le_bytes()].concat())
    }

    pub fn import_key(&mut self, peer: Peer, bytes: &[u8]) -> Result<RemoteKey> {
        let (&[address, key], []) = bytes.as_chunks() else {
            return Err(error!(BadHandle, "these {} bytes are no ofi key", bytes.len()));
        };
        let base = Target { address: u64::from_le_bytes(address), key: u64::from_le_bytes(key) };
        Ok(RemoteKey(self.keys.insert((peer, base)) as u32))
    }

    pub fn release_key(&mut self, key: RemoteKey) {
        self.keys.try_remove(key.0 as usize);
    }

    pub fn release_keys_of(&mut self, peer: Peer) {
        self.keys.retain(|_, (owner, _)| *owner != peer);
    }

    #[inline]
    pub fn target(&self, far: Far) -> Target {
        let (_, base) = self.keys[far.key.0 as usize];
        Target { address: base.address.wrapping_add(far.offset), key: base.key }
    }
}
