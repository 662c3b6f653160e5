//! Reads a `pami_xfer_t`.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use transport::{Buffer, Endpoint, Result, error};

use super::arguments::{List, Memory, One};
use super::geometry::read_algorithm;
use super::slot::{enter, event};
use super::types::{Function, complete_type};
use super::{Cookie, EventFunction, Handle, functions};
use crate::{Counts, Element, Geometry, Kind, Side, Type, Xfer, unpack_endpoint};

const IN_PLACE: usize = usize::MAX;

/// Reads the member of `pami_collective_t` that belongs to one `pami_xfer_type_t`.
#[derive(Clone, Copy)]
pub(super) struct Operation(fn(&Reader<'_>) -> Result<Xfer>);

/// `pami_xfer_t`, with one member of its union.
#[repr(C)]
struct Request<C> {
    done: EventFunction,
    cookie: Cookie,
    algorithm: usize,
    _hints: MaybeUninit<u32>,
    command: C,
}

/// A buffer, a type and their counts, as they follow one another in each structure.
#[derive(Clone, Copy)]
#[repr(C)]
struct Data<C> {
    memory: Memory,
    ty: Handle,
    counts: C,
}

/// The counts and displacements of a `v` form.
#[derive(Clone, Copy)]
#[repr(C)]
struct Lists<N>(List<N>, List<N>);

#[repr(C)]
struct Pair<S, R>(Data<S>, Data<R>);

#[repr(C)]
struct Rooted<C>(u32, C);

/// The last member is `exclusive` in a scan. Elsewhere it is `commutative`, which is not needed.
#[repr(C)]
struct Reducing<R>(Pair<usize, R>, Function, MaybeUninit<c_int>);

/// `size_t` or `int`.
trait Number: Copy {
    fn signed(self) -> isize;

    fn count(self) -> Result<usize> {
        let count = self.signed();
        count.try_into().map_err(|_| error!(Invalid, "a count cannot be {count}"))
    }
}

impl Number for usize {
    fn signed(self) -> isize {
        self.cast_signed()
    }
}

impl Number for c_int {
    fn signed(self) -> isize {
        self as isize
    }
}

/// Makes the counts of a side for so many members.
type Counting<C> = fn(C, usize) -> Result<Counts>;

fn one(count: impl Number, _: usize) -> Result<Counts> {
    count.count().map(Counts::One)
}

fn each(count: usize, members: usize) -> Result<Counts> {
    Ok(Counts::Each(count, members))
}

fn listed<N: Number>(Lists(counts, displacements): Lists<N>, members: usize) -> Result<Counts> {
    let counts = counts.slice(members, "the list of counts")?.iter();
    let pairs = counts.zip(displacements.slice(members, "the list of displacements")?);
    pairs
        .map(|(count, at)| Ok((count.count()?, at.signed())))
        .collect::<Result<_>>()
        .map(Counts::Listed)
}

struct Reader<'a> {
    request: One<Request<()>>,
    geometry: &'a Geometry,
    us: Endpoint,
}

impl Reader<'_> {
    fn command<C>(&self) -> Result<C> {
        Ok(self.request.cast::<Request<C>>().read("the collective")?.command)
    }

    fn side<C>(&self, data: Data<C>, counting: Counting<C>) -> Result<Option<Side<Buffer>>> {
        if data.memory.address() == IN_PLACE {
            return Ok(None);
        }
        let (counts, bytes) =
            (counting(data.counts, self.geometry.members().len())?, Type::of(Element::Byte));
        let ty = match data.ty {
            0 if counts.reach(bytes)?.is_empty() => bytes.clone(),
            ty => complete_type(ty)?.into_owned(),
        };
        let (buffer, origin) = data.memory.around(counts.reach(&ty)?, "a collective's buffer")?;
        Ok(Some(Side { buffer, origin, ty, counts }))
    }

    /// Looks only at the sides that this member has, since the others may hold anything.
    fn xfer<S, R>(
        &self,
        kind: Kind,
        Pair(send, recv): Pair<S, R>,
        sent: Counting<S>,
        received: Counting<R>,
    ) -> Result<Xfer> {
        let (sends, receives) = kind.sides(self.us);
        let send = if sends { self.side(send, sent)? } else { None };
        let recv = if receives || send.is_none() { self.side(recv, received)? } else { None };
        let send = send.map(|Side { buffer, origin, ty, counts }| Side {
            buffer: buffer.freeze(),
            origin,
            ty,
            counts,
        });
        Ok(Xfer { kind, send, recv })
    }

    fn rootless<S, R>(&self, kind: Kind, sent: Counting<S>, received: Counting<R>) -> Result<Xfer> {
        self.xfer(kind, self.command()?, sent, received)
    }

    fn rooted<S, R>(
        &self,
        kind: fn(Endpoint) -> Kind,
        sent: Counting<S>,
        received: Counting<R>,
    ) -> Result<Xfer> {
        let Rooted(root, pair) = self.command()?;
        self.xfer(kind(unpack_endpoint(root)?), pair, sent, received)
    }

    fn broadcast(&self) -> Result<Xfer> {
        let Rooted::<Data<usize>>(root, data) = self.command()?;
        self.xfer(Kind::Broadcast(unpack_endpoint(root)?), Pair(data, data), one, one)
    }

    fn reduce(&self) -> Result<Xfer> {
        let Rooted(root, Reducing::<usize>(pair, function, _)) = self.command()?;
        self.xfer(Kind::Reduce(unpack_endpoint(root)?, function.resolve()?), pair, one, one)
    }

    fn allreduce(&self) -> Result<Xfer> {
        let Reducing::<usize>(pair, function, _) = self.command()?;
        self.xfer(Kind::Allreduce(function.resolve()?), pair, one, one)
    }

    fn scan(&self) -> Result<Xfer> {
        let Reducing::<usize>(pair, function, exclusive) = self.command()?;
        // SAFETY: a scan sets it.
        let kind =
            if unsafe { exclusive.assume_init() } == 0 { Kind::Scan } else { Kind::ExclusiveScan };
        self.xfer(kind(function.resolve()?), pair, one, one)
    }

    fn reduce_scatter(&self) -> Result<Xfer> {
        let Reducing::<List<usize>>(Pair(send, Data { memory, ty, counts }), function, _) =
            self.command()?;
        let counts = counts.slice(self.geometry.members().len(), "the list of counts")?;
        let held = match send.memory.address() {
            IN_PLACE => counts.iter().fold(0, |sum: usize, &count| sum.saturating_add(count)),
            _ => counts[self.geometry.rank_of(self.us)? as usize],
        };
        let kind = Kind::ReduceScatter(function.resolve()?, counts.into());
        self.xfer(kind, Pair(send, Data { memory, ty, counts: held }), one, one)
    }
}

