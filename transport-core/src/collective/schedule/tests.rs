//! The rules of schedules, and their costs, without a network. The conformance suite checks
//! their results.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{Area, LONG, Schedule, Seat, Slice, Source, Step};
use crate::collective::{Collective, Parts, ReduceOp, Reduction};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Barrier,
    Broadcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    ExclusiveScan,
}
use Kind::*;

const FIXED: [Kind; 11] = [
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    ExclusiveScan,
];
const VECTOR: [Kind; 4] = [Gatherv, Scatterv, Allgatherv, Alltoallv];

#[derive(Clone, Copy, Debug)]
struct Case {
    kind: Kind,
    size: u32,
    root: u32,
    commutative: bool,
    mapped: bool,
    crowded: bool,
    source: Source,
}

impl Case {
    fn plain(kind: Kind, size: u32) -> Self {
        let source = Source::default();
        Case {
            kind,
            size,
            root: size / 3,
            commutative: true,
            mapped: false,
            crowded: false,
            source,
        }
    }

    /// Every kind with every combination of what chooses an algorithm.
    fn variants(kinds: &[Kind], size: u32) -> impl Iterator<Item = Self> {
        kinds.iter().flat_map(move |&kind| {
            (0..16).map(move |bits| {
                let [commutative, mapped, crowded, in_place] = [1, 2, 4, 8].map(|b| bits & b != 0);
                let source = Source { in_place, private: bits % 3 == 0 };
                Case { kind, size, root: bits % size, commutative, mapped, crowded, source }
            })
        })
    }

    fn schedule(&self, rank: u32, len: usize) -> Schedule {
        let Case { kind, size, root, mapped, crowded, .. } = *self;
        let reduction = &match self.commutative {
            true => Reduction::of::<u64>(ReduceOp::Sum).unwrap(),
            false => Reduction::custom(|left: u64, _| left).unwrap(),
        };
        let members = 0..if kind == ReduceScatter || VECTOR.contains(&kind) { size } else { 0 };
        let lens = &members.clone().map(|_| len).collect::<Vec<_>>();
        let backwards: Vec<_> = members.rev().map(|member| member as usize * (len + 8)).collect();
        let parts = if rank.is_multiple_of(2) {
            Parts::placed(lens, &backwards)
        } else {
            Parts::packed(lens)
        };
        let collective = match kind {
            Barrier => Collective::Barrier,
            Broadcast => Collective::Broadcast { root, len },
            Gather => Collective::Gather { root, len },
            Gatherv => Collective::Gatherv { root, len, parts },
            Scatter => Collective::Scatter { root, len },
            Scatterv => Collective::Scatterv { root, len, parts },
            Allgather => Collective::Allgather { len },
            Allgatherv => Collective::Allgatherv { parts },
            Alltoall => Collective::Alltoall { len },
            Alltoallv => Collective::Alltoallv { send: parts, receive: Parts::packed(lens) },
            Reduce => Collective::Reduce { root, len, reduction },
            Allreduce => Collective::Allreduce { len, reduction },
            ReduceScatter => Collective::ReduceScatter { lens, reduction },
            Scan => Collective::Scan { len, reduction },
            ExclusiveScan => Collective::ExclusiveScan { len, reduction },
        };
        Schedule::new(&collective, Seat { rank, size, mapped, crowded }, self.source)
    }

    /// Runs every member's schedule with sends that wait for their receives.
    fn simulate(&self, len_at: impl Fn(u32) -> usize) -> Simulation {
        let messages_only = |rank| {
            let steps = self.schedule(rank, len_at(rank)).steps.into_iter();
            steps.filter(|step| !matches!(step, Step::Local { .. })).collect()
        };
        let members =
            (0..self.size).map(|r| Member { steps: messages_only(r), ..Member::default() });
        let mut simulation = Simulation { members: members.collect(), ..Simulation::default() };
        let mut runnable: Vec<u32> = (0..self.size).collect();
        while let Some(rank) = runnable.pop() {
            simulation.run_round(rank, &mut runnable, &len_at);
        }
        simulation
    }
}

