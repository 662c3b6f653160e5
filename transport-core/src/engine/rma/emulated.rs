//! Accesses that go as packets, for the target to carry out.

use super::LAYOUT_SLOTS;
use super::queue::Access;
use crate::engine::Engine;
use crate::engine::flows::{PACKETS_PER_TURN, piece};
use crate::engine::link::LinkId;
use crate::engine::outbox::Haste;
use crate::engine::wire::{Kind, flag};
use crate::layout::Place;
use crate::memory::copy_bytes;
use crate::region::Use;
use crate::{AtomicOp, Layout, Level, Protocol};

impl Engine {
    /// Sends what there is room for, and says whether that was all.
    pub(super) fn issue_emulated(&mut self, link: LinkId, id: u64, access: &mut Access) -> bool {
        let slot = access.layout.as_ref().map_or(0, |layout| self.layout_slot(link, layout));
        let answered = match access.what {
            Use::Get => {
                let atom = self.operations.get(id).map_or(1, |op| op.local.atom());
                let [offset, start, len, atom] =
                    [access.at.offset, access.start, access.len, atom].map(|n| n as u64);
                self.control(
                    link,
                    Kind::Get.with(0, slot),
                    [access.at.region.id, offset, start, len, id, atom],
                );
                self.expect(id);
                return true;
            }
            // A signal in the same region fails with its data, and so answers for both.
            Use::Put => match access.signal {
                Some(signal) => {
                    signal.region.id != access.at.region.id || signal.region.has_fabric_atomics()
                }
                None => access.level == Level::Remote,
            },
            Use::Atomic { fetch, .. } => fetch || access.level == Level::Remote,
        };
        for _ in 0..PACKETS_PER_TURN {
            let sent = match access.what {
                Use::Put => self.send_put(link, id, access, slot, answered),
                _ => self.send_atomic(link, id, access, answered),
            };
            let Some(len) = sent else { return false };
            (access.issued, self.worked) = (access.issued + len, true);
            if access.issued == access.len {
                let written = &mut self.links[link].origin.written;
                written.emulated += u64::from(access.what.writes());
                if let Some(op) = self.operations.get(id).filter(|_| answered) {
                    op.waits += 1;
                    op.confirms.emulated = written.emulated;
                }
                return true;
            }
        }
        false
    }

    fn send_put(
        &mut self,
        link: LinkId,
        id: u64,
        access: &Access,
        slot: u16,
        answered: bool,
    ) -> Option<usize> {
        let len = piece(&self.links[link].limits, access.len - access.issued, 1);
        // If an earlier piece fails, the last fails too, since a freed region stays freed.
        let last = access.issued + len == access.len;
        let flags = if answered && !last { flag::QUIET } else { 0 };
        let position = (access.start + access.issued) as u64;
        let words = [
            access.at.region.id,
            access.at.offset as u64,
            position,
            if answered && last { id } else { 0 },
        ];
        let draft = self.try_draft(link, Kind::Put.with(flags, slot), words, len)?;
        if let Some(op) = self.operations.get(id) {
            let into = Place::contiguous(draft.data);
            // SAFETY: the source has been checked, and the draft has room for the piece.
            unsafe { op.local.read(&mut self.copier, access.issued, into, len) };
        }
        self.finish(draft);
        Some(len)
    }

    fn send_atomic(
        &mut self,
        link: LinkId,
        id: u64,
        access: &Access,
        answered: bool,
    ) -> Option<usize> {
        let Use::Atomic { element, op, fetch } = access.what else { return None };
        let (size, left) = (element.size(), access.len - access.issued);
        let inputs = match op {
            AtomicOp::Read => 0,
            AtomicOp::CompareSwap => 2,
            _ => 1,
        };
        let len = piece(&self.links[link].limits, left.saturating_mul(inputs.max(1)), 2 * size)
            / inputs.max(1);
        let guarded = matches!(access.follows, Some((Protocol::Emulated, _)));
        let flags = if fetch { flag::FETCH } else { 0 } | if guarded { flag::SIGNAL } else { 0 };
        let head = Kind::Atomic.with(flags, element as u16 | (op as u16) << 8);
        let offset = (access.at.offset + access.issued) as u64;
        let words =
            [access.at.region.id, offset, (len / size) as u64, if answered { id } else { 0 }];
        let draft = self.try_draft(link, head, words, len * inputs)?;
        let staged = self.operations.get(id).and_then(|op| op.side.as_ref());
        if let Some(vector) = staged.and_then(|staged| access.vector(staged, access.issued, len)) {
            let (operands, compares) = (vector.operands, vector.compares);
            // SAFETY: the draft has room for each input that this operation has.
            unsafe {
                copy_bytes(draft.data, operands.as_ptr(), operands.len());
                copy_bytes(draft.data.add(operands.len()), compares.as_ptr(), compares.len());
            }
        }
        self.finish(draft);
        Some(len)
    }

    /// The slot, from 1, in which the target has this layout. Sends it there if need be.
    fn layout_slot(&mut self, link: LinkId, layout: &Layout) -> u16 {
        let origin = &mut self.links[link].origin;
        if let Some(index) = origin.layouts.iter().position(|&id| id == layout.id()) {
            return index as u16 + 1;
        }
        let index = origin.next_layout;
        origin.next_layout = (index + 1) % LAYOUT_SLOTS;
        origin.layouts.resize(LAYOUT_SLOTS, 0);
        origin.layouts[index] = layout.id();
        let (bytes, slot) = (layout.to_bytes(), index as u16 + 1);
        for part in bytes.chunks(piece(&self.links[link].limits, bytes.len(), 1).max(1)) {
            self.emit(
                link,
                Kind::Layout.with(0, slot),
                [bytes.len() as u64],
                &[],
                part,
                Haste::Soon,
            );
        }
        slot
    }
}
