//! Peers that die, stall or only compute.

use std::thread;

use super::regions::Touch;
use super::sleeping::assert_idles;
use crate::Exposed;
use crate::kit::*;

const VICTIM: u32 = 2;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(killed_with_work_pending).ranks(3).needs(Needs::SURVIVAL),
        case!(killed_in_full_flow).ranks(3).needs(Needs::SURVIVAL),
        case!(killed_while_busy_or_unmet).ranks(3).needs(Needs::SURVIVAL),
        case!(disconnect_frees_what_a_stalled_peer_held),
        case!(a_minute_of_computing_is_not_death).long(),
        case!(signal_handlers_stay_the_applications),
    ]
}

#[track_caller]
fn assert_names(error: &Error, rank: u32) {
    assert_eq!(error.kind(), ErrorKind::PeerFailed { rank }, "{error}");
    assert!(error.to_string().contains(&format!("rank {rank}")), "no rank in: {error}");
}

/// Operations of every kind that wait for a peer which no longer advances.
struct Stranded {
    mailbox: Mailbox,
    at: Remote,
}

impl Stranded {
    /// Those below this number cannot complete without the peer. A fabric may manage the others.
    const NEED_THE_PEER: u64 = 5;
    const ALL: u64 = 7;

    fn start(t: &mut impl Transport, at: Remote) -> Checked<Self> {
        let (mailbox, to) = (Mailbox::open(t, &[])?, at.endpoint);
        for number in 0..Self::ALL {
            let notify = mailbox.notify(number);
            let buffer = Memory::ALL[number as usize % 2].holding(t, &pattern(number, LARGE))?;
            let start = match number {
                0 | 1 => t.send(to, OTHER, &[], buffer.into(), Level::Remote, notify),
                2 => {
                    t.send(to, OTHER, &[], Source::from(buffer).range(0, 9), Level::Remote, notify)
                }
                3 => t.atomic_vector(at, AtomicVector::read::<u64>(4), Some(buffer), notify),
                4 => t.rget_typed(
                    at,
                    &Layout::vector(1, 2)?,
                    0,
                    Sink::from(buffer).range(0, 99),
                    notify,
                ),
                5 => t.rput(at, buffer.into(), Level::Remote, notify),
                _ => t.rget(at, buffer.into(), notify),
            };
            t.forward(start, notify);
        }
        linger(t);
        Ok(Stranded { mailbox, at })
    }

    /// Asserts that each fails once with its buffer, as does whatever is started later.
    fn assert_all_fail(self, t: &mut impl Transport) -> Checked {
        let (Stranded { mailbox, at }, mut numbers) = (self, Vec::new());
        let (to, rank) = (at.endpoint, at.endpoint.rank());
        for _ in 0..Self::ALL {
            let (number, outcome) = mailbox.completion(t)?;
            numbers.push(number);
            let Err(failed) = outcome else {
                assert!(number >= Self::NEED_THE_PEER, "operation {number} succeeded");
                continue;
            };
            assert_names(&failed.error, rank);
            let buffer = failed.buffer.expect("a failed operation gives its buffer back");
            if number < 6 {
                assert_bytes(&buffer, &pattern(number, LARGE), number);
            }
        }
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..Self::ALL));
        let departed = mailbox.departure(t)?;
        assert!(!departed.orderly && departed.includes(to), "{departed:?}");
        assert_names(&departed.error, rank);

        assert_names(&tell(t, to, 0).unwrap_err(), rank);
        assert_names(&t.watch(to).unwrap_err(), rank);
        for touch in Touch::ALL {
            assert_names(&touch.apply(t, at, 64).unwrap_err(), rank);
        }
        let unmet = Endpoint::new(rank, 1);
        let sent = t.send_wait(unmet, DATA, &[], vec![0; 8], Level::Remote);
        assert_names(&sent.unwrap_err().error, rank);
        mailbox.assert_quiet(t);
        assert_eq!(mailbox.peek(t, |recorder| recorder.events.len()), 0);
        Ok(())
    }
}

