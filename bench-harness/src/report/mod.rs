//! `bench-harness report`: results files as one page with plots.

mod page;
mod plot;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ValueEnum;
use transport::{Result, error};

use crate::output::{self, Destination, spreadsheet, table};
use crate::results::{self, Group, Results};
use plot::{Palette, Quantity};

#[derive(clap::Args)]
pub(crate) struct ReportArgs {
    /// The harness's JSON, or the output of osu_latency
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where to write the report [default: standard output, unless --svg is given]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The form of the report [default: a table without --output, csv for a .csv file, else html]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Form>,
    /// Write each plot into this folder, as TEST-latency.svg and TEST-bandwidth.svg
    #[arg(long, value_name = "FOLDER")]
    svg: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Form {
    Html,
    Table,
    Csv,
}

pub(crate) fn write(args: &ReportArgs) -> Result<ExitCode> {
    let read = args.files.iter().map(|path| results::read(path)).collect::<Result<Vec<_>>>()?;
    let names = names(&args.files);
    let files: Vec<(&str, &Results)> = names.iter().map(String::as_str).zip(&read).collect();
    let groups = results::group(results::sourced(&files));
    let palette = Palette::new(&groups);
    let path = args.output.as_deref().filter(|path| *path != "-");
    let destination = path.map(|path| destination(path, &args.files)).transpose()?;
    if let Some(folder) = &args.svg {
        write_plots(folder, &groups, &palette)?;
    }
    let by_name = |path: &Path| Form::from_str(path.extension()?.to_str()?, true).ok();
    let form = match (args.format, &args.output) {
        (Some(form), _) => form,
        (None, Some(path)) => by_name(path).unwrap_or(Form::Html),
        (None, None) if args.svg.is_some() => return Ok(ExitCode::SUCCESS),
        (None, None) => Form::Table,
    };
    let text = match form {
        Form::Html => page::render(&files, &groups, &palette)?,
        Form::Table => table::render(&files),
        Form::Csv => spreadsheet::render(&read.iter().collect::<Vec<_>>())?,
    };
    destination.map_or_else(|| output::print(&text), |file| file.write(&text))?;
    Ok(ExitCode::SUCCESS)
}

fn destination(path: &Path, inputs: &[PathBuf]) -> Result<Destination> {
    let real = fs::canonicalize(path).ok();
    if real.is_some() && inputs.iter().any(|input| fs::canonicalize(input).ok() == real) {
        return Err(error!(
            Invalid,
            "{} is one of the files to read: choose another --output",
            path.display()
        ));
    }
    match path.extension().and_then(|it| it.to_str()).map(str::to_lowercase).as_deref() {
        Some("svg") => {
            Err(error!(Invalid, "a report has several plots: write them with --svg FOLDER"))
        }
        Some("json") => Err(error!(Invalid, "a report is html, a table or csv, not json")),
        _ => Destination::new(path),
    }
}

/// What to call each file: its own name, or its path if that is not enough.
fn names(paths: &[PathBuf]) -> Vec<String> {
    let name = |path: &PathBuf| {
        let namesakes = paths.iter().filter(|other| other.file_name() == path.file_name());
        let short = path.file_name().filter(|_| namesakes.count() == 1);
        short.unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
    };
    paths.iter().map(name).collect()
}

fn write_plots(folder: &Path, groups: &[Group<'_>], palette: &Palette) -> Result<()> {
    fs::create_dir_all(folder)
        .map_err(|cause| error!(Invalid, "cannot make the folder {}: {cause}", folder.display()))?;
    let mut used = Vec::new();
    for group in groups {
        // The test's name comes from a file, and must not lead out of the folder.
        let safe = group.test.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
        let test: String = safe.take(64).collect();
        let stem = match used.iter().filter(|&other| *other == test).count() {
            0 => test.clone(),
            earlier => format!("{test}.{}", earlier + 1),
        };
        used.push(test);
        for quantity in Quantity::ALL {
            if let Some(svg) = plot::draw(group, quantity, palette)? {
                Destination::new(&folder.join(format!("{stem}-{}.svg", quantity.name())))?
                    .write(&svg)?;
            }
        }
    }
    Ok(())
}
