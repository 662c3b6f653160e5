//! Memory that two members on one host share, in which each leaves short *notes* for the other.
//!
//! A note costs far less than a message. Both directions lie in one cache line, so a member that
//! has just read its peer's note writes its own without fetching anything.
//!
//! Nothing wakes the reader of a note, so it *opens* its slots only while it polls, or waits for
//! nothing. A writer that finds no open slot sends a message instead.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::collective::plan::Signature;
use crate::memory::copy_bytes;
use crate::{Access, Job, PeerRegion, Region, RegionHandle, RegionMemory};

/// The longest note.
pub(in crate::collective) const MAX_NOTE: usize = 4096;
/// A member may finish a collective and start the next before its peer has read the first note.
pub(super) const SLOTS: usize = 2;
const IN_SLOT: usize = 8;

/// A slot's stamp is one of these, or else full. The writer changes only `OPEN` to full; the
/// reader makes every other change.
const CLOSED: u64 = 0;
const OPEN: u64 = 1;

/// The stamp of a note for this collective, whose bytes, if they are long, lie on this sheet.
const fn full(sequence: u64, sheet: usize) -> u64 {
    (sequence + 1) << 3 | sheet as u64
}

const fn sequence_of(stamp: u64) -> Option<u64> {
    (stamp >> 3).checked_sub(1)
}

/// Each slot has a sheet. Two more belong to whoever read from them last, and so has them in its
/// cache: members that answer each other write to those.
const FIXED_SHEETS: usize = 2 * SLOTS;
const SHEETS: usize = FIXED_SHEETS + 2;

/// All that a note says of itself but its collective's number.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Label {
    pub(super) team: u64,
    pub(super) signature: Signature,
    pub(super) len: usize,
}

#[repr(C)]
struct Slot {
    stamp: AtomicU64,
    short: UnsafeCell<[u8; IN_SLOT]>,
}

#[repr(C, align(128))]
struct Lines<T>(T);

/// All zeroes is closed. The slots that the host reads come first.
#[repr(C)]
struct Board {
    slots: Lines<[Slot; 2 * SLOTS]>,
    /// Written only when they change, so that they stay in both caches.
    labels: [Lines<UnsafeCell<Label>>; 2 * SLOTS],
    sheets: [Lines<UnsafeCell<[u8; MAX_NOTE]>>; SHEETS],
}

#[allow(dead_code, reason = "held to keep the board mapped")]
enum Memory {
    Host(Region),
    Guest(PeerRegion),
}

/// One member's end of a board.
pub(super) struct Slate {
    board: NonNull<Board>,
    /// The first of the slots that this end reads.
    first_slot: usize,
    next_slot: usize,
    /// A bit for each sheet that this end has read from and not yet written to.
    loose_sheets: u8,
    _memory: Memory,
}

// SAFETY: the board belongs to no thread, and its slots pass between the ends by their stamps.
unsafe impl Send for Slate {}

impl Slate {
    /// Makes a board in this process's heap, and the handle by which the guest maps it.
    pub(super) fn host(job: &Job) -> Option<(Self, RegionHandle)> {
        let buffer = job.allocate(size_of::<Board>()).ok()?;
        // Our last note may be read after this process has gone.
        buffer.chunk()?.segment.preserve();
        let region = job.expose(buffer, Access::READ_WRITE).ok()?;
        let (board, handle) = (board_in(&region)?, region.handle());
        Some((Self::new(board, 0, Memory::Host(region)), handle))
    }

    pub(super) fn guest(region: PeerRegion) -> Option<Self> {
        Some(Self::new(board_in(&region)?, 1, Memory::Guest(region)))
    }

    fn new(board: NonNull<Board>, end: usize, _memory: Memory) -> Self {
        let (first_slot, loose_sheets) = (end * SLOTS, 1 << (FIXED_SHEETS + end));
        Slate { board, first_slot, next_slot: first_slot ^ SLOTS, loose_sheets, _memory }
    }

    #[inline(always)]
    fn board(&self) -> &Board {
        // SAFETY: `_memory` keeps the board mapped, and what is shared is atomics and cells.
        unsafe { self.board.as_ref() }
    }

    #[inline(always)]
    fn stamp(&self, at: usize) -> &AtomicU64 {
        &self.board().slots.0[at % (2 * SLOTS)].stamp
    }

    #[inline(always)]
    fn label(&self, at: usize) -> *mut Label {
        self.board().labels[at % (2 * SLOTS)].0.get()
    }

    /// Where a note of up to `MAX_NOTE` bytes lies.
    #[inline(always)]
    fn bytes(&self, at: usize, sheet: usize, len: usize) -> *mut u8 {
        match len {
            ..=IN_SLOT => self.board().slots.0[at % (2 * SLOTS)].short.get().cast(),
            _ => self.board().sheets[sheet.min(SHEETS - 1)].0.get().cast(),
        }
    }

