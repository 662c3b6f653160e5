//! The flag by which a context that sleeps gets woken, and one that polls does not.
//!
//! The sleeper raises the flag and then looks for work; a sender publishes work and then looks at
//! the flag. With a full fence in the middle of each, at least one sees the other.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::shared::{AtomicU64, fence};

#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct SleepFlag(AtomicU64);

impl SleepFlag {
    /// The caller must look for work after this, and sleep only if there is none.
    pub(crate) fn raise(&self) {
        self.0.store(1, Relaxed);
        fence(SeqCst);
    }

    pub(crate) fn lower(&self) {
        self.0.store(0, Relaxed);
    }

    /// A look that costs nothing, and may be out of date.
    #[inline(always)]
    pub(crate) fn seems_raised(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Called after publishing work: whether this sender has to wake the sleeper.
    #[inline(always)]
    pub(crate) fn claim_wake_up(&self) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) != 0 && self.0.swap(0, Relaxed) != 0
    }
}
