//! Puts and gets, and what orders them.

use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(put_of_every_size_and_memory),
        case!(get_of_every_size_and_memory),
        case!(typed_put),
        case!(typed_get),
        case!(remote_completion_and_flush_mean_visible),
        case!(fence_orders_puts_and_atomics),
        case!(a_signal_follows_its_data),
        case!(many_small_puts_and_gets),
        case!(the_fabric_does_what_it_can),
        case!(flush_all_reaches_every_peer).ranks(4),
    ]
}

/// Each size with its own odd offset in one region, and the length of that region.
fn slots(t: &impl Ops) -> (Vec<(usize, usize)>, usize) {
    let mut end = 0;
    let slots = sizes(t).into_iter().map(|len| {
        let offset = (end + 8) / 8 * 8 + 6;
        end = offset + len;
        (offset, len)
    });
    (slots.collect(), end)
}

fn put_of_every_size_and_memory<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (slots, total) = slots(t);
    for (to, from) in w.routes() {
        for (local, remote) in Memory::PAIRS {
            let (target, done) = (w.expose(t, remote, &vec![0; total])?, t.counter());
            let bytes = |origin: Endpoint, len| pattern(origin.to_bits() + len as u64, len + 6);
            let mut expected = vec![0; total];
            for &(offset, len) in &slots {
                let source = Source::from(local.holding(t, &bytes(t.endpoint(), len))?);
                let level = [Level::Local, Level::Remote][len % 2];
                t.wait_ready(to, Traffic::Rma)?;
                t.rput(target.at(to, offset), source.range(6, len), level, done.into())?;
                expected[offset..][..len].copy_from_slice(&bytes(from, len)[6..]);
            }
            succeeded(t, done, slots.len() as u64)?;
            t.flush_wait(to)?;
            w.barrier(t)?;
            assert_bytes(&target.region.to_vec()?, &expected, (local, remote, from));
        }
    }
    Ok(())
}

fn get_of_every_size_and_memory<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, (slots, total)) = (Mailbox::open(t, &[])?, slots(t));
    for (local, remote) in Memory::PAIRS {
        let target = w.expose(t, remote, &pattern(w.rank().into(), total))?;
        for (owner, _) in w.routes() {
            for (number, &(offset, len)) in (0..).zip(&slots) {
                let sink = Sink::from(local.zeroed(t, len + 9)?).range(6, len);
                t.wait_ready(owner, Traffic::Rma)?;
                let start = t.rget(target.at(owner, offset), sink, mailbox.notify(number));
                t.forward(start, mailbox.notify(number));
            }
            let theirs = pattern(owner.rank().into(), total);
            for _ in &slots {
                let (number, outcome) = mailbox.completion(t)?;
                let (offset, len) = slots[number as usize];
                let expected = [&[0; 6], &theirs[offset..][..len], &[0; 3]].concat();
                assert_bytes(&outcome?.buffer.unwrap(), &expected, (len, local, remote, owner));
            }
        }
        w.barrier(t)?;
    }
    Ok(())
}

const ORIGIN: usize = 1 << 19;

/// Local layout, remote layout, packed length and target: each layout at each end, short and long.
fn typed_transfers<T>(w: &World<T>) -> Result<Vec<(Layout, Layout, usize, Endpoint)>> {
    let layouts = layouts()?;
    let [(own, _), (next, _)] = w.routes();
    let kinds =
        [(0, 99_001, next), (3, 99_002, next), (1, 301, next), (2, 0, next), (5, 9000, own)];
    let each = (0..layouts.len()).flat_map(|index| kinds.map(|kind| (index, kind)));
    let each = each.map(|(index, (step, len, to))| {
        (layouts[(index + step) % layouts.len()].clone(), layouts[index].clone(), len, to)
    });
    Ok(each.collect())
}

