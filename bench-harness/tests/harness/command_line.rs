//! Help, bad input, and where output goes.

use crate::kit::{BRIEF, Folder, HARNESS, assert_holds};

crate::tests![
    bad_input_gets_the_cause_and_the_choices,
    help_completions_and_info_print,
    a_closed_pipe_ends_quietly,
    too_many_ranks_get_a_warning,
    csv_has_a_row_for_each_result,
];

fn bad_input_gets_the_cause_and_the_choices() {
    let cases: &[(&str, i32, &[&str])] = &[
        ("pingpng", 2, &["pingpong-tagged", "typed-get"]),
        ("--backend pigeon", 2, &["\"pigeon\"", "shm, ofi, ucx, mpi"]),
        ("--backend ofi --provider pigeon", 1, &["`pigeon`", "sockets"]),
        ("--backend ucx:pigeon", 1, &["`pigeon`", "tcp"]),
        ("--backend shm,ofi --provider pigeon", 2, &["\"pigeon\"", "ofi:sockets"]),
        ("-m 8X", 2, &["8X", "64K"]),
        ("-m 4M:1", 2, &["ends below its start"]),
        ("-m 1,024", 2, &["comma"]),
        ("put -m 500T --backend shm", 1, &["GB of memory", "smaller size"]),
        ("-n 0", 2, &["1..=4096"]),
        ("--channels 81", 2, &["1..=80"]),
        ("--layout vector:16:8", 2, &["STRIDE at least BLOCK"]),
        ("--layout diagonal", 2, &["nested", "vector:BLOCK:STRIDE"]),
        ("--format xml", 2, &["table, csv, json"]),
        ("--scalable --backend shm", 1, &["only ofi"]),
        ("-o nowhere/run.json", 2, &["nowhere/run.json", "no such folder"]),
        ("--connect nonsense", 2, &["HOST:PORT"]),
        ("--connect 127.0.0.1:1", 2, &["TRANSPORT_SECRET"]),
        ("info --backend pigeon", 2, &["shm, ofi, ucx, mpi"]),
        ("compare format-1.json format-1.json --threshold -1", 2, &["such as 10"]),
        ("report format-1.json -o format-1.json", 2, &["one of the files to read"]),
    ];
    for &(line, code, phrases) in cases {
        assert_eq!(Folder::new().run(line).exits(code, phrases).stdout, "", "{line}");
    }
}

fn help_completions_and_info_print() {
    let folder = Folder::new();
    assert_holds(&folder.run("--help").output(), &["Examples:", "--bidirectional"]);
    for shell in ["bash", "zsh", "fish"] {
        assert_holds(&folder.run(&format!("completions {shell}")).output(), &["no-coalesce"]);
    }
    let info = folder.run("info").output();
    let mpi = if cfg!(feature = "mpi") { "mpi:rma" } else { "--features mpi" };
    assert_holds(&info, &["libfabric", "ofi:sockets", "ucx:tcp", "native", "mapped", mpi]);
    assert!(info.contains("48 of 48") && !info.contains('\x1b'), "{info}");
}

fn a_closed_pipe_ends_quietly() {
    for line in ["report format-1.json", "completions bash", "put -m 8 -i 1 -n 1 --backend shm"] {
        let (folder, (_, writer)) = (Folder::new(), std::io::pipe().unwrap());
        let output = folder.command(HARNESS, line).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}

fn too_many_ranks_get_a_warning() {
    let ranks = std::thread::available_parallelism().unwrap().get() + 1;
    let run = |ranks| Folder::new().run(&format!("put -m 8 --backend shm -n {ranks} {BRIEF}"));
    run(ranks).exits(0, &["warning: ranks outnumber cores"]);
    assert_eq!(run(1).exits(0, &[]).stderr, "");
}

fn csv_has_a_row_for_each_result() {
    let csv = Folder::new().run("get -m 8,1K -i 1 --backend shm --format csv").output();
    let starts: Vec<_> =
        csv.lines().map(|line| line.split(',').take(5).collect::<Vec<_>>().join(",")).collect();
    assert_eq!(
        starts,
        ["backend,provider,test,bytes,ranks", "shm,memfd,get,8,2", "shm,memfd,get,1024,2"]
    );
}
