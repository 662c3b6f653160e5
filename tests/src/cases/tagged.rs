//! Which tagged message goes to which receive, and what it brings.

use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(every_size_whichever_comes_first),
        case!(masks_and_sources_choose).ranks(4),
        case!(no_message_overtakes),
        case!(a_synchronous_send_waits_for_its_receive),
        case!(probe_leaves_the_message),
        case!(cancel_gives_the_buffer_back),
        case!(a_timeout_withdraws_the_receive),
        case!(a_sink_that_combines_or_overlaps_loses_nothing),
        case!(too_long_gives_the_true_length),
        case!(layouts_at_both_ends),
        case!(bad_receives_are_refused),
    ]
}

/// Posts a receive whose outcome goes to a ticket even if it is known at once.
pub fn post(t: &mut impl Transport, wanted: Pattern, sink: impl Into<Sink>) -> Ticket {
    let ticket = t.ticket();
    let start = t.receive_tagged(wanted, sink.into(), ticket.into());
    t.forward(start, ticket.into());
    ticket
}

/// Starts a send likewise, as soon as it is not busy.
pub fn launch(
    t: &mut impl Transport,
    to: Endpoint,
    tag: u64,
    payload: impl Into<Source>,
    level: Level,
) -> Result<Ticket> {
    t.wait_ready(to, Traffic::TAGGED)?;
    let ticket = t.ticket();
    let start = t.send_tagged(to, tag, payload.into(), level, ticket.into());
    t.forward(start, ticket.into());
    Ok(ticket)
}

/// Sends `number` as the payload of an immediate message.
pub fn send_number(t: &mut impl Transport, to: Endpoint, tag: u64, number: u64) -> Result<()> {
    t.retry(|t| t.send_tagged_immediate(to, tag, &number.to_le_bytes()))
}

/// The number at the start of what was received.
pub fn number(done: &Done) -> u64 {
    u64::from_le_bytes(*done.received().first_chunk().expect("the message has 8 bytes"))
}

fn every_size_whichever_comes_first<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    for (to, from) in w.routes() {
        for (round, (near, far)) in Memory::PAIRS.into_iter().enumerate() {
            let (sizes, posts_first) = (sizes(t), (round % 2 == 0) == (to.rank() == w.rank()));
            let tag = |len: usize| u64::MAX - len as u64;
            let post_all = |t: &mut T| -> Result<Vec<_>> {
                let each = |&len| {
                    let sink = far.zeroed(t, len + 1)?;
                    Ok(post(t, Pattern::new(from, tag(len)), sink))
                };
                sizes.iter().rev().map(each).collect()
            };
            let mut receives = if posts_first { post_all(t)? } else { Vec::new() };
            w.barrier(t)?;
            let mut sends = Vec::new();
            for &len in &sizes {
                let payload = near.holding(t, &pattern(tag(len), len))?;
                sends.push(launch(t, to, tag(len), payload, Level::Local)?);
            }
            if !posts_first {
                t.probe_wait(Pattern::new(from, tag(sizes[sizes.len() - 1])))?;
                receives = post_all(t)?;
            }
            for ((&len, receive), send) in sizes.iter().rev().zip(receives).zip(sends.iter().rev())
            {
                let done = t.wait_ticket(receive)?;
                assert_eq!((done.source, done.tag), (from, tag(len)));
                assert_bytes(done.received(), &pattern(tag(len), len), (near, far));
                assert_eq!(done.buffer.unwrap()[len], 0, "it wrote past the message");
                assert_eq!(t.wait_ticket(*send)?.buffer.map(|buffer| buffer.len()), Some(len));
            }
        }
    }
    Ok(())
}

