//! The built-in reductions, and the bits of floating-point results.

use std::fmt::Debug;

use transport::collective::*;

use super::first_ranks;
use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(built_in_reductions).ranks(3),
        case!(floating_point_sums_have_the_same_bits).ranks(8),
    ]
}

/// Reduces every way of giving `values` to three members.
fn check_op<E: Element + PartialEq + Debug>(
    t: &mut impl Transport,
    values: &[E],
    op: ReduceOp,
    reference: impl Fn(E, E) -> E,
) -> Checked {
    let value = |at: usize, rank: u32| values[at / values.len().pow(rank) % values.len()];
    let mut data: Vec<_> = (0..values.len().pow(3)).map(|at| value(at, t.rank())).collect();
    Team::world(t)?.allreduce(t, None, &mut data, op)?;
    for (at, got) in data.into_iter().enumerate() {
        let expected = reference(reference(value(at, 0), value(at, 1)), value(at, 2));
        // As text, a NaN equals itself.
        assert_eq!(format!("{got:?}"), format!("{expected:?}"), "{op:?} of {:?} at {at}", E::TYPE);
    }
    Ok(())
}

fn built_in_reductions<T: Transport>(t: &mut T, _: &World<T>) -> Checked {
    use ReduceOp::*;
    macro_rules! integers {
        ($($e:ty),*) => {$(
            let values = &[0, 1, 6, <$e>::MAX, <$e>::MIN + 3];
            check_op(t, values, Sum, <$e>::wrapping_add)?;
            check_op(t, values, Product, <$e>::wrapping_mul)?;
            check_op(t, values, Min, <$e>::min)?;
            check_op(t, values, Max, <$e>::max)?;
            check_op(t, values, BitAnd, |a, b| a & b)?;
            check_op(t, values, BitOr, |a, b| a | b)?;
            check_op(t, values, BitXor, |a, b| a ^ b)?;
            check_op(t, values, LogicalAnd, |a, b| (a != 0 && b != 0).into())?;
            check_op(t, values, LogicalOr, |a, b| (a != 0 || b != 0).into())?;
            check_op(t, values, LogicalXor, |a, b| ((a == 0) != (b == 0)).into())?;
        )*};
    }
    macro_rules! floats {
        ($($e:ty),*) => {$(
            let values = &[0.5, -3.0, 8.0, <$e>::INFINITY, <$e>::NAN];
            check_op(t, values, Sum, |a, b| a + b)?;
            check_op(t, values, Product, |a, b| a * b)?;
            check_op(t, values, Min, <$e>::min)?;
            check_op(t, values, Max, <$e>::max)?;
        )*};
    }
    macro_rules! located {
        ($($e:ty: $index:ty),*) => {$(
            let values = [(<$e>::MIN, 7), (2 as $e, 5), (2 as $e, 3), (<$e>::MAX, 9)];
            let values = &values.map(|(value, index)| Located::<$e, $index> { value, index });
            check_op(t, values, MinLoc, |a, b| if (b.value, b.index) < (a.value, a.index) { b } else { a })?;
            check_op(t, values, MaxLoc, |a, b| if (b.value, a.index) > (a.value, b.index) { b } else { a })?;
        )*};
    }
    integers!(i8, u8, i16, u16, i32, u32, i64, u64);
    floats!(f32, f64);
    located!(i32: u32, u32: u32, f32: u32, i64: u64, u64: u64, f64: u64);
    Ok(())
}

fn floating_point_sums_have_the_same_bits<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let team = first_ranks(t, 7)?;
    for count in [1, 50, 9000] {
        let term =
            |rank: u32, at: u32| f64::from(at * 7 + rank).sin() * 10f64.powi(rank as i32 % 4);
        let input: Vec<_> = (0..count).map(|at| term(w.rank(), at)).collect();
        let mut results = Vec::new();
        for late in 0..3 {
            if w.rank() == 2 * late {
                linger(t);
            }
            let mut sums = vec![0.0; input.len()];
            let Some(team) = &team else {
                results.extend(w.gather_bytes(t, &[])?.into_iter().take(7));
                continue;
            };
            team.allreduce(t, Some(&input), &mut sums, ReduceOp::Sum)?;
            let error = |at: u32, sum: f64| sum - (0..7).map(|r| term(r, at)).sum::<f64>();
            assert!((0..).zip(&sums).all(|(at, &sum)| error(at, sum).abs() < 1e-9));
            results.extend(w.gather_bytes(t, bytemuck::cast_slice(&sums))?.into_iter().take(7));
        }
        assert!(results.iter().all(|bits| *bits == results[0]), "{count} sums differ");
    }
    Ok(())
}
