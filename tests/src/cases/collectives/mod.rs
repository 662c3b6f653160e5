//! The results of collectives.

mod failures;
mod model;
mod overlap;
mod reductions;
mod teams;

use model::{Call, Function, Kind, Trial};
use transport::collective::*;

use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    let mut cases = vec![
        case!(all_match_the_model),
        case!(teams_of_each_size_match_the_model).ranks(8),
        case!(every_root).ranks(8),
        case!(members_on_many_contexts),
        case!(typed_calls).ranks(3),
        case!(a_barrier_waits_for_the_last).ranks(4),
        case!(buffers_come_back_and_counters_count),
        case!(a_steady_state_allocates_nothing),
    ];
    cases
        .extend([1, 3, 5, 7, 8].map(|n| case!(all_match_the_model).ranks(n).long_except_on("shm")));
    cases.extend(
        [reductions::cases(), overlap::cases(), teams::cases(), failures::cases()]
            .into_iter()
            .flatten(),
    );
    cases
}

/// A new team of every rank.
fn everyone(t: &mut impl Transport, id: u64) -> Result<Team> {
    let members: Vec<_> = Team::world(t)?.members().collect();
    Team::new(t, id, &members)
}

/// The team of the first `size` ranks, if this is one of them.
fn first_ranks(t: &mut impl Transport, size: u32) -> Result<Option<Team>> {
    let members: Vec<_> = (0..size).map(Endpoint::from).collect();
    (t.rank() < size).then(|| Team::new(t, 0, &members)).transpose()
}

/// The job's ranks of the members, as they tell each other.
fn roll_call(t: &mut impl Transport, team: &Team) -> Checked<Vec<u32>> {
    let (own, mut ranks) = ([t.rank()], vec![0; team.size() as usize]);
    team.allgather(t, Some(&own), &mut ranks)?;
    assert!(team.members().map(Endpoint::rank).eq(ranks.iter().copied()));
    assert_eq!(team.rank_of(t.endpoint()), Some(team.rank()));
    Ok(ranks)
}

/// On both sides of each length at which the algorithm or the protocol changes.
const LENS: [usize; 7] = [0, 8, 40, 880, 5000, 17_000, 140_008];

fn all_match_the_model<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    let world = Team::world(t)?;
    for trial in LENS.into_iter().flat_map(Trial::all) {
        let role = trial.role(&world);
        Call::ALL.into_iter().try_for_each(|call| role.call(t, call))?;
    }
    Ok(())
}

/// Members call in different ways, as they may.
fn teams_of_each_size_match_the_model<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let world = Team::world(t)?;
    for size in [8, 7, 5] {
        // The rest make the teams of 1 and of 3.
        let team = world.split(t, Some((w.rank() < size).into()), 0)?.expect("it gave a colour");
        let long = Trial::all(17_000).filter(|trial| Kind::MOVING.contains(&trial.kind));
        // These are dear, so each size takes a different quarter.
        let divided =
            Trial::all(size as usize * 16_400).filter(|it| Kind::REDUCING.contains(&it.kind));
        for trial in Trial::all(8).chain(long).chain(divided.skip(size as usize % 4).step_by(4)) {
            trial.role(&team).run(t)?;
        }
    }
    Ok(())
}

fn every_root<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    use Kind::*;
    let Some(world) = first_ranks(t, 5)? else { return Ok(()) };
    for kind in [Broadcast, Gather, Gatherv, Scatter, Scatterv, Reduce] {
        for (seed, len) in (0..world.size()).flat_map(|seed| [(seed, 24), (seed, 20_000)]) {
            let function = Function::Compose;
            Trial { kind, len, seed, in_place: false, function }.role(&world).run(t)?;
        }
    }
    Ok(())
}

/// Reaches the algorithms of larger teams, and those of ranks that have a core each.
fn members_on_many_contexts<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const CONTEXTS: u32 = 6;
    let siblings = (0..CONTEXTS).map(|_| t.sibling(Capabilities::empty()));
    let mut contexts = siblings.collect::<Result<Vec<T>>>()?;
    let endpoint = |member: u32| Endpoint::new(member % 2, 1 + (member / 2) as u16);
    for size in [4, 7, 2 * CONTEXTS - 1] {
        let members: Vec<_> = (0..size).map(endpoint).collect();
        let ours = contexts.iter_mut().filter(|context| members.contains(&context.endpoint()));
        let teams = ours.map(|c| Team::new(c, 0, &members)).collect::<Result<Vec<_>>>()?;
        for trial in [16, 17_000].into_iter().flat_map(Trial::all) {
            let roles: Vec<_> = teams.iter().map(|team| trial.role(team)).collect();
            let tickets =
                roles.iter().zip(&mut contexts).map(|(role, context)| role.start(context));
            for (at, ticket) in tickets.collect::<Checked<Vec<_>>>()?.into_iter().enumerate() {
                let outcome = drive(t, &mut contexts, |contexts| contexts[at].take(ticket))?;
                roles[at].check(outcome);
            }
        }
    }
    let mut meeting = w.arrive();
    drive(t, &mut contexts, |_| meeting.is_complete().then_some(()))
}

/// Advances every context until `ready` gives a value.
fn drive<T: Transport, R>(
    t: &mut T,
    contexts: &mut [T],
    mut ready: impl FnMut(&mut [T]) -> Option<R>,
) -> Checked<R> {
    Ok(t.wait_for(|_| {
        while contexts.iter_mut().fold(false, |worked, context| context.advance() | worked) {}
        ready(contexts)
    })?)
}

