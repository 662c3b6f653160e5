//! How the elements of a reduction are combined.

use std::fmt;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::kernels::{self, Kernel};
use super::schedule::Merge;
use crate::{Result, error};

/// A built-in way to combine two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    /// Adds; integers wrap.
    Sum,
    /// Multiplies; integers wrap.
    Product,
    /// Keeps the smaller. A NaN loses to any number.
    Min,
    /// Keeps the larger. A NaN loses to any number.
    Max,
    /// Bitwise and, of integers.
    BitAnd,
    /// Bitwise or, of integers.
    BitOr,
    /// Bitwise exclusive or, of integers.
    BitXor,
    /// 1 if both integers are non-zero, else 0.
    LogicalAnd,
    /// 1 if either integer is non-zero, else 0.
    LogicalOr,
    /// 1 if just one integer is non-zero, else 0.
    LogicalXor,
    /// Keeps the [`Located`] with the smaller value, or on a tie the smaller index.
    MinLoc,
    /// Keeps the [`Located`] with the larger value, or on a tie the smaller index.
    MaxLoc,
}

impl ReduceOp {
    /// Every operation.
    pub const ALL: [Self; 12] = [
        Self::Sum,
        Self::Product,
        Self::Min,
        Self::Max,
        Self::BitAnd,
        Self::BitOr,
        Self::BitXor,
        Self::LogicalAnd,
        Self::LogicalOr,
        Self::LogicalXor,
        Self::MinLoc,
        Self::MaxLoc,
    ];
}

/// A value and where it was found. The index is the unsigned integer as wide as the value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Located<V, I> {
    /// What is compared.
    pub value: V,
    /// Any number that says where the value comes from, such as a rank.
    pub index: I,
}

/// A Rust type that the built-in operations work on.
pub trait Element: Pod {
    /// Its name at run time.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($name:ident: $element:ty),* ; $($located:ident: $value:ty, $index:ty);*) => {
        /// The element type of a built-in reduction.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ElementType {
            $(#[doc = concat!("`", stringify!($element), "`.")] $name,)*
            $(#[doc = concat!("`Located<", stringify!($value, $index), ">`.")] $located,)*
        }

        impl ElementType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$name,)* $(Self::$located,)*];

            /// Bytes in one element.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$name => size_of::<$element>(),)*
                    $(Self::$located => size_of::<Located<$value, $index>>(),)*
                }
            }
        }

        $(impl Element for $element {
            const TYPE: ElementType = ElementType::$name;
        })*
        $(
            // SAFETY: both fields are numbers.
            unsafe impl Zeroable for Located<$value, $index> {}
            // SAFETY: two numbers of one size and alignment leave no padding.
            unsafe impl Pod for Located<$value, $index> {}
            impl Element for Located<$value, $index> {
                const TYPE: ElementType = ElementType::$located;
            }
        )*
    };
}
elements! {
    I8: i8, U8: u8, I16: i16, U16: u16, I32: i32, U32: u32, I64: i64, U64: u64, F32: f32, F64: f64;
    LocatedI32: i32, u32; LocatedU32: u32, u32; LocatedF32: f32, u32;
    LocatedI64: i64, u64; LocatedU64: u64, u64; LocatedF64: f64, u64
}

/// An element type and an associative function on it. Clones are cheap.
#[derive(Clone)]
pub struct Reduction {
    element_size: u32,
    commutative: bool,
    function: Function,
}

#[derive(Clone)]
enum Function {
    BuiltIn(ElementType, ReduceOp, Kernel),
    Custom(Arc<Fold>),
}

type Fold = dyn Fn(&mut [u8], &[u8]) + Send + Sync;

impl Reduction {
    /// A built-in reduction. Fails if the type lacks the operation.
    #[inline]
    pub fn new(element: ElementType, op: ReduceOp) -> Result<Self> {
        let kernel = kernels::find(element, op).ok_or_else(|| undefined(element, op))?;
        let function = Function::BuiltIn(element, op, kernel);
        Ok(Reduction { element_size: element.size() as u32, commutative: true, function })
    }

    /// A built-in reduction on a Rust type.
    #[inline]
    pub fn of<T: Element>(op: ReduceOp) -> Result<Self> {
        Self::new(T::TYPE, op)
    }

