//! The plans for the pairs of items that a copier met last.

use super::plan::{MAX_PERIOD, Plan};
use super::shape::Span;
use super::walk::Memory;

const CAPACITY: usize = 16;
/// A shorter copy is done before a plan is found.
const MIN_LEN: usize = 64;
/// With runs this long on both sides, following the descriptions costs next to nothing.
const LONG_RUN: usize = 512;
/// A longer copy gets a plan for its destination's very alignment. Shorter ones share a plan, so
/// that the packets of one transfer cannot flood the cache.
const ALIGNED_LEN: usize = 64 << 10;
/// A pair is compiled once it has moved this many periods, so that thrashing stays cheap.
const WARM_UP_PERIODS: usize = 8;
const WARM_UP_BYTES: usize = 4096;

/// Everything that a plan depends on.
#[derive(Clone, Copy, Default, PartialEq)]
struct Key {
    to: Pattern,
    from: Pattern,
    /// How far the source's stream position is ahead of the destination's.
    shift: usize,
    /// The destination's offset in its cache line, if the plan is to heed it.
    skew: Option<u8>,
}

/// A span without its position.
#[derive(Clone, Copy, Default, PartialEq)]
struct Pattern {
    /// A block's length, or the complement of a body's id.
    item: u64,
    stride: isize,
}

impl Pattern {
    #[inline]
    fn of(span: &Span) -> Pattern {
        Pattern { item: span.body.map_or(span.size as u64, |body| !body.id), stride: span.stride }
    }
}

#[derive(Default)]
struct Entry {
    key: Key,
    last_used: u64,
    /// The bytes still to be copied without a plan, or `None` once it is compiled.
    warm_up: Option<usize>,
    plan: Plan,
}

/// A small cache that evicts the least recently used plan and reuses its memory.
#[derive(Default)]
pub(super) struct Plans {
    entries: Vec<Entry>,
    latest: usize,
    clock: u64,
}

impl Plans {
    /// Copies as [`Memory::copy`] does and returns true, or does nothing if no plan helps.
    #[inline]
    pub unsafe fn copy(&mut self, memory: &Memory, to: &Span, from: &Span, len: usize) -> bool {
        let is_fine = |span: &Span| {
            !span.is_dense() && span.size / LONG_RUN < span.body.map_or(1, |body| body.outline.runs)
        };
        if len < MIN_LEN || to.size.max(from.size) > MAX_PERIOD || !(is_fine(to) || is_fine(from)) {
            return false;
        }
        let (to, from) = in_step(*to, *from);
        let address = memory.to.wrapping_offset(to.origin).addr();
        let key = Key {
            to: Pattern::of(&to),
            from: Pattern::of(&from),
            shift: from.start - to.start,
            skew: (len > ALIGNED_LEN).then_some((address % 64) as u8),
        };
        if self.entries.get(self.latest).is_none_or(|entry| entry.key != key) {
            self.select(key, Plan::period(&to, &from));
        }
        let entry = &mut self.entries[self.latest];
        if let Some(bytes) = entry.warm_up {
            entry.warm_up = bytes.checked_sub(len);
            if entry.warm_up.is_some() {
                return false;
            }
            let at = |start, span| Span { origin: 0, start, ..span };
            entry.plan.compile(at(0, to), at(key.shift, from), key.skew, memory.isa);
        }
        // SAFETY: the plan was compiled for this key, and the spans name the caller's bytes.
        unsafe { entry.plan.copy(memory, &to, &from, len) }
    }

    /// Makes the entry for `key` the latest.
    fn select(&mut self, key: Key, period: usize) {
        let found = self.entries.iter().position(|entry| entry.key == key);
        self.latest = found.unwrap_or_else(|| {
            if self.entries.len() < CAPACITY {
                self.entries.push(Entry::default());
            }
            let by_age = self.entries.iter_mut().enumerate().min_by_key(|(_, e)| e.last_used);
            let (index, oldest) = by_age.expect("the cache is not empty");
            oldest.key = key;
            oldest.warm_up = Some(WARM_UP_BYTES + WARM_UP_PERIODS * period.min(MAX_PERIOD));
            index
        });
        self.clock += 1;
        self.entries[self.latest].last_used = self.clock;
    }
}

/// The same bytes, renumbered so that the source's position is ahead of the destination's by less
/// than its item's size, and by nothing if a side is dense.
#[inline]
fn in_step<'a>(to: Span<'a>, from: Span<'a>) -> (Span<'a>, Span<'a>) {
    if to.start == from.start {
        return (to, from);
    }
    let renumbered = |span: Span<'a>, start: usize| {
        let (items, shift) = match span.start.wrapping_sub(start).cast_signed() {
            ahead if span.size == 1 => (ahead, 0),
            ahead => {
                let size = span.size.cast_signed();
                (ahead.div_euclid(size), ahead.rem_euclid(size).cast_unsigned())
            }
        };
        let origin = span.origin.wrapping_add(items.wrapping_mul(span.stride));
        Span { origin, start: start + shift, ..span }
    };
    if to.is_dense() {
        (renumbered(to, from.start), from)
    } else {
        (to, renumbered(from, to.start))
    }
}
