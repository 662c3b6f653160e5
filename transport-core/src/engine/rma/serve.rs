//! Carries out the accesses that come as packets.

use super::LAYOUT_SLOTS;
use crate::atomic::cpu;
use crate::engine::Engine;
use crate::engine::flows::{Stream, StreamSource};
use crate::engine::link::LinkId;
use crate::engine::outbox::Haste;
use crate::engine::rendezvous::checked_atom;
use crate::engine::wire::{Frame, Kind, MAX_PACKET, Verdict, flag};
use crate::layout::Place;
use crate::region::{Extent, Use, stale};
use crate::{AtomicOp, AtomicType, AtomicVector, Layout, Result};

/// A link's state as the target of accesses.
#[derive(Default)]
pub(in crate::engine) struct TargetSide {
    /// By slot; empty until one has come.
    layouts: Vec<Option<Layout>>,
    /// The part of a layout that has come so far.
    incoming: Vec<u8>,
    /// Why the latest put failed, if it did.
    refused_put: Option<Verdict>,
}

impl TargetSide {
    /// The layout in a frame's slot, where 0 is none. `None` if the slot is empty.
    fn layout(&self, slot: u16) -> Option<Option<&Layout>> {
        match usize::from(slot).checked_sub(1) {
            None => Some(None),
            Some(index) => self.layouts.get(index)?.as_ref().map(Some),
        }
    }
}

fn verdict(result: Result<()>) -> Verdict {
    result.map_or_else(|error| Verdict::of(&error), |()| Verdict::Done)
}

impl Engine {
    pub(in crate::engine) fn on_layout(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let ([len], target) = (frame.words()?, &mut self.links[link].target);
        if len > Layout::MAX_BYTES as u64 {
            return None;
        }
        target.incoming.extend_from_slice(frame.data);
        if target.incoming.len() as u64 >= len {
            let layout = Layout::from_bytes(&std::mem::take(&mut target.incoming)).ok()?;
            target.layouts.resize(LAYOUT_SLOTS, None);
            *target.layouts.get_mut(usize::from(frame.head.small).checked_sub(1)?)? = Some(layout);
        }
        Some(())
    }

    /// Acknowledges an operation that waits for it, or else reports only a failure.
    fn answer(&mut self, link: LinkId, op: u64, verdict: Verdict) {
        if op != 0 || verdict != Verdict::Done {
            self.acknowledge(link, op, verdict);
        }
    }

    pub(in crate::engine) fn on_put(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let [region, offset, start, op] = frame.words()?;
        let layout = self.links[link].target.layout(frame.head.small)?;
        let extent = Extent {
            offset: offset as usize,
            layout,
            start: start as usize,
            len: frame.data.len(),
        };
        let region = self.served.live(region, &self.job, &self.inbox).ok_or_else(stale);
        let verdict =
            verdict(region.and_then(|region| region.memory.place(Use::Put, &extent)).map(|into| {
                let from = Place::contiguous(frame.data.as_ptr().cast_mut());
                // SAFETY: `place` has checked the region for the length of the frame's data.
                unsafe { crate::memory::copy(&mut self.copier, into, from, extent.len) };
            }));
        self.links[link].target.refused_put =
            Some(verdict).filter(|&verdict| verdict != Verdict::Done);
        if !frame.head.has(flag::QUIET) {
            self.answer(link, op, verdict);
        }
        Some(())
    }

    pub(in crate::engine) fn on_get(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let [region, offset, start, len, op, atom] = frame.words()?;
        let [offset, start, len] = [offset, start, len].map(|word| word as usize);
        let (layout, atom) =
            (self.links[link].target.layout(frame.head.small)?, checked_atom(atom)?);
        let region =
            self.served.live(region, &self.job, &self.inbox).ok_or_else(stale).and_then(|region| {
                region.memory.place(Use::Get, &Extent { offset, layout, start, len })?;
                Ok(region.clone())
            });
        match region {
            Ok(region) => {
                let source =
                    StreamSource::Region { region, offset, layout: layout.cloned(), start };
                self.start_stream(link, Stream::new(source, len, op, atom));
            }
            Err(error) => self.acknowledge(link, op, Verdict::of(&error)),
        }
        Some(())
    }

    pub(in crate::engine) fn on_atomic(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let (Frame { head, data, .. }, [region, offset, count, origin_op]) =
            (*frame, frame.words()?);
        let element = *AtomicType::ALL.get(usize::from(head.small & 0xFF))?;
        let op = *AtomicOp::ALL.get(usize::from(head.small >> 8))?;
        let (operands, compares) =
            data.split_at(if op == AtomicOp::CompareSwap { data.len() / 2 } else { data.len() });
        let vector = AtomicVector { element, op, count: count as usize, operands, compares };
        let (len, fetch) =
            (vector.checked_len().ok().filter(|&len| len <= MAX_PACKET)?, head.has(flag::FETCH));

        let refused = self.links[link].target.refused_put.filter(|_| head.has(flag::SIGNAL));
        let region = self.served.live(region, &self.job, &self.inbox).ok_or_else(stale);
        let first = region
            .and_then(|r| r.memory.run(Use::Atomic { element, op, fetch }, offset as usize, len));
        match (refused, first) {
            (Some(verdict), _) => self.answer(link, origin_op, verdict),
            (_, Err(error)) => self.answer(link, origin_op, Verdict::of(&error)),
            (_, Ok(first)) => {
                let draft = fetch.then(|| {
                    self.draft(link, Kind::Data.head(), [origin_op], &[], len, Haste::Soon)
                });
                // SAFETY: the vector and its target are checked, `served` keeps the region, and
                // the draft has room for the results.
                unsafe {
                    cpu::apply_vector(first, &vector, draft.as_ref().map(|draft| draft.data))
                };
                match draft {
                    Some(draft) => self.finish(draft),
                    None => self.answer(link, origin_op, Verdict::Done),
                }
            }
        }
        Some(())
    }

    pub(in crate::engine) fn on_sync(&mut self, link: LinkId, frame: &Frame<'_>) -> Option<()> {
        let [op] = frame.words()?;
        match frame.head.has(flag::CLOSING) {
            true => self.expendable(link, Kind::Ack.head(), op),
            false => self.acknowledge(link, op, Verdict::Done),
        }
        Some(())
    }
}
