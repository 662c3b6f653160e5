//! The collectives on more ranks than a machine could start, and on fabrics that misbehave.

use std::ops::Range;

use transport_core::collective::{Collective, Parts, ReduceOp, Reduction, Team};
use transport_core::{Buffer, Context, ErrorKind, Ops, Outcome, Transport};
use transport_simulator::{Character, World};

const WORD: usize = size_of::<u32>();

struct Job {
    world: World,
    /// Those that are alive.
    members: Vec<(Context, Team)>,
}

/// Element `index` of a member's input. Odd, so that products lose nothing.
fn element(rank: usize, index: usize) -> u32 {
    ((rank << 16 ^ index) as u32).wrapping_mul(0x9E37_79B9) | 1
}

fn elements(rank: usize, indices: Range<usize>) -> impl Iterator<Item = u32> {
    indices.map(move |index| element(rank, index))
}

/// Composes two maps `x -> a * x + b` of 16 bits, which is associative but not commutative.
fn compose(left: u32, right: u32) -> u32 {
    let [(a, b), (c, d)] = [left, right].map(|map| ((map >> 16) as u16 | 1, map as u16));
    u32::from(a.wrapping_mul(c)) << 16 | u32::from(b.wrapping_mul(c).wrapping_add(d))
}

impl Job {
    fn start(size: usize, character: Character, seed: u64) -> Self {
        let world = World::new(size as u32, character, seed);
        let member = |rank| {
            let mut context = world.start(rank, 1).remove(0);
            let team = Team::world(&mut context).unwrap();
            (context, team)
        };
        Job { members: (0..size as u32).map(member).collect(), world }
    }

