//! Jobs on two hosts of two ranks each, which `two-hosts.sh` makes of namespaces.

use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use transport::collective::{ReduceOp, Team};
use transport::launch::Bootstrap;
use transport::*;

use crate::{PATIENCE, can_make_namespaces, run};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/start/two-hosts.sh");
const DATA: Dispatch = Dispatch::new(1);
const LARGE: usize = (1 << 20) + 3;
/// More than all but the payloads add to a link's count.
const CHATTER: usize = LARGE / 4;
/// With a failure timeout of 2 s, a fault must show before the default of 10 s would show it.
const NOTICED_WITHIN: Duration = Duration::from_secs(9);

#[derive(Clone, Copy, Debug)]
enum Launcher {
    OpenMpi,
    Mpich,
}

const NETWORKS: [(&str, Launcher); 4] = [
    ("ofi", Launcher::OpenMpi),
    ("ucx", Launcher::Mpich),
    ("auto", Launcher::Mpich),
    ("auto:ucx", Launcher::OpenMpi),
];

/// [`NETWORKS`], and `mpi` if it is built in.
fn every_backend() -> Vec<(&'static str, Launcher)> {
    #[cfg(feature = "mpi")]
    let mpi = Some(match transport_mpi::discover().unwrap()[0].library.contains("Open MPI") {
        true => ("mpi", Launcher::OpenMpi),
        false => ("mpi", Launcher::Mpich),
    });
    #[cfg(not(feature = "mpi"))]
    let mpi = None;
    NETWORKS.into_iter().chain(mpi).collect()
}

/// Runs the calling test on each back end, with `rank` as each of its four ranks. `judge` gets
/// whether a job succeeded and its output, and says whether that is right.
fn across_hosts(
    backends: &[(&str, Launcher)],
    interface: &str,
    rank: fn() -> Result<()>,
    judge: fn(bool, &str) -> bool,
) {
    if env::var_os("SECOND_HOST").is_some() {
        return rank().unwrap();
    }
    let (test, program) = (thread::current(), env::current_exe().unwrap());
    let test = test.name().unwrap();
    if !can_make_namespaces(test) {
        return;
    }
    let job = |&(backend, launcher): &(&str, Launcher)| {
        let (options, rsh) = match launcher {
            Launcher::OpenMpi => (
                "mpirun.openmpi --allow-run-as-root --bind-to none --mca oob_tcp_if_include admin",
                ["--mca", "plm_rsh_agent", SCRIPT],
            ),
            Launcher::Mpich => {
                ("mpiexec.mpich -iface admin -launcher", ["rsh", "-launcher-exec", SCRIPT])
            }
        };
        let words = [SCRIPT].into_iter().chain(options.split(' ')).chain(rsh);
        let words = words.chain("-host 10.77.0.1:2,10.77.0.2:2 -n 4".split(' '));
        let words = words.chain([program.to_str().unwrap(), "--exact", test, "--nocapture"]);
        let settings = [("TRANSPORT_BACKEND", backend), ("TRANSPORT_INTERFACE", interface)];
        let (succeeded, output) = run(words, &settings);
        assert!(judge(succeeded, &output), "{backend} under {launcher:?}:\n{output}");
    };
    // They mostly wait.
    thread::scope(|scope| backends.iter().for_each(|backend| _ = scope.spawn(|| job(backend))));
}

fn all_passed(succeeded: bool, output: &str) -> bool {
    succeeded && output.matches("1 passed").count() == 4
}

fn pattern(rank: u32, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8 ^ rank as u8).collect()
}

/// What this host has sent through an interface.
fn bytes_sent(interface: &str) -> usize {
    let count = fs::read_to_string(format!("/sys/class/net/{interface}/statistics/tx_bytes"));
    count.unwrap().trim().parse().unwrap()
}

/// A rank with a region that starts with a counter, and a queue of the payloads sent to it.
struct Member {
    context: Context,
    world: Team,
    _region: Region,
    handles: Vec<RegionHandle>,
    arrivals: Receiver<(u32, Arrival)>,
}

