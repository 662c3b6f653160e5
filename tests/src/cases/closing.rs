//! Leaving a job: nothing that was sent is lost, and no order of leaving hangs.

use std::thread;

use super::contexts::siblings;
use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(close_delivers_what_was_sent),
        case!(exit_straight_after_the_last_send).needs(Needs::SURVIVAL),
        case!(close_gives_up_at_its_deadline),
        case!(an_abandoned_payload_arrives_whole_or_fails),
        case!(a_closed_context_fails_its_peers_only),
        case!(in_any_order).ranks(4),
    ]
}

/// Rank 0 of a second job sends, and leaves at once.
fn send_and_leave<T: Transport>(w: &World<T>, leave: impl FnOnce(T) -> Checked) -> Checked {
    const COUNT: u64 = 2000;
    let mut t = w.open()?;
    let target = w.expose(&mut t, Memory::Vec, &[0; 5000])?;
    if w.rank() == 0 {
        (0..COUNT).try_for_each(|number| tell(&mut t, 1, number))?;
        t.rput(target.at(1, 0), pattern(2, 5000).into(), Level::Local, Notify::None)?;
        send_numbered(&mut t, 1, 0, pattern(1, LARGE), Level::Local, Notify::None)?;
        tell(&mut t, 1, 0)?;
        drop(target);
        return leave(t);
    }
    let (t, mailbox) = Mailbox::open(&mut t, &[DATA]).map(|mailbox| (&mut t, mailbox))?;
    mailbox.expect_numbered(t, COUNT)?;
    assert_bytes(&mailbox.message(t)?.payload(t)?, &pattern(1, LARGE), "the last large message");
    let departed = mailbox.departure(t)?;
    assert!(departed.orderly && departed.includes(0.into()), "{departed:?}");
    assert_eq!(mailbox.peek(t, |recorder| recorder.messages.len()), 1);
    assert_bytes(&target.region.to_vec()?, &pattern(2, 5000), "the last put");
    assert_fails(tell(t, 0, 0), ErrorKind::PeerFailed { rank: 0 });
    Ok(())
}

fn close_delivers_what_was_sent<T: Transport>(_: &mut T, w: &World<T>) -> Checked {
    send_and_leave(w, |t| Ok(t.close()?))
}

fn exit_straight_after_the_last_send<T: Transport>(_: &mut T, w: &World<T>) -> Checked {
    send_and_leave(w, |t| {
        drop(t);
        w.die()
    })
}

fn close_gives_up_at_its_deadline<T: Transport>(_: &mut T, w: &World<T>) -> Checked {
    let mut t = w.open()?;
    w.greet(&mut t)?;
    if w.rank() == 0 {
        send_numbered(&mut t, 1, 0, vec![0; LARGE], Level::Remote, Notify::None)?;
        t.set_timeout(Some(Duration::from_millis(30)));
        assert_fails(t.close(), ErrorKind::TimedOut);
        w.stall();
        return Ok(());
    }
    w.stall();
    let mailbox = Mailbox::open(&mut t, &[])?;
    assert!(mailbox.departure(&mut t)?.includes(0.into()));
    Ok(t.close()?)
}

fn an_abandoned_payload_arrives_whole_or_fails<T: Transport>(_: &mut T, w: &World<T>) -> Checked {
    let mut t = w.open()?;
    let mailbox = Mailbox::open(&mut t, &[DATA])?;
    w.greet(&mut t)?;
    if w.rank() == 0 {
        let payload = Memory::Library.holding(&t, &pattern(1, LARGE))?;
        send_numbered(&mut t, 1, 0, payload, Level::Remote, Notify::None)?;
        w.barrier(&mut t)?;
        t.set_timeout(Some(Duration::from_millis(30)));
        assert_fails(t.close(), ErrorKind::TimedOut);
        w.stall();
        return Ok(());
    }
    let arrival = mailbox.message(&mut t)?;
    w.stall();
    w.stall();
    match arrival.payload(&mut t) {
        Ok(payload) => assert_bytes(&payload, &pattern(1, LARGE), "an abandoned payload"),
        Err(error) => assert_eq!(error.kind(), ErrorKind::PeerFailed { rank: 0 }),
    }
    assert!(mailbox.departure(&mut t)?.includes(0.into()));
    Ok(t.close()?)
}

fn a_closed_context_fails_its_peers_only<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, doomed) = (Mailbox::open(t, &[DATA])?, Endpoint::new(1, 1));
    if w.rank() == 1 {
        let mut context = siblings(t, 1)?.remove(0);
        let own = Mailbox::open(&mut context, &[DATA])?;
        own.expect_numbered(&mut context, 1)?;
        tell(&mut context, 0, 0)?;
        context.close()?;
    } else {
        tell(t, doomed, 0)?;
        let departed = mailbox.departure(t)?;
        assert_eq!((departed.context, departed.orderly), (Some(1), true));
        assert_eq!(mailbox.message(t)?.origin, doomed);
        assert_fails(tell(t, doomed, 0), ErrorKind::PeerFailed { rank: 1 });
    }
    w.greet(t)
}

fn in_any_order<T: Transport>(_: &mut T, w: &World<T>) -> Checked {
    for pauses in [[0, 0, 0, 0], [30, 0, 20, 10]] {
        let mut t = w.open()?;
        let mailbox = Mailbox::open(&mut t, &[DATA])?;
        (0..w.size()).try_for_each(|to| tell(&mut t, to, 0))?;
        (0..w.size()).try_for_each(|_| mailbox.expect_numbered(&mut t, 1))?;
        thread::sleep(Duration::from_millis(pauses[w.rank() as usize]));
        t.close()?;
    }
    Ok(())
}