fn typed_put<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let memory = pattern(1, 2 * ORIGIN);
    for (local, remote) in [(Memory::Vec, Memory::Library), (Memory::Library, Memory::Vec)] {
        let shared = local.holding(t, &memory)?.freeze();
        let mut expected = vec![0; 2 * ORIGIN];
        let target = w.expose(t, remote, &expected)?;
        for (near, far, len, to) in typed_transfers(w)? {
            let source = Source::from(shared.clone()).typed(ORIGIN, &near, len).starting_at(5);
            let at = target.at(to, ORIGIN);
            t.block_on(|t, notify| t.rput_typed(at, &far, 13, source, Level::Remote, notify))?;
            w.barrier(t)?;
            let mut packed = vec![0; len];
            near.pack(&memory, ORIGIN, 5, &mut packed)?;
            scatter(&mut expected, ORIGIN, &far, 13, &packed);
            assert_bytes(&target.region.to_vec()?, &expected, (near, far, len, remote));
            w.barrier(t)?;
        }
    }
    Ok(())
}

fn typed_get<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let memory = pattern(1, 2 * ORIGIN);
    for (local, remote) in [(Memory::Vec, Memory::Library), (Memory::Library, Memory::Vec)] {
        let target = w.expose(t, remote, &memory)?;
        let (mut buffer, mut expected) = (local.zeroed(t, 2 * ORIGIN)?, vec![0; 2 * ORIGIN]);
        for (near, far, len, from) in typed_transfers(w)? {
            let sink = Sink::from(buffer).typed(ORIGIN, &near, len).starting_at(5);
            let at = target.at(from, ORIGIN);
            let done = t.block_on(|t, notify| t.rget_typed(at, &far, 13, sink, notify))?;
            buffer = done.buffer.unwrap();
            let mut packed = vec![0; len];
            far.pack(&memory, ORIGIN, 13, &mut packed)?;
            scatter(&mut expected, ORIGIN, &near, 5, &packed);
            assert_bytes(&buffer, &expected, (near, far, len, remote));
        }
        w.barrier(t)?;
    }
    Ok(())
}

fn remote_completion_and_flush_mean_visible<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    for memory in Memory::ALL {
        let target = w.expose(t, memory, &vec![0; LARGE])?;
        let at = target.at(1, 0);
        for (seed, len) in (0..6).zip([8, 8, 5000, 5000, LARGE, LARGE]) {
            let bytes = pattern(seed, len);
            if w.rank() == 0 {
                let level = [Level::Local, Level::Remote][seed as usize % 2];
                t.block_on(|t, notify| t.rput(at, bytes.into(), level, notify))?;
                if level == Level::Local {
                    t.flush_wait(at.endpoint)?;
                }
                // Whatever is still on this side now stays here.
                w.stall();
                w.stall();
            } else {
                w.barrier(t)?;
                assert_bytes(&target.region.to_vec()?[..len], &bytes, (memory, seed));
                w.stall();
            }
        }
    }
    Ok(())
}

fn fence_orders_puts_and_atomics<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = 200_000;
    let every_other = Layout::vector(8, 16)?;
    for memory in Memory::ALL {
        let target = w.expose(t, memory, &[0; LEN])?;
        let at = |offset| target.at(w.next(), offset);
        for round in 0..8u64 {
            // Each step takes a faster road than the one that it must not overtake.
            let mut expected = pattern(round, LEN);
            t.rput(at(0), expected.clone().into(), Level::Local, Notify::None)?;
            t.fence(w.next())?;
            let strided = pattern(round + 100, 4000);
            scatter(&mut expected, 0, &every_other, 0, &strided);
            t.rput_typed(at(0), &every_other, 0, strided.into(), Level::Local, Notify::None)?;
            t.fence(w.next())?;
            for offset in [0, LEN - 8] {
                t.rput_immediate(at(offset), &round.to_le_bytes())?;
                t.fence(w.next())?;
                t.atomic(at(offset), Atomic::new(AtomicOp::Add, 1000u64), Notify::None)?;
                expected[offset..][..8].copy_from_slice(&(round + 1000).to_le_bytes());
            }
            t.fence(w.next())?;
            t.rput(at(4), vec![9; 2000].into(), Level::Local, Notify::None)?;
            expected[4..2004].fill(9);
            t.flush_wait(w.next())?;
            w.barrier(t)?;
            assert_bytes(&target.region.to_vec()?, &expected, (memory, round));
            w.barrier(t)?;
        }
    }
    Ok(())
}

