//! Puts frames into packets, or into a backlog while the fabric takes none.

use super::Engine;
use super::link::{Link, LinkId};
use super::wire::{Frame, Head, Kind, PACKET_HEAD, PacketHead, Verdict, frame_len, padded};
use crate::driver::Driver;
use crate::memory::copy_bytes;
use crate::message::Lane;
use crate::{Endpoint, Stats};

/// Where packets are cheap, a batch goes in short ones, so that the receiver starts early.
const CHEAP_BATCH_PACKET: usize = 512;

pub(super) struct Outbox {
    /// Links that may have an open packet.
    open: Vec<LinkId>,
    pub(super) batch_depth: u32,
    pub(super) in_advance: bool,
    pub(super) coalescing: bool,
}

impl Default for Outbox {
    fn default() -> Self {
        Outbox { open: Vec::new(), batch_depth: 0, in_advance: false, coalescing: true }
    }
}

impl Outbox {
    /// Whether a frame's packet stays open for others.
    #[inline(always)]
    fn shares(&self, link: &Link, haste: Haste) -> bool {
        let worth_waiting = || link.limits.coalesce && (self.in_advance || haste == Haste::Soon);
        (self.batch_depth > 0 || worth_waiting()) && self.coalescing
    }

    pub(super) fn forget(&mut self, link: LinkId) {
        self.open.retain(|&open| open != link);
    }
}

/// A link's frames that have not left. While a packet is open, the backlog is empty.
pub(super) struct Outgoing {
    /// This context as the peer names it.
    pub(super) sender: Endpoint,
    packet: *mut u8,
    /// Both 0 while no packet is open.
    used: usize,
    capacity: usize,
    listed: bool,
    next_packet: u64,
    /// Whether anything has been sent that `close` must see acknowledged.
    pub(super) unacknowledged: bool,
    backlog: Vec<u8>,
    backlog_sent: usize,
}

impl Default for Outgoing {
    fn default() -> Self {
        Outgoing {
            sender: Endpoint::new(0, 0),
            packet: std::ptr::null_mut(),
            used: 0,
            capacity: 0,
            listed: false,
            next_packet: 0,
            unacknowledged: false,
            backlog: Vec::new(),
            backlog_sent: 0,
        }
    }
}

impl Outgoing {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.capacity | self.backlog.len() == 0
    }

    #[inline]
    pub(super) fn room_left(&self) -> usize {
        self.capacity - self.used
    }

    #[inline]
    pub(super) fn backlog_len(&self) -> usize {
        self.backlog.len() - self.backlog_sent
    }

    #[inline(always)]
    fn claim(&mut self, len: usize) -> Option<*mut u8> {
        let at = self.used;
        (at + len <= self.capacity).then(|| {
            self.used += len;
            self.packet.wrapping_add(at)
        })
    }
}

/// When a frame has to be offered to the fabric.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Haste {
    /// At once, unless inside `advance` or a batch.
    Now,
    /// By the next `advance`.
    Soon,
}

/// A frame that has been written up to its data. Fill that in, then `finish` it before any other
/// frame is begun.
#[must_use]
pub(super) struct Draft {
    pub(super) data: *mut u8,
    link: LinkId,
    shared: bool,
    followed: bool,
}

impl Draft {
    /// Says whether another frame for the link is begun straight after this one.
    #[inline(always)]
    pub(super) fn followed(self, followed: bool) -> Self {
        Draft { followed, ..self }
    }
}

impl Link {
    /// Room for a frame, if there is some without sending anything first.
    #[inline(always)]
    fn ready_room(&mut self, driver: &mut dyn Driver, len: usize, shared: bool) -> Option<*mut u8> {
        match self.out.claim(len) {
            None if self.out.is_empty() => self.open_packet(driver, len, shared),
            room => room,
        }
    }

    #[inline(always)]
    fn open_packet(
        &mut self,
        driver: &mut dyn Driver,
        len: usize,
        shared: bool,
    ) -> Option<*mut u8> {
        let mut capacity = PACKET_HEAD + len;
        if shared {
            let usual =
                if self.limits.coalesce { self.limits.stream_packet } else { CHEAP_BATCH_PACKET };
            capacity = capacity.max(usual);
        }
        // A peer with other limits could ask for such a reply; the backlog reports it.
        if capacity > self.limits.max_packet {
            return None;
        }
        let packet = driver.reserve(self.peer?, capacity)?.as_ptr();
        (self.out.packet, self.out.used, self.out.capacity) = (packet, PACKET_HEAD + len, capacity);
        Some(packet.wrapping_add(PACKET_HEAD))
    }

