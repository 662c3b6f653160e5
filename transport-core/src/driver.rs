//! What a back end implements: a [`Fabric`] for the process and a [`Driver`] for each context.
//!
//! Only packets are required. Everything else has a fallback in the core, and is used where the
//! peer's [`Limits`] say that the fabric has it.

use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;

pub use crate::gauge::Gauge;
use crate::roster::Placement;
use crate::{AtomicOp, AtomicType, Error, Result, error};

/// The least that [`Limits::max_packet`] may be.
pub const MIN_PACKET: usize = 1024;

/// What a back end is opened with.
#[derive(Clone, Debug)]
pub struct FabricOptions {
    /// This process's place in the job.
    pub placement: Placement,
    /// A provider or transport by the back end's own name for it; `None` picks the best.
    pub provider: Option<String>,
    /// The IP interface for providers that use one. `"lo"` unless other hosts are to be reached.
    pub interface: String,
    /// Whether some peer, member or guest, may be on another host.
    pub other_hosts: bool,
    /// Whether guests may come and go.
    pub guests: bool,
    /// Makes up to this many contexts share one scalable endpoint, where the back end has those.
    pub scalable: Option<u16>,
}

/// A description of an open back end, or of one that could be opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FabricInfo {
    /// The back end's name, such as `ofi`.
    pub backend: String,
    /// The provider or transports in use, such as `tcp;ofi_rxm`.
    pub provider: String,
    /// The library beneath and its version, such as `libfabric 1.17`.
    pub library: String,
    /// What carries the bytes: `shared memory`, `tcp`, `udp`, or a NIC's kind.
    pub wire: String,
    /// The interface or device, if there is one.
    pub device: String,
    /// Whether it reaches other hosts.
    pub other_hosts: bool,
    /// Whether puts and gets on an attached region complete while the target does not advance.
    pub passive_target: bool,
    /// The limits that hold towards a typical peer.
    pub limits: Limits,
}

/// What a driver can do towards one peer. Both ends must agree on which parts exist, and on
/// `max_packet` and `max_transfer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The longest packet, at least [`MIN_PACKET`]. A message that fits in one is sent in one,
    /// unless it makes two of `min_piece`.
    pub max_packet: usize,
    /// The packet size at which a long stream of data moves fastest; at most `max_packet`.
    pub stream_packet: usize,
    /// A payload of up to this many bytes that is not sent in one packet follows in several, without
    /// waiting for its receiver. At most 512 KiB.
    pub max_pushed: usize,
    /// The shortest piece worth cutting such a payload into, so that its two copies overlap.
    pub min_piece: usize,
    /// Whether a packet costs so much that small messages should wait to share one.
    pub coalesce: bool,
    /// Whether a committed packet is delivered even if this process exits at once.
    pub durable: bool,
    /// Whether [`Driver::map_heap`] works.
    pub mapped: bool,
    /// Whether [`Transfer::Write`], [`Transfer::Read`] and [`Transfer::Flush`] work.
    pub rma: bool,
    /// Whether an access that the peer has started may still land after [`Driver::disconnect`] and
    /// [`Driver::deregister`]. A region whose key it has not given back is then never reused.
    pub lingering_rma: bool,
    /// Whether [`Driver::map_key`] works for memory from [`Fabric::allocate`].
    pub mapped_keys: bool,
    /// Whether [`Transfer::Send`] and [`Transfer::Receive`] work.
    pub bulk: bool,
    /// How many bulk sends, up to 32, may be started before their receives without harm.
    pub early_bulk: u8,
    /// The most bytes in one transfer. The core splits longer ones.
    pub max_transfer: usize,
}

impl Limits {
    /// The limits of a driver that has packets and nothing else.
    pub const fn packets(max_packet: usize) -> Self {
        Limits {
            max_packet,
            stream_packet: max_packet,
            max_pushed: 64 << 10,
            min_piece: max_packet,
            coalesce: true,
            durable: false,
            mapped: false,
            rma: false,
            lingering_rma: false,
            mapped_keys: false,
            bulk: false,
            early_bulk: 0,
            max_transfer: 1 << 30,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Limits::packets(MIN_PACKET)
    }
}

/// A run of memory that lives as long as this value.
///
/// # Safety
/// `memory` must always return the same page-aligned, initialised, readable and writable range.
pub unsafe trait Segment: Send + Sync {
    /// The memory.
    fn memory(&self) -> NonNull<[u8]>;

    /// Where it starts in this process's heap as peers see it through [`Driver::map_heap`].
    /// The first segment that a fabric allocates starts at 0.
    fn heap_offset(&self) -> Option<u64> {
        None
    }

