//! Credits, replies, and when and where operations complete.

use crate::kit::*;

/// The bytes of a peer's messages that may wait unconsumed, and what each costs beyond its own.
const BUDGET: u64 = 2 << 20;
const OVERHEAD: u64 = 128;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(a_flood_ends_in_busy_and_holds_up_nothing),
        case!(each_kind_of_message_has_its_own_budget),
        case!(held_messages_keep_their_credit),
        case!(replies_are_small_and_final),
        case!(remote_completion_waits_for_the_consumer),
        case!(each_operation_completes_once),
        case!(handlers_start_operations),
        case!(a_route_changes_in_the_middle_of_a_packet),
        case!(a_wait_with_a_deadline_returns),
    ]
}

/// Answers each message to `request` with its own header and payload, sent to `answer`.
pub fn echo(t: &mut impl Ops, request: Dispatch, answer: Dispatch) -> Result<HandlerId> {
    t.on_message(request, move |ops, message| {
        let payload = message.body.inline().expect("a small request");
        ops.reply(message.receipt, answer, message.header, payload).expect("a reply is never busy");
    })
}

fn a_flood_ends_in_busy_and_holds_up_nothing<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const ASK: Dispatch = Dispatch::new(2);
    let (mailbox, target) = (Mailbox::open(t, &[OTHER])?, w.expose(t, Memory::Vec, &[0; 16])?);
    let mut sent = 0;
    if w.rank() == 0 {
        echo(t, ASK, OTHER)?;
        sent = send_until_busy(t, 1, 800)?;
        let cost = OVERHEAD + 808;
        assert!((BUDGET / 2..=BUDGET + cost).contains(&(sent * cost)), "{sent} were taken");
        let counter = t.counter();
        let refused = t.send(w.next(), DATA, &[], vec![1; 9].into(), Level::Local, counter.into());
        let refused = refused.unwrap_err();
        assert!(refused.error.is_busy() && *refused.buffer.unwrap() == [1; 9]);
        assert_eq!(t.count(counter), Count::default());
        assert!(t.stats().busy > 0);
        let ready = t.when_ready(w.next(), Traffic::Messages(DATA), mailbox.notify(0))?;
        assert!(matches!(ready, Started::Pending));

        t.put(target.at(w.next(), 0), &[5; 8])?;
        assert_eq!(t.fetch_add(target.at(w.next(), 8), 1u64)?, 0);
        mailbox.assert_quiet(t);
    }
    let sent = w.broadcast(t, 0, sent)?;
    if w.rank() == 1 {
        t.send_immediate(w.next(), ASK, b"through", &[])?;
        assert_eq!(mailbox.message(t)?.header, b"through");
        t.set_dispatch(DATA, Some(mailbox.0.id()))?;
        mailbox.expect_numbered(t, sent + 1)?;
    } else {
        mailbox.completion(t)?.1?;
        t.send_immediate(w.next(), DATA, &sent.to_le_bytes(), &[])?;
    }
    Ok(())
}

fn a_route_changes_in_the_middle_of_a_packet<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, counter) = (Mailbox::open(t, &[])?, t.counter());
    w.greet(t)?;
    t.on_message(DATA, move |ops, message| {
        ops.complete(counter.into(), Ok(Done::default()));
        if message.header == 2u64.to_le_bytes() {
            ops.set_dispatch(DATA, Some(mailbox.0.id())).unwrap();
        }
    })?;
    w.barrier(t)?;
    t.begin_batch();
    (0..10).try_for_each(|number| tell(t, w.next(), number))?;
    t.end_batch();
    for number in 3..10 {
        assert_eq!(mailbox.message(t)?.number(), number);
    }
    assert_eq!(t.count(counter).successes, 3);
    Ok(())
}