    /// Runs a collective on so many elements of input, and as many of output as `room` says.
    fn run<'a>(
        &mut self,
        collective: impl Fn(usize) -> Collective<'a>,
        count: usize,
        room: impl Fn(usize) -> usize,
    ) -> Vec<Outcome> {
        let start = |(context, team): &mut (Context, Team)| {
            let (rank, ticket) = (team.rank() as usize, context.ticket());
            let input: Vec<_> = elements(rank, 0..count).collect();
            let input = Buffer::from(bytemuck::cast_slice(&input).to_vec()).freeze();
            let output = vec![0; room(rank) * WORD].into();
            let start = team.start(context, collective(rank), Some(&input), output, ticket.into());
            context.forward(start, ticket.into());
            (ticket, None)
        };
        let mut pending: Vec<_> = self.members.iter_mut().map(start).collect();
        for _ in 0..100_000 {
            self.world.step(8 * pending.len());
            for ((context, _), (ticket, outcome)) in self.members.iter_mut().zip(&mut pending) {
                context.advance();
                *outcome = outcome.take().or_else(|| context.take(*ticket));
            }
            if pending.iter().all(|(_, outcome)| outcome.is_some()) {
                return pending.into_iter().filter_map(|(_, outcome)| outcome).collect();
            }
        }
        panic!("{} never ends", collective(0).name());
    }

    fn check<'a>(
        &mut self,
        collective: impl Fn(usize) -> Collective<'a>,
        count: usize,
        expected: impl Fn(usize) -> Vec<u32>,
    ) {
        let (name, size) = (collective(0).name(), self.members.len());
        let expected: Vec<_> = (0..size).map(expected).collect();
        for (rank, outcome) in
            self.run(collective, count, |r| expected[r].len()).into_iter().enumerate()
        {
            let is_right =
                *outcome.unwrap().buffer.unwrap() == *bytemuck::cast_slice(&expected[rank]);
            assert!(is_right, "{name} of {count} elements, at rank {rank} of {size}");
        }
    }

    /// Checks the collectives in which each member has or gets one run of `n` elements.
    fn check_wholes(&mut self, n: usize) {
        let (size, len) = (self.members.len(), n * WORD);
        let (root, at_root) = (size as u32 / 3, |rank| rank == size / 3);
        self.check(|_| Collective::Barrier, 0, |_| Vec::new());
        let copy = |rank| elements(size / 3, 0..if at_root(rank) { 0 } else { n }).collect();
        self.check(|_| Collective::Broadcast { root, len }, n, copy);

        let sum = (Reduction::of::<u32>(ReduceOp::Sum), u32::wrapping_add as fn(_, _) -> _);
        for (reduction, function) in [sum, (Reduction::custom(compose), compose)] {
            let reduction = &reduction.unwrap();
            let mut before: Vec<Vec<u32>> = vec![Vec::new(), elements(0, 0..n).collect()];
            for rank in 1..size {
                let terms = before[rank].iter().zip(elements(rank, 0..n));
                before.push(terms.map(|(&left, right)| function(left, right)).collect());
            }
            let total = |rank| before[if at_root(rank) { size } else { 0 }].clone();
            self.check(|_| Collective::Reduce { root, len, reduction }, n, total);
            self.check(|_| Collective::Allreduce { len, reduction }, n, |_| before[size].clone());
            self.check(|_| Collective::Scan { len, reduction }, n, |rank| before[rank + 1].clone());
            self.check(
                |_| Collective::ExclusiveScan { len, reduction },
                n,
                |rank| before[rank].clone(),
            );
            let share = |rank| n * rank / size..n * (rank + 1) / size;
            let lens = &(0..size).map(|rank| share(rank).len() * WORD).collect::<Vec<_>>();
            let part = |rank| before[size][share(rank)].to_vec();
            self.check(|_| Collective::ReduceScatter { lens, reduction }, n, part);
        }
    }

    /// Checks the collectives that move parts of `n` elements, or of up to twice as many.
    fn check_parts(&mut self, n: usize) {
        let (size, len) = (self.members.len(), n * WORD);
        let (root, from_root) = (size as u32 / 3, |range| elements(size / 3, range).collect());
        let only_root =
            |all: &[u32], rank| if rank == size / 3 { all.to_vec() } else { Vec::new() };
        let all: Vec<_> = (0..size).flat_map(|rank| elements(rank, 0..n)).collect();
        self.check(|_| Collective::Gather { root, len }, n, |rank| only_root(&all, rank));
        self.check(|_| Collective::Allgather { len }, n, |_| all.clone());
        self.check(
            |_| Collective::Scatter { root, len },
            size * n,
            |r| from_root(r * n..r * n + n),
        );
        let column = |to| (0..size).flat_map(|from| elements(from, to * n..to * n + n)).collect();
        self.check(|_| Collective::Alltoall { len }, size * n, column);

        let lens: Vec<_> = (0..size).map(|rank| rank % 3 * len).collect();
        let (parts, start) =
            (Parts::packed(&lens), |rank| lens[..rank].iter().sum::<usize>() / WORD);
        let all: Vec<_> = (0..size).flat_map(|rank| elements(rank, 0..rank % 3 * n)).collect();
        self.check(
            |r| Collective::Gatherv { root, len: lens[r], parts },
            2 * n,
            |r| only_root(&all, r),
        );
        self.check(|_| Collective::Allgatherv { parts }, 2 * n, |_| all.clone());
        let part = |rank| from_root(start(rank)..start(rank + 1));
        self.check(|r| Collective::Scatterv { root, len: lens[r], parts }, all.len(), part);
    }

    /// Checks an alltoallv, in which every pair of members talks.
    fn check_pairs(&mut self, n: usize) {
        let size = self.members.len();
        let row = |rank| (0..size).map(|peer| (rank + peer) % 3 * n * WORD).collect();
        let lens: Vec<Vec<_>> = (0..size).map(row).collect();
        let start = |from: usize, to| lens[from][..to].iter().sum::<usize>() / WORD;
        let part = |from, to| elements(from, start(from, to)..start(from, to + 1));
        let parts = |rank: usize| Parts::packed(&lens[rank]);
        let alltoallv = |rank| Collective::Alltoallv { send: parts(rank), receive: parts(rank) };
        self.check(alltoallv, 2 * n * size, |to| {
            (0..size).flat_map(|from| part(from, to)).collect()
        });
    }
}

#[test]
fn collectives_are_right_on_1024_ranks_until_one_dies() {
    let mut job = Job::start(1024, Character::PLAIN, 0);
    job.check_wholes(3);
    job.check_parts(1);
    let (count, reduction) = (17_000, &Reduction::of::<u32>(ReduceOp::Sum).unwrap());
    let sum = |at| (0..1024).map(|rank| element(rank, at)).fold(0, u32::wrapping_add);
    let (sums, len): (Vec<_>, _) = ((0..count).map(sum).collect(), count * WORD);
    job.check(|_| Collective::Allreduce { len, reduction }, count, |_| sums.clone());

    job.world.kill(700);
    let _dead = job.members.remove(700);
    for outcome in job.run(|_| Collective::Barrier, 0, |_| 0) {
        assert_eq!(outcome.unwrap_err().error.kind(), ErrorKind::PeerFailed { rank: 700 });
    }
}

#[test]
fn an_alltoallv_takes_its_peers_in_several_rounds() {
    Job::start(140, Character::PLAIN, 0).check_pairs(1);
}

#[test]
fn collectives_are_right_on_any_fabric() {
    for seed in 0..18 {
        // A first message would wait in vain for a slow note, since no one else runs meanwhile.
        let character = Character { slow_notes: false, ..Character::from_seed(seed) };
        let mut job = Job::start(2 + seed as usize % 9, character, seed);
        for n in [1, 300, 5000] {
            job.check_wholes(n);
            job.check_parts(n);
            job.check_pairs(n);
        }
        job.check_wholes(33_000);
    }
}
