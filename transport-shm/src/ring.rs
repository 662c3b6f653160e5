//! A queue of packets with one producer and one consumer, in memory that both map.
//!
//! Each packet takes a slot of one cache line, whose first word says that it has come. A short
//! packet lies in the slot, so it costs one line. A longer one lies in a ring of bytes.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::bypass::Bypass;
use crate::lines::{LINE, prefetch};
use crate::shared::{AtomicU64, DATA_BYTES, NARROW_LAP, SLOTS};
const INLINE: usize = LINE - 8;
/// Where a packet starts in its first line, so that a stream's data begins on the next.
const LEAD: usize = 32;
/// A slot's word has the packet's number above, and these and its length below.
const IN_DATA: u64 = 1 << 31;
const WRAPPED: u64 = 1 << 30;
/// A gap follows it. The consumer's prefetcher runs on to the end of the page, and the next packet
/// would have to take those lines back.
const SPACED: u64 = 1 << 29;
const GAP: u64 = 4096;
/// Beyond this, the processor's own prefetcher does as well.
const PREFETCH_BYTES: usize = 2048;
/// How far ahead of a burst its slots are taken out of the consumer's cache.
const SLOTS_AHEAD: u64 = 6;

#[repr(C, align(64))]
pub(crate) struct Slot {
    pub(crate) word: AtomicU64,
    pub(crate) inline: UnsafeCell<[u8; INLINE]>,
}

/// What the consumer has finished with. The producer only looks when it runs out of room.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct Consumed {
    packets: AtomicU64,
    bytes: AtomicU64,
}

/// All zeroes is an empty ring.
#[repr(C)]
pub(crate) struct Ring {
    pub(crate) consumed: Consumed,
    pub(crate) slots: [Slot; SLOTS],
    pub(crate) data: UnsafeCell<[u8; DATA_BYTES]>,
}

/// The bytes of the ring that a packet takes.
#[inline(always)]
fn footprint(len: usize) -> u64 {
    (LEAD + len).next_multiple_of(LINE) as u64
}

/// The bytes from the start of a packet in the data to that of the next.
#[inline(always)]
fn step(len: usize, flags: u64) -> u64 {
    footprint(len) + if flags & SPACED != 0 { GAP } else { 0 }
}

/// A place in a ring: how many packets and bytes lie before it.
struct Cursor {
    ring: NonNull<Ring>,
    packets: u64,
    bytes: u64,
}

// SAFETY: a ring is made to be used from two threads, and each cursor is used by one.
unsafe impl Send for Cursor {}

impl Cursor {
    #[inline(always)]
    fn ring(&self) -> &Ring {
        // SAFETY: the constructors' callers keep the ring alive, and all of it is atomics or cells.
        unsafe { self.ring.as_ref() }
    }

    #[inline(always)]
    fn slot(&self) -> &Slot {
        &self.ring().slots[self.packets as usize % SLOTS]
    }

    /// The upper half of the slot's word once it holds this packet.
    #[inline(always)]
    fn number(&self) -> u64 {
        (self.packets + 1) << 32
    }

    /// Where the next packet in the data begins: here, or at the start of the next lap.
    #[inline(always)]
    fn start(&self, wrapped: bool) -> u64 {
        if wrapped { self.bytes.next_multiple_of(DATA_BYTES as u64) } else { self.bytes }
    }

    #[inline(always)]
    fn data(&self, position: u64) -> *mut u8 {
        self.ring().data.get().cast::<u8>().wrapping_add(position as usize % DATA_BYTES)
    }
}

#[inline(always)]
fn fits_in_lap(position: u64, len: usize, lap: usize) -> bool {
    position % DATA_BYTES as u64 + footprint(len) <= lap as u64
}

pub(crate) struct Producer {
    at: Cursor,
    /// How far each count may go, as last seen.
    packets_limit: u64,
    bytes_limit: u64,
    /// How much of the data it uses. The rest takes no memory.
    lap: usize,
    /// The flags of the reserved packet.
    reserved: u64,
    pub(crate) bypass: Bypass,
}

impl Producer {
    /// # Safety
    /// The ring must be empty, outlive this value, and have no other producer.
    pub(crate) unsafe fn new(ring: NonNull<Ring>) -> Self {
        let at = Cursor { ring, packets: 0, bytes: 0 };
        Producer {
            at,
            packets_limit: SLOTS as u64,
            bytes_limit: DATA_BYTES as u64,
            lap: NARROW_LAP,
            reserved: 0,
            bypass: Bypass::default(),
        }
    }

    /// Whether it has gone round often enough to be worth [widening](Self::widen).
    #[inline(always)]
    pub(crate) fn is_cramped(&self) -> bool {
        !self.is_wide() && self.at.bytes >= 2 * DATA_BYTES as u64
    }

    #[inline(always)]
    pub(crate) fn is_wide(&self) -> bool {
        self.lap == DATA_BYTES
    }

    /// Uses all of the data from now on. Lines then leave both cores' own caches before they are
    /// written again, which on some processors is three times as fast.
    pub(crate) fn widen(&mut self) {
        self.lap = DATA_BYTES;
    }

