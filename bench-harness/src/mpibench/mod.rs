//! `bench-harness mpibench`: the options, method and output of LLNL's mpiBench 1.5, on any back end.

mod rank;

use std::process::{self, ExitCode};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, value_parser};
use transport::{Options, Result, error};

use crate::cli::sizes::{doubling, parse_size, show_size};
use crate::output;
use crate::plan::{Column, choose_columns};
use crate::run::{DEFAULT_RANKS, is_launched, launch};
use crate::workload::Test;

#[derive(Args)]
#[command(args_override_self = true)]
pub(crate) struct MpibenchArgs {
    /// The operations to time, in any letter case [default: all]
    #[arg(value_name = "OPERATION", ignore_case = true, value_delimiter = ',', value_parser = operations())]
    operations: Vec<Test>,
    /// The first size, in bytes
    #[arg(short = 'b', value_name = "SIZE", default_value = "0", value_parser = parse_size)]
    first: usize,
    /// The last size
    #[arg(short = 'e', value_name = "SIZE", default_value = "256K", value_parser = parse_size)]
    last: usize,
    /// A bound on 2 * size * ranks, met by halving the last size
    #[arg(short = 'm', value_name = "SIZE", default_value = "1G", value_parser = parse_size)]
    memory: usize,
    /// The most iterations of one test
    #[arg(short = 'i', value_name = "N", default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    iterations: u64,
    /// The microseconds that one test may take; 0 for no limit
    #[arg(short = 't', value_name = "USEC", default_value_t = 50_000)]
    microseconds: u64,
    /// Also run on each axis of a grid of this many dimensions
    #[arg(short = 'd', value_name = "N", default_value_t = 0, hide_default_value = true)]
    dimensions: u8,
    /// Also run on blocks of consecutive ranks, halving them while they have at least this many
    #[arg(short = 'p', value_name = "N", default_value_t = 0, hide_default_value = true)]
    smallest_part: u32,
    /// Check the data of the last iteration
    #[arg(short = 'c')]
    check_last: bool,
    /// Check the data of every iteration
    #[arg(short = 'C')]
    check_all: bool,

    /// The back end, such as shm or ofi:tcp
    #[arg(long, value_name = "NAME", default_value = "auto")]
    backend: String,
    /// A libfabric provider, UCX's transports or MPI's rma
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// Processes to start, unless a launcher has [default: 2]
    #[arg(short = 'n', long, value_name = "RANKS", value_parser = value_parser!(u32).range(1..=4096))]
    ranks: Option<u32>,
}

fn operations() -> impl TypedValueParser<Value = Test> {
    PossibleValuesParser::new(Test::COLLECTIVES.iter().filter_map(Test::to_possible_value))
        .try_map(|name| Test::from_str(&name, true))
}

impl MpibenchArgs {
    fn column(&self) -> Result<Column> {
        match &choose_columns(std::slice::from_ref(&self.backend), self.provider.as_slice())?[..] {
            [only] => Ok(only.clone()),
            several => {
                let names: Vec<_> = several.iter().map(Column::to_string).collect();
                Err(error!(Invalid, "mpibench runs one back end: choose from {}", names.join(", ")))
            }
        }
    }

    fn tests(&self) -> impl Iterator<Item = Test> {
        let asked = |test: &Test| self.operations.is_empty() || self.operations.contains(test);
        Test::COLLECTIVES.into_iter().filter(asked)
    }

    /// The last size for a job of so many ranks.
    fn last_size(&self, ranks: u32) -> Result<usize> {
        let mut last = self.last;
        while buffer_bytes(last, ranks) > self.memory {
            last /= 2;
        }
        let [first, asked, memory] = [self.first, self.last, self.memory].map(show_size);
        match self.first {
            size if size <= last => Ok(last),
            size if size > self.last => {
                Err(error!(Invalid, "-b {first} is above the last size, {asked}: raise -e"))
            }
            _ => Err(error!(
                Invalid,
                "-m {memory} leaves no size from -b {first} on for {ranks} ranks: raise -m or lower -b"
            )),
        }
    }

    fn sizes(&self, test: Test, last: usize) -> Vec<usize> {
        match test {
            Test::Barrier => vec![0],
            _ if test.is_reduction() => doubling(self.first.max(size_of::<f64>()), last).collect(),
            _ => doubling(self.first, last).collect(),
        }
    }
}

/// What mpiBench would allocate for sending and receiving.
fn buffer_bytes(size: usize, ranks: u32) -> usize {
    size.saturating_mul(2 * ranks as usize)
}

pub(crate) fn run(args: &MpibenchArgs) -> Result<ExitCode> {
    let column = args.column()?;
    if is_launched(args.ranks)? {
        let mut context = Options::new().backend(column.to_string()).init()?;
        if let Err(error) = rank::run(&mut context, args) {
            output::complain(error);
            // Closing would wait for peers that may never advance.
            process::exit(1);
        }
        return transport::Transport::close(context).map(|()| ExitCode::SUCCESS);
    }
    let ranks = args.ranks.unwrap_or(DEFAULT_RANKS);
    args.last_size(ranks)?;
    let report =
        launch(&column, ranks)?.pin(!column.needs_own_launcher()).catch_interrupts(true).run()?;
    if !report.success() {
        output::complain(&report);
    }
    Ok(report.exit_code().into())
}
