//! The tests, and the settings that they run under.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use transport::{Buffer, Job, Result, error};

use super::{Arrangement, Shape};

/// A workload. None of them knows which back end it runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Test {
    /// Active messages, there and back; half a round trip
    Pingpong,
    /// Windows of active messages, each confirmed by the receiver
    Stream,
    /// Ping-pong with posted receives and 64-bit tags
    PingpongTagged,
    /// Stream with posted receives and 64-bit tags
    StreamTagged,
    /// Tagged ping-pong whose sends complete only once matched
    PingpongSync,
    /// One write at a time, until it is visible at the target
    Put,
    /// One read at a time
    Get,
    /// Ping-pong of writes, each side waiting on a counter; half a round trip
    PutSignal,
    /// Fetching add on one u64
    FetchAdd,
    /// Compare-and-swap on one u64
    CompareSwap,
    /// Atomic write of a vector of u64, flushed
    AtomicWrite,
    /// Atomic read of a vector of u64
    AtomicRead,
    /// Read through --layout
    TypedGet,
    /// Write through --layout
    TypedPut,
    /// Expose a region, send its handle, have it read, free it
    Rendezvous,
    /// Every rank waits for every other
    Barrier,
    /// Rank 0's data goes to all
    Bcast,
    /// Each rank sends each its own part
    Alltoall,
    /// Alltoall with uneven parts
    Alltoallv,
    /// Each rank's data goes to all
    Allgather,
    /// Allgather with uneven parts
    Allgatherv,
    /// Each rank's data goes to rank 0
    Gather,
    /// Gather with uneven parts
    Gatherv,
    /// Rank 0 sends each rank its own part
    Scatter,
    /// Sums of f64, for all
    Allreduce,
    /// Sums of f64, for rank 0
    Reduce,
}

/// The sizes at which a test can run, and those that it gets by default.
pub(crate) enum Sizes {
    /// This one, whatever is asked for.
    Only(usize),
    /// Any multiple of `unit`; by default doubling from `first` to `last`.
    Any { unit: usize, first: usize, last: usize },
}

impl Test {
    /// What runs when no test is named.
    pub(crate) const TOUR: &[Test] = &[
        Test::Pingpong,
        Test::Stream,
        Test::PingpongTagged,
        Test::Put,
        Test::Get,
        Test::FetchAdd,
        Test::TypedGet,
    ];
    pub(crate) const TOUR_SIZES: [usize; 3] = [8, 4 << 10, 256 << 10];
    /// In mpiBench's order.
    pub(crate) const COLLECTIVES: [Test; 11] = [
        Test::Barrier,
        Test::Bcast,
        Test::Alltoall,
        Test::Alltoallv,
        Test::Allgather,
        Test::Allgatherv,
        Test::Gather,
        Test::Gatherv,
        Test::Scatter,
        Test::Allreduce,
        Test::Reduce,
    ];

    pub(crate) fn sizes(self) -> Sizes {
        match self {
            Test::FetchAdd | Test::CompareSwap => Sizes::Only(8),
            Test::AtomicWrite | Test::AtomicRead => {
                Sizes::Any { unit: 8, first: 8, last: 64 << 10 }
            }
            Test::TypedGet | Test::TypedPut => Sizes::Any { unit: 1, first: 256, last: 4 << 20 },
            Test::PingpongSync => Sizes::Any { unit: 1, first: 1, last: 64 << 20 },
            Test::Barrier => Sizes::Only(0),
            _ if self.is_reduction() => Sizes::Any { unit: 8, first: 8, last: 1 << 20 },
            _ if self.is_collective() => Sizes::Any { unit: 1, first: 1, last: 1 << 20 },
            _ => Sizes::Any { unit: 1, first: 1, last: 4 << 20 },
        }
    }

    pub(crate) fn is_stream(self) -> bool {
        matches!(self, Test::Stream | Test::StreamTagged)
    }

    pub(crate) fn is_collective(self) -> bool {
        Self::COLLECTIVES.contains(&self)
    }

    pub(crate) fn is_reduction(self) -> bool {
        matches!(self, Test::Allreduce | Test::Reduce)
    }

    /// Whether some buffer holds a part for each rank.
    pub(crate) fn has_parts(self) -> bool {
        self.is_collective() && !self.is_reduction() && self != Test::Bcast
    }

    pub(crate) fn is_typed(self) -> bool {
        matches!(self, Test::TypedGet | Test::TypedPut)
    }

