//! `bench-harness compare`: what changed between two results files.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use transport::{Result, error};

use crate::cli::sizes::show_size;
use crate::output::grid::Heading::{Number, Text};
use crate::output::grid::{Cell, Grid};
use crate::output::{self, BAD, GOOD, figure, printable, spreadsheet};
use crate::results::{self, Entry, Results, push_new};

#[derive(clap::Args)]
pub(crate) struct CompareArgs {
    /// The harness's JSON, or the output of osu_latency
    old: PathBuf,
    /// The same, to be judged against it
    new: PathBuf,
    /// Exit with 1 if a result is slower by more than this percentage and more than noise, or if NEW's run failed
    #[arg(long, value_name = "PERCENT", value_parser = percentage, allow_hyphen_values = true)]
    threshold: Option<f64>,
    /// The form of the comparison
    #[arg(long, value_enum, ignore_case = true, default_value_t = Form::Table)]
    format: Form,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Table,
    Csv,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    percent.filter(|it| it.is_finite() && *it >= 0.0).ok_or("give a percentage, such as 10 or 7.5%")
}

#[derive(Clone, Copy)]
struct Pair<'a> {
    old: &'a Entry,
    new: &'a Entry,
}

impl Pair<'_> {
    fn ratio(self) -> f64 {
        self.new.usec / self.old.usec
    }

    /// The two recorded spreads together.
    fn spread(self) -> Option<f64> {
        [self.old.spread, self.new.spread].into_iter().flatten().reduce(|old, new| old + new)
    }

    /// A difference is noise unless the slower exceeds the faster by more than the spread.
    fn verdict(self) -> &'static str {
        let bound = 1.0 + self.spread().unwrap_or(0.0);
        match self.ratio() {
            ratio if ratio > bound => "slower",
            ratio if ratio < bound.recip() => "faster",
            _ => "noise",
        }
    }

    /// The back end, and those of its conditions that are not `shared`.
    fn label(self, shared: &[String]) -> String {
        let [old, new] = [self.old, self.new].map(|entry| {
            let own = conditions(entry).into_iter().filter(|phrase| !shared.contains(phrase));
            own.fold(entry.wiring.label(), |label, phrase| format!("{label}, {phrase}"))
        });
        if old == new { new } else { format!("{old} -> {new}") }
    }
}

fn conditions(entry: &Entry) -> Vec<String> {
    [vec![format!("{} ranks", entry.wiring.ranks)], entry.variant.phrases()].concat()
}

/// Pairs like with like. Files that share no back end and options are paired by test and size,
/// as long as that is unambiguous.
fn pair<'a>(old: &'a [Entry], new: &'a [Entry]) -> Vec<Pair<'a>> {
    let same_case = new.iter().flat_map(|new| {
        let olds = old.iter().filter(|old| (&old.test, old.bytes) == (&new.test, new.bytes));
        olds.map(move |old| Pair { old, new })
    });
    let setup = |entry: &Entry| (entry.wiring.label(), conditions(entry));
    let exact: Vec<_> = same_case.clone().filter(|it| setup(it.old) == setup(it.new)).collect();
    let same_backend: Vec<_> =
        same_case.clone().filter(|it| it.old.wiring.label() == it.new.wiring.label()).collect();
    let has_one_backend =
        |entries: &[Entry]| entries.iter().all(|it| it.wiring == entries[0].wiring);
    match (exact.is_empty(), same_backend.is_empty()) {
        (false, _) => exact,
        (true, false) => same_backend,
        _ if has_one_backend(old) || has_one_backend(new) => same_case.collect(),
        _ => Vec::new(),
    }
}

pub(crate) fn show(args: &CompareArgs) -> Result<ExitCode> {
    let (old, new) = (results::read(&args.old)?, results::read(&args.new)?);
    let pairs = pair(&old.results, &new.results);
    let [old_name, new_name] = [&args.old, &args.new].map(|path| path.display().to_string());
    if pairs.is_empty() {
        return Err(error!(Invalid, "{old_name} and {new_name} share no test, size and back end"));
    }
    output::print(&match args.format {
        Form::Table => {
            let remarks = [
                remarks(&old_name, &old, |it| pairs.iter().any(|pair| std::ptr::eq(pair.old, it))),
                remarks(&new_name, &new, |it| pairs.iter().any(|pair| std::ptr::eq(pair.new, it))),
            ];
            table(&pairs) + &remarks.concat()
        }
        Form::Csv => csv(&pairs)?,
    })?;

    let Some(threshold) = args.threshold else { return Ok(ExitCode::SUCCESS) };
    let is_past =
        |pair: &&Pair<'_>| pair.verdict() == "slower" && pair.ratio() > 1.0 + threshold / 100.0;
    match pairs.iter().filter(is_past).count() {
        0 if new.failures.is_empty() && !new.interrupted => return Ok(ExitCode::SUCCESS),
        0 => output::complain(format_args!("{new_name} comes from a run that did not finish")),
        count => output::complain(format_args!(
            "more than {threshold}% slower: {count} of {} results",
            pairs.len()
        )),
    }
    Ok(ExitCode::FAILURE)
}

