//! Results files, as `report` and `compare` read them.

use serde_json::{Value, json};

use crate::kit::{Folder, assert_holds};

crate::tests![
    a_file_of_format_1_opens_whole,
    a_file_needs_only_the_promised_fields,
    osu_latency_lies_beside_ours,
    a_file_is_read_however_it_was_saved,
    a_broken_file_is_named_with_the_cause,
    compare_tells_change_from_noise,
    text_stays_text_in_csv,
];

/// The fixture is never to be edited: users have files like it.
fn a_file_of_format_1_opens_whole() {
    let folder = Folder::new();
    let (file, csv) =
        (folder.json("format-1.json"), folder.run("report format-1.json --format csv").output());
    let rows: Vec<_> = csv::Reader::from_reader(csv.as_bytes()).deserialize().collect();
    let rows: Vec<std::collections::HashMap<String, String>> =
        rows.into_iter().map(Result::unwrap).collect();
    let [results, skipped, failures] =
        ["results", "skipped", "failures"].map(|it| file[it].as_array().unwrap());
    assert_eq!(rows.len(), results.len() + skipped.len() + failures.len());
    for (row, entry) in rows.iter().zip(results.iter().chain(skipped).chain(failures)) {
        for (field, value) in entry.as_object().unwrap() {
            match (row.get(field), value) {
                (None, note) => assert_holds(&row["note"], &[note.as_str().unwrap()]),
                (Some(cell), Value::Null) => assert_eq!(cell, ""),
                (Some(cell), Value::String(text)) => assert_eq!(cell, text),
                (Some(cell), other) => assert_eq!(*cell, other.to_string(), "{field}"),
            }
        }
    }
    let page = folder.run("report format-1.json --format html").output();
    let machine = [
        "/hosts/0",
        "/cpu",
        "/kernel",
        "/pinning/1",
        "/versions/ofi",
        "/build",
        "/settings/FI_LOG_LEVEL",
    ];
    assert_holds(
        &page,
        &machine.map(|fact| file["machine"].pointer(fact).unwrap().as_str().unwrap()),
    );
}

/// A file of `put` on `shm`, from sizes, times and spreads.
fn puts(rows: &[(u32, f64, f64)]) -> String {
    let entry = |(bytes, usec, spread): &_| json!({"backend": "shm", "test": "put", "bytes": bytes, "ranks": 2, "usec": usec, "verified": true, "spread": spread});
    json!({"format": 1, "machine": {}, "results": rows.iter().map(entry).collect::<Vec<_>>(), "later": 1}).to_string()
}

fn a_file_needs_only_the_promised_fields() {
    let folder = Folder::new();
    folder.write("few.json", puts(&[(0, 2.0, 0.1), (1000, 4.0, 0.1)]));
    assert_holds(&folder.run("report few.json").output(), &["4.00", "10.0%", "250"]);
    folder.run("report few.json --svg plots").output();
    assert_eq!(folder.list("plots"), ["put-bandwidth.svg", "put-latency.svg"]);
}

fn osu_latency_lies_beside_ours() {
    let folder = Folder::new();
    let table = folder.run("report format-1.json osu_latency.txt").output();
    assert_holds(&table, &["osu_latency", "OSU MPI Latency Test v7.3", "0.220", "71.3"]);
    let csv = folder.run("compare osu_latency.txt format-1.json --format csv").output();
    assert_holds(&csv, &["osu_latency -> shm", ",8,0.22,", ",65536,6.4,"]);
}

fn a_file_is_read_however_it_was_saved() {
    let folder = Folder::new();
    for name in ["format-1.json", "osu_latency.txt"] {
        let (text, clean) =
            (folder.read(name), folder.run(&format!("report {name} --format csv")).output());
        let wide = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved = [
            format!("\u{feff}{text}"),
            text.replace('\n', "\r\n"),
            format!("{text}\n\n"),
            format!("warning: no NIC\n{text}"),
            format!("\x1b[1m{text}\x1b[0m"),
        ];
        for bytes in saved.map(String::into_bytes).into_iter().chain([wide]) {
            folder.write("saved", bytes);
            assert_eq!(folder.run("report saved --format csv").output(), clean);
        }
    }
}

fn a_broken_file_is_named_with_the_cause() {
    let folder = Folder::new();
    let (ours, osu) = (folder.read("format-1.json"), folder.read("osu_latency.txt"));
    let csv = folder.run("report format-1.json --format csv").output();
    folder.write("earlier.html", "earlier");
    for (content, cause) in [
        ("", "empty"),
        (&ours[..ours.len() / 2], "cut short"),
        (&osu[..osu.len() - 2], "cut short"),
        (&ours.replace("\"format\": 1", "\"format\": 2"), "format 2"),
        ("{\"name\": \"other\"}", "not the harness's"),
        (&puts(&[(8, -1.0, 0.0)]), "no time"),
        (&puts(&[(8, 1.0, -3.0)]), "spread"),
        (&csv, "export only"),
        (&osu.replace("Latency Test", "Bandwidth Test"), "another benchmark"),
        (&osu.replace("0.58", "slow"), "line 7"),
        (&ours.repeat(2), "several runs"),
        (&osu.repeat(2), "a file of its own"),
        ("Dear reader,\n", "neither"),
    ] {
        folder.write("broken", content);
        folder.run("report format-1.json broken -o earlier.html").exits(2, &["broken: ", cause]);
        folder.run("compare format-1.json broken").exits(2, &["broken: ", cause]);
    }
    folder.run("report absent.json").exits(2, &["absent.json: No such file"]);
    assert_eq!(folder.read("earlier.html"), "earlier");
}

fn compare_tells_change_from_noise() {
    let folder = Folder::new();
    folder.write(
        "old",
        puts(&[(1, 1.0, 0.01), (2, 1.0, 0.4), (4, 1.0, 0.01), (8, 1.0, 0.01), (9, 1.0, 0.0)]),
    );
    folder.write("new", puts(&[(1, 1.2, 0.01), (2, 1.5, 0.4), (4, 0.5, 0.01), (9, 0.1, 1.5)]));
    let csv = folder.run("compare old new --format csv").output();
    assert_holds(&csv, &[",1.2,slower", ",1.5,noise", ",0.5,faster", ",0.1,faster"]);
    let table = folder.run("compare old new --threshold 25%").output();
    assert_holds(
        &table,
        &["median us", "p99 us", "2 faster, 1 slower, 1 within", "1 with no counterpart"],
    );
    folder.run("compare old new --threshold 15").exits(1, &["more than 15% slower: 1 of 4"]);
    folder.run("compare old osu_latency.txt").exits(2, &["share no test"]);
    folder.run("compare format-1.json format-1.json --threshold 15").exits(1, &["did not finish"]);
}

fn text_stays_text_in_csv() {
    let folder = Folder::new();
    folder.write("odd.json", puts(&[(8, 1.0, 0.1)]).replace("shm", r#"=SUM(1,\"2\")\n\u001b[31m"#));
    for line in ["report odd.json --format csv", "compare odd.json odd.json --format csv"] {
        assert_holds(&folder.run(line).output(), &[r#""'=SUM(1,""2"")  [31m""#]);
    }
}