    /// A reduction by `combine(left, right)`, where `left` stands for lower ranks than `right`.
    pub fn custom<T: Pod>(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Result<Self> {
        Self::from_bytes(size_of::<T>(), move |left, right| {
            kernels::zip(left, None, right, &combine)
        })
    }

    /// A reduction by `fold(left, right)`, which leaves its results in `left`.
    ///
    /// Both hold the same whole number of elements, at least one, and `left` stands for lower
    /// ranks than `right`. Elements are aligned, up to 64 bytes, if the caller's buffers are.
    pub fn from_bytes(
        element_size: usize,
        fold: impl Fn(&mut [u8], &[u8]) + Send + Sync + 'static,
    ) -> Result<Self> {
        let Ok(element_size @ 1..) = u32::try_from(element_size) else {
            return Err(error!(
                Invalid,
                "an element has 1 to {} bytes, not {element_size}",
                u32::MAX
            ));
        };
        Ok(Reduction {
            element_size,
            commutative: false,
            function: Function::Custom(Arc::new(fold)),
        })
    }

    /// Promises that the operands may be swapped, which makes long reductions faster.
    #[must_use]
    pub fn commutative(mut self) -> Self {
        self.commutative = true;
        self
    }

    /// Whether the operands may be swapped.
    pub fn is_commutative(&self) -> bool {
        self.commutative
    }

    /// Bytes in one element.
    #[inline]
    pub fn element_size(&self) -> usize {
        self.element_size as usize
    }

    /// Combines `right` into `left`, for as many whole elements as both hold.
    #[inline]
    pub fn apply(&self, left: &mut [u8], right: &[u8]) {
        self.merge(Merge::Onto, left, right);
    }

    /// Makes `into` what `how` asks of the bytes that have `arrived`.
    #[inline(always)]
    pub(super) fn merge(&self, how: Merge<&[u8]>, into: &mut [u8], arrived: &[u8]) {
        let (left, right) = match how {
            Merge::Replace => return into.copy_from_slice(arrived),
            Merge::Onto => (None, arrived),
            Merge::After(operand) => (Some(operand), arrived),
            Merge::Before(operand) => (Some(arrived), operand),
        };
        match &self.function {
            Function::BuiltIn(.., kernel) => kernel(into, left, right),
            Function::Custom(fold) => {
                left.into_iter().for_each(|left| into.copy_from_slice(left));
                let len = into.len().min(right.len()) / self.element_size() * self.element_size();
                if len > 0 {
                    fold(&mut into[..len], &right[..len]);
                }
            }
        }
    }

    /// Whether its function neither panics nor needs alignment.
    #[inline]
    pub(super) fn is_built_in(&self) -> bool {
        matches!(self.function, Function::BuiltIn(..))
    }

    /// A number that tells reductions apart, as far as two processes can.
    #[inline]
    pub(super) fn identity(&self) -> u64 {
        let function = match self.function {
            Function::BuiltIn(element, op, _) => (element as u64) << 8 | op as u64,
            Function::Custom(_) => 0xffff,
        };
        u64::from(self.element_size) << 32 | u64::from(self.commutative) << 16 | function
    }
}

#[cold]
fn undefined(element: ElementType, op: ReduceOp) -> crate::Error {
    let defined = ReduceOp::ALL.into_iter().filter(|&op| kernels::find(element, op).is_some());
    error!(Invalid, "{element:?} has no {op:?}, only {:?}", defined.collect::<Vec<_>>())
}

impl fmt::Debug for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.function {
            Function::BuiltIn(element, op, _) => write!(f, "{op:?} of {element:?}"),
            Function::Custom(_) => write!(f, "a function of {}-byte elements", self.element_size),
        }
    }
}

/// What reduces slices of `T`: a [`ReduceOp`], or a reference to a [`Reduction`].
pub trait Reducer<T> {
    /// The reduction, unless it does not suit `T`.
    fn reduction(self) -> Result<Reduction>;
}

impl<T: Element> Reducer<T> for ReduceOp {
    #[inline]
    fn reduction(self) -> Result<Reduction> {
        Reduction::of::<T>(self)
    }
}

impl<T> Reducer<T> for &Reduction {
    fn reduction(self) -> Result<Reduction> {
        Ok(self.clone())
    }
}
