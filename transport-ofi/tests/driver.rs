//! The driver's own contract on each software provider. The conformance suite covers the rest.

use std::collections::HashMap;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use transport_core::driver::*;
use transport_core::roster::Placement;
use transport_core::{AtomicOp, AtomicType, ErrorKind, Result};

fn options(provider: &str) -> FabricOptions {
    FabricOptions {
        placement: Placement { rank: 0, hosts: vec![0], crowded: true, job_id: 1 },
        provider: Some(provider.into()),
        interface: "lo".into(),
        other_hosts: false,
        guests: false,
        scalable: None,
    }
}

fn local<T>(memory: &mut [T]) -> Local {
    Local { len: size_of_val(memory), start: NonNull::from(memory).cast(), registration: None }
}

/// A driver with what it has reported. Its peers are the nodes of its network, by index.
struct Node {
    driver: Box<dyn Driver>,
    peers: Vec<Peer>,
    packets: Vec<Vec<u8>>,
    completed: HashMap<u64, Result<()>>,
    stalled: bool,
}

struct Network {
    nodes: Vec<Node>,
    fabric: Box<dyn Fabric>,
    limits: Limits,
    tokens: u64,
}

impl Network {
    fn new(options: &FabricOptions) -> Self {
        let fabric = transport_ofi::open(options).unwrap();
        let drivers: Vec<_> = (0..3).map(|context| fabric.open(context).unwrap()).collect();
        let addresses: Vec<_> = drivers.iter().map(|driver| driver.address()).collect();
        let nodes = drivers.into_iter().map(|mut driver| {
            let peers = addresses.iter().map(|to| driver.connect(to).unwrap().0).collect();
            Node { driver, peers, packets: Vec::new(), completed: HashMap::new(), stalled: false }
        });
        Network { nodes: nodes.collect(), limits: fabric.info().limits, fabric, tokens: 0 }
    }

    #[track_caller]
    fn until<T>(&mut self, mut done: impl FnMut(&mut [Node]) -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            if let Some(value) = done(&mut self.nodes) {
                return value;
            }
            assert!(Instant::now() < deadline, "timed out");
            for node in self.nodes.iter_mut().filter(|node| !node.stalled) {
                node.driver.poll();
                while let Some(event) = node.driver.next_event() {
                    match event {
                        // SAFETY: the packet is valid until the next event.
                        Event::Packet(bytes) => node.packets.push(unsafe { bytes.as_ref() }.into()),
                        Event::Completed(token, result) => {
                            assert!(node.completed.insert(token, result).is_none());
                        }
                        Event::PeerFailed(_, error) => panic!("{error}"),
                    }
                }
            }
        }
    }

    /// Sends packets from node 0, and checks that each arrives once.
    fn exchange(&mut self, to: usize) {
        let lens = [1, 8, 200, MIN_PACKET, self.limits.max_packet];
        let mut sent: Vec<_> = (0..200).map(|n| vec![n as u8; lens[n % lens.len()]]).collect();
        for packet in &sent {
            self.until(|nodes| try_send(&mut nodes[0], to, packet));
        }
        self.until(|nodes| (nodes[to].packets.len() >= sent.len()).then_some(()));
        let mut received = std::mem::take(&mut self.nodes[to].packets);
        received.sort();
        sent.sort();
        assert!(received == sent);
    }

    #[track_caller]
    fn start(&mut self, from: usize, to: usize, transfer: Transfer) -> (usize, u64) {
        self.tokens += 1;
        let token = self.tokens;
        self.until(|nodes| {
            let node = &mut nodes[from];
            // SAFETY: each test keeps its memory until the transfer or the network has ended.
            match unsafe { node.driver.start(node.peers[to], &transfer, token) }.unwrap() {
                Posted::Retry => return None,
                Posted::Done => drop(node.completed.insert(token, Ok(()))),
                Posted::Pending => {}
            }
            Some((from, token))
        })
    }

    #[track_caller]
    fn finish(&mut self, (node, token): (usize, u64)) -> Result<()> {
        self.until(|nodes| nodes[node].completed.remove(&token))
    }

    #[track_caller]
    fn run(&mut self, to: usize, transfer: Transfer) {
        let started = self.start(0, to, transfer);
        self.finish(started).unwrap();
    }

    /// Gives node 0 a key to `memory` at `owner`.
    fn expose(&mut self, owner: usize, memory: Local) -> RemoteKey {
        let (memory, driver) = (
            NonNull::slice_from_raw_parts(memory.start, memory.len),
            &mut self.nodes[owner].driver,
        );
        // SAFETY: each test declares the memory before the network, so it is dropped later.
        let registration = unsafe { driver.register(memory, true) }.unwrap();
        let key = driver.export_key(registration).unwrap();
        let origin = &mut self.nodes[0];
        origin.driver.import_key(origin.peers[owner], &key).unwrap()
    }
}

