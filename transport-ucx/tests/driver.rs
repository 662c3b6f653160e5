//! What is particular to UCX, at the level of the driver. The conformance suite covers the rest.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use transport_core::driver::*;
use transport_core::roster::Placement;
use transport_core::{AtomicOp, AtomicType, ErrorKind};

const PROVIDERS: [&str; 2] = ["shm", "tcp"];

fn options(provider: &str) -> FabricOptions {
    FabricOptions {
        placement: Placement { rank: 0, hosts: vec![0], crowded: false, job_id: 1 },
        provider: Some(provider.into()),
        interface: "lo".into(),
        other_hosts: false,
        guests: false,
        scalable: None,
    }
}

fn until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !done() {
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::yield_now();
    }
}

fn local<T>(memory: &mut [T]) -> Local {
    Local { len: size_of_val(memory), start: NonNull::from(memory).cast(), registration: None }
}

/// A driver and what it has told.
struct Side {
    driver: Box<dyn Driver>,
    packets: Vec<Vec<u8>>,
    completed: Vec<bool>,
}

impl Side {
    fn open(fabric: &dyn Fabric) -> Self {
        Side { driver: fabric.open(0).unwrap(), packets: Vec::new(), completed: Vec::new() }
    }

    fn connect(&mut self, address: &[u8]) -> Peer {
        self.driver.connect(address).unwrap().0
    }

    fn poll(&mut self) {
        self.driver.poll();
        while let Some(event) = self.driver.next_event() {
            match event {
                // SAFETY: the packet is valid until the next event.
                Event::Packet(bytes) => self.packets.push(unsafe { bytes.as_ref() }.to_vec()),
                Event::Completed(_, result) => self.completed.push(result.is_ok()),
                Event::PeerFailed(..) => {}
            }
        }
    }

    fn try_send(&mut self, peer: Peer, packet: &[u8]) -> bool {
        let Some(room) = self.driver.reserve(peer, packet.len()) else { return false };
        // SAFETY: that many bytes are reserved.
        unsafe { room.as_ptr().copy_from(packet.as_ptr(), packet.len()) };
        self.driver.commit(peer, packet.len());
        true
    }

    fn start(&mut self, peer: Peer, transfer: Transfer) {
        // SAFETY: each test keeps its memory until the transfer has ended.
        if unsafe { self.driver.start(peer, &transfer, 0) }.unwrap() == Posted::Done {
            self.completed.push(true);
        }
    }

    fn complete(&mut self, peer: Peer, transfer: Transfer, target: &mut Side) {
        self.start(peer, transfer);
        until("a transfer", || {
            self.poll();
            target.poll();
            !self.completed.is_empty()
        });
        assert_eq!(std::mem::take(&mut self.completed), [true], "{transfer:?}");
    }

    fn exchange(&mut self, peer: Peer, packet: &[u8], target: &mut Side) {
        assert!(self.try_send(peer, packet));
        until("a packet", || {
            self.poll();
            target.poll();
            target.packets.drain(..).any(|each| each == packet)
        });
    }
}

#[test]
fn refusals_name_the_choices() {
    let refusal = |options| transport_ucx::open(&options).err().unwrap().to_string();
    let unknown = refusal(options("tcp,pigeon"));
    assert!(unknown.contains("`pigeon`") && unknown.contains("shm, "), "{unknown}");
    assert!(refusal(options("self")).contains("carries no messages"));
    let interface = refusal(FabricOptions { interface: "nowhere0".into(), ..options("tcp") });
    assert!(interface.contains("`nowhere0`") && interface.contains("lo"), "{interface}");
    let far = refusal(FabricOptions { other_hosts: true, ..options("shm") });
    assert!(far.contains("other hosts"), "{far}");

    let fabric = transport_ucx::open(&options(" TCP ")).unwrap();
    assert_eq!(fabric.info().device, "lo");
    let mut driver = fabric.open(0).unwrap();
    let address = driver.address();
    for bad in [&[][..], &[0; 64], &address[..address.len() - 1]] {
        assert_eq!(driver.connect(bad).unwrap_err().kind(), ErrorKind::Invalid);
    }
    let found = transport_ucx::discover(&FabricOptions { provider: None, ..options("") }).unwrap();
    assert!(PROVIDERS.iter().all(|name| found.iter().any(|info| info.provider == *name)));
}

