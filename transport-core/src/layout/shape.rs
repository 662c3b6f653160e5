//! The description of a layout, in the simplest form that keeps its stream order.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Layout;
use crate::{Error, Result, error};

/// What a [`Part`] repeats.
#[derive(Clone)]
pub(super) enum Item {
    /// So many contiguous bytes.
    Block(usize),
    Nested(Arc<Body>),
}

/// `count` copies of `item`, the first at displacement `at` and the rest `stride` apart.
#[derive(Clone)]
pub(super) struct Part {
    pub item: Item,
    pub at: isize,
    pub count: usize,
    pub stride: isize,
    /// The stream position of the part's first byte in its body.
    pub position: usize,
}

/// One repetition of a layout. No part is empty, and every displacement fits an `isize`.
pub(super) struct Body {
    pub id: u64,
    pub parts: Box<[Part]>,
    pub outline: Outline,
    /// Whether each part lies wholly above the one before.
    pub ascending: bool,
    /// True only if no two of its bytes lie in one place.
    pub disjoint: bool,
    depth: usize,
}

/// What is known about a stretch of stream without walking it.
#[derive(Clone, Copy, Default)]
pub(super) struct Outline {
    pub size: usize,
    /// The lowest and one past the highest displacement.
    pub low: isize,
    pub high: isize,
    /// The displacement of the first byte and one past that of the last.
    first: isize,
    end: isize,
    pub runs: usize,
}

impl Outline {
    #[inline]
    pub fn mean_run(&self) -> usize {
        self.size.checked_div(self.runs).unwrap_or(0)
    }

    fn followed_by(self, next: Outline) -> Option<Outline> {
        if self.size == 0 {
            return Some(next);
        }
        Some(Outline {
            size: self.size.cast_signed().checked_add_unsigned(next.size)?.cast_unsigned(),
            low: self.low.min(next.low),
            high: self.high.max(next.high),
            first: self.first,
            end: next.end,
            runs: self.runs + next.runs - usize::from(self.end == next.first),
        })
    }
}

impl Item {
    /// True only if no two bytes lie in one place, in one copy or in several that are `stride` apart.
    pub fn is_disjoint(&self, stride: Option<isize>) -> bool {
        let Outline { low, high, .. } = self.outline();
        stride.is_none_or(|stride| stride.unsigned_abs() >= high.abs_diff(low))
            && !matches!(self, Item::Nested(body) if !body.disjoint)
    }
    #[inline]
    pub fn outline(&self) -> Outline {
        match *self {
            Item::Block(size) => {
                let end = size.cast_signed();
                Outline { size, low: 0, high: end, first: 0, end, runs: 1 }
            }
            Item::Nested(ref body) => body.outline,
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.outline().size
    }

    /// Whether copies of the item, `stride` apart, make one unbroken run.
    #[inline]
    pub fn is_dense(&self, stride: isize) -> bool {
        matches!(*self, Item::Block(len) if len.cast_signed() == stride)
    }
}

impl Part {
    pub fn new(item: Item, at: isize, count: usize, stride: isize) -> Part {
        Part { item, at, count, stride, position: 0 }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.item.size() * self.count
    }

    /// Whether one more copy of the item would lie `distance` after the first.
    pub fn continues_at(&self, distance: isize) -> bool {
        self.count as i128 * self.stride as i128 == distance as i128
    }

    /// The part's stream from position `start`, in a body at displacement `origin`.
    #[inline]
    pub fn span(&self, origin: isize, start: usize) -> Span<'_> {
        Span::new(&self.item, origin.wrapping_add(self.at), self.stride, start)
    }

    /// `None` if the size or a displacement does not fit an `isize`.
    fn outline(&self) -> Option<Outline> {
        let item = self.item.outline();
        let size = isize::try_from(item.size.checked_mul(self.count)?).ok()?.cast_unsigned();
        let last = (self.count - 1) as i128 * self.stride as i128;
        let moved = |at: isize, by: i128| isize::try_from(self.at as i128 + at as i128 + by).ok();
        let joined = item.first.checked_add(self.stride) == Some(item.end);
        Some(Outline {
            size,
            low: moved(item.low, last.min(0))?,
            high: moved(item.high, last.max(0))?,
            first: moved(item.first, 0)?,
            end: moved(item.end, last)?,
            runs: item.runs * self.count - if joined { self.count - 1 } else { 0 },
        })
    }

    /// The same bytes with needless nesting removed and touching blocks joined.
    fn simplified(mut self) -> Part {
        while let Item::Nested(body) = &self.item
            && let [inner] = &*body.parts
            && let Some(at) = self.at.checked_add(inner.at)
        {
            let stride = match (self.count, inner.count) {
                (_, 1) => self.stride,
                (1, _) => inner.stride,
                _ if inner.continues_at(self.stride) => inner.stride,
                _ => break,
            };
            self = Part::new(inner.item.clone(), at, self.count * inner.count, stride);
        }
        if let Item::Block(_) = self.item
            && (self.count == 1 || self.item.is_dense(self.stride))
        {
            let len = self.size();
            return Part::new(Item::Block(len), self.at, 1, len.cast_signed());
        }
        self
    }

