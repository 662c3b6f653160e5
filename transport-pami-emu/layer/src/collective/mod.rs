//! PAMI's collectives in terms of the core's.

mod side;

use side::Shape;
pub use side::{Counts, Side};
use transport::collective::{Collective, Reduction};
use transport::{Buffer, Done, Endpoint, Error, Failed, Result, SharedBuffer, error};

use crate::{DataFunction, Event, Geometry, Scope};

/// A collective operation, with the meaning that MPI gives it. A root is an endpoint.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names are MPI's")]
pub enum Kind {
    Barrier,
    /// Its one buffer is the receiving side.
    Broadcast(Endpoint),
    Gather(Endpoint),
    Gatherv(Endpoint),
    Scatter(Endpoint),
    Scatterv(Endpoint),
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Reduce(Endpoint, DataFunction),
    Allreduce(DataFunction),
    Scan(DataFunction),
    /// The first member's result is left as it was.
    ExclusiveScan(DataFunction),
    /// With the repetitions of the receiving side's type that each member gets. Each side counts
    /// what it holds, which in place is the whole input.
    ReduceScatter(DataFunction, Vec<usize>),
}

/// One member's part in a collective.
///
/// Without `send` it works in place, as a scatter's root does without `recv`. A side that only
/// the root has is ignored elsewhere.
#[derive(Debug)]
pub struct Xfer {
    /// The operation.
    pub kind: Kind,
    /// What is read. It may overlap `recv`.
    pub send: Option<Side<SharedBuffer>>,
    /// What is written. Its buffer comes back in the outcome.
    pub recv: Option<Side<Buffer>>,
}

impl Kind {
    fn root(&self) -> Option<Endpoint> {
        use Kind::*;
        match *self {
            Broadcast(root) | Gather(root) | Gatherv(root) | Scatter(root) | Scatterv(root) => {
                Some(root)
            }
            Reduce(root, _) => Some(root),
            _ => None,
        }
    }

    fn function(&self) -> Option<&DataFunction> {
        use Kind::*;
        match self {
            Reduce(_, f) | Allreduce(f) | Scan(f) | ExclusiveScan(f) | ReduceScatter(f, _) => {
                Some(f)
            }
            _ => None,
        }
    }

    /// Whether its sending side, and its receiving side, may list their parts.
    fn lists(&self) -> (bool, bool) {
        use Kind::*;
        (
            matches!(self, Scatterv(_) | Alltoallv),
            matches!(self, Gatherv(_) | Allgatherv | Alltoallv),
        )
    }

    /// Whether a member has something to send, and something to receive.
    pub fn sides(&self, member: Endpoint) -> (bool, bool) {
        match *self {
            Kind::Barrier => (false, false),
            Kind::Broadcast(_) => (false, true),
            Kind::Scatter(root) | Kind::Scatterv(root) => (root == member, true),
            Kind::Gather(root) | Kind::Gatherv(root) | Kind::Reduce(root, _) => {
                (true, root == member)
            }
            _ => (true, true),
        }
    }
}

/// A collective that is ready for the core.
struct Plan {
    root: u32,
    reduction: Option<Reduction>,
    read: Shape,
    /// `None` if the core works in place.
    input: Option<SharedBuffer>,
    written: Shape,
    /// The lengths of a reduce-scatter.
    lens: Vec<usize>,
    /// How much of a packed output is this member's result.
    result: usize,
}

fn lacking(side: &str) -> Error {
    error!(Invalid, "this member's part in the collective needs a {side} side")
}

/// Whether writing one could change the other, as it can with the memory of a C program.
fn overlap(a: &[u8], b: &[u8]) -> bool {
    let (a, b) = (a.as_ptr_range(), b.as_ptr_range());
    a.start < b.end && b.start < a.end
}

