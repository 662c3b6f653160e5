//! What becomes of a team when a member errs, leaves or dies.

use transport::collective::*;

use super::model::{Function, Kind, Trial};
use super::{everyone, roll_call};
use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(bad_arguments_send_nothing),
        case!(disagreement_on_a_length_is_an_error).ranks(4),
        case!(other_disagreements_are_errors),
        case!(a_panicking_function_fails_the_team).ranks(3),
        case!(a_timed_out_collective_goes_on),
        case!(a_member_that_left_fails_only_what_needs_it).ranks(3),
        case!(a_death_fails_every_member).ranks(8).needs(Needs::SURVIVAL),
        case!(a_death_in_full_flow).ranks(4).needs(Needs::SURVIVAL),
    ]
}

fn bad_arguments_send_nothing<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    use Collective::*;
    use ErrorKind::{Invalid, Mismatch, OutOfBounds};
    let (world, root) = (Team::world(t)?, w.rank());
    let reduction = &Reduction::of::<u64>(ReduceOp::Sum)?;
    let (input, sent) = (Buffer::from(vec![0; 16]).freeze(), t.stats().messages_sent);
    for (collective, kind) in [
        (Broadcast { root: 2, len: 1 }, Invalid),
        (Reduce { root: u32::MAX, len: 8, reduction }, Invalid),
        (Broadcast { root, len: 17 }, OutOfBounds),
        (Gather { root, len: 9 }, OutOfBounds),
        (Alltoall { len: usize::MAX }, OutOfBounds),
        (Allreduce { len: 12, reduction }, Invalid),
        (Scan { len: 24, reduction }, OutOfBounds),
        (ReduceScatter { lens: &[4, 4], reduction }, Invalid),
        (Allgatherv { parts: Parts::packed(&[1]) }, Invalid),
        (Allgatherv { parts: Parts::placed(&[1, 1], &[0]) }, Invalid),
        (Allgatherv { parts: Parts::placed(&[4, 4], &[3, 0]) }, Invalid),
        (Allgatherv { parts: Parts::placed(&[4, 4], &[0, 13]) }, OutOfBounds),
        (Allgatherv { parts: Parts::placed(&[4, 4], &[0, usize::MAX]) }, OutOfBounds),
        (Allgatherv { parts: Parts::packed(&[usize::MAX, 2]) }, OutOfBounds),
        (Gatherv { root, len: 3, parts: Parts::packed(&[4, 4]) }, Mismatch),
    ] {
        let failed = world.run(t, collective, Some(&input), vec![9; 16].into()).unwrap_err();
        assert_eq!(failed.error.kind(), kind, "{collective:?}: {failed}");
        assert_eq!(failed.buffer.as_deref(), Some(&[9; 16][..]));
    }
    assert_fails(world.alltoall(t, None, &mut [0u8; 3]), Invalid);
    assert_fails(world.allreduce(t, Some(&[0u8; 3]), &mut [0; 2], ReduceOp::Sum), OutOfBounds);
    assert_fails(world.allreduce(t, None, &mut [0.0], ReduceOp::BitOr), Invalid);
    assert_fails(Reduction::custom(|(), ()| ()), Invalid);
    let mut sibling = t.sibling(Capabilities::empty())?;
    Team::world(&mut sibling)?;
    assert_fails(world.barrier(&mut sibling), Invalid);
    assert_eq!(t.stats().messages_sent, sent);
    assert_eq!(roll_call(t, &world)?, [0, 1]);
    Ok(())
}

fn disagreement_on_a_length_is_an_error<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let kinds = Kind::MOVING[1..].iter().chain(&Kind::REDUCING);
    let trials =
        kinds.flat_map(|&kind| [(0, 8), (8, 90_000), (90_000, 8)].map(|lens| (kind, lens)));
    for (id, (kind, (usual, odd))) in (0..).zip(trials) {
        let (team, odd_one) = (everyone(t, id)?, id as u32 % 2 * 2);
        let len = if w.rank() == odd_one { odd } else { usual };
        let trial = Trial {
            kind,
            len,
            seed: 2 * w.size() + 2,
            in_place: false,
            function: Function::BuiltInSum,
        };
        let role = trial.role(&team);
        // A member may finish its part before anyone has seen the fault, but no more than that.
        let first = role.attempt(t, role.usual_call())?.map_err(Error::from);
        assert!(
            first.is_err() || !matches!(kind, Kind::Allreduce | Kind::Allgather | Kind::Alltoall)
        );
        assert_fails(first.and_then(|_| team.barrier(t)), ErrorKind::Mismatch);
    }
    let world = Team::world(t)?;
    assert_eq!(roll_call(t, &world)?, [0, 1, 2, 3]);
    Ok(())
}