/// Ranks 0 and 1 exchange a message and an atomic.
fn survivors_go_on<T: Transport>(t: &mut T, w: &World<T>, target: &Exposed) -> Checked {
    let (mailbox, other) = (Mailbox::open(t, &[OTHER])?, Endpoint::from(1 - w.rank()));
    let sent = t.counter();
    t.send(other, OTHER, &[], pattern(1, LARGE).into(), Level::Remote, sent.into())?;
    assert_bytes(&mailbox.message(t)?.payload(t)?, &pattern(1, LARGE), "between survivors");
    Touch::FetchAdd.apply(t, target.at(other, 0), 8)?;
    succeeded(t, sent, 1)?;
    w.barrier(t)?;
    assert_idles(t);
    Ok(())
}

fn killed_with_work_pending<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let mailbox = Mailbox::open(t, &[DATA])?;
    let unmapped = w.expose(t, Memory::Vec, &vec![0; LARGE])?;
    let lent = w.expose(t, Memory::Library, &vec![0; LARGE])?;
    let address = lent.region.as_ptr();
    if w.rank() == VICTIM {
        for to in 0..VICTIM {
            Touch::Put.apply(t, lent.at(to, 0), LARGE)?;
            for memory in Memory::ALL {
                let payload = memory.holding(t, &pattern(3, LARGE))?;
                send_numbered(t, to, 0, payload, Level::Remote, Notify::None)?;
            }
            t.send_wait(to.into(), DATA, &[], Vec::new(), Level::Remote)?;
        }
        w.barrier(t)?;
        w.stall();
        w.stall();
        w.die();
    }
    let unredeemed = [mailbox.message(t)?, mailbox.message(t)?];
    Touch::Get.apply(t, unmapped.at(VICTIM, 0), LARGE)?;
    Touch::Get.apply(t, lent.at(VICTIM, 0), LARGE)?;
    w.barrier(t)?;
    w.stall();
    let (stranded, mapped) = (Stranded::start(t, unmapped.at(VICTIM, 0))?, lent.at(VICTIM, 0));
    drop(lent);
    w.stall();

    let killed = Instant::now();
    mailbox.departure(t)?;
    // A loaded machine cannot promise the one second that the long tests hold it to.
    let limit = Duration::from_secs(if long_tests() { 1 } else { 10 });
    assert!(killed.elapsed() < limit, "the death took {:?} to show", killed.elapsed());
    stranded.assert_all_fail(t)?;
    assert_names(&Touch::Put.apply(t, mapped, 8).unwrap_err(), VICTIM);
    for got in unredeemed {
        assert_names(&got.payload(t).unwrap_err(), VICTIM);
    }
    let again: Vec<_> = (0..16).map(|_| t.job().scratch(LARGE)).collect::<Result<_>>()?;
    assert!(again.iter().any(|buffer| buffer.as_raw() == address), "the dead hold a region");
    survivors_go_on(t, w, &unmapped)
}

fn killed_in_full_flow<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let len = |number: u64| [40, 3000, 300_000][number as usize % 3];
    let (mailbox, counter) = (Mailbox::open(t, &[DATA])?, t.counter());
    let target = w.expose(t, Memory::Vec, &vec![0; LARGE])?;
    let round = |t: &mut T, peer: u32, number: u64, started: &mut u64| -> Result<()> {
        let memory = Memory::ALL[number as usize % 2];
        let payload = memory.holding(t, &pattern(number, len(number)))?;
        t.wait_ready(peer.into(), Traffic::Messages(DATA))?;
        *started += 1;
        t.send(
            peer.into(),
            DATA,
            &number.to_le_bytes(),
            payload.into(),
            Level::Remote,
            counter.into(),
        )?;
        t.wait_for(|t| mailbox.peek(t, |r| (r.messages.len() + r.events.len() > 0).then_some(())))?;
        let Some(got) = mailbox.peek(t, |recorder| recorder.messages.pop_front()) else {
            return Err(mailbox.departure(t)?.error);
        };
        assert_eq!(got.number(), number);
        assert_bytes(&got.payload(t)?, &pattern(number, len(number)), number);
        [Touch::Put, Touch::Get][number as usize % 2].apply(t, target.at(peer, 0), len(number))
    };
    let mut started = 0;
    match w.rank() {
        VICTIM => {
            for number in 0.. {
                if number == 6 {
                    // A different moment in each run.
                    w.die_after(Duration::from_micros(
                        u64::from(std::process::id()) * 7919 % 20_000,
                    ));
                }
                round(t, 0, number, &mut started)?;
            }
        }
        0 => {
            let error = (0..).find_map(|number| round(t, VICTIM, number, &mut started).err());
            assert_names(&error.unwrap(), VICTIM);
            let count = counted(t, counter, started)?;
            assert_eq!(count.successes + count.errors, started);
        }
        _ => {}
    }
    survivors_go_on(t, w, &target)
}

