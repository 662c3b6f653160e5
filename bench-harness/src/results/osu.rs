//! Reads the output of `osu_latency`: comment lines, then a size and microseconds on each line.

use super::{Entry, FORMAT, Results, Wiring};

const NEITHER: &str = "it is neither the harness's JSON nor the output of osu_latency";

pub(super) fn parse(text: &str) -> Result<Results, String> {
    let lines: Vec<_> = (1..)
        .zip(
            text.replace("\r\n", "\n")
                .split(['\n', '\r'])
                .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")),
        )
        .collect();
    // A job's log may have the launcher's own lines first.
    let title =
        lines.iter().position(|(_, line)| comment(line).is_some_and(|it| it.starts_with("OSU")));
    let mut wiring = Wiring { backend: "osu_latency".into(), ranks: 2, ..Wiring::default() };
    let mut rows = Vec::<(usize, f64, &str)>::new();
    for (number, line) in lines[title.unwrap_or(0)..].iter().filter(|(_, line)| !line.is_empty()) {
        if let Some(comment) = comment(line) {
            check_heading(comment)?;
            if comment.starts_with("OSU") {
                wiring.library = comment.into();
            }
            continue;
        }
        let mut fields = line.split_whitespace();
        let (size, time) = (fields.next().and_then(|size| size.parse().ok()), fields.next());
        let is_last = *number == lines.len();
        match (size, time.map(|time| (time, time.parse()))) {
            (Some(size), _) if rows.iter().any(|row| row.0 == size) => {
                return Err(format!(
                    "line {number} has size {size} again: put each run in a file of its own"
                ));
            }
            // The program pads every time to the same decimals, and ends every line.
            (Some(_), Some((time, _))) if is_last && is_clipped(time, &rows) => {
                return Err(format!("the file is cut short inside line {number}"));
            }
            (Some(size), Some((time, Ok(usec)))) => rows.push((size, usec, time)),
            (Some(_), None) => {
                return Err(format!("the file is cut short: line {number} has no time"));
            }
            _ => {
                let shown: String = line.chars().take(40).collect();
                let cause =
                    format!("line {number} is {shown:?}, not a size and a time such as \"8 0.25\"");
                let recognised = title.is_some() || !rows.is_empty();
                return Err(if recognised { cause } else { format!("{NEITHER}: {cause}") });
            }
        }
    }
    if rows.is_empty() {
        return Err(if title.is_some() {
            "the file is cut short before its first figure"
        } else {
            NEITHER
        }
        .into());
    }
    let entry = |&(bytes, usec, _): &_| Entry {
        wiring: wiring.clone(),
        test: "pingpong".into(),
        bytes,
        usec,
        ..Entry::default()
    };
    let mut results =
        Results { format: FORMAT, results: rows.iter().map(entry).collect(), ..Results::default() };
    if !wiring.library.is_empty() {
        results.machine.versions.insert(wiring.backend, wiring.library);
    }
    Ok(results)
}

fn comment(line: &str) -> Option<&str> {
    line.strip_prefix('#').map(str::trim)
}

fn is_clipped(time: &str, before: &[(usize, f64, &str)]) -> bool {
    let decimals = |time: &str| time.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    !before.is_empty() && before.iter().all(|row| decimals(row.2) == 2) && decimals(time) < 2
}

/// The other OSU benchmarks print the same two columns, with another meaning.
fn check_heading(comment: &str) -> Result<(), String> {
    let words: Vec<_> = comment.split_whitespace().collect();
    let is_other = match words[..] {
        ["OSU", library, test, ..] => library.contains('_') || test != "Latency",
        ["Size", ..] => comment.contains("/s"),
        _ => false,
    };
    if is_other {
        Err(format!("it comes from another benchmark than osu_latency: {comment:?}"))
    } else {
        Ok(())
    }
}
