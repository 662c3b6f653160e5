//! A context with a region, a handler and pending operations of every layer survives any frames
//! from a peer.
#![no_main]

use transport_core::collective::{Collective, Team};
use transport_core::*;
use transport_simulator::{Character, World};

libfuzzer_sys::fuzz_target!(|packets: Vec<&[u8]>| {
    let world = World::new(2, Character::PLAIN, 0);
    let [mut target, peer] = [0, 1].map(|rank| world.start(rank, 1).remove(0));
    let _ours = target.job().expose(vec![0; 4096], Access::READ_WRITE).unwrap();
    let theirs = peer.job().expose(vec![0; 4096], Access::READ_WRITE).unwrap();
    let accept = |ops: &mut dyn Ops, message: Message<'_>| {
        let _ = ops.accept(message.body, vec![0; 4096].into(), Notify::None);
    };
    let (id, at) = (Dispatch::new(0), theirs.handle().at(1, 0));
    target.on_message(id, accept).unwrap();
    target.send(at.endpoint, id, &[], vec![0; 4096].into(), Level::Remote, Notify::None).unwrap();
    target.rget(at, vec![0; 100].into(), Notify::None).unwrap();
    target.atomic(at, Atomic::read::<u64>(), Notify::None).unwrap();
    for pattern in [Pattern::new(1, 0), Pattern::any_source(1).ignoring(2)] {
        target.receive_tagged(pattern, vec![0; 64].into(), Notify::None).unwrap();
    }
    let (team, allgather) = (Team::world(&mut target).unwrap(), Collective::Allgather { len: 8 });
    team.start(&mut target, allgather, None, vec![0; 16].into(), Notify::None).unwrap();
    for (number, frames) in (0u64..).zip(packets) {
        let packet = [&at.endpoint.to_bits().to_ne_bytes(), &number.to_ne_bytes(), frames].concat();
        world.inject(0, 0, &packet);
        target.advance();
    }
    world.inject(0, 0, &[]);
    target.advance();
});