/// Rank 0 waits for credit and for a flush. Rank 1 first speaks to the victim after its death.
fn killed_while_busy_or_unmet<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, target) = (Mailbox::open(t, &[])?, w.expose(t, Memory::Vec, &[0; 8])?);
    let at = target.at(VICTIM, 0);
    t.on_message(OTHER, |_, _| {})?;
    if w.rank() == 0 {
        send_until_busy(t, VICTIM, 800)?;
    } else if w.rank() == VICTIM {
        tell(t, 0, 0)?;
        t.send_wait(0.into(), OTHER, &[], Vec::new(), Level::Remote)?;
    }
    w.barrier(t)?;
    // Or it would swallow the message of a survivor that is ahead.
    t.set_dispatch(OTHER, None)?;
    w.stall();
    if w.rank() == 0 {
        t.when_ready(at.endpoint, Traffic::Messages(DATA), mailbox.notify(0))?;
        t.atomic(at, Atomic::new(AtomicOp::Add, 1u64), Notify::None)?;
        t.flush(at.endpoint, mailbox.notify(1))?;
        mailbox.assert_quiet(t);
    }
    w.stall();
    if w.rank() == VICTIM {
        w.die();
    }
    if w.rank() == 0 {
        for _ in 0..2 {
            assert_names(&mailbox.completion(t)?.1.unwrap_err().error, VICTIM);
        }
        t.set_dispatch(DATA, Some(mailbox.0.id()))?;
        assert_eq!(mailbox.message(t)?.origin, at.endpoint, "a kept message outlives its sender");
    }
    w.barrier(t)?;
    assert_names(&Touch::FetchAdd.apply(t, at, 8).unwrap_err(), VICTIM);
    survivors_go_on(t, w, &target)
}

fn disconnect_frees_what_a_stalled_peer_held<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, target) = (Mailbox::open(t, &[])?, w.expose(t, Memory::Vec, &vec![0; LARGE])?);
    Touch::Get.apply(t, target.at(w.next(), 0), LARGE)?;
    w.barrier(t)?;
    w.stall();
    if w.rank() == 0 {
        let stranded = Stranded::start(t, target.at(1, 0))?;
        t.job().disconnect(Process::member(1))?;
        stranded.assert_all_fail(t)?;
    }
    w.stall();
    assert!(mailbox.departure(t)?.includes(w.next()));
    assert_names(&tell(t, w.next(), 0).unwrap_err(), w.next().rank());
    assert_fails(t.job().disconnect(Process::member(w.rank())), ErrorKind::Invalid);
    Ok(())
}

fn a_minute_of_computing_is_not_death<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, target) =
        (Mailbox::open(t, &[DATA])?, w.expose(t, Memory::Vec, &vec![0; LARGE])?);
    w.greet(t)?;
    if w.rank() == 0 {
        for number in 0..5000 {
            send_numbered(t, 1, number, vec![0; 800], Level::Local, Notify::None)?;
        }
        Touch::Put.apply(t, target.at(1, 0), LARGE)?;
    } else {
        thread::sleep(Duration::from_secs(60));
        mailbox.expect_numbered(t, 5000)?;
    }
    w.greet(t)?;
    assert_eq!(mailbox.peek(t, |recorder| recorder.events.len()), 0);
    Ok(())
}

fn signal_handlers_stay_the_applications<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    w.greet(t)?;
    assert_eq!(crate::signals::changed(), [0; 0], "these signals have new handlers");
    Ok(())
}
