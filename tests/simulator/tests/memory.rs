//! Memory follows the peers that a rank talks to, not the size of its job.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use transport_core::{Dispatch, Ops, Transport};
use transport_simulator::{Character, World};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The bytes that two ranks of a job hold once each context has written to its twin.
fn bytes_held(size: u32, contexts: usize) -> usize {
    let watch = Region::new(ALLOCATOR);
    let world = World::new(size, Character::PLAIN, 0);
    let mut pair = [0, size - 1].map(|rank| world.start(rank, contexts));
    for context in &mut pair[0] {
        let twin = transport_core::Endpoint::new(size - 1, context.endpoint().context());
        context.send_immediate(twin, Dispatch::new(0), &[], b"hello").unwrap();
    }
    world.step(usize::MAX);
    assert!(
        pair[1]
            .iter_mut()
            .all(|context| context.advance() && context.stats().messages_received == 1)
    );
    watch.change().bytes_allocated - watch.change().bytes_deallocated
}

#[test]
fn a_rank_never_spoken_to_costs_a_few_bytes_however_many_contexts_there_are() {
    for contexts in [1, 80] {
        let extra = 1 << 20;
        let each = (bytes_held(2 + extra, contexts) - bytes_held(2, contexts)) as f64
            / 2.0
            / f64::from(extra);
        println!("{contexts} contexts: {each:.1} bytes for each silent rank");
        assert!(each < 16.0);
    }
}
