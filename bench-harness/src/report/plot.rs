//! Log-log plots, as SVG.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use transport::{Result, error};

use crate::cli::sizes::show_size;
use crate::output::printable;
use crate::results::{Entry, Group, push_new};

const WIDTH: u32 = 560;
const PLOT_HEIGHT: u32 = 360;
const LEGEND_LINE: u32 = 18;
const MOST_TICKS: usize = 8;
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which most colour-blind readers can tell apart, and two more.
const COLOURS: [RGBColor; 9] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(120, 70, 170),
    RGBColor(140, 140, 140),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Quantity {
    Latency,
    Bandwidth,
}

impl Quantity {
    pub(super) const ALL: [Self; 2] = [Self::Latency, Self::Bandwidth];

    pub(super) fn name(self) -> &'static str {
        if self == Self::Latency { "latency" } else { "bandwidth" }
    }

    fn axis(self) -> &'static str {
        if self == Self::Latency {
            "microseconds (lower is better)"
        } else {
            "MB/s (higher is better)"
        }
    }

    /// The decimal logarithm of what a time of `usec` means for `entry`, if it has one.
    fn level(self, entry: &Entry, usec: f64) -> Option<f64> {
        let value =
            if self == Self::Latency { usec } else { entry.bandwidth() * entry.usec / usec };
        Some(value.log10()).filter(|level| level.is_finite())
    }
}

/// Gives a series the same colour in every plot.
pub(super) struct Palette(Vec<String>);

impl Palette {
    pub(super) fn new(groups: &[Group<'_>]) -> Self {
        let mut labels = Vec::new();
        groups
            .iter()
            .flat_map(|group| &group.series)
            .for_each(|it| push_new(&mut labels, it.label.clone()));
        Palette(labels)
    }

    fn colour(&self, label: &str) -> RGBColor {
        COLOURS[self.0.iter().position(|other| other == label).unwrap_or(0) % COLOURS.len()]
    }
}

/// An axis of logarithms, with a label at each of its ticks.
struct Axis {
    range: Range<f64>,
    ticks: Vec<(f64, String)>,
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range()).map(value, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.iter().map(|tick| tick.0).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, at: &f64) -> String {
        self.ticks.iter().find(|tick| tick.0 == *at).map(|tick| tick.1.clone()).unwrap_or_default()
    }
}

fn show_level(level: f64) -> String {
    format!("{:.*}", -level.floor().min(0.0) as usize, 10f64.powf(level))
}

/// The binary logarithm of a size. Size 0 stands one step before size 1.
fn position(bytes: usize) -> f64 {
    (bytes as f64).max(0.5).log2()
}

/// Sizes that were measured, far enough apart to be labelled.
fn size_ticks(sizes: &[usize]) -> Vec<usize> {
    let extent = position(sizes[sizes.len() - 1]) - position(sizes[0]);
    let mut ticks = vec![sizes[0]];
    for &size in sizes {
        if position(size) - position(ticks[ticks.len() - 1]) > extent / (MOST_TICKS + 1) as f64 {
            ticks.push(size);
        }
    }
    ticks
}

/// Round values from just below `low` to just above `high`, as logarithms.
fn level_ticks(low: f64, high: f64) -> Vec<f64> {
    let steps: &[f64] = if high - low > 2.5 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let decades = low.floor() as i32 - 1..=high.ceil() as i32 + 1;
    let all: Vec<_> = decades
        .flat_map(|decade| steps.iter().map(move |step| f64::from(decade) + step.log10()))
        .collect();
    all[all.partition_point(|&tick| tick < low) - 1..=all.partition_point(|&tick| tick <= high)]
        .to_vec()
}

