//! What the handles stand for.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;
use transport::{Error, Result, error};

use super::Handle;

/// A number that nothing of any kind has had, and that no small integer is mistaken for.
pub(super) fn fresh_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x5041_0000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[cold]
pub(super) fn unknown(kind: &str, handle: Handle) -> Error {
    match handle {
        0 => error!(Invalid, "the {kind} is null"),
        _ => error!(Invalid, "{handle:#x} is not a {kind}, or it has been destroyed"),
    }
}

pub(super) struct Registry<T> {
    kind: &'static str,
    entries: RwLock<BTreeMap<Handle, T>>,
}

impl<T> Registry<T> {
    pub(super) const fn new(kind: &'static str) -> Self {
        Registry { kind, entries: RwLock::new(BTreeMap::new()) }
    }

    pub(super) fn insert(&self, value: T) -> Handle {
        let handle = fresh_number();
        self.entries.write().insert(handle, value);
        handle
    }

    pub(super) fn with<R>(&self, handle: Handle, f: impl FnOnce(&T) -> Result<R>) -> Result<R> {
        f(self.entries.read().get(&handle).ok_or_else(|| unknown(self.kind, handle))?)
    }

    pub(super) fn get(&self, handle: Handle) -> Result<T>
    where
        T: Clone,
    {
        self.with(handle, |value| Ok(value.clone()))
    }

    pub(super) fn change(
        &self,
        handle: Handle,
        f: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<()> {
        f(self.entries.write().get_mut(&handle).ok_or_else(|| unknown(self.kind, handle))?)
    }

    pub(super) fn remove(&self, handle: Handle) -> Result<T> {
        self.entries.write().remove(&handle).ok_or_else(|| unknown(self.kind, handle))
    }

    pub(super) fn find(&self, matches: impl Fn(&T) -> bool) -> Vec<Handle> {
        let entries = self.entries.read();
        entries.iter().filter(|(_, value)| matches(value)).map(|(&handle, _)| handle).collect()
    }
}