#[test]
fn the_allocator_is_not_hooked() {
    // UCX hooks a function by overwriting its first bytes.
    // SAFETY: code is readable.
    let code = || unsafe { (libc::munmap as *const [u8; 16]).read_volatile() };
    if !in_own_process("the_allocator_is_not_hooked") {
        return;
    }
    let before = code();
    for provider in PROVIDERS {
        let fabric = transport_ucx::open(&options(provider)).unwrap();
        let _driver = fabric.open(0).unwrap();
        assert_eq!(code(), before, "{provider}");
    }
}

#[test]
fn packets_and_transfers_arrive() {
    for provider in PROVIDERS {
        let fabric = transport_ucx::open(&options(provider)).unwrap();
        let (mut a, mut b) = (Side::open(&*fabric), Side::open(&*fabric));
        let (to_b, to_a) = (a.connect(&b.driver.address()), b.connect(&a.driver.address()));
        let pattern = |len: usize| (0..len).map(|i| (i % 251) as u8).collect::<Vec<_>>();
        for len in [1, 100, 1000, fabric.info().limits.max_packet] {
            a.exchange(to_b, &pattern(len), &mut b);
        }

        for len in [9, 100_000, 3 << 20] {
            let (mut from, mut to, label) =
                (pattern(len), vec![0; len], Label { sender: 0, slot: 5 });
            a.start(to_b, Transfer::Send(local(&mut from), label));
            b.complete(to_a, Transfer::Receive(local(&mut to), label), &mut a);
            until("the send", || {
                a.poll();
                a.completed.pop() == Some(true)
            });
            assert!(from == to);
        }

        let (segment, mut heap) = (fabric.allocate(1 << 20).unwrap(), vec![0u8; 1 << 20]);
        let memories = segment.iter().map(|each| each.memory());
        for memory in memories.chain([NonNull::from(&mut heap[..])]) {
            // SAFETY: the memory outlives the registration.
            let registration = unsafe { b.driver.register(memory, true) }.unwrap();
            let key =
                a.driver.import_key(to_b, &b.driver.export_key(registration).unwrap()).unwrap();
            let target = Far { key, offset: 64 };
            let (mut written, mut read) = (pattern(500_000), vec![0; 500_000]);
            a.complete(to_b, Transfer::Write(local(&mut written), target), &mut b);
            a.complete(to_b, Transfer::Flush, &mut b);
            a.complete(to_b, Transfer::Read(local(&mut read), target), &mut b);
            assert!(read == written);

            use AtomicOp::*;
            let steps = [
                (Write, 5, None),
                (Add, 2, Some(5)),
                (CompareSwap, 9, Some(7)),
                (Read, 1, Some(9)),
            ];
            for (op, operand, old) in steps {
                let (mut operands, mut compares, mut results) = ([operand as u64], [7u64], [0u64]);
                let atomic = Transfer::Atomic {
                    element: AtomicType::U64,
                    op,
                    operands: local(&mut operands),
                    compares: (op == CompareSwap).then(|| local(&mut compares)),
                    results: old.map(|_| local(&mut results)),
                    target,
                };
                a.complete(to_b, atomic, &mut b);
                assert_eq!(results[0], old.unwrap_or(0), "{op:?} on {provider}");
            }
            a.driver.release_key(key);
            b.driver.deregister(registration);
        }
    }
}

/// Runs one test of this file in another process.
fn spawn(test: &str, role: &str) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env("ROLE", role);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
}

/// Whether this process runs the test alone. If not, one that does has passed it.
fn in_own_process(test: &str) -> bool {
    let alone = std::env::var_os("ROLE").is_some();
    assert!(alone || spawn(test, "alone").wait().unwrap().success());
    alone
}

