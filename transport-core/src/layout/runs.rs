//! Walking a stream run by run.

use super::shape::{Part, Span, step};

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
                && let super::Item::Block(len) = part.item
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

/// Calls `visit(to, from, len)` for each run that is contiguous in both streams, in stream order.
#[inline]
pub(super) fn zip(to: Span, from: Span, len: usize, mut visit: impl FnMut(isize, isize, usize)) {
    let mut sources = Runs::new(from, len);
    let (mut from_at, mut from_len) = (0, 0);
    for (mut to_at, mut to_len) in Runs::new(to, len) {
        while to_len > 0 {
            if from_len == 0 {
                (from_at, from_len) = sources.next().expect("both ranges have the same length");
            }
            let len = to_len.min(from_len);
            visit(to_at, from_at, len);
            (to_at, to_len) = (to_at.wrapping_add_unsigned(len), to_len - len);
            (from_at, from_len) = (from_at.wrapping_add_unsigned(len), from_len - len);
        }
    }
}
