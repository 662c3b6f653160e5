//! What a baseline implements: single operations on a library's own API.

use transport::driver::FabricInfo;
use transport::{Error, Result, error};

use crate::workload::{Case, Shape};

/// The tag of [`Matching::Tagged`] messages. A library with narrower tags uses its low bits.
pub const TAG: u64 = 0xFFFF_0000_FFFF_0000;

/// What a baseline is opened with, on both ranks of a pair at once.
pub struct Pairing<'a> {
    /// The back end to compare with. The baseline must use its provider and device.
    pub info: &'a FabricInfo,
    /// This process's rank.
    pub rank: u32,
    /// The rank at the other end; never this one. A rank with no partner is given `None`, and is
    /// opened only because a library may start collectively.
    pub partner: Option<u32>,
    /// The least length of each [`Area`].
    pub capacity: usize,
    /// Gives the partner these bytes and returns its own. Both must call it equally often.
    pub swap: &'a mut dyn FnMut(&[u8]) -> Result<Vec<u8>>,
}

/// A baseline's memory. Every operation uses the start of its areas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// What sends and puts read.
    Outgoing,
    /// What receives and gets write.
    Incoming,
    /// What the partner's puts, gets and atomics reach.
    Exposed,
}

/// Which of a library's calls carry a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    /// Its fastest untagged ones: `fi_send`, UCP's active messages, `MPI_Send`.
    Untagged,
    /// Its tagged ones, with [`TAG`].
    Tagged,
    /// Tagged, and complete only once matched, like `MPI_Ssend`.
    Synchronous,
}

/// A library's bare API towards one partner. The harness adds the loops, the clock and the checks.
///
/// Every call spins on the library's progress until it is complete, and leaves nothing behind that
/// the partner waits for. The target of puts, gets and atomics sits in [`receive`](Self::receive)
/// for an empty untagged message.
#[allow(unused_variables)]
pub trait Bare: Sized + 'static {
    /// Connects to the partner, and allocates and registers the three areas, page-aligned.
    fn open(pairing: Pairing<'_>) -> Result<Self>;

    /// An area, between operations.
    fn memory(&mut self, area: Area) -> &mut [u8];

    /// Gets ready for a test and size, on every rank, outside the timed loop. For one that the
    /// library lacks, every rank answers [`lacks`].
    fn prepare(&mut self, case: &Case) -> Result<()>;

    /// Starts `count` sends of `len` bytes, and waits for all of them.
    fn send(&mut self, matching: Matching, len: usize, count: usize) -> Result<()>;

    /// Posts `count` receives of `len` bytes, and waits for all of them.
    fn receive(&mut self, matching: Matching, len: usize, count: usize) -> Result<()>;

    /// Writes `len` bytes, and waits until they are visible at the partner.
    fn put(&mut self, len: usize) -> Result<()>;

    /// Reads `len` bytes.
    fn get(&mut self, len: usize) -> Result<()>;

    /// Adds 1 to the partner's first `u64`, and returns its old value.
    fn fetch_add(&mut self) -> Result<u64>;

    /// Builds the datatypes for `len` packed bytes, after `prepare`, outside the timed loop.
    fn prepare_typed(&mut self, there: &Shape, here: &Shape, len: usize) -> Result<()> {
        Err(lacks("datatypes"))
    }

    /// Reads through the datatypes that were prepared last.
    fn typed_get(&mut self) -> Result<()> {
        Err(lacks("datatypes"))
    }
}

/// The error that leaves a test without a baseline, and the run going.
pub fn lacks(what: &str) -> Error {
    error!(Unsupported, "the bare API has no {what}")
}
