//! Tests, options, back ends and launchers that work.

use crate::kit::{BRIEF, Folder, HARNESS, Running, assert_holds, column, eventually};

crate::tests![
    every_test_runs_under_every_option,
    every_interface_runs,
    a_result_has_what_scripts_read,
    the_tour_shows_every_back_end,
    baselines_run_beside_their_back_ends,
    a_test_that_cannot_run_is_listed,
    a_driver_from_outside_runs,
    launchers_jobs_are_joined,
    every_launcher_gets_the_back_ends_that_suit_it,
    two_processes_meet_by_address,
];

/// Those that run at any size.
pub(crate) const SIZED: &str = "pingpong stream pingpong-tagged stream-tagged pingpong-sync put get \
                                put-signal atomic-write atomic-read typed-get typed-put rendezvous";
const ONE_WORD: &str = "fetch-add compare-swap";

fn count(tests: &str) -> usize {
    tests.split_whitespace().count()
}

fn every_test_runs_under_every_option() {
    for (options, field, value) in [
        ("--memory heap --layout vector:24:40", "memory", "heap"),
        ("-n 1 --channels 2 --threads", "threads", "true"),
        ("-n 5", "ranks", "5"),
        ("--bidirectional --touch", "bidirectional", "true"),
        ("-n 1 --channels 3 --no-coalesce", "channels", "3"),
        ("--channels 2 --threads --check", "check", "true"),
    ] {
        let line =
            format!("{SIZED} {ONE_WORD} --backend shm -m 0,8,896,70000 -W 9 {BRIEF} {options}");
        let results = Folder::new().run(&line).results();
        assert_eq!(
            column(&results, field),
            vec![value; 4 * count(SIZED) + count(ONE_WORD)].join(" ")
        );
    }
    let most = Folder::new().run(&format!("stream put --backend shm -m 8 --channels 80 {BRIEF}"));
    assert_eq!(column(&most.results(), "channels"), "80 80");
}

fn every_interface_runs() {
    let one_sided = "put get atomic-write atomic-read typed-get typed-put";
    let tagged = "pingpong-tagged stream-tagged pingpong-sync";
    for api in ["callbacks", "blocking", "futures", "async"] {
        let messages =
            &if api == "blocking" { tagged.into() } else { format!("pingpong stream {tagged}") };
        let line = format!(
            "{one_sided} {ONE_WORD} {messages} --backend shm,datagram -m 8,70000 -W 9 --api {api} {BRIEF}"
        );
        let results = Folder::new().start_with_drivers(&line).finish().results();
        let each = 2 * (count(one_sided) + count(messages)) + count(ONE_WORD);
        assert_eq!(column(&results, "api"), vec![api; 2 * each].join(" "));
    }
}

fn a_result_has_what_scripts_read() {
    let folder = Folder::new();
    let mut command = folder.command(HARNESS, "stream --backend shm -m 2.5kb -i 30 -o run.json");
    command.env("FI_LOG_LEVEL", "warn").env("TRANSPORT_SECRET", "open sesame");
    assert_holds(&Running::start(&mut command).finish().output(), &["median us", "p99 us", "MB/s"]);
    let file = folder.json("run.json");
    let [result] = &file["results"].as_array().unwrap()[..] else { panic!("{file}") };
    let facts = ["backend", "test", "bytes", "ranks", "verified", "iterations", "wire", "emulated"];
    assert_eq!(
        facts.map(|it| column([result], it)).join(","),
        "shm,stream,2560,2,true,30,shared memory,false"
    );
    let [q1, usec, q3, rate] =
        ["q1_usec", "usec", "q3_usec", "mb_per_s"].map(|it| result[it].as_f64().unwrap());
    assert!(
        0.0 < q1 && q1 <= usec && usec <= q3 && (rate * usec / 2560.0 - 1.0).abs() < 1e-3,
        "{result}"
    );
    assert_eq!(file["format"], 1);
    assert_eq!(file["machine"]["settings"]["FI_LOG_LEVEL"], "warn");
    assert_eq!(file["machine"]["pinning"].as_array().unwrap().len(), 2);
    assert!(!file.to_string().contains("sesame"));
}

fn the_tour_shows_every_back_end() {
    let table = Folder::new().run("-i 1 -x 0 -W 2 -m 8 --rounds 1").output();
    assert_holds(&table, &["shm", "ofi:", "ucx:", "auto", "pingpong (", "typed-get (", "fastest"]);
    assert_eq!(table.contains("  mpi"), cfg!(feature = "mpi"), "{table}");
    let apart = Folder::new().run("put -i 1 -m 8 --rounds 2 --provider ofi:tcp,ofi:shm").output();
    assert_holds(&apart, &["different wires", "tcp (ofi:tcp"]);
}

