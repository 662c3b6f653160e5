//! The collectives that combine data.
//!
//! The order of the operands depends on the length and the team's size alone, never on timing or
//! on the machine, so floating-point results repeat.

use super::rooted::Tree;
use super::{Area, Blocks, Builder, FEW, LONG, Merge, Seat, Slice, doublings};
use crate::collective::Reduction;

/// The shortest block that is worth a message of its own to every member.
const DIRECT_BLOCK: usize = 1 << 10;

/// Two members move as many bytes either way, but by halves fewer pass through each one's cache.
const HALVED_ABOVE: usize = 1 << 20;

/// A running result that moves between two places, so that it can be sent while its successor is
/// being received, and that ends up in `output`.
struct Partial {
    value: Slice,
    output: Slice,
    spare: Option<Slice>,
    merges_left: usize,
}

impl Partial {
    fn new(value: Slice, output: Slice, merges: usize) -> Self {
        Partial { value, output, spare: None, merges_left: merges }
    }

    /// Combines it with what `peer` sends, in rank order, and ends the round.
    fn merge(&mut self, b: &mut Builder, peer: u32) {
        self.merges_left -= 1;
        let next = if self.merges_left % 2 == 1 {
            *self.spare.get_or_insert_with(|| b.scratch(self.output.len))
        } else if self.value == self.output {
            b.scratch(self.output.len)
        } else {
            self.output
        };
        let merge = if peer > b.seat.rank { Merge::After } else { Merge::Before };
        b.receive_and_merge(peer, next, merge(self.value));
        b.wait();
        self.value = next;
    }
}

impl Builder {
    /// Whether to give each member one block of `len` bytes to reduce.
    fn divides(&self, len: usize, reduction: &Reduction) -> bool {
        let size = self.seat.size as usize;
        let is_long = len >= LONG / 2 * size.min(8);
        (size > 2 || size == 2 && len > HALVED_ABOVE)
            && is_long
            && (reduction.is_commutative() || len >= DIRECT_BLOCK * size)
    }

    /// Combines `operands` from left to right, and says where the result is.
    fn fold(&mut self, operands: &[Slice]) -> Slice {
        let mut result = operands[0];
        if operands.len() > 1 && result.area != Area::Scratch {
            result = self.scratch(result.len);
            self.copy(operands[0], result);
        }
        operands[1..].iter().for_each(|&operand| self.combine(operand, result));
        result
    }

    /// Brings this member's block of every member's `input` here, and says where each is.
    fn collect_block(&mut self, input: Slice, blocks: &Blocks) -> Vec<Slice> {
        let len = blocks.one(self.seat.rank).len();
        let slots: Vec<_> = (0..self.seat.size).map(|_| self.scratch(len)).collect();
        self.exchange(|peer| Some(input.part(blocks.one(peer))), |peer| Some(slots[peer as usize]));
        slots
    }

    /// Reduces this member's block of every `input` into the same block of `work`.
    fn reduce_block(&mut self, input: Slice, work: Slice, blocks: &Blocks, reduction: &Reduction) {
        let Seat { rank, size, .. } = self.seat;
        if !reduction.is_commutative() || size == 1 {
            let operands = self.collect_block(input, blocks);
            let result = self.fold(&operands);
            return self.copy(result, work.part(blocks.one(rank)));
        }
        // `circulate` backwards: each round halves the blocks that this member still answers for.
        let mut source = input;
        for distance in doublings(size).rev() {
            let count = distance.min(size - distance);
            let (to, from) = (self.ahead(distance), self.behind(distance));
            self.arc(blocks, to, count).into_iter().for_each(|run| self.send(to, source.part(run)));
            for run in self.arc(blocks, rank, count) {
                self.receive_and_merge(
                    from,
                    work.part(run.clone()),
                    Merge::After(source.part(run)),
                );
            }
            for run in self.arc(blocks, self.ahead(count), distance - count) {
                self.copy(source.part(run.clone()), work.part(run));
            }
            self.wait();
            source = work;
        }
    }

    pub(super) fn reduce(&mut self, root: u32, len: usize, reduction: &Reduction) {
        let Seat { rank, size, .. } = self.seat;
        let (input, output) = (self.input(len), Slice::output(len));
        let tree = Tree::halving(self.seat, root);
        // A tree moves half the bytes that an allreduce does, and a low one takes no longer.
        if size > 4 && self.divides(len / 2, reduction) {
            let blocks = Blocks::dividing(len, reduction.element_size(), size);
            let work = if rank == root { output } else { self.scratch(len) };
            self.reduce_block(input, work, &blocks, reduction);
            return self.ascend(&tree, |ranks| work.part(blocks.bytes(ranks)));
        }
        let is_leaf = tree.children.is_empty();
        let place = if rank == root || is_leaf { output } else { self.scratch(len) };
        let mut partial = Partial::new(input, place, tree.children.len());
        tree.children.iter().rev().for_each(|&(child, _)| partial.merge(self, child));
        match tree.parent {
            Some(parent) => self.send(parent, partial.value),
            None => self.copy(partial.value, output),
        }
    }

