//! Descriptions of atomic operations.

pub(crate) mod cpu;

use crate::{Result, error};

/// The element type of an atomic operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum AtomicType {
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
}

impl AtomicType {
    /// Every type, in the order of its discriminant.
    pub const ALL: [Self; 6] = [Self::U32, Self::I32, Self::F32, Self::U64, Self::I64, Self::F64];

    /// Bytes in one element, which is also the alignment that it needs.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether `op` is defined on this type: the bitwise operations need integers.
    #[inline]
    pub const fn has(self, op: AtomicOp) -> bool {
        !matches!((self, op), (Self::F32 | Self::F64, AtomicOp::And | AtomicOp::Or | AtomicOp::Xor))
    }
}

/// What an atomic operation does to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    /// Leaves it as it is. Always fetches.
    Read,
    /// Replaces it. When fetching, this is a swap.
    Write,
    /// Replaces it if its bits equal those of the value to compare with.
    CompareSwap,
    /// Adds; integers wrap.
    Add,
    /// Keeps the smaller value.
    Min,
    /// Keeps the larger value.
    Max,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
}

impl AtomicOp {
    /// Every operation, in the order of its discriminant.
    pub const ALL: [Self; 9] = [
        Self::Read,
        Self::Write,
        Self::CompareSwap,
        Self::Add,
        Self::Min,
        Self::Max,
        Self::And,
        Self::Or,
        Self::Xor,
    ];
}

/// A Rust type that atomic operations work on.
pub trait AtomicElement: bytemuck::Pod {
    /// Its name at run time.
    const TYPE: AtomicType;
    /// Its bits, in the low end of a word.
    fn to_word(self) -> u64;
    /// The reverse of [`to_word`](Self::to_word).
    fn from_word(word: u64) -> Self;
}

macro_rules! elements {
    ($($element:ty: $name:ident as $bits:ty),*) => {$(
        impl AtomicElement for $element {
            const TYPE: AtomicType = AtomicType::$name;
            #[inline]
            fn to_word(self) -> u64 {
                bytemuck::cast::<_, $bits>(self).into()
            }
            #[inline]
            fn from_word(word: u64) -> Self {
                bytemuck::cast(word as $bits)
            }
        }
    )*};
}
elements!(u32: U32 as u32, i32: I32 as u32, f32: F32 as u32);
elements!(u64: U64 as u64, i64: I64 as u64, f64: F64 as u64);

/// An atomic operation on one element.
///
/// ```
/// # use transport_core::{Atomic, AtomicOp};
/// let fetch_add = Atomic::new(AtomicOp::Add, 1u64).fetching();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// The element's type.
    pub element: AtomicType,
    /// What is done to it.
    pub op: AtomicOp,
    /// Whether the old value comes back.
    pub fetch: bool,
    /// The operand's bits.
    pub operand: u64,
    /// The bits that [`AtomicOp::CompareSwap`] expects to find.
    pub compare: u64,
}

impl Atomic {
    /// Applies `op` with `operand`, without fetching.
    #[inline]
    pub fn new<T: AtomicElement>(op: AtomicOp, operand: T) -> Self {
        let fetch = op == AtomicOp::Read;
        Atomic { element: T::TYPE, op, fetch, operand: operand.to_word(), compare: 0 }
    }

    /// Fetches the value.
    #[inline]
    pub fn read<T: AtomicElement>() -> Self {
        Self::new(AtomicOp::Read, T::zeroed())
    }

    /// Stores `value` and fetches what was there.
    #[inline]
    pub fn swap<T: AtomicElement>(value: T) -> Self {
        Self::new(AtomicOp::Write, value).fetching()
    }

    /// Stores `new` if the element is `expected`, and fetches what was there.
    #[inline]
    pub fn compare_swap<T: AtomicElement>(expected: T, new: T) -> Self {
        Atomic { compare: expected.to_word(), ..Self::new(AtomicOp::CompareSwap, new).fetching() }
    }

    /// The same operation, with the old value coming back.
    #[inline]
    #[must_use]
    pub fn fetching(self) -> Self {
        Atomic { fetch: true, ..self }
    }
}

/// One operation on each of several consecutive elements. Each is atomic by itself.
#[derive(Clone, Copy, Debug)]
pub struct AtomicVector<'a> {
    /// The elements' type.
    pub element: AtomicType,
    /// What is done to each.
    pub op: AtomicOp,
    /// How many there are.
    pub count: usize,
    /// One operand for each element; empty for [`AtomicOp::Read`].
    pub operands: &'a [u8],
    /// One expected value for each element with [`AtomicOp::CompareSwap`]; otherwise empty.
    pub compares: &'a [u8],
}

impl<'a> AtomicVector<'a> {
    /// Applies `op` with one operand for each element.
    pub fn new<T: AtomicElement>(op: AtomicOp, operands: &'a [T]) -> Self {
        let (count, operands) = (operands.len(), bytemuck::cast_slice(operands));
        AtomicVector { element: T::TYPE, op, count, operands, compares: &[] }
    }

    /// Fetches `count` elements.
    pub fn read<T: AtomicElement>(count: usize) -> Self {
        AtomicVector { count, ..Self::new::<T>(AtomicOp::Read, &[]) }
    }

    /// Stores each of `new` where the matching one of `expected` is found.
    pub fn compare_swap<T: AtomicElement>(expected: &'a [T], new: &'a [T]) -> Self {
        let compares = bytemuck::cast_slice(expected);
        AtomicVector { compares, ..Self::new(AtomicOp::CompareSwap, new) }
    }

    /// The bytes that the operation covers, if its parts agree with each other.
    pub fn checked_len(&self) -> Result<usize> {
        let AtomicVector { element, op, count, operands, compares } = *self;
        if !element.has(op) {
            return Err(undefined(element, op));
        }
        let len = count.saturating_mul(element.size());
        let needed = |used: bool| if used { len } else { 0 };
        let needed = (needed(op != AtomicOp::Read), needed(op == AtomicOp::CompareSwap));
        let given = (operands.len(), compares.len());
        if given != needed {
            return Err(error!(
                Invalid,
                "atomic {op:?} on {count} {element:?} needs {needed:?} bytes of (operands, \
                 compares), not {given:?}"
            ));
        }
        Ok(len)
    }
}

#[cold]
pub(crate) fn undefined(element: AtomicType, op: AtomicOp) -> crate::Error {
    error!(Invalid, "atomic {op:?} is not defined on {element:?}: use an integer type")
}
