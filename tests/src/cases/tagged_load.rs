//! Tagged messages in great numbers, without capabilities, and from peers that have gone.

use super::tagged::{launch, number, post, send_number};
use crate::kit::*;

const MANY: u64 = 100_000;

/// The most memory that one sender's flood may take at its receiver, as docs/guarantees.md says.
const FLOOD_BOUND: usize = 64 << 20;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(a_hundred_thousand_posted),
        case!(a_hundred_thousand_waiting),
        case!(a_flood_ends_in_busy),
        case!(both_ends_need_the_capability),
        case!(a_dead_source_fails_its_receives).ranks(3).needs(Needs::SURVIVAL),
        case!(the_steady_state_allocates_nothing),
    ]
}

/// Every number below `MANY` once, far from its neighbours, in a tag's highest bits.
fn scrambled(index: u64) -> u64 {
    (index * 7919 % MANY) << 44
}

fn a_hundred_thousand_posted<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    if w.rank() == 0 {
        w.barrier(t)?;
        return Ok((0..MANY)
            .map(scrambled)
            .try_for_each(|tag| send_number(t, w.next(), tag, !tag))?);
    }
    let each = |index| post(t, Pattern::new(0u32, index << 44), vec![0; 8]);
    let receives: Vec<_> = (0..MANY).map(each).collect();
    w.barrier(t)?;
    for (index, receive) in (0..).zip(receives) {
        assert_eq!(number(&t.wait_ticket(receive)?), !(index << 44));
    }
    Ok(())
}

fn a_hundred_thousand_waiting<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let before = resident_bytes();
    if w.rank() == 0 {
        return Ok((0..=MANY).try_for_each(|index| send_number(t, w.next(), index << 44, index))?);
    }
    t.receive_tagged_wait(Pattern::new(0u32, MANY << 44), vec![0; 8])?;
    // Small messages cost the most for their budget, of which these take 86%.
    let grown = resident_bytes().saturating_sub(before);
    assert!(grown < FLOOD_BOUND * 86 / 100, "they took {grown} bytes");
    for tag in (0..MANY).map(scrambled) {
        assert_eq!(number(&t.receive_tagged_wait(Pattern::new(0u32, tag), vec![0; 8])?), tag >> 44);
    }
    assert_eq!(t.probe(Pattern::ANY)?, None);
    Ok(())
}

fn a_flood_ends_in_busy<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = MAX_TAGGED_IMMEDIATE;
    let (target, before) = (w.expose(t, Memory::Vec, &[0; 8])?, resident_bytes());
    let mut sent = 0;
    if w.rank() == 0 {
        sent = until_busy(t, |t, tag| t.send_tagged_immediate(w.next(), tag, &[tag as u8; LEN]))?;
    }
    // Nothing else is held up.
    w.greet(t)?;
    t.fetch_add(target.at(w.next(), 0), 1u64)?;
    collective::Team::world(t)?.barrier(t)?;
    let grown = resident_bytes().saturating_sub(before);
    assert!(grown < FLOOD_BOUND, "the flood took {grown} bytes");

    let sent = w.broadcast(t, 0, sent)?;
    if w.rank() == 0 {
        t.send_tagged_wait(w.next(), sent, vec![sent as u8; LEN], Level::Remote)?;
        return Ok(());
    }
    for tag in 0..=sent {
        let done = t.receive_tagged_wait(Pattern::ANY, vec![0; LEN])?;
        assert_eq!((done.tag, done.received()), (tag, &[tag as u8; LEN][..]));
    }
    Ok(())
}

