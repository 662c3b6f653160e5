//! An engine behind a lock that is only taken while another thread could want it.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::engine::Engine;

/// Aligned so that two contexts never share a cache line.
#[repr(align(128))]
pub(crate) struct EngineCell {
    lock: Mutex<()>,
    engine: UnsafeCell<Engine>,
}

// SAFETY: the engine is `Send`, and is only reached through an `Entered`, which is exclusive.
unsafe impl Sync for EngineCell {}

pub(super) struct Entered<'a> {
    engine: &'a mut Engine,
    _lock: Option<MutexGuard<'a, ()>>,
}

impl EngineCell {
    pub(super) fn new(engine: Engine) -> Arc<Self> {
        Arc::new(EngineCell { lock: Mutex::new(()), engine: UnsafeCell::new(engine) })
    }

    /// # Safety
    /// With `shared` false, no one else may enter until the result is dropped.
    #[inline(always)]
    pub(super) unsafe fn enter(&self, shared: bool) -> Entered<'_> {
        let lock = shared.then(|| self.lock.lock());
        // SAFETY: the lock or the caller makes this the only way in.
        Entered { engine: unsafe { &mut *self.engine.get() }, _lock: lock }
    }

    /// Enters from another thread. The context locks for as long as one has the cell.
    pub(super) fn try_enter(&self) -> Option<Entered<'_>> {
        let lock = self.lock.try_lock()?;
        // SAFETY: the lock makes this the only way in.
        Some(Entered { engine: unsafe { &mut *self.engine.get() }, _lock: Some(lock) })
    }
}

impl Deref for Entered<'_> {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        self.engine
    }
}

impl DerefMut for Entered<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        self.engine
    }
}
