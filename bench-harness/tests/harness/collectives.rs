//! The collective tests, and `mpibench`.

use crate::kit::{BRIEF, Folder, assert_holds, column};

crate::tests![
    every_collective_runs_under_every_option,
    wrong_data_fails_a_collective,
    mpibench_prints_what_scripts_read,
    mpibench_takes_its_teams_sizes_and_limits,
    mpibench_refuses_what_it_cannot_run,
];

const ALL: &str = "Barrier Bcast Alltoall Alltoallv Allgather Allgatherv Gather Gatherv Scatter \
                   Allreduce Reduce";

fn every_collective_runs_under_every_option() {
    for (options, field, value) in [
        ("--backend shm -n 5 --memory heap --touch", "ranks", "5"),
        ("--backend shm -n 1", "api", "blocking"),
        ("--backend shm --channels 2 --check", "api", "callbacks"),
        #[cfg(feature = "mpi")]
        ("--backend mpi -n 3 --baseline --touch", "ranks", "3"),
    ] {
        let results = Folder::new().run(&format!("{ALL} -m 0,8,20000 {BRIEF} {options}")).results();
        assert_eq!(column(&results, field), [value; 31].join(" "));
        let is_compared = |result: &serde_json::Value| result["baseline_usec"].as_f64() > Some(0.0);
        assert!(results.iter().all(|it| is_compared(it) == options.contains("--baseline")));
    }
}

fn wrong_data_fails_a_collective() {
    for line in [
        format!("allgather -m 4K --backend corrupting {BRIEF}"),
        "mpibench -b4K -e4K -c --backend corrupting bcast".into(),
        "mpibench -b4K -e4K -C --backend corrupting reduce".into(),
    ] {
        Folder::new().start_with_drivers(&line).finish().exits(1, &["verification failed"]);
    }
}

/// The fields of each result.
fn rows(output: &str) -> Vec<Vec<&str>> {
    output
        .lines()
        .map(|line| line.split('\t').collect::<Vec<_>>())
        .filter(|row| row.len() > 2)
        .collect()
}

/// Some fields of each result, without their padding.
fn summary(arguments: &str, fields: &[usize]) -> String {
    let output = Folder::new().run(&format!("mpibench --backend shm {arguments}")).output();
    let picked =
        |row: Vec<&str>| fields.iter().map(|&at| row[at].trim()).collect::<Vec<_>>().join(" ");
    rows(&output).into_iter().map(picked).collect::<Vec<_>>().join(", ")
}

fn mpibench_prints_what_scripts_read() {
    let output = Folder::new().run("mpibench -e 8 -i7 -t0 -C").output();
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    assert!(output.starts_with(&format!("START mpiBench v1.5\n0 : {host}\n1 : {host}\nBarrier ")));
    assert!(output.ends_with("Ranks: 2\nMessage buffers (KB):\t0\nEND mpiBench\n"), "{output}");
    let cases = ALL.split_whitespace().flat_map(|name| {
        let sizes: &[u32] = match name {
            "Barrier" => &[0],
            "Allreduce" | "Reduce" => &[8],
            _ => &[0, 1, 2, 4, 8],
        };
        sizes.iter().map(move |size| (name, size))
    });
    assert_eq!(rows(&output).len(), cases.clone().count());
    for (row, (name, size)) in rows(&output).into_iter().zip(cases) {
        let [mean, least, most] = [6, 8, 10].map(|at| row[at].trim().parse::<f64>().unwrap());
        assert!(0.0 < least && least <= mean && mean <= most, "{row:?}");
        let expected = format!(
            "{name:20}\tBytes:\t{size:8}\tIters:\t      7\tAvg:\t{mean:8.4}\tMin:\t{least:8.4}\t\
             Max:\t{most:8.4}\tComm: MPI_COMM_WORLD\tRanks: 2"
        );
        assert_eq!(row.join("\t"), expected);
    }
}

fn mpibench_takes_its_teams_sizes_and_limits() {
    assert_eq!(
        summary("-n 6 -d2 -p 3 -i1 -c -b8 -e8 ALLTOALLV", &[11, 12]),
        "Comm: MPI_COMM_WORLD Ranks: 6, Comm: CartDim-1of2 Ranks: 3, Comm: CartDim-2of2 Ranks: 2, \
         Comm: PartSize-6 Ranks: 6, Comm: PartSize-3 Ranks: 3"
    );
    assert_eq!(
        summary("reduce -b 3K -e1M -m 32K -t1 -c bCast", &[0, 2, 4]),
        "Bcast 3072 5, Bcast 6144 5, Reduce 3072 5, Reduce 6144 5"
    );
    assert_holds(&Folder::new().run("mpibench -m 32K -i1 barrier").output(), &["(KB):\t32\n"]);
}

fn mpibench_refuses_what_it_cannot_run() {
    for (arguments, phrase) in [
        ("pingpong", "allgatherv"),
        ("-e lots", "not a size"),
        ("-b 1M", "raise -e"),
        ("-b 1K -m 1K", "raise -m"),
        ("-i 0", "-i"),
        ("--backend shm,auto", "one back end"),
    ] {
        assert_eq!(
            Folder::new().run(&format!("mpibench {arguments}")).exits(2, &[phrase]).stdout,
            ""
        );
    }
}
