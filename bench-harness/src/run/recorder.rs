//! Keeps what the ranks tell, shows progress, and writes the results.

use std::collections::BTreeMap;

use indicatif::{ProgressBar, ProgressStyle};
use transport::Result;
use transport::launch::settings::variable;

use super::tally;
use crate::cli::RunArgs;
use crate::output::{self, Destination, Format};
use crate::plan::{Column, Plan};
use crate::rank::{Cause, Event, Measurement};
use crate::results::{FORMAT, Failure, Machine, Results, Skipped, Wiring, push_new};
use crate::workload::Case;

/// Where launchers put a process's rank, the innermost launcher first.
const RANK_VARIABLES: [&str; 5] =
    ["TRANSPORT_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];

/// How one column has fared.
struct Record {
    column: Column,
    wiring: Option<Wiring>,
    /// By the case's index: its rounds so far, or why it cannot run.
    cases: BTreeMap<usize, Result<Vec<Measurement>, String>>,
    troubles: Vec<(Cause, String)>,
}

impl Record {
    /// The reason, if `all` brought in a back end that cannot start in this job.
    fn unsuited(&self) -> Option<&String> {
        let excused = self.column.implied && self.wiring.is_none();
        self.troubles.iter().find(|it| excused && it.0 == Cause::Unsuited).map(|it| &it.1)
    }

    /// The first cause, without its echoes on the other ranks.
    fn failure(&self) -> Option<String> {
        let first = |wanted: &[Cause]| self.troubles.iter().find(|it| wanted.contains(&it.0));
        let own = first(&[Cause::WrongData, Cause::Unsuited, Cause::Other]);
        let message = match (own, first(&[Cause::Killed])) {
            (Some(own), Some(killed)) => format!("{} ({})", killed.1, own.1),
            (own, killed) => {
                own.or(killed).or(first(&[Cause::Exit])).or(self.troubles.first())?.1.clone()
            }
        };
        self.unsuited().is_none().then_some(message)
    }
}

pub(super) struct Recorder {
    plan: Plan,
    records: Vec<Record>,
    machine: Machine,
    /// The column whose turn it is, and the case that it is at.
    current: (usize, usize),
    progress: ProgressBar,
    warned: bool,
    /// Under a launcher only rank 0 does.
    prints: bool,
    format: Format,
    file: Option<Destination>,
}

impl Recorder {
    pub(super) fn new(
        args: &RunArgs,
        plan: &Plan,
        columns: &[Column],
        launched: bool,
    ) -> Result<Self> {
        let prints = !launched
            || RANK_VARIABLES.into_iter().find_map(variable).is_none_or(|rank| rank == "0");
        let path = args.output.as_deref().filter(|path| prints && *path != "-");
        let steps = plan.cases.len() * columns.len() * plan.rounds as usize;
        let progress =
            if !launched { ProgressBar::new(steps as u64) } else { ProgressBar::hidden() };
        if let Ok(style) =
            ProgressStyle::with_template("{bar:24} {percent:>3}% {elapsed:>3} {wide_msg}")
        {
            progress.set_style(style);
        }
        let record = |column: &Column| Record {
            column: column.clone(),
            wiring: None,
            cases: BTreeMap::new(),
            troubles: Vec::new(),
        };
        Ok(Recorder {
            plan: plan.clone(),
            records: columns.iter().map(record).collect(),
            machine: Machine::here(),
            current: (0, 0),
            progress,
            warned: false,
            prints,
            format: args.format.or(path.and_then(Format::of)).unwrap_or(Format::Table),
            file: path.map(Destination::new).transpose()?,
        })
    }

    /// Begins a column's turn, unless it has failed.
    pub(super) fn begin(&mut self, column: usize) -> bool {
        self.current = (column, 0);
        let runs = self.records[column].troubles.is_empty() && !self.plan.cases.is_empty();
        self.progress.inc(if runs { 0 } else { self.plan.cases.len() as u64 });
        runs
    }

    pub(super) fn record(&mut self, event: Event) {
        let (record, case) = (&mut self.records[self.current.0], self.current.1);
        match event {
            Event::Opened { wiring, hosts, pinning, crowded } => {
                if crowded && !std::mem::replace(&mut self.warned, true) {
                    let threads =
                        if self.plan.settings.threads { "the ranks' threads" } else { "ranks" };
                    let warning =
                        format!("{threads} outnumber cores, so the times include waiting for one");
                    self.progress.suspend(|| output::warn(warning));
                }
                hosts.into_iter().for_each(|host| push_new(&mut self.machine.hosts, host));
                self.machine.pinning = pinning;
                self.machine.versions.insert(wiring.backend.clone(), wiring.library.clone());
                record.wiring = Some(wiring);
            }
            Event::Started(index) => {
                self.current.1 = index;
                self.progress.set_message(format!("{}: {}", record.column, self.plan.cases[index]));
            }
            Event::Measured(round) => {
                if let Ok(rounds) = record.cases.entry(case).or_insert(Ok(Vec::new())) {
                    rounds.push(round);
                }
                self.progress.inc(1);
            }
            Event::Skipped(reason) => {
                record.cases.insert(case, Err(reason));
                self.progress.inc(1);
            }
            Event::Failed { message, cause } => {
                if cause == Cause::WrongData {
                    // Its earlier rounds would pass for verified.
                    record.cases.remove(&case);
                }
                record.troubles.push((cause, message));
            }
        }
    }

    /// Ends a turn, and says at once if it failed.
    pub(super) fn end(&mut self) {
        let record = &self.records[self.current.0];
        // Rank 0 hears of a failure to start, but not the cause of another rank's later one.
        let is_news = self.prints
            || record.troubles.iter().any(|it| it.0 == Cause::WrongData || it.0 == Cause::Other);
        if let Some(message) = record.failure().filter(|_| is_news) {
            self.progress
                .suspend(|| output::complain(format_args!("{}: {message}", record.column)));
        }
    }

    fn results(&self, interrupted: bool) -> Results {
        let machine = self.machine.clone();
        let mut all = Results { format: FORMAT, machine, interrupted, ..Results::default() };
        for record in &self.records {
            let backend = record.column.to_string();
            let mut skip = |Case { test, bytes }: Case, reason: &String| {
                let (backend, test, reason) = (backend.clone(), test.to_string(), reason.clone());
                all.skipped.push(Skipped { backend, test, bytes, reason });
            };
            self.plan.impossible.iter().for_each(|(case, reason)| skip(*case, reason));
            for (index, &case) in self.plan.cases.iter().enumerate() {
                match (record.cases.get(&index), &record.wiring) {
                    (Some(Ok(rounds)), Some(wiring)) => {
                        all.results.push(tally::entry(
                            case,
                            &self.plan.settings,
                            wiring.clone(),
                            rounds,
                        ));
                    }
                    (Some(Err(reason)), _) => skip(case, reason),
                    _ => record.unsuited().into_iter().for_each(|reason| skip(case, reason)),
                }
            }
            all.failures.extend(record.failure().map(|message| Failure { backend, message }));
        }
        all
    }

    /// Writes the results so far, and says whether the run succeeded.
    pub(super) fn finish(self, interrupted: bool) -> Result<bool> {
        self.progress.finish_and_clear();
        let results = self.results(interrupted);
        let succeeded = results.failures.is_empty();
        if !self.prints {
            // Rank 0 has failed too. Another status would have the launcher end it before it writes.
            return Ok(true);
        }
        if interrupted {
            output::complain("interrupted: keeping the results so far");
        } else if succeeded && results.results.is_empty() {
            output::complain("no test could run");
        }
        let text = self.format.render(&results)?;
        if let Some(file) = &self.file {
            let is_partial = interrupted
                || results.results.is_empty()
                || results.failures.len() == self.records.len();
            let saved = save(file, &text, is_partial, results.results.is_empty());
            // If the file cannot take them after all, they are not lost.
            output::print(&if saved.is_ok() { Format::Table.render(&results)? } else { text })?;
            saved?;
        } else if self.format != Format::Table
            || !results.results.is_empty()
            || !results.skipped.is_empty()
        {
            output::print(&text)?;
        }
        Ok(succeeded && !results.results.is_empty())
    }
}

/// A run that was cut short never replaces an earlier file.
fn save(file: &Destination, text: &str, is_partial: bool, is_empty: bool) -> Result<()> {
    if !(is_partial && file.is_taken()) {
        return file.write(text);
    }
    if !is_empty {
        let aside = file.aside();
        aside.write(text)?;
        let [kept, written] = [file, &aside].map(|file| file.path().display());
        output::note(format_args!("{kept} is unchanged; the results so far are in {written}"));
    }
    Ok(())
}
