//! Every case on every back end.

use std::process::ExitCode;

use transport_tests::{Backend, Suite, backends, cases};

fn main() -> ExitCode {
    let under_pami = [Backend::new("ofi:tcp").variant("pami")];
    let suite = Suite::on(&backends());
    suite.with(transport_pami_layer::Context::over, &under_pami, cases()).run()
}
