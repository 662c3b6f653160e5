//! Operations as futures, under each way of driving them.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::thread;

use futures_lite::future::{block_on, poll_fn, poll_once, zip};
use transport::collective::{Collective, ReduceOp, Reduction};
use transport::future::{AsyncTransport, Futures, Handle, Host, Reactor};

use crate::kit::*;

/// Runs `$body(&futures)` in a new context: on a reactor's own executor, on a foreign one with and
/// without `run_until`, and on a handle.
macro_rules! every_way {
    ($t:ident, $body:ident) => {{
        let (reactor, limit) = (Reactor::new(sibling($t)?), patience($t));
        reactor.block_on(reactor.timeout(limit, $body(&reactor)))??;
        block_on(reactor.timeout(limit, $body(&reactor)))??;
        block_on(reactor.run_until(reactor.timeout(limit, $body(&reactor))))??;
        let handle = Handle::spawn(reactor.into_inner())?;
        // So that no message comes to a reactor that the peer is about to unwrap.
        block_on(handle.barrier(&handle.world()?))?;
        block_on(handle.timeout(limit, $body(&handle)))??;
        Ok(handle.close()?)
    }};
}
pub(super) use every_way;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(messages_of_both_kinds),
        case!(remote_memory),
        case!(teams).ranks(4),
        case!(a_flood_waits_for_room),
        case!(messages_that_a_task_keeps_hold_their_credit),
        case!(a_batch_of_awaited_sends_shares_packets),
        case!(waiting_futures_sleep_and_wake),
        case!(a_handle_serves_threads_and_handlers),
        case!(a_busy_handle_keeps_time),
        case!(a_panic_in_with_loses_no_wake_up),
        case!(a_reactor_allocates_nothing),
    ]
}

pub fn sibling<T: Transport>(t: &T) -> Result<T> {
    let mut sibling = t.sibling(Capabilities::all())?;
    sibling.set_timeout(t.timeout());
    Ok(sibling)
}

fn a_batch_of_awaited_sends_shares_packets<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    let (reactor, limit) = (Reactor::new(sibling(t)?), patience(t));
    let (own, packets) = (reactor.endpoint(), || reactor.with(|t| t.stats().packets_sent));
    let burst = |count: u64| {
        reactor.block_on(reactor.timeout(limit, async {
            reactor.with(|t| t.begin_batch());
            for number in 0..count {
                reactor.send_immediate(own, DATA, &number.to_le_bytes(), &[]).await?;
            }
            reactor.with(|t| t.end_batch());
            for number in 0..count {
                assert_eq!(reactor.next_message(DATA).await?.header(), number.to_le_bytes());
            }
            Result::<()>::Ok(())
        }))
    };
    burst(1)??;
    let before = packets();
    burst(40)??;
    assert!(packets() - before <= 8, "40 messages took {} packets", packets() - before);
    Ok(reactor.close()?)
}

fn messages_that_a_task_keeps_hold_their_credit<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    let (reactor, limit) = (Reactor::new(sibling(t)?), patience(t));
    let (own, mut kept) = (reactor.endpoint(), Vec::new());
    while reactor.with(|t| t.send_immediate(own, DATA, &[], &[0; 800])).is_ok() {
        kept.push(reactor.block_on(reactor.timeout(limit, reactor.next_message(DATA)))??);
        assert!(kept.len() * 800 < 3 << 20, "the sender is never busy");
    }
    assert!(kept.len() * 800 > 1 << 20, "only {} were taken", kept.len());
    drop(kept);
    Ok(reactor.close()?)
}

pub fn patience(t: &impl Transport) -> Duration {
    t.timeout().expect("cases have a timeout")
}

/// The context of the same number on the other of two ranks.
pub fn opposite(own: Endpoint) -> Endpoint {
    Endpoint::new(1 - own.rank(), own.context())
}

/// Exposes `bytes`, and gives the start of the peer's region. Collective.
pub async fn expose<H: Host>(f: &Futures<H>, bytes: Buffer) -> Checked<(Region, Remote)> {
    let (peer, region) = (opposite(f.endpoint()), f.job().expose(bytes, Access::READ_WRITE)?);
    f.send_tagged_immediate(peer, 77, &region.handle().to_bytes()).await?;
    let done = f.receive_tagged(Pattern::new(peer, 77), vec![0; RegionHandle::BYTES]).await?;
    Ok((region, RegionHandle::from_bytes(done.received())?.at(peer, 0)))
}

