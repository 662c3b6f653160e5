//! The typed memory of a collective, and its packing for the core, which moves plain bytes.

use std::ops::{Deref, Range};

use transport::collective::Parts;
use transport::{Error, Result, error};

use crate::{DataFunction, Stream, Type};

/// How many repetitions of its type a [`Side`] holds.
#[derive(Clone, Debug)]
pub enum Counts {
    /// This many.
    One(usize),
    /// This many for each of so many members, one after another.
    Each(usize, usize),
    /// For each member of a `v` form, a count and a displacement in extents.
    Listed(Vec<(usize, isize)>),
}

/// The memory that a collective reads or writes.
#[derive(Debug)]
pub struct Side<B> {
    /// The memory.
    pub buffer: B,
    /// The index of displacement 0 in it.
    pub origin: usize,
    /// How the data lies there.
    pub ty: Type,
    /// How much there is.
    pub counts: Counts,
}

fn too_far() -> Error {
    error!(OutOfBounds, "the counts and displacements of a collective reach past any memory")
}

impl Counts {
    /// Fails unless it suits a side of a collective of so many members.
    pub(super) fn check(&self, members: usize, may_list: bool) -> Result<()> {
        let parts = match self {
            Counts::One(_) => members,
            Counts::Each(_, parts) => *parts,
            Counts::Listed(list) if may_list => list.len(),
            Counts::Listed(_) => return Err(error!(Invalid, "only a `v` form's parts are listed")),
        };
        if parts != members {
            return Err(error!(Invalid, "{members} members need as many counts, not {parts}"));
        }
        Ok(())
    }

    /// The displacement and the packed length of each part, in bytes.
    fn shares(&self, ty: &Type) -> impl Iterator<Item = Result<(isize, usize)>> {
        let parts = match self {
            Counts::One(_) => 1,
            Counts::Each(_, members) => *members,
            Counts::Listed(list) => list.len(),
        };
        let share = move |part: usize| {
            let (count, at) = match *self {
                Counts::One(count) | Counts::Each(count, _) => {
                    (count, count.checked_mul(part)?.try_into().ok()?)
                }
                Counts::Listed(ref list) => list[part],
            };
            let len = count.checked_mul(ty.size()).filter(|&len| len <= usize::MAX / 2 / parts)?;
            Some((if len == 0 { 0 } else { at.checked_mul(ty.extent())? }, len))
        };
        (0..parts).map(move |part| share(part).ok_or_else(too_far))
    }

    /// The displacements that so much of a type touches.
    pub fn reach(&self, ty: &Type) -> Result<Range<isize>> {
        let mut all: Option<Range<isize>> = None;
        for share in self.shares(ty) {
            let (at, len @ 1..) = share? else { continue };
            let part = Stream::new(ty, len).reach()?;
            let (start, end) =
                at.checked_add(part.start).zip(at.checked_add(part.end)).ok_or_else(too_far)?;
            all = Some(all.map_or(start..end, |all| all.start.min(start)..all.end.max(end)));
        }
        Ok(all.unwrap_or(0..0))
    }
}

/// The parts of a side, as the core is to see them.
#[derive(Default)]
pub(super) struct Shape {
    pub(super) lens: Vec<usize>,
    /// The index of each part's displacement 0 in the side's buffer.
    origins: Vec<usize>,
    /// Whether the core can use that buffer as it is. If not, it gets a packed one.
    pub(super) direct: bool,
}

impl Shape {
    pub(super) fn of<B: Deref<Target = [u8]>>(side: &Side<B>) -> Result<Self> {
        let Side { buffer, origin, ty, counts } = side;
        let (reach, len) = (counts.reach(ty)?, buffer.len());
        let inside = |at| origin.checked_add_signed(at).is_some_and(|at| at <= len);
        if !(inside(reach.start) && inside(reach.end)) {
            return Err(error!(
                OutOfBounds,
                "a collective touches displacements {reach:?} from index {origin} of {len} bytes"
            ));
        }
        let part = |(at, len)| (origin.wrapping_add_signed(at), len);
        let (origins, lens) =
            counts.shares(ty).map(|share| share.map(part)).collect::<Result<_>>()?;
        let direct = ty.holes().is_none() && (*origin == 0 || matches!(counts, Counts::Listed(_)));
        Ok(Shape { lens, origins, direct })
    }

    /// Plain parts, one after another.
    pub(super) fn packed(lens: &[usize]) -> Self {
        Shape { lens: lens.into(), ..Shape::default() }
    }

    pub(super) fn total(&self) -> usize {
        self.lens.iter().sum()
    }

    pub(super) fn first(&self) -> usize {
        self.lens.first().copied().unwrap_or(0)
    }

    pub(super) fn parts(&self) -> Parts<'_> {
        match self.direct {
            true => Parts::placed(&self.lens, &self.origins),
            false => Parts::packed(&self.lens),
        }
    }

    /// A packed copy of every part, or of `only` one.
    pub(super) fn pack<B: Deref<Target = [u8]>>(
        &self,
        side: &Side<B>,
        only: Option<usize>,
    ) -> Result<(Shape, Vec<u8>)> {
        let (mut shape, mut packed) = (Shape::default(), Vec::new());
        for part in (0..self.lens.len()).filter(|&part| only.is_none_or(|only| only == part)) {
            let stream = Stream::new(&side.ty, self.lens[part]);
            packed.extend_from_slice(&stream.pack(&side.buffer, self.origins[part])?);
            shape.lens.push(self.lens[part]);
        }
        Ok((shape, packed))
    }

    /// Scatters as many bytes as there are.
    pub(super) fn unpack(&self, ty: &Type, memory: &mut [u8], mut packed: &[u8]) -> Result<()> {
        self.origins.iter().zip(&self.lens).try_for_each(|(&origin, &len)| {
            let part = packed.split_off(..len.min(packed.len())).unwrap_or_default();
            Stream::new(ty, part.len()).unpack(memory, origin, part, &DataFunction::Copy)
        })
    }
}
