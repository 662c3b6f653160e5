//! Settings, discovery and outside back ends.

use transport::launch::Launch;
use transport::{Backend, Capabilities, ErrorKind, Ops, Options, Reach, discover, error, register};

use crate::{PATIENCE, RANK_PROGRAM, check_ring, pass_round, run, spawn};

#[test]
fn settings_are_read_as_typed() {
    let (_, outputs) = spawn(
        2,
        &[
            ("TRANSPORT_BACKEND", " OFI\r\n"),
            ("TRANSPORT_PROVIDER", "Tcp "),
            ("TRANSPORT_INTERFACE", " 127.0.0.1"),
            ("TRANSPORT_FAILURE_TIMEOUT", "30 S"),
        ],
    );
    check_ring(&outputs.concat(), 2, "ofi");
}

#[test]
fn bad_settings_name_the_cause_and_the_choices() {
    for (variables, cause) in [
        (&[("TRANSPORT_BACKEND", "smh")][..], "TRANSPORT_BACKEND: there is no back end \"smh\""),
        (&[("TRANSPORT_BACKEND", "ofi:tcp"), ("TRANSPORT_PROVIDER", "shm")], "keep one"),
        (&[("TRANSPORT_INTERFACE", "ib99")], "lo (127.0.0.1)"),
        (&[("TRANSPORT_FAILURE_TIMEOUT", "soon")], "TRANSPORT_FAILURE_TIMEOUT: \"soon\""),
        #[cfg(not(feature = "mpi"))]
        (&[("TRANSPORT_BACKEND", "mpi")], "--features mpi"),
        #[cfg(feature = "mpi")]
        (&[("TRANSPORT_BACKEND", "mpi")], "2 ranks in TRANSPORT_SIZE"),
    ] {
        let (succeeded, outputs) = spawn(2, variables);
        assert!(!succeeded && outputs.iter().all(|said| said.contains(cause)), "{outputs:#?}");
    }
}

#[test]
fn ofi_passes_over_its_shm_where_ranks_may_outlive_each_other() {
    for (keep_going, provider) in [(false, "provider shm"), (true, "provider tcp")] {
        let launch = Launch::new(std::env::current_exe().unwrap(), 2).args(RANK_PROGRAM);
        let launch = launch.env("TRANSPORT_BACKEND", "ofi").keep_going(keep_going);
        let report = launch.capture(true).deadline(PATIENCE).run().unwrap();
        assert!(report.ranks.iter().all(|rank| rank.stdout.contains(provider)), "{report:?}");
    }
}

#[test]
fn survivors_are_a_yes_or_a_no() {
    let program = std::env::current_exe().unwrap();
    let words = || [program.to_str().unwrap()].into_iter().chain(RANK_PROGRAM);
    let start = |text| run(words(), &[("TRANSPORT_BACKEND", "ofi"), ("TRANSPORT_SURVIVORS", text)]);
    assert!(start(" No\r\n").0);
    let (succeeded, output) = start("perhaps");
    assert!(!succeeded && output.contains("say yes or no"), "{output}");
}

#[test]
fn context_0_has_the_capabilities_asked_for() {
    let context = Options::new().alone().capabilities(Capabilities::RMA).init().unwrap();
    assert_eq!(context.capabilities(), Capabilities::RMA.granted());
}

#[test]
fn listening_needs_a_back_end_that_expects_guests() {
    let listen = |guests| Options::new().guests(guests).init().unwrap().job().listen("0", "secret");
    assert!(listen(false).unwrap_err().to_string().contains("guests(true)"));
    assert!(listen(true).unwrap().starts_with("127.0.0.1:"));
    let refused = Options::new().backend("ofi:udp").guests(true).init().unwrap_err();
    assert!(refused.to_string().contains("use tcp"), "{refused}");
}

#[test]
fn discovery_lists_all_or_what_has_the_reach() {
    let fabrics = |wishes: &Options, name: &str| {
        discover(wishes).into_iter().find(|found| found.backend == name).unwrap().fabrics
    };
    let (any, far) = (Options::new(), Options::new().reach(Reach::OtherHosts).interface("lo"));
    assert_eq!(fabrics(&any, "shm").unwrap()[0].wire, "shared memory");
    assert_eq!(fabrics(&any, "mpi").is_ok(), cfg!(feature = "mpi"));
    assert!(fabrics(&any, "ofi").unwrap().iter().any(|fabric| !fabric.other_hosts));
    assert!(fabrics(&far, "ofi").unwrap().iter().all(|fabric| fabric.other_hosts));
    assert!(fabrics(&far, "shm").unwrap_err().to_string().contains("host"));
    assert!(far.backend("shm").init().unwrap_err().to_string().contains("host"));

    assert_eq!(discover(&any.clone().backend("UCX")).len(), 1);
    assert_eq!(fabrics(&any.backend("pigeon"), "pigeon").unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn a_registered_back_end_opens_by_name() {
    let outside = Backend {
        name: "outside",
        open: transport_shm::open,
        discover: |_| Err(error!(Unavailable, "ask its makers")),
    };
    register(outside).unwrap();
    let options = Options::new().backend("Outside");
    assert_eq!(discover(&options)[0].fabrics.as_ref().unwrap_err().to_string(), "ask its makers");
    assert_eq!(pass_round(&mut options.init().unwrap()).unwrap(), 0);
    for name in ["shm", "a:b", ""] {
        assert_eq!(register(Backend { name, ..outside }).unwrap_err().kind(), ErrorKind::Invalid);
    }
}