/// The conditions that set no pair of a test apart from another, nor old from new.
fn shared(pairs: &[Pair<'_>], test: &str) -> Vec<String> {
    let entries = pairs.iter().filter(|it| it.new.test == test).flat_map(|it| [it.old, it.new]);
    results::common(entries.map(conditions).filter(|phrases| phrases.len() > 1))
        .into_iter()
        .chain(["2 ranks".into()])
        .collect()
}

fn table(pairs: &[Pair<'_>]) -> String {
    let time = |usec: Option<f64>| Cell::from(usec.map_or("-".into(), figure));
    let row = |&pair: &Pair<'_>| {
        let Pair { old, new } = pair;
        let verdict = Cell::from(pair.verdict());
        vec![
            (&new.test).into(),
            pair.label(&shared(pairs, &new.test)).into(),
            show_size(new.bytes).into(),
            time(Some(old.usec)),
            time(old.p99_usec),
            time(Some(new.usec)),
            time(new.p99_usec),
            figure(pair.ratio()).into(),
            pair.spread().map_or("-".into(), |spread| format!("{:.1}%", spread * 100.0)).into(),
            match pair.verdict() {
                "slower" => verdict.styled(BAD),
                "faster" => verdict.styled(GOOD),
                _ => verdict,
            },
        ]
    };
    let times = [Number("median us"), Number("p99 us")];
    let headings = [
        &[Text("test"), Text("back end"), Number("bytes")][..],
        &times,
        &times,
        &[Number("new/old"), Number("spread"), Text("change")],
    ];
    let spans =
        [("", 3), ("old", 2), ("new", 2), ("", 3)].map(|(title, count)| (title.into(), count));
    let grid = Grid {
        spans: spans.into(),
        headings: headings.concat(),
        rows: pairs.iter().map(row).collect(),
    };
    let count = |verdict| pairs.iter().filter(|pair| pair.verdict() == verdict).count();
    let [faster, slower, noise] = ["faster", "slower", "noise"].map(count);
    let mut text = format!(
        "{}\n{faster} faster, {slower} slower, {noise} within the spread.\n",
        grid.render()
    );
    let wires = pairs.iter().map(|it| [&it.old.wiring.wire, &it.new.wiring.wire]);
    if let Some([old, new]) =
        wires.into_iter().find(|[old, new]| old != new && !old.is_empty() && !new.is_empty())
    {
        text += &format!(
            "Old and new ran on different wires: {} and {}.\n",
            printable(old),
            printable(new)
        );
    }
    text
}

/// What a file holds that the table does not show.
fn remarks(name: &str, file: &Results, is_paired: impl Fn(&Entry) -> bool) -> String {
    let (mut kinds, mut count) = (Vec::new(), 0);
    for entry in file.results.iter().filter(|entry| !is_paired(entry)) {
        push_new(&mut kinds, format!("{} on {}", entry.test, entry.wiring.label()));
        count += 1;
    }
    let unpaired =
        (count > 0).then(|| format!("{count} with no counterpart: {}.", kinds.join(", ")));
    let all = unpaired.into_iter().chain(file.remarks());
    all.map(|remark| printable(&format!("{name}: {remark}")) + "\n").collect()
}

fn csv(pairs: &[Pair<'_>]) -> Result<String> {
    let titles = [
        "test",
        "backend",
        "bytes",
        "old_usec",
        "old_p99_usec",
        "new_usec",
        "new_p99_usec",
        "ratio",
        "change",
    ];
    let rows = pairs.iter().map(|&pair| {
        let Pair { old, new } = pair;
        let label = pair.label(&shared(pairs, &new.test));
        let times =
            [Some(old.usec), old.p99_usec, Some(new.usec), new.p99_usec, Some(pair.ratio())];
        let names = [json!(new.test), json!(label), json!(new.bytes)];
        names
            .into_iter()
            .chain(times.map(|time| json!(time)))
            .chain([json!(pair.verdict())])
            .collect()
    });
    spreadsheet::write(&titles, rows)
}
