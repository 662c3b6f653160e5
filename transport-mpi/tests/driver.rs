//! The driver under MPI's own launcher. Each test starts two copies of itself as the ranks.
#![cfg(feature = "mpi")]

use std::ptr::NonNull;
use std::time::{Duration, Instant};
use std::{env, thread};

use transport_core::driver::{
    Driver, Event, Fabric, FabricOptions, Far, Label, Local, Peer, Posted, RemoteKey, Transfer,
};
use transport_core::roster::Placement;
use transport_core::{AtomicOp, AtomicType, ErrorKind};
use transport_mpi::MpiCommunicator;
use transport_mpi::mpi::{self, traits::*};

const AS_RANK: &str = "TRANSPORT_MPI_TEST_RANK";

/// Runs the calling test on two ranks.
fn on_two_ranks(body: fn()) {
    if env::var_os(AS_RANK).is_some() {
        return body();
    }
    let output = transport_mpi::launcher(2)
        .unwrap()
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env(AS_RANK, "1")
        .env("MPIEXEC_TIMEOUT", "120")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.matches("1 passed").count() == 2, "{text}");
    assert!(!text.contains("WARN"), "{text}");
}

fn options(ranks: &MpiCommunicator, provider: Option<&str>) -> FabricOptions {
    let hosts = vec![0; ranks.size() as usize];
    FabricOptions {
        placement: Placement { rank: ranks.rank(), hosts, crowded: true, job_id: 7 },
        provider: provider.map(String::from),
        interface: "lo".into(),
        other_hosts: false,
        guests: false,
        scalable: None,
    }
}

/// A driver that is connected to the other rank's.
struct Side {
    driver: Box<dyn Driver>,
    fabric: Box<dyn Fabric>,
    peer: Peer,
    packets: Vec<Vec<u8>>,
    completed: Vec<u64>,
}

impl Side {
    fn open(ranks: &MpiCommunicator, provider: Option<&str>) -> Side {
        let fabric = ranks.open(&options(ranks, provider)).unwrap();
        // The ranks use different context numbers, as they may.
        let mut driver = fabric.open(3 * ranks.rank() as u16).unwrap();
        let addresses = ranks.all_gather(&driver.address()).unwrap();
        let (peer, _) = driver.connect(&addresses[1 - ranks.rank() as usize]).unwrap();
        Side { driver, fabric, peer, packets: Vec::new(), completed: Vec::new() }
    }

    fn until<T>(&mut self, mut ready: impl FnMut(&mut Side) -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            if let Some(value) = ready(self) {
                return value;
            }
            assert!(Instant::now() < deadline, "no progress");
            self.driver.poll();
            while let Some(event) = self.driver.next_event() {
                match event {
                    // SAFETY: the packet is valid until the next call.
                    Event::Packet(bytes) => self.packets.push(unsafe { bytes.as_ref() }.to_vec()),
                    Event::Completed(token, result) => {
                        self.completed.push(result.map(|()| token).unwrap())
                    }
                    Event::PeerFailed(_, error) => panic!("{error}"),
                }
            }
            thread::yield_now();
        }
    }

    fn send(&mut self, bytes: &[u8]) {
        let room = self.until(|side| side.driver.reserve(side.peer, bytes.len()));
        // SAFETY: that many bytes were reserved.
        unsafe { room.as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
        self.driver.commit(self.peer, bytes.len());
    }

    fn exchange(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.send(bytes);
        self.until(|side| (!side.packets.is_empty()).then(|| side.packets.remove(0)))
    }

    /// Registers memory that outlives the driver, and gives the key to the peer's.
    fn swap_keys(&mut self, memory: NonNull<[u8]>) -> RemoteKey {
        // SAFETY: the tests keep the memory.
        let registration = unsafe { self.driver.register(memory, true) }.unwrap();
        let key = self.driver.export_key(registration).unwrap();
        let key = self.exchange(&key);
        self.driver.import_key(self.peer, &key).unwrap()
    }

    fn run(&mut self, transfer: Transfer) {
        let posted = self.until(|side| {
            // SAFETY: the tests' memory outlives this call, which waits for the end.
            let posted = unsafe { side.driver.start(side.peer, &transfer, 9) }.unwrap();
            (posted != Posted::Retry).then_some(posted)
        });
        if posted == Posted::Pending {
            assert_eq!(self.until(|side| side.completed.pop()), 9);
        }
    }
}

fn local<T>(memory: &mut [T]) -> Local {
    Local { len: size_of_val(memory), start: NonNull::from(memory).cast(), registration: None }
}

#[test]
fn packets_and_bulk_arrive() {
    on_two_ranks(|| {
        let ranks = MpiCommunicator::world(None).unwrap();
        let mut side = Side::open(&ranks, None);
        let mut sent: Vec<_> = (1..=400).map(|n| vec![n as u8; n * 10]).collect();
        sent.iter().for_each(|packet| side.send(packet));
        side.until(|side| (side.packets.len() == 400 && !side.driver.has_unsent()).then_some(()));
        side.packets.sort();
        sent.sort();
        assert!(side.packets == sent);

        let expected: Vec<u32> = (0..1 << 20).collect();
        let label = Label { sender: 0, slot: 63 };
        if ranks.rank() == 0 {
            side.run(Transfer::Send(local(&mut expected.clone()), label));
        } else {
            let mut received = vec![0; expected.len()];
            side.run(Transfer::Receive(local(&mut received), label));
            assert!(received == expected);
        }
    });
}