fn masks_and_sources_choose<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const HIGH: u64 = 0xAB << 56;
    const SENT: [u64; 3] = [HIGH | 1, 2, HIGH | 3];
    // In the order of the receives: the pattern, and the source and tag that it must get.
    let choices = [
        (Pattern::new(3u32, 2), (3, 2)),
        (Pattern::new(2u32, HIGH).ignoring(0xFF), (2, HIGH | 1)),
        (Pattern::any_source(2), (1, 2)),
        (Pattern::any_source(3).ignoring(0xFF << 56), (1, HIGH | 3)),
        (Pattern::ANY, (1, HIGH | 1)),
        (Pattern::new(3u32, 7).ignoring(u64::MAX), (3, HIGH | 1)),
        (Pattern::ANY, (2, 2)),
        (Pattern::any_source(HIGH | 3), (2, HIGH | 3)),
        (Pattern::ANY, (3, HIGH | 3)),
    ];
    t.on_message(DATA, |_, _| {})?;
    for posts_first in [true, false] {
        let post_all = |t: &mut T| choices.map(|(wanted, _)| post(t, wanted, vec![0; 8]));
        let early = (posts_first && w.rank() == 0).then(|| post_all(t));
        for sender in 1..4 {
            w.barrier(t)?;
            if w.rank() == sender {
                SENT.into_iter().try_for_each(|tag| send_number(t, 0.into(), tag, !tag))?;
                // Behind them, so that the next rank's turn comes after they have arrived.
                t.send_wait(0.into(), DATA, &[], Vec::new(), Level::Remote)?;
            }
        }
        w.barrier(t)?;
        if w.rank() == 0 {
            let receives = early.unwrap_or_else(|| post_all(t));
            for (receive, (wanted, expected)) in receives.into_iter().zip(choices) {
                let done = t.wait_ticket(receive)?;
                assert_eq!((done.source.rank(), done.tag), expected, "{wanted:?}");
                assert_eq!(number(&done), !done.tag);
            }
            assert_eq!(t.probe(Pattern::ANY)?, None);
        }
    }
    Ok(())
}

fn no_message_overtakes<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LENS: [usize; 5] = [LARGE, 8, 20_000, 300, 100_000];
    let (from, mut sends, mut receives) = (w.previous(), Vec::new(), Vec::new());
    let wanted = [Pattern::new(from, 5), Pattern::ANY, Pattern::any_source(5)];
    let post_some = |t: &mut T, receives: &mut Vec<_>| {
        receives.extend((0..10).map(|index| post(t, wanted[index % 3], vec![0; LARGE])));
    };
    post_some(t, &mut receives);
    for index in 0..20 {
        let payload = Memory::ALL[index % 2].holding(t, &pattern(index as u64, LENS[index % 5]))?;
        sends.push(launch(t, w.next(), 5, payload, Level::Local)?);
    }
    w.barrier(t)?;
    post_some(t, &mut receives);
    for (index, receive) in receives.into_iter().enumerate() {
        let expected = pattern(index as u64, LENS[index % 5]);
        assert_bytes(t.wait_ticket(receive)?.received(), &expected, index);
    }
    sends.into_iter().try_for_each(|send| t.wait_ticket(send).map(drop))?;
    Ok(())
}

fn a_synchronous_send_waits_for_its_receive<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    for (to, from) in w.routes() {
        for (len, memory) in [0, 8, 20_000, LARGE].into_iter().zip(Memory::ALL.into_iter().cycle())
        {
            let payload = memory.holding(t, &pattern(1, len))?;
            let send = launch(t, to, 1, payload, Level::Remote)?;
            assert_eq!(t.probe_wait(Pattern::ANY)?.len, len);
            linger(t);
            assert!(t.take(send).is_none(), "{len} bytes were complete with no receive");
            w.barrier(t)?;
            let done = t.receive_tagged_wait(Pattern::new(from, 1), vec![0; len])?;
            assert_bytes(done.received(), &pattern(1, len), len);
            t.wait_ticket(send)?;
        }
    }
    Ok(())
}