#[derive(Default)]
struct Member {
    steps: VecDeque<Step>,
    unmatched: usize,
    /// The longest chain of messages that leads here.
    depth: u32,
    cost: Cost,
}

#[derive(Clone, Copy, Debug, Default)]
struct Cost {
    sent: usize,
    received: usize,
    messages: usize,
}

/// Whether it is a send, its length, and the depth at which it was started.
type Unmatched = (bool, usize, u32);

#[derive(Default)]
struct Simulation {
    members: Vec<Member>,
    /// By sender and receiver.
    waiting: FxHashMap<(u32, u32), VecDeque<Unmatched>>,
    /// Whether a message was sent to a member that gave another length.
    crossed: bool,
}

impl Simulation {
    fn run_round(&mut self, rank: u32, runnable: &mut Vec<u32>, len_at: impl Fn(u32) -> usize) {
        let depth = self.members[rank as usize].depth;
        while let Some(step) = self.members[rank as usize].steps.pop_front() {
            let member = &mut self.members[rank as usize];
            let (is_send, peer, len) = match step {
                Step::Send { peer, from } => (true, peer, from.len),
                Step::Receive { peer, target } => (false, peer, target.into.len),
                _ if member.unmatched == 0 => return runnable.push(rank),
                _ => return,
            };
            *if is_send { &mut member.cost.sent } else { &mut member.cost.received } += len;
            member.cost.messages += usize::from(is_send);
            let agree = len_at(rank) == len_at(peer);
            self.crossed |= is_send && !agree;
            let pair = if is_send { (rank, peer) } else { (peer, rank) };
            let queue = self.waiting.entry(pair).or_default();
            let Some((_, their_len, their_depth)) = queue.pop_front_if(|o| agree && o.0 != is_send)
            else {
                queue.push_back((is_send, len, depth));
                member.unmatched += 1;
                continue;
            };
            assert_eq!(len, their_len, "the lengths of a message between {pair:?}");
            let receiver = &mut self.members[pair.1 as usize];
            receiver.depth = receiver.depth.max(1 + if is_send { depth } else { their_depth });
            self.members[peer as usize].unmatched -= 1;
            if self.members[peer as usize].unmatched == 0 {
                runnable.push(peer);
            }
        }
    }

    fn has_finished(&self) -> bool {
        self.members.iter().all(|member| member.steps.is_empty() && member.unmatched == 0)
    }

    fn most(&self, measure: impl Fn(&Member) -> usize) -> usize {
        assert!(self.has_finished());
        self.members.iter().map(measure).max().unwrap()
    }
}

fn assert_no_conflict(schedule: &Schedule, case: &Case) {
    let (mut sent, mut received) = (Vec::<Slice>::new(), Vec::<Slice>::new());
    for &step in &schedule.steps {
        let (read, written) = match step {
            Step::Send { from, .. } => (from, Slice::EMPTY),
            Step::Receive { target, .. } => {
                (target.merge.operand().unwrap_or(Slice::EMPTY), target.into)
            }
            Step::Local { from, into, .. } => (from, into),
            Step::Wait => {
                sent.clear();
                received.clear();
                continue;
            }
        };
        let conflicts = written.area == Area::Input
            || written.overlaps(read)
            || sent.iter().any(|lent| lent.overlaps(written))
            || received.iter().any(|lent| lent.overlaps(written) || lent.overlaps(read));
        assert!(!conflicts, "{step:?} in {case:?}");
        match step {
            Step::Send { .. } => sent.push(read),
            Step::Receive { .. } => {
                sent.push(read);
                received.push(written);
            }
            _ => assert_eq!(read.len, written.len, "{step:?} in {case:?}"),
        }
    }
    assert!(sent.is_empty() && received.is_empty(), "the last round has no wait in {case:?}");
}

const LENS: [usize; 4] = [0, 24, 4096, 8 * LONG + 8];

#[test]
fn schedules_finish_without_buffering_and_never_share_written_bytes() {
    for size in (1..=13).chain([33, 67]) {
        for case in Case::variants(&FIXED, size).chain(Case::variants(&VECTOR, size)) {
            for len in LENS {
                (0..size).for_each(|rank| assert_no_conflict(&case.schedule(rank, len), &case));
                assert!(case.simulate(|_| len).has_finished(), "{len} bytes in {case:?}");
            }
        }
    }
}

