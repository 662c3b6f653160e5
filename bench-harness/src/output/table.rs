//! Results as tables for people, in the terminal and in the report.

use super::grid::Heading::{Number, Text};
use super::grid::{Cell, Grid, Heading};
use super::{BOLD, GOOD, figure, printable};
use crate::cli::sizes::show_size;
use crate::results::{self, Entry, Group, Results, Series, push_new};

const EMULATED: &str = "* emulated: the library sent it as messages, and the target did the work.";

/// One of the figures that each series has a column for.
struct Field {
    heading: Heading,
    show: fn(&Entry) -> Option<String>,
}

const MEDIAN: Field = Field {
    heading: Number("median us"),
    show: |it| Some(format!("{}{}", if it.emulated { "*" } else { "" }, figure(it.usec))),
};
const P99: Field = Field { heading: Number("p99 us"), show: |it| it.p99_usec.map(figure) };
const SPREAD: Field =
    Field { heading: Number("spread"), show: |it| Some(format!("{:.1}%", it.spread? * 100.0)) };
const BANDWIDTH: Field = Field { heading: Number("MB/s"), show: |it| Some(figure(it.bandwidth())) };
const BASELINE: Field =
    Field { heading: Number("bare us"), show: |it| it.baseline_usec.map(figure) };
const COST: Field = Field {
    heading: Number("cost"),
    show: |it| Some(format!("{:+.0}%", (it.usec / it.baseline_usec? - 1.0) * 100.0)),
};
const PROTOCOL: Field = Field {
    heading: Text("protocol"),
    show: |it| Some(it.protocol.clone()).filter(|name| !name.is_empty()),
};

/// A row for each size. Unless `detailed`, series that stand side by side get fewer columns.
pub(crate) fn grid<'a>(
    group: &Group<'_>,
    series: impl IntoIterator<Item = &'a Series<'a>>,
    detailed: bool,
) -> Grid {
    let fields: &[Field] = match detailed {
        true => &[MEDIAN, P99, SPREAD, BANDWIDTH, BASELINE, COST, PROTOCOL],
        false => &[MEDIAN, P99, BASELINE, COST],
    };
    let sizes = group.sizes();
    let mut grid = Grid {
        spans: vec![(String::new(), 1)],
        headings: vec![Number("bytes")],
        rows: sizes.iter().map(|&bytes| vec![show_size(bytes).into()]).collect(),
    };
    for series in series {
        let shown = fields
            .iter()
            .filter(|field| series.points.values().any(|it| (field.show)(it).is_some()));
        grid.spans.push((series.label.clone(), shown.clone().count()));
        for field in shown {
            grid.headings.push(field.heading.clone());
            for (row, bytes) in grid.rows.iter_mut().zip(&sizes) {
                let text = series.points.get(bytes).and_then(|entry| (field.show)(entry));
                let cell = Cell::from(text.unwrap_or("-".into()));
                let wins = !detailed
                    && field.heading == MEDIAN.heading
                    && group.winner(*bytes).is_some_and(|(best, _)| best.label == series.label);
                row.push(if wins { cell.styled(GOOD) } else { cell });
            }
        }
    }
    if !detailed {
        grid.spans.push((String::new(), 3));
        grid.headings.extend([Text("fastest"), Number("lead"), Number("its MB/s")]);
        for (row, bytes) in grid.rows.iter_mut().zip(&sizes) {
            row.extend(group.winner(*bytes).map_or_else(Default::default, |(best, lead)| {
                [
                    Cell::from(&best.label),
                    (figure(lead) + "x").into(),
                    figure(best.points[bytes].bandwidth()).into(),
                ]
            }));
        }
    }
    grid
}

/// A line for each way that results went through PAMI, with their sizes.
fn paths(group: &Group<'_>) -> String {
    let mut lines = Vec::new();
    for series in &group.series {
        let entries: Vec<_> = series.points.values().filter(|it| !it.paths.is_empty()).collect();
        for run in entries.chunk_by(|a, b| a.paths == b.paths) {
            let [first, last] = [run[0], run[run.len() - 1]].map(|it| show_size(it.bytes));
            let sizes = if run.len() == 1 { first } else { format!("{first} to {last}") };
            let line = format!("{} at {sizes}, through {}", series.label, run[0].paths);
            lines.push(format!("  {}\n", printable(&line)));
        }
    }
    lines.concat()
}

/// The tables of these files, each given with its name.
pub(crate) fn render(files: &[(&str, &Results)]) -> String {
    let entries = results::sourced(files);
    let mut legend = Vec::new();
    for wiring in entries.clone().map(|(_, entry)| &entry.wiring) {
        push_new(&mut legend, [wiring.label(), wiring.library.clone(), wiring.medium()]);
    }
    let mut parts = Vec::new();
    if !legend.is_empty() {
        let rows = legend.into_iter().map(|row| row.map(Cell::from).into()).collect();
        let headings = vec![Text("back end"), Text("library"), Text("wire")];
        parts.push(Grid { headings, rows, ..Grid::default() }.render());
    }
    let mut remarks = Vec::new();
    for group in results::group(entries) {
        let (test, conditions) = (printable(group.test), printable(&group.conditions));
        let table = grid(&group, &group.series, group.series.len() == 1).render();
        parts.push(format!("{BOLD}{test}{BOLD:#} ({conditions})\n{table}{}", paths(&group)));
        let emulated = group.entries().any(|entry| entry.emulated).then(|| EMULATED.into());
        group.unequal_wires().into_iter().chain(emulated).for_each(|it| push_new(&mut remarks, it));
    }
    remarks.extend(files.iter().flat_map(|(_, file)| file.remarks()));
    if !remarks.is_empty() {
        parts.push(remarks.iter().map(|remark| printable(remark) + "\n").collect());
    }
    parts.join("\n")
}