    /// Asks that peers that have mapped it still find its bytes there after it has been dropped.
    fn preserve(&self) {}
}

/// A back end, once for each process. It outlives its drivers, but not always its segments.
///
/// # Safety
/// What its drivers let peers map or reach must be the segments that `allocate` gave.
pub unsafe trait Fabric: Send + Sync {
    /// What it is and what it can do.
    fn info(&self) -> FabricInfo;

    /// Opens the driver of a context. Numbers count from 0 and are never reused.
    fn open(&self, context: u16) -> Result<Box<dyn Driver>>;

    /// Allocates `len` bytes, a multiple of 64 KiB, of memory that the fabric moves faster than
    /// any other. `None` lets the core use ordinary memory.
    fn allocate(&self, _len: usize) -> Result<Option<Box<dyn Segment>>> {
        Ok(None)
    }

    /// The most elements in one [`Transfer::Atomic`] of this kind, fetching or not; 0 if the
    /// fabric lacks it. Must hold towards every peer, this process included.
    fn max_atomic_count(&self, _element: AtomicType, _op: AtomicOp) -> usize {
        0
    }
}

/// The driver's number for a connected context. May be reused after [`Driver::disconnect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer(pub u32);

/// The driver's number for registered local memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Registration(pub u32);

/// The driver's number for an imported key to a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RemoteKey(pub u32);

/// The local end of a transfer. Never empty.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    /// Its first byte.
    pub start: NonNull<u8>,
    /// Its length.
    pub len: usize,
    /// A registration that covers it, for the library's own memory where [`Limits::rma`] holds.
    /// Otherwise a driver that needs one makes it, for this transfer only.
    pub registration: Option<Registration>,
}

/// The remote end of a transfer. The core has checked its bounds and rights.
#[derive(Clone, Copy, Debug)]
pub struct Far {
    /// The key to the peer's registration.
    pub key: RemoteKey,
    /// Bytes from the start of that registration.
    pub offset: u64,
}

/// Pairs a bulk send with its receive. Those with equal labels must pair in the order started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// Tells the receiving context's senders apart; under 2^24. A fabric that matches by source
    /// context can ignore it.
    pub sender: u32,
    /// Tells one sender's transfers apart; under 64.
    pub slot: u8,
}

/// Work that the fabric does itself. Transfers are not ordered, among themselves or with packets.
#[derive(Clone, Copy, Debug)]
pub enum Transfer {
    /// Writes to the peer. Complete when the local memory may be reused.
    Write(Local, Far),
    /// Reads from the peer. Complete when the data is here.
    Read(Local, Far),
    /// Complete when every write and atomic started earlier to this peer is visible there.
    Flush,
    /// Complete when the local memory may be reused and any old values are here.
    Atomic {
        /// The elements' type.
        element: AtomicType,
        /// What is done to each.
        op: AtomicOp,
        /// The operands; its length gives the count. Meaningless bytes for a read.
        operands: Local,
        /// The expected values of a compare-swap.
        compares: Option<Local>,
        /// Where the old values go. Always there for a read or a compare-swap.
        results: Option<Local>,
        /// The first element.
        target: Far,
    },
    /// Sends to the peer's `Receive` of the same label and length. Complete when the local
    /// memory may be reused.
    Send(Local, Label),
    /// Receives from the peer's `Send`. Complete when the data is here.
    Receive(Local, Label),
}

/// How the fabric took a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// It is complete, and no event follows.
    Done,
    /// One [`Event::Completed`] follows.
    Pending,
    /// Nothing was started. The core tries again after polling.
    Retry,
}

/// Something that a driver has to tell.
#[derive(Debug)]
pub enum Event {
    /// A packet from any peer, connected here or not, at any alignment. It stays valid until the
    /// next call of `poll`, `next_event` or `arm`, whatever else is called meanwhile.
    Packet(NonNull<[u8]>),
    /// The transfer with this token has ended, and the fabric has let go of its memory.
    Completed(u64, Result<()>),
    /// The peer cannot be reached any more. The core disconnects it.
    PeerFailed(Peer, Error),
}

/// Whether a context may sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Armed {
    /// No: there is work to poll for.
    NotNow,
    /// Only in short naps: something may happen that makes no descriptor readable.
    Nap,
    /// Yes: whatever happens next makes one of [`Driver::descriptors`] readable.
    Sleep,
}

/// A back end, once for each context. No method blocks or calls user code.
///
/// Packets must arrive whole and once, but in any order: the core numbers them, and says whose
/// they are. A driver must be able to connect to its own address.
///
/// # Safety
/// The core trusts the pointers that a driver returns for as long as each method says, and
/// reuses a transfer's memory once it is reported complete. Memory of a transfer that is still
/// pending when the driver is dropped is never reused.
pub unsafe trait Driver: Send {
    /// The bytes from which another context's driver can reach this one.
    fn address(&self) -> Vec<u8>;

