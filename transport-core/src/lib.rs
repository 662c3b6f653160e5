//! The `Transport` and `Driver` traits, and everything that is written once between them.
//!
//! Applications depend on the `transport` crate, which re-exports this one and opens back ends.

mod atomic;
mod blocking;
mod capabilities;
pub mod collective;
mod completion;
mod context;
pub mod driver;
mod endpoint;
mod engine;
mod error;
pub mod future;
mod gauge;
mod handler;
mod job;
pub mod layout;
mod memory;
mod message;
mod ops;
mod region;
pub mod roster;
mod stats;
mod tagged;
mod transport;
mod waiting;

pub use atomic::{Atomic, AtomicElement, AtomicOp, AtomicType, AtomicVector};
pub use blocking::Blocking;
pub use capabilities::Capabilities;
pub use completion::{
    Count, Counter, Done, Failed, Level, Notify, Outcome, Start, Started, Ticket,
};
pub use context::Context;
pub use endpoint::{Endpoint, Process};
pub use error::{Error, ErrorKind, Result};
pub use handler::{Departed, Handler, HandlerId, Handlers, Key, PeerEvent};
pub use job::{Job, Poster};
pub use layout::{Layout, LayoutBuilder};
pub use memory::{Buffer, Combine, SharedBuffer, Sink, Source};
pub use message::{Body, Dispatch, Held, MAX_IMMEDIATE, Message, Receipt, Token, Traffic};
pub use ops::Ops;
pub use region::{
    Access, PeerRegion, Region, RegionHandle, RegionMemory, RegionOptions, Remote, Signal,
};
pub use stats::{Protocol, Stats};
#[doc(hidden)]
pub use tagged::Matcher;
pub use tagged::{Envelope, MAX_TAGGED_IMMEDIATE, Pattern, Tagged, TaggedBlocking};
pub use transport::Transport;
