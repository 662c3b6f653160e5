//! Results as CSV.

use serde_json::{Value, json};
use transport::{Result, error};

use super::printable;
use crate::results::Results;

const COLUMNS: [&str; 33] = [
    "backend",
    "provider",
    "test",
    "bytes",
    "ranks",
    "usec",
    "q1_usec",
    "q3_usec",
    "spread",
    "p99_usec",
    "mb_per_s",
    "ops_per_s",
    "baseline_usec",
    "iterations",
    "verified",
    "protocol",
    "emulated",
    "paths",
    "wire",
    "device",
    "library",
    "api",
    "memory",
    "layout",
    "atomics",
    "window",
    "channels",
    "threads",
    "scalable",
    "bidirectional",
    "touch",
    "no_coalesce",
    "check",
];

/// A row for each result, and one with only a `note` for each thing that did not run.
pub(crate) fn render(files: &[&Results]) -> Result<String> {
    let mut rows = Vec::new();
    for file in files {
        rows.extend(file.results.iter().map(|it| (json!(it), json!(it.no_baseline))));
        rows.extend(
            file.skipped.iter().map(|it| (json!(it), json!(format!("skipped: {}", it.reason)))),
        );
        rows.extend(
            file.failures.iter().map(|it| (json!(it), json!(format!("failed: {}", it.message)))),
        );
    }
    let rows = rows
        .into_iter()
        .map(|(row, note)| COLUMNS.iter().map(|&name| row[name].clone()).chain([note]).collect());
    write(&[&COLUMNS[..], &["note"]].concat(), rows)
}

pub(crate) fn write(titles: &[&str], rows: impl Iterator<Item = Vec<Value>>) -> Result<String> {
    let mut bytes = Vec::new();
    let write = |mut writer: csv::Writer<_>| {
        writer.write_record(titles)?;
        rows.into_iter().try_for_each(|row| writer.write_record(row.iter().map(field)))
    };
    write(csv::Writer::from_writer(&mut bytes))
        .map_err(|cause| error!(Invalid, "cannot write CSV: {cause}"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn field(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run it as a formula.
        Value::String(text) if printable(text).trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", printable(text))
        }
        Value::String(text) => printable(text),
        other => other.to_string(),
    }
}
