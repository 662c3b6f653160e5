//! What happens when a peer goes: its link is doomed at once, so that nothing new starts, and
//! removed after what had arrived from it has been delivered.

use std::fmt::Display;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::Engine;
use super::link::LinkId;
use super::mail::Chore;
use super::operation::Operation;
use crate::driver::Peer;
use crate::job::{Inbox, LettingGo, Mail};
use crate::memory::{Handling, Span};
use crate::region::Exposed;
use crate::{Buffer, Departed, Endpoint, Error, ErrorKind, PeerEvent, Result};

/// Polls in which to empty the fabric, where other peers keep filling it.
const DRAINING_POLLS: usize = 16;

#[derive(Default)]
pub(super) struct Departures {
    /// Those whose links are still to be removed.
    due: Vec<(Departed, Option<Arc<LettingGo>>)>,
    /// Whether some link is doomed.
    pub(super) pending: bool,
    /// Those that handlers have not heard of yet.
    unannounced: Vec<Departed>,
    orphans: FxHashMap<u64, Orphan>,
    /// Regions that a departed peer's writes may still be on their way to.
    keyed: Slab<Arc<Exposed>>,
    /// Those of them whose last writes have arrived, but may not have been applied.
    unused_keys: Vec<u64>,
}

/// What is left of a failed operation while the driver still has transfers of it.
struct Orphan {
    transfers: u32,
    memory: [Option<Buffer>; 2],
    /// The peer whose memory it may yet reach.
    reaches: Option<Endpoint>,
    /// Makes that peer keep the memory.
    letting_go: Option<Arc<LettingGo>>,
}

/// Tells a context, as it is dropped, that a departed peer has stopped using a key.
pub(super) struct KeyInUse(Arc<Inbox>, u64);

impl Drop for KeyInUse {
    fn drop(&mut self) {
        self.0.push(Mail::KeyUnused(self.1));
    }
}

impl Departures {
    pub(super) fn transfer_ended(&mut self, id: u64) {
        if let Some(orphan) = self.orphans.get_mut(&id) {
            orphan.transfers -= 1;
            if orphan.transfers == 0 {
                self.orphans.remove(&id);
            }
        }
    }

    /// Some fabrics cannot withdraw a transfer even when their driver is dropped.
    pub(super) fn leak_orphans(&mut self) {
        self.orphans.drain().for_each(|(_, orphan)| std::mem::forget(orphan.memory));
    }

    /// Keeps a region's memory until the result has been dropped and the driver drained.
    pub(super) fn key_in_use(&mut self, region: Arc<Exposed>, inbox: &Arc<Inbox>) -> KeyInUse {
        KeyInUse(inbox.clone(), self.keyed.insert(region) as u64)
    }

    pub(super) fn note_unused_key(&mut self, number: u64) {
        self.unused_keys.push(number);
        self.pending = true;
    }

    pub(super) fn announced(&mut self, event: &PeerEvent) {
        if matches!(event, PeerEvent::Departed(_)) && !self.unannounced.is_empty() {
            self.unannounced.remove(0);
        }
    }
}

impl Engine {
    pub(super) fn note_departure(
        &mut self,
        departed: Departed,
        letting_go: Option<Arc<LettingGo>>,
    ) {
        for link in self.links.ids(|link| departed.includes(link.endpoint)) {
            self.doom(link, departed.error.clone());
            self.closing_loses(link, &departed);
        }
        self.departures.pending = true;
        self.departures.unannounced.push(departed.clone());
        self.departures.due.push((departed, letting_go));
    }

    pub(super) fn doom(&mut self, link: LinkId, error: Error) {
        let link = &mut self.links[link];
        (link.ready, self.departures.pending) = (false, true);
        link.doom.get_or_insert(error);
        self.mapped.evict_peer(link.endpoint);
    }

    /// Gives up on a link, and so on its process.
    #[cold]
    pub(super) fn sever(&mut self, link: LinkId, cause: impl Display) {
        let (endpoint, info) = (self.links[link].endpoint, self.job.info());
        let way = [&info.backend, &info.provider, &info.device].map(String::as_str).join(" ");
        let kind = ErrorKind::PeerFailed { rank: endpoint.rank() };
        let error = Error::new(
            kind,
            format_args!("{endpoint} cannot be reached over {}: {cause}", way.trim_end()),
        );
        self.job.0.switchboard.report_unreachable(endpoint, &error);
        self.doom(link, error);
    }

    pub(super) fn on_peer_failed(&mut self, peer: Peer, cause: &Error) {
        for link in self.links.ids(|link| link.peer == Some(peer) && link.doom.is_none()) {
            self.sever(link, cause);
        }
    }

