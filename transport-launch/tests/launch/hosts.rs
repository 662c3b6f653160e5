//! Two hosts, made of network namespaces that belong to the ranks and go with them.

use std::process::Command;
use std::time::{Duration, Instant};

use rustix::thread::{UnshareFlags, gettid, unshare_unsafe};
use transport_core::Process;
use transport_core::roster::{Departure, MAX_NOTE, Roster};
use transport_launch::{Bootstrap, RosterOptions, SocketRoster};

use crate::{Heard, Member, barrier, note, ranks};

fn ip(arguments: &str) {
    let output = Command::new("ip").args(arguments.split(' ')).output().expect("install iproute2");
    assert!(output.status.success(), "ip {arguments}: {output:?}");
}

/// Moves each of two ranks' test thread to a host of its own, joined by `near`. On `astray` each
/// has an address too, but hears nothing. Without the right to do so, it says so.
fn two_hosts() -> Option<Bootstrap<'static>> {
    // SAFETY: a new network namespace leaves descriptors and memory as they are.
    if let Err(cause) = unsafe { unshare_unsafe(UnshareFlags::NEWNET) } {
        assert!(std::env::var_os("CI").is_none(), "CI must be able to make namespaces: {cause}");
        println!("skipped: cannot make a network namespace: {cause}");
        return None;
    }
    let mut bootstrap = Bootstrap::from_launcher().unwrap();
    let threads = bootstrap.all_gather(gettid().to_string().as_bytes()).unwrap();
    if bootstrap.rank() == 0 {
        let other = String::from_utf8_lossy(&threads[1]);
        ip(&format!("link add near type veth peer name near netns {other}"));
    }
    barrier();
    let host = bootstrap.rank() + 1;
    ip(&format!("address add 10.77.0.{host}/24 dev near"));
    ip("link add astray type veth peer name nowhere");
    ip(&format!("address add 10.78.0.{host}/24 dev astray"));
    for name in ["lo", "near", "astray", "nowhere"] {
        ip(&format!("link set {name} up"));
    }
    ip("route add default dev near");
    barrier();
    Some(bootstrap)
}

fn options(interface: Option<&str>) -> RosterOptions {
    let (interface, failure_timeout) = (interface.map(String::from), Duration::from_secs(3));
    RosterOptions { interface, failure_timeout, ..RosterOptions::default() }
}

ranks!(
    2,
    fn notes_cross_hosts_by_the_default_route() {
        let Some(bootstrap) = two_hosts() else { return };
        let member = Member::with(bootstrap, &options(None));
        assert_eq!(member.roster.placement().hosts, [0, 1]);
        assert_eq!(member.roster.interface().name, "near");
        if member.rank == 0 {
            (0..100).for_each(|index| member.send(1, &[index; MAX_NOTE]));
        } else {
            (0..100).for_each(|index| assert!(member.next() == note(0, &[index; MAX_NOTE])));
            assert_eq!(member.next(), Heard::Gone(Process::member(0), Departure::Left));
        }
    }
);

ranks!(
    2,
    fn a_quiet_link_holds_and_a_cut_one_is_found() {
        let Some(bootstrap) = two_hosts() else { return };
        let member = Member::with(bootstrap, &options(Some("near")));
        let other = 1 - member.rank;
        member.send(other, b"hello");
        assert_eq!(member.next(), note(other, b"hello"));
        assert!(member.heard.recv_timeout(Duration::from_secs(4)).is_err());
        barrier();
        if member.rank == 0 {
            ip("link set near down");
        }
        let cut = Instant::now();
        // A note during the outage must not put the verdict off.
        if member.rank == 1 {
            std::thread::sleep(Duration::from_millis(1900));
            member.send(other, b"still there?");
        }
        let why = member.next_loss(Process::member(other));
        assert!(why.contains("interface near"), "{why}");
        assert!(
            cut.elapsed() < Duration::from_millis(4700),
            "{:?} for a limit of 3 s",
            cut.elapsed()
        );
        barrier();
    }
);

ranks!(
    2,
    fn an_interface_that_cannot_reach_the_peer_is_named_on_every_rank() {
        let Some(mut bootstrap) = two_hosts() else { return };
        for (name, expected) in [
            ("astray", "through interface astray"),
            ("lo", "through interface lo"),
            ("ib9", "near (10.77.0."),
        ] {
            let error = SocketRoster::start(&mut bootstrap, &options(Some(name))).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
);
