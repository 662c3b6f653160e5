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
    // A job's log has colours, and the lines of launchers and libraries around the results.
    let text = anstream::adapter::strip_str(&text).to_string();
    let results = match json_start(&text) {
        _ if text.trim().is_empty() => return Err("the file is empty".into()),
        _ if text.lines().any(|line| line.starts_with("backend,")) => {
            return Err("CSV is for export only: run the harness with --format json".into());
        }
        Some(start) => json(&text, start)?,
        None => osu::parse(&text)?,
    };
    for entry in &results.results {
        let times =
            [Some(entry.usec), entry.q1_usec, entry.q3_usec, entry.p99_usec, entry.baseline_usec];
        let (test, bytes) = (&entry.test, entry.bytes);
        if entry.spread.into_iter().chain(entry.mb_per_s).any(|figure| figure < 0.0) {
            return Err(format!("{test} of {bytes} bytes has a spread or a bandwidth below zero"));
        }
        if let Some(time) = times.into_iter().flatten().find(|time| !TIMES.contains(time)) {
            return Err(format!(
                "{test} of {bytes} bytes took {time} microseconds, which is no time"
            ));
        }
    }
    Ok(results)
}

/// The offset of the first line that opens an object.
fn json_start(text: &str) -> Option<usize> {
    let before = text.split_inclusive('\n').take_while(|line| !line.trim_start().starts_with('{'));
    Some(before.map(str::len).sum()).filter(|&start| start < text.len())
}

fn json(text: &str, start: usize) -> Result<Results, String> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let explain = |cause: serde_json::Error| match cause.classify() {
        serde_json::error::Category::Eof => format!("the file is cut short ({cause})"),
        serde_json::error::Category::Data => format!("this JSON is not the harness's: {cause}"),
        _ => format!("the JSON is damaged: {cause}"),
    };
    // Empty lines in place of those before it keep the line numbers in errors true.
    let text = "\n".repeat(text[..start].lines().count()) + &text[start..];
    let mut objects = serde_json::Deserializer::from_str(&text).into_iter::<Versioned>();
    let format = objects.next().transpose().map_err(explain)?.map_or(0, |it| it.format);
    match (format, text.split_at(objects.byte_offset())) {
        (_, (_, rest)) if json_start(rest).is_some() => {
            Err("it holds several runs: put each in a file of its own".into())
        }
        (FORMAT, (object, _)) => serde_json::from_str(object).map_err(explain),
        (other, _) => Err(format!("it has format {other}, and this harness reads format {FORMAT}")),
    }
}
