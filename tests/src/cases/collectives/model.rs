//! What each collective must leave in each member's output, worked out one member at a time.

use bytemuck::{bytes_of, pod_read_unaligned};
use transport::collective::*;

use crate::kit::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Barrier,
    Broadcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    ExclusiveScan,
}
use Kind::*;

impl Kind {
    pub const MOVING: [Self; 10] = [
        Barrier, Broadcast, Gather, Gatherv, Scatter, Scatterv, Allgather, Allgatherv, Alltoall,
        Alltoallv,
    ];
    pub const REDUCING: [Self; 5] = [Reduce, Allreduce, ReduceScatter, Scan, ExclusiveScan];
}

/// A reduction on `u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    BuiltInSum,
    CustomSum,
    /// Composes two maps `x -> a * x + b`, which is associative but not commutative.
    Compose,
}

impl Function {
    fn apply(self, left: u64, right: u64) -> u64 {
        if self != Function::Compose {
            return left.wrapping_add(right);
        }
        // Odd factors lose nothing, however many are multiplied.
        let [(a, b), (c, d)] = [left, right].map(|map| ((map >> 32) as u32 | 1, map as u32));
        u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
    }

    fn reduction(self) -> Result<Reduction> {
        let custom = Reduction::custom(move |left, right| self.apply(left, right))?;
        match self {
            Function::BuiltInSum => Reduction::of::<u64>(ReduceOp::Sum),
            Function::CustomSum => Ok(custom.commutative()),
            Function::Compose => Ok(custom),
        }
    }
}

/// One collective, as every member of a team describes it.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub kind: Kind,
    /// A multiple of 8. In the vector forms the parts are empty, short, this long or longer.
    pub len: usize,
    /// Decides the data, the root and the kinds of memory.
    pub seed: u32,
    pub in_place: bool,
    pub function: Function,
}

/// Lengths and offsets.
struct Places(Vec<usize>, Vec<usize>);

impl Places {
    /// With `scattered`, in reverse order and with gaps.
    fn new(lens: Vec<usize>, scattered: bool) -> Self {
        let before = |member| match scattered {
            true => lens[member + 1..].iter().map(|len| len + 3).sum(),
            false => lens[..member].iter().sum(),
        };
        let offsets = (0..lens.len()).map(before).collect();
        Places(lens, offsets)
    }

    fn parts(&self) -> Parts<'_> {
        Parts::placed(&self.0, &self.1)
    }
}

/// Runs of bytes, and the offset of each.
type Contents = Vec<(usize, Vec<u8>)>;

fn end_of(contents: &Contents) -> usize {
    contents.iter().map(|(at, bytes)| at + bytes.len()).max().unwrap_or(0)
}

