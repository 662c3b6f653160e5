//! Teams of endpoints, and the collective operations on them, for any
//! [`Transport`](crate::Transport).
//!
//! Every member of a [`Team`] starts the same collectives in the same order. There are three ways
//! to run one:
//!
//! - Calls such as [`Team::allreduce`] borrow typed slices and wait.
//! - [`Team::run`] takes a [`Collective`] and buffers, which it uses where they are, and waits.
//! - [`Team::start`] takes the same and a [`Notify`](crate::Notify), like any operation of
//!   [`Ops`](crate::Ops). It works inside handlers, and as a future.
//!
//! ```
//! use transport_core::collective::{ReduceOp, Team};
//! use transport_core::{Result, Transport};
//!
//! fn mean(context: &mut impl Transport, mine: f64) -> Result<f64> {
//!     let world = Team::world(context)?;
//!     let mut sum = [mine];
//!     world.allreduce(context, None, &mut sum, ReduceOp::Sum)?;
//!     Ok(sum[0] / f64::from(world.size()))
//! }
//! ```

mod blocking;
mod engine;
mod grid;
mod kernels;
mod plan;
mod reduction;
mod region;
mod request;
mod schedule;
mod team;
mod wait;

pub(crate) use engine::notes_read;
pub use grid::Grid;
pub use reduction::{Element, ElementType, Located, ReduceOp, Reducer, Reduction};
pub use region::TeamRegion;
pub use request::{Collective, Parts};
pub use team::Team;

/// A hash that is the same in every process and every build.
fn digest(words: impl IntoIterator<Item = u64>) -> u64 {
    // The finaliser of SplitMix64.
    words.into_iter().fold(0, |state: u64, word| {
        let mut z = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    })
}
