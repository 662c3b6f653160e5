//! The `Transport` and `Driver` traits, and everything that is written once between them.
//!
//! Applications depend on the `transport` crate, which re-exports this one and opens back ends.

mod atomic;
pub mod driver;
mod endpoint;
mod error;
pub mod layout;
pub mod roster;

pub use atomic::{Atomic, AtomicElement, AtomicOp, AtomicType, AtomicVector};
pub use endpoint::{Endpoint, Process};
pub use error::{Error, ErrorKind, Result};
pub use layout::{Layout, LayoutBuilder};
