//! Each algorithm as a list of steps for one member, made without a network.
//!
//! The steps between two waits form a round. A round's sends and receives may happen at any time
//! until its wait, and its local steps happen at once, in order. Its receives come last, so that
//! each step may also be finished before the next is begun, if sends need no receive. Every schedule keeps to three
//! rules, which the tests check:
//!
//! - Nothing in a round writes bytes after they were given to a send or as an operand, or touches
//!   bytes after they were given to a receive. The engine's aliasing of buffers depends on this.
//! - It finishes even if no send completes before its receive has started.
//! - If members disagree on a length, and so perhaps on the algorithm, some message still passes
//!   between two that disagree. That is why empty messages are sent too.
//!
//! Between two members, the `n`th send of a collective meets the `n`th receive.

mod exchange;
mod reduce;
mod rooted;
mod step;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub(super) use step::{Area, Merge, Slice, Step, Target};

use super::{Collective, Parts};

/// From this many bytes on, saving bandwidth matters more than saving rounds.
const LONG: usize = 16 << 10;
/// Up to this many members, one of them may talk to all the others where that saves waiting.
pub(super) const FEW: u32 = 32;

/// A member's place in its team, and what all members know about the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Seat {
    pub(super) rank: u32,
    pub(super) size: u32,
    /// Whether all members can read each other's library buffers.
    pub(super) mapped: bool,
    /// Whether members take turns on the cores, so that each wait costs a context switch.
    pub(super) crowded: bool,
}

/// Where a member's own data lies. It never changes which messages are sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Source {
    pub(super) in_place: bool,
    /// Whether it is outside the library's heap, where no peer can read it.
    pub(super) private: bool,
}

#[derive(Debug, Default)]
pub(super) struct Schedule {
    pub(super) steps: Vec<Step>,
    extents: [usize; 3],
    /// Whether any step writes to the output.
    pub(super) writes_output: bool,
}

impl Schedule {
    /// The collective must have been checked.
    pub(super) fn new(collective: &Collective<'_>, seat: Seat, source: Source) -> Self {
        let mut b = Builder { seat, source, schedule: Schedule::default(), in_round: false };
        match *collective {
            Collective::Barrier => b.barrier(),
            Collective::Broadcast { root, len } => b.broadcast(root, len),
            Collective::Gather { root, len } => b.gather(root, len),
            Collective::Gatherv { root, len, parts } => b.gatherv(root, len, parts),
            Collective::Scatter { root, len } => b.scatter(root, len),
            Collective::Scatterv { root, len, parts } => b.scatterv(root, len, parts),
            Collective::Allgather { len } => b.allgather(len),
            Collective::Allgatherv { parts } => b.allgatherv(parts),
            Collective::Alltoall { len } => b.alltoall(len),
            Collective::Alltoallv { send, receive } => b.alltoallv(send, receive),
            Collective::Reduce { root, len, reduction } => b.reduce(root, len, reduction),
            Collective::Allreduce { len, reduction } => b.allreduce(len, reduction),
            Collective::ReduceScatter { lens, reduction } => b.reduce_scatter(lens, reduction),
            Collective::Scan { len, reduction } => b.scan(len, reduction, true),
            Collective::ExclusiveScan { len, reduction } => b.scan(len, reduction, false),
        }
        b.wait();
        b.schedule
    }

    /// How long a buffer has to be.
    #[inline]
    pub(super) fn extent(&self, area: Area) -> usize {
        self.extents[area as usize]
    }

    #[inline]
    pub(super) fn longest_extent(&self) -> usize {
        self.extents.into_iter().max().unwrap_or(0)
    }

    /// The members that it talks to, with repeats.
    pub(super) fn peers(&self) -> impl Iterator<Item = u32> {
        self.steps.iter().filter_map(|step| match *step {
            Step::Send { peer, .. } | Step::Receive { peer, .. } => Some(peer),
            _ => None,
        })
    }
}

/// Consecutive blocks, one for each member.
enum Blocks {
    /// `count` units of `unit` bytes, shared out as evenly as can be.
    Even { unit: usize, count: usize, size: u32 },
    /// Where each starts, and where the last ends.
    Listed(Vec<usize>),
}

impl Blocks {
    fn of(len: usize, size: u32) -> Self {
        Blocks::Even { unit: len, count: size as usize, size }
    }

    fn dividing(len: usize, unit: usize, size: u32) -> Self {
        Blocks::Even { unit, count: len / unit, size }
    }

