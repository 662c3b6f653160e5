//! Trees, and the collectives that move data to or from one member.

use std::ops::Range;

use super::{Blocks, Builder, FEW, LONG, Seat, Slice, locate};
use crate::collective::Parts;

/// Up to this many bytes for each member, forwarding through a tree beats sending directly.
const FORWARDED: usize = 1 << 10;

/// One member's place in a tree whose every subtree is a range of ranks. That keeps gathered data
/// in one piece and operands in rank order, whatever the root.
pub(super) struct Tree {
    pub(super) parent: Option<u32>,
    /// The ranks of this member's subtree.
    ranks: Range<u32>,
    /// Each child and the ranks of its subtree, largest first.
    pub(super) children: Vec<(u32, Range<u32>)>,
}

impl Tree {
    /// At each level the head of a range hands the half that it is not in to that half's first.
    pub(super) fn halving(Seat { rank, size, .. }: Seat, root: u32) -> Self {
        let mut tree = Tree { parent: None, ranks: 0..size, children: Vec::new() };
        let (mut ranks, mut head) = (0..size, root);
        while ranks.len() > 1 {
            let middle = ranks.start + (ranks.end - ranks.start).div_ceil(2);
            let (low, high) = (ranks.start..middle, middle..ranks.end);
            let (kept, given) = if head < middle { (low, high) } else { (high, low) };
            if rank == head {
                tree.children.push((given.start, given.clone()));
            } else if rank == given.start {
                (tree.parent, tree.ranks) = (Some(head), given.clone());
            }
            (head, ranks) = if given.contains(&rank) { (given.start, given) } else { (head, kept) };
        }
        tree
    }

    /// Every other member is a child of the root.
    pub(super) fn flat(Seat { rank, size, .. }: Seat, root: u32) -> Self {
        if rank != root {
            return Tree { parent: Some(root), ranks: rank..rank + 1, children: Vec::new() };
        }
        let children = (0..size).filter(|&r| r != root).map(|r| (r, r..r + 1)).collect();
        Tree { parent: None, ranks: 0..size, children }
    }
}

impl Builder {
    /// Passes each subtree's data down to it. `at` says where this member keeps that.
    pub(super) fn descend(&mut self, tree: &Tree, at: impl Fn(Range<u32>) -> Slice) {
        if let Some(parent) = tree.parent {
            self.receive(parent, at(tree.ranks.clone()));
            self.wait();
        }
        for (child, ranks) in &tree.children {
            self.send(*child, at(ranks.clone()));
        }
        self.wait();
    }

    /// The reverse of `descend`.
    pub(super) fn ascend(&mut self, tree: &Tree, at: impl Fn(Range<u32>) -> Slice) {
        for (child, ranks) in &tree.children {
            self.receive(*child, at(ranks.clone()));
        }
        self.wait();
        if let Some(parent) = tree.parent {
            self.send(parent, at(tree.ranks.clone()));
            self.wait();
        }
    }

    pub(super) fn broadcast(&mut self, root: u32, len: usize) {
        let Seat { rank, size, mapped, crowded } = self.seat;
        let data = self.touch(if rank == root { self.input(len) } else { Slice::output(len) });
        if size <= 2 || size <= FEW && if len < LONG { crowded } else { mapped } {
            let data = if rank == root { self.shareable(data) } else { data };
            return self.descend(&Tree::flat(self.seat, root), |_| data);
        }
        let tree = Tree::halving(self.seat, root);
        if len < LONG {
            return self.descend(&tree, |_| data);
        }
        let blocks = Blocks::dividing(len, 1, size);
        self.descend(&tree, |ranks| data.part(blocks.bytes(ranks)));
        self.circulate(data, &blocks, Some(root));
    }

    /// Where a member keeps the blocks of its subtree: the root in `whole`, a leaf in `own`.
    fn staging(
        &mut self,
        tree: &Tree,
        whole: Slice,
        own: Slice,
    ) -> impl Fn(Range<u32>) -> Slice + use<> {
        let base = match (tree.parent, tree.ranks.len()) {
            (None, _) => whole,
            (_, 1) => own,
            (_, blocks) => self.scratch(blocks * own.len),
        };
        let (first, blocks) = (tree.ranks.start, Blocks::of(own.len, self.seat.size));
        move |ranks| base.part(blocks.bytes(ranks.start - first..ranks.end - first))
    }

    pub(super) fn gather(&mut self, root: u32, len: usize) {
        let Seat { rank, size, .. } = self.seat;
        let whole = Slice::output(len * size as usize);
        let may_forward = size > 3 && !self.prefers_one_round();
        if may_forward && len <= FORWARDED {
            let tree = Tree::halving(self.seat, root);
            let own = self.contribution(rank == root, whole.nth(rank, len));
            let at = self.staging(&tree, whole, own);
            self.copy(own, at(rank..rank + 1));
            return self.ascend(&tree, at);
        }
        if may_forward {
            // Otherwise a member that chose the tree could wait for ever for one that did not.
            self.send(self.ahead(1), Slice::EMPTY);
            self.receive(self.behind(1), Slice::EMPTY);
        }
        self.gather_directly(root, len, |member| whole.nth(member, len));
    }

    pub(super) fn gatherv(&mut self, root: u32, len: usize, parts: Parts<'_>) {
        let parts = if self.seat.rank == root { parts } else { Parts::default() };
        self.gather_directly(root, len, locate(Slice::EMPTY, parts));
    }

    fn gather_directly(&mut self, root: u32, len: usize, part: impl Fn(u32) -> Slice) {
        if self.seat.rank != root {
            return self.send(root, self.input(len));
        }
        let own = self.contribution(true, part(root));
        self.exchange(|peer| (peer == root).then_some(own), |peer| Some(part(peer)));
    }

    /// This member's data, given where it belongs in an output that the member may have.
    pub(super) fn contribution(&self, has_output: bool, place: Slice) -> Slice {
        if has_output && self.source.in_place { place } else { self.input(place.len) }
    }

    pub(super) fn scatter(&mut self, root: u32, len: usize) {
        let Seat { rank, size, .. } = self.seat;
        let whole = self.input(len * size as usize);
        if size <= 3 || self.prefers_one_round() || len > FORWARDED {
            return self.scatter_directly(root, len, |member| whole.nth(member, len));
        }
        let tree = Tree::halving(self.seat, root);
        let at = self.staging(&tree, whole, Slice::output(len));
        self.descend(&tree, &at);
        let own = at(rank..rank + 1);
        self.copy(own, if rank == root { self.root_share(own) } else { Slice::output(len) });
    }

    pub(super) fn scatterv(&mut self, root: u32, len: usize, parts: Parts<'_>) {
        let parts = if self.seat.rank == root { parts } else { Parts::default() };
        self.scatter_directly(root, len, locate(self.input(0), parts));
    }

    fn scatter_directly(&mut self, root: u32, len: usize, part: impl Fn(u32) -> Slice) {
        if self.seat.rank != root {
            return self.receive(root, Slice::output(len));
        }
        let own = self.root_share(part(root));
        self.exchange(|peer| Some(part(peer)), |peer| (peer == root).then_some(own));
    }

    /// Where the root's own part of what it scatters ends up.
    fn root_share(&self, part: Slice) -> Slice {
        if self.source.in_place { part } else { Slice::output(part.len) }
    }
}
