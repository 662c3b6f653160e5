//! The library's whole conformance suite, on this back end.

use std::process::ExitCode;

use transport_tests::{Backend, Suite};

fn main() -> transport::Result<ExitCode> {
    datagram_driver::register()?;
    Ok(Suite::on(&[Backend::new(datagram_driver::NAME)]).run())
}