enum Arrival {
    Inline(Vec<u8>),
    Deferred(Token),
}

impl Member {
    fn join(options: Options) -> Result<Self> {
        let mut context = options.init()?;
        context.set_timeout(Some(PATIENCE));
        assert_eq!(context.job().placement().hosts, [0, 0, 1, 1]);
        let (sender, arrivals) = mpsc::channel();
        context.on_message(DATA, move |_, message| {
            let arrival = match message.body {
                Body::Inline(bytes) => Arrival::Inline(bytes.into()),
                Body::Deferred(token) => Arrival::Deferred(token),
            };
            sender.send((message.origin.rank(), arrival)).unwrap();
        })?;
        let memory = context.job().allocate(8 + 4 * LARGE)?;
        let region = context.job().expose(memory, Access::READ_WRITE)?;
        let (world, mut all) = (Team::world(&mut context)?, [0; 4 * RegionHandle::BYTES]);
        world.allgather(&mut context, Some(&region.handle().to_bytes()), &mut all)?;
        let handles = all.chunks(RegionHandle::BYTES).map(RegionHandle::from_bytes);
        Ok(Member {
            context,
            world,
            _region: region,
            handles: handles.collect::<Result<_>>()?,
            arrivals,
        })
    }

    fn neighbour(&self) -> u32 {
        self.context.rank() ^ 1
    }

    fn opposite(&self) -> u32 {
        self.context.rank() ^ 2
    }

    /// Swaps messages of each protocol's size with `peer`, which does the same.
    fn swap_messages(&mut self, peer: u32) -> Result<()> {
        let Member { context, arrivals, .. } = self;
        for len in [8, 3000, 40_000, LARGE] {
            let (payload, sent) = (pattern(context.rank(), len).into(), context.ticket());
            context.wait_ready(peer.into(), Traffic::Messages(DATA))?;
            let start = context.send(peer.into(), DATA, &[], payload, Level::Remote, sent.into());
            context.forward(start, sent.into());
            let (origin, arrival) = context.wait_for(|_| arrivals.try_recv().ok())?;
            let received = match arrival {
                Arrival::Inline(bytes) => bytes,
                Arrival::Deferred(token) => {
                    let sink = vec![0; len].into();
                    let done =
                        context.block_on(|t, notify| t.accept(token.into(), sink, notify))?;
                    done.buffer.unwrap().into_vec()
                }
            };
            assert!(origin == peer && received == pattern(peer, len), "{len} bytes from {peer}");
            context.wait_ticket(sent)?;
        }
        Ok(())
    }

    /// Writes and reads back this rank's part of the peer's region, and adds to its counter.
    fn access(&mut self, peer: u32) -> Result<u64> {
        let (rank, region) = (self.context.rank(), self.handles[peer as usize]);
        let part = region.at(peer, 8 + rank as usize * LARGE);
        for len in [8, LARGE] {
            let (written, mut read) = (pattern(rank + len as u32, len), vec![0; len]);
            self.context.put(part, &written)?;
            self.context.get(part, &mut read)?;
            assert!(read == written, "{len} bytes at {peer}");
        }
        self.context.fetch_add(region.at(peer, 0), 1)
    }

    /// Has all pairs talk, and gives what this host sent meanwhile through each interface.
    fn talk(&mut self, peer: u32, earlier_adds: u64) -> Result<[usize; 3]> {
        let interfaces = ["lo", "admin", "fast"];
        let before = interfaces.map(bytes_sent);
        self.world.barrier(&mut self.context)?;
        self.swap_messages(peer)?;
        assert_eq!(self.access(peer)?, earlier_adds);
        self.world.barrier(&mut self.context)?;
        let sent = std::array::from_fn(|index| bytes_sent(interfaces[index]) - before[index]);
        self.world.barrier(&mut self.context).map(|()| sent)
    }
}

