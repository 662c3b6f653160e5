//! Local memory: buffers, the parts of them that operations use, and the library's heap.

mod buffer;
mod copies;
mod copy;
mod heap;
mod owner;
mod restack;
mod ring;
mod span;

pub(crate) use buffer::Lender;
pub use buffer::{Buffer, SharedBuffer};
pub(crate) use copies::Copies;
pub(crate) use copy::copy_bytes;
pub(crate) use heap::{Anonymous, Chunk, Heap};
pub(crate) use restack::restack;
pub(crate) use ring::Ring;
pub use span::{Combine, Sink, Source};
pub(crate) use span::{Handling, Span, copy, locate};
