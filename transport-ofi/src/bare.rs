//! An endpoint with no driver on it, for programs that compare with libfabric's own calls.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

pub use libfabric_sys as sys;
use transport_core::driver::{FabricInfo, FabricOptions};
use transport_core::roster::Placement;
use transport_core::{AtomicOp, AtomicType, Error, Result};

use crate::domain::Domain;
use crate::fabric::Provider;
use crate::library::{SetUp, failure};
use crate::memory::{Memory, REMOTE, SINK, SOURCE};
use crate::port::Port;

/// An enabled endpoint, and one completion queue of `fi_cq_msg_entry` with no wait object.
pub struct Endpoint {
    memory: Memory,
    port: Port,
}

/// Registered memory, as calls name it.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// For local access.
    pub descriptor: *mut c_void,
    /// Its first byte, for remote access.
    pub address: u64,
    /// For remote access.
    pub key: u64,
}

impl Endpoint {
    /// Opens the provider and device that `info` describes.
    ///
    /// # Errors
    /// As for [`open`](crate::open).
    pub fn open(info: &FabricInfo) -> Result<Self> {
        let job_id = std::process::id().into();
        let options = FabricOptions {
            placement: Placement { rank: 0, hosts: vec![0], crowded: false, job_id },
            provider: Some(info.provider.clone()),
            interface: info.device.clone(),
            other_hosts: info.other_hosts,
            guests: false,
            scalable: None,
        };
        let mut provider = Provider::open(&options)?;
        (provider.offer.quirks.wakes, provider.offer.has_bell) = (false, false);
        let _set_up = SetUp::begin(Vec::new);
        let port = Port::open(Domain::open(&provider.into())?, 0, 0)?;
        Ok(Endpoint { memory: Memory::default(), port })
    }

    /// The endpoint and its queue, which stay open as long as this value.
    pub fn objects(&self) -> (*mut sys::fid_ep, *mut sys::fid_cq) {
        (self.port.transmit, self.port.queue)
    }

    /// The most bytes that `fi_inject` takes, unless it may keep them until a later progress.
    pub fn max_inject(&self) -> Option<usize> {
        let (offer, quirks) = (self.port.offer(), &self.port.offer().quirks);
        (!quirks.lazy && quirks.max_unsegmented == usize::MAX).then_some(offer.inject_size)
    }

    /// The most bytes in a send that need not be complete before the next is started.
    pub fn max_overlapped(&self) -> usize {
        self.port.offer().quirks.max_unsegmented
    }

    /// The most bytes that any other call takes.
    pub fn max_transfer(&self) -> usize {
        self.port.offer().max_transfer
    }

    /// The bits that a tag may use.
    pub fn tag_mask(&self) -> u64 {
        self.port.offer().tag_mask
    }

    /// Whether the provider has this atomic.
    pub fn has_atomic(&self, element: AtomicType, op: AtomicOp) -> bool {
        self.port.atomic_count(element, op) > 0
    }

    /// The bytes for a peer's [`connect`](Self::connect).
    pub fn address(&self) -> Vec<u8> {
        self.port.address.encode()
    }

    /// Makes a peer a destination.
    ///
    /// # Errors
    /// If the bytes are no address of this provider.
    pub fn connect(&mut self, address: &[u8]) -> Result<sys::fi_addr_t> {
        let address = self.port.address.decode_peer(address, self.port.offer())?;
        self.port.domain.addresses.lock().acquire(&address)
    }

    /// Registers memory for every access.
    ///
    /// # Errors
    /// If the provider refuses.
    ///
    /// # Safety
    /// The memory must outlive the endpoint.
    pub unsafe fn register(&mut self, memory: NonNull<[u8]>) -> Result<Region> {
        // SAFETY: the caller keeps the memory, and the region stays open until the drop.
        unsafe {
            let id = self.memory.register(&mut self.port, memory, SOURCE | SINK | REMOTE)?;
            let (descriptor, base) =
                ((*self.memory.region(Some(id))).mem_desc, self.memory.base(id));
            Ok(Region { descriptor, address: base.address, key: base.key })
        }
    }

    /// The error behind a call's negative return code.
    pub fn error(&self, code: isize) -> Error {
        let queued = (code == -(sys::FI_EAVAIL as isize)).then(|| self.port.read_failure());
        queued.flatten().map_or_else(|| failure("data call", -code as c_int), |(_, error)| error)
    }
}
