//! One context's random program, and its model.
//!
//! Each actor has a stripe of its own at every context, so it knows what that must hold.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fastrand::Rng;
use transport_core::*;

const DATA: Dispatch = Dispatch::new(1);
/// Its handler is set late, so that its first messages are kept.
const LATE: Dispatch = Dispatch::new(2);
/// Carries the handle of a short-lived region.
const FETCH: Dispatch = Dispatch::new(3);
const FETCHED: Dispatch = Dispatch::new(4);

const STRIPE: usize = 300_000;
const SIGNALS: usize = 8;
const SIGNALLED_BYTES: usize = 5000;

fn pattern(salt: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed(salt).fill(&mut bytes);
    bytes
}

fn buffer(job: &Job, random: &mut Rng, bytes: &[u8]) -> Buffer {
    let mut buffer =
        if random.bool() { job.scratch(bytes.len()).unwrap() } else { vec![0; bytes.len()].into() };
    buffer.copy_from_slice(bytes);
    buffer
}

/// A rank's regions.
pub struct Arena {
    stripes: Region,
    counter: Region,
    /// For each actor: how many blocks it has written, and the blocks.
    signals: Region,
    blocks: Region,
}

impl Arena {
    pub fn new(job: &Job, actors: usize, random: &mut Rng) -> Self {
        let plain = RegionOptions::from(Access::READ_WRITE);
        let mut expose = |len, declare: bool| {
            let options = if declare && random.bool() {
                plain.declare_atomics(AtomicType::U64, &[AtomicOp::Add])
            } else {
                plain
            };
            job.expose(buffer(job, random, &vec![0; len]), options).unwrap()
        };
        Arena {
            stripes: expose(2 * actors * STRIPE, false),
            counter: expose(8, true),
            signals: expose(actors * 8, true),
            blocks: expose(actors * SIGNALS * SIGNALLED_BYTES, false),
        }
    }

    /// The latest block of which a signal tells must be there.
    pub fn check_signals(&self, strict: bool) {
        let counts: Vec<u64> = bytemuck::pod_collect_to_vec(&self.signals.to_vec().unwrap());
        for (actor, &count) in counts.iter().enumerate().filter(|&(_, &count)| strict && count > 0)
        {
            let mut last = [0];
            let block = actor * SIGNALS + count as usize - 1;
            self.blocks.read((block + 1) * SIGNALLED_BYTES - 1, &mut last).unwrap();
            assert_eq!(last, [0xAB], "a signal overtook its data");
        }
    }
}

/// What must hold when an operation completes.
enum Expect {
    Nothing,
    Bytes(Vec<u8>),
    /// These bytes, in every second one of the buffer.
    Spread(Vec<u8>),
    Flushed,
    Read(Vec<u8>),
    Counted,
    Signalled,
    Fetched(Vec<u8>, u64),
}

#[derive(Default)]
struct Dealings {
    sent: [u64; 2],
    received: [u64; 2],
    stripe: Vec<u8>,
    /// What has been written since the last fence.
    unfenced: Vec<Range<usize>>,
    dirty: bool,
    flushing: bool,
    reads: usize,
    signals: usize,
    signalling: bool,
    counts: Vec<u64>,
}

pub struct Actor {
    key: Key<Actor>,
    index: usize,
    random: Rng,
    handles: Vec<[RegionHandle; 4]>,
    peers: BTreeMap<Endpoint, Dealings>,
    victim: Option<u32>,
    /// Whether what arrives can be trusted to be what was sent.
    strict: bool,
    actions: usize,
    numbers: u64,
    pending: BTreeMap<u64, (Endpoint, Expect)>,
    tokens: Vec<(Endpoint, Token, Vec<u8>)>,
    held: Vec<Held>,
    lent: BTreeMap<u64, (Endpoint, Region)>,
}

