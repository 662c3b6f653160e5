//! The harness as its users meet it: a command, in real processes.

mod collectives;
mod command_line;
mod drivers;
mod failures;
mod files;
mod kit;
mod page;
mod runs;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

/// Lists test functions with their names.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub(crate) const TESTS: &[(&str, fn())] = &[$((stringify!($test), $test)),*];
    };
}
pub(crate) use tests;

fn main() -> transport::Result<ExitCode> {
    if std::env::var_os(kit::BE_HARNESS).is_some() {
        drivers::register()?;
        return Ok(bench_harness::main());
    }
    let groups = [
        ("collectives", collectives::TESTS),
        ("command_line", command_line::TESTS),
        ("failures", failures::TESTS),
        ("files", files::TESTS),
        ("page", page::TESTS),
        ("runs", runs::TESTS),
    ];
    let trials = groups.into_iter().flat_map(|(group, tests)| {
        tests.iter().map(move |&(name, test)| {
            Trial::test(format!("{group}::{name}"), move || {
                test();
                Ok(())
            })
        })
    });
    let mut arguments = Arguments::from_args();
    // Every job pins its ranks to the same cores.
    arguments.test_threads.get_or_insert(1);
    Ok(libtest_mimic::run(&arguments, trials.collect()).exit_code())
}