    /// Takes in `next` if the two make one block, or one evenly spaced row of blocks.
    fn absorb(&mut self, next: &Part) -> bool {
        let (&Item::Block(len), &Item::Block(next_len), 1) = (&self.item, &next.item, next.count)
        else {
            return false;
        };
        let Some(distance) = next.at.checked_sub(self.at) else { return false };
        if self.count == 1 && self.item.is_dense(distance) {
            self.item = Item::Block(len + next_len);
            self.stride = (len + next_len).cast_signed();
        } else if len == next_len && self.count == 1 {
            (self.count, self.stride) = (2, distance);
        } else if len == next_len && self.continues_at(distance) {
            self.count += 1;
        } else {
            return false;
        }
        true
    }
}

impl Body {
    /// Checks and simplifies `described`, whose blocks may have any length and count.
    pub fn new(described: impl IntoIterator<Item = Part>) -> Result<Arc<Body>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let mut parts: Vec<Part> = Vec::new();
        let (mut outline, mut ascending, mut depth) = (Outline::default(), true, 1);
        for part in described.into_iter().filter(|part| part.count > 0 && part.item.size() > 0) {
            let own = part.outline().ok_or_else(too_large)?;
            let part = Part { position: outline.size, ..part.simplified() };
            ascending &= parts.is_empty() || own.low >= outline.high;
            outline = outline.followed_by(own).ok_or_else(too_large)?;
            if let Item::Nested(body) = &part.item {
                depth = depth.max(body.depth + 1);
            }
            if !parts.last_mut().is_some_and(|last| last.absorb(&part)) {
                parts.push(part);
            }
        }
        if depth > Layout::MAX_DEPTH {
            return Err(error!(Invalid, "layouts nest at most {} deep", Layout::MAX_DEPTH));
        }
        let disjoint = ascending
            && parts
                .iter()
                .all(|part| part.item.is_disjoint((part.count > 1).then_some(part.stride)));
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(Body { id, parts: parts.into(), outline, ascending, disjoint, depth }))
    }

    /// The parts from the one that holds stream position `position` onwards.
    #[inline]
    pub fn parts_from(&self, position: usize) -> &[Part] {
        if position == 0 {
            return &self.parts;
        }
        &self.parts[self.parts.partition_point(|part| part.position <= position) - 1..]
    }
}

pub(super) fn too_large() -> Error {
    error!(Invalid, "the layout's size, extent or a displacement is beyond {} bytes", isize::MAX)
}

/// A position in the endless stream of an item that repeats every `stride` bytes from `origin`.
///
/// Displacements wrap: only those of bytes inside checked bounds are ever used.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    /// The item's body, or `None` if it is a block.
    pub body: Option<&'a Body>,
    /// The item's size.
    pub size: usize,
    pub origin: isize,
    pub stride: isize,
    pub start: usize,
}

impl<'a> Span<'a> {
    #[inline]
    pub fn new(item: &'a Item, origin: isize, stride: isize, start: usize) -> Self {
        match *item {
            _ if item.is_dense(stride) => Span::dense(origin, start),
            Item::Block(size) => Span { body: None, size, origin, stride, start },
            Item::Nested(ref body) => {
                Span { body: Some(body), size: body.outline.size, origin, stride, start }
            }
        }
    }

    #[inline]
    pub fn dense(origin: isize, start: usize) -> Self {
        Span { body: None, size: 1, origin, stride: 1, start }
    }

    #[inline]
    pub fn is_dense(&self) -> bool {
        self.body.is_none() && self.size == 1 && self.stride == 1
    }

    /// The displacement of the item that holds the position, and the position within that item.
    #[inline]
    pub fn locate(&self) -> (isize, usize) {
        let (index, within) = divide(self.start, self.size);
        (step(self.origin, index, self.stride), within)
    }

    /// In a span of blocks, the position's displacement and how many bytes follow without a break.
    #[inline]
    pub fn run(&self) -> (isize, usize) {
        let (at, within) = self.locate();
        (
            at.wrapping_add_unsigned(within),
            if self.is_dense() { usize::MAX } else { self.size - within },
        )
    }
}

/// `origin + count * stride`, wrapping.
#[inline]
pub(super) fn step(origin: isize, count: usize, stride: isize) -> isize {
    origin.wrapping_add(count.cast_signed().wrapping_mul(stride))
}

/// The quotient and remainder, without the slow instruction where it is not needed.
#[inline]
pub(super) fn divide(value: usize, by: usize) -> (usize, usize) {
    if value < by {
        (0, value)
    } else if by.is_power_of_two() {
        (value >> by.trailing_zeros(), value & (by - 1))
    } else {
        (value / by, value % by)
    }
}
