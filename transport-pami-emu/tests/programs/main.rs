//! Builds the C and C++ programs in this folder as a user would, and runs them in real processes.

mod rust;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use transport::launch::Launch;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const BACKENDS: [&str; 2] = ["ofi:tcp", "shm"];
const OPEN_MPI: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe \
                        --mca oob_tcp_if_include lo --mca btl_tcp_if_include lo -n 3";
const MPICH: &str = "mpiexec.mpich -iface lo -n 3";

/// Runs a command that must succeed, and gives its output.
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}\n{out}{err}", output.status);
    out.into()
}

struct Program {
    path: PathBuf,
    _folder: TempDir,
}

impl Program {
    fn build(source: &str) -> Self {
        // Cargo puts libpami.so beside the test's own binary.
        let libraries = std::env::current_exe().unwrap().with_file_name("");
        let flags = output_of(
            Command::new("pkg-config")
                .env("PKG_CONFIG_PATH", CRATE)
                .arg(format!("--define-variable=libdir={}", libraries.display()))
                .args(["--cflags", "--libs", "pami"]),
        );
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("program");
        output_of(
            Command::new(if source.ends_with(".cpp") { "c++" } else { "cc" })
                // Cargo's LD_LIBRARY_PATH, which may hold an older build, must not come first.
                .args(["-Wall", "-Werror", "-pthread", "-Wl,--disable-new-dtags", "-o"])
                .args([&path, &Path::new(CRATE).join(source)])
                .args(flags.split_whitespace()),
        );
        Program { path, _folder: folder }
    }

    /// Starts it as `transport-run` does, and gives the output of all tasks.
    fn output(&self, backend: &str, tasks: u32, args: &[&str]) -> String {
        let launch = Launch::new(&self.path, tasks).args(args).env("TRANSPORT_BACKEND", backend);
        let report = launch.capture(true).deadline(Duration::from_secs(300)).run().unwrap();
        let texts = report.ranks.iter().flat_map(|rank| [&*rank.stdout, &*rank.stderr]);
        let output: String = texts.collect();
        assert!(report.success(), "{args:?} on {backend:?}: {report}\n{output}");
        output
    }

    fn passes(&self, tasks: u32, cases: &[&str]) {
        for backend in BACKENDS {
            assert_passed(&self.output(backend, tasks, cases), tasks);
        }
    }
}

fn assert_passed(output: &str, tasks: u32) {
    for task in 0..tasks {
        assert!(output.contains(&format!("task {task} of {tasks} passed")), "{output}");
    }
}

#[test]
fn objects_under_every_launcher() {
    let program = Program::build("tests/programs/objects.c");
    program.passes(2, &[]);
    for launcher in [OPEN_MPI, MPICH] {
        let mut command = Command::new("timeout");
        command.arg("300").args(launcher.split_whitespace()).arg(&program.path);
        assert_passed(&output_of(command.env_remove("TRANSPORT_BACKEND")), 3);
    }
}

#[test]
fn messages() {
    let program = Program::build("tests/programs/messages.c");
    program.passes(2, &[]);
    assert_passed(&program.output("ofi:shm", 2, &[]), 2);
}

#[test]
fn memory() {
    let program = Program::build("tests/programs/memory.c");
    program.passes(2, &[]);
    assert_passed(&program.output("ofi:shm", 2, &[]), 2);
}

#[test]
fn collectives() {
    Program::build("tests/programs/collectives.c").passes(3, &[]);
}

#[test]
fn progress_on_cold_connections() {
    let program = Program::build("tests/programs/progress.c");
    for case in [
        "rendezvous",
        "rendezvous_from_0_to_1",
        "rendezvous_on_an_idle_context",
        "immediate_sends_get_out_alone",
        "queued_sends_get_out_alone",
        "destroy_flushes",
        "exit_flushes",
        "callbacks_wait_for_advance",
    ] {
        program.passes(2, &[case]);
    }
}

#[test]
#[cfg(feature = "mpi")]
fn an_exit_flushes_before_mpi_ends() {
    let program = Program::build("tests/programs/progress.c");
    let launcher = transport_mpi::launcher(2).unwrap();
    let mut command = Command::new("timeout");
    command.arg("120").arg(launcher.get_program()).args(launcher.get_args());
    command.envs(launcher.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.arg(&program.path).arg("exit_flushes").env("TRANSPORT_BACKEND", "mpi");
    assert_passed(&output_of(&mut command), 2);
}

#[test]
fn threads_from_cplusplus() {
    Program::build("tests/programs/threads.cpp").passes(2, &[]);
}

#[test]
fn the_example_runs() {
    let program = Program::build("examples/pingpong.c");
    for bytes in ["8", "100000"] {
        let output = program.output("ofi:tcp", 2, &[bytes, "1"]);
        assert!(output.starts_with(&format!("{bytes} bytes: ")), "{output}");
    }
}