    #[inline(always)]
    fn commit_packet(&mut self, driver: &mut dyn Driver, stats: &mut Stats, followed: bool) {
        let (Some(peer), out) = (self.peer, &mut self.out) else { return };
        if out.capacity == 0 {
            return;
        }
        let head: PacketHead = [out.sender.to_bits(), out.next_packet];
        // SAFETY: an open packet is still reserved, and begins with room for its head.
        unsafe { out.packet.cast::<PacketHead>().write_unaligned(head) };
        out.next_packet += 1;
        out.capacity = 0;
        stats.packets_sent += 1;
        let len = std::mem::take(&mut out.used);
        if followed { driver.commit_before_more(peer, len) } else { driver.commit(peer, len) }
    }

    /// Ends a frame that has been written whole.
    #[inline(always)]
    fn finish(
        &mut self,
        draft: Draft,
        outbox: &mut Outbox,
        driver: &mut dyn Driver,
        stats: &mut Stats,
    ) {
        self.out.unacknowledged = true;
        if !draft.shared {
            self.commit_packet(driver, stats, draft.followed);
        } else if !std::mem::replace(&mut self.out.listed, true) {
            outbox.open.push(draft.link);
        }
    }
}

impl Engine {
    /// Begins a frame with `data` bytes still to come, if there is room in a packet.
    #[inline(always)]
    pub(super) fn try_draft<const N: usize>(
        &mut self,
        link: LinkId,
        head: Head,
        words: [u64; N],
        data: usize,
    ) -> Option<Draft> {
        let shared = self.outbox.shares(&self.links[link], Haste::Soon);
        let at = self.room(link, frame_len(N, 0, data), shared)?;
        // SAFETY: `room` gave the frame's length.
        let data = unsafe { write_frame(at, head, words, &[], data) };
        Some(Draft { data, link, shared, followed: false })
    }

    /// Begins a frame with `data` bytes still to come. It must fit in one packet.
    #[inline(always)]
    pub(super) fn draft<const N: usize>(
        &mut self,
        link: LinkId,
        head: Head,
        words: [u64; N],
        header: &[u8],
        data: usize,
        haste: Haste,
    ) -> Draft {
        let (shared, len) =
            (self.outbox.shares(&self.links[link], haste), frame_len(N, header.len(), data));
        let at = self.room(link, len, shared).unwrap_or_else(|| self.backlog_room(link, len));
        // SAFETY: either kind of room has the frame's length.
        let data = unsafe { write_frame(at, head, words, header, data) };
        Draft { data, link, shared, followed: false }
    }

    #[inline(always)]
    pub(super) fn finish(&mut self, draft: Draft) {
        self.links[draft.link].finish(draft, &mut self.outbox, &mut *self.driver, &mut self.stats);
    }

    /// Sends a frame whose data is at hand.
    #[inline(always)]
    pub(super) fn emit<const N: usize>(
        &mut self,
        link: LinkId,
        head: Head,
        words: [u64; N],
        header: &[u8],
        data: &[u8],
        haste: Haste,
    ) {
        let draft = self.draft(link, head, words, header, data.len(), haste);
        // SAFETY: the draft has room for the data.
        unsafe { copy_bytes(draft.data, data.as_ptr(), data.len()) };
        self.finish(draft);
    }

    /// Sends a short message on the link that was used last, and says whether it did. It does not
    /// if anything stands in the way: credit, capabilities, or a lack of room.
    #[inline(always)]
    pub(super) fn emit_if_clear(
        &mut self,
        to: Endpoint,
        head: Head,
        (lane, cost): (Lane, usize),
        header: &[u8],
        data: &[u8],
    ) -> bool {
        let Some((id, link)) = self.links.recent(to) else { return false };
        if !(link.ready && link.lanes >> lane as u8 & 1 != 0 && link.credits.has_some(lane)) {
            return false;
        }
        let (shared, len) =
            (self.outbox.shares(link, Haste::Now), frame_len(0, header.len(), data.len()));
        let Some(at) = link.ready_room(&mut *self.driver, len, shared) else { return false };
        // SAFETY: the room has the frame's length.
        let into = unsafe { write_frame(at, head, [], header, data.len()) };
        // SAFETY: as above.
        unsafe { copy_bytes(into, data.as_ptr(), data.len()) };
        let draft = Draft { data: into, link: id, shared, followed: false };
        link.finish(draft, &mut self.outbox, &mut *self.driver, &mut self.stats);
        link.credits.spend(lane, cost);
        true
    }

