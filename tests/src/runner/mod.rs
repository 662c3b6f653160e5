//! Runs cases in real processes, and reports each as a test.
//!
//! The test binary starts copies of itself as ranks. Loading a fabric library is slow, so the
//! ranks stay for the next case, unless one has failed.

mod crew;
pub(crate) mod line;
mod seat;

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use crew::Crew;
use libtest_mimic::{Arguments, Failed, Trial};
use parking_lot::Mutex;
pub(crate) use seat::Seat;
use transport::Transport;

use crate::{Backend, Case, Checked, Open, World};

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
    /// Adds each case on each back end. `open` makes the transport under test.
    #[must_use]
    pub fn with<T: Transport>(
        mut self,
        open: Open<T>,
        backends: &[Backend],
        mut cases: Vec<Case<T>>,
    ) -> Self {
        // Neighbours share a launch.
        cases.sort_by_key(|case| (case.ranks, case.needs.bits()));
        let cases: Vec<_> = cases.into_iter().map(Rc::new).collect();
        for backend in backends {
            for case in cases.iter().filter(|case| backend.runs(case)) {
                let (own_case, own_backend) = (case.clone(), backend.clone());
                self.tests.push(Test {
                    name: format!("@{}::{}", backend.label, case.name),
                    backend: backend.clone(),
                    ranks: case.ranks,
                    long: case.long || backend.long,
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
            let result = catch_unwind(AssertUnwindSafe(|| (test.run)(seat.clone(), &test.name)));
            if let Ok(Err(failure)) = &result {
                eprintln!("rank {}: {failure}", seat.rank);
            }
            seat.say(if matches!(result, Ok(Ok(()))) { line::PASSED } else { line::FAILED }, &[]);
        }
        ExitCode::SUCCESS
    }

    fn direct(self) -> ExitCode {
        let arguments = Arguments::from_args();
        let pool = Arc::new(Pool { capture: !arguments.nocapture, ..Pool::default() });
        let trials =
            self.tests.into_iter().map(|Test { name, backend, ranks, long, deadline, .. }| {
                let pool = pool.clone();
                Trial::test(name.clone(), move || pool.run(&name, &backend, ranks, deadline))
                    .with_ignored_flag(long && !long_tests())
            });
        let conclusion = libtest_mimic::run(&arguments, trials.collect());
        pool.dismiss_unless(|_| false);
        let bad_exits = pool.bad_exits.lock();
        bad_exits.iter().for_each(|report| eprintln!("error: {report}"));
        if bad_exits.is_empty() { conclusion.exit_code() } else { ExitCode::FAILURE }
    }
}

/// The crews that wait for another case.
#[derive(Default)]
struct Pool {
    idle: Mutex<Vec<Crew>>,
    bad_exits: Mutex<Vec<String>>,
    capture: bool,
}

impl Pool {
    fn run(
        &self,
        test: &str,
        backend: &Backend,
        ranks: u32,
        limit: Duration,
    ) -> Result<(), Failed> {
        let fits = |crew: &Crew| crew.label == backend.label && crew.ranks() == ranks as usize;
        self.dismiss_unless(fits);
        let waiting = self.idle.lock().pop_if(|crew| fits(crew));
        let mut crew = waiting.map_or_else(|| Crew::launch(backend, ranks, self.capture), Ok)?;
        crew.run(test, limit)?;
        if !crew.is_whole() || !backend.wrapper.is_empty() {
            return crew.dismiss();
        }
        self.idle.lock().push(crew);
        Ok(())
    }

    fn dismiss_unless(&self, keep: impl Fn(&Crew) -> bool) {
        let unwanted: Vec<_> = self.idle.lock().extract_if(.., |crew| !keep(crew)).collect();
        for crew in unwanted {
            let label = crew.label.clone();
            if let Err(failed) = crew.dismiss() {
                let why = failed.message().unwrap_or_default();
                self.bad_exits.lock().push(format!("after its cases on {label}: {why}"));
            }
        }
    }
}
