//! Runs a program as several ranks on this host.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use lexopt::{Arg, Parser, ValueExt};
use transport_launch::{Launch, settings};

const USAGE: &str = "Usage: transport-run -n RANKS [OPTIONS] PROGRAM [ARGUMENTS...]";
const HELP: &str = "\
Runs PROGRAM as the ranks of one job on this host. If one fails, ends them all.

  -n, --ranks RANKS   how many processes to start
      --pin           pin each rank to a core
      --keep-going    let the other ranks go on when one fails
      --timeout TIME  end the job after TIME, such as 30s or 5min
  -h, --help          print this
  -V, --version       print the version

Each rank finds its number in TRANSPORT_RANK. Rank 0 gets the standard input.";

enum Request {
    Run(Launch),
    Print(String),
}

fn parse() -> Result<Request, Box<dyn Error>> {
    let (mut ranks, mut pin, mut keep_going, mut timeout) = (None, false, false, None);
    let mut parser = Parser::from_env();
    let program = loop {
        match parser.next()?.ok_or("name the program to run")? {
            Arg::Short('n') | Arg::Long("ranks" | "np") => {
                let mut text = parser.value()?.string()?;
                // `-np 4`, from the habit of mpirun.
                if text == "p" {
                    text = parser.value()?.string()?;
                }
                let count = text.trim().parse().ok().filter(|&count: &u32| count > 0);
                ranks = Some(count.ok_or(format!("-n takes a number from 1 up, not {text:?}"))?);
            }
            Arg::Long("pin") => pin = true,
            Arg::Long("keep-going") => keep_going = true,
            Arg::Long("timeout") => timeout = Some(settings::duration(&parser.value()?.string()?)?),
            Arg::Short('h') | Arg::Long("help") => {
                return Ok(Request::Print(format!("{USAGE}\n\n{HELP}")));
            }
            Arg::Short('V') | Arg::Long("version") => {
                return Ok(Request::Print(format!("transport-run {}", env!("CARGO_PKG_VERSION"))));
            }
            Arg::Value(program) => break program,
            other => return Err(other.unexpected().into()),
        }
    };
    let launch = Launch::new(program, ranks.ok_or("give the number of ranks with -n, first")?)
        .args(parser.raw_args()?)
        .pin(pin)
        .keep_going(keep_going)
        .catch_interrupts(true);
    Ok(Request::Run(timeout.into_iter().fold(launch, Launch::deadline)))
}

fn complain(text: &str, code: u8) -> ExitCode {
    for line in text.lines() {
        let _ = writeln!(io::stderr(), "transport-run: {line}");
    }
    ExitCode::from(code)
}

fn main() -> ExitCode {
    transport_launch::log_to_stderr();
    match parse() {
        Ok(Request::Print(text)) => {
            let _ = writeln!(io::stdout(), "{text}");
            ExitCode::SUCCESS
        }
        Ok(Request::Run(launch)) => match launch.run() {
            Ok(report) if report.success() => ExitCode::SUCCESS,
            Ok(report) => complain(&report.to_string(), report.exit_code()),
            Err(error) => complain(&error.to_string(), 127),
        },
        Err(error) => complain(&format!("{error}\n{USAGE} (see --help)"), 2),
    }
}
