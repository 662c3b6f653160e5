//! Who holds our regions through this context, by key or by mapping, and how they let go.

use std::collections::hash_map::Entry;
use std::ptr::NonNull;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::driver::{Driver, Registration};
use crate::engine::Engine;
use crate::engine::link::{Admitted, LinkId};
use crate::engine::outbox::Haste;
use crate::engine::wire::{Frame, Kind, Verdict};
use crate::job::Inbox;
use crate::region::{Exposed, Pin};
use crate::{Capabilities, Done, Endpoint, Job, Notify, Region, Result, Started, error};

/// The most bytes of keys that fit in any packet.
const MAX_KEY: usize = 900;

struct Served {
    region: Arc<Exposed>,
    /// With its key.
    registration: Option<(Registration, Vec<u8>)>,
    holders: FxHashMap<LinkId, Holder>,
}

#[derive(Default)]
struct Holder {
    pin: Option<Pin>,
    revoked: bool,
}

/// The regions that this context has served, until they are freed and no one holds them.
#[derive(Default)]
pub(in crate::engine) struct ServedRegions {
    regions: FxHashMap<u64, Served>,
    /// The key to the directory's slots, once it has been asked for; empty if there can be none.
    slots_key: Option<Vec<u8>>,
}

impl ServedRegions {
    /// Finds a region, and makes sure that we hear when it is freed, unless it already is.
    fn find(
        &mut self,
        id: u64,
        job: &Job,
        inbox: &Arc<Inbox>,
        even_freed: bool,
    ) -> Option<&mut Served> {
        let served = match self.regions.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let region = job.0.directory.find(id)?;
                region.users.add(inbox);
                if !(even_freed || region.memory.is_live()) {
                    return None;
                }
                entry.insert(Served { region, registration: None, holders: FxHashMap::default() })
            }
        };
        Some(served)
    }

    #[inline]
    pub(super) fn live(&mut self, id: u64, job: &Job, inbox: &Arc<Inbox>) -> Option<&Arc<Exposed>> {
        self.find(id, job, inbox, false).map(|served| &served.region)
    }
}

/// Registers memory for peers, and exports its key.
///
/// # Safety
/// As [`Driver::register`].
unsafe fn register(
    driver: &mut dyn Driver,
    memory: NonNull<[u8]>,
) -> Option<(Registration, Vec<u8>)> {
    // SAFETY: the caller's promise.
    let registered = unsafe { driver.register(memory, true) }.and_then(|registration| {
        let key = driver.export_key(registration).and_then(|key| match key.len() {
            ..=MAX_KEY => Ok(key),
            len => Err(error!(TooLarge, "a key of {len} bytes does not fit in a packet")),
        });
        key.map(|key| (registration, key)).inspect_err(|_| driver.deregister(registration))
    });
    registered.inspect_err(|error| tracing::warn!(%error, "memory not registered")).ok()
}

impl Engine {
    pub(in crate::engine) fn on_attach(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let [id] = frame.words()?;
        self.send_key(link, id);
        Some(())
    }

    pub(in crate::engine) fn offer_key(&mut self, peer: Endpoint, region: &Region) -> Result<()> {
        let handle = region.handle();
        if !self
            .job
            .0
            .directory
            .find(handle.id)
            .is_some_and(|ours| Arc::ptr_eq(&ours, &region.exposed))
        {
            return Err(error!(BadHandle, "the region belongs to another job"));
        }
        let send = move |engine: &mut Engine, link: LinkId| {
            let limits = engine.links[link].limits;
            if limits.rma && !(limits.mapped && handle.rights.is_mapped()) {
                engine.send_key(link, handle.id);
            }
        };
        match self.admit(peer, None, Capabilities::empty())? {
            Admitted::Now(link) => send(self, link),
            Admitted::Later(link) => drop(self.defer(link, Notify::None, move |engine| {
                send(engine, link);
                Ok(Started::Done(Done::default()))
            })),
        }
        Ok(())
    }