fn each_kind_of_message_has_its_own_budget<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (team, to) = (collective::Team::world(t)?, w.next());
    let untagged = send_until_busy(t, to, 800)?;
    let tagged = until_busy(t, |t, tag| t.send_tagged_immediate(to, tag, &[7; 880]))?;
    assert!(tagged * (OVERHEAD + 888) >= 8 * BUDGET, "only {tagged} tagged messages were taken");
    team.barrier(t)?;
    let [untagged, tagged] = w.gather(t, [untagged, tagged])?[w.previous().rank() as usize];
    for tag in 0..tagged {
        assert_eq!(t.receive_tagged_wait(Pattern::ANY, vec![0; 880])?.tag, tag);
    }
    t.wait_ready(to, Traffic::TAGGED)?;
    assert_fails(t.send_immediate(to, DATA, &[], &[]), ErrorKind::Busy);
    w.barrier(t)?;
    Ok(Mailbox::open(t, &[DATA])?.expect_numbered(t, untagged)?)
}

fn held_messages_keep_their_credit<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let mailbox = Mailbox::open(t, &[DATA])?;
    mailbox.peek(t, |recorder| recorder.hold = true);
    for release in [true, false] {
        let sent = send_until_busy(t, w.next(), 880)?;
        let expected = w.gather(t, sent)?[w.previous().rank() as usize];
        let held: Vec<_> = (0..expected).map(|_| mailbox.message(t)).collect::<Result<_>>()?;
        w.barrier(t)?;
        assert_fails(t.send_immediate(w.next(), DATA, &[0; 8], &[0; 880]), ErrorKind::Busy);
        w.barrier(t)?;
        for held in held.into_iter().filter_map(|got| got.held).filter(|_| release) {
            t.release(held);
        }
        t.wait_ready(w.next(), Traffic::Messages(DATA))?;
        w.barrier(t)?;
    }
    Ok(())
}

fn replies_are_small_and_final<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const REPLIED: Dispatch = Dispatch::new(2);
    const OVERSIZE: Dispatch = Dispatch::new(3);
    let (refusals, refused) = std::sync::mpsc::channel();
    echo(t, DATA, OTHER)?;
    for (dispatch, len) in [(REPLIED, 0), (OVERSIZE, MAX_IMMEDIATE + 1)] {
        let refusals = refusals.clone();
        t.on_message(dispatch, move |ops, message| {
            refusals.send(ops.reply(message.receipt, OTHER, &[], &vec![0; len])).unwrap();
        })?;
    }
    let mailbox = Mailbox::open(t, &[OTHER])?;
    for (to, _) in w.routes() {
        let bytes = pattern(4, MAX_IMMEDIATE);
        t.send_immediate(to, DATA, &bytes[..5], &bytes[5..])?;
        let got = mailbox.message(t)?;
        assert_eq!(got.origin, to);
        assert_bytes(&[got.header, got.inline].concat(), &bytes, "the reply");
    }
    w.barrier(t)?;
    echo(t, DATA, REPLIED)?;
    w.barrier(t)?;
    for (dispatch, kind) in [(DATA, ErrorKind::Invalid), (OVERSIZE, ErrorKind::TooLarge)] {
        t.send_immediate(w.next(), dispatch, &[], &[])?;
        assert_fails(t.wait_for(|_| refused.try_recv().ok())?, kind);
        w.barrier(t)?;
    }
    mailbox.assert_quiet(t);
    Ok(())
}

fn remote_completion_waits_for_the_consumer<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, local, remote) = (Mailbox::open(t, &[DATA])?, t.counter(), t.counter());
    mailbox.peek(t, |recorder| recorder.hold = true);
    send_numbered(t, w.next(), 0, vec![0; 100], Level::Local, local)?;
    send_numbered(t, w.next(), 1, vec![0; 100], Level::Remote, remote)?;
    let held = [mailbox.message(t)?, mailbox.message(t)?];
    succeeded(t, local, 1)?;
    w.barrier(t)?;
    linger(t);
    assert_eq!(t.count(remote), Count::default());
    w.barrier(t)?;
    drop(held);
    Ok(succeeded(t, remote, 1)?)
}

