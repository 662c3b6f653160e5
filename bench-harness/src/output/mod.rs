//! Results as text, and where text goes.

mod destination;
pub(crate) mod grid;
pub(crate) mod spreadsheet;
pub(crate) mod table;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use clap::ValueEnum;
use transport::{Result, error};

pub(crate) use destination::Destination;

use crate::results::Results;

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Table,
    Csv,
    Json,
}

impl Format {
    /// The format that a file's extension stands for.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        Self::from_str(path.extension()?.to_str()?, true).ok()
    }

    pub(crate) fn render(self, results: &Results) -> Result<String> {
        match self {
            Format::Table => Ok(table::render(&[("", results)])),
            Format::Csv => spreadsheet::render(&[results]),
            Format::Json => serde_json::to_string_pretty(results)
                .map(|json| json + "\n")
                .map_err(|cause| error!(Invalid, "cannot write JSON: {cause}")),
        }
    }
}

/// Writes to standard output, in colour only on a terminal. A reader that has left is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    let mut out = anstream::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(error!(Unavailable, "cannot write to standard output: {cause}"))
        }
        _ => Ok(()),
    }
}

fn say(style: Style, label: &str, message: impl Display) {
    let line = format!("{style}{label}:{style:#} {}\n", printable(&message.to_string()));
    // There is nowhere left to report a failure to.
    let _ = anstream::stderr().write_all(line.as_bytes());
}

pub(crate) fn complain(message: impl Display) {
    say(BAD, "error", message);
}

pub(crate) fn warn(message: impl Display) {
    say(WARNING, "warning", message);
}

pub(crate) fn note(message: impl Display) {
    say(BOLD, "note", message);
}

/// Text from a file must not steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A time, a rate or a ratio, to about three significant digits.
pub(crate) fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.0$}", decimals as usize)
}
