//! The members with which this context shares a [`Slate`].
//!
//! While any run is pending that no caller polls for, every slate is closed.

use rustc_hash::FxHashMap;

use super::slate::{Label, Note, SLOTS, Slate};
use super::wire::Header;
use super::{Engine, Reason};
use crate::{Body, Departed, Endpoint, Ops, RegionHandle};

/// Enough for a few crossings between distant cores. The context is not advanced meanwhile.
const SPINS: u32 = 48;
/// Between two looks. A look takes the line from the peer, which needs it for some fifty
/// nanoseconds, from reading our note to writing its next.
const PAUSES: u32 = 3;

const MOST_EARLY: usize = 64;

/// A neighbour's place in the list, which it keeps.
#[derive(Clone, Copy)]
pub(in crate::collective) struct NeighbourId(u32);

pub(super) struct Neighbour {
    endpoint: Endpoint,
    slate: Option<Slate>,
    /// The slate that it has offered, until that is mapped.
    offered: Option<RegionHandle>,
    is_open: bool,
    /// Whether its notes have lately come soon enough to be worth spinning for.
    is_prompt: bool,
    /// The same for its reading of ours.
    keeps_up: bool,
    notes_read: u64,
}

impl Neighbour {
    /// The note that fits, if it has come, or comes during a short `spin`.
    #[inline(always)]
    pub(super) fn await_note(
        &mut self,
        sequence: u64,
        label: Label,
        spin: bool,
    ) -> Option<Note<'_>> {
        let slate = self.slate.as_mut()?;
        let slot = persist(spin, &mut self.is_prompt, || slate.find(sequence, label))?;
        self.notes_read += 1;
        slate.note(slot)
    }

    /// Leaves a note if a slot is open, or is emptied during a short `spin`.
    #[inline(always)]
    pub(super) fn leave_note(
        &mut self,
        sequence: u64,
        label: Label,
        spin: bool,
        bytes: &[u8],
    ) -> bool {
        let Some(slate) = &mut self.slate else { return false };
        let attempt = || match slate.write(sequence, label, bytes) {
            false if slate.is_backed_up() => None,
            written => Some(written),
        };
        persist(spin, &mut self.keeps_up, attempt).unwrap_or(false)
    }
}

/// Tries once, and with `spin` a few times more if that `has_paid` lately.
#[inline(always)]
fn persist<R>(
    spin: bool,
    has_paid: &mut bool,
    mut attempt: impl FnMut() -> Option<R>,
) -> Option<R> {
    let mut spins = 0;
    loop {
        if let Some(result) = attempt() {
            *has_paid = true;
            return Some(result);
        }
        if !(spin && *has_paid) || spins == SPINS {
            *has_paid &= !spin;
            return None;
        }
        spins += 1;
        (0..PAUSES).for_each(|_| std::hint::spin_loop());
    }
}

#[derive(Default)]
pub(super) struct Neighbours {
    all: Vec<Neighbour>,
    ids: FxHashMap<Endpoint, NeighbourId>,
    open: Vec<NeighbourId>,
    /// How many have been offered a slate, if that falls to us.
    greeted: usize,
}

impl Neighbours {
    #[inline(always)]
    pub(super) fn get(&mut self, id: NeighbourId) -> &mut Neighbour {
        &mut self.all[id.0 as usize]
    }

    /// Makes a member a neighbour, if it is not one yet. It sends nothing.
    pub(super) fn add(&mut self, endpoint: Endpoint) -> NeighbourId {
        *self.ids.entry(endpoint).or_insert_with(|| {
            let (slate, offered) = (None, None);
            self.all.push(Neighbour {
                endpoint,
                slate,
                offered,
                is_open: false,
                is_prompt: true,
                keeps_up: true,
                notes_read: 0,
            });
            NeighbourId(self.all.len() as u32 - 1)
        })
    }

    pub(super) fn notes_read(&self) -> u64 {
        self.all.iter().map(|neighbour| neighbour.notes_read).sum()
    }

    #[inline(always)]
    pub(super) fn has_newcomers(&self) -> bool {
        self.greeted < self.all.len()
    }

    #[inline(always)]
    pub(super) fn open(&mut self, id: NeighbourId) {
        if !self.get(id).is_open {
            self.open_slate(id);
        }
    }

