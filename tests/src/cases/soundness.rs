//! What careless safe code does. The long tests run these under valgrind too.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::contexts::siblings;
use super::regions::Touch;
use crate::kit::*;

const LEN: usize = 300_000;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(pending_operations_are_abandoned),
        case!(a_context_is_dropped_or_forgotten_with_work_pending).needs(Needs::SURVIVAL),
        case!(callbacks_panic),
        case!(a_region_is_freed_under_access),
        case!(a_combining_function_writes_the_region_that_it_reads),
        case!(memory_outlives_its_job),
    ]
}

/// Takes the memory that was freed last, and asserts that nothing writes to it during `meanwhile`.
fn assert_untouched<T: Transport>(t: &mut T, meanwhile: impl FnOnce(&mut T) -> Checked) -> Checked {
    let canary = |n: usize| Memory::ALL[n % 2].holding(t, &[0xa5; LEN]);
    let canaries: Vec<_> = (0..8).map(canary).collect::<Result<_>>()?;
    meanwhile(t)?;
    canaries.iter().for_each(|canary| assert_bytes(canary, &[0xa5; LEN], "memory in new hands"));
    Ok(())
}

fn pending_operations_are_abandoned<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, to) = (Mailbox::open(t, &[DATA])?, w.next());
    let target = w.expose(t, Memory::Vec, &pattern(1, LEN))?;
    for memory in Memory::ALL {
        let (given_up, forgotten, counter) = (t.ticket(), t.ticket(), t.counter());
        let removed = Mailbox::open(t, &[])?;
        for notify in [given_up.into(), forgotten.into(), counter.into(), removed.notify(0)] {
            t.rget(target.at(to, 0), memory.zeroed(t, LEN)?.into(), notify)?;
            let payload = memory.holding(t, &pattern(2, LEN))?;
            t.send(to, DATA, &[], payload.into(), Level::Local, Notify::None)?;
        }
        t.abandon(given_up);
        t.free_counter(counter);
        t.uninstall(removed.0)?;
        let (heir, counter) = (Mailbox::open(t, &[])?, t.counter());
        assert_untouched(t, |t| {
            drop(mailbox.message(t)?);
            mailbox.message(t)?.start_accept(t, vec![0; LEN], Notify::None)?;
            for _ in 0..2 {
                assert_bytes(&mailbox.message(t)?.payload(t)?, &pattern(2, LEN), memory);
            }
            Touch::Get.apply(t, target.at(to, 0), LEN)?;
            w.barrier(t)
        })?;
        heir.assert_quiet(t);
        assert_eq!(t.count(counter), Count::default());
        assert!(t.take(given_up).is_none());
    }
    Ok(())
}

fn a_context_is_dropped_or_forgotten_with_work_pending<T: Transport>(
    t: &mut T,
    w: &World<T>,
) -> Checked {
    let target = w.expose(t, Memory::Vec, &pattern(1, LEN))?;
    let at = target.at(1, 0);
    if w.rank() == 1 {
        w.barrier(t)?;
        // The death may be heard of within the barrier, behind the dropped context's departure.
        let mailbox = Mailbox::open(t, &[])?;
        w.stall();
        w.barrier(t)?;
        while !mailbox.departure(t)?.includes(0.into()) {}
        return Ok(());
    }
    let mut contexts = siblings(t, 2)?;
    contexts.iter_mut().try_for_each(|context| Touch::Get.apply(context, at, LEN))?;
    w.barrier(t)?;
    for context in &mut contexts {
        for memory in Memory::ALL {
            context.rget(at, memory.zeroed(t, LEN)?.into(), Notify::None)?;
        }
        context.advance();
    }
    std::mem::forget(contexts.pop());
    drop(contexts);
    assert_untouched(t, |t| {
        w.stall();
        Touch::Get.apply(t, at, LEN)?;
        linger(t);
        Ok(())
    })?;
    t.send_wait(t.endpoint(), OTHER, &[], Vec::new(), Level::Local)?;
    w.barrier(t)?;
    // The forgotten context keeps this process in the job for as long as it lives.
    w.die()
}

/// Panics, without the report that would bury a real one.
fn tantrum() -> ! {
    resume_unwind(Box::new("on purpose"))
}

struct Touchy;

impl Handler for Touchy {
    fn message(&mut self, _: &mut dyn Ops, _: Message<'_>) {
        tantrum()
    }

    fn completed(&mut self, _: &mut dyn Ops, _: u64, _: Outcome) {
        tantrum()
    }
}

