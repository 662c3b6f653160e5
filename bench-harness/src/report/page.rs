//! The report as one HTML page that loads nothing and runs nothing.

use html_escape::encode_safe;
use transport::Result;

use super::plot::{self, Palette, Quantity};
use crate::cli::sizes::show_size;
use crate::output::grid::{Cell, Grid, Heading};
use crate::output::{GOOD, printable, table};
use crate::results::{Group, Results};

const HEAD: &str = concat!(
    r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Transport benchmarks</title>
<style>
"#,
    include_str!("page.css"),
    "</style>\n</head>\n<body>\n<h1>Transport benchmarks</h1>\n"
);

const READING: &str = "<p>Times are microseconds (us) for one operation, and half a round trip in a \
ping-pong. The spread is the distance between the quartiles, as a share of the median. The lead is the next best \
time over the best. The cost is the time over that of the library's bare API. A MB is 10<sup>6</sup> bytes.</p>\n";

/// An element that holds only text. All text from a file goes through here.
fn element(tag: &str, attributes: &str, text: &str) -> String {
    format!("<{tag}{attributes}>{}</{tag}>", encode_safe(&printable(text)))
}

fn remark(text: &str) -> String {
    element("p", r#" class="remark""#, text) + "\n"
}

pub(super) fn render(
    files: &[(&str, &Results)],
    groups: &[Group<'_>],
    palette: &Palette,
) -> Result<String> {
    let mut page = HEAD.to_owned();
    for (name, file) in files {
        let facts = file.machine.facts().into_iter();
        let facts: String = facts
            .map(|(name, value)| element("dt", "", name) + &element("dd", "", &value))
            .collect();
        let remarks: String = file.remarks().iter().map(|text| remark(text)).collect();
        page += &format!(
            "<section class=\"machine\">\n{}\n<dl>{facts}</dl>\n{remarks}</section>\n",
            element("h2", "", name)
        );
    }
    page += &overview(groups);
    page += READING;
    for (number, group) in groups.iter().enumerate() {
        page +=
            &format!("<section id=\"test-{number}\">\n{}</section>\n", section(group, palette)?);
    }
    Ok(page + "</body>\n</html>\n")
}

/// A link to each test, and who is fastest at which sizes.
fn overview(groups: &[Group<'_>]) -> String {
    let line = |(number, group): (usize, &Group<'_>)| {
        let winner = |bytes| Some((bytes, &group.winner(bytes)?.0.label));
        let winners: Vec<_> = group.sizes().into_iter().filter_map(winner).collect();
        let spans = winners.chunk_by(|a, b| a.1 == b.1).map(|span| match *span {
            [(first, label), .., (last, _)] => {
                format!("{label} from {} to {}", show_size(first), show_size(last))
            }
            _ => format!("{} at {}", span[0].1, show_size(span[0].0)),
        });
        let summary = match spans.collect::<Vec<_>>().join(", then ") {
            none if none.is_empty() => group.conditions.clone(),
            spans => format!("Fastest: {spans} bytes"),
        };
        let link = element("a", &format!(r##" href="#test-{number}""##), group.test);
        format!("<dt>{link}</dt>{}\n", element("dd", "", &summary))
    };
    let lines: String = groups.iter().enumerate().map(line).collect();
    format!("<nav>\n<h2>Tests</h2>\n<dl>\n{lines}</dl>\n</nav>\n")
}

fn section(group: &Group<'_>, palette: &Palette) -> Result<String> {
    let mut html =
        format!("{}\n{}\n", element("h2", "", group.test), element("p", "", &group.conditions));
    html.extend(group.unequal_wires().as_deref().map(remark));
    html += "<div class=\"plots\">\n";
    for quantity in Quantity::ALL {
        html.extend(plot::draw(group, quantity, palette)?);
    }
    html += "</div>\n";
    if group.series.len() == 1 {
        html += &html_table(&table::grid(group, &group.series, true));
    } else {
        html += &html_table(&table::grid(group, &group.series, false));
        let each: String =
            group.series.iter().map(|it| html_table(&table::grid(group, [it], true))).collect();
        html += &format!(
            "<details>\n<summary>Spread, bandwidth and protocol of each</summary>\n{each}</details>\n"
        );
    }
    for series in &group.series {
        let emulated = series.points.values().filter(|entry| entry.emulated);
        let sizes: Vec<_> = emulated.map(|entry| show_size(entry.bytes)).collect();
        if !sizes.is_empty() {
            let at = if sizes.len() == series.points.len() {
                "every size".into()
            } else {
                sizes.join(", ") + " bytes"
            };
            html += &remark(&format!("* Emulated with messages on {}, at {at}.", series.label));
        }
    }
    Ok(html)
}

fn html_table(grid: &Grid) -> String {
    let class =
        |heading: &Heading| if let Heading::Text(_) = heading { r#" class="text""# } else { "" };
    let spans: String = grid
        .spans
        .iter()
        .map(|(title, count)| element("th", &format!(r#" colspan="{count}""#), title))
        .collect();
    let titles: String =
        grid.headings.iter().map(|it| element("th", class(it), it.title())).collect();
    let row = |cells: &Vec<Cell>| {
        let cells: String = cells
            .iter()
            .zip(&grid.headings)
            .map(|(cell, it)| {
                element(
                    "td",
                    if cell.style == GOOD { r#" class="best""# } else { class(it) },
                    &cell.text,
                )
            })
            .collect();
        format!("<tr>{cells}</tr>\n")
    };
    let rows: String = grid.rows.iter().map(row).collect();
    format!(
        "<div class=\"table\"><table>\n<thead><tr>{spans}</tr><tr>{titles}</tr></thead>\n<tbody>\n{rows}</tbody></table></div>\n"
    )
}