    pub(super) fn allreduce(&mut self, len: usize, reduction: &Reduction) {
        let (input, output) = (self.input(len), Slice::output(len));
        if self.divides(len, reduction) {
            let blocks = Blocks::dividing(len, reduction.element_size(), self.seat.size);
            self.reduce_block(input, output, &blocks, reduction);
            let Seat { rank, size, mapped, .. } = self.seat;
            if mapped && size <= FEW {
                let block = |member| Some(output.part(blocks.one(member)));
                return self.exchange(|_| block(rank), block);
            }
            self.circulate(output, &blocks, None);
        } else if self.prefers_one_round() {
            self.allreduce_at_hub(input, output);
        } else {
            self.allreduce_by_doubling(input, output);
        }
    }

    /// How many pairs of neighbours must act as one to leave a power of two.
    fn surplus(&self) -> u32 {
        self.seat.size - (1 << self.seat.size.ilog2())
    }

    /// Recursive doubling. Partners compute the same thing in the same order.
    fn allreduce_by_doubling(&mut self, input: Slice, output: Slice) {
        let (Seat { rank, size, .. }, surplus) = (self.seat, self.surplus());
        let paired = rank < 2 * surplus;
        if paired && rank % 2 == 1 {
            self.send(rank - 1, input);
            self.wait();
            self.receive(rank - 1, output);
            return self.wait();
        }
        let distances = doublings(size - surplus);
        let mut partial = Partial::new(input, output, distances.len() + usize::from(paired));
        if paired {
            partial.merge(self, rank + 1);
        }
        let position = if paired { rank / 2 } else { rank - surplus };
        for distance in distances {
            let partner = (position ^ distance) + (position ^ distance).min(surplus);
            self.send(partner, partial.value);
            partial.merge(self, partner);
        }
        self.copy(partial.value, output);
        if paired {
            self.send(rank + 1, output);
            self.wait();
        }
    }

    /// Member 0 does what recursive doubling would, so that the bits are the same.
    fn allreduce_at_hub(&mut self, input: Slice, output: Slice) {
        let tree = Tree::flat(self.seat, 0);
        if self.seat.rank == 0 {
            let slots: Vec<_> = (0..self.seat.size).map(|_| self.scratch(input.len)).collect();
            self.copy(input, slots[0]);
            self.ascend(&tree, |ranks| slots[ranks.start as usize]);
            let (paired, single) = slots.split_at(2 * self.surplus() as usize);
            let mut level: Vec<_> = paired.chunks(2).map(|pair| self.fold(pair)).collect();
            level.extend(single);
            while level.len() > 1 {
                level = level.chunks(2).map(|pair| self.fold(pair)).collect();
            }
            self.copy(level[0], output);
        } else {
            self.ascend(&tree, |_| input);
        }
        self.descend(&tree, |_| output);
    }

    pub(super) fn reduce_scatter(&mut self, lens: &[usize], reduction: &Reduction) {
        let blocks = Blocks::listed(lens);
        let total = blocks.start(self.seat.size);
        let (input, work) = (self.input(total), self.scratch(total));
        if reduction.is_commutative() || self.seat.size == 2 || self.divides(total, reduction) {
            self.reduce_block(input, work, &blocks, reduction);
        } else {
            self.allreduce_by_doubling(input, work);
        }
        let own = work.part(blocks.one(self.seat.rank));
        self.copy(own, Slice::output(own.len));
    }

    pub(super) fn scan(&mut self, len: usize, reduction: &Reduction, inclusive: bool) {
        let Seat { rank, size, .. } = self.seat;
        let (mut input, output) = (self.input(len), Slice::output(len));
        self.touch(input);
        if size > 4 && len >= LONG.max(DIRECT_BLOCK * size as usize) {
            let blocks = Blocks::dividing(len, reduction.element_size(), size);
            return self.scan_by_blocks(input, output, &blocks, inclusive);
        }
        // An exclusive scan is an inclusive one among members 1 and up, of shifted inputs.
        let first = u32::from(!inclusive);
        if !inclusive {
            if rank + 1 < size {
                self.send(rank + 1, input);
            }
            if rank == 0 {
                return;
            }
            input = self.scratch(len);
            self.receive(rank - 1, input);
            self.wait();
        }
        let mut partial = Partial::new(input, output, doublings(rank - first + 1).len());
        for distance in doublings(size - first) {
            if distance < size - rank {
                self.send(rank + distance, partial.value);
            }
            if distance <= rank - first {
                partial.merge(self, rank - distance);
            }
        }
        self.wait();
        self.copy(partial.value, output);
    }

    /// Each member scans one block for all, so that each byte travels twice.
    fn scan_by_blocks(&mut self, input: Slice, output: Slice, blocks: &Blocks, inclusive: bool) {
        let slots = self.collect_block(input, blocks);
        let running = self.scratch(slots[0].len);
        self.copy(slots[0], running);
        for &slot in &slots[1..] {
            self.combine(slot, running);
            self.copy(running, slot);
        }
        let has_result = inclusive || self.seat.rank > 0;
        self.exchange(
            |peer| peer.checked_sub(u32::from(!inclusive)).map(|last| slots[last as usize]),
            |peer| has_result.then(|| output.part(blocks.one(peer))),
        );
    }
}
