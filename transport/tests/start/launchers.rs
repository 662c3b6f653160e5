//! One program under each launcher, on each back end.

use std::sync::{Barrier, Mutex};
use std::{env, thread};

use transport::{Ops, Options};

use crate::{BACKENDS, RANK_PROGRAM, check_ring, is_apart, pass_round, run, spawn};

const OPEN_MPI: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe \
                        --mca oob_tcp_if_include lo --mca btl_tcp_if_include lo -n 3";
const MPICH: &str = "mpiexec.mpich -iface lo -n 3";

fn under(launcher: &str, variables: &[(&str, &str)]) -> (bool, String) {
    let program = env::current_exe().unwrap();
    let words = launcher.split_whitespace().chain(program.to_str()).chain(RANK_PROGRAM);
    run(words, variables)
}

fn check_launcher(launcher: &str) {
    for backend in BACKENDS {
        let (succeeded, output) = under(launcher, &[("TRANSPORT_BACKEND", backend)]);
        assert!(succeeded, "{launcher} on {backend}:\n{output}");
        check_ring(&output, 3, backend);
    }
    let (succeeded, output) = under(launcher, &[("ODD_RANK", "pigeon")]);
    assert!(!succeeded && output.contains("no back end \"pigeon\""), "{launcher}:\n{output}");
    // Only the MPI launchers' ranks can see that a neighbour has gone.
    let timeout = if launcher.starts_with("srun") { "2s" } else { "1000s" };
    let absent = [("ODD_RANK", "stays away"), ("TRANSPORT_JOIN_TIMEOUT", timeout)];
    let (succeeded, output) = under(launcher, &absent);
    assert!(!succeeded && !output.contains("heard"), "{launcher}:\n{output}");
}

#[test]
fn transport_run() {
    for backend in BACKENDS {
        let (succeeded, outputs) = spawn(3, &[("TRANSPORT_BACKEND", backend)]);
        assert!(succeeded, "{backend}: {outputs:#?}");
        check_ring(&outputs.concat(), 3, backend);
    }
}

#[test]
fn open_mpi_through_pmix() {
    check_launcher(OPEN_MPI);
}

#[test]
fn mpich_through_pmi() {
    check_launcher(MPICH);
}

#[test]
fn slurm_through_pmix_and_pmi() {
    if is_apart("slurm_through_pmix_and_pmi", "one-node-slurm.sh") {
        check_launcher("srun --mpi=pmix -n 3");
        check_launcher("srun --mpi=pmi2 -n 3");
        let (succeeded, output) = under("srun -n 2", &[]);
        assert!(!succeeded && output.contains("use srun --mpi=pmix"), "{output}");
        check_ring(&under("srun -n 1", &[("TRANSPORT_BACKEND", "shm")]).1, 1, "shm");
    }
}

#[test]
fn a_users_all_gather() {
    for backend in BACKENDS {
        let (parts, barrier) = (Mutex::new(vec![Vec::new(); 3]), Barrier::new(3));
        let be_rank = |rank: u32| {
            let all_gather = |mine: &[u8]| {
                parts.lock().unwrap()[rank as usize] = mine.to_vec();
                barrier.wait();
                let all = parts.lock().unwrap().clone();
                barrier.wait();
                assert!(mine.len() < 1024 && all.iter().all(|part| part.len() == mine.len()));
                Ok(all)
            };
            let options = Options::new().all_gather(rank, 3, all_gather).backend(backend);
            let mut context = options.init().unwrap();
            assert_eq!((context.rank(), context.size()), (rank, 3));
            assert_eq!(pass_round(&mut context).unwrap(), (rank + 2) % 3);
        };
        thread::scope(|scope| (0..3).for_each(|rank| _ = scope.spawn(move || be_rank(rank))));
    }
}

#[test]
fn one_ranks_failure_to_start_is_everyones() {
    for (odd_rank, backend, cause) in [
        ("pigeon", "shm", "no back end \"pigeon\": choose from"),
        ("ofi:tcp", "shm", "rank 0 chose the back end shm, but rank 1 chose ofi:tcp"),
        ("stays away", "shm", "rank 1 exited with status 0 before it joined"),
        ("ofi:pigeon", "ofi:pigeon", "pigeon"),
    ] {
        let (succeeded, outputs) =
            spawn(3, &[("ODD_RANK", odd_rank), ("TRANSPORT_BACKEND", backend)]);
        assert!(!succeeded && [0, 2].iter().all(|&r| outputs[r].contains(cause)), "{outputs:#?}");
    }
}

#[cfg(feature = "mpi")]
#[test]
fn an_applications_communicator() {
    use transport::mpi::topology::{Color, Communicator};

    if env::var_os("IN_TEST_MPI").is_none() {
        let mut launcher = transport_mpi::launcher(3).unwrap();
        launcher.arg(env::current_exe().unwrap()).arg("an_applications_communicator");
        let output = launcher.env("IN_TEST_MPI", "1").output().unwrap();
        let passes = String::from_utf8_lossy(&output.stdout).matches("1 passed").count();
        return assert!(output.status.success() && passes == 3, "{output:?}");
    }
    let universe = transport::mpi::initialize().unwrap();
    let world = universe.world();
    let part = world.split_by_color(Color::with_value(world.rank() % 2)).unwrap();
    for backend in BACKENDS.into_iter().chain(["mpi"]) {
        let options = Options::new().backend(backend);
        for (options, ranks) in [(options.clone(), &world), (options.communicator(&part), &part)] {
            let (mut context, size) = (options.init().unwrap(), ranks.size() as u32);
            assert_eq!((context.rank(), context.size()), (ranks.rank() as u32, size));
            assert_eq!(pass_round(&mut context).unwrap(), (context.rank() + size - 1) % size);
        }
    }
}
