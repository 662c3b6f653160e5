//! The short way to a region that this process has mapped: one table lookup, the checks, the copy.

use super::routes::Route;
use crate::engine::Engine;
use crate::engine::link::LinkId;
use crate::region::{RegionMemory, Use};
use crate::{Capabilities, Endpoint, Protocol, Remote};

const BITS: u32 = 7;

struct Entry {
    endpoint: Endpoint,
    id: u64,
    owner: u32,
    /// What both contexts allow, in the origin's terms.
    capabilities: Capabilities,
    /// Borrowed from the link's route, which evicts this before it goes.
    memory: RegionMemory,
}

/// A direct-mapped cache over the links' routes. It has nothing for a link that has failed or
/// waits at a fence.
pub(in crate::engine) struct MappedCache {
    entries: [Option<Entry>; 1 << BITS],
    /// Whether a key has ever mapped a region, which its handle does not show.
    pub(super) by_keys: bool,
}

impl Default for MappedCache {
    fn default() -> Self {
        MappedCache { entries: [const { None }; 1 << BITS], by_keys: false }
    }
}

#[inline(always)]
fn index(endpoint: Endpoint, id: u64) -> usize {
    ((id ^ endpoint.to_bits().rotate_left(12)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - BITS))
        as usize
}

impl MappedCache {
    #[inline(always)]
    fn allows(&self, at: &Remote, what: Use) -> bool {
        self.entries[index(at.endpoint, at.region.id)].as_ref().is_some_and(|entry| {
            entry.endpoint == at.endpoint
                && entry.id == at.region.id
                && entry.owner == at.region.owner
                && entry.capabilities.contains(what.capabilities())
        })
    }

    pub(super) fn evict(&mut self, endpoint: Endpoint, id: u64) {
        self.entries[index(endpoint, id)] = None;
    }

    pub(in crate::engine) fn evict_peer(&mut self, endpoint: Endpoint) {
        for entry in &mut self.entries {
            entry.take_if(|entry| entry.endpoint == endpoint);
        }
    }
}

impl Engine {
    /// The region's memory, if an access may go straight to it.
    #[inline(always)]
    pub(super) fn mapped_memory(&mut self, at: &Remote, what: Use) -> Option<&RegionMemory> {
        if self.inbox.needs_attention() || !self.mapped.allows(at, what) {
            if !(at.region.rights.is_mapped() || self.mapped.by_keys) {
                return None;
            }
            self.cache_route(at.endpoint, at.region.id);
            if !self.mapped.allows(at, what) {
                return None;
            }
        }
        self.mapped.entries[index(at.endpoint, at.region.id)].as_ref().map(|entry| &entry.memory)
    }

    /// The address of a plain access that passes every check.
    #[inline(always)]
    pub(in crate::engine) fn mapped_run(
        &mut self,
        at: &Remote,
        what: Use,
        len: usize,
    ) -> Option<*mut u8> {
        let address = self.mapped_memory(at, what)?.try_run(what, at.offset, len)?;
        self.stats.count(Protocol::Mapped);
        Some(address)
    }

    #[cold]
    fn cache_route(&mut self, endpoint: Endpoint, id: u64) {
        self.check_mail();
        if let Some(link) = self.links.find(endpoint) {
            self.cache_route_on(link, id);
        }
    }

    fn cache_route_on(&mut self, link: LinkId, id: u64) {
        let link = &self.links[link];
        let fenced =
            link.origin.queued_fences > 0 || !link.origin.confirmed.covers(link.origin.fence);
        let route = link.origin.routes.get(&id).filter(|_| link.ready && !fenced);
        let Some(memory) = route.and_then(Route::memory) else { return };
        let allowed = |one: &Capabilities| link.capabilities.contains(one.at_target());
        self.mapped.entries[index(link.endpoint, id)] = Some(Entry {
            endpoint: link.endpoint,
            id,
            owner: link.nonce,
            capabilities: self.capabilities.iter().filter(allowed).collect(),
            // SAFETY: the entry is evicted before its route is dropped.
            memory: unsafe { memory.duplicate() },
        });
    }
}
