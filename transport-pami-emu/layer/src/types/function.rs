//! Data functions: how arriving bytes are combined with those that are there.

use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

use bytemuck::Pod;
use transport::collective::{ElementType, ReduceOp, Reduction};
use transport::{Combine, Result, error};

#[cfg(target_arch = "x86_64")]
use super::long_double::LongDouble;
use super::{Element, Type};

type Fold = dyn Fn(&mut [u8], &[u8]) + Send + Sync;

/// Computes `target = target op source`.
#[derive(Clone, Default)]
pub enum DataFunction {
    /// Takes the source.
    #[default]
    Copy,
    /// Keeps the target.
    Noop,
    /// A predefined operation, for types that consist of one suitable [`Element`]. On a tie,
    /// `MinLoc` and `MaxLoc` keep the lower index.
    Predefined(ReduceOp),
    /// `fold(target, source)`, on runs of whole atoms. A reduction keeps its operands in order.
    User(Arc<Fold>),
}

impl DataFunction {
    /// The function on elements of a type, unless it is not defined on them.
    pub(crate) fn reduction(&self, ty: &Type) -> Result<Reduction> {
        match self {
            DataFunction::Copy => Reduction::from_bytes(1, <[u8]>::copy_from_slice),
            DataFunction::Noop => Reduction::from_bytes(1, |_, _| ()),
            DataFunction::User(fold) => {
                let fold = fold.clone();
                Reduction::from_bytes(ty.atom(), move |target, source| fold(target, source))
            }
            DataFunction::Predefined(op) => {
                let element = ty.element().ok_or_else(|| {
                    error!(Invalid, "{op:?} needs a type that is built from one predefined type")
                })?;
                let undefined = || Err(error!(Invalid, "{op:?} is not defined on {element:?}"));
                predefined(element, *op).unwrap_or_else(undefined).map(Reduction::commutative)
            }
        }
    }

    /// The same for a sink, which needs none to copy.
    pub(crate) fn combine(&self, ty: &Type) -> Result<Option<Combine>> {
        if let DataFunction::Copy = self {
            return Ok(None);
        }
        let reduction = self.reduction(ty)?;
        Combine::new(reduction.element_size(), move |into, from| reduction.apply(into, from))
            .map(Some)
    }
}

fn predefined(element: Element, op: ReduceOp) -> Option<Result<Reduction>> {
    use Element::*;
    let logical = matches!(op, ReduceOp::LogicalAnd | ReduceOp::LogicalOr | ReduceOp::LogicalXor);
    let built_in = match element {
        Logical1 | Logical2 | Logical4 | Logical8 if !logical => return None,
        Byte | UnsignedChar | Logical1 => ElementType::U8,
        UnsignedShort | Logical2 => ElementType::U16,
        UnsignedInt | Logical4 => ElementType::U32,
        UnsignedLong | UnsignedLongLong | Logical8 => ElementType::U64,
        SignedChar => ElementType::I8,
        SignedShort => ElementType::I16,
        SignedInt => ElementType::I32,
        SignedLong | SignedLongLong => ElementType::I64,
        Float => ElementType::F32,
        Double => ElementType::F64,
        SingleComplex => return complex::<f32>(op),
        DoubleComplex => return complex::<f64>(op),
        Loc2Int => return located::<i32, i32>(element, op),
        Loc2Float => return located::<f32, f32>(element, op),
        Loc2Double => return located::<f64, f64>(element, op),
        LocShortInt => return located::<i16, i32>(element, op),
        LocFloatInt => return located::<f32, i32>(element, op),
        LocDoubleInt => return located::<f64, i32>(element, op),
        LocLongInt => return located::<i64, i32>(element, op),
        LongDouble | LocLongDoubleInt => return long_double(element, op),
    };
    Some(Reduction::new(built_in, op))
}

fn complex<T>(op: ReduceOp) -> Option<Result<Reduction>>
where
    T: Pod + Add<Output = T> + Sub<Output = T> + Mul<Output = T>,
{
    match op {
        ReduceOp::Sum => Some(Reduction::custom(|[a, b]: [T; 2], [c, d]| [a + c, b + d])),
        ReduceOp::Product => {
            Some(Reduction::custom(|[a, b]: [T; 2], [c, d]| [a * c - b * d, a * d + b * c]))
        }
        _ => None,
    }
}

/// In every pair the index begins at the middle.
fn located<V: Pod + PartialOrd, I: Pod + PartialOrd>(
    element: Element,
    op: ReduceOp,
) -> Option<Result<Reduction>> {
    let beats = match op {
        ReduceOp::MaxLoc => V::gt,
        ReduceOp::MinLoc => V::lt,
        _ => return None,
    };
    let size = element.size();
    let read = move |pair: &[u8]| -> (V, I) {
        let (value, index) = (&pair[..size_of::<V>()], &pair[size / 2..][..size_of::<I>()]);
        (bytemuck::pod_read_unaligned(value), bytemuck::pod_read_unaligned(index))
    };
    Some(Reduction::from_bytes(size, move |targets, sources| {
        for (target, source) in targets.chunks_exact_mut(size).zip(sources.chunks_exact(size)) {
            let (old, new) = (read(target), read(source));
            if beats(&new.0, &old.0) || (new.0 == old.0 && new.1 < old.1) {
                target.copy_from_slice(source);
            }
        }
    }))
}

#[cfg(target_arch = "x86_64")]
fn long_double(element: Element, op: ReduceOp) -> Option<Result<Reduction>> {
    let combine: fn(LongDouble, LongDouble) -> LongDouble = match op {
        _ if element != Element::LongDouble => return located::<LongDouble, i32>(element, op),
        ReduceOp::Sum => LongDouble::plus,
        ReduceOp::Product => LongDouble::times,
        ReduceOp::Max => |a, b| if b > a { b } else { a },
        ReduceOp::Min => |a, b| if b < a { b } else { a },
        _ => return None,
    };
    Some(Reduction::custom(combine))
}

#[cfg(not(target_arch = "x86_64"))]
fn long_double(_: Element, _: ReduceOp) -> Option<Result<Reduction>> {
    Some(Err(error!(Unsupported, "long double is computed only on x86-64: give a function")))
}

impl fmt::Debug for DataFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            DataFunction::Copy => f.write_str("Copy"),
            DataFunction::Noop => f.write_str("Noop"),
            DataFunction::Predefined(op) => op.fmt(f),
            DataFunction::User(_) => f.write_str("User"),
        }
    }
}
