//! A thread that wakes the tasks of a foreign executor when their idle context has work.

use std::sync::Arc;
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::alarm::{self, Alarm};
use crate::{Result, Transport};

#[derive(Default)]
struct Orders {
    tasks: Vec<Waker>,
    deadline: Option<Instant>,
    stop: bool,
}

pub(super) struct Watcher {
    post: Arc<(Alarm, Mutex<Orders>)>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    pub(super) fn start(transport: &mut impl Transport) -> Result<Self> {
        let post = Arc::new((Alarm::new(transport)?, Mutex::default()));
        let theirs = post.clone();
        Ok(Watcher { post, thread: Some(alarm::spawn(move || watch(&theirs.0, &theirs.1))?) })
    }

    /// Wakes `task` when the context, which is prepared for sleep, has work or `limit` has passed.
    pub(super) fn wake_later(&self, task: &Waker, limit: Option<Duration>) {
        let mut orders = self.post.1.lock();
        let (deadline, first) =
            (limit.map(|limit| Instant::now() + limit), orders.tasks.is_empty());
        if !orders.tasks.last().is_some_and(|known| known.will_wake(task)) {
            orders.tasks.push(task.clone());
        }
        if first || deadline.is_some_and(|new| orders.deadline.is_none_or(|old| new < old)) {
            orders.deadline = deadline;
            self.post.0.ring();
        }
    }

    pub(super) fn has_woken(&self) -> bool {
        self.post.1.lock().tasks.is_empty()
    }

    pub(super) fn wake_now(&self) {
        wake(&self.post.1);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.post.1.lock().stop = true;
        self.post.0.ring();
        alarm::join(self.thread.take());
    }
}

fn wake(orders: &Mutex<Orders>) {
    let mut tasks = std::mem::take(&mut orders.lock().tasks);
    tasks.drain(..).for_each(Waker::wake);
    let kept = &mut orders.lock().tasks;
    if kept.is_empty() {
        *kept = tasks;
    }
}

fn watch(alarm: &Alarm, orders: &Mutex<Orders>) {
    loop {
        let now = orders.lock();
        if now.stop {
            return;
        }
        let watching = !now.tasks.is_empty();
        let deadline = now.deadline.filter(|_| watching);
        drop(now);
        if !alarm.sleep(watching, deadline.map(|at| at.saturating_duration_since(Instant::now()))) {
            wake(orders);
        }
    }
}
