//! Futures under tokio, between two contexts of this process.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinSet, LocalSet};
use tokio::time::timeout;
use transport::future::{AsyncTransport, Handle, Reactor};
use transport::{Capabilities, Context, Level, Options, Pattern, Result, Transport};

use crate::PATIENCE;

const TASKS: u64 = 8;
const ROUNDS: u64 = 50;

fn two_contexts(backend: &str) -> Result<[Context; 2]> {
    let first = Options::new().backend(backend).alone().init()?;
    Ok([first.sibling(Capabilities::all())?, first])
}

fn payload(tag: u64, round: u64) -> Vec<u8> {
    vec![(tag + round) as u8; (round * round * 40) as usize]
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn tasks_share_handles_and_timeouts_lose_nothing() -> Result<()> {
    for backend in ["shm", "ofi:tcp"] {
        let [near, far] = two_contexts(backend)?.map(Handle::spawn);
        let [near, far]: [Arc<dyn AsyncTransport>; 2] = [Arc::new(near?), Arc::new(far?)];
        let mut tasks = JoinSet::<Result<()>>::new();
        for tag in 0..TASKS {
            let (near, far, to) = (near.clone(), far.clone(), far.endpoint());
            tasks.spawn(async move {
                for round in 0..ROUNDS {
                    near.send_tagged(to, tag, payload(tag, round).into(), Level::Remote).await?;
                    tokio::time::sleep(Duration::from_millis(round % 3)).await;
                }
                Ok(())
            });
            tasks.spawn(async move {
                let mut round = 0;
                while round < ROUNDS {
                    let receive =
                        far.receive_tagged(Pattern::any_source(tag), vec![0; 100_000].into());
                    if let Ok(done) = timeout(Duration::from_millis(1), receive).await {
                        assert!(done?.received() == payload(tag, round), "round {round} of {tag}");
                        round += 1;
                    }
                }
                Ok(())
            });
        }
        let ends = timeout(PATIENCE, tasks.join_all()).await.expect("the tasks hang");
        ends.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}

#[tokio::test]
async fn local_tasks_share_reactors() -> Result<()> {
    let [near, far] = two_contexts("shm")?.map(|context| Rc::new(Reactor::new(context)));
    let (local, mut tasks) = (LocalSet::new(), JoinSet::<Result<()>>::new());
    for tag in 0..TASKS {
        for (own, peer) in [(near.clone(), far.endpoint()), (far.clone(), near.endpoint())] {
            let exchange = async move {
                for round in 0..ROUNDS {
                    tokio::time::sleep(Duration::from_millis((tag + round) % 3)).await;
                    let (got, _) = tokio::try_join!(
                        own.receive_tagged(Pattern::new(peer, tag), vec![0; 100_000]),
                        own.send_tagged(peer, tag, payload(tag, round), Level::Remote),
                    )?;
                    assert!(got.received() == payload(tag, round), "round {round} of {tag}");
                }
                Ok(())
            };
            tasks.spawn_local_on(exchange, &local);
        }
    }
    // One reactor has a driver, and the other's futures drive it themselves.
    let ends = timeout(PATIENCE, local.run_until(near.run_until(tasks.join_all()))).await;
    ends.expect("the tasks hang").into_iter().collect()
}
