//! Packets: untagged messages between buffers that the driver owns.

use std::ptr::{NonNull, null_mut};

use libfabric_sys as sys;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use transport_core::driver::Peer;
use transport_core::{Result, error};

use crate::driver::{OfiDriver, Ready};
use crate::memory::{SINK, SOURCE};
use crate::offer::Offer;
use crate::operations::Operation;
use crate::peers::State;
use crate::request::{Request, Span};

/// The most bytes that posted receives grow to in a flood.
const FLOOD_BYTES: usize = 4 << 20;
/// Buffers are allocated and registered this many at a time.
const BLOCK: usize = 16;

/// Room for one packet.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub start: NonNull<u8>,
    region: *mut sys::fid_mr,
}

impl Buffer {
    #[inline]
    pub fn span(self, len: usize) -> Span {
        Span { start: self.start, len, region: self.region }
    }
}

/// A context's packet buffers. They grow with the number of packets in flight.
#[derive(Default)]
pub struct Packets {
    /// The length of each buffer.
    size: usize,
    /// Packets shorter than this are injected.
    inject_below: usize,
    /// Whether senders are [paced](crate::pacing).
    is_paced: bool,
    blocks: Vec<NonNull<u8>>,
    free: Vec<Buffer>,
    /// How many buffers serve for receiving, and how many may.
    pub receives: usize,
    least_receives: usize,
    most_receives: usize,
    /// Receive buffers to post.
    pub spent: Vec<Buffer>,
    /// Peers with a backlog.
    pub backlogged: Vec<Peer>,
    /// Whether a backlog has ever been dropped.
    pub abandoned: bool,
}

impl Packets {
    pub fn new(offer: &Offer) -> Self {
        let mut packets = Packets::default();
        packets.size = offer.limits().max_packet;
        packets.inject_below = if offer.quirks.durable_inject { offer.inject_size + 1 } else { 0 };
        packets.is_paced = offer.quirks.hoards;
        packets.least_receives = offer.quirks.min_receives;
        // Some of the queue is left for bulk receives.
        let depth = if offer.quirks.hoards { usize::MAX } else { (3 * offer.depths.1).div_ceil(4) };
        packets.most_receives = depth.min(FLOOD_BYTES / packets.size);
        packets
    }

    #[inline]
    pub fn recycle(&mut self, buffer: Buffer) {
        self.free.push(buffer);
    }
}

impl Drop for Packets {
    fn drop(&mut self) {
        for block in &self.blocks {
            // SAFETY: `grow` mapped it, and the driver has closed the endpoint and regions.
            let _ = unsafe { munmap(block.as_ptr().cast(), BLOCK * self.size) };
        }
    }
}

impl OfiDriver {
    #[inline]
    pub fn take_buffer(&mut self) -> Result<Buffer> {
        loop {
            match self.packets.free.pop() {
                Some(buffer) => return Ok(buffer),
                None => self.grow()?,
            }
        }
    }

