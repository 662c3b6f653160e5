//! The roster among the members of a job on one host.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{fs, process, thread};

use rustix::process::{Pid, Signal, kill_process};
use transport_core::Process;
use transport_core::roster::{Departure, MAX_NOTE, Roster, RosterListener};
use transport_launch::{Bootstrap, RosterOptions, SocketRoster};

use crate::{Heard, Member, PATIENCE, barrier, descriptors, die, eventually, note, ranks};

/// This process's sockets, as rows of one of the kernel's tables.
fn own_sockets(table: &str, inode_column: usize) -> Vec<Vec<String>> {
    let links = fs::read_dir("/proc/self/fd").unwrap().flat_map(|fd| fd?.path().read_link());
    let links: Vec<_> = links.map(|link| link.display().to_string()).collect();
    let table = fs::read_to_string(format!("/proc/self/net/{table}")).unwrap_or_default();
    let rows =
        table.lines().map(|row| row.split_whitespace().map(String::from).collect::<Vec<_>>());
    rows.filter(|row| links.contains(&format!("socket:[{}]", row[inode_column]))).collect()
}

ranks!(
    4,
    fn notes_arrive_once_and_in_order_when_all_dial_at_once() {
        let numbered =
            |index: usize| vec![index as u8; if index % 8 == 7 { MAX_NOTE } else { index }];
        for _ in 0..20 {
            let member = Member::join();
            for index in 0..40 {
                (0..4).for_each(|rank| member.send(rank, &numbered(index)));
            }
            let mut counts = [0; 4];
            while counts != [40; 4] {
                match member.next() {
                    Heard::Note(Process { rank, .. }, bytes) => {
                        assert!(bytes == numbered(counts[rank as usize]));
                        counts[rank as usize] += 1;
                    }
                    Heard::Gone(gone, Departure::Left) => {
                        assert_eq!(counts[gone.rank as usize], 40)
                    }
                    other => panic!("{other:?}"),
                }
            }
        }
    }
);

ranks!(
    2,
    fn a_dropped_roster_still_delivers_and_then_says_goodbye() {
        let member = Member::join();
        if member.rank == 0 {
            return (0..50).for_each(|index| member.send(1, &[index; MAX_NOTE]));
        }
        (0..50).for_each(|index| assert!(member.next() == note(0, &[index; MAX_NOTE])));
        assert_eq!(member.next(), Heard::Gone(Process::member(0), Departure::Left));
    }
);

ranks!(3 dying 1, fn a_death_is_told_to_those_who_knew_the_rank_and_those_who_call_later() {
    let member = Member::join();
    match member.rank {
        0 => {
            member.send(1, b"ping");
            assert_eq!(member.next(), note(1, b"last words"));
            assert!(member.next_loss(Process::member(1)).contains("died"));
            member.send(1, b"is not told twice");
            member.send(2, b"call rank 1");
            assert_eq!(member.next(), note(2, b"done"));
        }
        1 => {
            assert_eq!(member.next(), note(0, b"ping"));
            member.send(0, b"last words");
            die();
        }
        _ => {
            assert_eq!(member.next(), note(0, b"call rank 1"));
            member.send(1, b"too late");
            assert!(member.next_loss(Process::member(1)).contains("exited"));
            member.send(0, b"done");
        }
    }
});

ranks!(
    2,
    fn a_stopped_rank_is_not_dead() {
        let options =
            RosterOptions { failure_timeout: Duration::from_secs(1), ..Default::default() };
        let member = Member::with(Bootstrap::from_launcher().unwrap(), &options);
        let ids =
            Bootstrap::from_launcher().unwrap().all_gather(&process::id().to_le_bytes()).unwrap();
        if member.rank == 1 {
            return assert_eq!(member.next(), note(0, b"are you there"));
        }
        let other = Pid::from_raw(bytemuck::pod_read_unaligned(&ids[1])).unwrap();
        kill_process(other, Signal::STOP).unwrap();
        eventually("every thread has stopped", || {
            fs::read_dir(format!("/proc/{}/task", other.as_raw_nonzero())).unwrap().all(|task| {
                let status = fs::read_to_string(task.unwrap().path().join("status"));
                status.is_ok_and(|status| status.contains("(stopped)"))
            })
        });
        member.send(1, b"are you there");
        assert!(member.heard.recv_timeout(Duration::from_secs(2)).is_err());
        kill_process(other, Signal::CONT).unwrap();
        assert_eq!(member.next(), Heard::Gone(Process::member(1), Departure::Left));
    }
);

