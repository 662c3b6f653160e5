//! Reads settings as people type them.

use std::env;
use std::time::Duration;

use transport_core::{Result, error};

/// Far beyond any job, yet safe to add to a clock.
pub(crate) const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);

/// An environment variable without the blanks around it. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// An environment variable that holds a [`duration`].
///
/// # Errors
/// If it holds something else.
pub fn duration_variable(name: &str) -> Result<Option<Duration>> {
    variable(name).map(|text| duration(&text).map_err(|error| error.during(name))).transpose()
}

/// Reads a time such as `10`, `2.5s`, `500 ms`, `3min` or `1h`. A bare number means seconds.
///
/// # Errors
/// If the text is not a time above zero.
pub fn duration(text: &str) -> Result<Duration> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(char::is_alphabetic);
    let unit = match &lower[number.len()..] {
        "ms" => 0.001,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hour" | "hours" => 3600.0,
        _ => f64::NAN,
    };
    let seconds = number.trim().parse().unwrap_or(f64::NAN) * unit;
    match Duration::try_from_secs_f64(seconds) {
        Ok(time) if !time.is_zero() => Ok(time.min(FOREVER)),
        _ => Err(error!(Invalid, "{text:?} is not a time above zero, such as 10s, 500ms or 2min")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_typed() {
        for (text, millis) in
            [("10", 10_000), (" 2.5 S\r\n", 2500), ("500ms", 500), ("2m", 120_000)]
        {
            assert_eq!(duration(text).unwrap(), Duration::from_millis(millis));
        }
        for text in ["", "0", "-1", "soon", "inf", "1,5", "5 days", "1e400"] {
            assert!(duration(text).unwrap_err().to_string().contains("such as 10s"), "{text}");
        }
    }
}
