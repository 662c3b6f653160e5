//! The benchmark harness with this back end among its own.

fn main() -> transport::Result<std::process::ExitCode> {
    datagram_driver::register()?;
    Ok(bench_harness::main())
}
