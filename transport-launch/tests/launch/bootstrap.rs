//! The all-gather, and launchers that fail to give one.

use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::{env, thread};

use transport_core::{ErrorKind, error};
use transport_launch::{Bootstrap, library};

use crate::{PATIENCE, ranks};

ranks!(
    5,
    fn parts_of_any_length_come_in_rank_order() {
        for scale in [0, 1, 300_000] {
            let mut bootstrap = Bootstrap::from_launcher().unwrap();
            let part = |rank: u32| vec![rank as u8; scale * rank as usize];
            let all = bootstrap.all_gather(&part(bootstrap.rank())).unwrap();
            assert!(all == (0..5).map(part).collect::<Vec<_>>());
        }
    }
);

ranks!(
    2,
    fn threads_do_not_mix_their_jobs() {
        let start_jobs = || {
            for _ in 0..20 {
                let mut bootstrap = Bootstrap::from_launcher().unwrap();
                for step in 0..3 {
                    assert_eq!(bootstrap.all_gather(&[step]).unwrap(), [[step]; 2]);
                }
            }
        };
        thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(start_jobs)));
    }
);

ranks!(
    3,
    fn a_rank_that_exits_before_joining_fails_the_others() {
        let mut bootstrap = Bootstrap::from_launcher().unwrap();
        if bootstrap.rank() != 1 {
            let error = bootstrap.all_gather(b"here").unwrap_err();
            assert_eq!(error.kind(), ErrorKind::PeerFailed { rank: 1 });
            assert_eq!(error.to_string(), "rank 1 exited with status 0 before it joined the job");
        }
    }
);

ranks!(
    3,
    fn one_ranks_error_or_odd_choice_is_everyones() {
        let mut bootstrap = Bootstrap::from_launcher().unwrap();
        let is_odd = bootstrap.rank() == 2;
        let mine = if is_odd { Err(error!(Unavailable, "no cheese")) } else { Ok(()) };
        let expected = if is_odd { "no cheese" } else { "rank 2 could not start: no cheese" };
        assert_eq!(bootstrap.agree(mine).unwrap_err().to_string(), expected);
        let error = bootstrap.agree_on("dish", Ok(if is_odd { "fish" } else { "soup" }.into()));
        assert_eq!(
            error.unwrap_err().to_string(),
            "rank 0 chose the dish soup, but rank 2 chose fish"
        );
        bootstrap.agree_on("dish", Ok("soup".into())).unwrap();
    }
);

#[test]
fn a_faulty_all_gather_is_named() {
    let gather = |parts: &'static [&[u8]]| {
        let all_gather = |_: &[u8]| Ok(parts.iter().map(|part| part.to_vec()).collect());
        Bootstrap::new(0, 2, all_gather).unwrap().all_gather(b"a").unwrap_err().to_string()
    };
    assert!(gather(&[b"a"]).contains("1 parts for 2 ranks"));
    assert!(gather(&[b"b", b"a"]).contains("not rank 0's bytes"));
    assert!(Bootstrap::new(2, 2, |_| Ok(Vec::new())).is_err());
}

#[test]
fn an_announced_launcher_that_does_not_answer_is_an_error() {
    if env::var_os("REPORT_BOOTSTRAP").is_some() {
        return println!("{:?}", Bootstrap::from_launcher().map(|bootstrap| bootstrap.size()));
    }
    for (variables, expected) in [
        ("", "Ok(1)"),
        ("SLURM_NTASKS=4 SLURM_PROCID=0", "Ok(1)"),
        ("SLURM_STEP_NUM_TASKS=1", "Ok(1)"),
        ("SLURM_STEP_NUM_TASKS=2", "srun --mpi=pmix"),
        ("PMI_SIZE=2 PMI_RANK=0", "PMI_SIZE announces 2 ranks"),
        ("PMI_SIZE=2 PMI_RANK=0 PMI_FD=999", "does not answer on the descriptor in PMI_FD"),
        ("PMI_SIZE=2 PMI_RANK=0 PMI_FD=0 TRANSPORT_JOIN_TIMEOUT=100ms", "within 100ms"),
        ("PMI_SIZE=two PMI_RANK=0 PMI_FD=0", "PMI_SIZE is \"two\""),
        ("OMPI_COMM_WORLD_SIZE=2", "announces 2 ranks"),
        ("PMIX_NAMESPACE=gone PMIX_RANK=1", "PMIx server"),
        ("TRANSPORT_RUN_FD=0 TRANSPORT_RANK=0 TRANSPORT_SIZE=2", "Options::alone"),
    ] {
        let (_silent_launcher, descriptor_0) = UnixStream::pair().unwrap();
        let output = Command::new("timeout")
            .arg(PATIENCE.as_secs().to_string())
            .arg(env::current_exe().unwrap())
            .args(["--nocapture", "an_announced_launcher_that_does_not_answer"])
            .env("REPORT_BOOTSTRAP", "1")
            .envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()))
            .stdin(Stdio::from(std::os::fd::OwnedFd::from(descriptor_0)))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && said.contains(expected), "{variables}: {output:?}");
    }
}

ranks!(
    1,
    fn a_guard_puts_back_handlers_and_affinity() {
        use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

        // SAFETY: ignoring a signal, or not, runs no code.
        let set_handler = |handler| unsafe { libc::signal(libc::SIGUSR1, handler) };
        let affinity = sched_getaffinity(None).unwrap();
        let first = library::Guard::new();
        set_handler(libc::SIG_IGN);
        let overlapping = library::Guard::new();
        let mut one = CpuSet::new();
        one.set(sched_getcpu());
        sched_setaffinity(None, &one).unwrap();
        drop((first, overlapping));
        assert_eq!(set_handler(libc::SIG_DFL), libc::SIG_DFL);
        assert_eq!(sched_getaffinity(None).unwrap(), affinity);

        // SAFETY: there is no such library.
        let error = unsafe { library::load(&["libabsent.so.1"], "install absent") }.unwrap_err();
        assert!(
            error.to_string().contains("libabsent.so.1") && error.to_string().ends_with("absent")
        );
    }
);
