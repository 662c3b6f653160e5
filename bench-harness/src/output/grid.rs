//! Rows of text in aligned columns.

use std::fmt::Write;

use anstyle::Style;

use super::{BOLD, printable};

const GAP: usize = 2;

#[derive(Clone, Default)]
pub(crate) struct Cell {
    pub text: String,
    pub style: Style,
}

impl<S: AsRef<str>> From<S> for Cell {
    fn from(text: S) -> Self {
        Cell { text: printable(text.as_ref()), style: Style::new() }
    }
}

impl Cell {
    pub(crate) fn styled(self, style: Style) -> Self {
        Cell { style, ..self }
    }
}

/// A column's title, and what its cells hold.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Heading {
    Text(&'static str),
    Number(&'static str),
}

impl Heading {
    pub(crate) fn title(&self) -> &'static str {
        let (Heading::Text(title) | Heading::Number(title)) = self;
        title
    }
}

#[derive(Default)]
pub(crate) struct Grid {
    /// Titles over several columns, each with how many. Empty, or covering all columns.
    pub spans: Vec<(String, usize)>,
    pub headings: Vec<Heading>,
    pub rows: Vec<Vec<Cell>>,
}

impl Grid {
    pub(crate) fn render(&self) -> String {
        let titles = self.headings.iter().map(|it| Cell::from(it.title()).styled(BOLD)).collect();
        let rows = || [&titles].into_iter().chain(&self.rows);
        let mut widths = vec![0; self.headings.len()];
        for row in rows() {
            widths
                .iter_mut()
                .zip(row)
                .for_each(|(width, cell)| *width = cell.text.chars().count().max(*width));
        }
        let mut lines = vec![String::new()];
        let mut first = 0;
        for (title, count) in &self.spans {
            let (title, covered) = (printable(title), &mut widths[first..first + count]);
            let room = covered.iter().sum::<usize>() + GAP * (count - 1);
            covered[0] += title.chars().count().saturating_sub(room);
            let style = if title.is_empty() { Style::new() } else { BOLD };
            let _ = write!(lines[0], "{:GAP$}{style}{title:^room$}{style:#}", "");
            first += count;
        }
        lines.retain(|line| !line.is_empty());
        for row in rows() {
            let mut line = String::new();
            for ((Cell { text, style }, width), heading) in
                row.iter().zip(&widths).zip(&self.headings)
            {
                let padding = " ".repeat(width - text.chars().count());
                let _ = match heading {
                    Heading::Text(_) => write!(line, "{:GAP$}{style}{text}{style:#}{padding}", ""),
                    Heading::Number(_) => {
                        write!(line, "{:GAP$}{padding}{style}{text}{style:#}", "")
                    }
                };
            }
            lines.push(line);
        }
        lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
    }
}
