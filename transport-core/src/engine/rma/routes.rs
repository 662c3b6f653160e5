//! How an origin finds its way to a region, and lets go of it again.

use super::queue::{Access, Request};
use crate::driver::{Driver, Peer, RemoteKey};
use crate::engine::Engine;
use crate::engine::link::{Admitted, LinkId};
use crate::engine::operation::Role;
use crate::engine::wire::{Frame, Kind, OVERHEAD, Verdict};
use crate::memory::Span;
use crate::region::{Mapped, RegionMemory, Rights, Slot, Use, stale};
use crate::{
    Capabilities, Done, Endpoint, Layout, Notify, PeerRegion, Protocol, RegionHandle, Result,
    Start, Started, error,
};

/// From this length, waiting for a key is faster than going ahead with packets.
const AWAIT_KEY_FROM: usize = 128 << 10;
/// From this block length, a transfer for each block is faster than packing.
const NATIVE_BLOCK_FROM: usize = 32 << 10;

pub(super) enum Route {
    Mapped(Mapped),
    /// Its key has been asked for.
    Asked,
    /// With its length and rights as its owner states them, and its memory if the key maps that.
    Native(RemoteKey, usize, Rights, Option<RegionMemory>),
    /// It cannot be registered.
    Packets,
}

impl Route {
    /// The region's memory, if it is mapped here.
    #[inline]
    pub(super) fn memory(&self) -> Option<&RegionMemory> {
        match self {
            Route::Mapped(mapped) => Some(&mapped.memory),
            Route::Native(.., memory) => memory.as_ref(),
            Route::Asked | Route::Packets => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Path {
    Mapped,
    Native(RemoteKey),
    Emulated,
}

impl Path {
    pub(super) fn protocol(self) -> Protocol {
        match self {
            Path::Mapped => Protocol::Mapped,
            Path::Native(_) => Protocol::Native,
            Path::Emulated => Protocol::Emulated,
        }
    }
}

fn has_long_blocks(layout: Option<&Layout>) -> bool {
    layout.is_none_or(|layout| layout.is_contiguous() || layout.mean_block() >= NATIVE_BLOCK_FROM)
}

fn import(driver: &mut dyn Driver, peer: Peer, key: &[u8]) -> Option<RemoteKey> {
    let imported = (!key.is_empty()).then(|| driver.import_key(peer, key))?;
    imported.inspect_err(|error| tracing::warn!(%error, "key refused")).ok()
}

impl Engine {
    /// The way that an access takes, or `None` while it has to wait for the region's key.
    #[inline]
    pub(super) fn choose_path(
        &mut self,
        link: LinkId,
        id: u64,
        access: &mut Access,
    ) -> Result<Option<Path>> {
        let limits = &self.links[link].limits;
        let fabric_only =
            matches!(access.what, Use::Atomic { .. }) && access.at.region.has_fabric_atomics();
        let native = match (access.what, self.operations.get(id)) {
            (Use::Put | Use::Get, Some(op)) => {
                // One packet with the data and the signal beats a write, a flush and a signal.
                let with_signal =
                    access.signal.is_some_and(|signal| !signal.region.has_fabric_atomics())
                        && access.len + 2 * OVERHEAD <= limits.stream_packet;
                let long_blocks = has_long_blocks(access.layout.as_ref())
                    && has_long_blocks(op.local.layout.as_ref());
                access.len > 0 && long_blocks && op.local.combine.is_none() && !with_signal
            }
            _ => fabric_only,
        };
        let await_key = fabric_only || access.len >= AWAIT_KEY_FROM;
        let region = &access.at.region;
        let path = self.route(link, region, native, await_key, &mut access.asked)?;
        match (path, self.links[link].origin.routes.get(&region.id)) {
            (Some(Path::Mapped), Some(&Route::Native(key, len, rights, _))) if fabric_only => {
                access.extent().check(access.what, rights, len)?;
                return Ok(Some(Path::Native(key)));
            }
            (Some(Path::Native(_)), Some(&Route::Native(_, len, rights, _))) => {
                access.extent().check(access.what, rights, len)?;
            }
            (Some(Path::Emulated), _) if fabric_only => {
                return Err(error!(
                    Unsupported,
                    "the region's atomics are the fabric's, which has no key to it"
                ));
            }
            _ => {}
        }
        Ok(path)
    }

    #[inline]
    pub(super) fn route(
        &mut self,
        link: LinkId,
        region: &RegionHandle,
        native: bool,
        await_key: bool,
        asked: &mut bool,
    ) -> Result<Option<Path>> {
        let peer = &mut self.links[link];
        let route = peer.origin.routes.get(&region.id);
        if let Some(memory) = route.and_then(Route::memory) {
            return if memory.is_live() { Ok(Some(Path::Mapped)) } else { Err(stale()) };
        }
        match route {
            Some(&Route::Native(key, ..)) if native => return Ok(Some(Path::Native(key))),
            Some(Route::Asked) if native => {}
            Some(_) => return Ok(Some(Path::Emulated)),
            None if *asked => return Err(stale()),
            None if region.rights.is_mapped() && peer.limits.mapped => {
                return self.map_route(link, region).map(Some);
            }
            None if peer.limits.rma && (native || peer.limits.mapped_keys) => {
                peer.origin.routes.insert(region.id, Route::Asked);
                self.control(link, Kind::Attach.head(), [region.id]);
                if !native {
                    return Ok(Some(Path::Emulated));
                }
            }
            None => return Ok(Some(Path::Emulated)),
        }
        *asked = await_key;
        Ok((!await_key).then_some(Path::Emulated))
    }

    #[cold]
    fn map_route(&mut self, link: LinkId, region: &RegionHandle) -> Result<Path> {
        let pinned = Mapped::pin(region.id, |end| self.peer_heap(link, end).cloned());
        let Some(mapped) = pinned.ok_or_else(stale)? else { return Ok(Path::Emulated) };
        self.links[link].origin.routes.insert(region.id, Route::Mapped(mapped));
        tracing::debug!(peer = %self.links[link].endpoint, ?region, "region mapped");
        // From here on the owner knows whose pin it is, and removes it if we die.
        self.control(link, Kind::Hold.head(), [region.id]);
        self.commit(link);
        Ok(Path::Mapped)
    }

    pub(in crate::engine) fn attach_region(
        &mut self,
        peer: Endpoint,
        region: RegionHandle,
        notify: Notify,
    ) -> Start {
        match self.admit(peer, None, Capabilities::empty())? {
            Admitted::Later(link) => {
                self.defer(link, notify, move |e| e.attach_region(peer, region, notify))
            }
            Admitted::Now(link) => {
                self.check_owner(link, &region)?;
                let op = self.begin(link, Role::Internal, Span::default(), notify);
                self.submit(link, op, Request::Attach { op, region, asked: false })
            }
        }
    }

    pub(in crate::engine) fn map_region(
        &mut self,
        peer: Endpoint,
        region: RegionHandle,
    ) -> Option<PeerRegion> {
        let link = self.links.find(peer).filter(|&link| self.links[link].ready)?;
        self.check_owner(link, &region).ok()?;
        let attached =
            matches!(self.links[link].origin.routes.get(&region.id), Some(Route::Mapped(_)));
        let pinned =
            attached.then(|| Mapped::pin(region.id, |end| self.peer_heap(link, end).cloned()));
        pinned.flatten().flatten().map(PeerRegion)
    }

    /// Runs `then` once the link is connected, in order with others that wait for that.
    fn once_connected(&mut self, link: LinkId, then: impl FnOnce(&mut Engine) + Send + 'static) {
        match &self.links[link] {
            peer if peer.ready => then(self),
            peer if peer.doom.is_some() => {}
            _ => drop(self.defer(link, Notify::None, move |engine| {
                if engine.links[link].ready {
                    then(engine);
                }
                Ok(Started::Done(Done::default()))
            })),
        }
    }

    pub(in crate::engine) fn on_key(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let ([region, len, rights], key) = (frame.words()?, frame.data.to_vec());
        let (verdict, slots_key) = (Verdict::decode(frame.head.small), frame.header.to_vec());
        self.once_connected(link, move |engine| {
            let (Some(peer), origin) = (engine.links[link].peer, &mut engine.links[link].origin)
            else {
                return;
            };
            if !matches!(origin.routes.get(&region), None | Some(Route::Asked)) {
                return;
            }
            if verdict != Verdict::Done {
                origin.routes.remove(&region);
                return;
            }
            let (driver, len, rights) = (&mut *engine.driver, len as usize, Rights(rights));
            let route = import(driver, peer, &key).map_or(Route::Packets, |key| {
                let start = driver.map_key(key).filter(|_| !slots_key.is_empty());
                if start.is_some() && origin.slots.is_none() {
                    let slots_key = import(driver, peer, &slots_key);
                    origin.slots = slots_key.and_then(|key| driver.map_key(key));
                    if let (Some(key), None) = (slots_key, &origin.slots) {
                        driver.release_key(key);
                    }
                }
                // SAFETY: the slots' key is never released, and the region's only after its route
                // has gone. The owner keeps the memory until it hears of that.
                let memory = start.zip(origin.slots).and_then(|(start, slots)| unsafe {
                    let slot = Slot::among(slots, region)?;
                    Some(RegionMemory::new(start.as_ptr(), len, rights, slot, region))
                });
                engine.mapped.by_keys |= memory.is_some();
                Route::Native(key, len, rights, memory)
            });
            tracing::debug!(region, native = matches!(route, Route::Native(..)), "region attached");
            origin.routes.insert(region, route);
        });
        Some(())
    }

    pub(in crate::engine) fn on_revoke(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let [region] = frame.words()?;
        self.once_connected(link, move |engine| {
            engine.mapped.evict(engine.links[link].endpoint, region);
            match engine.links[link].origin.routes.remove(&region) {
                Some(Route::Native(key, ..)) => engine.enqueue(link, Request::Release(region, key)),
                _ => engine.expendable(link, Kind::Release.head(), region),
            }
        });
        Some(())
    }

    pub(super) fn issue_release(&mut self, link: LinkId, region: u64, key: RemoteKey) -> bool {
        let written = self.links[link].origin.written.on(Path::Native(key));
        let unused = self.await_visible(link, written) && self.links[link].origin.in_driver == 0;
        if unused {
            self.driver.release_key(key);
            self.expendable(link, Kind::Release.head(), region);
        }
        unused
    }
}
