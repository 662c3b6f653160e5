//! Times and verifies the same tests on every back end of [`transport`].
//!
//! The binary `bench-harness` only calls [`main`]. To time a driver from another crate, write a
//! binary that [registers](transport::register) it first:
//!
//! ```no_run
//! # fn my_backend() -> transport::Backend { transport::backends()[0] }
//! fn main() -> transport::Result<std::process::ExitCode> {
//!     transport::register(my_backend())?;
//!     Ok(bench_harness::main())
//! }
//! ```

pub mod baseline;
mod cli;
mod compare;
mod info;
mod mpibench;
mod output;
mod pami;
mod plan;
mod rank;
mod report;
mod results;
mod run;
mod workload;

use std::process::ExitCode;

use clap::Parser;

use cli::{Cli, Command};
pub use workload::{Case, Shape, Test};

/// The exit status after bad input, as for a command line that does not parse.
const BAD_INPUT: u8 = 2;

/// Runs the process's command line. The ranks that it starts run this same program again.
pub fn main() -> ExitCode {
    transport::log_to_stderr();
    let cli = Cli::parse();
    let outcome = match cli.command {
        None => run::run(&cli.run),
        Some(Command::Info(args)) => info::show(&args),
        Some(Command::Report(args)) => report::write(&args),
        Some(Command::Compare(args)) => compare::show(&args),
        Some(Command::Mpibench(args)) => mpibench::run(&args),
        Some(Command::Completions { shell }) => cli::completions(shell),
    };
    outcome.unwrap_or_else(|error| {
        output::complain(error);
        ExitCode::from(BAD_INPUT)
    })
}
