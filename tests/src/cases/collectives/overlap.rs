//! Collectives that overlap with each other and with the application's own traffic.

use transport::collective::*;

use super::everyone;
use super::model::{Function, Kind, Trial};
use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(many_at_once_beside_user_traffic).ranks(3),
        case!(teams_started_in_different_orders).ranks(3),
        case!(started_inside_a_handler).ranks(3),
        case!(a_root_that_runs_ahead_is_held_back).ranks(3),
    ]
}

/// Far more than flow control lets through at once, started by rank 0 before the others begin.
fn many_at_once_beside_user_traffic<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (world, mailbox) = (Team::world(t)?, Mailbox::open(t, &[DATA])?);
    let trials = [8; 12].into_iter().chain([70_000, 8]).flat_map(Trial::all);
    let roles: Vec<_> = trials.map(|trial| trial.role(&world)).collect();
    let mut tickets = Vec::new();
    for (number, role) in (0..).zip(&roles) {
        if w.rank() == 0 {
            tickets.push(role.start(t)?);
        } else {
            role.run(t)?;
        }
        tell(t, w.next(), number)?;
    }
    for (role, ticket) in roles.iter().zip(tickets).rev() {
        role.check(t.wait_ticket(ticket));
    }
    Ok(mailbox.expect_numbered(t, roles.len() as u64)?)
}

/// What the others wait for first stands behind all that rank 0 has sent for the other team.
fn teams_started_in_different_orders<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (flooded, urgent) = (everyone(t, 1)?, everyone(t, 2)?);
    let (kind, function) = (Kind::Broadcast, Function::BuiltInSum);
    let broadcast = |n: u32| {
        let len = if n.is_multiple_of(50) { 100_000 } else { 800 };
        Trial { kind, len, seed: n * w.size(), in_place: true, function }.role(&flooded)
    };
    if w.rank() != 0 {
        linger(t);
        urgent.barrier(t)?;
        return (0..4000).try_for_each(|n| broadcast(n).run(t));
    }
    let tickets = (0..4000).map(|n| broadcast(n).start(t)).collect::<Checked<Vec<_>>>()?;
    urgent.barrier(t)?;
    (0..).zip(tickets).for_each(|(n, ticket)| broadcast(n).check(t.wait_ticket(ticket)));
    Ok(())
}

/// Rank 1 waits for rank 2 in one team, while rank 0 broadcasts to it in another.
fn a_root_that_runs_ahead_is_held_back<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = 800;
    /// Twice what the budget of the collectives holds.
    const COUNT: usize = (4 << 20) / LEN;
    let world = Team::world(t)?;
    let flooded = world.split(t, (w.rank() != 2).then_some(0), 0)?;
    let waiting = world.split(t, (w.rank() != 0).then_some(0), 0)?;
    let (mailbox, mut data) = (Mailbox::open(t, &[DATA])?, [0u8; LEN]);
    // On one host, these set up the way that takes no credit.
    for team in flooded.iter().chain(&waiting) {
        (0..20).try_for_each(|_| team.barrier(t))?;
    }
    if w.rank() == 2 {
        std::thread::sleep(Duration::from_millis(200));
        mailbox.assert_quiet(t);
    }
    waiting.map_or(Ok(()), |team| team.barrier(t))?;
    if let Some(team) = flooded {
        for number in 0..COUNT {
            data.fill(if w.rank() == 0 { number as u8 } else { 0 });
            team.broadcast(t, 0, &mut data)?;
            assert_eq!(data, [number as u8; LEN]);
        }
    }
    match w.rank() {
        0 => tell(t, 2, 0)?,
        2 => mailbox.expect_numbered(t, 1)?,
        _ => {}
    }
    Ok(())
}

/// Sums a number over and over, each time from the completion of the last.
struct Relay {
    key: Key<Relay>,
    sum: Option<u64>,
}

impl Handler for Relay {
    fn completed(&mut self, ops: &mut dyn Ops, rounds_left: u64, outcome: Outcome) {
        let data = outcome.unwrap().buffer.unwrap();
        if rounds_left == 0 {
            self.sum = Some(bytemuck::pod_read_unaligned(&data));
            return;
        }
        let reduction = &Reduction::of::<u64>(ReduceOp::Sum).unwrap();
        let (sum, notify) =
            (Collective::Allreduce { len: 8, reduction }, self.key.notify(rounds_left - 1));
        let start = Team::world(ops).unwrap().start(ops, sum, None, data, notify);
        ops.forward(start, notify);
    }
}

fn started_inside_a_handler<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let key = t.install_with(|key| Relay { key, sum: None });
    t.complete(key.notify(20), Ok(Done::new(Some(1u64.to_ne_bytes().to_vec().into()), 0)));
    let sum = t.wait_for(|t| t.with(key, |relay, _| relay.sum).unwrap())?;
    assert_eq!(sum, u64::from(w.size()).pow(20));
    Ok(())
}
