//! Names for processes and their contexts.

use std::fmt;

/// A process, as this process numbers it.
///
/// Ranks below the job's size are its members, and mean the same everywhere. Higher ranks are
/// guests that came by `listen` or `connect`. Their numbers are local, and are reused with a new
/// generation, so a name for a departed guest never reaches its successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Process {
    /// The rank.
    pub rank: u32,
    /// How often the rank was used before; 0 for members.
    pub generation: u16,
}

impl Process {
    /// The job's member of this rank.
    pub const fn member(rank: u32) -> Self {
        Process { rank, generation: 0 }
    }

    /// One of its contexts.
    pub const fn context(self, context: u16) -> Endpoint {
        Endpoint(self.rank as u64 | (context as u64) << 32 | (self.generation as u64) << 48)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.rank)
    }
}

/// One context of one process: where operations go and come from.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint(u64);

impl Endpoint {
    /// A context of a member of the job. Contexts count from 0, in the order they were opened.
    pub const fn new(rank: u32, context: u16) -> Self {
        Process::member(rank).context(context)
    }

    /// The rank of its process.
    pub const fn rank(self) -> u32 {
        self.0 as u32
    }

    /// The number of the context within its process.
    pub const fn context(self) -> u16 {
        (self.0 >> 32) as u16
    }

    /// Its process.
    pub const fn process(self) -> Process {
        Process { rank: self.rank(), generation: (self.0 >> 48) as u16 }
    }

    /// The endpoint as one number. For members of the job it means the same on every rank.
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The reverse of [`to_bits`](Self::to_bits).
    pub const fn from_bits(bits: u64) -> Self {
        Endpoint(bits)
    }
}

/// A bare rank stands for its first context.
impl From<u32> for Endpoint {
    fn from(rank: u32) -> Self {
        Endpoint::new(rank, 0)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} context {}", self.rank(), self.context())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
