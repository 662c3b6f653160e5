//! Several contexts in a rank, on one thread and on many.

use std::thread;

use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(any_to_any),
        case!(eighty_in_a_rank),
        case!(a_send_waits_for_its_context_to_open),
        case!(each_on_a_thread_of_its_own),
        case!(posts_run_in_order_and_wake),
        case!(a_token_belongs_to_its_context),
    ]
}

/// Opens `count` more contexts, which wait as long as `t` does.
pub fn siblings<T: Transport>(t: &T, count: u16) -> Result<Vec<T>> {
    let open = |_| {
        let mut sibling = t.sibling(Capabilities::empty())?;
        sibling.set_timeout(t.timeout());
        Ok(sibling)
    };
    (0..count).map(open).collect()
}

/// Advances `t` and its siblings until `ready`.
fn drive<T: Transport>(t: &mut T, all: &mut [T], mut ready: impl FnMut(&mut T) -> bool) -> Checked {
    let poster = t.poster();
    Ok(t.wait_for(|t| {
        if all.iter_mut().fold(false, |worked, context| context.advance() | worked) {
            poster.wake();
        }
        all.iter_mut().all(&mut ready).then(|| t.advance()).map(drop)
    })?)
}

/// Each of `count` siblings sends a message and an atomic to each of its `targets`, which every
/// context must be among equally often.
fn exchange<T: Transport>(
    t: &mut T,
    w: &World<T>,
    count: u16,
    targets: impl Fn(u16) -> Vec<Endpoint>,
) -> Checked {
    let (mut all, tally) = (siblings(t, count)?, w.expose(t, Memory::Vec, &[0; 8])?);
    let (each, mut states) = (targets(1).len() as u64, Vec::new());
    for (number, context) in (1..).zip(&mut all) {
        let own = context.endpoint();
        assert_eq!(own, Endpoint::new(w.rank(), number));
        let (mailbox, done) = (Mailbox::open(context, &[DATA])?, context.counter());
        for to in targets(number) {
            let route = [own.to_bits(), to.to_bits()];
            send_numbered(
                context,
                to,
                0,
                bytemuck::bytes_of(&route).to_vec(),
                Level::Remote,
                done,
            )?;
            let add = Atomic::new(AtomicOp::Add, 1u64).fetching();
            context.atomic(tally.at(to, 0), add, done.into())?;
        }
        states.push((mailbox, done));
    }
    let state = |context: &T| states[usize::from(context.endpoint().context()) - 1];
    drive(t, &mut all, |context| {
        let count = context.count(state(context).1);
        assert_eq!(count.errors, 0);
        count.successes == 2 * each
    })?;
    let mut meeting = w.arrive();
    drive(t, &mut all, |_| meeting.is_complete())?;
    for context in &mut all {
        let arrivals = state(context).0.peek(context, |r| std::mem::take(&mut r.messages));
        assert_eq!(arrivals.len() as u64, each);
        for got in arrivals {
            let route = [got.origin.to_bits(), context.endpoint().to_bits()];
            assert_eq!(got.inline, bytemuck::bytes_of(&route));
        }
    }
    assert_eq!(word_at(&tally.region, 0)?, each * u64::from(count));
    Ok(())
}

fn any_to_any<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let everyone = (0..w.size()).flat_map(|rank| (1..=3).map(move |c| Endpoint::new(rank, c)));
    exchange(t, w, 3, |_| everyone.clone().collect())
}

fn eighty_in_a_rank<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    exchange(t, w, 79, |own| vec![Endpoint::new(w.next().rank(), own * 2 % 79 + 1)])
}

fn a_send_waits_for_its_context_to_open<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (late, sent) = (Endpoint::new(w.next().rank(), 1), t.counter());
    tell(t, late, 0)?;
    send_numbered(t, late, 1, vec![0; 100], Level::Remote, sent)?;
    linger(t);
    assert_eq!(t.count(sent), Count::default());
    w.barrier(t)?;
    let mut opened = siblings(t, 1)?;
    let (mailbox, mut meeting) = (Mailbox::open(&mut opened[0], &[DATA])?, None);
    t.wait_for(|t| {
        opened[0].advance();
        let done = t.count(sent).successes == 1;
        (done && meeting.get_or_insert_with(|| w.arrive()).is_complete()).then_some(())
    })?;
    Ok(mailbox.expect_numbered(&mut opened[0], 2)?)
}

fn each_on_a_thread_of_its_own<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const ROUNDS: u64 = 20;
    let (tally, next) = (w.expose(t, Memory::Library, &[0; 8])?, w.next().rank());
    let word = tally.at(next, 0).region;
    let work = |mut context: T| -> Checked<T> {
        let t = &mut context;
        let (mailbox, to) =
            (Mailbox::open(t, &[DATA])?, Endpoint::new(next, t.endpoint().context()));
        let done = t.counter();
        for round in 0..ROUNDS {
            let bytes = pattern(round + u64::from(to.context()), round as usize * 9001);
            t.fetch_add(word.at(to, 0), 1u64)?;
            let payload = Memory::ALL[round as usize % 2].holding(t, &bytes)?;
            send_numbered(t, to, round, payload, Level::Remote, done)?;
            assert_bytes(&mailbox.message(t)?.payload(t)?, &bytes, round);
        }
        succeeded(t, done, ROUNDS)?;
        // The peer may still wait for an acknowledgement, which this brings along.
        tell(t, to, 0)?;
        mailbox.expect_numbered(t, 1)?;
        Ok(context)
    };
    let contexts = siblings(t, 3)?;
    let mut all = thread::scope(|scope| {
        let threads: Vec<_> = contexts.into_iter().map(|c| scope.spawn(|| work(c))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Checked<Vec<_>>>()
    })?;
    let mut meeting = w.arrive();
    drive(t, &mut all, |_| meeting.is_complete())?;
    assert_eq!(word_at(&tally.region, 0)?, 3 * ROUNDS);
    Ok(())
}

fn posts_run_in_order_and_wake<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const COUNT: u64 = 200;
    let (mailbox, poster, to) = (Mailbox::open(t, &[DATA])?, t.poster(), w.next());
    let other = thread::spawn(move || {
        for number in 0..COUNT {
            thread::sleep(Duration::from_millis(if number % 100 == 0 { 10 } else { 0 }));
            let send = move |ops: &mut dyn Ops| {
                ops.send_immediate(to, DATA, &number.to_le_bytes(), &[]).unwrap();
            };
            poster.post(send).unwrap();
        }
    });
    // Unlike the other waits, this one sleeps until it is woken.
    while mailbox.peek(t, |recorder| recorder.messages.len() as u64) < COUNT {
        assert!(t.wait(t.timeout()), "a post woke no one");
    }
    other.join().unwrap();
    mailbox.expect_numbered(t, COUNT)?;

    let closed = siblings(t, 1)?.remove(0);
    let poster = closed.poster();
    closed.close()?;
    assert_fails(poster.post(|_| unreachable!()), ErrorKind::Cancelled);
    Ok(())
}

fn a_token_belongs_to_its_context<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, sent, mut other) = (Mailbox::open(t, &[DATA])?, t.counter(), siblings(t, 1)?);
    send_numbered(t, w.next(), 0, vec![1; LARGE], Level::Remote, sent)?;
    assert_fails(mailbox.message(t)?.accept(&mut other[0], vec![0; LARGE]), ErrorKind::Invalid);
    // The other context has a handler in the same place.
    Mailbox::open(&mut other[0], &[])?;
    assert!(other[0].with(mailbox.0, |_, _| ()).is_err());
    Ok(succeeded(t, sent, 1)?)
}