fn a_signal_follows_its_data<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let updates = [AtomicOp::Write, AtomicOp::Add];
    let declared =
        RegionOptions::from(Access::READ_WRITE).declare_atomics(AtomicType::U64, &updates);
    for (index, (data, flag)) in Memory::PAIRS.into_iter().enumerate() {
        let target = w.expose(t, data, &vec![0; LARGE])?;
        let options = if index == 2 { declared } else { Access::READ_WRITE.into() };
        let flags = w.share(t, t.job().expose(flag.zeroed(t, 16)?, options)?)?;
        for (to, _) in w.routes() {
            let first = word_at(&flags.region, 8)? + 1;
            w.barrier(t)?;
            for (round, len) in (first..).zip([0, 8, 3000, 70_000, LARGE, 100]) {
                let word = flags.at(to, 8).region;
                let signal = [Signal::add(word, 8, 1), Signal::set(word, 8, round)][len % 3 % 2];
                let (source, level) =
                    (pattern(round, len), [Level::Local, Level::Remote][index % 2]);
                t.block_on(|t, n| t.put_signal(target.at(to, 0), source.into(), signal, level, n))?;
                assert_eq!(t.wait_until(&flags.region, 8, |value| value >= round)?, round);
                let mut got = vec![0; len];
                target.region.read(0, &mut got)?;
                assert_bytes(&got, &pattern(round, len), (data, flag, to));
                w.barrier(t)?;
            }
        }
        t.flush_all_wait()?;
        w.barrier(t)?;
    }
    Ok(())
}

fn many_small_puts_and_gets<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const COUNT: usize = 3000;
    let (mailbox, bytes) = (Mailbox::open(t, &[])?, pattern(6, COUNT * 5));
    for memory in Memory::ALL {
        let target = w.expose(t, memory, &[0; COUNT * 5])?;
        for (index, piece) in bytes.chunks(5).enumerate() {
            t.retry(|t| t.rput_immediate(target.at(w.next(), index * 5), piece))?;
        }
        t.flush_wait(w.next())?;
        for index in 0..COUNT {
            let notify = mailbox.notify(index as u64);
            t.wait_ready(w.next(), Traffic::Rma)?;
            let start = t.rget(target.at(w.next(), index * 5), vec![0; 5].into(), notify);
            t.forward(start, notify);
        }
        for _ in 0..COUNT {
            let (index, outcome) = mailbox.completion(t)?;
            assert_bytes(&outcome?.buffer.unwrap(), &bytes[index as usize * 5..][..5], index);
        }
        w.barrier(t)?;
    }
    Ok(())
}

fn the_fabric_does_what_it_can<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let driver::FabricInfo { mut limits, passive_target, .. } = *t.job().info();
    if !t.job().placement().is_one_host() {
        // `auto` describes its shared memory, and each of its networks has RMA.
        (limits.mapped, limits.rma) = (false, true);
    }
    let target = w.expose(t, Memory::Library, &vec![0; LARGE])?;
    let at = target.at(w.next(), 0);
    t.block_on(|t, notify| t.attach(at.endpoint, at.region, notify))?;
    w.barrier(t)?;
    if w.rank() == 0 {
        let expected = match (limits.mapped || limits.mapped_keys, limits.rma) {
            (true, _) => Protocol::Mapped,
            (_, true) => Protocol::Native,
            _ => Protocol::Emulated,
        };
        let (before, mut back) = (t.stats().carried_by(expected), vec![0; LARGE]);
        t.put(at, &pattern(7, LARGE))?;
        t.get(at, &mut back)?;
        assert_bytes(&back, &pattern(7, LARGE), expected);
        assert_eq!(t.stats().carried_by(expected) - before, 2, "{:?}", t.stats());
    }
    if passive_target || limits.mapped || limits.mapped_keys {
        w.stall();
    }
    w.barrier(t)
}

fn flush_all_reaches_every_peer<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = 50_000;
    let expected: Vec<_> = (0..w.size()).flat_map(|rank| pattern(rank.into(), LEN)).collect();
    for memory in Memory::ALL {
        let target = w.expose(t, memory, &vec![0; expected.len()])?;
        for to in 0..w.size() {
            let (at, mine) =
                (target.at(to, w.rank() as usize * LEN), pattern(w.rank().into(), LEN));
            t.rput(at, mine.into(), Level::Local, Notify::None)?;
        }
        t.flush_all_wait()?;
        w.barrier(t)?;
        assert_bytes(&target.region.to_vec()?, &expected, memory);
    }
    Ok(())
}