    #[inline(never)]
    fn open_slate(&mut self, id: NeighbourId) {
        if let Neighbour { slate: Some(slate), is_open, .. } = self.get(id) {
            *is_open = true;
            (0..SLOTS).for_each(|slot| slate.open(slot));
            self.open.push(id);
        }
    }
}

impl Engine {
    /// Offers slates to new neighbours: of two, the lower is the host. Until the other has mapped
    /// it, and for good if it cannot, they send messages.
    #[cold]
    pub(super) fn greet_newcomers(&mut self, ops: &mut dyn Ops) {
        let Neighbours { all, greeted, .. } = &mut self.neighbours;
        let first = std::mem::replace(greeted, all.len());
        for guest in &mut all[first..] {
            if ops.endpoint().to_bits() < guest.endpoint.to_bits()
                && let Some((slate, handle)) = Slate::host(ops.job())
            {
                guest.slate = Some(slate);
                self.notices.post(ops, self.key, guest.endpoint, Header::OFFER, &handle.to_bytes());
            }
        }
    }

    #[cold]
    pub(super) fn take_offer(&mut self, ops: &mut dyn Ops, host: Endpoint, handle: &[u8]) {
        let Ok(handle) = RegionHandle::from_bytes(handle) else { return };
        let id = self.neighbours.add(host);
        self.neighbours.get(id).offered = Some(handle);
        let notify = Reason::Attached(id.0 as usize).notify(self.key);
        let attach = ops.attach(host, handle, notify);
        ops.forward(attach, notify);
    }

    pub(super) fn map_offer(&mut self, ops: &mut dyn Ops, index: usize) {
        let host = &mut self.neighbours.all[index];
        if let Some(handle) = host.offered.take().filter(|_| host.slate.is_none()) {
            host.slate = ops.map(host.endpoint, handle).and_then(Slate::guest);
        }
    }

    #[inline]
    pub(in crate::collective) fn takes_notes(&self) -> bool {
        !self.neighbours.open.is_empty()
    }

    /// Treats every note like a message that has arrived, and says whether there was any.
    pub(super) fn read_notes(&mut self, ops: &mut dyn Ops) -> bool {
        let mut any = false;
        for at in 0..self.neighbours.open.len() {
            for slot in 0..SLOTS {
                any |= self.read_note(ops, self.neighbours.open[at], slot);
            }
        }
        // Notes take no credit, so a member that runs ahead has to go back to messages.
        if any && self.early.count > MOST_EARLY {
            self.close_slates(ops);
        }
        any
    }

    #[inline]
    fn read_note(&mut self, ops: &mut dyn Ops, id: NeighbourId, slot: usize) -> bool {
        let neighbour = self.neighbours.get(id);
        let Some(mut note) = neighbour.slate.as_mut().and_then(|slate| slate.note(slot)) else {
            return false;
        };
        if !neighbour.is_open {
            note.close_behind();
        }
        let Label { team, signature, .. } = note.label();
        let (header, mut copy) =
            (Header::new(team, note.sequence(), signature), std::mem::take(&mut self.note_copy));
        note.bytes().clone_into(&mut copy);
        drop(note);
        (neighbour.is_prompt, neighbour.notes_read) = (true, neighbour.notes_read + 1);
        let origin = neighbour.endpoint;
        self.arrive(ops, origin, header, Body::Inline(&copy), None);
        self.note_copy = copy;
        true
    }

    /// Reads what the slates hold, and has neighbours send messages from now on.
    #[inline]
    pub(super) fn close_slates(&mut self, ops: &mut dyn Ops) {
        while let Some(id) = self.neighbours.open.pop() {
            self.close_slate(ops, id);
        }
    }

    #[cold]
    fn close_slate(&mut self, ops: &mut dyn Ops, id: NeighbourId) {
        self.neighbours.get(id).is_open = false;
        for slot in 0..SLOTS {
            if self.neighbours.get(id).slate.as_mut().is_some_and(|slate| !slate.close(slot)) {
                self.read_note(ops, id, slot);
            }
        }
    }

    /// Reads the last notes of neighbours that have gone, and lets go of their slates.
    pub(super) fn part_with(&mut self, ops: &mut dyn Ops, departed: &Departed) {
        self.close_slates(ops);
        let gone = self.neighbours.all.iter_mut().filter(|it| departed.includes(it.endpoint));
        gone.for_each(|neighbour| neighbour.slate = None);
    }
}