fn try_send(node: &mut Node, to: usize, packet: &[u8]) -> Option<()> {
    let room = node.driver.reserve(node.peers[to], packet.len())?;
    // SAFETY: that many bytes are lent.
    unsafe { room.as_ptr().copy_from(packet.as_ptr(), packet.len()) };
    node.driver.commit(node.peers[to], packet.len());
    Some(())
}

fn moves_data(options: &FabricOptions) {
    const LEN: usize = 90_000;
    let mut source: Vec<u8> = (0..LEN).map(|n| (n % 251) as u8).collect();
    let (mut region, mut sink) = (vec![0u8; LEN + 3], vec![0u8; LEN]);
    let (mut word, mut operand, mut old) = ([40u64], [2u64], [0u64]);
    let mut network = Network::new(options);
    for to in [1, 0] {
        network.exchange(to);

        region.fill(0);
        let far = Far { key: network.expose(to, local(&mut region)), offset: 3 };
        let write = network.start(0, to, Transfer::Write(local(&mut source), far));
        network.run(to, Transfer::Flush);
        assert!(region[3..] == source);
        network.finish(write).unwrap();
        network.run(to, Transfer::Read(local(&mut sink), far));
        assert!(sink == source);

        sink.fill(0);
        let label = Label { sender: (1 << 24) - 1, slot: 63 };
        let receive = network.start(to, 0, Transfer::Receive(local(&mut sink), label));
        network.run(to, Transfer::Send(local(&mut source), label));
        network.finish(receive).unwrap();
        assert!(sink == source);

        if !["tcp", "udp;ofi_rxd"].contains(&&*network.fabric.info().provider) {
            assert!(network.fabric.max_atomic_count(AtomicType::U64, AtomicOp::Add) > 0);
            word[0] = 40;
            let add = Transfer::Atomic {
                element: AtomicType::U64,
                op: AtomicOp::Add,
                operands: local(&mut operand),
                compares: None,
                results: Some(local(&mut old)),
                target: Far { key: network.expose(to, local(&mut word)), offset: 0 },
            };
            network.run(to, add);
            assert_eq!((old, word), ([40], [42]));
        }
    }
}

fn passes_a_stalled_peer(options: &FabricOptions) {
    let (mut source, mut region) = (vec![7u8; 90_000], vec![0u8; 90_000]);
    let (mut stalled_region, mut sink) = (region.clone(), region.clone());
    let mut network = Network::new(options);
    network.exchange(2);
    let stalled = Far { key: network.expose(2, local(&mut stalled_region)), offset: 0 };
    network.nodes[2].stalled = true;
    // The shm provider of libfabric 1 completes transfers in order, whichever peer they go to.
    let info = network.fabric.info();
    if !(info.provider == "shm" && info.library.starts_with("libfabric 1.")) {
        network.start(0, 2, Transfer::Write(local(&mut source), stalled));
    }
    let receive = Transfer::Receive(local(&mut sink), Label { sender: 2, slot: 0 });
    let receive = network.start(0, 2, receive);
    let packet = vec![0; network.limits.max_packet];
    let mut rounds = 0..2000;
    network.until(|nodes| {
        while try_send(&mut nodes[0], 2, &packet).is_some() {}
        rounds.next().is_none().then_some(())
    });

    network.exchange(1);
    network.until(|nodes| (!nodes[0].driver.has_unsent_to(nodes[0].peers[1])).then_some(()));
    assert!(network.nodes[0].driver.has_unsent_to(network.nodes[0].peers[2]));
    let far = Far { key: network.expose(1, local(&mut region)), offset: 0 };
    network.run(1, Transfer::Write(local(&mut source), far));

    let peer = network.nodes[0].peers[2];
    network.nodes[0].driver.disconnect(peer);
    assert!(network.finish(receive).is_err());
    network.until(|nodes| (!nodes[0].driver.has_unsent()).then_some(()));
}

