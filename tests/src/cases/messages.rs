//! Active messages: sizes, order, tokens and layouts.

use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(immediate_of_every_length),
        case!(every_size_and_memory),
        case!(every_length_near_a_full_packet),
        case!(handlers_run_in_send_order),
        case!(kept_until_a_handler_is_set),
        case!(tokens_redeemed_late_or_dropped),
        case!(short_sink_gives_the_true_length),
        case!(layouts_at_both_ends),
        case!(combining_sinks),
        case!(one_shared_buffer_feeds_many_sends),
        case!(bad_sends_are_refused),
        case!(a_batch_shares_packets),
        case!(immediate_leaves_without_advance),
        case!(all_to_all).ranks(4),
    ]
}

fn immediate_of_every_length<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let mailbox = Mailbox::open(t, &[OTHER])?;
    let split = |len: usize| [0, len, len / 3][len % 3];
    for (to, from) in w.routes() {
        for len in 0..=MAX_IMMEDIATE {
            let bytes = pattern(len as u64, len);
            let (header, payload) = bytes.split_at(split(len));
            t.retry(|t| t.send_immediate(to, OTHER, header, payload))?;
        }
        for len in 0..=MAX_IMMEDIATE {
            let got = mailbox.message(t)?;
            assert_eq!((got.origin, got.dispatch, got.header.len()), (from, OTHER, split(len)));
            assert_bytes(&[got.header, got.inline].concat(), &pattern(len as u64, len), len);
        }
        w.barrier(t)?;
    }
    Ok(())
}

/// Sends each length along a route, both ends off alignment, and checks all that comes back.
fn transfer<T: Transport>(
    t: &mut T,
    mailbox: Mailbox,
    (to, from): (Endpoint, Endpoint),
    (source, sink): (Memory, Memory),
    lens: &[usize],
) -> Checked {
    let bytes = |rank: u32, len: usize| pattern((len as u64) << 8 | u64::from(rank), len + 3);
    for window in lens.chunks(8) {
        for &len in window {
            let payload = Source::from(source.holding(t, &bytes(t.rank(), len))?).range(3, len);
            let level = [Level::Local, Level::Remote][len % 2];
            send_numbered(t, to, len as u64, payload, level, mailbox.notify(len as u64))?;
        }
        for &len in window {
            let got = mailbox.message(t)?;
            assert_eq!((got.origin, got.number()), (from, len as u64));
            assert!(got.token.is_none() || len + 8 > MAX_IMMEDIATE, "{len} bytes are not inline");
            let roomy = Sink::from(sink.zeroed(t, len + 16)?).range(5, len + 4);
            let done = got.accept(t, roomy)?;
            assert_eq!(done.value, len as u64);
            let expected = [&[0; 5], &bytes(from.rank(), len)[3..], &[0; 11]].concat();
            assert_bytes(&done.buffer.unwrap(), &expected, (len, source, sink, from));
        }
        for _ in window {
            let (len, outcome) = mailbox.completion(t)?;
            assert_bytes(&outcome?.buffer.unwrap(), &bytes(t.rank(), len as usize), "the source");
        }
    }
    Ok(())
}

fn every_size_and_memory<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, sizes) = (Mailbox::open(t, &[DATA])?, sizes(t));
    for route in w.routes() {
        for memories in Memory::PAIRS {
            transfer(t, mailbox, route, memories, &sizes)?;
        }
        w.barrier(t)?;
    }
    Ok(())
}

fn every_length_near_a_full_packet<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, full) = (Mailbox::open(t, &[DATA])?, t.job().info().limits.max_packet);
    let lens: Vec<_> = (full - 96..=full).collect();
    transfer(t, mailbox, w.routes()[1], (Memory::Vec, Memory::Vec), &lens)
}

fn handlers_run_in_send_order<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const COUNT: u64 = 3000;
    let len = |number: u64| if number % 500 == 7 { LARGE } else { (number * 37 % 3000) as usize };
    let mailbox = Mailbox::open(t, &[DATA, OTHER])?;
    if w.rank() == 0 {
        for number in 0..COUNT {
            if number % 3 == 0 {
                t.retry(|t| t.send_immediate(w.next(), OTHER, &number.to_le_bytes(), &[]))?;
            } else {
                let payload = pattern(number, len(number));
                send_numbered(t, w.next(), number, payload, Level::Local, Notify::None)?;
            }
        }
        return Ok(t.flush_wait(w.next())?);
    }
    for number in 0..COUNT {
        let got = mailbox.message(t)?;
        assert_eq!(got.number(), number);
        let len = if got.dispatch == OTHER { 0 } else { len(number) };
        assert_bytes(&got.payload(t)?, &pattern(number, len), number);
    }
    mailbox.assert_quiet(t);
    Ok(())
}