    fn send_key(&mut self, link: LinkId, id: u64) {
        let served = self.served.find(id, &self.job, &self.inbox, false);
        let Some(served) = served.filter(|served| served.region.memory.is_live()) else {
            return self.control(link, Kind::Key.with(0, Verdict::Stale as u16), [id, 0, 0]);
        };
        let buffer = served.region.buffer.as_ref().filter(|buffer| !buffer.is_empty());
        let memory = buffer
            .and_then(|b| Some(NonNull::slice_from_raw_parts(NonNull::new(b.as_raw())?, b.len())));
        if let (None, Some(memory)) = (&served.registration, memory) {
            // SAFETY: `served` keeps the region's memory until it has been deregistered.
            served.registration = unsafe { register(&mut *self.driver, memory) };
        }
        let may_map = self.job.info().limits.mapped_keys
            && buffer.is_some_and(|buffer| buffer.chunk().is_some());
        served.holders.entry(link).or_default();
        let words = [id, served.region.handle.len, served.region.handle.rights.0];
        let key = served.registration.as_ref().map(|(_, key)| key.clone()).unwrap_or_default();
        let slots_key = if may_map { self.slots_key() } else { Vec::new() };
        let fits = slots_key.len() + key.len() <= MAX_KEY;
        let header = if fits { &slots_key[..] } else { &[] };
        self.emit(link, Kind::Key.head(), words, header, &key, Haste::Soon);
    }

    /// With this key, a peer that maps a region sees for itself when that is freed.
    fn slots_key(&mut self) -> Vec<u8> {
        let key = self.served.slots_key.get_or_insert_with(|| {
            let slots = self.job.0.directory.slots();
            // SAFETY: the job, which has the directory, outlives the driver.
            let registered = slots.and_then(|slots| unsafe { register(&mut *self.driver, slots) });
            registered.map(|(_, key)| key).unwrap_or_default()
        });
        key.clone()
    }

    pub(in crate::engine) fn on_hold(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let [id] = frame.words()?;
        let served = self.served.find(id, &self.job, &self.inbox, true)?;
        let pin = self.job.0.directory.adopt_pin(served.region.clone());
        served.holders.insert(link, Holder { pin: Some(pin), revoked: false });
        if !served.region.memory.is_live() {
            self.revoke(id);
        }
        Some(())
    }

    pub(in crate::engine) fn on_release(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let [id] = frame.words()?;
        if let Some(served) = self.served.regions.get_mut(&id) {
            served.holders.remove(&link);
            self.forget_if_unheld(id);
        }
        Some(())
    }

    /// Tells the holders of a freed region.
    pub(in crate::engine) fn revoke(&mut self, id: u64) {
        while let Some(link) = self.served.regions.get_mut(&id).and_then(|served| {
            let (&link, holder) = served.holders.iter_mut().find(|(_, holder)| !holder.revoked)?;
            holder.revoked = true;
            Some(link)
        }) {
            self.expendable(link, Kind::Revoke.head(), id);
        }
        self.forget_if_unheld(id);
    }

    fn forget_if_unheld(&mut self, id: u64) {
        let Entry::Occupied(entry) = self.served.regions.entry(id) else { return };
        if entry.get().holders.is_empty() && !entry.get().region.memory.is_live() {
            let served = entry.remove();
            served.registration.inspect(|(registration, _)| self.driver.deregister(*registration));
        }
    }

    /// Stops counting a link as a holder. What it can still reach is kept until it cannot.
    pub(in crate::engine) fn drop_holder(&mut self, link: LinkId) {
        let held = self.served.regions.iter_mut().filter_map(|(&id, served)| {
            let holder = served.holders.remove(&link)?;
            let by_key = holder.pin.is_none() && served.registration.is_some();
            Some((id, holder.pin, by_key, served.region.clone()))
        });
        for (id, pin, by_key, region) in held.collect::<Vec<_>>() {
            if self.links[link].limits.lingering_rma {
                std::mem::forget(region.clone());
            }
            self.forget_if_unheld(id);
            let key = by_key.then(|| self.departures.key_in_use(region.clone(), &self.inbox));
            self.job.0.switchboard.keep_for(self.links[link].endpoint, (pin, region, key));
        }
    }
}
