//! What only the Rust interface has.

use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use pami::*;
use transport::collective::ReduceOp;
use transport::{
    Atomic, AtomicOp, Blocking, Buffer, Dispatch, ErrorKind, Handlers, Level, Notify, Ops, Options,
    Outcome, Result, Transport,
};

fn alone() -> Options {
    Options::new().backend("ofi:tcp").alone()
}

fn open(client: &Client) -> Result<Context> {
    let mut context = client.create_contexts(1)?.remove(0);
    context.set_timeout(Some(Duration::from_secs(60)));
    Ok(context)
}

fn event() -> (Event, Receiver<Outcome>) {
    let (tell, told) = channel();
    (Event::new(move |_, outcome| tell.send(outcome).unwrap()), told)
}

fn buffer_of(context: &mut Context, told: &Receiver<Outcome>) -> Result<Vec<u8>> {
    Ok(context.wait_for(|_| told.try_recv().ok())??.buffer.unwrap().into_vec())
}

#[test]
fn only_an_unprotected_client_is_reached_by_address() -> Result<()> {
    static SECRET: [u8; 4] = *b"pami";
    let at = Target::Address(0.into(), SECRET.as_ptr().expose_provenance());
    let safe = Client::create_with("safe", alone())?;
    let refused = open(&safe)?.scope(|pami| pami.get(at, None, vec![7; 4].into(), Event::NONE));
    let refused = refused.unwrap_err();
    assert_eq!(
        (refused.error.kind(), refused.buffer.as_deref()),
        (ErrorKind::Denied, Some(&[7; 4][..]))
    );

    // SAFETY: the one access reads a constant.
    let unprotected = unsafe { Client::create_unprotected("unprotected", alone())? };
    let (mut context, (done, told)) = (open(&unprotected)?, event());
    context.scope(|pami| pami.get(at, None, vec![0; 4].into(), done))?;
    assert_eq!(buffer_of(&mut context, &told)?, SECRET);
    Ok(())
}

#[test]
fn a_collective_gives_its_buffer_back() -> Result<()> {
    let client = Client::create_with("collective", alone())?;
    let mut context = open(&client)?;
    let holes = TypeBuilder::default().add_typed(Type::of(Element::Byte), 0, 1, 2).complete(1)?;
    let xfer = |count| Xfer {
        kind: Kind::Allreduce(DataFunction::Predefined(ReduceOp::Sum)),
        send: Some(Side {
            buffer: Buffer::from(vec![1, 2]).freeze(),
            origin: 0,
            ty: Type::of(Element::Byte).clone(),
            counts: Counts::One(2),
        }),
        recv: Some(Side {
            buffer: vec![9; 4].into(),
            origin: 1,
            ty: holes.clone(),
            counts: Counts::One(count),
        }),
    };
    let refused =
        context.scope(|pami| pami.collective(client.world(), xfer(3), Event::NONE)).unwrap_err();
    assert_eq!(
        (refused.error.kind(), refused.buffer.as_deref()),
        (ErrorKind::OutOfBounds, Some(&[9; 4][..]))
    );
    let (done, told) = event();
    context.scope(|pami| pami.collective(client.world(), xfer(2), done))?;
    assert_eq!(buffer_of(&mut context, &told)?, [9, 1, 9, 2]);
    Ok(())
}

#[test]
fn counts_that_do_not_suit_a_collective_are_refused() -> Result<()> {
    let client = Client::create_with("counts", alone())?;
    let (mut context, byte) = (open(&client)?, Type::of(Element::Byte));
    for (kind, counts, expected) in [
        (Kind::Allgather, Counts::Each(0, usize::MAX), ErrorKind::Invalid),
        (Kind::Broadcast(0.into()), Counts::Listed(vec![(2, 2)]), ErrorKind::Invalid),
        (Kind::Allgatherv, Counts::Listed(vec![(1, 0)]), ErrorKind::Mismatch),
    ] {
        let buffer = Buffer::from(vec![1, 2]).freeze();
        let send = Some(Side { buffer, origin: 0, ty: byte.clone(), counts: Counts::One(2) });
        let recv = Some(Side { buffer: vec![9; 4].into(), origin: 0, ty: byte.clone(), counts });
        let xfer = Xfer { kind, send, recv };
        let refused = context.scope(|pami| pami.collective(client.world(), xfer, Event::NONE));
        assert_eq!(refused.unwrap_err().error.kind(), expected);
    }
    Ok(())
}

#[test]
fn posted_work_wakes_a_context_that_is_locked() -> Result<()> {
    let client = Client::create_with("work", alone())?;
    let (shared, (tell, told)) = (SharedContext::from(open(&client)?), channel());
    let mut context = shared.lock();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            assert!(shared.try_lock().is_none());
            let mut calls = 0;
            shared.work_queue().post(move |_| {
                calls += 1;
                tell.send(calls).unwrap();
                if calls < 3 { Progress::Again } else { Progress::Done }
            });
        });
        while told.try_iter().last() != Some(3) {
            assert!(context.wait(Some(Duration::from_secs(60))));
        }
    });
    context.advance_up_to(5);
    assert!(told.try_recv().is_err());
    Ok(())
}

#[test]
fn paths_tell_what_went_through_pami() -> Result<()> {
    let mut context = Context::over(alone().init()?)?;
    let region = context.job().expose(vec![0; 16], transport::Access::READ_WRITE)?;
    let at = region.handle().at(0, 0);
    context.atomic(at, Atomic::new(AtomicOp::Add, 1u64), Notify::None)?;
    context.atomic(at, Atomic::new(AtomicOp::Add, 1f32), Notify::None)?;
    assert_eq!(context.take_paths().to_string(), "PAMI: rmw; beneath: float_min_max_atomics");

    context.on_message(Dispatch::new(1), move |ops, _| {
        ops.rput(at, vec![1].into(), Level::Local, Notify::None).unwrap();
    })?;
    context.send_wait(0.into(), Dispatch::new(1), &[], Vec::new(), Level::Remote)?;
    assert_eq!(context.take_paths().pami, Calls::SEND | Calls::RPUT);
    Ok(())
}
