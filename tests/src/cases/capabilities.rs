//! What a context that asks for less may do, and have done to it.

use super::regions::Touch;
use crate::kit::*;

type Can = Capabilities;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(memory_needs_both_ends),
        case!(messages_need_both_ends),
        case!(refusals_count_as_errors),
    ]
}

fn memory_needs_both_ends<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = 1 << 20;
    assert_eq!(t.capabilities(), Can::all());
    let (none, both) = (Access::empty(), Access::READ_WRITE);
    // What is asked for; whether that gives RMA and atomics; what it may start, and be asked.
    for (index, (asked, kinds, starts, serves)) in [
        (Can::RMA, [true, false], both, both),
        (Can::MESSAGES, [false, false], none, none),
        (Can::ATOMICS | Can::READ | Can::REMOTE_WRITE, [false, true], Access::READ, Access::WRITE),
        (Can::WRITE | Can::REMOTE_READ, [true, true], Access::WRITE, Access::READ),
    ]
    .into_iter()
    .enumerate()
    {
        let mut limited = t.sibling(asked)?;
        limited.set_timeout(t.timeout());
        // Rank 0's limited context starts, and then its full one asks rank 1's limited one.
        for (as_origin, rights) in [(true, starts), (false, serves)] {
            let target = w.expose(t, Memory::ALL[index % 2], &vec![0; 2 * LEN])?;
            let far = Endpoint::new(1, if as_origin { 0 } else { limited.endpoint().context() });
            let active = if as_origin == (w.rank() == 0) { &mut limited } else { &mut *t };
            for touch in Touch::ALL.into_iter().filter(|_| w.rank() == 0) {
                let allowed =
                    kinds[usize::from(touch.is_atomic())] && rights.contains(touch.access());
                for (offset, len) in [(0, LEN), (if touch.is_atomic() { 8 } else { 6 }, 8192)] {
                    if allowed {
                        touch.apply(active, target.at(far, LEN + offset), len)?;
                    } else {
                        touch.assert_fails(
                            active,
                            target.at(far, offset),
                            len,
                            ErrorKind::NotCapable,
                        );
                    }
                }
            }
            w.barrier(active)?;
            assert_bytes(&target.region.to_vec()?[..LEN], &vec![0; LEN], asked);
        }
    }
    Ok(())
}

fn refusals_count_as_errors<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = 8192;
    let mut reader = t.sibling(Can::READ | Can::REMOTE_READ)?;
    reader.set_timeout(t.timeout());
    let target = w.expose(t, Memory::Vec, &pattern(1, LEN + 6))?;
    // First the origin lacks the capability to write, and then the target.
    for as_origin in [true, false] {
        let far = Endpoint::new(1, if as_origin { 0 } else { reader.endpoint().context() });
        let active = if as_origin == (w.rank() == 0) { &mut reader } else { &mut *t };
        if w.rank() == 0 {
            let (counter, at) = (active.counter(), target.at(far, 0));
            let add = Atomic::new(AtomicOp::Add, 1u64);
            let _ = active.rput(at, vec![0; LEN].into(), Level::Local, counter.into());
            let _ = active.atomic(at, add, counter.into());
            let _ = active.atomic(at, add.fetching(), counter.into());
            active.atomic(at, Atomic::read::<u64>(), counter.into())?;
            assert_eq!(counted(active, counter, 4)?, Count { successes: 1, errors: 3 });

            let sink = Sink::from(vec![0; LEN + 6]).range(6, LEN);
            let done = active.block_on(|t, notify| t.rget(target.at(far, 6), sink, notify))?;
            assert_bytes(&done.buffer.unwrap()[6..], &pattern(1, LEN + 6)[6..], "off alignment");
        }
        w.barrier(active)?;
    }
    assert_bytes(&target.region.to_vec()?, &pattern(1, LEN + 6), "the region");
    Ok(())
}

fn messages_need_both_ends<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let mailbox = Mailbox::open(t, &[DATA])?;
    for (asked, sends, receives) in [
        (Can::MESSAGES | Can::SEND, true, false),
        (Can::RECEIVE, false, true),
        (Can::TAGGED | Can::RMA, false, false),
    ] {
        let mut limited = t.sibling(asked)?;
        limited.set_timeout(t.timeout());
        assert_eq!(limited.capabilities(), asked.granted());
        let own = Mailbox::open(&mut limited, &[DATA]);
        assert_eq!(
            own.as_ref().err().map(Error::kind),
            (!receives).then_some(ErrorKind::NotCapable)
        );

        for (as_origin, allowed) in [(true, sends), (false, receives)] {
            let far = Endpoint::new(1, if as_origin { 0 } else { limited.endpoint().context() });
            let active = if as_origin == (w.rank() == 0) { &mut limited } else { &mut *t };
            for len in [8, 1 << 20] {
                if w.rank() == 0 {
                    let counter = active.counter();
                    let (payload, level) = (pattern(8, len).into(), Level::Remote);
                    let _ = active.send(far, DATA, &[], payload, level, counter.into());
                    let expected = Count { successes: allowed.into(), errors: (!allowed).into() };
                    assert_eq!(counted(active, counter, 1)?, expected, "{asked:?}");
                } else if allowed {
                    let inbox = if as_origin { mailbox } else { own.clone()? };
                    assert_bytes(&inbox.message(active)?.payload(active)?, &pattern(8, len), asked);
                }
            }
            if w.rank() == 0 && !allowed {
                let sent = active.send_immediate(far, DATA, &[], &[]);
                assert_fails(sent.and_then(|()| active.flush_wait(far)), ErrorKind::NotCapable);
            }
            w.barrier(active)?;
        }
    }
    mailbox.assert_quiet(t);
    Ok(())
}