    /// Room in the next slot, if the packet fits there and the slot is known to be free.
    #[inline(always)]
    pub(crate) fn reserve_slot(&mut self, len: usize) -> Option<NonNull<u8>> {
        (len <= INLINE && self.at.packets != self.packets_limit).then(|| {
            self.reserved = 0;
            NonNull::from(&self.at.slot().inline).cast()
        })
    }

    /// Room for a packet of `len` bytes, if the consumer has left any.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, len: usize) -> Option<NonNull<u8>> {
        if self.at.packets == self.packets_limit {
            self.packets_limit = self.at.ring().consumed.packets.load(Acquire) + SLOTS as u64;
            if self.at.packets == self.packets_limit {
                return None;
            }
        }
        if let Some(slot) = self.reserve_slot(len) {
            return Some(slot);
        }
        let wrapped = !fits_in_lap(self.at.bytes, len, self.lap);
        let start = self.at.start(wrapped);
        if start + footprint(len) > self.bytes_limit {
            self.bytes_limit = self.at.ring().consumed.bytes.load(Acquire) + DATA_BYTES as u64;
            if start + footprint(len) > self.bytes_limit || !fits_in_lap(start, len, self.lap) {
                return None;
            }
        }
        self.reserved = if wrapped { IN_DATA | WRAPPED } else { IN_DATA };
        // SAFETY: these lines are the producer's, until it commits them.
        let first = unsafe { self.bypass.room(self.at.data(start), footprint(len) as usize) };
        NonNull::new(first.wrapping_add(LEAD))
    }

    /// Publishes the first `len` reserved bytes. With `pauses`, no packet is about to follow.
    #[inline(always)]
    pub(crate) fn commit(&mut self, len: usize, pauses: bool) {
        if self.reserved != 0 {
            if pauses && self.is_wide() {
                self.reserved |= SPACED;
            }
            let start = self.at.start(self.reserved & WRAPPED != 0);
            // SAFETY: they are those that `reserve` asked about.
            unsafe { self.bypass.deliver(self.at.data(start), footprint(len) as usize) };
            self.at.bytes = start + step(len, self.reserved);
        }
        self.at.slot().word.store(self.at.number() | self.reserved | len as u64, Release);
        self.at.packets += 1;
    }

    /// Takes the lines for another packet like the last out of the consumer's cache, so that
    /// writing it does not wait for them. Slots are only worth it in a burst, since the consumer
    /// must fetch one back to see that it is empty.
    #[inline(always)]
    pub(crate) fn prepare_next(&self, len: usize, in_burst: bool) {
        let ahead = self.at.packets + SLOTS_AHEAD;
        if in_burst && ahead < self.packets_limit {
            prefetch::<true>(
                (&raw const self.at.ring().slots[ahead as usize % SLOTS]).cast(),
                LINE,
            );
        }
        let has_room = self.at.bytes + footprint(len) <= self.bytes_limit;
        if self.reserved != 0
            && len <= PREFETCH_BYTES
            && has_room
            && self.bypass.is_plain(footprint(len) as usize)
        {
            prefetch::<true>(self.at.data(self.at.bytes), LEAD + len);
        }
    }
}

pub(crate) struct Consumer(Cursor);

impl Consumer {
    /// # Safety
    /// The ring must outlive this value and the packets it yields, and have no other consumer.
    pub(crate) unsafe fn new(ring: NonNull<Ring>) -> Self {
        Consumer(Cursor { ring, packets: 0, bytes: 0 })
    }

    #[inline(always)]
    fn peek(&self) -> Option<u64> {
        Some(self.0.slot().word.load(Acquire) ^ self.0.number()).filter(|low| low >> 32 == 0)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.peek().is_none()
    }

    /// The next packet, which is valid until `release`. A damaged one comes out empty.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Option<NonNull<[u8]>> {
        let word = self.peek()?;
        let (len, slot) =
            ((word & (SPACED - 1)) as usize, NonNull::from(&self.0.slot().inline).cast());
        self.0.packets += 1;
        if word & IN_DATA != 0 {
            return Some(self.take_data(word, len));
        }
        Some(NonNull::slice_from_raw_parts(slot, if len <= INLINE { len } else { 0 }))
    }

    #[inline(never)]
    fn take_data(&mut self, word: u64, len: usize) -> NonNull<[u8]> {
        let position = self.0.start(word & WRAPPED != 0);
        let first = self.0.data(position);
        let start = NonNull::new(first.wrapping_add(LEAD))
            .filter(|_| fits_in_lap(position, len, DATA_BYTES));
        let Some(start) = start else { return NonNull::from(&[][..]) };
        // All lines are asked for at once, rather than the rest after the head has been read.
        prefetch::<false>(first, (LEAD + len).min(PREFETCH_BYTES));
        self.0.bytes = position + step(len, word);
        NonNull::slice_from_raw_parts(start, len)
    }

    /// Gives the room of all packets taken so far back to the producer.
    #[inline(always)]
    pub(crate) fn release(&self) {
        let consumed = &self.0.ring().consumed;
        consumed.packets.store(self.0.packets, Release);
        consumed.bytes.store(self.0.bytes, Release);
    }
}