    /// Prepares to talk to the driver with this address. Must not need the peer to advance.
    fn connect(&mut self, address: &[u8]) -> Result<(Peer, Limits)>;

    /// Forgets a peer, which may be dead or stalled, with its unsent packets and its keys. Its
    /// pending transfers are cancelled where possible, and each still ends in an event if ever
    /// the fabric lets go of its memory.
    fn disconnect(&mut self, peer: Peer);

    /// Hears that a peer was lost or given up on, so that a transfer from it may stay half done.
    fn note_loss(&mut self) {}

    /// Lends `len` bytes, at most [`Limits::max_packet`], in which to write a packet, or says
    /// "retry" with `None`. They stay valid until `commit` or `disconnect`. Each peer has at most
    /// one packet reserved, and a peer that takes no packets must not starve the others.
    fn reserve(&mut self, peer: Peer, len: usize) -> Option<NonNull<u8>>;

    /// Sends the first `len` reserved bytes. What the fabric will not take yet, the driver keeps
    /// and offers again in `poll`.
    fn commit(&mut self, peer: Peer, len: usize);

    /// Like `commit`, when `reserve` for the same peer comes next. So what each burst of packets
    /// needs once may be left to its last `commit`, or to a `reserve` that says "retry".
    fn commit_before_more(&mut self, peer: Peer, len: usize) {
        self.commit(peer, len);
    }

    /// Lets the fabric make progress, and gathers events for `next_event`.
    fn poll(&mut self);

    /// The next gathered event. The core calls this until `None` after each `poll`, so the
    /// number of events between two polls must be bounded.
    fn next_event(&mut self) -> Option<Event>;

    /// `poll`, then `next_event`, in one call through the trait object.
    #[doc(hidden)]
    fn poll_for_event(&mut self) -> Option<Event> {
        self.poll();
        self.next_event()
    }

    /// Applies the peers' writes and atomics that have arrived, for a fabric that does so in `poll`
    /// without checking their keys. The core calls it before it reuses memory of which a departed
    /// peer had the key. Any events wait for the next `poll`.
    fn drain(&mut self) {}

    /// Whether committed packets have yet to leave this process. `close` waits for them.
    fn has_unsent(&self) -> bool {
        false
    }

    /// Whether some of those may be for this peer. A blocking collective waits for them.
    fn has_unsent_to(&self, _peer: Peer) -> bool {
        self.has_unsent()
    }

    /// Descriptors to sleep on, the same for the driver's whole life.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// Prepares for sleep. The next `poll` undoes it.
    fn arm(&mut self) -> Armed {
        Armed::Nap
    }

    /// Maps the peer's heap from offset 0 to at least `len`, if it is that long.
    fn map_heap(&mut self, _peer: Peer, _len: u64) -> Option<Arc<dyn Segment>> {
        None
    }

    /// Wakes the peer if it sleeps, after a store to its mapped memory.
    fn wake(&mut self, _peer: Peer) {}

    /// Registers memory, never empty, for every kind of local access and, if `remote`, for every
    /// kind of remote access too. Registrations may overlap.
    ///
    /// # Safety
    /// The memory must stay valid until `deregister`, or until the driver is dropped.
    unsafe fn register(&mut self, _memory: NonNull<[u8]>, _remote: bool) -> Result<Registration> {
        Err(lacks("registration"))
    }

    /// Ends a registration.
    fn deregister(&mut self, _registration: Registration) {}

    /// The bytes, at most 900, with which a peer reaches a remote registration.
    fn export_key(&mut self, _registration: Registration) -> Result<Vec<u8>> {
        Err(lacks("keys"))
    }

    /// Takes in what the peer's `export_key` gave.
    fn import_key(&mut self, _peer: Peer, _key: &[u8]) -> Result<RemoteKey> {
        Err(lacks("keys"))
    }

    /// The first byte of the key's registration, if this process can load from it and store to it.
    /// All of it stays mapped until the key is released or its peer is disconnected.
    fn map_key(&mut self, _key: RemoteKey) -> Option<NonNull<u8>> {
        None
    }

    /// Forgets a key whose transfers are complete and flushed.
    fn release_key(&mut self, _key: RemoteKey) {}

    /// Starts a transfer. Several may share a token.
    ///
    /// # Safety
    /// Each [`Local`] must stay valid, and untouched by others, until the transfer is complete.
    /// A [`Far`] must lie within its registration. The transfer's registrations and keys must not
    /// be ended before it is, other than by `disconnect`.
    unsafe fn start(&mut self, _peer: Peer, _transfer: &Transfer, _token: u64) -> Result<Posted> {
        Err(lacks("transfers"))
    }
}

fn lacks(part: &str) -> Error {
    error!(Unsupported, "this driver has no {part}, though its limits say so")
}