impl Operation {
    /// `None` for the four active-message collectives.
    pub(super) fn from_code(code: u32) -> Result<Option<Self>> {
        Ok(Some(Operation(match code {
            0 => |it| it.broadcast(),
            1 => |it| it.allreduce(),
            2 => |it| it.reduce(),
            3 => |it| it.rootless::<usize, _>(Kind::Allgather, one, each),
            4 => |it| it.rootless::<usize, _>(Kind::Allgatherv, one, listed::<usize>),
            5 => |it| it.rootless::<c_int, _>(Kind::Allgatherv, one, listed::<c_int>),
            6 => |it| it.rooted::<_, usize>(Kind::Scatter, each, one),
            7 => |it| it.rooted::<_, usize>(Kind::Scatterv, listed::<usize>, one),
            8 => |it| it.rooted::<_, c_int>(Kind::Scatterv, listed::<c_int>, one),
            9 => |it| it.rooted::<usize, _>(Kind::Gather, one, each),
            10 => |it| it.rooted::<usize, _>(Kind::Gatherv, one, listed::<usize>),
            11 => |it| it.rooted::<c_int, _>(Kind::Gatherv, one, listed::<c_int>),
            12 => |_| Ok(Xfer { kind: Kind::Barrier, send: None, recv: None }),
            13 => |it| it.rootless(Kind::Alltoall, each, each),
            14 => |it| it.rootless(Kind::Alltoallv, listed::<usize>, listed::<usize>),
            15 => |it| it.rootless(Kind::Alltoallv, listed::<c_int>, listed::<c_int>),
            16 => |it| it.scan(),
            17 => |it| it.reduce_scatter(),
            18..=21 => return Ok(None),
            _ => return Err(error!(Invalid, "{code} is not a pami_xfer_type_t")),
        })))
    }
}

functions! {
    fn PAMI_Collective(context: Handle, request: One<Request<()>>) {
        let Request { done, cookie, algorithm, .. } = request.read("the pointer to the collective")?;
        let (geometry, Operation(read)) = read_algorithm(algorithm)?;
        enter(context, |scope| {
            let xfer = read(&Reader { request, geometry: &geometry, us: scope.endpoint() })?;
            Ok(scope.collective(&geometry, xfer, event(context, done, cookie))?)
        })
    }
}