fn other_disagreements_are_errors<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (me, mut data) = (w.rank() as usize, [7u32; 2]);
    let op = [ReduceOp::Sum, ReduceOp::Max][me];
    assert_fails(everyone(t, 0)?.allreduce(t, None, &mut data, op), ErrorKind::Mismatch);
    let team = everyone(t, 1)?;
    let different = if me == 0 { team.barrier(t) } else { team.alltoall::<u8>(t, None, &mut []) };
    assert_fails(different, ErrorKind::Mismatch);
    let lens = [[2, 0], [1, 1]][me];
    let uneven = everyone(t, 2)?.allgatherv(t, None, &mut data, Parts::packed(&lens));
    assert_fails(uneven, ErrorKind::Mismatch);
    let error = everyone(t, 3)?.allreduce(t, None, &mut data[me..], ReduceOp::Sum).unwrap_err();
    assert!(["4", "8", "allreduce"].iter().all(|word| error.to_string().contains(word)), "{error}");
    assert_eq!(data, [7; 2]);
    Ok(())
}

fn a_panicking_function_fails_the_team<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    // Unlike `panic!`, this prints nothing.
    let panics = Reduction::custom::<u8>(|_, _| std::panic::resume_unwind(Box::new(())))?;
    for (id, len) in [(0, 1), (1, LARGE)] {
        let outcome = everyone(t, id)?.allreduce(t, None, &mut vec![0u8; len], &panics);
        assert!(assert_fails(outcome, ErrorKind::Cancelled).to_string().contains("panicked"));
    }
    Ok(())
}

fn a_timed_out_collective_goes_on<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (world, mut data) = (Team::world(t)?, vec![1u32; 100_000]);
    if w.rank() == 0 {
        let usual = t.timeout();
        t.set_timeout(Some(Duration::from_millis(10)));
        assert_fails(world.allreduce(t, None, &mut data, ReduceOp::Sum), ErrorKind::TimedOut);
        t.set_timeout(usual);
        data.fill(5);
    }
    w.barrier(t)?;
    if w.rank() == 1 {
        world.allreduce(t, None, &mut data, ReduceOp::Sum)?;
    }
    world.barrier(t)?;
    w.barrier(t)?;
    assert!(data.iter().all(|&value| value == [5, 2][w.rank() as usize]));
    Ok(())
}

fn a_member_that_left_fails_only_what_needs_it<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mut context, mut data) = (w.open()?, [w.rank() + 40]);
    if w.rank() == 0 {
        Team::world(&mut context)?.broadcast(&mut context, 0, &mut data)?;
        context.close()?;
        return w.barrier(t);
    }
    // Rank 1 makes the team before the root has gone, and rank 2 after it has heard.
    let mailbox = Mailbox::open(&mut context, &[])?;
    let _early = (w.rank() == 1).then(|| Team::world(&mut context));
    if context.watch(0.into()).is_ok() {
        assert!(mailbox.departure(&mut context)?.orderly);
    }
    let world = Team::world(&mut context)?;
    world.broadcast(&mut context, 0, &mut data)?;
    assert_eq!(data, [40]);
    w.barrier(&mut context)?;
    assert_fails(world.barrier(&mut context), ErrorKind::PeerFailed { rank: 0 });
    Ok(())
}

fn a_death_fails_every_member<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const VICTIM: u32 = 5;
    let (world, untouched) = (Team::world(t)?, everyone(t, 1)?);
    let survivors = world.split(t, (w.rank() != VICTIM).then_some(0), 0)?;
    let Some(survivors) = survivors else {
        w.barrier(t)?;
        w.barrier(t)?;
        w.die();
    };
    w.barrier(t)?;
    let trials =
        [8, 200_000].map(|len| Trial::all(len).find(|trial| trial.kind == Kind::Allreduce));
    let pending = trials.into_iter().flatten().map(|trial| trial.role(&world).start(t));
    let pending = pending.collect::<Checked<Vec<_>>>()?;
    w.barrier(t)?;
    for ticket in pending {
        let failed = t.wait_ticket(ticket).unwrap_err();
        assert_eq!(failed.error.kind(), ErrorKind::PeerFailed { rank: VICTIM }, "{failed}");
        assert!(failed.buffer.is_some());
    }
    for team in [world, untouched] {
        assert_fails(team.barrier(t), ErrorKind::PeerFailed { rank: VICTIM });
    }
    assert_eq!(roll_call(t, &survivors)?, [0, 1, 2, 3, 4, 6, 7]);
    Ok(())
}

fn a_death_in_full_flow<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let world = Team::world(t)?;
    let roles: Vec<_> =
        [8, 100_000].into_iter().flat_map(Trial::all).map(|t| t.role(&world)).collect();
    world.barrier(t)?;
    if w.rank() == 3 {
        w.die_after(Duration::from_millis(40));
    }
    for role in roles.iter().rev().cycle() {
        match role.attempt(t, role.usual_call())? {
            Ok(done) => role.check(Ok(done)),
            failed => {
                assert_fails(failed, ErrorKind::PeerFailed { rank: 3 });
                break;
            }
        }
    }
    // The news may have come from a third member, and closing would report the death again.
    Ok(t.wait_for(|t| t.watch(3.into()).is_err().then_some(()))?)
}
