//! Types: the core's layouts, with an atom and perhaps an element type.

mod builder;
mod element;
mod function;
#[cfg(target_arch = "x86_64")]
mod long_double;
mod stream;

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock, OnceLock};

pub use builder::TypeBuilder;
pub use element::Element;
pub use function::DataFunction;
pub use stream::Stream;
use transport::{Layout, Result, error};

/// The longest atom in bytes.
pub(crate) const MAX_ATOM: usize = 128;

/// A complete type: where the bytes of a stream lie in memory. Immutable and cheap to clone.
#[derive(Clone, Debug)]
pub struct Type(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    layout: Layout,
    atom: usize,
    /// The greatest common divisor of the lengths of its blocks, which is 0 if it has none.
    grain: usize,
    element: Option<Element>,
    image: OnceLock<Vec<u8>>,
}

/// A checksum of what follows, the atom, the grain, and the element's number plus one.
type ImageHead = [u64; 4];

fn checksum(bytes: &[u8]) -> u64 {
    rustc_hash::FxBuildHasher.hash_one((bytes, "PAMI type"))
}

impl Type {
    fn new(layout: Layout, atom: usize, grain: usize, element: Option<Element>) -> Self {
        Type(Arc::new(Inner { layout, atom, grain, element, image: OnceLock::new() }))
    }

    /// A predefined type.
    pub fn of(element: Element) -> &'static Type {
        static ALL: LazyLock<[Type; Element::ALL.len()]> = LazyLock::new(|| {
            Element::ALL.map(|element| {
                let layout = Layout::contiguous(element.size()).expect("an element is short");
                Type::new(layout, element.size(), element.size(), Some(element))
            })
        });
        &ALL[element as usize]
    }

    /// The packed bytes in one repetition.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.layout.size()
    }

    /// The distance in bytes from one repetition to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.0.layout.extent()
    }

    /// The bytes that a user's data function never gets in parts.
    pub fn atom(&self) -> usize {
        self.0.atom
    }

    /// The predefined type that it consists of, if there is just one.
    pub fn element(&self) -> Option<Element> {
        self.0.element
    }

    /// Its layout, unless that is consecutive bytes.
    #[inline]
    pub(crate) fn holes(&self) -> Option<&Layout> {
        Some(&self.0.layout).filter(|layout| layout.size() == 0 || !layout.is_contiguous())
    }

    /// An image from which [`deserialize`](Self::deserialize) rebuilds it in any process.
    pub fn serialize(&self) -> &[u8] {
        let Inner { layout, atom, grain, element, image } = &*self.0;
        image.get_or_init(|| {
            let head = [*atom as u64, *grain as u64, element.map_or(0, |e| e as u64 + 1)];
            let body = [bytemuck::bytes_of(&head), layout.to_bytes()].concat();
            [&checksum(&body).to_ne_bytes(), &body[..]].concat()
        })
    }

    /// Reads an image, and refuses one that has been damaged.
    pub fn deserialize(image: &[u8]) -> Result<Type> {
        let damaged = || error!(Invalid, "these bytes are not a serialised type, or were damaged");
        let (head, layout) = image.split_at_checked(size_of::<ImageHead>()).ok_or_else(damaged)?;
        let [sum, atom, grain, element]: ImageHead = bytemuck::pod_read_unaligned(head);
        let element = match element.checked_sub(1) {
            Some(number) => Some(*Element::ALL.get(number as usize).ok_or_else(damaged)?),
            None => None,
        };
        if sum != checksum(&image[size_of::<u64>()..]) || !(1..=MAX_ATOM as u64).contains(&atom) {
            return Err(damaged());
        }
        Ok(Type::new(Layout::from_bytes(layout)?, atom as usize, grain as usize, element))
    }
}
