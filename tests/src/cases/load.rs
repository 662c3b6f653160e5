//! Floods, long runs and huge transfers: nothing grows and nothing is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::flow::echo;
use super::regions::lend_regions;
use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(everyone_floods_one).ranks(8),
        case!(requests_flood_both_ways),
        case!(the_steady_state_allocates_nothing),
        case!(flat_over_100_million_messages).long(),
        case!(flat_over_a_million_regions).long(),
        case!(two_gibibytes_and_one).long(),
        case!(four_gibibytes_and_one).long(),
    ]
}

/// Counts the messages to `dispatch`, and asserts that each rank's are numbered from 0 in order.
fn count_in_order(t: &mut impl Ops, dispatch: Dispatch) -> Result<impl Fn() -> u64 + 'static> {
    let (total, mut next) = (Arc::new(AtomicU64::new(0)), vec![0u64; t.size() as usize]);
    let seen = total.clone();
    t.on_message(dispatch, move |_, message| {
        let next = &mut next[message.origin.rank() as usize];
        assert_eq!(message.header, next.to_le_bytes());
        *next += 1;
        total.store(total.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    })?;
    Ok(move || seen.load(Ordering::Relaxed))
}

/// The most memory that one sender's flood may take at its receiver, as docs/guarantees.md says.
const FLOOD_BOUND: usize = 8 << 20;

fn everyone_floods_one<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    t.on_message(OTHER, |_, _| {})?;
    t.send_wait(0.into(), OTHER, &[], Vec::new(), Level::Remote)?;
    w.barrier(t)?;
    let (before, bound) = (resident_bytes(), (w.size() as usize - 1) * FLOOD_BOUND);
    // Inline, pushed where the back end pushes, and by rendezvous.
    for len in [0, 800, 100_000, LARGE] {
        // First there is no handler, and then a slow one.
        t.set_dispatch(DATA, None)?;
        w.barrier(t)?;
        let sent = if w.rank() > 0 { send_until_busy(t, 0, len)? } else { 0 };
        let total = 2 * w.gather(t, sent)?.iter().sum::<u64>();
        if w.rank() > 0 {
            let payload = Buffer::from(vec![7; len]).freeze();
            (sent..2 * sent).try_for_each(|number| {
                send_numbered(t, 0, number, payload.clone(), Level::Local, Notify::None)
            })?;
        } else {
            let mut most = resident_bytes();
            let arrived = count_in_order(t, DATA)?;
            t.wait_for(|_| {
                std::thread::sleep(Duration::from_micros(100));
                (arrived() == total).then_some(())
            })?;
            most = most.max(resident_bytes());
            let grown = most.saturating_sub(before);
            println!("{total} messages of {len} bytes took {grown} bytes");
            assert!(grown <= bound);
        }
        w.barrier(t)?;
    }
    Ok(())
}

fn requests_flood_both_ways<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const COUNT: u64 = 10_000;
    echo(t, DATA, OTHER)?;
    let replies = count_in_order(t, OTHER)?;
    for number in 0..COUNT {
        let payload = &[0; MAX_IMMEDIATE - 8][..(number % 2) as usize * (MAX_IMMEDIATE - 8)];
        t.retry(|t| t.send_immediate(w.next(), DATA, &number.to_le_bytes(), payload))?;
    }
    Ok(t.wait_for(|_| (replies() == COUNT).then_some(()))?)
}

/// Accepts every payload into one buffer.
struct Receiver(Key<Receiver>, Option<Buffer>);

impl Handler for Receiver {
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {
        let sink = self.1.take().expect("one message at a time").into();
        if let Started::Done(done) = ops.accept(message.body, sink, self.0.notify(0)).unwrap() {
            self.1 = done.buffer;
        }
    }

    fn completed(&mut self, _: &mut dyn Ops, _: u64, outcome: Outcome) {
        self.1 = outcome.unwrap().buffer;
    }
}

/// Like `block_on`, but it never sleeps.
fn poll_on<T: Transport>(t: &mut T, start: impl FnOnce(&mut T, Notify) -> Start) -> Outcome {
    let ticket = t.ticket();
    let start = start(t, ticket.into());
    t.forward(start, ticket.into());
    poll_for(t, |t| t.take(ticket))
}

