//! Sizes as people type them, and as tables show them.

use std::iter::successors;
use std::str::FromStr;

const UNITS: [&str; 5] = ["", "K", "M", "G", "T"];
/// More than any machine has, and far from overflowing.
const LARGEST: f64 = (1u64 << 50) as f64;

/// The value of `-m`.
#[derive(Clone, Debug)]
pub(crate) struct SizeList(pub Vec<usize>);

impl FromStr for SizeList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut sizes = Vec::new();
        for (index, item) in text.trim().trim_end_matches(',').split(',').enumerate() {
            let digits = item.chars().take_while(char::is_ascii_digit).count();
            if index > 0 && digits == 3 && item.starts_with('0') {
                return Err(format!("a comma separates sizes, so write {text} without it"));
            }
            match item.split_once(':') {
                None => sizes.push(parse_size(item)?),
                Some((first, last)) => match (parse_size(first)?, parse_size(last)?) {
                    (first, last) if first <= last => sizes.extend(doubling(first, last)),
                    _ => return Err(format!("the range {item} ends below its start")),
                },
            }
        }
        Ok(SizeList(sizes))
    }
}

/// `first`, then twice the one before (1 after 0), up to `last`.
pub(crate) fn doubling(first: usize, last: usize) -> impl Iterator<Item = usize> {
    successors(Some(first), |size| Some((size * 2).max(1))).take_while(move |&size| size <= last)
}

/// Reads `8`, `64K`, `2.5kb`, `.5G` or `64 KiB`, in powers of 1024.
pub(crate) fn parse_size(text: &str) -> Result<usize, String> {
    let upper = text.trim().to_ascii_uppercase();
    let number = upper.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &upper[number.len()..];
    let power = UNITS.iter().position(|unit| match suffix.strip_prefix(unit) {
        Some("" | "B") => true,
        Some("I" | "IB") => !unit.is_empty(),
        _ => false,
    });
    let bytes = power.zip(number.trim().parse::<f64>().ok()).and_then(|(power, number)| {
        (power > 0 || number.fract() == 0.0).then(|| (number * 1024f64.powi(power as i32)).round())
    });
    match bytes {
        Some(bytes @ 0.0..=LARGEST) => Ok(bytes as usize),
        Some(LARGEST..) => Err(format!("{} is more than any machine holds", text.trim())),
        _ => Err(format!("{text:?} is not a size in bytes, such as 8, 1000, 64K, 2.5kb or .5G")),
    }
}

/// The shortest exact form, such as `1000` or `64K`.
pub(crate) fn show_size(bytes: usize) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() / 10).min(4) };
    format!("{}{}", bytes >> (10 * power), UNITS[power as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_typed() {
        let read = |text: &str| text.parse::<SizeList>().map(|list| list.0);
        assert_eq!(read("8, 1000,64K,").unwrap(), [8, 1000, 65536]);
        assert_eq!(read("2.5kb,.5G,64 KiB,1B").unwrap(), [2560, 1 << 29, 65536, 1]);
        assert_eq!(read("0:5,3:13").unwrap(), [0, 1, 2, 4, 3, 6, 12]);
        for bad in ["", "-1", "1.5", "8X", "K", "inf", "4:1", "1:2:4", "1,024", "9e99", "8,,9"] {
            read(bad).expect_err(bad);
        }
    }

    #[test]
    fn shown_sizes_are_exact() {
        assert_eq!(
            [0, 1000, 2560, 65536, 3 << 20].map(show_size),
            ["0", "1000", "2560", "64K", "3M"]
        );
    }
}
