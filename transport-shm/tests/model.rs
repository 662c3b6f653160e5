//! Checks the ring and the sleep protocol under every interleaving and reordering that loom finds.

#[path = "../src/bypass.rs"]
mod bypass;
#[path = "../src/lines.rs"]
mod lines;
#[allow(dead_code, reason = "the model does not prefetch")]
#[path = "../src/ring.rs"]
mod ring;
#[allow(dead_code, reason = "a look without a fence promises nothing")]
#[path = "../src/sleep.rs"]
mod sleep;

mod shared {
    pub use loom::sync::atomic::{AtomicU64, fence};

    // Small enough that three packets fill the slots and wrap the data.
    pub const SLOTS: usize = 2;
    pub const DATA_BYTES: usize = 512;
    pub const NARROW_LAP: usize = 384;
    // Loom cannot replay what depends on a clock.
    pub const BYPASS_FROM: usize = DATA_BYTES;
}

use std::ptr::NonNull;

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;
use ring::{Consumer, Producer, Ring, Slot};
use sleep::SleepFlag;

/// A ring, with a cell for each of its lines through which loom sees the packets' bytes.
struct Watched {
    ring: Box<Ring>,
    lines: Vec<UnsafeCell<()>>,
}

// SAFETY: that the protocol makes this true is what the tests check.
unsafe impl Sync for Watched {}

impl Watched {
    fn new() -> (Arc<Self>, Producer, Consumer) {
        let slot = |_| Slot { word: Default::default(), inline: [0; _].into() };
        let ring = Ring {
            consumed: Default::default(),

            slots: std::array::from_fn(slot),
            data: [0; _].into(),
        };
        let lines = (0..size_of::<Ring>() / 64).map(|_| UnsafeCell::new(())).collect();
        let watched = Arc::new(Watched { ring: Box::new(ring), lines });
        let ring = NonNull::from(&*watched.ring);
        // SAFETY: the ring is empty, and each test keeps it until both ends are done.
        unsafe { (watched, Producer::new(ring), Consumer::new(ring)) }
    }

    fn lines(&self, start: *const u8, len: usize) -> &[UnsafeCell<()>] {
        let offset = start.addr() - (&raw const *self.ring).addr();
        &self.lines[offset / 64..(offset + len).div_ceil(64)]
    }

    fn send(&self, producer: &mut Producer, len: usize) {
        let room = loop {
            match producer.reserve(len) {
                Some(room) => break room.as_ptr(),
                None => thread::yield_now(),
            }
        };
        self.lines(room, len).iter().for_each(|line| line.with_mut(|_| ()));
        // SAFETY: this much was reserved.
        unsafe { room.write_bytes(len as u8, len) };
        producer.commit(len, false);
    }

    fn receive(&self, consumer: &mut Consumer, len: usize) {
        let packet = loop {
            match consumer.take() {
                // SAFETY: it has not been released.
                Some(packet) => break unsafe { packet.as_ref() },
                None => thread::yield_now(),
            }
        };
        self.lines(packet.as_ptr(), packet.len()).iter().for_each(|line| line.with(|_| ()));
        assert_eq!(packet, vec![len as u8; len]);
        consumer.release();
    }
}

#[test]
fn packets_arrive_whole_and_in_order_as_slots_and_data_are_reused() {
    for lens in [[8, 56, 9], [57, 90, 130], [130, 8, 131]] {
        loom::model(move || {
            let (watched, mut producer, mut consumer) = Watched::new();
            let theirs = watched.clone();
            let sender = thread::spawn(move || {
                lens.into_iter().for_each(|len| theirs.send(&mut producer, len))
            });
            lens.into_iter().for_each(|len| watched.receive(&mut consumer, len));
            sender.join().unwrap();
            assert!(consumer.is_empty());
        });
    }
}

#[test]
fn a_sleeper_sees_each_packet_or_is_woken() {
    loom::model(|| {
        let flag = Arc::new(SleepFlag::default());
        let (consumers, senders): (Vec<_>, Vec<_>) = (0..2)
            .map(|_| {
                let (watched, mut producer, consumer) = Watched::new();
                let (theirs, flag) = (watched.clone(), flag.clone());
                let sender = thread::spawn(move || {
                    theirs.send(&mut producer, 8);
                    flag.claim_wake_up()
                });
                ((consumer, watched), sender)
            })
            .unzip();
        flag.raise();
        let sleeps = consumers.iter().all(|(consumer, _)| consumer.is_empty());
        if !sleeps {
            flag.lower();
        }
        let wake_ups =
            senders.into_iter().map(|sender| sender.join().unwrap()).filter(|&rang| rang).count();
        assert!(!sleeps || wake_ups == 1, "a sleeper was woken {wake_ups} times");
    });
}