fn messages_of_both_kinds<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    async fn body<H: Host>(f: &Futures<H>) -> Checked {
        let peer = opposite(f.endpoint());
        for len in [0, 8, 20_000, LARGE] {
            let receive = async {
                let message = f.next_message(DATA).await?;
                assert_eq!((message.origin(), message.header()), (peer, &b"head"[..]));
                assert_eq!(message.payload_len(), len);
                Checked::Ok(f.accept(message, vec![0; len]).await?)
            };
            let send = f.send(peer, DATA, b"head", pattern(1, len), Level::Remote);
            let (sent, got) = zip(send, receive).await;
            assert_bytes(got?.received(), &sent?.buffer.unwrap(), len);

            let receive = async {
                let envelope = f.probe(Pattern::ANY).await?;
                assert_eq!(envelope, Envelope { source: peer, tag: 5, len });
                Checked::Ok(f.receive_tagged(Pattern::ANY, vec![0; len]).await?)
            };
            let (got, sent) =
                zip(receive, f.send_tagged(peer, 5, pattern(2, len), Level::Remote)).await;
            assert_bytes(got?.received(), &sent?.buffer.unwrap(), len);
        }
        f.send_immediate(peer, OTHER, &[1], &[2, 3]).await?;
        assert_eq!(f.next_message(OTHER).await?.inline(), Some(&[2, 3][..]));

        let failed = f.send_tagged(99.into(), 0, vec![4], Level::Local).await.unwrap_err();
        assert_eq!(
            (failed.error.kind(), failed.buffer.unwrap()[0]),
            (ErrorKind::PeerFailed { rank: 99 }, 4)
        );
        f.with(|t| t.on_message(Dispatch::new(9), |_, _| {}))?;
        assert_fails(f.next_message(Dispatch::new(9)).await, ErrorKind::Invalid);
        Ok(f.barrier(&f.world()?).await?)
    }
    every_way!(t, body)
}

fn remote_memory<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    const LEN: usize = 100_000;
    async fn body<H: Host>(f: &Futures<H>) -> Checked {
        for memory in Memory::ALL {
            let (region, at) = expose(f, f.with(|t| memory.zeroed(t, 2 * LEN + 16))?).await?;
            let (word, strided) = (Remote { offset: 2 * LEN, ..at }, Layout::vector(8, 16)?);
            f.attach(at.endpoint, at.region).await?;
            f.rput(at, pattern(1, LEN), Level::Remote).await?;
            assert_bytes(&f.rget(at, vec![0; LEN]).await?.buffer.unwrap(), &pattern(1, LEN), "get");
            f.rput_typed(at, &strided, 0, pattern(2, LEN), Level::Local).await?;
            f.flush(at.endpoint).await?;
            let back = f.rget_typed(at, &strided, 8, vec![0; LEN - 8]).await?.buffer.unwrap();
            assert_bytes(&back, &pattern(2, LEN)[8..], "typed get");

            f.rput_immediate(word, &5u64.to_le_bytes()).await?;
            f.fence(at.endpoint)?;
            f.atomic(word, Atomic::new(AtomicOp::Add, 2u64)).await?;
            f.flush_all().await?;
            assert_eq!(f.fetch::<u64>(word, Atomic::swap(9u64)).await?, 7);
            let read = f.atomic_vector(word, AtomicVector::read::<u64>(1), Some(vec![0; 8].into()));
            assert_eq!(*read.await?.buffer.unwrap(), 9u64.to_le_bytes());
            assert_fails(f.rget(word, vec![0; 17]).await, ErrorKind::OutOfBounds);

            let signal = Signal::set(at.region, 2 * LEN + 8, 3);
            f.put_signal(at, pattern(3, LEN), signal, Level::Local).await?;
            assert_eq!(f.wait_until(&region, 2 * LEN + 8, |value| value > 0).await?.min(3), 3);
            assert_bytes(&region.to_vec()?[..LEN], &pattern(3, LEN), "signalled");
            f.rput(Remote { offset: LEN, ..at }, pattern(4, LEN), Level::Local).await?;
            f.signal(at.endpoint, Signal::add(at.region, 2 * LEN + 8, 1)).await?;
            f.wait_until(&region, 2 * LEN + 8, |value| value == 4).await?;
            assert_bytes(&region.to_vec()?[LEN..2 * LEN], &pattern(4, LEN), "signalled alone");
            f.barrier(&f.world()?).await?;
        }
        Ok(())
    }
    every_way!(t, body)
}

fn teams<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    async fn sum<H: Host>(f: &Futures<H>, team: &collective::Team) -> Checked<u32> {
        let reduction = &Reduction::of::<u32>(ReduceOp::Sum)?;
        let mine = f.job().rank().to_le_bytes().to_vec().into();
        let done = f.collective(team, Collective::Allreduce { len: 4, reduction }, None, mine);
        Ok(bytemuck::pod_read_unaligned(&done.await?.buffer.unwrap()))
    }
    async fn body<H: Host>(f: &Futures<H>) -> Checked {
        let (world, rank) = (f.world()?, f.job().rank());
        let half = f.split(&world, Some(rank % 2), 0).await?.expect("it has a colour");
        let (all, some) = zip(sum(f, &world), sum(f, &half)).await;
        assert_eq!((all?, some?), (6, 2 + rank % 2 * 2));
        Ok(f.barrier(&world).await?)
    }
    every_way!(t, body)
}

