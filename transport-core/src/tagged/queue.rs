//! Receives or messages, oldest first, that are found by pattern in constant time.
//!
//! Most traffic matches in the order it was queued, so an entry is only hashed once a search has
//! passed it over.

use std::collections::hash_map::Entry::Occupied;
use std::mem::take;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::pattern::{Pattern, Wildcards};
use crate::memory::Ring;

pub(super) struct Entry<T> {
    /// Lower is older.
    pub(super) order: u64,
    /// A message's has no wildcard.
    pub(super) pattern: Pattern,
    pub(super) value: T,
}

impl<T: Default> Default for Entry<T> {
    fn default() -> Self {
        Entry { order: 0, pattern: Pattern::ANY, value: T::default() }
    }
}

/// Where an entry is, until the queue next changes.
#[derive(Clone, Copy)]
pub(super) enum Position {
    FirstFresh,
    Indexed(usize),
}

pub(super) struct Queue<T> {
    /// All newer than the indexed ones.
    fresh: Ring<Entry<T>>,
    indexed: Slab<Node<T>>,
    by_age: List<0>,
    by_pattern: FxHashMap<Pattern, List<1>>,
    /// The kinds of pattern in the index, and how many there are of each.
    kinds: Vec<(Wildcards, usize)>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let (fresh, indexed, by_age, by_pattern, kinds) = Default::default();
        Queue { fresh, indexed, by_age, by_pattern, kinds }
    }
}

impl<T: Default> Queue<T> {
    /// Adds an entry that is newer than all others.
    #[inline]
    pub(super) fn push(&mut self, entry: Entry<T>) {
        *self.fresh.push() = entry;
    }

    /// Like `push`, for a value that is then written in place, over one that owns nothing.
    #[inline(always)]
    pub(super) fn push_in_place(&mut self, order: u64, pattern: Pattern) -> &mut T {
        let entry = self.fresh.push();
        (entry.order, entry.pattern) = (order, pattern);
        &mut entry.value
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.fresh.len() + self.indexed.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.indexed.is_empty()
    }

    /// Removes the oldest entry if `wanted` picks it. Gives up if that would take a lookup. The
    /// caller takes what the entry owns.
    #[inline(always)]
    pub(super) fn take_oldest_if(
        &mut self,
        wanted: impl FnOnce(&mut Entry<T>) -> bool,
    ) -> Option<&mut Entry<T>> {
        if self.indexed.is_empty() { self.fresh.pop_if(wanted) } else { None }
    }

    /// Puts an entry back where its age belongs.
    pub(super) fn restore(&mut self, entry: Entry<T>) {
        self.index_all();
        self.index(entry);
    }

    /// The oldest receive that takes a message. Costs one lookup for each kind of pattern.
    #[inline]
    pub(super) fn receive_for(&mut self, message: &Pattern) -> Option<Position> {
        let candidates =
            self.kinds.iter().filter_map(|&(kind, _)| self.first(message.widened(kind)));
        match candidates.min_by_key(|&node| self.indexed[node].entry.order) {
            Some(node) => Some(Position::Indexed(node)),
            None => self.first_fresh(|receive| receive.covers(message)),
        }
    }

    /// The oldest message that a receive takes. With a wildcard, it looks at all older ones.
    #[inline]
    pub(super) fn message_for(&mut self, receive: &Pattern) -> Option<Position> {
        let node = if self.indexed.is_empty() {
            None
        } else if receive.wildcards() == Wildcards::default() {
            self.first(*receive)
        } else {
            let covered = |&node: &usize| receive.covers(&self.indexed[node].entry.pattern);
            self.by_age.nodes(&self.indexed).find(covered)
        };
        node.map(Position::Indexed).or_else(|| self.first_fresh(|message| receive.covers(message)))
    }

    #[inline]
    pub(super) fn get(&self, position: Position) -> &Entry<T> {
        match position {
            Position::FirstFresh => self.fresh.front().expect("the queue has not changed"),
            Position::Indexed(node) => &self.indexed[node].entry,
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, position: Position) -> Option<Entry<T>> {
        match position {
            Position::FirstFresh => self.fresh.pop().map(take),
            Position::Indexed(node) => Some(self.unindex(node)),
        }
    }

    /// Removes the oldest entry with exactly this pattern that `wanted` picks.
    pub(super) fn remove_equal(
        &mut self,
        pattern: Pattern,
        wanted: impl Fn(&T) -> bool,
    ) -> Option<Entry<T>> {
        self.index_all();
        let mut equal = self.by_pattern.get(&pattern)?.nodes(&self.indexed);
        let node = equal.find(|&node| wanted(&self.indexed[node].entry.value))?;
        drop(equal);
        Some(self.unindex(node))
    }

    /// Removes every entry whose pattern `wanted` picks, oldest first.
    pub(super) fn remove_all(&mut self, wanted: impl Fn(&Pattern) -> bool) -> Vec<Entry<T>> {
        self.index_all();
        let nodes = self.by_age.nodes(&self.indexed);
        let nodes: Vec<_> = nodes.filter(|&n| wanted(&self.indexed[n].entry.pattern)).collect();
        nodes.into_iter().map(|node| self.unindex(node)).collect()
    }

    fn first(&self, pattern: Pattern) -> Option<usize> {
        self.by_pattern.get(&pattern)?.first
    }

    #[inline]
    fn first_fresh(&mut self, wanted: impl Fn(&Pattern) -> bool) -> Option<Position> {
        while !wanted(&self.fresh.front()?.pattern) {
            self.index_first_fresh();
        }
        Some(Position::FirstFresh)
    }

    fn index_all(&mut self) {
        while !self.fresh.is_empty() {
            self.index_first_fresh();
        }
    }

    #[inline(never)]
    fn index_first_fresh(&mut self) {
        if let Some(entry) = self.fresh.pop().map(take) {
            self.index(entry);
        }
    }

    fn index(&mut self, entry: Entry<T>) {
        let (pattern, kind) = (entry.pattern, entry.pattern.wildcards());
        let node = self.indexed.insert(Node { entry, links: Default::default() });
        self.by_age.insert(&mut self.indexed, node);
        self.by_pattern.entry(pattern).or_default().insert(&mut self.indexed, node);
        match self.kinds.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, count)) => *count += 1,
            None => self.kinds.push((kind, 1)),
        }
    }

    #[inline(never)]
    fn unindex(&mut self, node: usize) -> Entry<T> {
        let pattern = self.indexed[node].entry.pattern;
        self.by_age.unlink(&mut self.indexed, node);
        if let Occupied(mut equal) = self.by_pattern.entry(pattern) {
            equal.get_mut().unlink(&mut self.indexed, node);
            if equal.get().first.is_none() {
                equal.remove();
            }
        }
        self.kinds.retain_mut(|(kind, count)| {
            *count -= usize::from(*kind == pattern.wildcards());
            *count > 0
        });
        self.indexed.remove(node).entry
    }
}