/// Asserts that `start`, or an `advance` after it, passes a tantrum on.
fn assert_panics<T: Transport>(t: &mut T, start: impl FnOnce(&mut T) -> Checked) -> Checked {
    let result = catch_unwind(AssertUnwindSafe(|| {
        start(t)?;
        Ok(t.wait_for(|_| None::<()>)?)
    }));
    result.unwrap_or_else(|panic| match panic.downcast_ref() {
        Some(&"on purpose") => Ok(()),
        _ => resume_unwind(panic),
    })
}

fn callbacks_panic<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, touchy, sent) = (Mailbox::open(t, &[DATA])?, t.install(Touchy), t.counter());
    let target = w.expose(t, Memory::Vec, &[0; LEN])?;
    t.set_dispatch(OTHER, Some(touchy.id()))?;
    for len in [8, LEN] {
        assert_panics(t, |t| {
            t.send(w.next(), OTHER, &[], vec![0; len].into(), Level::Remote, sent.into())?;
            Ok(tell(t, w.next(), 0)?)
        })?;
        mailbox.expect_numbered(t, 1)?;
        assert_panics(t, |t| {
            let start = t.rget(target.at(w.next(), 0), vec![0; len].into(), touchy.notify(0));
            t.forward(start, touchy.notify(0));
            Ok(())
        })?;
        assert_panics(t, |t| {
            let sink = Sink::from(vec![0; len]).combining(Combine::new(1, |_, _| tantrum())?);
            send_numbered(t, w.next(), 0, vec![0; len], Level::Remote, sent)?;
            assert_fails(mailbox.message(t)?.accept(t, sink), ErrorKind::Cancelled);
            Ok(())
        })?;
        w.barrier(t)?;
        w.stall();
    }
    assert_panics(t, |t| Ok(t.poster().post(|_| tantrum())?))?;
    assert_panics(t, |t| Ok(t.with(touchy, |_, _| tantrum())?))?;
    t.uninstall(touchy)?;
    counted(t, sent, 4)?;
    w.greet(t)
}

fn a_region_is_freed_under_access<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    for memory in Memory::ALL {
        for touch in [Touch::Put, Touch::TypedPut, Touch::Get, Touch::FetchAdd] {
            let target = w.expose(t, memory, &[0; LEN])?;
            let at = target.at(1, 0);
            if w.rank() == 0 {
                let mut results = std::iter::repeat_with(|| touch.apply(t, at, LEN));
                let error = results.find_map(Result::err).unwrap();
                assert_eq!(error.kind(), ErrorKind::StaleHandle, "{touch:?}: {error}");
                w.barrier(t)?;
            } else {
                linger(t);
                drop(target);
                assert_untouched(t, |t| w.barrier(t))?;
            }
        }
    }
    Ok(())
}

fn a_combining_function_writes_the_region_that_it_reads<T: Transport>(
    t: &mut T,
    _: &World<T>,
) -> Checked {
    let region = t.job().expose(Memory::Library.holding(t, &[1; 64])?, Access::READ_WRITE)?;
    let at = region.handle().at(t.endpoint(), 0);
    Touch::Get.apply(t, at, 64)?;
    let scribble = Combine::new(1, move |into, from| {
        region.write(0, &[2; 64]).unwrap();
        into.copy_from_slice(from);
    })?;
    let sink = Sink::from(vec![0; 64]).combining(scribble);
    let done = t.block_on(|t, notify| t.rget(at, sink, notify))?;
    assert_bytes(&done.into_buffer(), &[1; 64], "the slice that the function was given");
    Ok(())
}

fn memory_outlives_its_job<T: Transport>(_: &mut T, w: &World<T>) -> Checked {
    let mut t = w.open()?;
    let (mailbox, buffer) =
        (Mailbox::open(&mut t, &[DATA])?, Memory::Library.holding(&t, &[1; LEN])?);
    let target = w.expose(&mut t, Memory::Library, &[2; LEN])?;
    let at = target.at(w.next(), 0);
    Touch::Get.apply(&mut t, at, LEN)?;
    let view = t.map(at.endpoint, at.region);
    tell(&mut t, w.next(), 0)?;
    mailbox.peek(&mut t, |recorder| recorder.hold = true);
    let arrival = mailbox.message(&mut t)?;
    w.barrier(&mut t)?;
    t.close()?;
    w.stall();
    drop(arrival);
    assert_bytes(&buffer, &[1; LEN], "a buffer");
    assert_bytes(&target.region.to_vec()?, &[2; LEN], "a region");
    if let Some(view) = view {
        assert_bytes(&view.to_vec()?, &[2; LEN], "a peer's region");
    }
    w.stall();
    Ok(())
}
