//! The library's whole conformance suite, on this back end.

use std::process::ExitCode;

use transport_tests::{Backend, Suite, cases};

fn main() -> transport::Result<ExitCode> {
    datagram_driver::register()?;
    Ok(Suite::default().with(Ok, &[Backend::new(datagram_driver::NAME)], cases()).run())
}