fn a_flood_waits_for_room<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    async fn body<H: Host>(f: &Futures<H>) -> Checked {
        let (peer, world) = (opposite(f.endpoint()), f.world()?);
        // More than a budget, of which the receiver takes none until the sender has had to wait.
        let (numbers, payload) = (0..4000u32, [7; 800]);
        if peer.rank() == 1 {
            let mut flood = pin!(async {
                for number in numbers {
                    f.send_immediate(peer, DATA, &number.to_le_bytes(), &payload).await?;
                }
                Checked::Ok(())
            });
            assert_fails(
                f.timeout(Duration::from_millis(10), &mut flood).await,
                ErrorKind::TimedOut,
            );
            f.barrier(&world).await?;
            flood.await?;
        } else {
            f.barrier(&world).await?;
            for number in numbers {
                assert_eq!(f.next_message(DATA).await?.header(), number.to_le_bytes());
            }
        }
        Ok(f.barrier(&world).await?)
    }
    every_way!(t, body)
}

/// No `timeout` is used here, since its naps would hide a lost wake-up.
fn waiting_futures_sleep_and_wake<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    async fn body<H: Host>(f: &Futures<H>) -> Checked {
        let (peer, mut shares) = (opposite(f.endpoint()), Vec::new());
        for round in 0..30u64 {
            if round % 2 == u64::from(peer.rank()) {
                thread::sleep(Duration::from_micros(round * round));
                f.send_tagged(peer, round, vec![0; round as usize * 900], Level::Remote).await?;
            } else {
                assert_eq!(f.receive_tagged(Pattern::ANY, vec![0; 30_000]).await?.tag, round);
            }
        }
        // A spell may include the end of earlier work, but a rank that spins does so in all.
        loop {
            let is_idle = if peer.rank() == 0 {
                let (began, used) = (Instant::now(), cpu_time());
                let pair = [1, 2].map(|tag| f.receive_tagged(Pattern::new(peer, tag), Vec::new()));
                let [first, second] = pair;
                let (first, second) = zip(first, second).await;
                first.and(second)?;
                let share = (cpu_time() - used).div_duration_f64(began.elapsed());
                shares.push(share);
                assert!(shares.len() < 8, "a wait used these shares of a core: {shares:.3?}");
                f.send_tagged(peer, (share < 0.1).into(), Vec::new(), Level::Remote).await?;
                share < 0.1
            } else {
                thread::sleep(Duration::from_millis(60));
                f.send_tagged_immediate(peer, 2, &[]).await?;
                f.send_tagged_immediate(peer, 1, &[]).await?;
                f.receive_tagged(Pattern::ANY, Vec::new()).await?.tag == 1
            };
            if is_idle {
                return Ok(f.barrier(&f.world()?).await?);
            }
        }
    }
    let reactor = Reactor::new(sibling(t)?);
    reactor.block_on(body(&reactor))?;
    block_on(body(&reactor))?;
    block_on(reactor.run_until(body(&reactor)))?;

    // The news comes while the context is lent, after the future that it is for has been polled.
    let own = reactor.endpoint();
    let news = reactor.receive_tagged(Pattern::new(own, 9), Vec::new());
    let (received, lent) = reactor.block_on(zip(news, async {
        reactor.with(|t| t.send_tagged_wait(own, 9, Vec::new(), Level::Remote).map(|_| linger(t)))
    }));
    assert_eq!(lent.and(received)?.tag, 9);

    // Another thread's wake-up ends the reactor's sleep.
    let mut waking = None;
    reactor.block_on(poll_fn(|task| {
        if waking.is_some() {
            return Poll::Ready(());
        }
        let waker = task.waker().clone();
        waking = Some(thread::spawn(move || {
            thread::sleep(Duration::from_millis(5));
            Waker::wake(waker);
        }));
        Poll::Pending
    }));
    let handle = Handle::spawn(reactor.into_inner())?;
    block_on(body(&handle))?;
    Ok(handle.close()?)
}

fn a_busy_handle_keeps_time<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    let handle = Handle::spawn(sibling(t)?)?;
    let never = || handle.timeout(Duration::from_millis(50), std::future::pending::<()>());
    thread::scope(|threads| {
        let waiter = threads.spawn(|| block_on(never()));
        // Long enough for the waiter to have gone to sleep.
        thread::sleep(Duration::from_millis(20));
        while !waiter.is_finished() {
            handle.with(|_| ());
        }
        assert_fails(waiter.join().unwrap(), ErrorKind::TimedOut);
    });
    Ok(handle.close()?)
}

