//! The harness on the back ends that `transport` has built in.

fn main() -> std::process::ExitCode {
    bench_harness::main()
}