impl Actor {
    pub fn new(
        key: Key<Self>,
        own: Endpoint,
        all: &[Endpoint],
        arenas: &[Arena],
        victim: Option<u32>,
        strict: bool,
        seed: u64,
    ) -> Self {
        let handles = arenas
            .iter()
            .map(|a| [&a.stripes, &a.counter, &a.signals, &a.blocks].map(Region::handle))
            .collect();
        let peers = all
            .iter()
            .map(|&peer| (peer, Dealings { stripe: vec![0; STRIPE], ..Default::default() }))
            .collect();
        let (index, random) =
            (all.iter().position(|&peer| peer == own).unwrap(), Rng::with_seed(seed));
        let (pending, tokens, held, lent) = Default::default();
        Actor {
            key,
            index,
            random,
            handles,
            peers,
            victim,
            strict,
            actions: 0,
            numbers: 0,
            pending,
            tokens,
            held,
            lent,
        }
    }

    fn len(&mut self) -> usize {
        let most = [0, 16, 900, 3000, 20_000, 20_000, 140_000][self.random.usize(..7)];
        self.random.usize(most / 2..=most)
    }

    fn tolerate(&self, peer: Endpoint, error: &Error) {
        let expected = self.victim == Some(peer.rank())
            && error.kind() == ErrorKind::PeerFailed { rank: peer.rank() };
        assert!(expected || !self.strict, "{error}");
    }

    /// Starts an operation, and says whether it was taken.
    fn start(
        &mut self,
        ops: &mut dyn Ops,
        peer: Endpoint,
        expect: Expect,
        start: impl FnOnce(&mut dyn Ops, Notify) -> Start,
    ) -> bool {
        self.numbers += 1;
        let notify = self.key.notify(self.numbers);
        let start = start(ops, notify);
        let taken = !matches!(&start, Err(failed) if failed.error.is_busy());
        if taken {
            self.pending.insert(self.numbers, (peer, expect));
            ops.forward(start, notify);
        }
        taken
    }

    pub fn act(&mut self, ops: &mut dyn Ops, limit: usize) {
        for (dispatch, when) in [(DATA, 0), (FETCH, 0), (FETCHED, 0), (LATE, limit / 2)] {
            if self.actions == when {
                ops.set_dispatch(dispatch, Some(self.key.id())).unwrap();
            }
        }
        if let Some((origin, token, expected)) =
            self.random.bool().then(|| self.tokens.pop()).flatten()
        {
            self.take(ops, origin, token.into(), expected);
        }
        if let Some(held) = self.held.pop().filter(|_| self.random.bool()) {
            ops.release(held);
        }
        if self.actions > limit {
            return;
        }
        self.actions += 1;
        let peers: Vec<_> = self.peers.keys().copied().collect();
        if self.actions > limit {
            self.start(
                ops,
                Endpoint::new(self.victim.unwrap_or(0), 0),
                Expect::Nothing,
                |ops, notify| ops.flush_all(notify),
            );
            return;
        }
        let peer = peers[self.random.usize(..peers.len())];
        // A batch also keeps a first send from waiting for the side channel in real time.
        ops.begin_batch();
        match self.random.u8(..10) {
            0..4 => self.send(ops, peer),
            4..7 => self.access(ops, peer),
            7 => {
                let counter = self.handles[peer.rank() as usize][1].at(peer, 0);
                self.start(ops, peer, Expect::Counted, |ops, n| {
                    ops.atomic(counter, Atomic::new(AtomicOp::Add, 1u64).fetching(), n)
                });
            }
            8 => self.signal(ops, peer),
            _ => self.lend(ops, peer),
        }
        ops.end_batch();
    }

    fn level(&mut self) -> Level {
        if self.random.bool() { Level::Local } else { Level::Remote }
    }