fn probe_leaves_the_message<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    assert_eq!(t.probe(Pattern::ANY)?, None);
    w.barrier(t)?;
    let send = launch(t, w.next(), 1, pattern(1, LARGE), Level::Local)?;
    send_number(t, w.next(), 2, 22)?;
    let [first, second] =
        [(1, LARGE), (2, 8)].map(|(tag, len)| Envelope { source: w.previous(), tag, len });
    assert_eq!(t.probe_wait(Pattern::any_source(2))?, second);
    assert_eq!(t.probe(Pattern::any_source(3))?, None);
    assert_eq!(t.probe(Pattern::new(w.rank(), 1))?, None);
    for envelope in [first, second] {
        assert_eq!([t.probe(Pattern::ANY)?, t.probe(Pattern::ANY)?], [Some(envelope); 2]);
        let done = t.receive_tagged_wait(Pattern::ANY, vec![0; envelope.len])?;
        assert_eq!((done.tag, done.received().len()), (envelope.tag, envelope.len));
    }
    assert_eq!(t.probe(Pattern::ANY)?, None);
    t.wait_ticket(send)?;
    Ok(())
}

fn cancel_gives_the_buffer_back<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let wanted = Pattern::new(w.previous(), 1);
    let [first, second, third] = [1, 2, 3].map(|fill| post(t, wanted, vec![fill; 8]));
    assert!(!t.cancel_receive(Pattern::ANY, second.into()), "it was posted with another pattern");
    assert!(t.cancel_receive(wanted, second.into()));
    assert!(!t.cancel_receive(wanted, second.into()));
    let failed = t.wait_ticket(second).unwrap_err();
    assert_eq!(failed.error.kind(), ErrorKind::Cancelled);
    assert_eq!(failed.buffer.as_deref(), Some(&[2; 8][..]));
    w.barrier(t)?;
    (0..2).try_for_each(|index| send_number(t, w.next(), 1, index))?;
    assert_eq!(number(&t.wait_ticket(third)?), 1);
    assert!(!t.cancel_receive(wanted, first.into()), "a message has matched it");
    assert_eq!(number(&t.wait_ticket(first)?), 0);
    Ok(())
}

fn a_timeout_withdraws_the_receive<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let patience = t.timeout();
    t.set_timeout(Some(Duration::from_millis(1)));
    let failed = t.receive_tagged_wait(Pattern::ANY, vec![9; 8]).unwrap_err();
    assert_eq!(failed.error.kind(), ErrorKind::TimedOut);
    assert_eq!(failed.buffer.as_deref(), Some(&[9; 8][..]));
    t.set_timeout(patience);
    w.barrier(t)?;
    let send = launch(t, w.next(), 1, pattern(1, 4 * LARGE), Level::Local)?;
    // So short that it also passes while the payload is on its way.
    t.set_timeout(Some(Duration::ZERO));
    let done = loop {
        match t.receive_tagged_wait(Pattern::ANY, vec![0; 4 * LARGE]) {
            Ok(done) => break done,
            failed => drop(assert_fails(failed, ErrorKind::TimedOut)),
        }
        linger(t);
    };
    t.set_timeout(patience);
    assert_bytes(done.received(), &pattern(1, 4 * LARGE), "after timeouts");
    t.wait_ticket(send)?;
    Ok(())
}

fn a_sink_that_combines_or_overlaps_loses_nothing<T: Transport>(
    t: &mut T,
    w: &World<T>,
) -> Checked {
    let (patience, len) = (t.timeout(), 4 << 20);
    let xor = transport::Combine::new(1, |into, from| {
        into.iter_mut().zip(from).for_each(|(a, b)| *a ^= b)
    })?;
    let pile = transport::Layout::vector(8, 0)?;
    let sent = pattern(1, len);
    for combines in [true, false] {
        let sink = || match combines {
            true => transport::Sink::from(vec![0xFF; len]).combining(xor.clone()),
            false => transport::Sink::from(vec![0; 8]).typed(0, &pile, len),
        };
        let sends = [(); 2].map(|()| launch(t, w.next(), 1, sent.clone(), Level::Local));
        t.probe_wait(Pattern::ANY)?;
        t.set_timeout(Some(Duration::ZERO));
        // It matches, and is withdrawn while its payload is on its way, unless that is here already.
        let hasty = t.receive_tagged_wait(Pattern::ANY, sink());
        t.set_timeout(patience);
        let done = match hasty {
            Ok(done) => t.receive_tagged_wait(Pattern::ANY, vec![0; len]).map(|_| done)?,
            Err(_) => {
                let again = t.receive_tagged_wait(Pattern::ANY, vec![0; len])?;
                assert_bytes(again.received(), &sent, "after a withdrawal");
                t.receive_tagged_wait(Pattern::ANY, sink())?
            }
        };
        let inverted: Vec<u8> = sent.iter().map(|byte| !byte).collect();
        assert_bytes(
            done.received(),
            if combines { &inverted } else { &sent[len - 8..] },
            combines,
        );
        for send in sends {
            t.wait_ticket(send?)?;
        }
        w.barrier(t)?;
    }
    Ok(())
}

