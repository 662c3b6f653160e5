//! What the contexts of one process share.

mod inbox;
mod notes;
mod switchboard;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

pub use inbox::Poster;
pub(crate) use inbox::{Claim, Inbox, Mail, Users, Work};
pub(crate) use notes::Card;
use parking_lot::Mutex;
pub(crate) use switchboard::{LettingGo, Switchboard};

use crate::context::Lingering;
use crate::driver::{Fabric, FabricInfo};
use crate::memory::Heap;
use crate::region::{Directory, SLOTS_BYTES};
use crate::roster::{Placement, Roster};
use crate::{Access, Buffer, Capabilities, Context, Process, Region, RegionOptions, Result, error};

/// This process's part in a job: its back end, its memory and its peers.
///
/// Clones are cheap and work from any thread. The process leaves the job when the last clone and
/// the last context have been dropped.
#[derive(Clone)]
pub struct Job(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) switchboard: Arc<Switchboard>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) heap: Arc<Heap>,
    pub(crate) lingering: Lingering,
    info: FabricInfo,
    next_context: Mutex<u16>,
    pub(crate) fabric: Box<dyn Fabric>,
}

impl Job {
    /// Joins an open back end to a side channel. `transport::init` does this for applications.
    pub fn new(fabric: Box<dyn Fabric>, roster: Box<dyn Roster>) -> Result<Self> {
        let info = fabric.info();
        let nonce = RandomState::new().hash_one(roster.placement().rank) as u32;
        let peers_map = info.limits.mapped || info.limits.mapped_keys;
        let slots = if peers_map { fabric.allocate(SLOTS_BYTES)? } else { None };
        tracing::info!(info.backend, info.provider, info.device, "back end open");
        Ok(Job(Arc::new(Shared {
            switchboard: Switchboard::start(roster, nonce),
            directory: Arc::new(Directory::new(nonce, slots)),
            heap: Arc::default(),
            lingering: Lingering::default(),
            info,
            next_context: Mutex::new(0),
            fabric,
        })))
    }

    /// This process's rank.
    pub fn rank(&self) -> u32 {
        self.placement().rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.placement().size()
    }

    /// Which ranks share a host.
    #[inline]
    pub fn placement(&self) -> &Placement {
        &self.0.switchboard.placement
    }

    /// The back end in use.
    pub fn info(&self) -> &FabricInfo {
        &self.0.info
    }

    /// Opens the next context, with no help from other ranks. What they send to it before it
    /// exists waits at the sender.
    pub fn context(&self, capabilities: Capabilities) -> Result<Context> {
        let mut next = self.0.next_context.lock();
        let number = *next;
        let after = number
            .checked_add(1)
            .ok_or_else(|| error!(Unavailable, "this process has opened all {number} contexts"))?;
        let _span = tracing::info_span!("open", rank = self.rank(), context = number).entered();
        let driver = self.0.fabric.open(number)?;
        *next = after;
        tracing::info!(capabilities = ?capabilities.granted(), "context open");
        Ok(Context::new(self.clone(), number, driver, capabilities.granted()))
    }

    /// A zeroed buffer from the library's heap, aligned to at least 128 bytes.
    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        let mut buffer = self.scratch(len)?;
        buffer.fill(0);
        Ok(buffer)
    }

    /// Like [`allocate`](Self::allocate), but holding whatever an earlier buffer left there.
    pub fn scratch(&self, len: usize) -> Result<Buffer> {
        self.0.heap.allocate(&*self.0.fabric, len)
    }

    /// Exposes a buffer to peers. One from [`allocate`](Self::allocate) is mapped by peers on
    /// this host, which then need no help from this process to access it.
    pub fn expose(
        &self,
        buffer: impl Into<Buffer>,
        options: impl Into<RegionOptions>,
    ) -> Result<Region> {
        let Shared { fabric, heap, directory, .. } = &*self.0;
        let buffer = buffer.into();
        let chunk = buffer.chunk().filter(|_| directory.is_shared());
        let heap_offset = chunk.and_then(|chunk| chunk.heap_offset(heap, buffer.as_raw()));
        // The fabric is given offsets, so it cannot see that the address is misaligned.
        let suits_fabric = !buffer.is_empty() && buffer.as_raw().addr().is_multiple_of(8);
        let fabric_has = |element, op| suits_fabric && fabric.max_atomic_count(element, op) > 0;
        let rights = options.into().rights(fabric_has, heap_offset.is_some());
        // SAFETY: there is a buffer.
        unsafe { directory.expose(Some(buffer), heap_offset.unwrap_or(0), rights) }
    }

    /// Exposes this whole process as one region, whose offsets are addresses.
    ///
    /// # Safety
    /// Every access that anyone makes through the region must be to valid memory, and must not
    /// break what Rust assumes about it.
    pub unsafe fn expose_address_space(&self) -> Result<Region> {
        let rights = RegionOptions::from(Access::READ_WRITE).rights(|_, _| false, false);
        // SAFETY: the caller vouches for every access.
        unsafe { self.0.directory.expose(None, 0, rights) }
    }

    /// Takes guests that know `secret` at `address` (`HOST:PORT`; port 0 picks one), and returns
    /// the address for them to use. Handlers hear of each as a [`PeerEvent`](crate::PeerEvent).
    pub fn listen(&self, address: &str, secret: &str) -> Result<String> {
        self.0.switchboard.with_roster(|roster| roster.listen(address, secret))
    }

    /// Becomes the guest of a listening process, and returns this side's name for it.
    pub fn connect(&self, address: &str, secret: &str, timeout: Duration) -> Result<Process> {
        self.0.switchboard.with_roster(|roster| roster.connect(address, secret, timeout))
    }

    /// The processes that have come by `listen` or `connect` and are still here.
    pub fn guests(&self) -> Vec<Process> {
        self.0.switchboard.guests()
    }

    /// Treats a peer as dead, for good and on every context: pending and later operations to it
    /// fail, and what it held here is freed. Memory that it has mapped is reused only once it has
    /// let go, which it does when it next advances or exits.
    pub fn disconnect(&self, peer: Process) -> Result<()> {
        if peer == Process::member(self.rank()) {
            return Err(error!(Invalid, "{peer} cannot disconnect from itself"));
        }
        self.0.switchboard.expel(peer, "was disconnected");
        Ok(())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // A peer that has not heard of our leaving may be copying a payload or a region.
        self.heap.preserve_used();
        self.switchboard.leave();
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {} on {}", self.rank(), self.size(), self.info().backend)
    }
}
