//! Shares the tests out among crews.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};
use std::{env, thread};

use libtest_mimic::Failed;
use parking_lot::Mutex;

use super::Crew;
use crate::Backend;

/// A test to run, and where its result goes.
pub struct Order {
    pub test: String,
    pub backend: Backend,
    pub ranks: u32,
    pub deadline: Duration,
    pub verdict: Sender<Result<(), Failed>>,
}

/// Starts to run the tests, `lanes` at a time. Neighbours that can share their ranks do.
pub fn start(orders: Vec<Order>, lanes: usize, capture: bool) {
    let mut batches: Vec<Vec<Order>> = Vec::new();
    for order in orders {
        let fits =
            |last: &Order| last.backend.label == order.backend.label && last.ranks == order.ranks;
        match batches.last_mut().filter(|batch| fits(&batch[0])) {
            Some(batch) => batch.push(order),
            None => batches.push(vec![order]),
        }
    }
    let batches = Arc::new(Mutex::new(batches.into_iter()));
    for _ in 0..lanes {
        let batches = batches.clone();
        let next = move || batches.lock().next();
        thread::spawn(move || {
            std::iter::from_fn(next).for_each(|batch| run_batch(&batch, capture))
        });
    }
}

fn run_batch(batch: &[Order], capture: bool) {
    let mut idle = None;
    for (index, order) in batch.iter().enumerate() {
        let _ = order.verdict.send(run(order, &mut idle, index + 1 == batch.len(), capture));
    }
}

/// A crew's last test also answers for how its ranks exit.
fn run(order: &Order, idle: &mut Option<Crew>, last: bool, capture: bool) -> Result<(), Failed> {
    let Order { test, backend, ranks, deadline, .. } = order;
    let began = Instant::now();
    let mut crew = idle.take().map_or_else(|| Crew::launch(backend, *ranks, capture), Ok)?;
    let used = crew.run(test, *deadline)?;
    if last || !crew.is_whole() || !backend.wrapper.is_empty() {
        crew.dismiss()?;
    } else {
        *idle = Some(crew);
    }
    if env::var_os("TRANSPORT_TEST_TIMES").is_some() {
        let (took, used) = (began.elapsed().as_millis(), used.as_millis());
        eprintln!("{took} ms, {used} ms on a core: {test}");
    }
    Ok(())
}