#[test]
fn traffic_takes_the_chosen_network_and_only_between_hosts() {
    fn rank() -> Result<()> {
        let mut member = Member::join(Options::new())?;
        let [lo, admin, fast] = member.talk(member.neighbour(), 0)?;
        assert!(admin + fast < CHATTER, "local traffic sent {admin} and {fast} bytes out");
        assert!(lo < CHATTER || member.context.job().info().backend != "auto", "{lo} bytes");
        let [_, admin, fast] = member.talk(member.opposite(), 1)?;
        // Each of the host's two ranks has sent a message, a put and the answer to a get.
        assert!(fast > 6 * LARGE && admin < CHATTER, "{fast} bytes on fast, {admin} on admin");

        // Both paths at once, to one word.
        let Member { mut context, world, handles, _region, .. } = member;
        for _ in 0..100 {
            context.fetch_add(handles[0].at(0, 0), 1u64)?;
        }
        for len in [1, 100_000] {
            let mut sums: Vec<_> = (0..len).map(|at| at + u64::from(context.rank())).collect();
            world.allreduce(&mut context, None, &mut sums, ReduceOp::Sum)?;
            assert!(sums.into_iter().eq((0..len).map(|at| 4 * at + 6)));
        }
        assert_eq!(context.fetch_add(handles[0].at(0, 0), 0u64)?, 402);
        world.barrier(&mut context)?;
        context.close()
    }
    across_hosts(&every_backend(), "fast", rank, all_passed);
}

fn impatient() -> Options {
    Options::new().failure_timeout(Duration::from_secs(2))
}

#[test]
fn an_interface_that_leads_nowhere_is_named() {
    fn rank() -> Result<()> {
        let began = Instant::now();
        let error = impatient().init().expect_err("the job started");
        // Starting a library takes its own time on a loaded machine.
        assert!(began.elapsed() < PATIENCE / 4, "{error}");
        Err(error)
    }
    across_hosts(&every_backend(), "astray", rank, |succeeded, output| {
        !succeeded && output.contains("through interface astray") && !output.contains("assertion")
    });
}

/// Once all ranks are here, makes this host drop whatever comes by `fast`, without a word.
fn cut_link() -> Instant {
    Bootstrap::from_launcher().unwrap().all_gather(&[]).unwrap();
    let rule =
        "table inet cut { chain input { type filter hook input priority 0; iif fast drop; }; }";
    assert!(Command::new("nft").arg(rule).status().expect("install nftables").success());
    Instant::now()
}

#[test]
fn a_cut_link_fails_the_other_host_and_spares_this_one() {
    fn rank() -> Result<()> {
        let mut member = Member::join(impatient())?;
        let (far, near) = (member.opposite(), member.neighbour());
        member.talk(far, 0)?;
        // The peer has no handler for this, so it is pending for good.
        let (unread, payload) = (member.context.ticket(), vec![0; LARGE].into());
        member.context.send(
            far.into(),
            Dispatch::new(2),
            &[],
            payload,
            Level::Remote,
            unread.into(),
        )?;

        let cutter = thread::spawn(cut_link);
        let under_way = std::iter::repeat_with(|| member.access(far)).find_map(Result::err);
        let (noticed, cut) = (Instant::now(), cutter.join().unwrap());
        assert!(noticed - cut < NOTICED_WITHIN, "noticed after {:?}", noticed - cut);
        let pending = member.context.wait_ticket(unread).unwrap_err().error;
        for error in [under_way.unwrap(), pending, member.access(far).unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::PeerFailed { rank: far }, "{error}");
            assert!(error.to_string().contains(&format!("rank {far}")), "{error}");
        }

        member.access(near)?;
        member.swap_messages(near)?;
        // The diagonal peer may turn out to be lost only now.
        match member.context.close() {
            Err(error) if matches!(error.kind(), ErrorKind::PeerFailed { rank } if rank != near) => {
                Ok(())
            }
            closed => closed,
        }
    }
    across_hosts(&NETWORKS, "fast", rank, all_passed);
}