    /// Leaves a note, unless the peer has no slot open.
    #[inline(always)]
    pub(super) fn write(&mut self, sequence: u64, label: Label, bytes: &[u8]) -> bool {
        let (mut at, len) = (self.next_slot, bytes.len());
        if self.stamp(at).load(Acquire) != OPEN {
            at ^= 1;
            if self.stamp(at).load(Acquire) != OPEN {
                return false;
            }
        }
        assert!(len <= MAX_NOTE, "a plan chooses notes by their length");
        let is_loose = len > IN_SLOT && self.loose_sheets != 0;
        let sheet = if is_loose { self.loose_sheets.trailing_zeros() as usize } else { at };

        // SAFETY: the reader leaves a slot and its sheet alone from opening it until it is full,
        // even if it closes it meanwhile. A loose sheet is ours, and the bytes fit.
        unsafe {
            if *self.label(at) != label {
                *self.label(at) = label;
            }
            copy_bytes(self.bytes(at, sheet, len), bytes.as_ptr(), len);
        }
        if self.stamp(at).compare_exchange(OPEN, full(sequence, sheet), Release, Relaxed).is_err() {
            return false;
        }
        self.next_slot = at ^ 1;
        self.loose_sheets &= !(1 << sheet);
        true
    }

    /// The note in one of our slots, if that is full.
    #[inline(always)]
    pub(super) fn note(&mut self, slot: usize) -> Option<Note<'_>> {
        let stamp = self.stamp(self.first_slot + slot).load(Acquire);
        sequence_of(stamp)?;
        Some(Note { slate: self, slot, stamp, then: OPEN })
    }

    /// The one of our slots that holds this note.
    #[inline(always)]
    pub(super) fn find(&self, sequence: u64, label: Label) -> Option<usize> {
        let holds = |at| {
            // SAFETY: the writer leaves a full slot alone, and any bits are a label.
            self.stamp(at).load(Acquire) >> 3 == sequence + 1 && unsafe { *self.label(at) == label }
        };
        (0..SLOTS).find(|slot| holds(self.first_slot + slot))
    }

    /// Makes one of our slots free for the next note.
    #[inline(always)]
    pub(super) fn open(&mut self, slot: usize) {
        self.stamp(self.first_slot + slot).store(OPEN, Release);
    }

    /// Whether the peer's slots are full, rather than closed.
    #[inline]
    pub(super) fn is_backed_up(&self) -> bool {
        self.stamp(self.next_slot).load(Relaxed) != CLOSED
    }

    /// Closes one of our slots, unless it is full.
    pub(super) fn close(&mut self, slot: usize) -> bool {
        let stamp = self.stamp(self.first_slot + slot);
        match stamp.compare_exchange(OPEN, CLOSED, Relaxed, Relaxed) {
            Ok(_) => true,
            Err(stamp) => sequence_of(stamp).is_none(),
        }
    }
}

/// A full slot, which is opened again when this is dropped.
pub(super) struct Note<'a> {
    slate: &'a mut Slate,
    slot: usize,
    stamp: u64,
    /// What the slot becomes.
    then: u64,
}

impl Note<'_> {
    /// Has the slot closed afterwards, so that its writer cannot fill it again first.
    pub(super) fn close_behind(&mut self) {
        self.then = CLOSED;
    }

    /// Its collective's number.
    pub(super) fn sequence(&self) -> u64 {
        sequence_of(self.stamp).unwrap_or_default()
    }

    #[inline(always)]
    fn sheet(&self) -> usize {
        self.stamp as usize & 7
    }

    #[inline(always)]
    pub(super) fn label(&self) -> Label {
        // SAFETY: the writer leaves a full slot alone, and any bits are a label.
        unsafe { *self.slate.label(self.slate.first_slot + self.slot) }
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        let (at, len) = (self.slate.first_slot + self.slot, self.label().len.min(MAX_NOTE));
        // SAFETY: the writer leaves alone the sheet that a full slot names, and the length is cut
        // to the room.
        unsafe { std::slice::from_raw_parts(self.slate.bytes(at, self.sheet(), len), len) }
    }
}

impl Drop for Note<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.slate.loose_sheets |= u8::from(self.sheet() >= FIXED_SHEETS) << self.sheet();
        self.slate.stamp(self.slate.first_slot + self.slot).store(self.then, Release);
    }
}

fn board_in(memory: &RegionMemory) -> Option<NonNull<Board>> {
    let fits = |board: &NonNull<Board>| board.is_aligned() && memory.len() == size_of::<Board>();
    NonNull::new(memory.as_ptr().cast()).filter(fits)
}