    #[cold]
    fn grow(&mut self) -> Result<()> {
        let (len, access) = (BLOCK * self.packets.size, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: this is a new mapping. Pages that no packet reaches take no memory.
        let block = unsafe { mmap_anonymous(null_mut(), len, access, MapFlags::PRIVATE) }
            .ok()
            .and_then(|block| NonNull::new(block.cast::<u8>()))
            .ok_or_else(|| error!(Unavailable, "out of memory for packets"))?;
        self.packets.blocks.push(block);
        let memory = NonNull::slice_from_raw_parts(block, len);
        // SAFETY: the block stays until the driver has closed its regions.
        let registration =
            unsafe { self.memory.register_if_demanded(&mut self.port, memory, SOURCE | SINK)? };
        let region = self.memory.region(registration);
        for index in 0..BLOCK {
            // SAFETY: this is within the block.
            let start = unsafe { block.add(index * self.packets.size) };
            self.packets.recycle(Buffer { start, region });
        }
        Ok(())
    }

    /// Sets more buffers aside for receiving, within the limit.
    #[cold]
    pub fn add_receives(&mut self, count: usize) -> Result<()> {
        for _ in 0..count.min(self.packets.most_receives - self.packets.receives) {
            let buffer = self.take_buffer()?;
            self.packets.spent.push(buffer);
            self.packets.receives += 1;
        }
        Ok(())
    }

    /// Posts the spent buffers again, and fits their number to the traffic. A provider keeps what
    /// finds no receive, at kilobytes for each packet, so a flood must be taken as fast as it comes.
    #[inline(never)]
    pub fn repost_receives(&mut self) -> Result<()> {
        let Packets { receives, least_receives, spent, free, .. } = &mut self.packets;
        if spent.len() == *receives {
            let more = if self.port.offer().quirks.hoards { usize::MAX } else { *receives };
            self.add_receives(more)?;
        } else if receives > least_receives && spent.len() <= *receives / 4 {
            // Fewer stay in the cache.
            free.extend(spent.pop());
            *receives -= 1;
        }
        self.post_receives()
    }

    #[inline]
    pub fn post_receives(&mut self) -> Result<()> {
        while let Some(&buffer) = self.packets.spent.last() {
            let request = Request::Receive(buffer.span(self.packets.size));
            let (anyone, record) = (sys::FI_ADDR_UNSPEC, Operation::Arrival(buffer));
            // SAFETY: the record keeps the buffer from other uses.
            if unsafe { self.operations.post(&mut self.port, &request, anyone, record)? }.is_none()
            {
                break;
            }
            self.packets.spent.pop();
        }
        Ok(())
    }

    #[inline]
    pub fn packet_arrived(&mut self, buffer: Buffer, result: Result<usize>) {
        // SAFETY: the provider has filled this much of the buffer, and is done with it.
        let bytes = |len: usize| unsafe { std::slice::from_raw_parts(buffer.start.as_ptr(), len) };
        match result.map(|len| len.min(self.packets.size)) {
            Ok(len) if self.packets.is_paced && self.take_signal(bytes(len)) => {
                self.packets.spent.push(buffer)
            }
            Ok(len) => self.ready.push_back(Ready::Packet(buffer, len)),
            // Its sender died midway, which the core hears from the roster.
            Err(_) => self.packets.spent.push(buffer),
        }
    }

    #[inline]
    pub fn reserve_packet(&mut self, peer: Peer, len: usize) -> Option<NonNull<u8>> {
        assert!(len <= self.packets.size, "a packet is over the limit");
        let link = &self.links[peer.0 as usize];
        if link.packets >= self.window || link.pace.is_exhausted() {
            return None;
        }
        if let Some(buffer) = link.reserved {
            return Some(buffer.start);
        }
        let buffer = self.take_buffer().map_err(|error| self.fail_peer(peer, error)).ok()?;
        self.link(peer).reserved = Some(buffer);
        Some(buffer.start)
    }

    #[inline]
    pub fn commit_packet(&mut self, peer: Peer, len: usize) {
        assert!(len <= self.packets.size, "a packet is over the limit");
        let link = &mut self.links[peer.0 as usize];
        let (Some(buffer), State::Open) = (link.reserved, link.state) else { return };
        link.reserved = None;
        link.packets += 1;
        if link.backlog.is_empty() {
            if self.offer_packet(peer, buffer, len) {
                return;
            }
            self.packets.backlogged.push(peer);
        }
        self.link(peer).backlog.push_back((buffer, len));
    }

    /// Hands a packet to the provider, and says whether that is the end of our turn with it.
    #[inline]
    fn offer_packet(&mut self, peer: Peer, buffer: Buffer, len: usize) -> bool {
        let to = self.link(peer).destination;
        let injected = len < self.packets.inject_below;
        // SAFETY: the buffer holds `len` bytes, and a record keeps it from other uses.
        let taken = unsafe {
            if injected {
                self.port.inject(NonNull::slice_from_raw_parts(buffer.start, len).as_ref(), to)
            } else {
                self.post_to(
                    peer,
                    &Request::Send(buffer.span(len)),
                    Operation::Packet(peer, buffer),
                )
            }
        };
        if self.packets.is_paced && matches!(taken, Ok(true)) {
            self.pace_packet(peer);
        }
        match taken {
            Ok(true) if injected => self.packet_left(peer, buffer, Ok(())),
            Ok(taken) => return taken,
            Err(error) => self.packet_left(peer, buffer, Err(error)),
        }
        true
    }

    #[inline]
    pub fn packet_left(&mut self, peer: Peer, buffer: Buffer, result: Result<()>) {
        self.packets.recycle(buffer);
        self.link(peer).packets -= 1;
        if let Err(error) = result {
            self.fail_peer(peer, error);
        }
    }

    /// Offers each peer's backlog again.
    pub fn retry_backlogs(&mut self) {
        // Backwards, since a peer that fails leaves the list.
        for index in (0..self.packets.backlogged.len()).rev() {
            let peer = self.packets.backlogged[index];
            while let Some((buffer, len)) = self.link(peer).backlog.pop_front() {
                if !self.offer_packet(peer, buffer, len) {
                    self.link(peer).backlog.push_front((buffer, len));
                    break;
                }
            }
        }
        let links = &self.links;
        self.packets.backlogged.retain(|peer| !links[peer.0 as usize].backlog.is_empty());
    }

    pub fn drop_backlog(&mut self, peer: Peer) {
        while let Some((buffer, _)) = self.link(peer).backlog.pop_front() {
            self.packets.abandoned = true;
            self.packet_left(peer, buffer, Ok(()));
        }
        self.packets.backlogged.retain(|&backlogged| backlogged != peer);
    }
}
