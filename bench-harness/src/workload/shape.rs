//! The strided memory of the typed tests.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use transport::{Layout, Result};

use crate::cli::sizes::parse_size;

/// Runs of bytes that repeat. It is interpreted here, apart from the library, to check the library.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// The runs of one repetition, in ascending order. None at all means contiguous memory.
    pub runs: Vec<Range<usize>>,
    /// The distance from one repetition to the next.
    pub extent: usize,
}

impl Shape {
    /// Where `len` packed bytes lie, in their order.
    pub fn pieces(&self, len: usize) -> impl Iterator<Item = Range<usize>> {
        let whole = self.runs.is_empty().then_some(0..len);
        let mut left = len;
        let repeated = self.runs.iter().cycle().enumerate().map_while(move |(index, run)| {
            let start = index / self.runs.len() * self.extent + run.start;
            let taken = run.len().min(left);
            left -= taken;
            (taken > 0).then_some(start..start + taken)
        });
        whole.into_iter().chain(repeated)
    }

    /// The memory that `len` packed bytes need, in whole repetitions.
    pub fn span(&self, len: usize) -> usize {
        match self.runs.iter().map(Range::len).sum() {
            0 => len,
            packed => len.div_ceil(packed).saturating_mul(self.extent),
        }
    }

    /// The library's form of it, unless it is contiguous.
    pub(crate) fn layout(&self) -> Result<Option<Layout>> {
        if self.runs.is_empty() {
            return Ok(None);
        }
        let ends = self.runs.iter().skip(1).map(|next| next.start).chain([self.extent]);
        let builder = self.runs.iter().zip(ends).fold(Layout::builder(), |builder, (run, next)| {
            builder.blocks(run.len(), 0, 1, (next - run.start).cast_signed())
        });
        builder.build().map(Some)
    }
}

/// The value of `--layout`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrangement {
    Nested,
    Vector { block: usize, stride: usize },
}

impl Arrangement {
    /// The shapes at the target and at the origin.
    pub(crate) fn shapes(self) -> (Shape, Shape) {
        let of = |unit: usize, runs: &[(usize, usize)], extent: usize| Shape {
            runs: runs.iter().map(|(start, len)| start * unit..(start + len) * unit).collect(),
            extent: extent * unit,
        };
        match self {
            Self::Nested => {
                let uneven = [(0, 1), (2, 2), (5, 3), (9, 5), (15, 6), (22, 7), (30, 8)];
                (of(size_of::<f64>(), &[(0, 8)], 9), of(size_of::<f64>(), &uneven, 40))
            }
            Self::Vector { block, stride } => (of(1, &[(0, block)], stride), Shape::default()),
        }
    }
}

impl FromStr for Arrangement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        match lower.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            ["nested"] => Ok(Self::Nested),
            ["vector", block, stride] => match (parse_size(block)?, parse_size(stride)?) {
                (block @ 1.., stride) if stride >= block => Ok(Self::Vector { block, stride }),
                _ => Err("BLOCK must be at least 1, and STRIDE at least BLOCK".into()),
            },
            _ => Err("the layouts are nested and vector:BLOCK:STRIDE, such as vector:8:16".into()),
        }
    }
}

impl fmt::Display for Arrangement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nested => f.write_str("nested"),
            Self::Vector { block, stride } => write!(f, "vector:{block}:{stride}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_repeat_and_may_stop_inside_a_run() {
        let (there, here) = Arrangement::Nested.shapes();
        assert_eq!(there.pieces(130).collect::<Vec<_>>(), [0..64, 72..136, 144..146]);
        assert_eq!(here.pieces(264).last(), Some(320..328));
        assert_eq!((there.span(256), here.span(256), Shape::default().span(5)), (288, 320, 5));
        let layout = here.layout().unwrap().unwrap();
        assert_eq!((layout.size(), layout.extent()), (256, 320));
    }
}