fn too_long_gives_the_true_length<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    for (posts_first, memory) in [true, false].into_iter().zip(Memory::ALL) {
        for len in [1, 300, 20_000, LARGE] {
            let short = || vec![7; len - 1];
            let early = posts_first.then(|| post(t, Pattern::any_source(1), short()));
            w.barrier(t)?;
            let payload = memory.holding(t, &pattern(1, len))?;
            let send = launch(t, w.next(), 1, payload, Level::Remote)?;
            send_number(t, w.next(), 2, 22)?;
            assert_eq!(number(&t.receive_tagged_wait(Pattern::any_source(2), vec![0; 8])?), 22);
            let receive = early.unwrap_or_else(|| post(t, Pattern::ANY, short()));
            let failed = t.wait_ticket(receive).unwrap_err();
            assert_eq!(failed.error.kind(), ErrorKind::Truncated { len });
            assert!(failed.error.to_string().contains("tag 0x1 from rank"), "{failed}");
            assert_bytes(&failed.buffer.unwrap(), &short(), len);
            t.wait_ticket(send)?;
        }
    }
    Ok(())
}

fn layouts_at_both_ends<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const ROOM: usize = 1 << 20;
    let (layouts, memory) = (layouts()?, pattern(1, ROOM));
    for (index, near) in layouts.iter().enumerate() {
        let far = &layouts[(index + 3) % layouts.len()];
        let (len, kind) = ([100, 100_000][index / 2 % 2], Memory::ALL[index % 2]);
        let source = Source::from(kind.holding(t, &memory)?).typed(ROOM / 2, near, len);
        let send = launch(t, w.next(), 1, source, Level::Local)?;
        let sink = Sink::from(kind.zeroed(t, ROOM)?).typed(ROOM / 2, far, 100_000);
        let done = t.receive_tagged_wait(Pattern::ANY, sink)?;
        let (mut packed, mut expected) = (vec![0; len], vec![0; ROOM]);
        near.pack(&memory, ROOM / 2, 0, &mut packed)?;
        scatter(&mut expected, ROOM / 2, far, 0, &packed);
        assert_eq!(done.value, len as u64);
        assert_bytes(&done.buffer.unwrap(), &expected, index);
        t.wait_ticket(send)?;
    }
    Ok(())
}

fn bad_receives_are_refused<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    send_number(t, w.next(), 1, 11)?;
    t.probe_wait(Pattern::ANY)?;
    for (wanted, len, kind) in [
        (Pattern::ANY, 9, ErrorKind::OutOfBounds),
        (Pattern::new(99u32, 1), 8, ErrorKind::PeerFailed { rank: 99 }),
    ] {
        let sink = Sink::from(vec![5; 8]).range(0, len);
        let failed = t.receive_tagged(wanted, sink, Notify::None).unwrap_err();
        assert_eq!((failed.error.kind(), failed.buffer.as_deref()), (kind, Some(&[5; 8][..])));
    }
    let longest = [0; MAX_TAGGED_IMMEDIATE + 1];
    assert_fails(t.send_tagged_immediate(w.next(), 2, &longest), ErrorKind::TooLarge);
    t.send_tagged_immediate(w.next(), 2, &longest[1..])?;
    assert_eq!(number(&t.receive_tagged_wait(Pattern::ANY, vec![0; 8])?), 11);
    let done = t.receive_tagged_wait(Pattern::ANY, longest.to_vec())?;
    assert_eq!(done.received().len(), MAX_TAGGED_IMMEDIATE);
    Ok(())
}