    fn send(&mut self, ops: &mut dyn Ops, peer: Endpoint) {
        let (lane, len, level) = (self.random.usize(..2), self.len(), self.level());
        let (dispatch, salt) = ([DATA, LATE][lane], self.random.u64(..));
        let (header, bytes) =
            ([self.peers[&peer].sent[lane], salt, len as u64], pattern(salt, len));
        let header = bytemuck::bytes_of(&header);
        let source = match self.random.u8(..4) {
            0 => {
                let spread: Vec<_> = bytes.iter().flat_map(|&byte| [byte, 0]).collect();
                Source::from(buffer(ops.job(), &mut self.random, &spread)).typed(
                    0,
                    &Layout::vector(1, 2).unwrap(),
                    len,
                )
            }
            1 => buffer(ops.job(), &mut self.random, &bytes).freeze().into(),
            _ => buffer(ops.job(), &mut self.random, &bytes).into(),
        };
        let immediate = header.len() + len <= MAX_IMMEDIATE && self.random.bool();
        let taken = self.start(ops, peer, Expect::Nothing, |ops, notify| {
            if immediate {
                ops.send_immediate(peer, dispatch, header, &bytes)?;
                return Ok(Started::Done(Done::default()));
            }
            ops.send(peer, dispatch, header, source, level, notify)
        });
        self.peers.get_mut(&peer).unwrap().sent[lane] += u64::from(taken);
    }

    fn take(&mut self, ops: &mut dyn Ops, origin: Endpoint, body: Body<'_>, bytes: Vec<u8>) {
        let len = bytes.len();
        let mut sink =
            |len, fill| Sink::from(buffer(ops.job(), &mut self.random.fork(), &vec![fill; len]));
        let (sink, expect) = match self.numbers % 4 {
            0 => (
                sink(2 * len, 0).typed(0, &Layout::vector(1, 2).unwrap(), len),
                Expect::Spread(bytes),
            ),
            1 => {
                let xor = Combine::new(3, |into, from| {
                    into.iter_mut().zip(from).for_each(|(a, b)| *a ^= b)
                });
                (
                    sink(len, 0xFF).combining(xor.unwrap()),
                    Expect::Bytes(bytes.iter().map(|byte| !byte).collect()),
                )
            }
            _ => (sink(len, 0), Expect::Bytes(bytes)),
        };
        self.start(ops, origin, expect, |ops, notify| ops.accept(body, sink, notify));
    }

    /// Writes, flushes or reads the stripe, whichever the contract lets the model predict.
    fn access(&mut self, ops: &mut dyn Ops, peer: Endpoint) {
        let (len, level, salt) = (self.len(), self.level(), self.random.u64(..));
        let block = [0, 0, 0, 3, 64, 40_000][self.random.usize(..6)];
        let layout = (block > 0).then(|| Layout::vector(block, 2 * block as isize).unwrap());
        let offset = self.random.usize(..STRIPE - 2 * 140_000);
        let place = |i: usize| offset + i.checked_div(block).map_or(i, |blocks| i + blocks * block);
        let at = self.handles[peer.rank() as usize][0]
            .at(peer, (2 * self.index + usize::from(peer.context())) * STRIPE + offset);
        let dealings = self.peers.get_mut(&peer).unwrap();
        let write = self.random.bool() && dealings.reads == 0;
        if dealings.flushing {
        } else if write {
            let range = offset..place(len);
            if dealings
                .unfenced
                .iter()
                .any(|other| other.start < range.end && range.start < other.end)
            {
                dealings.unfenced.clear();
                let _ = ops.fence(peer);
            }
            dealings.unfenced.push(range);
            dealings.dirty = true;
            let bytes = pattern(salt, len);
            bytes.iter().enumerate().for_each(|(i, &byte)| dealings.stripe[place(i)] = byte);
            let source = buffer(ops.job(), &mut self.random, &bytes).into();
            assert!(self.start(ops, peer, Expect::Nothing, |ops, notify| match &layout {
                Some(layout) => ops.rput_typed(at, layout, 0, source, level, notify),
                None => ops.rput(at, source, level, notify),
            }));
        } else if dealings.dirty {
            dealings.flushing = true;
            self.start(ops, peer, Expect::Flushed, |ops, notify| ops.flush(peer, notify));
        } else {
            dealings.reads += 1;
            let expect = Expect::Read((0..len).map(|i| dealings.stripe[place(i)]).collect());
            let sink = buffer(ops.job(), &mut self.random, &vec![0; len]).into();
            assert!(self.start(ops, peer, expect, |ops, notify| match &layout {
                Some(layout) => ops.rget_typed(at, layout, 0, sink, notify),
                None => ops.rget(at, sink, notify),
            }));
        }
    }

