//! Reduces long payloads as they arrive, straight from the packet or the sender's memory.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::collective::Reduction;
use crate::collective::schedule::Merge;
use crate::{Buffer, Combine, Result};

/// What one transfer does with its payload. It owns its operand, since it may outlive the engine.
pub(super) struct Task {
    pub(super) reduction: Reduction,
    pub(super) merge: Merge<Buffer>,
    /// The address of the sink's first byte.
    pub(super) sink: usize,
}

impl Task {
    fn apply(&self, into: &mut [u8], arrived: &[u8]) {
        let at = into.as_ptr().addr() - self.sink;
        let merge = self.merge.as_ref().map(|operand| &operand[at..at + into.len()]);
        self.reduction.merge(merge, into, arrived);
    }
}

struct Merger {
    combine: Combine,
    element_size: usize,
    task: Arc<Mutex<Option<Task>>>,
}

impl Merger {
    #[inline(never)]
    fn release(&self) {
        *self.task.lock() = None;
    }
}

/// A run's combining functions, which are used again so that a transfer allocates nothing.
#[derive(Default)]
pub(super) struct Mergers {
    made: Vec<Merger>,
    used: usize,
}

impl Mergers {
    pub(super) fn assign(&mut self, task: Task) -> Result<Combine> {
        let element_size = task.reduction.element_size();
        if self.made.get(self.used).is_none_or(|merger| merger.element_size != element_size) {
            let task = Arc::<Mutex<Option<Task>>>::default();
            let own = task.clone();
            let combine = Combine::new(element_size, move |into, arrived| {
                own.lock().iter().for_each(|task| task.apply(into, arrived));
            })?;
            self.made.truncate(self.used);
            self.made.push(Merger { combine, element_size, task });
        }
        let merger = &self.made[self.used];
        *merger.task.lock() = Some(task);
        self.used += 1;
        Ok(merger.combine.clone())
    }

    /// Lets go of the operands, once the transfers are over.
    #[inline(always)]
    pub(super) fn release(&mut self) {
        while self.used > 0 {
            self.used -= 1;
            self.made[self.used].release();
        }
    }
}
