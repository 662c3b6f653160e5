//! What a command line asks to be run.

mod columns;

use transport::{Error, Options, Result, error};

pub(crate) use columns::{Column, choose_columns};

use crate::cli::RunArgs;
use crate::cli::sizes::doubling;
use crate::workload::{Case, Settings, Sizes, Test};

/// The cases, the same for every back end and on every rank.
#[derive(Clone)]
pub(crate) struct Plan {
    pub cases: Vec<Case>,
    /// Those that were asked for and cannot run anywhere, with the reason.
    pub impossible: Vec<(Case, String)>,
    pub settings: Settings,
    pub rounds: u32,
    interface: Option<String>,
}

impl Plan {
    pub(crate) fn new(args: &RunArgs, rounds: u32) -> Self {
        let is_tour = args.tests.is_empty();
        let mut asked: Vec<_> = args.sizes.iter().flat_map(|list| list.0.clone()).collect();
        if is_tour && asked.is_empty() {
            asked.extend(Test::TOUR_SIZES);
        }
        asked.sort_unstable();
        asked.dedup();

        let (mut cases, mut impossible) = (Vec::new(), Vec::new());
        let tests = if is_tour { Test::TOUR } else { &args.tests };
        for (index, &test) in tests.iter().enumerate() {
            if tests[..index].contains(&test) {
                continue;
            }
            let (unit, sizes) = match test.sizes() {
                Sizes::Only(size) => (1, vec![size]),
                Sizes::Any { unit, first, last } if asked.is_empty() => {
                    (unit, doubling(first, last).collect())
                }
                Sizes::Any { unit, .. } => (unit, asked.clone()),
            };
            for case in sizes.into_iter().map(|bytes| Case { test, bytes }) {
                match case.bytes % unit {
                    0 => cases.push(case),
                    _ => impossible.push((case, format!("the size must be a multiple of {unit}"))),
                }
            }
        }
        let (settings, interface) = (args.settings.clone(), args.interface.clone());
        Plan { cases, impossible, settings, rounds, interface }
    }

    /// Adds a column's back end and the chosen interface to `options`.
    pub(crate) fn options<G>(&self, column: &Column, options: Options<G>) -> Options<G>
    where
        G: FnMut(&[u8]) -> Result<Vec<Vec<u8>>>,
    {
        let options = options.backend(column.beneath().to_string());
        self.interface.iter().fold(options, Options::interface)
    }

    /// Text that is equal on two ranks if they will make the same calls.
    pub(crate) fn summary(&self) -> String {
        format!("{:?}", (env!("CARGO_PKG_VERSION"), &self.cases, &self.settings, self.rounds))
    }

    pub(crate) fn differs() -> Error {
        error!(Invalid, "the ranks were given different tests, sizes or options: give all the same")
    }
}