fn typed_calls<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (world, me) = (Team::world(t)?, w.rank() as usize);
    let (mine, counts) = ([10 * w.rank() + 1, 10 * w.rank() + 2], [1, 0, 2]);
    let (all, mut six, mut two) = ([1, 2, 11, 12, 21, 22], [0; 6], mine);

    world.broadcast(t, 2, &mut two)?;
    assert_eq!(two, [21, 22]);
    world.gather(t, 1, Some(&mine), &mut six)?;
    assert_eq!(six, if me == 1 { all } else { [0; 6] });
    world.scatter(t, 1, Some(&six), &mut two)?;
    assert_eq!(two, mine);
    world.allgather(t, Some(&mine), &mut six)?;
    assert_eq!(six, all);
    world.alltoall(t, None, &mut six)?;
    assert_eq!(six[..], mine.repeat(3));

    let (parts, own) = (Parts::placed(&counts, &[5, 0, 1]), &mine[..counts[me]]);
    let gathered = [0, 21, 22, 0, 0, 1];
    six.fill(0);
    world.gatherv(t, 0, Some(own), &mut six, parts)?;
    assert_eq!(six, if me == 0 { gathered } else { [0; 6] });
    let mut back = vec![0; own.len()];
    world.scatterv(t, 0, Some(&six), parts, &mut back)?;
    assert_eq!(back, own);
    world.allgatherv(t, Some(own), &mut six, parts)?;
    assert_eq!(six, gathered);
    let mut echoes = vec![0; 3 * own.len()];
    world.alltoallv(t, Some(&six), parts, &mut echoes, Parts::packed(&[own.len(); 3]))?;
    assert_eq!(echoes, own.repeat(3));

    world.reduce(t, 2, Some(&mine), &mut two, ReduceOp::Sum)?;
    assert_eq!(two, if me == 2 { [33, 36] } else { mine });
    world.allreduce(t, Some(&mine), &mut two, ReduceOp::Max)?;
    assert_eq!(two, [21, 22]);
    world.reduce_scatter(t, Some(&all), &mut back, &counts, ReduceOp::Sum)?;
    assert_eq!(back, [&[3][..], &[], &[6, 33]][me]);
    world.scan(t, Some(&mine), &mut two, ReduceOp::Sum)?;
    assert_eq!(two, [[1, 2], [12, 14], [33, 36]][me]);
    let last = Reduction::custom(|_, right: u32| right)?;
    world.exclusive_scan(t, Some(&mine), &mut two, &last)?;
    assert_eq!(two, [[1, 2], [1, 2], [11, 12]][me]);
    Ok(())
}

fn a_barrier_waits_for_the_last<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let world = Team::world(t)?;
    for last in 0..w.size() {
        if w.rank() == last {
            w.barrier(t)?;
            world.barrier(t)?;
            continue;
        }
        let ticket = t.ticket();
        let start = world.start(t, Collective::Barrier, None, Buffer::default(), ticket.into())?;
        linger(t);
        assert!(matches!(start, Started::Pending) && t.take(ticket).is_none());
        w.barrier(t)?;
        t.wait_ticket(ticket)?;
    }
    Ok(())
}

fn buffers_come_back_and_counters_count<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    let world = Team::world(t)?;
    for (memory, len) in Memory::ALL.into_iter().flat_map(|memory| [(memory, 8), (memory, LARGE)]) {
        let (input, output) = (memory.zeroed(t, len)?.freeze(), memory.zeroed(t, 2 * len)?);
        let address = output.as_raw();
        let done = world.run(t, Collective::Allgather { len }, Some(&input), output)?;
        assert_eq!(done.buffer.map(|output| output.as_raw()), Some(address));
        assert!(input.thaw().is_ok(), "the input is still shared");
    }
    let counter = t.counter();
    for root in [0, 1, 2] {
        let broadcast = Collective::Broadcast { root, len: 1 };
        let start = world.start(t, broadcast, None, vec![0].into(), counter.into());
        assert_eq!(start.is_ok(), root < 2);
    }
    assert_eq!(counted(t, counter, 3)?, Count { successes: 2, errors: 1 });
    Ok(())
}

fn a_steady_state_allocates_nothing<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (world, reduction) = (Team::world(t)?, &Reduction::of::<f64>(ReduceOp::Sum)?);
    let (input, mut output) = (t.job().allocate(1 << 17)?.freeze(), t.job().allocate(1 << 17)?);
    assert_stops_allocating(t, w, "a long allreduce", |t| {
        let (long, ticket) = (Collective::Allreduce { len: input.len(), reduction }, t.ticket());
        let start = world.start(t, long, Some(&input), std::mem::take(&mut output), ticket.into());
        t.forward(start, ticket.into());
        output = poll_for(t, |t| t.take(ticket))?.buffer.expect("the output");
        Ok(())
    })?;
    // A blocking call may sleep, which is no part of the steady state.
    let mut counts = Vec::with_capacity(1000);
    loop {
        let before = allocations();
        world.barrier(t)?;
        world.allreduce(t, Some(&[1.0]), &mut [0.0], ReduceOp::Sum)?;
        counts.push(allocations() - before);
        let mut all_were_clean = [u8::from(counts.contains(&0))];
        world.allreduce(t, None, &mut all_were_clean, ReduceOp::Min)?;
        if all_were_clean == [1] {
            return Ok(());
        }
        assert!(counts.len() < 1000, "the allocations in each round: {counts:?}");
    }
}
