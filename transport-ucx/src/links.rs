//! The endpoints to a peer: how they are made and closed.

use transport_core::driver::Peer;
use transport_core::{Result, error};
use ucx_sys::*;

use crate::driver::{Kind, Request, UcxDriver, Work};
use crate::mailbox;
use crate::memory::KeptKeys;
use crate::seal::unseal;
use crate::transports::Selection;
use crate::ucp::Recovery;

/// Where an identity holds its process id, which has at most 22 bits.
pub(crate) const PID_SHIFT: u32 = 42;

/// A connected peer.
#[derive(Default)]
pub(crate) struct Link {
    pub endpoint: ucp_ep_h,
    /// Where atomics need an endpoint of their own, the first of them makes it from the address.
    atomic_endpoint: Option<ucp_ep_h>,
    address: Vec<u8>,
    /// The atomics on an endpoint of their own that have not been answered.
    pub unanswered: usize,
    /// Its driver's [`UcxDriver::identity`].
    pub identity: u64,
    pub reserved: Option<Vec<u8>>,
    /// Its packets that UCX still holds.
    pub unsent: usize,
    pub kept_keys: KeptKeys,
    pub failed: bool,
    pub awaits_greeting: bool,
}

impl Link {
    pub fn has(&self, endpoint: ucp_ep_h) -> bool {
        endpoint == self.endpoint || Some(endpoint) == self.atomic_endpoint
    }

    pub fn pid(&self) -> u32 {
        (self.identity >> PID_SHIFT) as u32
    }
}

impl UcxDriver {
    /// # Safety
    /// The address must be a worker's.
    unsafe fn reach(&self, address: &[u8], recovery: Recovery) -> Result<ucp_ep_h> {
        let on_failure =
            ucp_err_handler { cb: Some(mailbox::on_broken), arg: self.mailbox.argument() };
        // SAFETY: the caller's promise. The mailbox outlives the worker.
        unsafe { self.worker.connect(address, recovery, on_failure) }.map_err(|cause| {
            let Selection { provider, devices, .. } = &self.worker.context.selection;
            cause.during(format!("on {provider} {}", devices.join(",")).trim())
        })
    }

    /// The endpoint that carries a peer's atomics, where they need their own.
    #[inline]
    pub fn atomic_endpoint(&mut self, peer: Peer) -> Result<ucp_ep_h> {
        let link = &self.links[peer.0 as usize];
        if let Some(endpoint) = link.atomic_endpoint {
            return Ok(endpoint);
        }
        // SAFETY: the link's first endpoint was made from this address.
        let endpoint = unsafe { self.reach(&link.address, Recovery::None) }?;
        Ok(*self.links[peer.0 as usize].atomic_endpoint.insert(endpoint))
    }

    pub(crate) fn open_link(&mut self, address: &[u8]) -> Result<Peer> {
        let (identity, address) = unseal(address)
            .ok_or_else(|| error!(Invalid, "the peer's address is not one of the ucx back end"))?;
        // SAFETY: the seal shows that the address is a worker's.
        let endpoint = unsafe { self.reach(address, Recovery::Full) }?;
        let (awaits_greeting, address) = (self.greet(endpoint, identity), address.to_vec());
        let link = Link { endpoint, identity, address, awaits_greeting, ..Link::default() };
        Ok(Peer(self.links.insert(link) as u32))
    }

    /// Closes a peer's endpoints, and cancels what can be.
    pub(crate) fn close_link(&mut self, peer: Peer) -> Option<Link> {
        let mut link = self.links.try_remove(peer.0 as usize)?;
        self.unsent -= link.unsent;
        self.spare_buffers.extend(link.reserved.take());
        link.kept_keys.clear();
        for (&raw, request) in self.requests.iter_mut().filter(|(_, each)| each.peer == Some(peer))
        {
            request.peer = None;
            if matches!(request.work, Work::Transfer { kind: Kind::Receive, .. }) {
                // SAFETY: a request in the table has not been freed.
                unsafe { self.worker.ucx.ucp_request_cancel(self.worker.raw(), raw) };
            }
        }
        self.discard_unreceived(link.identity);
        // SAFETY: the endpoint has left the table.
        unsafe { self.worker.close(link.endpoint) };
        let keys = self.take_keys(peer);
        if let Some(endpoint) = link.atomic_endpoint {
            let params = self.mailbox.params();
            // SAFETY: as above.
            let closing = unsafe { self.worker.ucx.ucp_ep_close_nbx(endpoint, &params) };
            if let Started::Request(request) = closing.into() {
                self.requests.insert(request, Request { peer: None, work: Work::Close(keys) });
            }
        }
        Some(link)
    }
}
