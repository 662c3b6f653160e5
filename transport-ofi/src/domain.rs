//! A domain with its address vector: one context's, or that of a scalable endpoint's contexts.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use libfabric_sys::{self as sys, call};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use transport_core::Result;

use crate::addresses::AddressVector;
use crate::fabric::Provider;
use crate::library::Object;
use crate::offer::Offer;

/// Fields are closed in their order.
pub struct Domain {
    pub scalable: Option<Object<sys::fid_ep>>,
    pub addresses: Mutex<AddressVector>,
    pub object: Object<sys::fid_domain>,
    pub provider: Arc<Provider>,
    keys: AtomicU32,
    halted: RwLock<bool>,
}

impl Domain {
    pub fn open(provider: &Arc<Provider>) -> Result<Arc<Self>> {
        let (fabric, offer) = (provider.fabric.raw(), &provider.offer);
        // SAFETY: each object is opened from the fabric's own offer, and closed before its parent.
        unsafe {
            let object = Object::open("fi_domain", |out| {
                call!(fabric, ops.domain(fabric, offer.raw(), out, null_mut()))
            })?;
            let domain: *mut sys::fid_domain = object.raw();
            let addresses = AddressVector::open(&object, offer)?;
            let scalable = offer.scalable.map(|_| {
                let endpoint = Object::open("fi_scalable_ep", |out| {
                    call!(domain, ops.scalable_ep(domain, offer.raw(), out, null_mut()))
                })?;
                endpoint.bind(addresses.object(), 0)?;
                endpoint.enable().map(|()| endpoint)
            });
            Ok(Arc::new(Domain {
                scalable: scalable.transpose()?,
                addresses: Mutex::new(addresses),
                object,
                provider: provider.clone(),
                keys: AtomicU32::new(1),
                halted: RwLock::new(false),
            }))
        }
    }

    #[inline]
    pub fn offer(&self) -> &Offer {
        &self.provider.offer
    }

    /// Stops all progress of a scalable endpoint for good.
    pub fn halt(&self) {
        *self.halted.write() = true;
    }

    /// The right to make progress on a scalable endpoint, unless it has been halted.
    #[inline(never)]
    pub fn running(&self) -> Option<RwLockReadGuard<'_, bool>> {
        Some(self.halted.read()).filter(|halted| !**halted)
    }

    /// A key to ask for. Some providers take only 32 bits.
    pub fn next_key(&self) -> u64 {
        self.keys.fetch_add(1, Ordering::Relaxed).into()
    }
}
