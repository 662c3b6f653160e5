//! Runs cases in real processes, and reports each as a test.
//!
//! The test binary starts copies of itself as ranks. Loading a fabric library is slow, so the
//! ranks stay for the next case, unless one has failed.

mod crew;
pub(crate) mod line;
mod schedule;
mod seat;

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub(crate) use crew::Crew;
use libtest_mimic::{Arguments, Trial};
use schedule::Order;
pub(crate) use seat::Seat;
use transport::Transport;

use crate::kit::cpu_time;
use crate::{Backend, Case, Checked, Needs, Open, World};

const LINE_VARIABLE: &str = "TRANSPORT_TEST_LINE";
/// Where a rank finds its number: from us, from Open MPI or from MPICH.
const RANK_VARIABLES: [&str; 3] = ["TRANSPORT_TEST_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"];

/// Whether `TRANSPORT_LONG_TESTS=1` asks for the tests that take minutes.
pub fn long_tests() -> bool {
    env::var_os("TRANSPORT_LONG_TESTS").is_some_and(|value| value == "1")
}

struct Test {
    name: String,
    backend: Backend,
    ranks: u32,
    needs: Needs,
    long: bool,
    deadline: Duration,
    run: Box<RunRank>,
}

type RunRank = dyn Fn(Arc<Seat>, &str) -> Checked;

/// A matrix of cases and back ends: the `main` of a test binary with `harness = false`.
#[derive(Default)]
pub struct Suite {
    tests: Vec<Test>,
}

impl Suite {
    /// Every case of the conformance suite, on plain contexts of each back end.
    pub fn on(backends: &[Backend]) -> Self {
        // Not generic, so that the cases are compiled once for all test binaries.
        Suite::default().with(Ok, backends, crate::cases())
    }

    /// Adds each case on each back end. `open` makes the transport under test.
    #[must_use]
    pub fn with<T: Transport>(
        mut self,
        open: Open<T>,
        backends: &[Backend],
        cases: Vec<Case<T>>,
    ) -> Self {
        let cases: Vec<_> = cases.into_iter().map(Rc::new).collect();
        for backend in backends {
            for case in cases.iter().filter(|case| backend.runs(case)) {
                let (own_case, own_backend) = (case.clone(), backend.clone());
                self.tests.push(Test {
                    name: format!("@{}::{}", backend.label, case.name),
                    backend: backend.clone(),
                    ranks: case.ranks,
                    needs: case.needs,
                    long: case.long && case.quick_on != Some(&backend.label) || backend.long,
                    deadline: backend.deadline(case),
                    run: Box::new(move |seat, name| {
                        World::run(seat, name, &own_backend, open, &own_case)
                    }),
                });
            }
        }
        self
    }

    /// Runs the tests that the command line picks, as `cargo test` would.
    pub fn run(self) -> ExitCode {
        match env::var_os(LINE_VARIABLE) {
            Some(line) => self.serve_as_rank(line.as_ref()),
            None => self.direct(),
        }
    }

    fn serve_as_rank(self, line: &std::path::Path) -> ExitCode {
        crate::signals::remember();
        let rank = RANK_VARIABLES.iter().find_map(|name| env::var(name).ok()?.parse().ok());
        let seat = Arc::new(Seat::take(line, rank.expect("the launcher gave this rank no number")));
        while let (line::RUN, name) = seat.hear() {
            let test = self.tests.iter().find(|test| test.name.as_bytes() == name);
            let test = test.expect("ranks have the same tests as their parent");
            let before = cpu_time();
            let result = catch_unwind(AssertUnwindSafe(|| (test.run)(seat.clone(), &test.name)));
            if let Ok(Err(failure)) = &result {
                eprintln!("rank {}: {failure}", seat.rank);
            }
            let verdict = if matches!(result, Ok(Ok(()))) { line::PASSED } else { line::FAILED };
            seat.say(verdict, &((cpu_time() - before).as_micros() as u64).to_ne_bytes());
        }
        ExitCode::SUCCESS
    }

    fn direct(mut self) -> ExitCode {
        let mut arguments = Arguments::from_args();
        let mut labels: Vec<_> = self.tests.iter().map(|test| test.backend.label.clone()).collect();
        labels.dedup();
        // Neighbours share a launch.
        self.tests.sort_by_cached_key(|test| {
            let column = labels.iter().position(|label| *label == test.backend.label);
            (column, test.ranks, test.needs.bits())
        });
        let (mut trials, mut orders, mut any_long) = (Vec::new(), Vec::new(), false);
        for Test { name, backend, ranks, long, deadline, .. } in self.tests {
            let (verdict, heard) = mpsc::channel();
            let trial = Trial::test(name.clone(), move || heard.recv()?)
                .with_ignored_flag(long && !long_tests());
            if !(arguments.list
                || arguments.is_filtered_out(&trial)
                || arguments.is_ignored(&trial))
            {
                any_long |= long;
                orders.push(Order { test: name, backend, ranks, deadline, verdict });
            }
            trials.push(trial);
        }
        // Two long tests at once might not fit in memory.
        let lanes = if any_long { 1 } else { lanes() };
        // The trials only report, in order, what the lanes find.
        let lanes = arguments.test_threads.replace(1).unwrap_or(lanes).max(1);
        schedule::start(orders, lanes, !arguments.nocapture);
        libtest_mimic::run(&arguments, trials).exit_code()
    }
}

/// How many tests run at once. Ranks often sleep, so even one core has room for two tests.
fn lanes() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).clamp(2, 8)
}
