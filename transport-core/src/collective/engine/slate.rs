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
pub(in crate::collective) const MAX_NOTE: usize = 1024;
/// A member may finish a collective and start the next before its peer has read the first note.
pub(super) const SLOTS: usize = 2;
const IN_SLOT: usize = 8;

/// A slot's stamp is one of these, or `FULL` plus the number of the note's collective. The writer
/// changes only `OPEN` to full; the reader makes every other change.
const CLOSED: u64 = 0;
const OPEN: u64 = 1;
const FULL: u64 = 2;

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

/// The rest of a slot. A label is written only if it changes, and so stays in both caches.
#[repr(C, align(64))]
struct Annex {
    label: UnsafeCell<Label>,
    long: UnsafeCell<[u8; MAX_NOTE]>,
}

/// All zeroes is closed. The first index is the reader: the host, then its guest.
#[repr(C, align(128))]
struct Board {
    slots: [[Slot; SLOTS]; 2],
    /// Processors fetch lines in pairs.
    gap: [u8; 64],
    annexes: [[Annex; SLOTS]; 2],
}

#[allow(dead_code, reason = "held to keep the board mapped")]
enum Memory {
    Host(Region),
    Guest(PeerRegion),
}

/// One member's end of a board.
pub(super) struct Slate {
    board: NonNull<Board>,
    /// Whether this end is the guest's.
    guest: bool,
    next_slot: bool,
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
        Some((
            Slate { board, guest: false, next_slot: false, _memory: Memory::Host(region) },
            handle,
        ))
    }

    pub(super) fn guest(region: PeerRegion) -> Option<Self> {
        let board = board_in(&region)?;
        Some(Slate { board, guest: true, next_slot: false, _memory: Memory::Guest(region) })
    }

    #[inline(always)]
    fn place(&self, guest_reads: bool, slot: usize) -> (&Slot, &Annex) {
        // SAFETY: `_memory` keeps the board mapped, and what is shared is atomics and cells.
        let Board { slots, annexes, .. } = unsafe { self.board.as_ref() };
        (&slots[usize::from(guest_reads)][slot], &annexes[usize::from(guest_reads)][slot])
    }

    /// Leaves a note, unless the peer has no slot open.
    #[inline(always)]
    pub(super) fn write(
        &mut self,
        sequence: u64,
        team: u64,
        signature: Signature,
        bytes: &[u8],
    ) -> bool {
        let is_open =
            |slot: bool| self.place(!self.guest, slot.into()).0.stamp.load(Acquire) == OPEN;
        let chosen = self.next_slot ^ !is_open(self.next_slot);
        if bytes.len() > MAX_NOTE || chosen != self.next_slot && !is_open(chosen) {
            return false;
        }
        self.next_slot = !chosen;
        let (slot, annex) = self.place(!self.guest, chosen.into());
        let label = Label { team, signature, len: bytes.len() };
        // SAFETY: the reader leaves a slot alone from opening it until it is full, even if it
        // closes it meanwhile, and the bytes fit.
        unsafe {
            if *annex.label.get() != label {
                *annex.label.get() = label;
            }
            copy_bytes(contents(slot, annex, bytes.len()), bytes.as_ptr(), bytes.len());
        }
        slot.stamp.compare_exchange(OPEN, FULL + sequence, Release, Relaxed).is_ok()
    }

    /// The note in one of our slots, until it is opened again.
    #[inline(always)]
    pub(super) fn read(&self, slot: usize) -> Option<Note<'_>> {
        let (slot, annex) = self.place(self.guest, slot);
        let sequence = slot.stamp.load(Acquire).checked_sub(FULL)?;
        Some(Note { sequence, slot, annex })
    }

    /// Makes one of our slots, full or closed, free for the next note.
    #[inline(always)]
    pub(super) fn open(&mut self, slot: usize) {
        self.place(self.guest, slot).0.stamp.store(OPEN, Release);
    }

    /// Closes one of our slots, unless it is full.
    pub(super) fn close(&mut self, slot: usize) -> bool {
        let stamp = &self.place(self.guest, slot).0.stamp;
        matches!(stamp.compare_exchange(OPEN, CLOSED, Relaxed, Relaxed), Ok(_) | Err(CLOSED))
    }
}

/// A full slot.
pub(super) struct Note<'a> {
    pub(super) sequence: u64,
    slot: &'a Slot,
    annex: &'a Annex,
}

impl<'a> Note<'a> {
    #[inline(always)]
    pub(super) fn contents(&self) -> (Label, &'a [u8]) {
        // SAFETY: the writer leaves a full slot alone, opening it needs the slate that this note
        // borrows, any bits are a label, and the length is cut to the room.
        unsafe {
            let label = *self.annex.label.get();
            let len = label.len.min(MAX_NOTE);
            (label, std::slice::from_raw_parts(contents(self.slot, self.annex, len), len))
        }
    }
}

#[inline(always)]
fn contents(slot: &Slot, annex: &Annex, len: usize) -> *mut u8 {
    if len <= IN_SLOT { slot.short.get().cast() } else { annex.long.get().cast() }
}

fn board_in(memory: &RegionMemory) -> Option<NonNull<Board>> {
    let fits = |board: &NonNull<Board>| board.is_aligned() && memory.len() == size_of::<Board>();
    NonNull::new(memory.as_ptr().cast()).filter(fits)
}