fn a_panic_in_with_loses_no_wake_up<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    let handle = Handle::spawn(sibling(t)?)?;
    let to = handle.endpoint();
    let mut receive = pin!(handle.receive_tagged(Pattern::ANY, vec![0; 8]));
    let panics = |t: &mut T| {
        t.advance();
        // Without the hook, which would print it.
        std::panic::resume_unwind(Box::new(()))
    };
    thread::scope(|threads| {
        let waiter = threads.spawn(|| block_on(&mut receive));
        thread::sleep(Duration::from_millis(20));
        assert!(threads.spawn(|| handle.with::<()>(panics)).join().is_err());
        t.send_tagged_wait(to, 7, vec![1], Level::Remote)?;
        assert_eq!(waiter.join().unwrap()?.tag, 7);
        Ok(())
    })
}

fn a_handle_serves_threads_and_handlers<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const THREADS: u64 = 3;
    const EACH: u64 = 50;
    async fn client(shared: &dyn AsyncTransport, word: Remote, tag: u64) -> Checked {
        for round in 0..EACH {
            let question = pattern(tag, round as usize * 400);
            let answer =
                shared.receive_tagged(Pattern::new(word.endpoint, tag), vec![0; 20_000].into());
            let header = tag.to_le_bytes();
            let asked = shared.send(word.endpoint, DATA, &header, question.into(), Level::Remote);
            let (answer, asked) = zip(answer, asked).await;
            assert_eq!(answer?.received(), asked?.buffer.unwrap().len().to_le_bytes());
            shared.atomic(word, Atomic::new(AtomicOp::Add, 1u64).fetching()).await?;
        }
        Ok(())
    }
    let handle = Handle::spawn(sibling(t)?)?;
    let (region, word) = block_on(expose(&handle, vec![0; 8].into()))?;
    let shared: Arc<dyn AsyncTransport> = Arc::new(handle.clone());
    shared.with_ops(&mut |ops| {
        let answer = ops.on_message(DATA, |ops, Message { origin, header, body, .. }| {
            let tag = bytemuck::pod_read_unaligned(header);
            ops.send_tagged_immediate(origin, tag, &body.len().to_le_bytes()).unwrap();
        });
        // Without the hook, which would print it.
        answer.and(ops.on_message(OTHER, |_, _| std::panic::resume_unwind(Box::new(())))).unwrap();
    });
    if w.rank() == 0 {
        block_on(shared.send_immediate(word.endpoint, OTHER, &[], &[]))?;
        let start = |tag| {
            let shared = shared.clone();
            thread::spawn(move || block_on(client(&*shared, word, tag)))
        };
        let clients: Vec<_> = (0..THREADS).map(start).collect();
        clients.into_iter().try_for_each(|client| client.join().unwrap())?;
    }
    // Rank 1 does nothing meanwhile: its handle's thread serves.
    w.stall();
    assert_eq!(word_at(&region, 0)?, u64::from(w.rank()) * THREADS * EACH);
    assert_fails(handle.clone().close(), ErrorKind::Invalid);
    drop(shared);
    Ok(handle.close()?)
}

fn a_reactor_allocates_nothing<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = 75_000;
    let r = Reactor::new(sibling(t)?);
    let (_region, at) = r.block_on(expose(&r, vec![0; LEN].into()))?;
    let (peer, world) = (at.endpoint, r.world()?);
    let (payload, mut sink) = (r.job().allocate(LEN)?.freeze(), Some(r.job().allocate(LEN)?));
    // Between spells only `t` advances, and a fabric may still hold the last packet of one.
    r.with(|sibling| sibling.set_progress_thread(true))?;
    assert_stops_allocating(t, w, "futures", |_| {
        let mut round = pin!(async {
            for len in [8, LEN] {
                let source = || Source::from(payload.clone()).range(0, len);
                let receive = r.receive_tagged(Pattern::ANY, sink.take().unwrap());
                let (got, sent) =
                    zip(receive, r.send_tagged(peer, 1, source(), Level::Remote)).await;
                let buffer = sent.and(got)?.buffer.unwrap();
                let receive = async { r.accept(r.next_message(DATA).await?, buffer).await };
                let (got, sent) =
                    zip(receive, r.send(peer, DATA, &[], source(), Level::Remote)).await;
                r.rput(at, source(), Level::Remote).await?;
                sink = r.rget(at, sent.and(got)?.buffer.unwrap()).await?.buffer;
            }
            r.fetch::<u64>(at, Atomic::read::<u64>()).await?;
            r.flush(peer).await?;
            r.barrier(&world).await
        });
        // It never sleeps, which is no part of the steady state.
        Ok(r.block_on(async {
            loop {
                if let Some(result) = poll_once(&mut round).await {
                    return result;
                }
                if !r.with(T::advance) {
                    thread::yield_now();
                }
            }
        })?)
    })?;
    Ok(r.close()?)
}
