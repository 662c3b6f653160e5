//! The collectives in which every member hears from every other.

use std::ops::Range;

use super::rooted::Tree;
use super::{Area, Blocks, Builder, FEW, LONG, Seat, Slice, doublings, locate};
use crate::collective::Parts;

/// The most peers that a member sends to in one round.
const WINDOW: u32 = 64;
/// Up to this many bytes for each pair, an alltoall forwards blocks to save messages.
const FORWARDED: usize = 256;

impl Builder {
    /// Whether a member should wait as seldom as can be: by sending directly, or through one member.
    pub(super) fn prefers_one_round(&self) -> bool {
        self.seat.crowded && (3..=FEW).contains(&self.seat.size)
    }

    pub(super) fn barrier(&mut self) {
        if self.prefers_one_round() {
            let tree = Tree::flat(self.seat, 0);
            self.ascend(&tree, |_| Slice::EMPTY);
            return self.descend(&tree, |_| Slice::EMPTY);
        }
        for distance in doublings(self.seat.size) {
            self.send(self.ahead(distance), Slice::EMPTY);
            self.receive(self.behind(distance), Slice::EMPTY);
            self.wait();
        }
    }

    /// Sends straight to each member and receives from each, itself included, nearest first.
    pub(super) fn exchange(
        &mut self,
        outgoing: impl Fn(u32) -> Option<Slice>,
        incoming: impl Fn(u32) -> Option<Slice>,
    ) {
        let Seat { rank, size, .. } = self.seat;
        for distance in 1..size {
            let (to, from) = (self.ahead(distance), self.behind(distance));
            outgoing(to).into_iter().for_each(|data| self.send(to, data));
            incoming(from).into_iter().for_each(|place| self.receive(from, place));
            if distance % WINDOW == 0 {
                self.wait();
            }
        }
        if let Some((data, place)) = outgoing(rank).zip(incoming(rank)) {
            self.copy(data, place);
        }
        self.wait();
    }

    /// The one or two runs of bytes that hold `count` blocks from `first` on, wrapping round.
    pub(super) fn arc(&self, blocks: &Blocks, first: u32, count: u32) -> Vec<Range<usize>> {
        let unwrapped = count.min(self.seat.size - first);
        let runs = [first..first + unwrapped, 0..count - unwrapped];
        runs.into_iter().filter(|run| !run.is_empty()).map(|run| blocks.bytes(run)).collect()
    }

    /// Bruck's allgather: each member has its own block of `data` and gets the others, once each,
    /// doubling what it has in each round. The member `complete` has them all already.
    pub(super) fn circulate(&mut self, data: Slice, blocks: &Blocks, complete: Option<u32>) {
        let Seat { rank, size, .. } = self.seat;
        for distance in doublings(size) {
            let count = distance.min(size - distance);
            let (to, from) = (self.behind(distance), self.ahead(distance));
            if complete != Some(to) {
                self.arc(blocks, rank, count).into_iter().for_each(|r| self.send(to, data.part(r)));
            }
            if complete != Some(rank) {
                let runs = self.arc(blocks, from, count);
                runs.into_iter().for_each(|run| self.receive(from, data.part(run)));
            }
            self.wait();
        }
    }

    pub(super) fn allgather(&mut self, len: usize) {
        let blocks = Blocks::of(len, self.seat.size);
        self.gather_everywhere(&blocks, true, |member| Slice::EMPTY.nth(member, len));
    }

    pub(super) fn allgatherv(&mut self, parts: Parts<'_>) {
        let (blocks, part) = (Blocks::listed(parts.lens), locate(Slice::EMPTY, parts));
        let packed = (0..self.seat.size).all(|m| part(m) == Slice::EMPTY.part(blocks.one(m)));
        self.gather_everywhere(&blocks, packed, part);
    }

    fn gather_everywhere(&mut self, blocks: &Blocks, packed: bool, part: impl Fn(u32) -> Slice) {
        let Seat { rank, size, mapped, .. } = self.seat;
        let own = self.contribution(true, part(rank));
        let total = blocks.start(size);
        if size <= 3
            || self.prefers_one_round()
            || mapped && size <= FEW && total >= LONG * size as usize
        {
            let shared = self.shareable(own);
            let outgoing = |peer| Some(if peer == rank { own } else { shared });
            return self.exchange(outgoing, |peer| Some(part(peer)));
        }
        let data = if packed { Slice::output(total) } else { self.scratch(total) };
        self.copy(own, data.part(blocks.one(rank)));
        self.circulate(data, blocks, None);
        if !packed {
            (0..size).for_each(|member| self.copy(data.part(blocks.one(member)), part(member)));
        }
    }

    pub(super) fn alltoall(&mut self, len: usize) {
        if self.seat.size > 8 && len <= FORWARDED {
            return self.alltoall_by_forwarding(len);
        }
        let input = self.input(0);
        self.transpose(|peer| input.nth(peer, len), |peer| Slice::EMPTY.nth(peer, len));
    }

    pub(super) fn alltoallv(&mut self, send: Parts<'_>, receive: Parts<'_>) {
        self.transpose(locate(self.input(0), send), locate(Slice::EMPTY, receive));
    }

    fn transpose(&mut self, outgoing: impl Fn(u32) -> Slice, incoming: impl Fn(u32) -> Slice) {
        let size = self.seat.size;
        let set_aside = |peer| {
            let data = outgoing(peer);
            if data.area != Area::Output {
                return data;
            }
            let copy = self.scratch(data.len);
            self.copy(data, copy);
            copy
        };
        let outgoing: Vec<_> = (0..size).map(set_aside).collect();
        self.exchange(|peer| Some(outgoing[peer as usize]), |peer| Some(incoming(peer)));
    }

    /// Bruck's alltoall: the block that has `i` ranks to travel makes a hop for each bit of `i`.
    fn alltoall_by_forwarding(&mut self, len: usize) {
        let Seat { rank, size, .. } = self.seat;
        let blocks = Blocks::of(len, size);
        let total = blocks.start(size);
        let (input, work) = (self.input(total), self.scratch(total));
        let (packed, arrived) = (self.scratch(total / 2), self.scratch(total / 2));
        let turn = blocks.start(rank);
        self.copy(input.part(turn..total), work.part(0..total - turn));
        self.copy(input.part(0..turn), work.part(total - turn..total));
        for distance in doublings(size) {
            let mut filled = 0;
            let mut runs = Vec::new();
            for first in (distance..size).step_by(2 * distance as usize) {
                let run = work.part(blocks.bytes(first..first + distance.min(size - first)));
                runs.push((run, filled..filled + run.len));
                filled += run.len;
            }
            runs.iter().for_each(|(run, at)| self.copy(*run, packed.part(at.clone())));
            self.send(self.ahead(distance), packed.part(0..filled));
            self.receive(self.behind(distance), arrived.part(0..filled));
            self.wait();
            runs.into_iter().for_each(|(run, at)| self.copy(arrived.part(at), run));
        }
        for distance in 0..size {
            self.copy(work.nth(distance, len), Slice::EMPTY.nth(self.behind(distance), len));
        }
    }
}
