//! Contexts that are closing, which any sibling drives.
//!
//! If each waited alone, two ranks that drop their contexts one after another could each wait for
//! one that the other is not advancing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::cell::EngineCell;
use crate::waiting::{Pause, Waiting};
use crate::{Job, Result};

#[derive(Default)]
pub(crate) struct Lingering {
    open: AtomicUsize,
    any: AtomicBool,
    closing: Mutex<Vec<Arc<EngineCell>>>,
}

impl Lingering {
    pub(super) fn context_opened(&self) {
        self.open.fetch_add(1, Ordering::SeqCst);
    }

    pub(super) fn any(&self) -> bool {
        self.any.load(Ordering::Acquire)
    }

    /// Gives each closing context a round, and says whether anything happened.
    pub(super) fn tend(&self) -> bool {
        let Some(mut closing) = self.any().then(|| self.closing.try_lock()).flatten() else {
            return false;
        };
        let mut worked = false;
        closing.retain(|cell| {
            cell.try_enter().is_none_or(|mut engine| {
                worked |= engine.continue_close();
                engine.close_result().is_none()
            })
        });
        self.any.store(!closing.is_empty(), Ordering::Release);
        worked
    }

    /// Takes over a context that has begun to close. Waits for it if asked to, and for all of them
    /// if no open one is left to drive them.
    pub(super) fn close(&self, job: &Job, cell: &Arc<EngineCell>, wait: bool) -> Result<()> {
        let mut closing = self.closing.lock();
        closing.push(cell.clone());
        self.any.store(true, Ordering::Release);
        drop(closing);
        let last = self.open.fetch_sub(1, Ordering::SeqCst) == 1;
        let mut waiting = Waiting::new(None, job.placement().crowded);
        loop {
            let worked = self.tend();
            let result = cell.try_enter().and_then(|engine| engine.close_result());
            match result {
                Some(result) if !(last && self.any()) => return result,
                None if !(wait || last || worked) => {
                    job.0.switchboard.wake_contexts();
                    return Ok(());
                }
                _ => {}
            }
            if let Pause::Sleep = waiting.pause(worked, || Duration::from_millis(1)) {
                std::thread::sleep(waiting.nap(None).unwrap_or_default());
            }
        }
    }
}
