//! Layouts: where the bytes of a packed stream lie in memory, and copies between them.
//!
//! A [`Layout`] lists blocks in stream order and repeats without end, each repetition one
//! [extent](Layout::extent) after the last. A transfer names a range of that stream, so it may
//! start and stop inside a block. Blocks may lie before the origin and may overlap; where a
//! destination's blocks overlap, later bytes win.

mod bounds;
mod builder;
mod cache;
mod copier;
mod kernels;
mod plan;
mod runs;
mod shape;
#[cfg(target_arch = "x86_64")]
mod shuffle;
#[cfg(test)]
mod tests;
mod walk;
mod wire;

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub use builder::LayoutBuilder;
pub use copier::{Copier, Place, for_each_run};

use crate::{Result, error};
use shape::{Body, Item, Span};

/// Where the bytes of a packed stream lie in memory. Immutable and cheap to clone.
///
/// ```
/// use transport_core::Layout;
///
/// // The first two bytes of every three.
/// let layout = Layout::vector(2, 3)?;
/// let mut packed = [0; 4];
/// layout.pack(b"ab-cd-", 0, 0, &mut packed)?;
/// assert_eq!(&packed, b"abcd");
/// # Ok::<(), transport_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Layout(Arc<Inner>);

struct Inner {
    body: Arc<Body>,
    extent: isize,
    /// The shortest `item` that, repeated every `stride` bytes from `origin`, gives the stream.
    item: Item,
    origin: isize,
    stride: isize,
    bytes: OnceLock<Box<[u8]>>,
}

impl Layout {
    /// How many levels deep layouts may nest.
    pub const MAX_DEPTH: usize = 64;
    /// How many `blocks` and `nested` entries a layout may hold. A layout that is nested several
    /// times counts once.
    pub const MAX_ENTRIES: usize = 1 << 22;
    /// The longest serialised layout, in bytes.
    pub const MAX_BYTES: usize = wire::MAX_BYTES;

    /// `len` bytes with no holes.
    pub fn contiguous(len: usize) -> Result<Layout> {
        // The builder refuses a length that does not fit the stride.
        Layout::vector(len, len.cast_signed())
    }

    /// One block of `block` bytes every `stride` bytes.
    pub fn vector(block: usize, stride: isize) -> Result<Layout> {
        Layout::builder().blocks(block, 0, 1, stride).build()
    }

    /// Starts an empty layout.
    pub fn builder() -> LayoutBuilder {
        LayoutBuilder::default()
    }

    fn new(body: Arc<Body>, extent: isize) -> Layout {
        let (item, origin, stride) = match &*body.parts {
            [only] if only.count == 1 => (only.item.clone(), only.at, extent),
            [only] if only.continues_at(extent) => (only.item.clone(), only.at, only.stride),
            _ => (Item::Nested(body.clone()), 0, extent),
        };
        Layout(Arc::new(Inner { body, extent, item, origin, stride, bytes: OnceLock::new() }))
    }