fn overlay(buffer: &mut [u8], contents: &Contents) {
    for (at, bytes) in contents {
        buffer[*at..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// The ways to run a collective.
#[derive(Clone, Copy)]
pub enum Call {
    Start,
    Run,
    RunBorrowed,
}

impl Call {
    pub const ALL: [Self; 3] = [Call::Start, Call::Run, Call::RunBorrowed];
}

/// One member's part in a trial.
pub struct Role {
    trial: Trial,
    team: Team,
    root: u32,
    outgoing: Places,
    incoming: Places,
    input: Option<Vec<u8>>,
    initial: Vec<u8>,
    expected: Vec<u8>,
}

impl Trial {
    /// Every collective, in place and not, with every function.
    pub fn all(len: usize) -> impl Iterator<Item = Trial> {
        let functions = [Function::BuiltInSum, Function::CustomSum, Function::Compose];
        let moving = Kind::MOVING.map(|kind| (kind, functions[0]));
        let reducing = functions.into_iter().flat_map(|f| Kind::REDUCING.map(|kind| (kind, f)));
        let kinds = moving.into_iter().chain(reducing);
        let cases = kinds.flat_map(|kind| [(kind, false), (kind, true)]).zip(len as u32 / 8..);
        cases.map(move |(((kind, function), in_place), seed)| Trial {
            kind,
            len,
            seed,
            in_place,
            function,
        })
    }

    /// What `from` has for `to`.
    fn piece(&self, from: u32, to: u32) -> Vec<u8> {
        let (from, to) = (from as usize, to as usize);
        let uneven = |n: usize| [self.len, 0, self.len + 8 * n, 8][(n + self.seed as usize) % 4];
        let (len, to) = match self.kind {
            Barrier => (0, 0),
            Gatherv | Allgatherv => (uneven(from), 0),
            Scatterv | ReduceScatter => (uneven(to), to),
            Alltoallv => (uneven(from + 2 * to), to),
            Scatter | Alltoall => (self.len, to),
            _ => (self.len, 0),
        };
        pattern((u64::from(self.seed) << 32) + (from << 16 | to) as u64, len)
    }

    fn reduced(&self, members: u32, to: u32) -> Vec<u8> {
        let reduce = |mut left: Vec<u8>, right: Vec<u8>| {
            for (left, right) in left.chunks_mut(8).zip(right.chunks(8)) {
                let both = self.function.apply(pod_read_unaligned(left), pod_read_unaligned(right));
                left.copy_from_slice(bytes_of(&both));
            }
            left
        };
        (0..members).map(|from| self.piece(from, to)).reduce(reduce).unwrap_or_default()
    }

    pub fn role(self, team: &Team) -> Role {
        let (Trial { kind, in_place, .. }, rank, size) = (self, team.rank(), team.size());
        let root = self.seed % size;
        let scattered =
            matches!(kind, Gatherv | Scatterv | Allgatherv | Alltoallv) && rank % 3 != 1;
        let spread = |pieces: Vec<Vec<u8>>| -> (Places, Contents) {
            let places = Places::new(pieces.iter().map(Vec::len).collect(), scattered);
            let contents = places.1.iter().copied().zip(pieces).collect();
            (places, contents)
        };
        let (outgoing, sent) = spread((0..size).map(|to| self.piece(rank, to)).collect());
        let (incoming, received) = spread((0..size).map(|from| self.piece(from, rank)).collect());

        let gathers = matches!(kind, Allgather | Allgatherv)
            || matches!(kind, Gather | Gatherv) && rank == root;
        let given = match kind {
            Broadcast | Scatter | Scatterv if rank != root => vec![],
            Scatter | Scatterv | Alltoall | Alltoallv | ReduceScatter => sent,
            _ if gathers && in_place => vec![received[rank as usize].clone()],
            _ => vec![(0, self.piece(rank, root))],
        };
        let result = match kind {
            Alltoall | Alltoallv => received,
            _ if gathers => received,
            Barrier | Gather | Gatherv => vec![],
            Broadcast if rank == root => vec![],
            Scatter | Scatterv if rank == root && in_place => vec![],
            Broadcast | Scatter | Scatterv => vec![(0, self.piece(root, rank))],
            Reduce if rank != root => vec![],
            Scan => vec![(0, self.reduced(rank + 1, rank))],
            ExclusiveScan => vec![(0, self.reduced(rank, rank))],
            _ => vec![(0, self.reduced(size, rank))],
        };

        let mut input = vec![0; end_of(&given)];
        overlay(&mut input, &given);
        // The last bytes are a guard.
        let mut initial = pattern(u64::MAX, end_of(&result).max(end_of(&given)) + 16);
        if in_place {
            overlay(&mut initial, &given);
        }
        let mut expected = initial.clone();
        overlay(&mut expected, &result);
        let input = (!in_place).then_some(input);
        Role { trial: self, team: team.clone(), root, outgoing, incoming, input, initial, expected }
    }
}

impl Role {
    fn with_collective<R>(&self, f: impl FnOnce(Collective<'_>) -> R) -> Result<R> {
        let (Role { root, outgoing, incoming, .. }, len) = (self, self.trial.len);
        let (root, reduction) = (*root, &self.trial.function.reduction()?);
        let (send, receive) = (outgoing.parts(), incoming.parts());
        Ok(f(match self.trial.kind {
            Barrier => Collective::Barrier,
            Broadcast => Collective::Broadcast { root, len },
            Gather => Collective::Gather { root, len },
            Gatherv => Collective::Gatherv { root, len: outgoing.0[0], parts: receive },
            Scatter => Collective::Scatter { root, len },
            Scatterv => Collective::Scatterv { root, len: incoming.0[0], parts: send },
            Allgather => Collective::Allgather { len },
            Allgatherv => Collective::Allgatherv { parts: receive },
            Alltoall => Collective::Alltoall { len },
            Alltoallv => Collective::Alltoallv { send, receive },
            Reduce => Collective::Reduce { root, len, reduction },
            Allreduce => Collective::Allreduce { len, reduction },
            ReduceScatter => Collective::ReduceScatter { lens: &outgoing.0, reduction },
            Scan => Collective::Scan { len, reduction },
            ExclusiveScan => Collective::ExclusiveScan { len, reduction },
        }))
    }

    fn buffers(&self, t: &impl Ops) -> Result<(Option<SharedBuffer>, Buffer)> {
        let pair = (self.trial.seed / 2 + self.team.rank()) as usize % Memory::PAIRS.len();
        let (from, into) = Memory::PAIRS[pair];
        let input = self.input.as_ref().map(|input| from.holding(t, input)).transpose()?;
        Ok((input.map(Buffer::freeze), into.holding(t, &self.initial)?))
    }

    /// Starts it on buffers. The ticket gets the outcome even if that is known at once.
    pub fn start(&self, t: &mut impl Transport) -> Checked<Ticket> {
        let ((input, output), ticket) = (self.buffers(t)?, t.ticket());
        let start =
            self.with_collective(|c| self.team.start(t, c, input.as_ref(), output, ticket.into()))?;
        t.forward(start, ticket.into());
        Ok(ticket)
    }

    /// Runs it to its end, good or bad.
    pub fn attempt(&self, t: &mut impl Transport, call: Call) -> Checked<Outcome> {
        Ok(match call {
            Call::Start => self.start(t).map(|ticket| t.wait_ticket(ticket))?,
            Call::Run => {
                let (input, output) = self.buffers(t)?;
                self.with_collective(|c| self.team.run(t, c, input.as_ref(), output))?
            }
            Call::RunBorrowed => {
                let (input, mut output) = (self.input.as_deref(), self.initial.clone());
                let ran =
                    self.with_collective(|c| self.team.run_borrowed(t, c, input, &mut output))?;
                ran.map(|()| Done::new(Some(output.into()), 0)).map_err(Into::into)
            }
        })
    }

    pub fn check(&self, outcome: Outcome) {
        let done = outcome.unwrap_or_else(|failed| panic!("{:?}: {failed}", self.trial));
        assert_bytes(&done.buffer.expect("the output"), &self.expected, (self.trial, &self.team));
    }

    /// A way to call that differs from one trial and one member to the next.
    pub fn usual_call(&self) -> Call {
        Call::ALL[(self.trial.seed / 3 + self.team.rank()) as usize % Call::ALL.len()]
    }

    /// Runs it, and checks the result.
    pub fn call(&self, t: &mut impl Transport, call: Call) -> Checked {
        self.attempt(t, call).map(|outcome| self.check(outcome))
    }

    pub fn run(&self, t: &mut impl Transport) -> Checked {
        self.call(t, self.usual_call())
    }
}