fn both_ends_need_the_capability<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    for (asked, sends, receives) in [
        (Capabilities::TAGGED | Capabilities::SEND, true, false),
        (Capabilities::TAGGED | Capabilities::RECEIVE, false, true),
        (Capabilities::MESSAGES, false, false),
    ] {
        let mut limited = t.sibling(asked)?;
        limited.set_timeout(t.timeout());
        let refusal = |allowed: bool| (!allowed).then_some(ErrorKind::NotCapable);
        let kind = |outcome: Outcome| outcome.err().map(|failed| failed.error.kind());
        let far = Endpoint::new(1, limited.endpoint().context());
        if w.rank() == 0 {
            let sent = limited.send_tagged_wait(w.next(), 1, vec![1], Level::Remote);
            assert_eq!(kind(sent), refusal(sends), "{asked:?}");
            let sent = t.send_tagged_wait(far, 2, vec![2], Level::Remote);
            assert_eq!(kind(sent), refusal(receives), "{asked:?}");
        } else {
            if sends {
                assert_eq!(t.receive_tagged_wait(Pattern::ANY, vec![0])?.received(), [1]);
            }
            assert_eq!(limited.probe(Pattern::ANY).err().map(|e| e.kind()), refusal(receives));
            assert_eq!(kind(limited.receive_tagged_wait(Pattern::ANY, vec![0])), refusal(receives));
        }
        t.set_progress_thread(true)?;
        w.barrier(&mut limited)?;
        t.set_progress_thread(false)?;
    }
    Ok(())
}

fn a_dead_source_fails_its_receives<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const VICTIM: u32 = 2;
    const DEAD: ErrorKind = ErrorKind::PeerFailed { rank: VICTIM };
    if w.rank() == VICTIM {
        // Rank 1 hears nothing from it, so that only its receive makes it watch.
        send_number(t, 0.into(), 1, 11)?;
        launch(t, 0.into(), 2, vec![0; 16 * LARGE], Level::Local)?;
        w.barrier(t)?;
        w.die();
    }
    let [named, open] = [Pattern::new(VICTIM, 3), Pattern::any_source(3)];
    let [named, open] = [named, open].map(|wanted| post(t, wanted, vec![5; 8]));
    let mut unmatched = None;
    if w.rank() == 0 {
        t.probe_wait(Pattern::new(VICTIM, 2))?;
        unmatched = Some(launch(t, VICTIM.into(), 4, vec![0; 8], Level::Remote)?);
    }
    w.barrier(t)?;
    let failed = t.wait_ticket(named).unwrap_err();
    assert_eq!((failed.error.kind(), failed.buffer.as_deref()), (DEAD, Some(&[5; 8][..])));
    if let Some(unmatched) = unmatched {
        assert_fails(t.wait_ticket(unmatched), DEAD);
        assert_eq!(number(&t.receive_tagged_wait(Pattern::new(VICTIM, 1), vec![0; 8])?), 11);
        assert_fails(t.receive_tagged_wait(Pattern::any_source(2), vec![0; 16 * LARGE]), DEAD);
    }
    assert_fails(t.receive_tagged_wait(Pattern::new(VICTIM, 1), vec![0; 8]), DEAD);
    assert_fails(t.probe_wait(Pattern::new(VICTIM, 1)), DEAD);
    send_number(t, (1 - w.rank()).into(), 3, 33)?;
    assert_eq!(number(&t.wait_ticket(open)?), 33);
    Ok(())
}

fn the_steady_state_allocates_nothing<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = 75_000;
    for memory in Memory::ALL {
        let payload = memory.zeroed(t, LEN)?.freeze();
        let mut sinks = vec![memory.zeroed(t, LEN)?, memory.zeroed(t, LEN)?];
        assert_stops_allocating(t, w, memory, |t| {
            for len in [8, 800, LEN] {
                // One receive comes before its message, and one after.
                let early = post(t, Pattern::new(w.previous(), 2), sinks.remove(0));
                let sends = [1, 2].map(|tag| {
                    let source = Source::from(payload.clone()).range(0, len);
                    launch(t, w.next(), tag, source, Level::Remote)
                });
                sinks.extend(poll_for(t, |t| t.take(early))?.buffer);
                let late = post(t, Pattern::any_source(1), sinks.remove(0));
                sinks.extend(poll_for(t, |t| t.take(late))?.buffer);
                for send in sends {
                    let send = send?;
                    poll_for(t, |t| t.take(send))?;
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}
