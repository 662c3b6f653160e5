//! The exact displacements that a range of a stream touches.
//!
//! Positions and displacements fit 63 bits, so their products and sums cannot overflow an `i128`.

use std::ops::Range;

use super::Layout;
use super::shape::{Body, Item, Part, divide};
use crate::{Error, Result, error};

#[derive(Clone, Copy)]
struct Reach {
    low: i128,
    high: i128,
}

impl Reach {
    const NOTHING: Reach = Reach { low: i128::MAX, high: i128::MIN };

    #[inline]
    fn moved(self, by: i128) -> Reach {
        Reach { low: self.low + by, high: self.high + by }
    }

    #[inline]
    fn with(self, other: Reach) -> Reach {
        Reach { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}

#[inline(always)]
pub(super) fn of_stream(layout: &Layout, start: usize, len: usize) -> Result<Range<isize>> {
    of_whole_items(layout, start, len).map_or_else(|| of_any_range(layout, start, len), Ok)
}

/// The usual range, whole items from the first on in ascending order, which needs no wide numbers.
#[inline(always)]
fn of_whole_items(layout: &Layout, start: usize, len: usize) -> Option<Range<isize>> {
    let (stream, outline) = (&*layout.0, layout.0.item.outline());
    if start > 0 || outline.size == 0 || stream.stride < 0 || isize::try_from(len).is_err() {
        return None;
    }
    let (count @ 1.., 0) = divide(len, outline.size) else { return None };
    let last = stream.stride.checked_mul(count.cast_signed() - 1)?;
    let low = stream.origin.checked_add(outline.low)?;
    let high = stream.origin.checked_add(outline.high)?.checked_add(last)?;
    high.checked_sub(low).map(|_| low..high)
}

fn of_any_range(layout: &Layout, start: usize, len: usize) -> Result<Range<isize>> {
    if len == 0 {
        return Ok(0..0);
    }
    let stream = &*layout.0;
    if stream.item.size() > 0
        && let Some(end) = start.checked_add(len)
        && isize::try_from(end).is_ok()
        && let reach = of_copies(&stream.item, stream.stride, start..end)
        && let Ok(low) = isize::try_from(reach.low + stream.origin as i128)
        && let Ok(high) = isize::try_from(reach.high + stream.origin as i128)
        && high.checked_sub(low).is_some()
    {
        return Ok(low..high);
    }
    Err(refusal(layout, start, len))
}

#[cold]
fn refusal(layout: &Layout, start: usize, len: usize) -> Error {
    if layout.size() == 0 {
        return error!(Invalid, "a layout with no blocks cannot hold {len} bytes");
    }
    error!(
        OutOfBounds,
        "{len} bytes from stream position {start} overflow the address space in a layout of \
         size {} and extent {}",
        layout.size(),
        layout.extent()
    )
}

/// The reach of a non-empty range of copies of `item` that lie `stride` apart.
#[inline]
fn of_copies(item: &Item, stride: isize, range: Range<usize>) -> Reach {
    let outline = item.outline();
    let (first, head) = divide(range.start, outline.size);
    let (last, tail) = divide(range.end, outline.size);
    let offset = |index: usize| index as i128 * stride as i128;
    if first == last {
        return of_item(item, head..tail).moved(offset(first));
    }
    let mut reach = Reach::NOTHING;
    let first_whole = first + usize::from(head > 0);
    if first_whole < last {
        let (near, far) = (offset(first_whole), offset(last - 1));
        let (lowest, highest) = if stride < 0 { (far, near) } else { (near, far) };
        reach = Reach { low: lowest + outline.low as i128, high: highest + outline.high as i128 };
    }
    if head > 0 {
        reach = reach.with(of_item(item, head..outline.size).moved(offset(first)));
    }
    if tail > 0 {
        reach = reach.with(of_item(item, 0..tail).moved(offset(last)));
    }
    reach
}

#[inline]
fn of_item(item: &Item, range: Range<usize>) -> Reach {
    match item {
        Item::Block(_) => Reach { low: range.start as i128, high: range.end as i128 },
        Item::Nested(body) => of_body(body, range),
    }
}

/// Only the two ends of the range descend further, so shared bodies cost no more than their depth.
fn of_body(body: &Body, range: Range<usize>) -> Reach {
    let of_part = |part: &Part| {
        let end = part.size().min(range.end - part.position);
        let inside = range.start.saturating_sub(part.position)..end;
        of_copies(&part.item, part.stride, inside).moved(part.at as i128)
    };
    let parts = body.parts_from(range.start);
    match &parts[..parts.partition_point(|part| part.position < range.end)] {
        [first, .., last] if body.ascending => of_part(first).with(of_part(last)),
        parts => parts.iter().map(of_part).fold(Reach::NOTHING, Reach::with),
    }
}
