//! The command line.

pub(crate) mod sizes;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use transport::Result;

use crate::output::{self, Format};
use crate::workload::{Settings, Test};
use crate::{compare, info, mpibench, report};
use sizes::SizeList;

const EXAMPLES: &str = "\
Examples:
  bench-harness                                        a short tour of every back end found
  bench-harness pingpong stream -m 1:4M --backend shm  two tests, at doubling sizes
  bench-harness put get --backend ofi:tcp,ucx:tcp --baseline
  bench-harness stream -m 8 --channels 4 --threads
  bench-harness -o today.json && bench-harness report today.json -o today.html
  bench-harness compare yesterday.json today.json --threshold 10
  mpirun -n 2 bench-harness pingpong --backend ucx     join a launcher's job
  bench-harness pingpong --listen 0.0.0.0:7000         prints what to run on the other host";

/// Times and verifies the same tests on every back end, side by side
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, args_conflicts_with_subcommands = true, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the back ends found, what they do themselves, and how to get the others
    Info(info::InfoArgs),
    /// Turn results files into one page with plots
    Report(report::ReportArgs),
    /// Show what changed between two results files
    Compare(compare::CompareArgs),
    /// Time the collectives with the options and output of LLNL's mpiBench
    Mpibench(mpibench::MpibenchArgs),
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

#[derive(Args)]
pub(crate) struct RunArgs {
    /// The tests to run [default: a short tour]
    #[arg(value_name = "TEST", value_enum, ignore_case = true, value_delimiter = ',')]
    pub tests: Vec<Test>,
    /// Sizes in bytes: a list such as 8,1000,64K, or a doubling range such as 1:4M
    #[arg(short = 'm', long, allow_hyphen_values = true)]
    pub sizes: Vec<SizeList>,
    /// Back ends to run side by side, such as shm,ofi:tcp,ucx [default: all that are found]
    #[arg(long, value_name = "LIST")]
    pub backend: Vec<String>,
    /// A libfabric provider, UCX's transports or MPI's rma; or a list such as ofi:tcp,ucx:tcp
    #[arg(long, value_name = "NAME")]
    pub provider: Vec<String>,
    /// The form of the results [default: by the extension of --output, or else a table]
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,
    /// Write the results to a file, and show them as a table
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Processes to start; rank i pairs with rank i + n/2, and a single one with itself [default: 2]
    #[arg(short = 'n', long, value_name = "RANKS", value_parser = clap::value_parser!(u32).range(1..=4096), help_heading = "Ranks")]
    pub ranks: Option<u32>,
    /// Be one of two ranks, and wait for the other at HOST:PORT; the secret is TRANSPORT_SECRET
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["connect", "ranks"], help_heading = "Ranks")]
    pub listen: Option<String>,
    /// Be one of two ranks, and join the one that listens at HOST:PORT
    #[arg(long, value_name = "ADDR", conflicts_with = "ranks", help_heading = "Ranks")]
    pub connect: Option<String>,
    /// The IP interface, by name or address [default: loopback on one host]
    #[arg(long, value_name = "NAME", help_heading = "Ranks")]
    pub interface: Option<String>,
    /// How often the back ends take turns [default: 3, or 1 for a single back end]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000), help_heading = "Timing")]
    pub rounds: Option<u32>,
    #[command(flatten)]
    pub settings: Settings,
}

pub(crate) fn completions(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
    output::print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
}