fn kept_until_a_handler_is_set<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let lens = [0, 100, LARGE, 5000, 1];
    let (mailbox, sent) = (Mailbox::open(t, &[OTHER])?, t.counter());
    for round in 1..=2 {
        for (number, len) in (0..).zip(lens) {
            send_numbered(t, w.next(), number, pattern(number, len), Level::Remote, sent)?;
        }
        t.send_immediate(w.next(), OTHER, b"passes", &[])?;
        assert_eq!(mailbox.message(t)?.header, b"passes");
        assert_eq!(t.count(sent).successes, (round - 1) * 5, "a kept message is not consumed");
        w.barrier(t)?;

        t.set_dispatch(DATA, Some(mailbox.0.id()))?;
        assert_eq!(t.dispatch_handler(DATA), Some(mailbox.0.id()));
        for (number, len) in (0..).zip(lens) {
            let got = mailbox.message(t)?;
            assert_eq!(got.number(), number);
            assert_bytes(&got.payload(t)?, &pattern(number, len), number);
        }
        succeeded(t, sent, round * 5)?;
        t.set_dispatch(DATA, None)?;
        w.barrier(t)?;
    }
    Ok(())
}

fn tokens_redeemed_late_or_dropped<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let mailbox = Mailbox::open(t, &[DATA])?;
    let len = t.job().info().limits.max_packet + 1000;
    // The later rounds would meet whatever a dropped payload had left behind.
    for (source, sink) in Memory::PAIRS {
        let sent = t.counter();
        for number in 0..9 {
            let payload = source.holding(t, &pattern(number, len))?;
            send_numbered(t, w.next(), number, payload, Level::Remote, sent)?;
        }
        let arrivals: Vec<_> = (0..9).map(|_| mailbox.message(t)).collect::<Result<_>>()?;
        assert_eq!(t.count(sent), Count::default());
        w.barrier(t)?;
        for got in arrivals.into_iter().rev().filter(|got| got.number() % 3 != 1) {
            assert_eq!(got.token.as_ref().map(Token::payload_len), Some(len));
            let (number, sink) = (got.number(), sink.zeroed(t, len)?);
            assert_bytes(&got.accept(t, sink)?.buffer.unwrap(), &pattern(number, len), number);
        }
        succeeded(t, sent, 9)?;
    }
    Ok(())
}

fn short_sink_gives_the_true_length<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, sent) = (Mailbox::open(t, &[DATA])?, t.counter());
    for len in [10, LARGE] {
        send_numbered(t, w.next(), 0, pattern(0, len), Level::Remote, sent)?;
        let failed = mailbox.message(t)?.accept(t, vec![0; len - 1]).unwrap_err();
        assert_eq!(failed.error.kind(), ErrorKind::Truncated { len });
        assert_bytes(&failed.buffer.unwrap(), &vec![0; len - 1], "a sink that was too short");
    }
    Ok(succeeded(t, sent, 2)?)
}

fn layouts_at_both_ends<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const ORIGIN: usize = 1 << 19;
    let (mailbox, layouts) = (Mailbox::open(t, &[DATA])?, layouts()?);
    let memory = pattern(1, 2 * ORIGIN);
    for (index, from) in layouts.iter().enumerate() {
        let (source, sink) = Memory::PAIRS[index % 4];
        let shared = source.holding(t, &memory)?.freeze();
        for (step, len) in [(0, 99_001), (3, 99_002), (1, 301)] {
            let to = &layouts[(index + step) % layouts.len()];
            let payload = Source::from(shared.clone()).typed(ORIGIN, from, len).starting_at(5);
            send_numbered(t, w.next(), 0, payload, Level::Local, Notify::None)?;
            let into = Sink::from(sink.zeroed(t, 2 * ORIGIN)?).typed(ORIGIN, to, len);
            let done = mailbox.message(t)?.accept(t, into.starting_at(13))?;

            let (mut packed, mut expected) = (vec![0; len], vec![0; 2 * ORIGIN]);
            from.pack(&memory, ORIGIN, 5, &mut packed)?;
            scatter(&mut expected, ORIGIN, to, 13, &packed);
            assert_bytes(&done.buffer.unwrap(), &expected, (from, to, len));
        }
    }
    Ok(())
}

fn combining_sinks<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    // No packet size is a multiple of this atom.
    const ATOM: usize = 24;
    fn add(into: &mut [u8], from: &[u8]) {
        assert!(into.len() == from.len() && into.len().is_multiple_of(ATOM), "a split atom");
        into.iter_mut().zip(from).for_each(|(sum, byte)| *sum = sum.wrapping_add(*byte));
    }
    let (mailbox, combine) = (Mailbox::open(t, &[DATA])?, Combine::new(ATOM, add)?);
    let target = w.expose(t, Memory::Library, &pattern(2, ATOM * 9000))?;
    for (source, sink) in Memory::PAIRS {
        for len in [ATOM * 3, ATOM * 9000] {
            let mut expected = pattern(1, len);
            add(&mut expected, &pattern(2, len));
            let sums = |t: &T| -> Result<Sink> {
                Ok(Sink::from(sink.holding(t, &pattern(1, len))?).combining(combine.clone()))
            };
            let payload = source.holding(t, &pattern(2, len))?;
            send_numbered(t, w.next(), 0, payload, Level::Local, Notify::None)?;
            let (for_message, for_get) = (sums(t)?, sums(t)?);
            let done = mailbox.message(t)?.accept(t, for_message)?;
            assert_bytes(&done.buffer.unwrap(), &expected, ("message", source, sink));
            let done = t.block_on(|t, notify| t.rget(target.at(w.next(), 0), for_get, notify))?;
            assert_bytes(&done.buffer.unwrap(), &expected, ("get", sink));
        }
    }
    w.barrier(t)
}

