//! Prints the library's `tracing` events, for programs with no subscriber of their own.

use std::io::{self, Write};
use std::{env, fmt, process};

use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::prelude::*;

/// Prints the spans and events that `RUST_LOG` selects to the standard error.
///
/// `RUST_LOG` is a list such as `info,transport_core=trace`. Without it, or if the program has a
/// subscriber already, this does nothing.
pub fn log_to_stderr() {
    let Some(text) = env::var_os("RUST_LOG") else { return };
    let text = text.to_string_lossy();
    let parts: Vec<_> = text.split(',').map(|part| part.replace(char::is_whitespace, "")).collect();
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    if parts.is_empty() {
        return;
    }
    match parts.join(",").parse::<Targets>() {
        Ok(selected) => {
            // Another crate may have turned colours on, and this is seldom a terminal.
            let printer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(false);
            let printer = printer.with_timer(TimeAndProcess).log_internal_errors(false);
            let _ = tracing_subscriber::registry().with(printer).with(selected).try_init();
        }
        Err(cause) => {
            let example = "write it like `info,transport_core=trace`";
            let _ = writeln!(io::stderr(), "RUST_LOG={text:?} is ignored ({cause}): {example}");
        }
    }
}

/// The ranks of a job share one terminal, so each line names its process.
struct TimeAndProcess;

impl FormatTime for TimeAndProcess {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        SystemTime.format_time(line)?;
        write!(line, " [{}]", process::id())
    }
}
