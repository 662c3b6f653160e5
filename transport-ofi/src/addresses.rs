//! A context's address as bytes, and the address vector that makes it a destination.

use std::collections::VecDeque;
use std::mem;
use std::ptr::null_mut;

use libfabric_sys::{self as sys, call};
use rustc_hash::FxHashMap;
use transport_core::{Result, error};

use crate::library::{Object, check};
use crate::offer::Offer;

/// How many unused entries are kept. A peer's last packets may still be queued when it is
/// disconnected, and the shm provider reads them through its entry.
const GRACE: usize = 8;

/// How one context is reached.
#[derive(Clone)]
pub struct Address {
    /// Random. Keeps bulk data from a departed peer out of its successor's receives.
    pub nonce: u16,
    /// Its receive context within a scalable endpoint.
    pub index: u16,
    /// The port of its bell, or 0.
    pub bell: u16,
    /// The provider's name, and its modes that both ends must share.
    pub provider: String,
    /// What `fi_getname` gave.
    pub name: Vec<u8>,
}

impl Address {
    pub fn encode(&self) -> Vec<u8> {
        let numbers = [self.nonce, self.index, self.bell].map(u16::to_le_bytes);
        [numbers.as_flattened(), self.provider.as_bytes(), &[0], &self.name].concat()
    }

    /// Decodes a peer's address, and checks that the provider can safely read its name.
    pub fn decode_peer(&self, bytes: &[u8], offer: &Offer) -> Result<Address> {
        let garbled = || error!(Invalid, "these {} bytes are no ofi address", bytes.len());
        let (&[a, b, c, d, e, f], rest) = bytes.split_first_chunk().ok_or_else(garbled)?;
        let end = rest.iter().position(|&byte| byte == 0).ok_or_else(garbled)?;
        let peer = Address {
            nonce: u16::from_le_bytes([a, b]),
            index: u16::from_le_bytes([c, d]),
            bell: u16::from_le_bytes([e, f]),
            provider: String::from_utf8(rest[..end].to_vec()).map_err(|_| garbled())?,
            name: rest[end + 1..].to_vec(),
        };
        if peer.provider != self.provider {
            let (theirs, ours) = (&peer.provider, &self.provider);
            return Err(error!(
                Invalid,
                "the peer uses the provider {theirs:?} and this process {ours:?}: choose the same"
            ));
        }
        let whole = if offer.text_addresses {
            peer.name.last() == Some(&0)
        } else {
            peer.name.len() == self.name.len()
        };
        (whole && peer.index < offer.scalable.unwrap_or(1)).then_some(peer).ok_or_else(garbled)
    }
}

struct Entry {
    destination: sys::fi_addr_t,
    users: usize,
}

/// An address vector that holds each name once, however many peers share it.
pub struct AddressVector {
    object: Object<sys::fid_av>,
    /// How many top bits of a destination choose the receive context.
    context_bits: u32,
    entries: FxHashMap<Vec<u8>, Entry>,
    unused: VecDeque<Vec<u8>>,
}

impl AddressVector {
    /// # Safety
    /// The domain must outlive the vector.
    pub unsafe fn open(domain: &Object<sys::fid_domain>, offer: &Offer) -> Result<Self> {
        let context_bits = offer.scalable.map_or(0, |contexts| contexts.ilog2() + 1);
        let domain = domain.raw();
        // SAFETY: zeros are the default attributes, and the domain is open.
        let object = unsafe {
            let mut attributes = sys::fi_av_attr {
                type_: sys::FI_AV_TABLE,
                rx_ctx_bits: context_bits as _,
                ..mem::zeroed()
            };
            Object::open("fi_av_open", |out| {
                call!(domain, ops.av_open(domain, &raw mut attributes, out, null_mut()))
            })?
        };
        let (entries, unused) = Default::default();
        Ok(AddressVector { object, context_bits, entries, unused })
    }

    pub fn object(&self) -> &Object<sys::fid_av> {
        &self.object
    }

    /// The destination for an address from [`Address::decode_peer`].
    pub fn acquire(&mut self, address: &Address) -> Result<sys::fi_addr_t> {
        let name = &address.name;
        self.unused.retain(|unused| unused != name);
        let destination = match self.entries.get_mut(name) {
            Some(entry) => {
                entry.users += 1;
                entry.destination
            }
            None => {
                let destination = self.insert(address)?;
                self.entries.insert(name.clone(), Entry { destination, users: 1 });
                destination
            }
        };
        Ok(destination | u64::from(address.index).unbounded_shl(64 - self.context_bits))
    }

    fn insert(&self, address: &Address) -> Result<sys::fi_addr_t> {
        let (vector, name) = (self.object.raw(), address.name.as_ptr().cast());
        let mut destination = sys::FI_ADDR_UNSPEC;
        // SAFETY: `decode_peer` has checked that the name is whole.
        let inserted = unsafe {
            call!(vector, ops.insert(vector, name, 1, &raw mut destination, 0, null_mut()))
        };
        check("fi_av_insert", inserted)?;
        if inserted == 0 {
            let (provider, held) = (&address.provider, self.entries.len());
            return Err(error!(
                Fabric,
                "the provider {provider} refuses the peer's address: the peer has gone, or the \
                 provider holds no more than its present {held} peers"
            ));
        }
        Ok(destination)
    }

    /// Undoes one `acquire`, once nothing is in flight to that destination.
    pub fn release(&mut self, name: Vec<u8>) {
        let Some(entry) = self.entries.get_mut(&name) else { return };
        entry.users -= 1;
        if entry.users == 0 {
            self.unused.push_back(name);
        }
        if self.unused.len() > GRACE
            && let Some(mut oldest) = self.unused.pop_front().and_then(|n| self.entries.remove(&n))
        {
            let vector = self.object.raw();
            // SAFETY: no operation uses the entry. If it stays, only memory is lost.
            unsafe { call!(vector, ops.remove(vector, &raw mut oldest.destination, 1, 0)) };
        }
    }
}
