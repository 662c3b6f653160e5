//! A slab whose ids are not confused when a place is reused.

use slab::Slab;

/// Ids have a serial number above and an index below, and are never 0.
pub(super) struct Table<T> {
    entries: Slab<(u64, T)>,
    serial: u32,
}

impl<T> Table<T> {
    /// Tables with different seeds are unlikely to accept each other's ids.
    pub(super) fn new(seed: u32) -> Self {
        Table { entries: Slab::new(), serial: seed }
    }

    #[inline]
    pub(super) fn insert(&mut self, value: T) -> u64 {
        let id = self.next_id();
        self.serial = (id >> 32) as u32;
        self.entries.insert((id, value));
        id
    }

    /// What `insert` returns next, unless something is removed first.
    #[inline]
    pub(super) fn next_id(&self) -> u64 {
        u64::from(self.serial.wrapping_add(1).max(1)) << 32 | self.entries.vacant_key() as u64
    }

    #[inline]
    pub(super) fn get(&mut self, id: u64) -> Option<&mut T> {
        self.entries
            .get_mut(id as u32 as usize)
            .filter(|entry| entry.0 == id)
            .map(|entry| &mut entry.1)
    }

    #[inline]
    pub(super) fn remove(&mut self, id: u64) -> Option<T> {
        self.get(id)?;
        Some(self.entries.remove(id as u32 as usize).1)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The ids of the entries that `wanted` picks.
    pub(super) fn ids(&self, wanted: impl Fn(&T) -> bool) -> Vec<u64> {
        self.entries
            .iter()
            .filter(|(_, entry)| wanted(&entry.1))
            .map(|(_, entry)| entry.0)
            .collect()
    }
}