#[test]
fn members_that_disagree_on_a_length_exchange_a_message() {
    for size in [2, 3, 5, 6, 9] {
        for case in Case::variants(&FIXED[1..], size).step_by(3) {
            for (one, other) in [(0, 8), (8, LENS[3])] {
                for odd_ones in (1..(1u32 << size) - 1).step_by(if size > 6 { 7 } else { 1 }) {
                    let len_at = |rank: u32| if odd_ones >> rank & 1 == 1 { one } else { other };
                    assert!(case.simulate(len_at).crossed, "{odd_ones:b} in {case:?}");
                }
            }
        }
    }
}

const LARGE_TEAMS: [u32; 6] = [2, 7, 64, 100, 1000, 4096];

#[test]
fn short_collectives_take_logarithmic_rounds() {
    for size in LARGE_TEAMS {
        let log = size.next_power_of_two().ilog2() as usize;
        for kind in FIXED {
            let reduces = matches!(kind, Reduce | Allreduce | Scan | ExclusiveScan);
            for commutative in [true, false].into_iter().take(1 + usize::from(reduces)) {
                let case = Case { commutative, ..Case::plain(kind, size) };
                let simulation = case.simulate(|_| 8);
                let rounds = simulation.most(|member| member.depth as usize);
                let messages = simulation.most(|member| member.cost.messages);
                let extra = usize::from(matches!(kind, Allreduce | ExclusiveScan));
                assert!((1..=log + extra).contains(&rounds), "{rounds} rounds in {case:?}");
                assert!(messages <= 2 * log, "{messages} messages in {case:?}");
            }
        }
    }
}

#[test]
fn long_collectives_move_the_fewest_bytes() {
    for size in LARGE_TEAMS {
        let (block, others) = (LONG, size as usize - 1);
        let whole = block * size as usize;
        // The length, and how many times the busiest member moves a block for each other member.
        for (kind, commutative, len, passes) in [
            (Broadcast, true, whole, 2),
            (Gather, true, block, 1),
            (Scatter, true, block, 1),
            (Allgather, true, block, 1),
            (Alltoall, true, block, 1),
            (Reduce, true, whole, 2),
            (Allreduce, true, whole, 2),
            (Allreduce, false, whole, 2),
            (ReduceScatter, true, block, 1),
            (ReduceScatter, false, block, 1),
            (Scan, false, whole, 2),
        ] {
            let case = Case { commutative, ..Case::plain(kind, size) };
            let sampled = (0..size).step_by(size as usize / 16 + 1).chain([case.root, size - 1]);
            let busiest = sampled.map(|rank| {
                let steps = case.schedule(rank, len).steps.into_iter();
                let (sent, received) = steps.fold((0, 0), |(sent, received), step| match step {
                    Step::Send { from, .. } => (sent + from.len, received),
                    Step::Receive { target, .. } => (sent, received + target.into.len),
                    _ => (sent, received),
                });
                sent.max(received)
            });
            assert_eq!(busiest.max(), Some(passes * others * block), "{case:?}");
        }
    }
}

#[test]
fn a_long_allreduce_still_takes_logarithmic_rounds() {
    for size in LARGE_TEAMS {
        let simulation = Case::plain(Allreduce, size).simulate(|_| LONG * size as usize);
        let rounds = simulation.most(|member| member.depth as usize);
        assert_eq!(
            rounds,
            if size == 2 { 1 } else { 2 * size.next_power_of_two().ilog2() as usize }
        );
        let bytes = simulation.most(|member| member.cost.sent.max(member.cost.received));
        assert_eq!(bytes, 2 * (size as usize - 1) * LONG);
    }
}

#[test]
fn on_one_host_long_data_is_read_from_its_owner_in_one_round() {
    for kind in [Broadcast, Gather, Scatter, Allgather, Alltoall] {
        let simulation = Case { mapped: true, ..Case::plain(kind, 8) }.simulate(|_| 1 << 20);
        assert_eq!(simulation.most(|member| member.depth as usize), 1, "{kind:?}");
    }
}
