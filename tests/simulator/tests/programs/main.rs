//! Random programs on random fabrics, held against a model of what they must see.
//!
//! A failure names its seed; `TRANSPORT_SEED=N` runs that one alone.

mod actor;

use actor::{Actor, Arena};
use transport_core::{Context, Handlers, Key, Ops, Stats, Transport};
use transport_simulator::{Character, World};

const ACTIONS: usize = 150;
const STEP_LIMIT: usize = 400_000;

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    None,
    Kill,
    Disconnect,
    Damage,
}

fn run(seed: u64, trouble: Trouble) -> Vec<Stats> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (size, each) = (random.u32(2..5), random.usize(1..3));
    let mut character = Character::from_seed(seed);
    if trouble == Trouble::Damage {
        // Ranks trust each other's keys and labels, which the fabric and not the core acts on.
        (character.limits.rma, character.limits.bulk, character.limits.mapped) =
            (false, false, false);
        (character.damage_percent, character.max_atomics) = (2, 0);
    }
    let world = World::new(size, character, seed);
    let contexts: Vec<Context> = (0..size).flat_map(|rank| world.start(rank, each)).collect();
    let everyone: Vec<_> = contexts.iter().map(Ops::endpoint).collect();
    let arenas: Vec<_> = contexts
        .chunks(each)
        .map(|own| Arena::new(own[0].job(), everyone.len(), &mut random))
        .collect();
    let victim = matches!(trouble, Trouble::Kill | Trouble::Disconnect).then(|| random.u32(..size));
    let install = |mut context: Context| {
        let (own, seed, strict) = (context.endpoint(), random.u64(..), trouble != Trouble::Damage);
        let key = context
            .install_with(|key| Actor::new(key, own, &everyone, &arenas, victim, strict, seed));
        (context, key)
    };
    let mut actors: Vec<(Context, Key<Actor>)> = contexts.into_iter().map(install).collect();

    let fatal_step = random.usize(..ACTIONS * actors.len());
    let mut gone = Vec::new();
    for step in 0.. {
        if let Some(victim) = victim.filter(|_| step == fatal_step) {
            gone.extend(actors.extract_if(.., |(context, _)| context.rank() == victim));
            match trouble {
                Trouble::Kill => world.kill(victim),
                _ => actors.iter().for_each(|(context, _)| {
                    context.job().disconnect(gone[0].0.endpoint().process()).unwrap()
                }),
            }
        }
        let turn = random.usize(..actors.len());
        let (context, key) = &mut actors[turn];
        context.with(*key, |actor, ops| actor.act(ops, ACTIONS)).unwrap();
        if random.bool() {
            context.advance();
        }
        arenas[context.rank() as usize].check_signals(trouble != Trouble::Damage);
        world.step(random.usize(..8));
        if trouble == Trouble::Damage && step > 4 * ACTIONS * actors.len() {
            return Vec::new();
        }
        if step > fatal_step
            && step % 64 == 0
            && actor::all_finished(&mut actors, ACTIONS, step > STEP_LIMIT)
        {
            break;
        }
    }
    actor::check_counters(&mut actors, &arenas, victim);
    actors.iter_mut().map(|(context, _)| context.stats()).collect()
}

fn for_seeds(count: u64, trouble: Trouble) {
    let long = std::env::var("TRANSPORT_LONG_TESTS").is_ok_and(|value| value == "1");
    let count = if long { 20 * count } else { count };
    let chosen = std::env::var("TRANSPORT_SEED").ok().map(|seed| seed.parse().unwrap());
    for seed in chosen.map_or(0..count, |seed| seed..seed + 1) {
        let passed = std::panic::catch_unwind(|| run(seed, trouble)).is_ok();
        assert!(passed, "seed {seed} failed on {:?}", Character::from_seed(seed));
    }
}

#[test]
fn programs_match_the_model() {
    for_seeds(100, Trouble::None);
}

#[test]
fn survivors_go_on_when_a_rank_is_killed() {
    for_seeds(60, Trouble::Kill);
}

#[test]
fn others_go_on_when_a_stalled_rank_is_disconnected() {
    for_seeds(40, Trouble::Disconnect);
}

#[test]
fn damaged_packets_cause_no_panic() {
    for_seeds(100, Trouble::Damage);
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    assert_eq!(run(7, Trouble::Kill), run(7, Trouble::Kill));
    assert_ne!(run(7, Trouble::None), run(8, Trouble::None));
}
