//! Waiting without spinning, and serving without advancing.

use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::regions::Touch;
use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(an_idle_rank_does_not_spin),
        case!(no_wake_up_is_lost),
        case!(the_descriptor_wakes_an_outside_loop),
        case!(a_progress_thread_serves_a_computing_rank),
    ]
}

/// Asserts that waiting for nothing takes a small share of a core.
pub fn assert_idles(t: &mut impl Transport) {
    // It takes a long spell to tell the promised hundredth from noise.
    let (spell, limit) = if long_tests() { (2000, 0.01) } else { (150, 0.03) };
    // A spell may include the end of earlier work, but a rank that spins does so in all of them.
    let shares = (0..8).map(|_| idle_share(t, Duration::from_millis(spell)));
    let busy: Vec<_> = shares.take_while(|&share| share > limit).collect();
    assert!(busy.len() < 8, "an idle rank used these shares of a core: {busy:.3?}");
}

fn an_idle_rank_does_not_spin<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    w.greet(t)?;
    t.wait_for(|t| (t.stats().sleeps > 0).then_some(()))?;
    assert_idles(t);
    Ok(())
}

/// Bounces a message, after pauses that let the peer reach each stage of falling asleep.
fn bounce<T: Transport>(t: &mut T, w: &World<T>, sleep: fn(&mut T) -> Checked) -> Checked {
    let mailbox = Mailbox::open(t, &[DATA])?;
    for round in 0..120u64 {
        if round % 2 == u64::from(w.rank()) {
            thread::sleep(Duration::from_micros(round * round % 700));
            send_numbered(
                t,
                w.next(),
                round,
                vec![0; round as usize * 900],
                Level::Local,
                Notify::None,
            )?;
            continue;
        }
        while mailbox.peek(t, |recorder| recorder.messages.is_empty()) {
            sleep(t)?;
        }
        let got = mailbox.message(t)?;
        assert_eq!(got.number(), round);
        got.payload(t)?;
    }
    Ok(())
}

fn no_wake_up_is_lost<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    bounce(t, w, |t| {
        let began = Instant::now();
        t.wait(t.timeout());
        assert!(Some(began.elapsed()) < t.timeout(), "slept through a message");
        Ok(())
    })
}

fn the_descriptor_wakes_an_outside_loop<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    bounce(t, w, |t| {
        let (limit, patience) = (t.prepare_sleep(), t.timeout().expect("cases have a timeout"));
        let timeout = Timespec::try_from(limit.unwrap_or(patience))?;
        let descriptor = t.descriptor()?;
        let ready = poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&timeout));
        assert!(ready != Ok(0) || limit.is_some(), "the descriptor slept through a message");
        t.advance();
        Ok(())
    })
}

fn a_progress_thread_serves_a_computing_rank<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = 200_000;
    let mailbox = Mailbox::open(t, &[DATA])?;
    let targets = [w.expose(t, Memory::Library, &[0; LEN])?, w.expose(t, Memory::Vec, &[0; LEN])?];
    t.set_progress_thread(w.rank() == 1)?;
    w.stall();
    if w.rank() == 0 {
        tell(t, 1, 0)?;
        for at in targets.iter().map(|target| target.at(1, 0)) {
            Touch::ALL.into_iter().try_for_each(|touch| touch.apply(t, at, LEN))?;
            let mut back = vec![0; LEN];
            t.put(at, &pattern(9, LEN))?;
            t.get(at, &mut back)?;
            assert_bytes(&back, &pattern(9, LEN), at);
        }
    }
    w.stall();
    if w.rank() == 1 {
        assert!(mailbox.peek(t, |recorder| recorder.messages.is_empty()), "it ran a handler");
        mailbox.expect_numbered(t, 1)?;
        assert_idles(t);
        t.set_progress_thread(false)?;
    }
    w.greet(t)
}
