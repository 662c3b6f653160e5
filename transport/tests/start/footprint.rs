//! What a job with default settings needs of its host, opens on it, and leaves behind.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use transport::Transport;
use transport::launch::Bootstrap;

use crate::{PATIENCE, check_ring, is_apart, pass_round, run, spawn};

/// Prints the host's sockets while all ranks are at work, and is then killed.
pub fn list_sockets_and_die() -> ! {
    let mut context = transport::init().unwrap();
    pass_round(&mut context).unwrap();
    // The other rank may still need this one's progress.
    context.set_progress_thread(true).unwrap();
    println!(
        "sockets:\n{}",
        run("ss --no-header --numeric --listening --tcp --udp".split(' '), &[]).1
    );
    Bootstrap::from_launcher().unwrap().all_gather(&[]).unwrap();
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    unreachable!()
}

#[test]
fn a_killed_job_on_one_host_has_kept_to_loopback_and_leaves_no_file() {
    if !is_apart("a_killed_job_on_one_host", "empty-host.sh") {
        return;
    }
    let mut sockets = 0;
    for backend in "auto shm ofi ofi:tcp ofi:shm ofi:sockets ofi:udp;ofi_rxd ucx ucx:tcp".split(' ')
    {
        let (_, outputs) =
            spawn(2, &[("TRANSPORT_BACKEND", backend), ("LIST_SOCKETS_AND_DIE", "1")]);
        let (_, rows) =
            outputs[0].split_once("sockets:\n").unwrap_or_else(|| panic!("{outputs:#?}"));
        for address in rows.lines().filter_map(|row| row.split_whitespace().nth(4)) {
            assert!(
                address.starts_with("127.") || address.starts_with("[::1]"),
                "{backend}: {rows}"
            );
            sockets += 1;
        }
        let began = Instant::now();
        for folder in [Path::new("/dev/shm"), &env::temp_dir()] {
            while let Some(file) = fs::read_dir(folder).unwrap().next() {
                assert!(began.elapsed() < PATIENCE / 4, "{backend} left {file:?}");
                thread::sleep(Duration::from_millis(5));
            }
        }
    }
    assert!(sockets > 0, "ss has listed nothing");
}

#[test]
fn a_missing_library_is_named_with_its_package_and_shared_memory_needs_none() {
    // The loader gives up at the first file of the right name.
    let folder = tempfile::tempdir().unwrap();
    for name in ["libfabric.so.1", "libfabric.so", "libucp.so.0"] {
        fs::write(folder.path().join(name), "").unwrap();
    }
    let hidden = ("LD_LIBRARY_PATH", folder.path().to_str().unwrap());
    for (backend, package) in [("ofi", "libfabric1"), ("ucx", "libucx0")] {
        let (succeeded, outputs) = spawn(2, &[hidden, ("TRANSPORT_BACKEND", backend)]);
        assert!(!succeeded && outputs.iter().all(|said| said.contains(package)), "{outputs:#?}");
    }
    check_ring(&spawn(2, &[hidden]).1.concat(), 2, "auto");
}