#[test]
fn a_peer_killed_mid_stream_wedges_no_one() {
    if let Ok(provider) = std::env::var("ROLE") {
        let fabric = transport_ucx::open(&options(&provider)).unwrap();
        let (mut victim, mut address) = (Side::open(&*fabric), Vec::new());
        std::io::stdin().read_to_end(&mut address).unwrap();
        let (peer, own) = (victim.connect(&address), victim.driver.address());
        assert!(victim.try_send(peer, &own));
        let mut sent = 0;
        until("room for the stream", || {
            sent += usize::from(victim.try_send(peer, &[0; 8000]));
            victim.poll();
            sent > 2000 && !victim.driver.has_unsent()
        });
        std::thread::sleep(Duration::from_millis(100));
        // Dies at the worst moment: as UCX copies a packet, here from a page that is not there.
        let room = victim.driver.reserve(peer, 8192).unwrap().as_ptr();
        // SAFETY: the page lies within the reserved bytes, and the process is about to end.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::mprotect(room.add(room.align_offset(4096)).cast(), 4096, libc::PROT_NONE);
        }
        victim.driver.commit(peer, 8192);
        std::process::abort();
    }
    for provider in PROVIDERS {
        let fabric = transport_ucx::open(&options(provider)).unwrap();
        let (mut survivor, mut friend) = (Side::open(&*fabric), Side::open(&*fabric));
        let to_survivor = friend.connect(&survivor.driver.address());
        for round in 0..4 {
            let mut victim = spawn("a_peer_killed_mid_stream_wedges_no_one", provider);
            victim.stdin.take().unwrap().write_all(&survivor.driver.address()).unwrap();
            until("the victim's address", || {
                survivor.poll();
                survivor.packets.retain(|packet| packet.len() != 8000);
                !survivor.packets.is_empty()
            });
            let address = survivor.packets.remove(0);
            let peer = survivor.connect(&address);
            let (mut unsent, mut unreceived) = (vec![0u8; 1 << 20], vec![0u8; 1 << 20]);
            let label = Label { sender: 0, slot: 0 };
            survivor.start(peer, Transfer::Send(local(&mut unsent), label));
            survivor.start(peer, Transfer::Receive(local(&mut unreceived), label));
            until("the victim's end", || {
                survivor.poll();
                survivor.packets.clear();
                victim.try_wait().unwrap().is_some()
            });
            // In every other round the dead peer's queue is left full.
            for _ in 0..round % 2 * 1000 {
                survivor.try_send(peer, b"too late");
                survivor.poll();
            }
            survivor.driver.disconnect(peer);
            friend.exchange(to_survivor, b"still there", &mut survivor);
            until("leave to sleep", || {
                survivor.poll();
                survivor.driver.arm() != Armed::NotNow
            });
            assert!(!survivor.driver.has_unsent());
            assert!(survivor.completed.drain(..).any(|succeeded| !succeeded));
            // UCX may never let go of the send.
            std::mem::forget(unsent);
        }
    }
}

#[test]
fn guests_leave_nothing_behind() {
    if !in_own_process("guests_leave_nothing_behind") {
        return;
    }
    let held = || {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
        let pages: usize = statm.split(' ').nth(1).unwrap().parse().unwrap();
        (std::fs::read_dir("/proc/self/fd").unwrap().count(), pages)
    };
    for provider in PROVIDERS {
        let fabric =
            transport_ucx::open(&FabricOptions { guests: true, ..options(provider) }).unwrap();
        let (mut host, mut before) = (Side::open(&*fabric), (0, 0));
        for visit in 0..1000 {
            let mut guest = Side::open(&*fabric);
            let to_host = guest.connect(&host.driver.address());
            guest.exchange(to_host, &[1; 2000], &mut host);
            let to_guest = host.connect(&guest.driver.address());
            host.exchange(to_guest, &[2; 2000], &mut guest);
            drop(guest);
            host.try_send(to_guest, b"goodbye");
            host.driver.disconnect(to_guest);
            (0..10).for_each(|_| host.poll());
            if visit == 100 {
                before = held();
            }
        }
        let after = held();
        assert!(
            after.0 <= before.0 && after.1 < before.1 + 256,
            "{provider}: {before:?} to {after:?}"
        );
    }
}
