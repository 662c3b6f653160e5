//! Atomic operations by the processor's own instructions.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64};

use super::{Atomic, AtomicElement, AtomicOp, AtomicType, AtomicVector};

macro_rules! on_integer {
    ($cell:ty, $element:ty, $at:expr, $atomic:expr) => {{
        let cell = <$cell>::from_ptr($at.cast());
        let operand = <$element>::from_word($atomic.operand);
        match $atomic.op {
            AtomicOp::Read => cell.load(SeqCst),
            AtomicOp::Write => cell.swap(operand, SeqCst),
            AtomicOp::CompareSwap => {
                let expected = <$element>::from_word($atomic.compare);
                cell.compare_exchange(expected, operand, SeqCst, SeqCst).unwrap_or_else(|old| old)
            }
            AtomicOp::Add => cell.fetch_add(operand, SeqCst),
            AtomicOp::Min => cell.fetch_min(operand, SeqCst),
            AtomicOp::Max => cell.fetch_max(operand, SeqCst),
            AtomicOp::And => cell.fetch_and(operand, SeqCst),
            AtomicOp::Or => cell.fetch_or(operand, SeqCst),
            AtomicOp::Xor => cell.fetch_xor(operand, SeqCst),
        }
        .to_word()
    }};
}

macro_rules! float_arithmetic {
    ($cell:ty, $element:ty, $at:expr, $atomic:expr) => {{
        let operand = <$element>::from_word($atomic.operand);
        let update = |bits| {
            let old = <$element>::from_bits(bits);
            let new = match $atomic.op {
                AtomicOp::Add => old + operand,
                AtomicOp::Min => old.min(operand),
                _ => old.max(operand),
            };
            Some(new.to_bits())
        };
        let cell = <$cell>::from_ptr($at.cast());
        cell.fetch_update(SeqCst, SeqCst, update).unwrap_or_else(|old| old).to_word()
    }};
}

/// Applies `atomic` and returns the old bits.
///
/// # Safety
/// `at` must be valid and aligned for the element.
#[inline(always)]
pub(crate) unsafe fn apply(at: *mut u8, atomic: &Atomic) -> u64 {
    let arithmetic = matches!(atomic.op, AtomicOp::Add | AtomicOp::Min | AtomicOp::Max);
    // SAFETY: the caller vouches for `at`, and each arm's cell has the element's size.
    unsafe {
        match atomic.element {
            AtomicType::F32 if arithmetic => float_arithmetic!(AtomicU32, f32, at, atomic),
            AtomicType::F64 if arithmetic => float_arithmetic!(AtomicU64, f64, at, atomic),
            AtomicType::U32 | AtomicType::F32 => on_integer!(AtomicU32, u32, at, atomic),
            AtomicType::U64 | AtomicType::F64 => on_integer!(AtomicU64, u64, at, atomic),
            AtomicType::I32 => on_integer!(AtomicI32, i32, at, atomic),
            AtomicType::I64 => on_integer!(AtomicI64, i64, at, atomic),
        }
    }
}

/// Applies a checked `vector`, and stores the old values at `results` if that is given.
///
/// # Safety
/// `at` must be valid and aligned for the elements, and `results` writable for as many bytes.
pub(crate) unsafe fn apply_vector(
    at: *mut u8,
    vector: &AtomicVector<'_>,
    results: Option<*mut u8>,
) {
    use std::sync::atomic::Ordering::Relaxed;
    macro_rules! each {
        ($cell:ty, $bits:ty) => {{
            let input =
                |bytes: &[u8], i: usize| bytes.as_ptr().cast::<$bits>().add(i).read_unaligned();
            let cell = |i: usize| <$cell>::from_ptr(at.cast::<$bits>().add(i));
            let output =
                |to: *mut u8, i: usize, old| to.cast::<$bits>().add(i).write_unaligned(old);
            let AtomicVector { element, op, count, operands, compares } = *vector;
            // Plain loads and stores are atomic already, and many times faster than a swap.
            match (op, results) {
                (AtomicOp::Read, None) => {}
                (AtomicOp::Read, Some(to)) => {
                    (0..count).for_each(|i| output(to, i, cell(i).load(Relaxed)));
                }
                (AtomicOp::Write, None) => {
                    (0..count).for_each(|i| cell(i).store(input(operands, i), Relaxed));
                }
                _ => (0..count).for_each(|i| {
                    let operand = input(operands, i).into();
                    let compare = if compares.is_empty() { 0 } else { input(compares, i).into() };
                    let atomic = Atomic { element, op, fetch: true, operand, compare };
                    let old = apply(cell(i).as_ptr().cast(), &atomic);
                    if let Some(to) = results {
                        output(to, i, old as $bits);
                    }
                }),
            }
        }};
    }
    std::sync::atomic::fence(std::sync::atomic::Ordering::AcqRel);
    // SAFETY: the caller vouches for `at` and `results`, and a checked vector has an operand, and
    // if it has any an expected value, for each element.
    unsafe {
        if vector.element.size() == 4 { each!(AtomicU32, u32) } else { each!(AtomicU64, u64) }
    }
    std::sync::atomic::fence(std::sync::atomic::Ordering::AcqRel);
}