    fn signal(&mut self, ops: &mut dyn Ops, peer: Endpoint) {
        let [.., signals, blocks] = self.handles[peer.rank() as usize];
        let dealings = self.peers.get_mut(&peer).unwrap();
        // The contexts of one rank share its arena, and two signals are not ordered.
        if peer.context() != 0
            || dealings.signals == SIGNALS
            || std::mem::replace(&mut dealings.signalling, true)
        {
            return;
        }
        dealings.signals += 1;
        let len = [8, SIGNALLED_BYTES][self.random.usize(..2)];
        let at = blocks.at(peer, (self.index * SIGNALS + dealings.signals) * SIGNALLED_BYTES - len);
        let (source, signal) = (
            buffer(ops.job(), &mut self.random, &vec![0xAB; len]),
            Signal::add(signals, 8 * self.index, 1),
        );
        self.start(ops, peer, Expect::Signalled, |ops, notify| {
            ops.put_signal(at, source.into(), signal, Level::Remote, notify)
        });
    }

    fn lend(&mut self, ops: &mut dyn Ops, peer: Endpoint) {
        let (salt, len) = (self.random.u64(..), self.len());
        let region = ops
            .job()
            .expose(buffer(ops.job(), &mut self.random, &pattern(salt, len)), Access::READ)
            .unwrap();
        if self.random.bool() {
            let _ = ops.offer(peer, &region);
        }
        if ops.send_immediate(peer, FETCH, &salt.to_ne_bytes(), &region.handle().to_bytes()).is_ok()
        {
            self.lent.insert(salt, (peer, region));
        }
    }

    fn on_data(&mut self, ops: &mut dyn Ops, message: Message<'_>) -> Option<()> {
        let Message { origin, dispatch, header, body, receipt } = message;
        let [number, salt, len]: [u64; 3] = bytemuck::try_pod_read_unaligned(header).ok()?;
        let received = &mut self.peers.get_mut(&origin)?.received[usize::from(dispatch == LATE)];
        if (number, len) != (*received, body.len() as u64) {
            return None;
        }
        *received += 1;
        let bytes = pattern(salt, body.len());
        match (body, self.random.u8(..5)) {
            (Body::Deferred(token), 0) => drop(token),
            (Body::Deferred(token), 1 | 2) => self.tokens.push((origin, token, bytes)),
            (body, choice) => {
                self.take(ops, origin, body, bytes);
                self.held.extend((choice == 0).then(|| ops.hold(receipt)));
            }
        }
        Some(())
    }

    fn on_message(&mut self, ops: &mut dyn Ops, message: Message<'_>) -> Option<()> {
        let salt = || message.header.try_into().ok().map(u64::from_ne_bytes);
        match message.dispatch {
            FETCHED => self.lent.remove(&salt()?).map(drop),
            FETCH => {
                let (handle, origin) =
                    (RegionHandle::from_bytes(message.body.inline()?).ok()?, message.origin);
                let expect = Expect::Fetched(pattern(salt()?, handle.region_len()), salt()?);
                let sink = vec![0; handle.region_len()].into();
                self.start(ops, origin, expect, |ops, notify| {
                    ops.rget(handle.at(origin, 0), sink, notify)
                })
                .then_some(())
            }
            _ => self.on_data(ops, message),
        }
    }
}

impl Handler for Actor {
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {
        let (origin, dispatch) = (message.origin, message.dispatch);
        let sound = self.on_message(ops, message).is_some();
        assert!(
            sound || !self.strict,
            "a message from {origin} to {dispatch:?} is out of order or wrong"
        );
    }