ranks!(
    8,
    fn one_host_needs_one_abstract_socket_one_idle_thread_and_no_handler() {
        let status = |field: &str| {
            let status = fs::read_to_string("/proc/self/status").unwrap();
            status
                .lines()
                .find_map(|line| Some(line.strip_prefix(field)?.trim().to_owned()))
                .unwrap()
        };
        barrier();
        let threads = || status("Threads:").parse::<u32>().unwrap();
        let before = (status("SigCgt:"), status("SigIgn:"), threads(), descriptors());
        let member = Member::join();
        assert_eq!(member.roster.placement().hosts, [0; 8]);
        assert_eq!(
            member.roster.placement().crowded,
            thread::available_parallelism().unwrap().get() < 8
        );
        assert!(own_sockets("tcp", 9).is_empty() && own_sockets("tcp6", 9).is_empty());
        let names: Vec<_> =
            own_sockets("unix", 6).iter().flat_map(|row| row.get(7).cloned()).collect();
        assert!(matches!(&names[..], [name] if name.starts_with('@')), "{names:?}");
        assert_eq!(
            (status("SigCgt:"), status("SigIgn:"), threads() - 1, descriptors() - 3),
            before
        );

        let is_watcher = |task: &std::path::PathBuf| {
            fs::read_to_string(task.join("comm")).is_ok_and(|name| name.starts_with("transport"))
        };
        let wakings = || {
            let mut tasks =
                fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
            Some(fs::read_to_string(tasks.find(is_watcher)?.join("schedstat")).unwrap_or_default())
        };
        eventually("the thread sleeps", || {
            let earlier = wakings();
            thread::sleep(Duration::from_millis(300));
            earlier.is_some() && wakings() == earlier
        });
        drop(member);
        assert_eq!(descriptors(), before.3);
    }
);

ranks!(
    2,
    fn strangers_at_a_members_socket_neither_join_nor_stall() {
        let member = Member::join();
        let name = own_sockets("unix", 6).iter().find_map(|row| row.get(7).cloned()).unwrap();
        let address = SocketAddr::from_abstract_name(&name[1..]).unwrap();
        let knock = || UnixStream::connect_addr(&address).unwrap();
        let silent: Vec<_> = (0..150).map(|_| knock()).collect();
        // A well-formed proof that claims to be the other rank, followed by a note.
        let claim = [1 - member.rank, member.rank].map(u32::to_le_bytes).concat();
        let forged = [&[2, 56, 0, 0], &claim[..], &[0; 48], &[5, 1, 0, 0, 7]].concat();
        for bytes in [&forged[..], &[5, 1, 0, 0, 7], &[2, 255, 255, 255], b"GET / HTTP/1.1\r\n\r\n"]
        {
            let mut stranger = knock();
            stranger.set_read_timeout(Some(PATIENCE)).unwrap();
            stranger.write_all(bytes).unwrap();
            let hung_up = stranger.read_to_end(&mut Vec::new());
            assert!(
                hung_up
                    .err()
                    .is_none_or(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
            );
        }
        assert!(descriptors() < silent.len() + 100);
        barrier();
        member.send(1 - member.rank, b"hello");
        assert_eq!(member.next(), note(1 - member.rank, b"hello"));
    }
);

/// Answers the first note and drops the roster, all from inside the call.
struct Quitter(Mutex<Option<(SocketRoster, mpsc::Sender<()>)>>);

impl RosterListener for Quitter {
    fn joined(&self, _: Process) {}
    fn gone(&self, _: Process, _: Departure) {}

    fn note(&self, _: Process, note: &[u8]) {
        let (roster, _done) = self.0.lock().unwrap().take().unwrap();
        roster.send(Process::member(2), note);
        drop(roster);
    }
}

ranks!(
    3,
    fn a_listener_may_subscribe_late_send_and_drop_the_roster() {
        let mut bootstrap = Bootstrap::from_launcher().unwrap();
        if bootstrap.rank() == 1 {
            let roster = SocketRoster::start(&mut bootstrap, &RosterOptions::default()).unwrap();
            barrier();
            let (quitter, (done, has_quit)) =
                (Arc::new(Quitter(Mutex::default())), mpsc::channel());
            let listener = Arc::downgrade(&quitter);
            quitter.0.lock().unwrap().insert((roster, done)).0.subscribe(listener);
            return assert_eq!(
                has_quit.recv_timeout(PATIENCE),
                Err(mpsc::RecvTimeoutError::Disconnected)
            );
        }
        let member = Member::with(bootstrap, &RosterOptions::default());
        if member.rank == 0 {
            member.send(1, b"pass it on");
            drop(member);
            return barrier();
        }
        barrier();
        assert_eq!(member.next(), note(1, b"pass it on"));
        assert_eq!(member.next(), Heard::Gone(Process::member(1), Departure::Left));
    }
);
