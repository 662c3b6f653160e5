//! The examples, and what they log, as a user runs them.

use std::env;

use transport::launch::Launch;

use crate::{BACKENDS, finish};

/// Gives whether all went well, and the lines of all ranks in sorted order.
fn try_example(name: &str, ranks: u32, variables: &[(&str, &str)]) -> (bool, Vec<String>) {
    let program = env::current_exe().unwrap().with_file_name(format!("../examples/{name}"));
    assert!(program.exists(), "{program:?} is missing: `cargo test` without `--test` builds it");
    let (success, outputs) = finish(Launch::new(program, ranks).env("RUST_LOG", ""), variables);
    let mut lines: Vec<_> =
        outputs.iter().flat_map(|output| output.lines()).map(Into::into).collect();
    lines.sort();
    (success, lines)
}

/// Asserts the output on each back end, for numbers of ranks that take turns.
fn check(name: &str, sizes: [u32; 2], expected: impl Fn(u32) -> Vec<String>) {
    for (backend, ranks) in BACKENDS.into_iter().zip([sizes[1], sizes[1], sizes[1], sizes[0]]) {
        let mut expected = expected(ranks);
        expected.sort();
        let got = try_example(name, ranks, &[("TRANSPORT_BACKEND", backend)]);
        assert_eq!(got, (true, expected), "{name} with {ranks} ranks on {backend}");
    }
}

#[test]
fn hello_goes_round_the_ring() {
    check("hello", [1, 3], |size| {
        let from = |rank| (rank + size - 1) % size;
        let line = |rank| format!("rank {rank} of {size} got \"hello\" from rank {}", from(rank));
        (0..size).map(line).collect()
    });
}

#[test]
fn the_glider_crosses_the_halos() {
    // In 40 generations it moves 10 cells down and 10 to the right.
    check("halo", [1, 3], |size| {
        let line = |(row, column): (u32, u32)| {
            format!("alive at row {}, column {}", row + 10, (column + 10) % (6 * size))
        };
        [(0, 1), (1, 2), (2, 0), (2, 1), (2, 2)].map(line).into()
    });
}

#[test]
fn the_hash_table_counts_every_rank() {
    check("hash_table", [1, 3], |size| {
        let total = size * (1..=50).sum::<u32>();
        let line = |rank| format!("rank {rank} found 50 keys, whose counts add up to {total}");
        (0..size).map(line).collect()
    });
}

#[test]
fn the_service_answers_under_tokio() {
    check("service", [1, 3], |size| {
        (0..4 * size).map(|call| format!("REQUEST {} OF RANK {}", call % 4, call / 4)).collect()
    });
}

#[test]
fn the_relay_delivers_every_flow() {
    let flows = [3_000_000u32, 1, 700_001].into_iter().zip(0..).flat_map(|(len, flow)| {
        let bytes = (flow..flow + len).map(|index| index % 251);
        let sum = bytes.fold(0u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte));
        ["sent", "received"]
            .map(|how| format!("{how} flow {flow}: {len} bytes, checksum {sum:08x}"))
    });
    let flows: Vec<_> = flows.collect();
    check("relay", [2, 4], |size| {
        (0..size).map(|rank| format!("rank {rank}: job done")).chain(flows.clone()).collect()
    });
    let (success, lines) = try_example("relay", 1, &[]);
    assert!(!success && lines[0].contains("needs two ranks"), "{lines:?}");
}

#[test]
fn rust_log_chooses_what_is_printed() {
    let log = |filter, backend| {
        try_example("hello", 2, &[("RUST_LOG", filter), ("TRANSPORT_BACKEND", backend)])
            .1
            .join("\n")
    };
    let set_up = log("info", "shm");
    assert!(set_up.contains("init{rank=1 size=2}") && set_up.contains("back end open"), "{set_up}");
    assert!(!set_up.contains("DEBUG"), "{set_up}");
    let chosen = log(" warn, transport_core::engine = DEBUG ,", "shm");
    assert!(chosen.contains("link connected") && !chosen.contains("INFO"), "{chosen}");
    let failure = log("warn", "pigeon");
    assert!(failure.contains("the job did not start"), "{failure}");
    let refused = log("transport=loud", "shm");
    assert!(refused.contains("is ignored") && refused.contains("got \"hello\""), "{refused}");
}