    fn listed(lens: &[usize]) -> Self {
        let ends = lens.iter().scan(0, |end, len| {
            *end += len;
            Some(*end)
        });
        Blocks::Listed([0].into_iter().chain(ends).collect())
    }

    fn start(&self, block: u32) -> usize {
        match *self {
            Blocks::Even { unit, count, size } => {
                unit * (count as u128 * u128::from(block) / u128::from(size)) as usize
            }
            Blocks::Listed(ref starts) => starts[block as usize],
        }
    }

    fn bytes(&self, blocks: Range<u32>) -> Range<usize> {
        self.start(blocks.start)..self.start(blocks.end)
    }

    fn one(&self, block: u32) -> Range<usize> {
        self.bytes(block..block + 1)
    }
}

/// Finds each member's part in a buffer that starts at `base`.
fn locate(base: Slice, parts: Parts<'_>) -> impl Fn(u32) -> Slice {
    let packed = Blocks::listed(parts.lens);
    move |member| {
        let at = parts.offsets.map_or_else(|| packed.start(member), |o| o[member as usize]);
        base.part(at..at + parts.lens[member as usize])
    }
}

struct Builder {
    seat: Seat,
    source: Source,
    schedule: Schedule,
    /// Whether a send or a receive has been added since the last wait.
    in_round: bool,
}

impl Builder {
    /// This member's own data.
    fn input(&self, len: usize) -> Slice {
        Slice {
            area: if self.source.in_place { Area::Output } else { Area::Input },
            offset: 0,
            len,
        }
    }

    fn scratch(&mut self, len: usize) -> Slice {
        let offset = self.schedule.extent(Area::Scratch).next_multiple_of(64);
        self.touch(Slice { area: Area::Scratch, offset, len }.part(0..len))
    }

    /// `data`, or a copy of it if several peers could read that but not the original.
    fn shareable(&mut self, data: Slice) -> Slice {
        let Seat { mapped, size, .. } = self.seat;
        if !(mapped && self.source.private && size > 2 && data.len >= LONG) {
            return data;
        }
        let copy = self.scratch(data.len);
        self.copy(data, copy);
        copy
    }

    fn ahead(&self, distance: u32) -> u32 {
        ((u64::from(self.seat.rank) + u64::from(distance)) % u64::from(self.seat.size)) as u32
    }

    fn behind(&self, distance: u32) -> u32 {
        self.ahead(self.seat.size - distance)
    }

    fn touch(&mut self, slice: Slice) -> Slice {
        let extent = &mut self.schedule.extents[slice.area as usize];
        *extent = slice.range().end.max(*extent);
        slice
    }

    fn push(&mut self, step: Step) {
        if let Step::Send { from, .. } | Step::Local { from, .. } = step {
            self.touch(from);
        }
        if let Step::Receive { target: Target { into, .. }, .. } | Step::Local { into, .. } = step {
            self.schedule.writes_output |= self.touch(into).area == Area::Output;
        }
        self.in_round |= matches!(step, Step::Send { .. } | Step::Receive { .. });
        self.schedule.steps.push(step);
    }

    fn send(&mut self, peer: u32, from: Slice) {
        self.push(Step::Send { peer, from });
    }

    fn receive(&mut self, peer: u32, into: Slice) {
        self.receive_and_merge(peer, into, Merge::Replace);
    }

    fn receive_and_merge(&mut self, peer: u32, into: Slice, merge: Merge) {
        let merge =
            if merge == Merge::After(into) { Merge::Onto } else { merge.map(|it| self.touch(it)) };
        self.push(Step::Receive { peer, target: Target { into, merge } });
    }

    fn copy(&mut self, from: Slice, into: Slice) {
        if self.touch(from) != into && from.len > 0 {
            self.push(Step::Local { from, into, combine: false });
        }
    }

    fn combine(&mut self, from: Slice, into: Slice) {
        if from.len > 0 {
            self.push(Step::Local { from, into, combine: true });
        }
    }

    fn wait(&mut self) {
        if std::mem::take(&mut self.in_round) {
            let steps = &mut self.schedule.steps;
            let first = steps.iter().rposition(|step| *step == Step::Wait).map_or(0, |at| at + 1);
            steps[first..].sort_by_key(|step| matches!(step, Step::Receive { .. }));
            steps.push(Step::Wait);
        }
    }
}

/// 1, 2, 4 and so on, below `limit`.
fn doublings(limit: u32) -> impl DoubleEndedIterator<Item = u32> + ExactSizeIterator {
    (0..u32::BITS - limit.saturating_sub(1).leading_zeros()).map(|bit| 1 << bit)
}
