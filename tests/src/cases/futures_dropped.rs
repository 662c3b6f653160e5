//! Futures that are dropped, or forgotten, at every point of their lives.

use std::pin::Pin;

use futures_lite::future::{block_on, poll_once, zip};
use transport::future::{Futures, Handle, Host, Reactor};

use super::futures::{every_way, expose, opposite, patience, sibling};
use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(a_dropped_receive_loses_no_message),
        case!(a_dropped_operation_frees_its_buffer),
        case!(dropping_costs_no_memory),
        case!(a_death_ends_the_wait).ranks(3).needs(Needs::SURVIVAL),
    ]
}

/// Polls a future once, and then advances up to `turns` times without looking at it.
async fn neglect<H: Host, F: Future + Unpin>(
    f: &Futures<H>,
    future: &mut F,
    turns: usize,
) -> Option<F::Output> {
    let output = poll_once(future).await;
    for _ in 0..turns {
        f.with(Transport::advance);
    }
    output
}

fn a_dropped_receive_loses_no_message<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    const LENS: [usize; 4] = [8, 20_000, 0, 300_000];
    async fn body<H: Host>(f: &Futures<H>) -> Checked {
        let (peer, strided) = (opposite(f.endpoint()), Layout::vector(8, 16)?);
        let send = async {
            for index in 0..12 {
                let bytes = pattern(index as u64, LENS[index % 4]);
                let payload = f.with(|t| Memory::ALL[index / 4 % 2].holding(t, &bytes))?;
                f.send_tagged(peer, index as u64, payload, Level::Local).await?;
            }
            Checked::Ok(())
        };
        let receive = async {
            for index in 0..12 {
                // Posted before its message is asked for, and dropped ever later.
                let sink = Sink::from(vec![0; 2 * LENS[3]]).typed(0, &strided, LENS[3]);
                let mut doomed = Box::pin(f.receive_tagged(Pattern::new(peer, index as u64), sink));
                if let Some(done) = neglect(f, &mut doomed, index * index).await {
                    assert_eq!(done?.value as usize, LENS[index % 4]);
                    continue;
                }
                if index % 3 == 0 {
                    f.with(|_| drop(doomed));
                } else {
                    drop(doomed);
                }
                let done = f.receive_tagged(Pattern::ANY, vec![0; LENS[3]]).await?;
                assert_eq!(done.tag, index as u64);
                assert_bytes(done.received(), &pattern(index as u64, LENS[index % 4]), index);
            }
            Checked::Ok(())
        };
        let (received, sent) = zip(receive, send).await;
        received.and(sent)?;

        // Its message has certainly come, and a later one is waiting.
        let mut doomed = Box::pin(f.receive_tagged(Pattern::ANY, vec![0; 8]));
        f.barrier(&f.world()?).await?;
        assert!(poll_once(&mut doomed).await.is_none());
        f.barrier(&f.world()?).await?;
        for tag in [1, 2] {
            f.send_tagged_immediate(peer, tag, &[tag as u8]).await?;
        }
        f.probe(Pattern::new(peer, 2)).await?;
        drop(doomed);
        for tag in [1, 2] {
            assert_eq!(f.receive_tagged(Pattern::ANY, vec![0; 8]).await?.received(), [tag]);
        }
        Ok(f.barrier(&f.world()?).await?)
    }
    every_way!(t, body)
}

fn a_dropped_operation_frees_its_buffer<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    const LEN: usize = 300_000;
    async fn body<H: Host>(f: &Futures<H>) -> Checked {
        let (region, at) = expose(f, vec![0; LEN].into()).await?;
        let payload = Buffer::from(pattern(1, LEN)).freeze();
        f.with(|t| t.on_message(DATA, |_, _| {}))?;
        drop(f.send_tagged(at.endpoint, 1, payload.clone(), Level::Local));
        for turns in [0, 1, 3, 100] {
            let operations: [Pin<Box<dyn Future<Output = Outcome>>>; 3] = [
                Box::pin(f.send(at.endpoint, DATA, &[], payload.clone(), Level::Remote)),
                Box::pin(f.rput(at, payload.clone(), Level::Remote)),
                Box::pin(f.rget(at, vec![0; LEN])),
            ];
            for mut operation in operations {
                neglect(f, &mut operation, turns).await.transpose()?;
            }
        }
        let mut forgotten = Box::pin(f.rget(at, vec![0; LEN]));
        neglect(f, &mut forgotten, 0).await.transpose()?;
        std::mem::forget(forgotten);

        let mut shared = Some(payload);
        f.wait_for(|_| shared.take()?.thaw().map_err(|still| shared = Some(still)).ok()).await;
        f.rget(at, vec![0; LEN]).await?;
        f.barrier(&f.world()?).await?;
        assert_bytes(&region.to_vec()?, &pattern(1, LEN), "the dropped puts");
        assert_eq!(f.with(|t| t.probe(Pattern::any_source(1)))?, None, "it was never polled");
        Ok(f.barrier(&f.world()?).await?)
    }
    every_way!(t, body)
}

fn dropping_costs_no_memory<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    let r = Reactor::new(sibling(t)?);
    let own = r.endpoint();
    r.with(|t| until_busy(t, |t, _| t.send_immediate(own, DATA, &[], &[0; 800])))?;
    // Messages that are still on their way are kept, which allocates.
    r.block_on(r.send_tagged_immediate(own, 1, &[]))?;
    r.block_on(r.receive_tagged(Pattern::ANY, Vec::new()))?;
    let allocations_in = |rounds| {
        let before = allocations();
        for _ in 0..rounds {
            r.block_on(async {
                assert!(poll_once(r.receive_tagged(Pattern::ANY, Vec::new())).await.is_none());
                assert!(poll_once(r.send_immediate(own, DATA, &[], &[])).await.is_none());
                assert!(poll_once(r.next_message(OTHER)).await.is_none());
                assert!(poll_once(r.wait_for(|_| None::<()>)).await.is_none());
            });
            r.with(T::advance);
        }
        allocations() - before
    };
    // A table that lost a place each time would have to grow.
    allocations_in(10);
    assert_eq!(allocations_in(2000), 0);
    r.with(|t| t.on_message(DATA, |_, _| {}))?;
    r.block_on(r.send(own, DATA, &[], Vec::new(), Level::Remote))?;
    Ok(r.close()?)
}

fn a_death_ends_the_wait<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    async fn body<H: Host>(f: &Futures<H>, victim: Endpoint) -> Checked {
        let flood = async {
            loop {
                f.send_immediate(victim, DATA, &[], &[0; 800]).await?;
            }
        };
        let receive = f.receive_tagged(Pattern::new(victim, 1), vec![0; 8]);
        let (flooded, received): (Result<()>, _) = zip(flood, receive).await;
        assert_fails(flooded, ErrorKind::PeerFailed { rank: 2 });
        assert_fails(received, ErrorKind::PeerFailed { rank: 2 });
        Ok(())
    }
    w.barrier(t)?;
    let (context, victim) = (sibling(t)?, Endpoint::from(2));
    match w.rank() {
        0 => {
            let reactor = Reactor::new(context);
            reactor.block_on(body(&reactor, victim))
        }
        1 => block_on(body(&Handle::spawn(context)?, victim)),
        _ => {
            (0..5).for_each(|_| linger(t));
            w.die()
        }
    }
}