fn outlives_a_sibling(options: &FabricOptions) {
    let mut network = Network::new(options);
    network.exchange(1);
    drop(network.nodes.remove(1));
    network.nodes[0].peers.swap(1, 2);
    try_send(&mut network.nodes[0], 2, &[1]).unwrap();
    let closed = network.nodes[0].peers[2];
    network.nodes[0].driver.disconnect(closed);
    network.exchange(1);
}

macro_rules! on_providers {
    ($($name:ident: $options:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn moves_data() {
                super::moves_data(&$options);
            }

            #[test]
            fn outlives_a_sibling() {
                super::outlives_a_sibling(&$options);
            }

            #[test]
            fn passes_a_stalled_peer() {
                super::passes_a_stalled_peer(&$options);
            }
        }
    )*};
}

on_providers! {
    tcp: options("tcp"),
    tcp_rxm: options("tcp;ofi_rxm+virtual"),
    tcp_strict: options("tcp+strict"),
    shm: options("shm"),
    shm_strict: options("shm+offset+strict"),
    sockets: options("sockets"),
    sockets_scalable: FabricOptions { scalable: Some(2), ..options("sockets+virtual") },
    udp: options("udp;ofi_rxd"),
}

#[test]
fn a_packet_wakes_a_context_on_every_ip_provider() {
    for provider in ["tcp", "sockets", "udp"] {
        let mut options = options(provider);
        options.placement.crowded = false;
        let mut network = Network::new(&options);
        network.exchange(1);
        let is_readable = |node: &Node| {
            let descriptors = node.driver.descriptors();
            let fd = descriptors[0].as_raw_fd();
            // SAFETY: this is one entry.
            unsafe {
                libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, 0) > 0
            }
        };
        let is_asleep = |node: &mut Node| node.driver.arm() != Armed::NotNow && !is_readable(node);
        network.until(|nodes| {
            (!nodes[0].driver.has_unsent() && is_asleep(&mut nodes[1])).then_some(())
        });
        network.nodes[1].stalled = true;
        network.until(|nodes| try_send(&mut nodes[0], 1, &[1]));
        network.until(|nodes| is_readable(&nodes[1]).then_some(()));
    }
}

#[test]
fn refusals_name_the_choices() {
    let refusal = |options| transport_ofi::open(&options).err().unwrap().to_string();
    let tcp = || options("tcp");
    for (options, hint) in [
        (options("carrier-pigeon"), "udp;ofi_rxd"),
        (options("tcp+lenient"), "+strict"),
        (FabricOptions { interface: "nowhere0".into(), ..tcp() }, "lo"),
        (FabricOptions { other_hosts: true, ..options("shm") }, "other hosts"),
        (FabricOptions { scalable: Some(2), ..tcp() }, "sockets"),
    ] {
        let refusal = refusal(options);
        assert!(refusal.contains(hint), "{refusal}");
    }
}

#[test]
fn the_default_reaches_all_ranks() {
    let local = FabricOptions { provider: None, ..options("") };
    assert_eq!(transport_ofi::open(&local).unwrap().info().provider, "shm");
    let spread = FabricOptions { other_hosts: true, ..local };
    let best = transport_ofi::open(&spread).unwrap().info();
    assert!(best.other_hosts);
    assert_eq!(transport_ofi::discover(&spread).unwrap()[0], best);
}

#[test]
fn foreign_addresses_and_keys_are_refused() {
    let (mut tcp, udp) = (Network::new(&options("tcp")), Network::new(&options("udp")));
    let Node { driver, peers, .. } = &mut tcp.nodes[0];
    let own = driver.address();
    for address in [&udp.nodes[0].driver.address()[..], &own[..own.len() - 1], &[]] {
        assert_eq!(driver.connect(address).unwrap_err().kind(), ErrorKind::Invalid);
    }
    assert_eq!(driver.import_key(peers[1], &[0; 15]).unwrap_err().kind(), ErrorKind::BadHandle);
}
