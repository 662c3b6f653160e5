//! How a driver ends.
//!
//! Some providers keep pointers to a closed endpoint in its siblings: shm in every endpoint of the
//! process, sockets within a scalable endpoint. There, an endpoint stays open until the fabric
//! closes.

use std::mem;
use std::time::{Duration, Instant};

use libfabric_sys as sys;
use parking_lot::Mutex;
use transport_core::driver::{Driver, Peer};

use crate::driver::OfiDriver;
use crate::endpoint::Handles;
use crate::operations::Operations;
use crate::packets::Packets;

/// How long a context of a scalable endpoint waits for its transfers.
const PATIENCE: Duration = Duration::from_secs(1);

/// An endpoint without a driver, and the memory that its posted requests point to.
struct Remains {
    _handles: Option<Handles>,
    _operations: Operations,
    _packets: Packets,
    /// Whether a peer has yet to see its first message.
    awaited: bool,
}

// SAFETY: it owns what it points to, and is only dropped.
unsafe impl Send for Remains {}

/// The endpoints of a fabric's closed contexts.
#[derive(Default)]
pub struct Parked(Mutex<Vec<Remains>>);

impl Drop for Parked {
    fn drop(&mut self) {
        // Closing would remove a file that the peer will look for, so the janitor does that.
        self.0.get_mut().drain(..).filter(|remains| remains.awaited).for_each(mem::forget);
    }
}

impl OfiDriver {
    /// Makes sure that siblings, whose polls drive this context too, touch no lent memory.
    fn settle(&mut self) {
        let peers: Vec<_> = self.links.iter().map(|(index, _)| Peer(index as u32)).collect();
        peers.into_iter().for_each(|peer| self.cancel_transfers(peer));
        let deadline = Instant::now() + PATIENCE;
        while self.operations.transfers().next().is_some() {
            if Instant::now() > deadline {
                return self.port.domain.halt();
            }
            self.poll();
            while self.next_event().is_some() {}
            std::thread::yield_now();
        }
    }
}

impl Drop for OfiDriver {
    fn drop(&mut self) {
        let offer = self.port.offer();
        let bound = offer.demands(sys::FI_MR_ENDPOINT);
        let has_file = self.port.domain.provider.janitor.is_some();
        let must_stay_open = self.has_lost_peer && offer.quirks.fragile_close;
        let driven_by_siblings = offer.scalable.is_some() && offer.quirks.entangled;
        if driven_by_siblings {
            self.settle();
        }
        if bound {
            self.memory.deregister_all(&mut self.port);
        }
        // SAFETY: only drops follow.
        let handles = unsafe { self.port.shut() };
        if must_stay_open {
            // Nothing polls it any more, so it only keeps its own memory and sockets.
            let posted = (mem::take(&mut self.operations), mem::take(&mut self.packets));
            mem::forget((handles, posted, self.port.domain.clone()));
        } else if has_file || driven_by_siblings {
            let backlog = !self.packets.backlogged.is_empty();
            self.parked.0.lock().push(Remains {
                _handles: handles,
                _operations: mem::take(&mut self.operations),
                awaited: has_file && (backlog || self.packets.abandoned),
                _packets: mem::take(&mut self.packets),
            });
        }
    }
}