fn baselines_run_beside_their_back_ends() {
    let backends = if cfg!(feature = "mpi") { "ofi:tcp,ucx:tcp,mpi" } else { "ofi:tcp,ucx:tcp" };
    let line = format!(
        "pingpong stream-tagged put get -m 8,70000 -W 4 --baseline --backend shm,{backends} {BRIEF}"
    );
    let results = Folder::new().run(&line).results();
    assert_eq!(results.len(), 8 * (1 + backends.split(',').count()));
    for result in results {
        let field = if result["backend"] == "shm" { "no_baseline" } else { "baseline_usec" };
        assert!(!result[field].is_null(), "{result}");
    }
}

fn a_test_that_cannot_run_is_listed() {
    let line = format!("atomic-read fetch-add put --atomics fabric -m 9 --backend shm {BRIEF}");
    let file = Folder::new().run(&line).exits(0, &[]).json();
    assert_eq!(column(file["results"].as_array().unwrap(), "test"), "put");
    let reasons = column(file["skipped"].as_array().unwrap(), "reason");
    assert_holds(&reasons, &["multiple of 8", "use --atomics cpu"]);
}

fn a_driver_from_outside_runs() {
    let line = format!("{SIZED} --backend datagram -m 4096 -W 4 {BRIEF}");
    let results = Folder::new().start_with_drivers(&line).finish().results();
    assert_eq!(column(&results, "test"), SIZED);
    let emulated = column(results.iter().filter(|it| it["emulated"] == true), "test");
    assert_holds(&emulated, &["put get put-signal atomic-write"]);
}

fn launchers_jobs_are_joined() {
    let open_mpi = "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 4";
    for (launcher, options, ranks) in
        [("mpirun.openmpi", open_mpi, "4 4"), ("mpiexec.mpich", "-iface lo -n 1", "1 1")]
    {
        let folder = Folder::new();
        let mut command = folder.command(launcher, options);
        command
            .arg(HARNESS)
            .args("pingpong -m 8 -i 2 --rounds 2 --backend shm,ofi:tcp -o run.json".split(' '));
        let table = Running::start(&mut command).finish().output();
        assert!(table.matches("pingpong (").count() == 1 && !table.contains('\x1b'), "{table}");
        assert_eq!(column(folder.json("run.json")["results"].as_array().unwrap(), "ranks"), ranks);
    }
}

fn every_launcher_gets_the_back_ends_that_suit_it() {
    let open_mpi = "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca btl_tcp_if_include lo";
    let mut with_mpi = 0;
    for (launcher, options) in [("mpirun.openmpi", open_mpi), ("mpiexec.mpich", "-iface lo")] {
        let folder = Folder::new();
        let mut command = folder.command(launcher, options);
        command
            .env("UCX_NET_DEVICES", "lo")
            .args(["-n", "2", HARNESS, "put", "-m", "8"])
            .args(BRIEF.split(' '));
        let file = Running::start(&mut command).finish().exits(0, &[]).json();
        let backends = column(file["results"].as_array().unwrap(), "backend");
        assert_holds(&backends, &["shm ofi ucx", "auto", "pami"]);
        with_mpi += usize::from(backends.contains("mpi"));
    }
    assert_eq!(with_mpi, usize::from(cfg!(feature = "mpi")));
}

fn two_processes_meet_by_address() {
    let folder = Folder::new();
    for size in [8, 16] {
        let tests = |size| format!("pingpong get -m {size} --backend shm,ofi:tcp {BRIEF}");
        let listener = Running::start(
            &mut folder.command(HARNESS, &format!("{} --listen 127.0.0.1:0", tests(8))),
        );
        let note = eventually("the listener", || {
            listener.texts().into_iter().find(|it| it.ends_with('\n'))
        });
        let after = |mark| note.split_once(mark).unwrap().1.split_whitespace().next().unwrap();
        let mut command =
            folder.command(HARNESS, &format!("{} --connect {}", tests(size), after("--connect")));
        let guest = Running::start(command.env("TRANSPORT_SECRET", after("TRANSPORT_SECRET=")));
        for end in [guest.finish(), listener.finish()] {
            match size {
                8 => assert_eq!(column(&end.results(), "backend"), "shm shm ofi ofi"),
                _ => drop(end.exits(2, &["different tests, sizes or options"])),
            }
        }
    }
}