impl Plan {
    fn new(xfer: &Xfer, geometry: &Geometry, rank: usize) -> Result<Self> {
        let (Xfer { kind, send, recv }, us) = (xfer, geometry.members()[rank]);
        let (sends, receives) = kind.sides(us);
        let root = kind.root().map_or(Ok(0), |root| geometry.rank_of(root))?;
        let (members, lists) = (geometry.members().len(), kind.lists());
        send.iter().filter(|_| sends).try_for_each(|side| side.counts.check(members, lists.0))?;
        recv.iter()
            .filter(|_| receives)
            .try_for_each(|side| side.counts.check(members, lists.1))?;
        let (read, input) = if sends { Self::input(xfer, rank)? } else { Default::default() };
        let written = match (recv, kind) {
            _ if !receives => Shape::default(),
            (Some(side), _) => Shape::of(side)?,
            (None, Kind::Scatter(_) | Kind::Scatterv(_)) if sends => {
                Shape::packed(read.lens.get(rank..=rank).unwrap_or_default())
            }
            (None, _) => return Err(lacking("receiving")),
        };
        let ty = send.as_ref().map(|side| &side.ty).or(recv.as_ref().map(|side| &side.ty));
        let reduction = kind.function().zip(ty).map(|(f, ty)| f.reduction(ty)).transpose()?;
        let lens = match (kind, recv) {
            (Kind::ReduceScatter(_, counts), Some(side)) => {
                counts.iter().map(|count| count.saturating_mul(side.ty.size())).collect()
            }
            _ => Vec::new(),
        };
        let own = if matches!(kind, Kind::Allgatherv) { rank } else { 0 };
        let (sent, expected) = (read.first(), written.lens.get(own).copied().unwrap_or(0));
        let result = match kind {
            Kind::Broadcast(root) if *root == us => 0,
            Kind::ExclusiveScan(_) if rank == 0 => 0,
            Kind::ReduceScatter(..) => lens.get(rank).copied().unwrap_or(0),
            _ if reduction.is_some() => sent,
            Kind::Gather(_)
            | Kind::Scatter(_)
            | Kind::Allgather
            | Kind::Allgatherv
            | Kind::Alltoall
                if sends && receives && sent != expected =>
            {
                return Err(error!(
                    Mismatch,
                    "{us} sends parts of {sent} bytes, but expects {expected}"
                ));
            }
            _ => written.total(),
        };
        Ok(Plan { root, reduction, read, input, written, lens, result })
    }

    fn input(
        Xfer { kind, send, recv }: &Xfer,
        rank: usize,
    ) -> Result<(Shape, Option<SharedBuffer>)> {
        let (shape, packed) = match (send, recv, kind) {
            (Some(side), ..) => {
                let shape = Shape::of(side)?;
                if shape.direct && recv.as_ref().is_none_or(|to| !overlap(&side.buffer, &to.buffer))
                {
                    return Ok((shape, Some(side.buffer.clone())));
                }
                shape.pack(side, None)?
            }
            (None, None, _) | (None, _, Kind::Scatter(_) | Kind::Scatterv(_)) => {
                return Err(lacking("sending"));
            }
            (None, Some(side), _) => match (Shape::of(side)?, kind) {
                (shape, Kind::Allreduce(_) | Kind::Scan(_)) if shape.direct => {
                    return Ok((shape, None));
                }
                (
                    shape,
                    Kind::Gather(_) | Kind::Gatherv(_) | Kind::Allgather | Kind::Allgatherv,
                ) => shape.pack(side, Some(rank))?,
                (shape, _) => shape.pack(side, None)?,
            },
        };
        Ok((shape, Some(Buffer::from(packed).freeze())))
    }