    pub(super) fn watch_peer(&mut self, peer: Endpoint) -> Result<()> {
        let Err(error) = self.link(peer) else { return Ok(()) };
        self.check_mail();
        let will_hear = self.departures.unannounced.iter().any(|departed| departed.includes(peer));
        if will_hear { Ok(()) } else { Err(error) }
    }

    #[cold]
    pub(super) fn remove_departed(&mut self) {
        self.departures.pending = false;
        let due = std::mem::take(&mut self.departures.due);
        let known: Vec<_> = self.links.ids(|link| link.doom.is_some());
        for _ in 0..DRAINING_POLLS {
            if !self.poll_driver() {
                break;
            }
        }
        // A link that was doomed meanwhile waits for a draining of its own.
        for link in known {
            self.remove_link(link);
        }
        // The keys of a peer that is dead have just been reported unused.
        self.check_mail();
        if !self.departures.unused_keys.is_empty() {
            self.driver.drain();
            for number in self.departures.unused_keys.drain(..) {
                self.departures.keyed.remove(number as usize);
            }
        }
        for orphan in self.departures.orphans.values_mut().filter(|o| o.letting_go.is_none()) {
            let reached =
                due.iter().filter(|due| orphan.reaches.is_some_and(|e| due.0.includes(e)));
            orphan.letting_go = reached.filter_map(|due| due.1.clone()).next();
        }
        if due.iter().any(|(departed, _)| !departed.orderly) {
            self.driver.note_loss();
        }
        self.worked = true;
        self.chores.extend(
            due.into_iter().map(|(departed, _)| Chore::Announce(PeerEvent::Departed(departed))),
        );
    }

    fn remove_link(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        let Some(error) = link.doom.clone() else { return };
        tracing::debug!(at = %self.endpoint, %error, "link removed");
        // Without a peer, frames go to the backlog, which goes with the link.
        link.out = Default::default();
        if let Some(peer) = link.peer.take() {
            self.driver.disconnect(peer);
            self.poll_driver();
        }
        self.replay(id);
        for op_id in self.operations.ids(|op| op.link == id) {
            let Some(mut op) = self.operations.remove(op_id) else { continue };
            let cancelled = op.waits | op.in_driver != 0;
            op.error = op.error.or_else(|| cancelled.then(|| error.clone()));
            self.withhold_memory(op_id, &mut op);
            self.conclude(op);
        }
        self.drop_holder(id);
        self.outbox.forget(id);
        self.attended.retain(|&attended| attended != id);
        let link = self.links.remove(id);
        for (_, notify) in link.credits.waiters {
            self.completions.push(notify, Err(error.clone().into()));
        }
        let unflushed = link.origin.has_unconfirmed_writes().then_some(error);
        self.lost = self.lost.take().or(link.fault).or(unflushed);
    }

    /// Keeps memory that the driver or the peer can still reach, leaving the operation a copy.
    pub(super) fn withhold_memory(&mut self, id: u64, op: &mut Operation) {
        if op.in_driver == 0 && !op.shown {
            return;
        }
        let Span { buffer, handling, .. } = std::mem::take(&mut op.local);
        let returned = handling.contains(Handling::RETURNED);
        let copy_of = |buffer: &Buffer| {
            if buffer.is_raw() {
                // SAFETY: `from_raw`'s caller has been told that the fabric may still use it.
                return unsafe { Buffer::from_raw(buffer.as_raw(), buffer.len()) };
            }
            let mut copy =
                self.job.scratch(buffer.len()).unwrap_or_else(|_| vec![0; buffer.len()].into());
            // SAFETY: both have this length; a raw copy tolerates a write that is under way.
            unsafe {
                std::ptr::copy_nonoverlapping(buffer.as_raw(), copy.as_mut_ptr(), buffer.len())
            };
            copy
        };
        let copy = (returned && self.closing.is_none()).then(|| copy_of(&buffer));
        let free = if op.in_driver > 0 {
            let orphan = Orphan {
                transfers: op.in_driver,
                memory: [Some(buffer), op.side.take()],
                reaches: op.role.is_access().then(|| self.links[op.link].endpoint),
                letting_go: None,
            };
            self.departures.orphans.insert(id, orphan);
            None
        } else {
            self.job.0.switchboard.keep_for(self.links[op.link].endpoint, buffer)
        };
        if let Some(buffer) = free.or(copy) {
            op.local = Span::whole(buffer, returned);
        }
    }
}
