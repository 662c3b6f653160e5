//! Describing a layout, entry by entry.

use std::fmt;

use super::shape::{Body, Item, Part, too_large};
use super::{Layout, wire};
use crate::Result;

/// Builds a [`Layout`] from entries in stream order.
///
/// A cursor starts at displacement 0. Each entry puts its copy `i` at
/// `cursor + offset + i * stride` and leaves the cursor at `cursor + offset + count * stride`.
/// The final cursor is the layout's extent. An entry with no bytes only moves the cursor.
///
/// ```
/// use transport_core::Layout;
///
/// // A 4-byte field and an 8-byte field of a 24-byte record, for every second record of ten.
/// let record = Layout::builder().blocks(4, 0, 1, 16).blocks(8, 0, 1, 8).build()?;
/// let records = Layout::builder().nested(&record, 0, 5, 48).build()?;
/// assert_eq!((records.size(), records.extent()), (60, 240));
/// # Ok::<(), transport_core::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct LayoutBuilder {
    parts: Vec<Part>,
    cursor: isize,
    overflowed: bool,
}

impl LayoutBuilder {
    /// Adds `count` blocks of `len` bytes.
    pub fn blocks(self, len: usize, offset: isize, count: usize, stride: isize) -> Self {
        self.add(Item::Block(len), offset, count, stride)
    }

    /// Adds `count` copies of one repetition of `layout`, whose own extent plays no part.
    pub fn nested(self, layout: &Layout, offset: isize, count: usize, stride: isize) -> Self {
        self.add(Item::Nested(layout.0.body.clone()), offset, count, stride)
    }

    /// Finishes the layout. Fails if its size or a displacement overflows, or if it is beyond
    /// [`Layout::MAX_DEPTH`] or [`Layout::MAX_ENTRIES`].
    pub fn build(self) -> Result<Layout> {
        if self.overflowed {
            return Err(too_large());
        }
        let body = Body::new(self.parts)?;
        wire::check_entries(&body)?;
        Ok(Layout::new(body, self.cursor))
    }

    fn add(mut self, item: Item, offset: isize, count: usize, stride: isize) -> Self {
        if let Some(at) = self.cursor.checked_add(offset)
            && let Ok(cursor) = isize::try_from(at as i128 + count as i128 * stride as i128)
        {
            self.parts.push(Part::new(item, at, count, stride));
            self.cursor = cursor;
        } else {
            self.overflowed = true;
        }
        self
    }
}

impl fmt::Debug for LayoutBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayoutBuilder")
            .field("entries", &self.parts.len())
            .field("cursor", &self.cursor)
            .finish_non_exhaustive()
    }
}
