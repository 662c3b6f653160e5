//! PAMI's objects and rules in Rust. `transport-pami-emu` re-exports all of it, has an example, and
//! adds the C interface.
//!
//! It is a crate apart because Cargo keeps only one build of a crate that is also a shared library,
//! and would build whatever depends on that again at each change of profile or features.

mod as_ops;
mod client;
mod collective;
mod configuration;
mod context;
mod dispatch;
mod endpoint;
mod event;
mod fence;
mod geometry;
mod hints;
mod ledger;
mod paths;
mod rma;
mod rmw;
mod scope;
mod send;
mod types;
mod work;

pub use client::Client;
pub use collective::{Counts, Kind, Side, Xfer};
pub use configuration::{Attribute, Value};
pub use context::{Context, SharedContext};
pub use dispatch::{Incoming, MAX_DISPATCH, Recv};
pub use endpoint::{MAX_CONTEXTS, pack_endpoint, unpack_endpoint};
pub use event::{Event, Events};
pub use geometry::{Geometry, Members};
pub use hints::{Hint, Hints};
pub use paths::{Beneath, Calls, Paths};
pub use rma::Target;
pub use rmw::{Rmw, Update};
pub use scope::Scope;
pub use send::Envelope;
pub use types::{DataFunction, Element, Stream, Type, TypeBuilder};
pub use work::{Progress, WorkQueue};
