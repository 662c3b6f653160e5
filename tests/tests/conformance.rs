//! Every case on every back end.

use std::process::ExitCode;

use transport_tests::{Suite, backends, cases};

fn main() -> ExitCode {
    Suite::default().with(Ok, &backends(), cases()).run()
}