    fn completed(&mut self, ops: &mut dyn Ops, number: u64, outcome: Outcome) {
        let (peer, expect) = self.pending.remove(&number).expect("an operation completed twice");
        let (Ok(done), Some(dealings)) = (&outcome, self.peers.get_mut(&peer)) else {
            return outcome.err().into_iter().for_each(|failed| self.tolerate(peer, &failed.error));
        };
        let got = done.buffer.as_deref().unwrap_or_default();
        let right = match expect {
            Expect::Nothing => true,
            Expect::Bytes(bytes) => got == bytes,
            Expect::Spread(bytes) => {
                got.iter().copied().eq(bytes.into_iter().flat_map(|byte| [byte, 0]))
            }
            Expect::Flushed => {
                (dealings.flushing, dealings.dirty, dealings.unfenced) = (false, false, Vec::new());
                true
            }
            Expect::Read(bytes) => {
                dealings.reads -= 1;
                got == bytes
            }
            Expect::Counted => {
                dealings.counts.push(done.value);
                true
            }
            Expect::Signalled => std::mem::take(&mut dealings.signalling),
            Expect::Fetched(bytes, salt) => {
                ops.begin_batch();
                let answered = ops.send_immediate(peer, FETCHED, &salt.to_ne_bytes(), &[]);
                ops.end_batch();
                answered.err().into_iter().for_each(|error| self.tolerate(peer, &error));
                got == bytes
            }
        };
        assert!(right || !self.strict, "operation {number} to {peer} gave the wrong bytes");
    }
}

/// Whether every survivor has done its actions, and has all that the others sent it.
pub fn all_finished(actors: &mut [(Context, Key<Actor>)], limit: usize, overdue: bool) -> bool {
    let mut flows = BTreeMap::<_, [[u64; 2]; 2]>::new();
    let mut waiting = Vec::new();
    for (context, key) in actors {
        let own = context.endpoint();
        let look = |actor: &mut Actor, _: &mut dyn Ops| {
            let survives = |peer: Endpoint| actor.victim != Some(peer.rank());
            for (&peer, dealings) in actor.peers.iter().filter(|(peer, _)| survives(**peer)) {
                flows.entry((own, peer)).or_default()[0] = dealings.sent;
                flows.entry((peer, own)).or_default()[1] = dealings.received;
            }
            let lent = actor.lent.values().filter(|(peer, _)| survives(*peer)).count();
            let left = [
                limit + 1 - actor.actions,
                actor.pending.len(),
                actor.tokens.len(),
                actor.held.len(),
                lent,
            ];
            waiting.extend((left != [0; 5]).then_some((own, left)));
        };
        context.with(*key, look).unwrap();
    }
    flows.retain(|_, [sent, received]| sent != received);
    let finished = waiting.is_empty() && flows.is_empty();
    assert!(finished || !overdue, "stuck: {waiting:?} {flows:?}");
    finished
}

/// Each fetch of a counter gave a value of its own, and none was lost.
pub fn check_counters(actors: &mut [(Context, Key<Actor>)], arenas: &[Arena], victim: Option<u32>) {
    for (rank, arena) in arenas.iter().enumerate().filter(|&(rank, _)| victim != Some(rank as u32))
    {
        let mut counts = Vec::new();
        for (context, key) in &mut *actors {
            let at_rank = |(peer, _): &(&Endpoint, &Dealings)| peer.rank() == rank as u32;
            let collect = |actor: &mut Actor, _: &mut dyn Ops| {
                counts.extend(
                    actor
                        .peers
                        .iter()
                        .filter(at_rank)
                        .flat_map(|(_, dealings)| dealings.counts.clone()),
                );
            };
            context.with(*key, collect).unwrap();
        }
        assert_eq!(BTreeSet::from_iter(&counts).len(), counts.len(), "two fetches gave one value");
        let total: u64 = bytemuck::pod_read_unaligned(&arena.counter.to_vec().unwrap());
        assert!(if victim.is_some() {
            total >= counts.len() as u64
        } else {
            total == counts.len() as u64
        });
    }
}
