//! The loops of the built-in reductions.

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::{ElementType, Located, ReduceOp};

/// Makes the first run of elements the combination of the other two, at any alignment. Without a
/// left operand, the first run is that too.
pub(super) type Kernel = fn(&mut [u8], Option<&[u8]>, &[u8]);

/// Combines element by element, with the widest vectors that pay on this processor.
#[inline(always)]
pub(super) fn zip<T: Pod>(
    into: &mut [u8],
    left: Option<&[u8]>,
    right: &[u8],
    combine: impl Fn(T, T) -> T,
) {
    if into.len() == size_of::<T>() {
        return each(into, left, right, combine);
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide<T: Pod>(
            into: &mut [u8],
            left: Option<&[u8]>,
            right: &[u8],
            combine: impl Fn(T, T) -> T,
        ) {
            each(into, left, right, combine);
        }
        // SAFETY: the processor has AVX2.
        return unsafe { wide(into, left, right, combine) };
    }
    each(into, left, right, combine);
}

#[inline(always)]
fn each<T: Pod>(into: &mut [u8], left: Option<&[u8]>, right: &[u8], combine: impl Fn(T, T) -> T) {
    let size = size_of::<T>();
    let both = |left: &[u8], right| combine(pod_read_unaligned(left), pod_read_unaligned(right));
    let pairs = into.chunks_exact_mut(size).zip(right.chunks_exact(size));
    match left {
        Some(left) => pairs
            .zip(left.chunks_exact(size))
            .for_each(|((into, right), left)| into.copy_from_slice(bytes_of(&both(left, right)))),
        None => pairs.for_each(|(into, right)| {
            let result = both(into, right);
            into.copy_from_slice(bytes_of(&result));
        }),
    }
}

/// Whether `value` is a NaN.
#[inline(always)]
fn unordered<T: PartialOrd>(value: &T) -> bool {
    value.partial_cmp(value).is_none()
}

#[inline(always)]
fn extreme<T: PartialOrd>(a: T, b: T, beats: impl Fn(&T, &T) -> bool) -> T {
    if beats(&b, &a) | unordered(&a) { b } else { a }
}

#[inline(always)]
fn extreme_at<V: PartialOrd, I: Ord>(
    a: Located<V, I>,
    b: Located<V, I>,
    beats: impl Fn(&V, &V) -> bool,
) -> Located<V, I> {
    let wins = |x: &V, y: &V| beats(x, y) | (unordered(y) & !unordered(x));
    if wins(&b.value, &a.value) | (!wins(&a.value, &b.value) & (b.index < a.index)) { b } else { a }
}

macro_rules! kernel {
    ($element:ty, $combine:expr) => {
        Some((|into, left, right| zip::<$element>(into, left, right, $combine)) as Kernel)
    };
}

macro_rules! ordered {
    ($element:ty, $op:ident, $extreme:ident, $min:ident, $max:ident, $other:expr) => {
        match $op {
            ReduceOp::$min => kernel!($element, |a, b| $extreme(a, b, PartialOrd::lt)),
            ReduceOp::$max => kernel!($element, |a, b| $extreme(a, b, PartialOrd::gt)),
            _ => $other,
        }
    };
}

macro_rules! unsigned {
    ($element:ty, $op:ident) => {
        match $op {
            ReduceOp::Sum => kernel!($element, <$element>::wrapping_add),
            ReduceOp::Product => kernel!($element, <$element>::wrapping_mul),
            ReduceOp::BitAnd => kernel!($element, |a, b| a & b),
            ReduceOp::BitOr => kernel!($element, |a, b| a | b),
            ReduceOp::BitXor => kernel!($element, |a, b| a ^ b),
            ReduceOp::LogicalAnd => kernel!($element, |a, b| ((a != 0) & (b != 0)).into()),
            ReduceOp::LogicalOr => kernel!($element, |a, b| ((a | b) != 0).into()),
            ReduceOp::LogicalXor => kernel!($element, |a, b| ((a != 0) ^ (b != 0)).into()),
            _ => ordered!($element, $op, extreme, Min, Max, None),
        }
    };
}

macro_rules! float {
    ($element:ty, $op:ident) => {
        match $op {
            ReduceOp::Sum => kernel!($element, |a, b| a + b),
            ReduceOp::Product => kernel!($element, |a, b| a * b),
            _ => ordered!($element, $op, extreme, Min, Max, None),
        }
    };
}

/// The loop for `op`, if the type has it.
#[inline]
pub(super) fn find(element: ElementType, op: ReduceOp) -> Option<Kernel> {
    use ElementType as E;
    match element {
        E::U8 => unsigned!(u8, op),
        E::U16 => unsigned!(u16, op),
        E::U32 => unsigned!(u32, op),
        E::U64 => unsigned!(u64, op),
        // Only comparisons see the sign.
        E::I8 => ordered!(i8, op, extreme, Min, Max, find(E::U8, op)),
        E::I16 => ordered!(i16, op, extreme, Min, Max, find(E::U16, op)),
        E::I32 => ordered!(i32, op, extreme, Min, Max, find(E::U32, op)),
        E::I64 => ordered!(i64, op, extreme, Min, Max, find(E::U64, op)),
        E::F32 => float!(f32, op),
        E::F64 => float!(f64, op),
        E::LocatedI32 => ordered!(Located<i32, u32>, op, extreme_at, MinLoc, MaxLoc, None),
        E::LocatedU32 => ordered!(Located<u32, u32>, op, extreme_at, MinLoc, MaxLoc, None),
        E::LocatedF32 => ordered!(Located<f32, u32>, op, extreme_at, MinLoc, MaxLoc, None),
        E::LocatedI64 => ordered!(Located<i64, u64>, op, extreme_at, MinLoc, MaxLoc, None),
        E::LocatedU64 => ordered!(Located<u64, u64>, op, extreme_at, MinLoc, MaxLoc, None),
        E::LocatedF64 => ordered!(Located<f64, u64>, op, extreme_at, MinLoc, MaxLoc, None),
    }
}