fn one_shared_buffer_feeds_many_sends<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, bytes) = (Mailbox::open(t, &[DATA])?, pattern(3, 200_000));
    for memory in Memory::ALL {
        let shared = memory.holding(t, &bytes)?.freeze();
        for number in 0..6 {
            let to = w.routes()[number as usize % 2].0;
            send_numbered(t, to, number, shared.clone(), Level::Local, mailbox.notify(number))?;
        }
        for _ in 0..6 {
            assert_bytes(&mailbox.message(t)?.payload(t)?, &bytes, memory);
        }
        for _ in 0..6 {
            assert!(mailbox.completion(t)?.1?.buffer.is_none(), "a shared buffer became writable");
        }
        assert_bytes(&shared.thaw().expect("no send is left"), &bytes, memory);
        w.barrier(t)?;
    }
    Ok(())
}

fn bad_sends_are_refused<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, long) = (Mailbox::open(t, &[DATA])?, [0; MAX_IMMEDIATE + 1]);
    let error =
        assert_fails(t.send_immediate(w.next(), DATA, &[1], &long[1..]), ErrorKind::TooLarge);
    assert!(error.to_string().contains(&MAX_IMMEDIATE.to_string()), "no limit in: {error}");

    let (strided, nowhere) = (Layout::vector(4, 8)?, Endpoint::from(w.size()));
    let source = || Source::from(vec![9; 64]);
    for (to, header, source, kind) in [
        (w.next(), &long[..], source(), ErrorKind::TooLarge),
        (w.next(), &[], source().range(60, 5), ErrorKind::OutOfBounds),
        (w.next(), &[], source().range(usize::MAX, 2), ErrorKind::OutOfBounds),
        (w.next(), &[], source().typed(0, &strided, 33), ErrorKind::OutOfBounds),
        (nowhere, &[], source(), ErrorKind::PeerFailed { rank: w.size() }),
    ] {
        let sent = t.block_on(|t, notify| t.send(to, DATA, header, source, Level::Remote, notify));
        let failed = sent.unwrap_err();
        assert_eq!(failed.error.kind(), kind, "{failed}");
        assert_eq!(*failed.buffer.unwrap(), [9; 64]);
    }
    tell(t, w.next(), 0)?;
    Ok(mailbox.expect_numbered(t, 1)?)
}

fn a_batch_shares_packets<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let mailbox = Mailbox::open(t, &[DATA])?;
    w.greet(t)?;
    for coalesce in [true, false] {
        t.set_coalescing(coalesce);
        let before = t.stats();
        t.begin_batch();
        (0..20).try_for_each(|number| tell(t, w.next(), number))?;
        t.end_batch();
        mailbox.expect_numbered(t, 20)?;
        w.barrier(t)?;
        let after = t.stats();
        assert_eq!(after.messages_sent - before.messages_sent, 20);
        let packets = after.packets_sent - before.packets_sent;
        assert_eq!(packets < 20, coalesce, "20 messages took {packets} packets");
    }
    Ok(())
}

fn immediate_leaves_without_advance<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let mailbox = Mailbox::open(t, &[DATA])?;
    w.greet(t)?;
    if w.rank() == 0 {
        t.send_immediate(w.next(), DATA, &0u64.to_le_bytes(), &[])?;
        if w.refuses_at_random() {
            t.wait_for(|t| t.push_sends(|_| true).then_some(()))?;
        }
    } else {
        mailbox.expect_numbered(t, 1)?;
    }
    w.stall();
    Ok(())
}

fn all_to_all<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let lens = [0, 700, 9000, 200_000];
    let (mailbox, sent) = (Mailbox::open(t, &[DATA])?, t.counter());
    let bytes = |from: u32, to: u32, len| pattern(u64::from(from << 8 | to), len);
    for (number, len) in (0..).zip(lens) {
        for to in 0..w.size() {
            send_numbered(t, to, number, bytes(w.rank(), to, len), Level::Remote, sent)?;
        }
    }
    let mut next = vec![0; w.size() as usize];
    for _ in 0..lens.len() * next.len() {
        let got = mailbox.message(t)?;
        let (from, number) = (got.origin.rank(), got.number() as usize);
        assert_eq!(number, next[from as usize]);
        next[from as usize] += 1;
        assert_bytes(&got.payload(t)?, &bytes(from, w.rank(), lens[number]), from);
    }
    Ok(succeeded(t, sent, 4 * u64::from(w.size()))?)
}
