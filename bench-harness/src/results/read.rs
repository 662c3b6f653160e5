//! Reads a results file of either kind.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use transport::{Result, error};

use super::{FORMAT, Results, osu};

/// Far more than any run writes, and a bound on what a wrong argument can cost.
const MOST_BYTES: u64 = 64 << 20;
/// The times that can be real, in microseconds: a picosecond to a day.
const TIMES: std::ops::RangeInclusive<f64> = 1e-6..=86_400e6;

/// Reads the harness's JSON or the output of `osu_latency`. An error names the file and the cause.
pub(crate) fn read(path: &Path) -> Result<Results> {
    parse(path).map_err(|cause| error!(Invalid, "{}: {cause}", path.display()))
}

fn parse(path: &Path) -> Result<Results, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes));
    if read.map_err(|cause| cause.to_string())? as u64 == MOST_BYTES {
        return Err(format!("it has over {} MiB, so it is no results file", MOST_BYTES >> 20));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let start = text.trim_start();
    let results = match start.chars().next() {
        None => return Err("the file is empty".into()),
        Some('{') => json(&text)?,
        _ if start.starts_with("backend,") => {
            return Err("CSV is for export only: run the harness with --format json".into());
        }
        _ => osu::parse(&text)?,
    };
    for entry in &results.results {
        let times =
            [Some(entry.usec), entry.q1_usec, entry.q3_usec, entry.p99_usec, entry.baseline_usec];
        if let Some(time) = times.into_iter().flatten().find(|time| !TIMES.contains(time)) {
            let (test, bytes) = (&entry.test, entry.bytes);
            return Err(format!(
                "{test} of {bytes} bytes took {time} microseconds, which is no time"
            ));
        }
    }
    Ok(results)
}

fn json(text: &str) -> Result<Results, String> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let explain = |cause: serde_json::Error| match cause.classify() {
        serde_json::error::Category::Eof => format!("the file is cut short ({cause})"),
        serde_json::error::Category::Data => format!("this JSON is not the harness's: {cause}"),
        _ => format!("the JSON is damaged: {cause}"),
    };
    match serde_json::from_str::<Versioned>(text).map_err(explain)?.format {
        FORMAT => serde_json::from_str(text).map_err(explain),
        other => Err(format!("it has format {other}, and this harness reads format {FORMAT}")),
    }
}