    /// The packed bytes in one repetition. A layout of size 0 can carry only empty transfers.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.body.outline.size
    }

    /// The distance in bytes from one repetition to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.0.extent
    }

    /// True only if no two bytes of its stream lie in one place.
    pub(crate) fn is_disjoint(&self) -> bool {
        self.0.item.is_disjoint(Some(self.0.stride))
    }

    /// A non-zero number that this layout's clones share and no other layout of the process gets.
    #[inline]
    pub fn id(&self) -> u64 {
        self.0.body.id
    }

    /// Whether every stream position is its own displacement.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.0.origin == 0 && self.0.item.is_dense(self.0.stride)
    }

    /// The average length of the contiguous runs in one repetition, or 0 if there are none.
    #[inline]
    pub fn mean_block(&self) -> usize {
        self.0.body.outline.mean_run()
    }

    /// The layout as bytes that [`from_bytes`](Layout::from_bytes) accepts in any process.
    pub fn to_bytes(&self) -> &[u8] {
        self.0.bytes.get_or_init(|| wire::encode(&self.0.body, self.0.extent))
    }

    /// Rebuilds a layout from [`to_bytes`](Layout::to_bytes). The bytes need not be trusted: time
    /// and memory are linear in their length, and anything malformed is an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Layout> {
        wire::decode(bytes).map_err(|error| error.during("reading a serialised layout"))
    }

    /// The lowest and one past the highest displacement that stream bytes `start..start + len`
    /// touch, or `0..0` if `len` is 0. The range's length fits an `isize`.
    ///
    /// Fails if the layout is empty and `len` is not 0, or if a position overflows.
    #[inline]
    pub fn bounds(&self, start: usize, len: usize) -> Result<Range<isize>> {
        bounds::of_stream(self, start, len)
    }

    /// The displacement and length of each contiguous run of stream bytes `start..start + len`, in
    /// stream order. The runs mean nothing for a range that [`bounds`](Layout::bounds) refuses.
    pub fn runs(&self, start: usize, len: usize) -> impl Iterator<Item = (isize, usize)> {
        runs::Runs::new(self.span(start), if self.size() == 0 { 0 } else { len })
    }

    /// Fills `packed` with the stream from position `start`, reading `memory`, in which
    /// displacement 0 is at index `origin`. Copies nothing if a byte lies outside `memory`.
    pub fn pack(
        &self,
        memory: &[u8],
        origin: usize,
        start: usize,
        packed: &mut [u8],
    ) -> Result<()> {
        let from = self.place_in(std::ptr::from_ref(memory), origin, start, packed.len())?;
        // SAFETY: `place_in` checked the source, and the destination is all of `packed`.
        unsafe { copy_on_this_thread(Place::contiguous(packed.as_mut_ptr()), from, packed.len()) };
        Ok(())
    }

    /// The reverse of [`pack`](Layout::pack): scatters `packed` into `memory`, leaving the holes
    /// as they are.
    pub fn unpack(
        &self,
        memory: &mut [u8],
        origin: usize,
        start: usize,
        packed: &[u8],
    ) -> Result<()> {
        let to = self.place_in(std::ptr::from_mut(memory), origin, start, packed.len())?;
        let from = Place::contiguous(packed.as_ptr().cast_mut());
        // SAFETY: `place_in` checked the destination, and the source is all of `packed`.
        unsafe { copy_on_this_thread(to, from, packed.len()) };
        Ok(())
    }

    /// The place of a stream range, checked to lie inside `memory`.
    fn place_in(
        &self,
        memory: *const [u8],
        origin: usize,
        start: usize,
        len: usize,
    ) -> Result<Place<'_>> {
        let touched = self.bounds(start, len)?;
        let inside = |at| origin.checked_add_signed(at).is_some_and(|index| index <= memory.len());
        if len > 0 && !(inside(touched.start) && inside(touched.end)) {
            return Err(error!(
                OutOfBounds,
                "the layout touches displacements {touched:?} from index {origin}, \
                 outside a slice of {} bytes",
                memory.len()
            ));
        }
        let base = memory.cast::<u8>().cast_mut().wrapping_add(origin);
        Ok(Place { base, layout: Some(self), start })
    }

    #[inline]
    fn span(&self, start: usize) -> Span<'_> {
        Span::new(&self.0.item, self.0.origin, self.0.stride, start)
    }
}

/// [`Copier::copy`], with its safety contract, for callers that have no copier of their own.
unsafe fn copy_on_this_thread(to: Place, from: Place, len: usize) {
    thread_local!(static COPIER: Cell<Copier> = Cell::default());
    // The thread's copier is gone when a destructor calls us as the thread ends.
    let mut copier = COPIER.try_with(Cell::take).unwrap_or_default();
    // SAFETY: the caller's contract.
    unsafe { copier.copy(to, from, len) };
    let _ = COPIER.try_with(|slot| slot.set(copier));
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layout")
            .field("id", &self.id())
            .field("size", &self.size())
            .field("extent", &self.extent())
            .field("mean_block", &self.mean_block())
            .finish_non_exhaustive()
    }
}
