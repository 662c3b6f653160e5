//! Processes that meet by `listen` and `connect`.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use transport_core::roster::{Departure, Roster};
use transport_core::{ErrorKind, Process};
use transport_launch::Bootstrap;

use crate::{Heard, Member, PATIENCE, descriptors, die, eventually, ranks};

const SECRET: &str = "open sesame";

fn guest(generation: u16) -> Process {
    Process { rank: 1, generation }
}

/// Makes each rank a job of its own, of which rank 0 listens. Gives the rank and the address too.
fn service() -> (Member, u32, String) {
    let (member, mut bootstrap) = (Member::alone(), Bootstrap::from_launcher().unwrap());
    let address = member.roster.listen("0", SECRET).unwrap();
    let address = bootstrap.all_gather(address.as_bytes()).unwrap().swap_remove(0);
    (member, bootstrap.rank(), String::from_utf8(address).unwrap())
}

fn heap_in_use() -> usize {
    // SAFETY: it only reads the allocator's counters.
    let counters = unsafe { libc::mallinfo2() };
    counters.uordblks + counters.hblkhd
}

ranks!(2 dying 1, fn a_thousand_guests_leave_nothing_behind() {
    let (member, rank, address) = service();
    if rank == 1 {
        for turn in 0..=1000u16 {
            let visitor = Member::alone();
            let host = visitor.roster.connect(&address, SECRET, PATIENCE).unwrap();
            assert_eq!(visitor.heard.try_recv(), Ok(Heard::Joined(host)));
            visitor.roster.send(host, &turn.to_le_bytes());
            assert_eq!(visitor.next(), Heard::Note(host, b"welcome".to_vec()));
            match turn % 3 {
                _ if turn == 1000 => die(),
                0 => continue,
                1 => visitor.roster.part(host),
                _ => visitor.roster.send(host, b"show me out"),
            }
            assert_eq!(visitor.next(), Heard::Gone(host, Departure::Left));
        }
    }
    let (open, mut heap) = (descriptors(), 0);
    let (mut joined, mut left, mut highest) = (0, 0, 0);
    loop {
        match member.next() {
            Heard::Joined(guest) => (joined, highest) = (joined + 1, guest.rank.max(highest)),
            Heard::Note(guest, note) if note == b"show me out" => member.roster.part(guest),
            Heard::Note(guest, _) => member.roster.send(guest, b"welcome"),
            Heard::Gone(_, Departure::Left) => left += 1,
            Heard::Gone(_, Departure::Lost(_)) => break,
        }
        if joined == 100 {
            heap = heap_in_use();
        }
    }
    assert_eq!((joined, left), (1001, 1000));
    assert!(highest <= 3, "ranks are reused, yet one was {highest}");
    assert!(heap_in_use() < heap + 16_000, "from {heap} to {}", heap_in_use());
    eventually("the descriptors are closed", || descriptors() <= open);
});

#[test]
fn a_departed_guests_name_does_not_reach_its_successor() {
    let (host, first, second) = (Member::alone(), Member::alone(), Member::alone());
    let address = host.roster.listen("localhost:0", SECRET).unwrap();
    first.roster.connect(&address, SECRET, PATIENCE).unwrap();
    drop(first);
    assert_eq!(host.next(), Heard::Joined(guest(0)));
    assert_eq!(host.next(), Heard::Gone(guest(0), Departure::Left));
    let port = format!(" {}\n", address.rsplit_once(':').unwrap().1);
    second.roster.connect(&port, &format!("{SECRET}\n"), PATIENCE).unwrap();
    assert_eq!(host.next(), Heard::Joined(guest(1)));
    host.roster.send(guest(0), b"stale");
    host.roster.part(guest(0));
    host.roster.send(guest(1), b"fresh");
    assert_eq!(second.next(), Heard::Joined(guest(0)));
    assert_eq!(second.next(), Heard::Note(guest(0), b"fresh".to_vec()));
}

#[test]
fn a_wrong_secret_rubbish_and_silence_neither_join_nor_stall() {
    let (host, visitor) = (Member::alone(), Member::alone());
    let address = host.roster.listen("0", SECRET).unwrap();
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    let mut strangers: Vec<_> = (0..200).map(|_| TcpStream::connect(&address).unwrap()).collect();
    for (stranger, byte) in strangers.iter_mut().step_by(4).zip(0..) {
        let _ = stranger.write_all(&[byte; 3000]);
    }
    let error = visitor.roster.connect(&address, "open barley", PATIENCE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
    assert!(!error.to_string().contains("barley"), "{error}");
    assert!(host.heard.try_recv().is_err() && visitor.heard.try_recv().is_err());
    visitor.roster.connect(&address, SECRET, PATIENCE).unwrap();
    assert_eq!(host.next(), Heard::Joined(guest(0)));
}

#[test]
fn connect_says_what_it_met_in_place_of_a_listener() {
    let visitor = Member::alone();
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = other.local_addr().unwrap().to_string();
    let connect = |address: &str, secret, timeout| {
        visitor.roster.connect(address, secret, timeout).unwrap_err().to_string()
    };
    let greeter = thread::spawn(move || {
        let mut caller = other.accept().unwrap().0;
        caller.write_all(b"220 ready\r\n").unwrap();
        (other, caller)
    });
    assert!(connect(&address, SECRET, PATIENCE).contains("does not speak"));
    let silent = greeter.join().unwrap();
    let briefly = Duration::from_millis(200);
    assert!(connect(&address, SECRET, briefly).contains("within 200ms"));
    assert!(visitor.roster.listen(&address, SECRET).unwrap_err().to_string().contains("in use"));
    drop(silent);
    assert!(connect("no-port", SECRET, briefly).contains("HOST:PORT"));
    assert!(connect(&address, " ", briefly).contains("secret is empty"));
}

ranks!(
    1,
    fn a_listener_outlasts_a_lack_of_descriptors() {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

        let (host, visitor) = (Member::alone(), Member::alone());
        let address = host.roster.listen("0", SECRET).unwrap();
        let limit = Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) };
        setrlimit(Resource::Nofile, limit).unwrap();
        let mut hoard: Vec<_> = std::iter::from_fn(|| fs::File::open("/dev/null").ok()).collect();
        hoard.pop();
        let _unanswered = TcpStream::connect(&address).unwrap();
        thread::sleep(Duration::from_millis(200));
        drop(hoard);
        visitor.roster.connect(&address, SECRET, PATIENCE).unwrap();
        assert_eq!(host.next(), Heard::Joined(guest(0)));
    }
);