/// A line for each series, bars between its quartiles, and a dashed line for its baseline.
/// `None` if there is nothing to draw, as for the bandwidth of a barrier.
pub(super) fn draw(
    group: &Group<'_>,
    quantity: Quantity,
    palette: &Palette,
) -> Result<Option<String>> {
    let levels = group.entries().flat_map(|entry| {
        let times = [Some(entry.usec), entry.q1_usec, entry.q3_usec, entry.baseline_usec];
        times.into_iter().flatten().filter_map(move |usec| quantity.level(entry, usec))
    });
    let Some((low, high)) = levels.map(|it| (it, it)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    else {
        return Ok(None);
    };
    let mut svg = String::new();
    paint(&mut svg, group, quantity, palette, level_ticks(low, high))
        .map_err(|cause| error!(Invalid, "cannot plot {}: {cause}", group.test))?;
    Ok(Some(svg))
}

fn paint(
    svg: &mut String,
    group: &Group<'_>,
    quantity: Quantity,
    palette: &Palette,
    levels: Vec<f64>,
) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
    let height = PLOT_HEIGHT + LEGEND_LINE * (group.series.len() as u32 + 1);
    let sheet = SVGBackend::with_string(svg, (WIDTH, height)).into_drawing_area();
    sheet.fill(&WHITE)?;
    let (plot, legend) = sheet.split_vertically(PLOT_HEIGHT);
    let sizes = Vec::from_iter(group.sizes());
    let ticks = size_ticks(&sizes);
    let across = position(sizes[0]) - 0.5..position(sizes[sizes.len() - 1]) + 0.5;
    let mut chart = ChartBuilder::on(&plot)
        .caption(printable(&format!("{}: {}", group.test, quantity.name())), (FONT, 20))
        .margin(12)
        .x_label_area_size(42)
        .y_label_area_size(72)
        .build_cartesian_2d(
            Axis {
                range: across,
                ticks: ticks.iter().map(|&size| (position(size), show_size(size))).collect(),
            },
            Axis {
                range: levels[0]..levels[levels.len() - 1],
                ticks: levels.iter().map(|&level| (level, show_level(level))).collect(),
            },
        )?;
    chart
        .configure_mesh()
        .bold_line_style(BLACK.mix(0.12))
        .light_line_style(TRANSPARENT)
        .label_style((FONT, 15))
        .x_desc("bytes")
        .y_desc(quantity.axis())
        .draw()?;

    for (line, series) in (0..).zip(&group.series) {
        let colour = palette.colour(&series.label);
        let point = |entry: &Entry, usec: Option<f64>| {
            Some((position(entry.bytes), quantity.level(entry, usec?)?))
        };
        let entries = || series.points.values();
        let medians = || entries().filter_map(|it| point(it, Some(it.usec)));
        let baseline: Vec<_> = entries().filter_map(|it| point(it, it.baseline_usec)).collect();
        let bars =
            entries().filter_map(|it| Some([point(it, it.q1_usec)?, point(it, it.q3_usec)?]));
        chart.draw_series(
            bars.map(|ends| PathElement::new(ends, colour.mix(0.35).stroke_width(7))),
        )?;
        chart.draw_series(baseline.iter().map(|&at| Circle::new(at, 3, colour)))?;
        chart.draw_series(DashedLineSeries::new(baseline, 4, 4, colour.into()))?;
        chart.draw_series(LineSeries::new(medians(), colour.stroke_width(2)))?;
        chart.draw_series(medians().map(|at| Circle::new(at, 3, colour.filled())))?;

        let top = line * LEGEND_LINE as i32;
        legend.draw(&PathElement::new([(84, top + 6), (108, top + 6)], colour.stroke_width(3)))?;
        let wire = Some(&series.sample().wiring.wire).filter(|wire| !wire.is_empty());
        let label =
            wire.iter().fold(series.label.clone(), |label, wire| format!("{label} ({wire})"));
        legend.draw(&Text::new(printable(&label), (116, top), (FONT, 15)))?;
    }
    let dashes = if group.entries().any(|it| it.baseline_usec.is_some()) {
        " Dashes: the bare API."
    } else {
        ""
    };
    let top = (group.series.len() as u32 * LEGEND_LINE) as i32;
    let key = (FONT, 14).into_font().color(&RGBColor(90, 90, 90));
    legend.draw(&Text::new(
        format!("Points: medians. Bars: quartiles.{dashes}"),
        (84, top),
        key,
    ))?;
    sheet.present()
}