#[test]
fn a_job_gets_no_packets_of_an_earlier_one() {
    on_two_ranks(|| {
        let ranks = MpiCommunicator::world(None).unwrap();
        for job in 0..20 {
            let mut side = Side::open(&ranks, None);
            assert_eq!(side.exchange(&[job]), [job]);
            (0..20).for_each(|_| side.send(&[job]));
        }
    });
}

#[test]
fn windows_carry_writes_reads_and_sums() {
    on_two_ranks(|| {
        let ranks = MpiCommunicator::world(None).unwrap();
        let mut side = Side::open(&ranks, Some("rma"));
        let region = NonNull::from(vec![0u8; 1 << 20].leak());
        // SAFETY: the memory is leaked. The second registration overlaps this one.
        let first = unsafe { side.driver.register(region, true) }.unwrap();
        let key = side.swap_keys(region);
        side.driver.deregister(first);
        let target = Far { key, offset: 64 };

        let (mut written, mut read) = (vec![5u64; 50_000], vec![0u64; 50_000]);
        side.run(Transfer::Write(local(&mut written), target));
        side.run(Transfer::Flush);
        let (mut operands, mut old) = ([2u64], [0u64]);
        side.run(Transfer::Atomic {
            element: AtomicType::U64,
            op: AtomicOp::Add,
            operands: local(&mut operands),
            compares: None,
            results: Some(local(&mut old)),
            target,
        });
        side.run(Transfer::Flush);
        side.run(Transfer::Read(local(&mut read), target));
        written[0] = 7;
        assert!(old == [5] && read == written);
        side.exchange(b"done");
    });
}

#[test]
fn memory_of_the_shared_window_is_reached_and_outlives_mpi() {
    on_two_ranks(|| {
        let universe = mpi::initialize().unwrap();
        let ranks = MpiCommunicator::duplicate(&universe.world()).unwrap();
        let mut side = Side::open(&ranks, Some("rma"));
        assert!(side.fabric.allocate(1 << 40).unwrap().is_none());
        let [_first, segment] = [(); 2].map(|()| side.fabric.allocate(1 << 16).unwrap().unwrap());
        let (key, mut word) = (side.swap_keys(segment.memory()), [u64::from(ranks.rank()) + 1]);
        side.run(Transfer::Write(local(&mut word), Far { key, offset: 8 }));
        side.run(Transfer::Flush);
        side.exchange(b"written");
        drop((side, universe));
        // SAFETY: the segment lives, and no one writes it any more.
        let written = unsafe { segment.memory().cast::<u64>().add(1).read() };
        assert_eq!(written, 2 - u64::from(ranks.rank()));
    });
}

#[test]
fn an_application_keeps_its_traffic_and_its_mpi() {
    on_two_ranks(|| {
        let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
        let world = universe.world();
        let other = world.process_at_rank(1 - world.rank());
        // These tags are those of the contexts, and the messages wait while ours flow.
        other.send_with_tag(&1u8, 0);
        other.send_with_tag(&2u8, 3);
        let mut side = Side::open(&MpiCommunicator::duplicate(&world).unwrap(), None);
        assert_eq!(side.exchange(b"ours"), b"ours");
        (0..20).for_each(|_| side.send(b"left behind"));
        drop(side);

        assert!(!mpi::environment::is_finalized());
        for expected in [1, 2] {
            assert_eq!(world.any_process().receive_vec::<u8>().0, [expected]);
        }
        world.barrier();
        assert!(world.any_process().immediate_probe().is_none());
    });
}

#[test]
fn misuse_of_mpi_is_an_error() {
    fn failure(side: &mut Side) -> String {
        side.driver.poll();
        match side.driver.next_event() {
            Some(Event::PeerFailed(_, error)) => error.to_string(),
            other => panic!("{other:?}"),
        }
    }
    on_two_ranks(|| {
        let universe = mpi::initialize().unwrap();
        let ranks = MpiCommunicator::duplicate(&universe.world()).unwrap();
        let unknown = ranks.open(&options(&ranks, Some("verbs"))).err().unwrap();
        assert!(unknown.to_string().contains("choose messages or rma"), "{unknown}");

        let (mut moved, mut late) = (Side::open(&ranks, None), Side::open(&ranks, None));
        let refusal = thread::scope(|scope| scope.spawn(|| failure(&mut moved)).join().unwrap());
        assert!(refusal.contains("MPI_THREAD_MULTIPLE"), "{refusal}");
        drop(moved);

        drop(universe);
        assert!(failure(&mut late).contains("finalised"));
        assert_eq!(MpiCommunicator::world(None).unwrap_err().kind(), ErrorKind::Unavailable);
    });
}

#[test]
fn discovery_does_not_start_mpi() {
    let found = transport_mpi::discover().unwrap();
    assert_eq!(found.iter().map(|info| info.limits.rma).collect::<Vec<_>>(), [false, true]);
    assert!(found[0].library.contains("MPI") && !mpi::environment::is_initialized());
}