    fn collective(&self, kind: &Kind) -> Collective<'_> {
        let Plan { root, ref read, ref written, ref lens, .. } = *self;
        let (sent, received) = (read.first(), written.first());
        match (kind, &self.reduction) {
            (Kind::Broadcast(_), _) => Collective::Broadcast { root, len: received },
            (Kind::Gather(_), _) => Collective::Gather { root, len: sent },
            (Kind::Gatherv(_), _) => {
                Collective::Gatherv { root, len: sent, parts: written.parts() }
            }
            (Kind::Scatter(_), _) => Collective::Scatter { root, len: received },
            (Kind::Scatterv(_), _) => {
                Collective::Scatterv { root, len: received, parts: read.parts() }
            }
            (Kind::Allgather, _) => Collective::Allgather { len: sent },
            (Kind::Allgatherv, _) => Collective::Allgatherv { parts: written.parts() },
            (Kind::Alltoall, _) => Collective::Alltoall { len: sent },
            (Kind::Alltoallv, _) => {
                Collective::Alltoallv { send: read.parts(), receive: written.parts() }
            }
            (Kind::Barrier, _) | (_, None) => Collective::Barrier,
            (Kind::Reduce(..), Some(reduction)) => {
                Collective::Reduce { root, len: sent, reduction }
            }
            (Kind::Allreduce(_), Some(reduction)) => Collective::Allreduce { len: sent, reduction },
            (Kind::Scan(_), Some(reduction)) => Collective::Scan { len: sent, reduction },
            (Kind::ExclusiveScan(_), Some(reduction)) => {
                Collective::ExclusiveScan { len: sent, reduction }
            }
            (Kind::ReduceScatter(..), Some(reduction)) => {
                Collective::ReduceScatter { lens, reduction }
            }
        }
    }
}

impl Scope<'_> {
    /// Starts this context's part in a collective. Every member endpoint starts the same ones in
    /// the same order, and `done` tells of this one's part alone.
    pub fn collective(
        &mut self,
        geometry: &Geometry,
        xfer: Xfer,
        done: Event,
    ) -> Result<(), Failed> {
        let prepared = self.team(geometry).and_then(|team| {
            let plan = Plan::new(&xfer, geometry, team.rank() as usize)?;
            let packed = match (&xfer.kind, &xfer.recv) {
                _ if plan.written.direct => None,
                (Kind::Broadcast(_), Some(side)) if plan.root == team.rank() => {
                    Some(plan.written.pack(side, None)?.1.into())
                }
                _ if plan.written.total() == 0 => Some(Buffer::default()),
                _ => Some(self.ops.job().scratch(plan.written.total())?),
            };
            Ok((team, plan, packed))
        });
        let Xfer { kind, mut recv, .. } = xfer;
        let buffer_of = |side: Option<Side<Buffer>>| side.map(|side| side.buffer);
        let (team, plan, packed) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return Err(Failed { error, buffer: buffer_of(recv) }),
        };

        let direct = packed.is_none();
        let output = packed.or_else(|| buffer_of(recv.take())).unwrap_or_default();
        let notify = self.expect(Event::NONE.into(), None);
        let start =
            team.start(self.ops, plan.collective(&kind), plan.input.as_ref(), output, notify);
        match self.started(start, notify) {
            Ok(()) if direct => self.set_event(notify, done),
            Ok(()) => self.set_event(notify, unpacking(plan.written, plan.result, recv, done)),
            Err(failed) if direct => return Err(failed),
            Err(failed) => return Err(Failed { buffer: buffer_of(recv), ..failed }),
        }
        Ok(())
    }
}

/// Scatters the first `len` bytes of a packed output over the receiving side, then runs `done`.
fn unpacking(shape: Shape, len: usize, mut recv: Option<Side<Buffer>>, done: Event) -> Event {
    Event::new(move |scope, outcome| {
        let unpacked = outcome.map_err(Error::from).and_then(|packed| {
            let (Some(side), Some(packed)) = (&mut recv, packed.buffer) else { return Ok(()) };
            shape.unpack(&side.ty, &mut side.buffer, &packed[..len.min(packed.len())])
        });
        let buffer = recv.map(|side| side.buffer);
        let outcome = match unpacked {
            Ok(()) => Ok(Done::new(buffer, 0)),
            Err(error) => Err(Failed { error, buffer }),
        };
        done.fire(scope, outcome);
    })
}