    /// The operations in one iteration, by which its time is divided.
    pub(crate) fn operations(self, settings: &Settings) -> usize {
        match self {
            Test::Pingpong | Test::PingpongTagged | Test::PingpongSync | Test::PutSignal => 2,
            _ if self.is_stream() => settings.window,
            _ => 1,
        }
    }
}

/// One test at one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    /// The test.
    pub test: Test,
    /// The packed bytes in one operation.
    pub bytes: usize,
}

impl Case {
    /// How its data lies at the target and at the origin.
    pub(crate) fn shapes(&self, settings: &Settings) -> (Shape, Shape) {
        if self.test.is_typed() { settings.layout.shapes() } else { Default::default() }
    }

    /// The length of its longest buffer.
    pub(crate) fn span(&self, settings: &Settings) -> usize {
        let (there, here) = self.shapes(settings);
        there.span(self.bytes).max(here.span(self.bytes))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} bytes", self.test, self.bytes)
    }
}

/// Where buffers come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Memory {
    /// The library's allocator
    Library,
    /// A plain Vec
    Heap,
}

impl Memory {
    pub(crate) fn allocate(self, job: &Job, len: usize) -> Result<Buffer> {
        if self == Memory::Library {
            return job.scratch(len);
        }
        let mut vector = Vec::new();
        let reserved = vector.try_reserve_exact(len);
        reserved.map_err(|cause| error!(Unavailable, "cannot allocate {len} bytes: {cause}"))?;
        vector.resize(len, 0);
        Ok(vector.into())
    }
}

/// Whose atomic instructions are measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Atomics {
    /// The processor's, run by a peer that maps the region or else by the target
    Cpu,
    /// The fabric's own
    Fabric,
}

/// The interface through which a test calls the library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Api {
    /// Handlers and completions, inside advance
    Callbacks,
    /// Calls that wait
    Blocking,
    /// Futures on the context's own thread
    Futures,
    /// AsyncTransport, whose context has a thread of its own
    Async,
}

macro_rules! display_as_typed {
    ($($choice:ty),*) => {$(
        impl fmt::Display for $choice {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
            }
        }
    )*};
}
display_as_typed!(Test, Memory, Atomics, Api);

/// The options that every rank must agree on.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Settings {
    /// Contexts in each rank, all driven at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=80), help_heading = "Ranks")]
    pub channels: u16,
    /// Give each channel a thread of its own
    #[arg(long, help_heading = "Ranks")]
    pub threads: bool,
    /// Put the channels on one scalable endpoint
    #[arg(long, help_heading = "Ranks")]
    pub scalable: bool,

    /// Timed iterations of each size in each round [default: as many as fit --time]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Timing")]
    pub iterations: Option<u64>,
    /// Iterations before the timed ones [default: as many as fit a share of --time]
    #[arg(short = 'x', long, value_name = "N", alias = "warm-up", help_heading = "Timing")]
    pub warmup: Option<u64>,
    /// The time for each size on each back end, over all rounds
    #[arg(long, default_value = "200ms", value_parser = transport::launch::settings::duration, help_heading = "Timing")]
    pub time: Duration,
    /// Also time the library's bare API, and show what the abstraction costs
    #[arg(long, help_heading = "Timing")]
    pub baseline: bool,
    /// Verify every iteration, and not only the first and the last; this slows them down
    #[arg(long, help_heading = "Timing")]
    pub check: bool,

    /// Messages in each window of a stream
    #[arg(short = 'W', long, value_name = "N", default_value_t = 64, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=1 << 20), help_heading = "Workload")]
    pub window: usize,
    /// Where buffers come from
    #[arg(long, value_enum, ignore_case = true, default_value_t = Memory::Library, help_heading = "Workload")]
    pub memory: Memory,
    /// Write every byte before each send, and read every byte after each receive
    #[arg(long, help_heading = "Workload")]
    pub touch: bool,
    /// Run both ways at once
    #[arg(long, help_heading = "Workload")]
    pub bidirectional: bool,
    /// The typed tests' memory: nested, or vector:BLOCK:STRIDE in bytes
    #[arg(long, default_value = "nested", help_heading = "Workload")]
    pub layout: Arrangement,
    /// Give each message a packet of its own
    #[arg(long, help_heading = "Workload")]
    pub no_coalesce: bool,
    /// Whose atomics are measured
    #[arg(long, value_enum, ignore_case = true, default_value_t = Atomics::Cpu, help_heading = "Workload")]
    pub atomics: Atomics,
    /// The interface to call [default: the fastest for each test]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Workload")]
    pub api: Option<Api>,
}
