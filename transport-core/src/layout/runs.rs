//! Walking a stream run by run.

use super::shape::{Item, Part, Span, step};

/// The contiguous runs of a range of a stream, as displacements and lengths.
///
/// It keeps no stack: it steps through the blocks of one body, and seeks from the top to leave it.
pub(super) struct Runs<'a> {
    /// Positioned just after `block`.
    stream: Span<'a>,
    /// The bytes of the range that come after `block`.
    left: usize,
    /// The next block to report, which is empty at the end.
    block: (isize, usize),
    row: Row,
    /// The parts after `row` in its body, and that body's displacement.
    siblings: &'a [Part],
    origin: isize,
}

/// Evenly spaced blocks still to come.
#[derive(Default)]
struct Row {
    at: isize,
    len: usize,
    count: usize,
    stride: isize,
}

impl<'a> Runs<'a> {
    pub fn new(stream: Span<'a>, len: usize) -> Self {
        let row = Row::default();
        let mut runs = Runs { stream, left: len, block: (0, 0), row, siblings: &[], origin: 0 };
        runs.advance();
        runs
    }

    #[inline]
    fn advance(&mut self) {
        if self.left == 0 {
            self.block.1 = 0;
            return;
        }
        let mut skip = 0;
        if self.row.count == 0 {
            if let [part, rest @ ..] = self.siblings
                && let Item::Block(len) = part.item
            {
                let at = self.origin.wrapping_add(part.at);
                self.row = Row { at, len, count: part.count, stride: part.stride };
                self.siblings = rest;
            } else {
                skip = self.seek();
            }
        }
        let len = self.left.min(self.row.len - skip);
        self.block = (self.row.at.wrapping_add_unsigned(skip), len);
        self.row.at = step(self.row.at, 1, self.row.stride);
        self.row.count -= 1;
        self.stream.start = self.stream.start.wrapping_add(len);
        self.left -= len;
    }

    /// Finds the row at the stream's position, and returns how far into its first block that is.
    fn seek(&mut self) -> usize {
        let mut span = self.stream;
        // The bytes from the position to the end of the innermost part so far.
        let mut room = usize::MAX;
        loop {
            let (at, within) = span.locate();
            let Some(body) = span.body else {
                self.row = if span.is_dense() {
                    Row { at, len: room, count: 1, stride: 0 }
                } else {
                    let count = room.div_ceil(span.size);
                    Row { at, len: span.size, count, stride: span.stride }
                };
                return within;
            };
            let parts = body.parts_from(within);
            span = parts[0].span(at, within - parts[0].position);
            room = parts[0].size() - span.start;
            (self.siblings, self.origin) = (&parts[1..], at);
        }
    }
}

impl Iterator for Runs<'_> {
    type Item = (isize, usize);

    #[inline]
    fn next(&mut self) -> Option<(isize, usize)> {
        let (at, mut len) = self.block;
        if len == 0 {
            return None;
        }
        self.advance();
        while self.block.1 > 0 && self.block.0 == at.wrapping_add_unsigned(len) {
            len += self.block.1;
            self.advance();
        }
        Some((at, len))
    }
}

/// A run that is contiguous on both sides of a copy.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub to: isize,
    pub from: isize,
    pub len: usize,
}

#[cfg(target_arch = "x86_64")]
impl Pair {
    /// The run without its first `len` bytes.
    #[inline(always)]
    pub fn skip(self, len: usize) -> Pair {
        let (to, from) = (self.to.wrapping_add_unsigned(len), self.from.wrapping_add_unsigned(len));
        Pair { to, from, len: self.len - len }
    }
}

/// The runs that are contiguous in both of two streams, in stream order.
pub(super) struct Pairs<'a> {
    runs: [Runs<'a>; 2],
    /// What is left of each side's current run.
    current: [(isize, usize); 2],
}

impl<'a> Pairs<'a> {
    #[inline]
    pub fn new(to: Span<'a>, from: Span<'a>, len: usize) -> Self {
        Pairs { runs: [Runs::new(to, len), Runs::new(from, len)], current: [(0, 0); 2] }
    }
}

impl Iterator for Pairs<'_> {
    type Item = Pair;

    #[inline(always)]
    fn next(&mut self) -> Option<Pair> {
        for (current, runs) in self.current.iter_mut().zip(&mut self.runs) {
            if current.1 == 0 {
                *current = runs.next()?;
            }
        }
        let [(to, to_len), (from, from_len)] = self.current;
        let len = to_len.min(from_len);
        self.current = self.current.map(|(at, left)| (at.wrapping_add_unsigned(len), left - len));
        Some(Pair { to, from, len })
    }
}
