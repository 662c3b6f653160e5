//! Work that any thread hands to a context.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use transport::Poster;

use crate::Scope;

/// What a work function answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It is finished.
    Done,
    /// The next `advance` is to call it again.
    Again,
}

type Work = Box<dyn FnMut(&mut Scope<'_>) -> Progress + Send>;

/// Takes work for one context, from any thread and without its lock. Clones are cheap.
#[derive(Clone)]
pub struct WorkQueue(Arc<Shared>);

struct Shared {
    has_work: AtomicBool,
    queue: Mutex<VecDeque<Work>>,
    poster: Poster,
}

impl WorkQueue {
    pub(crate) fn new(poster: Poster) -> Self {
        WorkQueue(Arc::new(Shared { has_work: false.into(), queue: Mutex::default(), poster }))
    }

    /// Has the context's `advance` call `work`, until that is done or the context is destroyed.
    pub fn post(&self, work: impl FnMut(&mut Scope<'_>) -> Progress + Send + 'static) {
        self.push(Box::new(work));
        self.0.poster.wake();
    }

    fn push(&self, work: Work) {
        let mut queue = self.0.queue.lock();
        queue.push_back(work);
        self.0.has_work.store(true, Ordering::Relaxed);
    }

    fn pop(&self) -> Option<Work> {
        let mut queue = self.0.queue.lock();
        self.0.has_work.store(queue.len() > 1, Ordering::Relaxed);
        queue.pop_front()
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.0.has_work.load(Ordering::Relaxed)
    }

    /// Calls what is there now. What that posts has to wait, so that a round ends.
    pub(crate) fn run(&self, scope: &mut Scope<'_>) {
        let count = self.0.queue.lock().len();
        for mut work in std::iter::from_fn(|| self.pop()).take(count) {
            if work(scope) == Progress::Again {
                self.push(work);
            }
        }
    }

    pub(crate) fn clear(&self) {
        while self.pop().is_some() {}
    }
}

impl std::fmt::Debug for WorkQueue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WorkQueue").field("has_work", &self.has_work()).finish()
    }
}
