//! A context with work for a peer survives any notes from it on the side channel.
#![no_main]

use transport_core::*;
use transport_simulator::{Character, World};

libfuzzer_sys::fuzz_target!(|notes: Vec<&[u8]>| {
    let world = World::new(2, Character::PLAIN, 0);
    let [mut target, _peer] = [0, 1].map(|rank| world.start(rank, 1).remove(0));
    // The second context does not exist, so its address is still awaited.
    for to in [Endpoint::new(1, 0), Endpoint::new(1, 1)] {
        let payload = vec![0; 4096].into();
        target.send(to, Dispatch::new(0), &[], payload, Level::Remote, Notify::None).unwrap();
    }
    for note in notes {
        world.inject_note(1, 0, note);
        target.advance();
    }
});