fn each_operation_completes_once<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const COUNT: u64 = 600;
    t.on_message(DATA, |_, _| {})?;
    let (mailbox, counter) = (Mailbox::open(t, &[])?, t.counter());
    let target = w.expose(t, Memory::Vec, &[0; 100_000])?;
    let (at, mut told, mut tickets) = (target.at(w.next(), 0), Vec::new(), Vec::new());
    for number in 0..COUNT {
        let notify = match number % 3 {
            0 => mailbox.notify(number),
            1 => counter.into(),
            _ => t.ticket().into(),
        };
        let bytes = vec![0; [8, 3000, 0, 16, 0, 8, 100_000][number as usize % 7]];
        let level = [Level::Local, Level::Remote][number as usize / 4 % 2];
        t.wait_ready(
            w.next(),
            [Traffic::Messages(DATA), Traffic::Rma][usize::from(number % 4 > 0)],
        )?;
        let start = match number % 4 {
            0 => t.send(w.next(), DATA, &[], bytes.into(), level, notify),
            1 => t.rput(at, bytes.into(), level, notify),
            2 => t.rget(at, bytes.into(), notify),
            _ => t.atomic(at, Atomic::read::<u64>(), notify),
        };
        match (start?, notify) {
            (Started::Pending, Notify::Handler(..)) => told.push(number),
            (Started::Pending, Notify::Ticket(ticket)) => tickets.push(ticket),
            _ => {}
        }
    }
    let mut heard = Vec::new();
    for _ in &told {
        let (number, outcome) = mailbox.completion(t)?;
        heard.push(outcome.map(|_| number)?);
    }
    heard.sort_unstable();
    assert_eq!(heard, told);
    for ticket in tickets {
        t.wait_ticket(ticket)?;
        assert!(t.take(ticket).is_none());
    }
    succeeded(t, counter, COUNT / 3)?;
    mailbox.assert_quiet(t);

    assert!(t.rget(target.at(w.next(), 100_000), vec![0].into(), counter.into()).is_err());
    assert_eq!(t.count(counter), Count { successes: COUNT / 3, errors: 1 });
    t.free_counter(counter);
    let successor = t.counter();
    assert_eq!((t.count(counter), t.count(successor)), Default::default());
    w.barrier(t)
}

/// Fetches what a request names, writes it back one region further, and says so.
struct Relay(Key<Relay>, Remote);

impl Handler for Relay {
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {
        let sink = vec![0; message.body.len()].into();
        let start = ops.accept(message.body, sink, self.0.notify(0));
        ops.forward(start, self.0.notify(0));
    }

    fn completed(&mut self, ops: &mut dyn Ops, step: u64, outcome: Outcome) {
        assert!(ops.with(self.0, |_, _| ()).is_err(), "a running handler was lent twice");
        let buffer = outcome.unwrap().buffer.unwrap();
        if step == 0 {
            let start = ops.rput(self.1, buffer.into(), Level::Remote, self.0.notify(1));
            ops.forward(start, self.0.notify(1));
        } else {
            ops.send_immediate(self.1.endpoint, OTHER, &[], &[]).unwrap();
        }
    }
}

fn handlers_start_operations<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let target = w.expose(t, Memory::Vec, &vec![0; LARGE])?;
    let relay = t.install_with(|key| Relay(key, target.at(w.previous(), 0)));
    t.set_dispatch(DATA, Some(relay.id()))?;
    let mailbox = Mailbox::open(t, &[OTHER])?;
    for len in [50, LARGE] {
        t.send_wait(w.next(), DATA, &[], pattern(len as u64, len), Level::Local)?;
        mailbox.message(t)?;
        assert_bytes(&target.region.to_vec()?[..len], &pattern(len as u64, len), len);
    }
    w.barrier(t)?;
    assert_eq!(t.uninstall(relay)?.1.endpoint, w.previous());
    assert!(t.with(relay, |_, _| ()).is_err());
    Ok(())
}

fn a_wait_with_a_deadline_returns<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, patience) = (Mailbox::open(t, &[DATA])?, t.timeout());
    if w.rank() == 0 {
        let (limit, began) = (Duration::from_millis(20), Instant::now());
        t.set_timeout(Some(limit));
        let sent = t.send_wait(w.next(), DATA, &[], pattern(5, LARGE), Level::Remote);
        assert_fails(sent, ErrorKind::TimedOut);
        assert!(began.elapsed() >= limit);
        t.set_timeout(patience);
    }
    w.stall();
    if w.rank() == 1 {
        let payload = mailbox.message(t)?.payload(t)?;
        assert_bytes(&payload, &pattern(5, LARGE), "a send whose wait timed out");
    }
    Ok(())
}