struct Node<T> {
    entry: Entry<T>,
    links: [Links; 2],
}

#[derive(Clone, Copy, Default)]
struct Links {
    older: Option<usize>,
    newer: Option<usize>,
}

/// Nodes in order of age, joined by their `links[N]`.
#[derive(Default)]
struct List<const N: usize> {
    first: Option<usize>,
    last: Option<usize>,
}

impl<const N: usize> List<N> {
    fn nodes<T>(&self, slab: &Slab<Node<T>>) -> impl Iterator<Item = usize> {
        std::iter::successors(self.first, |&node| slab[node].links[N].newer)
    }

    fn insert<T>(&mut self, slab: &mut Slab<Node<T>>, node: usize) {
        let is_newer = |other: &usize| slab[*other].entry.order > slab[node].entry.order;
        let newer = self.last.filter(is_newer).and_then(|_| self.nodes(slab).find(is_newer));
        let older = newer.map_or(self.last, |newer| slab[newer].links[N].older);
        self.join(slab, older, Some(node));
        self.join(slab, Some(node), newer);
    }

    fn unlink<T>(&mut self, slab: &mut Slab<Node<T>>, node: usize) {
        let Links { older, newer } = slab[node].links[N];
        self.join(slab, older, newer);
    }

    fn join<T>(&mut self, slab: &mut Slab<Node<T>>, older: Option<usize>, newer: Option<usize>) {
        *older.map_or(&mut self.first, |older| &mut slab[older].links[N].newer) = newer;
        *newer.map_or(&mut self.last, |newer| &mut slab[newer].links[N].older) = older;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn message() -> impl Strategy<Value = Pattern> {
        (0..3u32, 0..4u64).prop_map(|(source, tag)| Pattern::new(source, tag))
    }

    fn receive() -> impl Strategy<Value = Pattern> {
        (message(), 0..4u64, any::<bool>()).prop_map(|(exact, ignored, any_source)| {
            exact
                .widened(if any_source { Pattern::any_source(0) } else { exact }.wildcards())
                .ignoring(ignored)
        })
    }

    /// Each step queues its first pattern, searches with its second, or does both and then puts
    /// back what it found.
    fn agrees_with_a_plain_list(
        steps: Vec<(u8, Pattern, Pattern)>,
        search: fn(&mut Queue<()>, &Pattern) -> Option<Position>,
        matches: fn(&Pattern, &Pattern) -> bool,
    ) {
        let (mut queue, mut list) = (Queue::default(), Vec::new());
        for (order, (action, pattern, probe)) in (0..).zip(steps) {
            if action != 0 {
                queue.push(Entry { order, pattern, value: () });
                list.push((order, pattern));
            }
            if action != 1 {
                let expected = list.iter().position(|(_, queued)| matches(queued, &probe));
                let found = search(&mut queue, &probe).and_then(|at| queue.remove(at));
                assert_eq!(found.as_ref().map(|e| (e.order, e.pattern)), expected.map(|i| list[i]));
                match found.zip(expected) {
                    Some((entry, _)) if action == 2 => queue.restore(entry),
                    Some((_, index)) => drop(list.remove(index)),
                    None => {}
                }
            }
        }
        assert!(queue.remove_all(|_| true).iter().map(|e| (e.order, e.pattern)).eq(list));
        assert!(queue.by_pattern.is_empty() && queue.kinds.is_empty());
    }

    proptest! {
        #[test]
        fn finds_the_oldest_receive(steps in prop::collection::vec((0..3u8, receive(), message()), 0..80)) {
            agrees_with_a_plain_list(steps, Queue::receive_for, Pattern::covers);
        }

        #[test]
        fn finds_the_oldest_message(steps in prop::collection::vec((0..3u8, message(), receive()), 0..80)) {
            agrees_with_a_plain_list(steps, Queue::message_for, |message, by| by.covers(message));
        }
    }
}
