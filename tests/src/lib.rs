//! The conformance suite: cases that are written once against [`Transport`](transport::Transport)
//! and run in real processes on every back end.
//!
//! ```text
//! cargo test -p transport-tests                     # everything
//! cargo test -p transport-tests -- @ofi:tcp::       # one provider
//! cargo test -p transport-tests -- ::rma::          # one module, everywhere
//! cargo test -p transport-tests --features mpi -- @mpi
//! TRANSPORT_LONG_TESTS=1 cargo test -p transport-tests -- @shm::
//! TRANSPORT_TEST_TIMES=1 cargo test -p transport-tests   # says what each case costs
//! ```
//!
//! A case is a function that every rank runs on a fresh job. It fails by a panic or an error:
//!
//! ```no_run
//! use transport_tests::kit::*;
//!
//! fn round_the_ring<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
//!     let mailbox = Mailbox::open(t, &[DATA])?;
//!     tell(t, w.next(), w.rank().into())?;
//!     assert_eq!(mailbox.message(t)?.number(), w.previous().rank().into());
//!     Ok(())
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     let cases = vec![case!(round_the_ring).ranks(4)];
//!     let backends = transport_tests::backends();
//!     transport_tests::Suite::default().with(Ok, &backends, cases).run()
//! }
//! ```

mod backend;
mod case;
mod cases;
#[cfg(doctest)]
mod forbidden;
pub mod kit;
mod runner;
mod signals;
mod world;

pub use backend::{Backend, Launcher, backends};
pub use case::{Case, Checked, Failure, Needs};
pub use cases::cases;
pub use runner::{Suite, long_tests};
pub use world::{Exposed, Meeting, Open, World};