fn the_steady_state_allocates_nothing<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = 150_000;
    let before = allocations();
    drop(std::hint::black_box(Box::new(0)));
    assert_eq!(allocations(), before + 1, "the allocator does not count");

    let (to, strided) = (w.next(), Layout::vector(8, 16)?);
    let (add, answers) = (Atomic::new(AtomicOp::Add, 1u64), Dispatch::new(2));
    echo(t, OTHER, answers)?;
    t.on_message(answers, |_, _| {})?;
    for memory in Memory::ALL {
        let (target, sink) = (w.expose(t, memory, &[0; LEN])?, memory.zeroed(t, LEN)?);
        let receiver = t.install_with(|key| Receiver(key, Some(sink)));
        t.set_dispatch(DATA, Some(receiver.id()))?;
        let (at, mut buffer) = (target.at(to, 0), Some(memory.zeroed(t, LEN)?));
        assert_stops_allocating(t, w, memory, |t| {
            t.send_immediate(to, OTHER, &[1; 8], &[2; 100])?;
            t.rput_immediate(at, &[3; 8])?;
            t.fence(to)?;
            t.atomic(at, add, Notify::None)?;
            poll_on(t, |t, notify| t.atomic(at, add.fetching(), notify))?;
            poll_on(t, |t, notify| t.flush(to, notify))?;
            for len in [64, LEN / 2] {
                for step in 0..6 {
                    let own = buffer.take().expect("each operation gives it back");
                    let (source, sink) =
                        (|b| Source::from(b).range(0, len), |b| Sink::from(b).range(0, len));
                    let signal = Signal::add(at.region, LEN - 8, 1);
                    let done = poll_on(t, |t, notify| match step {
                        0 => t.send(to, DATA, &[], source(own), Level::Remote, notify),
                        1 => t.rput(at, source(own), Level::Remote, notify),
                        2 => t.rget(at, sink(own), notify),
                        3 => t.rput_typed(at, &strided, 0, source(own), Level::Remote, notify),
                        4 => t.rget_typed(at, &strided, 0, sink(own), notify),
                        _ => t.put_signal(at, source(own), signal, Level::Remote, notify),
                    })?;
                    buffer = done.buffer;
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Runs `step` a thousand times, and asserts that memory grows no more after the first tenth.
fn assert_flat<T: Transport>(t: &mut T, mut step: impl FnMut(&mut T, u64) -> Checked) -> Checked {
    // What a context opens when it first sleeps is no growth.
    t.descriptor()?;
    (0..100).try_for_each(|index| step(t, index))?;
    let before = (descriptors(), resident_bytes());
    (100..1000).try_for_each(|index| step(t, index))?;
    let after = (descriptors(), resident_bytes());
    println!("descriptors and resident bytes went from {before:?} to {after:?}");
    assert!(after.0 <= before.0 && after.1 <= before.1 + (4 << 20));
    Ok(())
}

fn flat_over_100_million_messages<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const EACH: u64 = 50_000;
    let arrived = count_in_order(t, DATA)?;
    assert_flat(t, |t, step| {
        for first in (step * EACH..(step + 1) * EACH).step_by(1000) {
            t.begin_batch();
            (first..first + 1000).try_for_each(|number| tell(t, w.next(), number))?;
            t.end_batch();
        }
        Ok(t.wait_for(|_| (arrived() >= (step + 1) * EACH).then_some(()))?)
    })
}

fn flat_over_a_million_regions<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    assert_flat(t, |t, _| lend_regions(t, w, 500, 256))
}

/// Moves `len` bytes from rank 0 as a message, gets them back, and puts others in their place.
fn huge<T: Transport>(t: &mut T, w: &World<T>, memory: Memory, len: usize) -> Checked {
    // A prime, so that no piece looks like one that is a power of two away.
    const PIECE: usize = 1_000_003;
    let (sent, put) = (pattern(1, PIECE), pattern(2, PIECE));
    let fill = |buffer: &mut Buffer, piece: &[u8]| {
        buffer.chunks_mut(PIECE).for_each(|part| part.copy_from_slice(&piece[..part.len()]));
    };
    let (mailbox, mut buffer) = (Mailbox::open(t, &[DATA])?, memory.zeroed(t, len)?);
    if w.rank() == 0 {
        fill(&mut buffer, &sent);
        buffer = t.send_wait(w.next(), DATA, &[], buffer, Level::Remote)?.buffer.unwrap();
        buffer.fill(0);
        let at = RegionHandle::from_bytes(&mailbox.message(t)?.header)?.at(1, 0);
        buffer = t.block_on(|t, notify| t.rget(at, buffer.into(), notify))?.buffer.unwrap();
        for (index, part) in buffer.chunks(PIECE).enumerate() {
            assert_bytes(part, &sent[..part.len()], index);
        }
        fill(&mut buffer, &put);
        t.block_on(|t, notify| t.rput(at, buffer.into(), Level::Remote, notify))?;
        return w.barrier(t);
    }
    let done = mailbox.message(t)?.accept(t, buffer)?;
    assert_eq!(done.value, len as u64);
    let region = t.job().expose(done.buffer.unwrap(), Access::READ_WRITE)?;
    t.send_immediate(w.next(), DATA, &region.handle().to_bytes(), &[])?;
    w.barrier(t)?;
    for offset in (0..len).step_by(PIECE) {
        let mut part = vec![0; PIECE.min(len - offset)];
        region.read(offset, &mut part)?;
        assert_bytes(&part, &put[..part.len()], offset);
    }
    Ok(())
}

fn two_gibibytes_and_one<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    huge(t, w, Memory::Library, (2 << 30) + 1)
}

fn four_gibibytes_and_one<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    huge(t, w, Memory::Vec, (4 << 30) + 1)
}