    /// Sends a frame of words alone.
    #[inline(never)]
    pub(super) fn control<const N: usize>(&mut self, link: LinkId, head: Head, words: [u64; N]) {
        self.emit(link, head, words, &[], &[], Haste::Soon);
    }

    /// Sends a frame that no one misses if it is lost when this context closes.
    pub(super) fn expendable(&mut self, link: LinkId, head: Head, word: u64) {
        let before = self.links[link].out.unacknowledged;
        self.control(link, head, [word]);
        self.links[link].out.unacknowledged = before;
    }

    pub(super) fn acknowledge(&mut self, link: LinkId, op: u64, verdict: Verdict) {
        self.emit(link, Kind::Ack.with(0, verdict as u16), [op], &[], &[], Haste::Now);
    }

    #[inline(always)]
    fn room(&mut self, link: LinkId, len: usize, shared: bool) -> Option<*mut u8> {
        let peer = &mut self.links[link];
        match peer.ready_room(&mut *self.driver, len, shared) {
            None if !peer.out.is_empty() => self.make_room(link, len, shared),
            room => room,
        }
    }

    #[inline(never)]
    fn make_room(&mut self, link: LinkId, len: usize, shared: bool) -> Option<*mut u8> {
        self.links[link].commit_packet(&mut *self.driver, &mut self.stats, true);
        self.push_out(link);
        self.links[link].ready_room(&mut *self.driver, len, shared)
    }

    #[cold]
    fn backlog_room(&mut self, link: LinkId, len: usize) -> *mut u8 {
        self.attend(link);
        let backlog = &mut self.links[link].out.backlog;
        let at = backlog.len();
        backlog.resize(at + len, 0);
        backlog[at..].as_mut_ptr()
    }

    /// Sends the link's open packet, if it has one.
    #[inline(always)]
    pub(super) fn commit(&mut self, link: LinkId) {
        self.links[link].commit_packet(&mut *self.driver, &mut self.stats, false);
    }

    /// Sends the open packet, and as much of the backlog as the fabric takes.
    #[inline(never)]
    pub(super) fn push_out(&mut self, link: LinkId) {
        self.commit(link);
        if self.links[link].out.backlog.is_empty() || self.links[link].peer.is_none() {
            return;
        }
        let mut backlog = std::mem::take(&mut self.links[link].out.backlog);
        let mut rest = &backlog[self.links[link].out.backlog_sent..];
        let shared = self.outbox.coalescing;
        loop {
            let mut after = rest;
            let Some(frame) = Frame::take(&mut after).map(|_| &rest[..rest.len() - after.len()])
            else {
                break;
            };
            if PACKET_HEAD + frame.len() > self.links[link].limits.max_packet {
                self.sever(link, "its packets are longer than ours");
                break;
            }
            let room = self.links[link].out.claim(frame.len()).or_else(|| {
                self.commit(link);
                self.links[link].open_packet(&mut *self.driver, frame.len(), shared)
            });
            let Some(at) = room else { break };
            // SAFETY: the room is as long as the frame.
            unsafe { copy_bytes(at, frame.as_ptr(), frame.len()) };
            (rest, self.worked) = (after, true);
        }
        self.commit(link);
        let mut sent = backlog.len() - rest.len();
        if sent > backlog.len() / 2 {
            backlog.drain(..std::mem::take(&mut sent));
        }
        let out = &mut self.links[link].out;
        (out.backlog, out.backlog_sent) = (backlog, sent);
    }

    #[inline(always)]
    pub(super) fn commit_all(&mut self) {
        if !self.outbox.open.is_empty() {
            self.commit_open();
        }
    }

    fn commit_open(&mut self) {
        while let Some(link) = self.outbox.open.pop() {
            self.links[link].out.listed = false;
            self.commit(link);
        }
    }
}

/// Writes a frame up to its data, and returns where that goes.
///
/// # Safety
/// `at` must be writable for the whole frame.
#[inline(always)]
unsafe fn write_frame<const N: usize>(
    at: *mut u8,
    head: Head,
    words: [u64; N],
    header: &[u8],
    data: usize,
) -> *mut u8 {
    // SAFETY: each part lies within the frame, and no alignment is assumed.
    unsafe {
        at.cast::<u64>().write_unaligned(head.encode(N, header.len(), data));
        at.add(8).cast::<[u64; N]>().write_unaligned(words);
        let at = at.add(8 + 8 * N);
        copy_bytes(at, header.as_ptr(), header.len());
        at.add(padded(header.len()))
    }
}
