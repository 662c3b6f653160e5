//! A checked collective with its schedule, and the cache of them that each team keeps.

use std::sync::Arc;

use super::schedule::{Area, Schedule, Seat, Source};
use super::{Collective, Parts, digest};
use crate::{Result, error};

/// Far beyond any memory, and small enough that a schedule's sums of offsets cannot overflow.
const MAX_BYTES: usize = 1 << (usize::BITS - 8);
const CACHED_PLANS: usize = 16;

/// What all members must agree on. Every message carries it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Signature {
    /// The length, if it is common to all members.
    pub(super) len: u64,
    /// A hash of everything else.
    pub(super) rest: u32,
}

/// All that decides a schedule, but for the seat and the lists of parts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Outline {
    kind: u8,
    source: Source,
    root: u32,
    len: usize,
    reduction: u64,
}

impl Outline {
    #[inline]
    fn of(collective: &Collective<'_>, source: Source) -> Self {
        let arguments = collective.arguments();
        let reduction = arguments.reduction.map_or(0, |reduction| reduction.identity());
        Outline {
            kind: arguments.kind,
            source,
            root: arguments.root,
            len: arguments.len,
            reduction,
        }
    }
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) name: &'static str,
    pub(super) signature: Signature,
    pub(super) schedule: Schedule,
    outline: Outline,
    /// The lengths and offsets of each list of parts.
    parts: Vec<(Vec<usize>, Option<Vec<usize>>)>,
}

impl Plan {
    pub(super) fn new(collective: &Collective<'_>, seat: Seat, source: Source) -> Result<Self> {
        let name = collective.name();
        check(collective, seat).map_err(|error| error.during(name))?;
        let outline = Outline::of(collective, source);
        let (len, lens) = match *collective {
            Collective::Gatherv { .. } | Collective::Scatterv { .. } => (0, &[][..]),
            Collective::Allgatherv { parts: Parts { lens, .. } }
            | Collective::ReduceScatter { lens, .. } => (lens.iter().sum(), lens),
            _ => (outline.len, &[][..]),
        };
        let common = [outline.kind.into(), outline.root.into(), outline.reduction];
        let rest = digest(common.into_iter().chain(lens.iter().map(|&len| len as u64))) as u32;
        let parts = collective.parts(seat.rank).into_iter().flatten();
        Ok(Plan {
            name,
            signature: Signature { len: len as u64, rest },
            schedule: Schedule::new(collective, seat, source),
            outline,
            parts: parts.map(|p| (p.lens.to_vec(), p.offsets.map(<[_]>::to_vec))).collect(),
        })
    }

    #[inline]
    fn has_parts_of(&self, collective: &Collective<'_>, rank: u32) -> bool {
        self.parts.is_empty()
            || (self.parts.iter().zip(collective.parts(rank).into_iter().flatten()))
                .all(|((lens, offsets), p)| lens == p.lens && offsets.as_deref() == p.offsets)
    }

    /// Fails unless buffers of these lengths hold all that the schedule touches.
    #[inline]
    pub(super) fn check_buffers(&self, input: usize, output: usize) -> Result<()> {
        for (area, what, has) in [(Area::Input, "input", input), (Area::Output, "output", output)] {
            let needs = self.schedule.extent(area);
            if needs > has {
                let name = self.name;
                return Err(error!(
                    OutOfBounds,
                    "{name}: needs {needs} bytes of {what}, not {has}"
                ));
            }
        }
        Ok(())
    }
}

/// The plans that a team made last.
#[derive(Default)]
pub(super) struct Plans {
    cached: Vec<Arc<Plan>>,
    oldest: usize,
}

impl Plans {
    #[inline]
    pub(super) fn find(
        &self,
        collective: &Collective<'_>,
        rank: u32,
        source: Source,
    ) -> Option<&Arc<Plan>> {
        let outline = Outline::of(collective, source);
        self.cached.iter().find(|p| p.outline == outline && p.has_parts_of(collective, rank))
    }

    pub(super) fn keep(&mut self, plan: Arc<Plan>) {
        if self.cached.len() < CACHED_PLANS {
            return self.cached.push(plan);
        }
        self.cached[self.oldest] = plan;
        self.oldest = (self.oldest + 1) % CACHED_PLANS;
    }
}

fn check(collective: &Collective<'_>, Seat { rank, size, .. }: Seat) -> Result<()> {
    let arguments = collective.arguments();
    let (root, len) = (arguments.root, arguments.len);
    if root >= size {
        let last = size - 1;
        return Err(error!(
            Invalid,
            "root {root} is outside the team, whose ranks are 0 to {last}"
        ));
    }
    if len > MAX_BYTES / size as usize {
        return Err(error!(OutOfBounds, "no buffer holds {len} bytes for each of {size} members"));
    }
    let [read, written] = collective.parts(rank);
    for parts in [read, written].into_iter().flatten() {
        check_parts(parts, size)?;
    }
    written.map_or(Ok(()), check_disjoint)?;

    let own = |parts: Option<Parts<'_>>| parts.map(|parts| parts.lens[rank as usize]);
    let (sent, received) = match collective {
        Collective::Gatherv { .. } => (Some(len), own(written)),
        Collective::Scatterv { .. } => (own(read), Some(len)),
        _ => (own(read), own(written)),
    };
    if let Some((sent, received)) = sent.zip(received).filter(|(sent, received)| sent != received) {
        return Err(error!(
            Mismatch,
            "member {rank} sends itself {sent} bytes but expects {received}"
        ));
    }

    let unit = arguments.reduction.map_or(1, |reduction| reduction.element_size());
    let mut lens = read.iter().flat_map(|parts| parts.lens).chain([&len]);
    match lens.find(|len| !len.is_multiple_of(unit)) {
        Some(len) => {
            Err(error!(Invalid, "{len} bytes are not a whole number of {unit}-byte elements"))
        }
        None => Ok(()),
    }
}

fn check_parts(Parts { lens, offsets }: Parts<'_>, size: u32) -> Result<()> {
    for (what, list) in [("lengths", lens), ("offsets", offsets.unwrap_or(lens))] {
        if list.len() != size as usize {
            return Err(error!(Invalid, "{size} members need {size} {what}, not {}", list.len()));
        }
    }
    let total = lens.iter().fold(0, |total: usize, &len| total.saturating_add(len));
    let furthest = offsets.into_iter().flatten().zip(lens).filter(|(_, len)| **len > 0).max();
    let reach = total.max(furthest.map_or(0, |(&offset, _)| offset));
    if reach > MAX_BYTES {
        return Err(error!(OutOfBounds, "no buffer holds parts that reach byte {reach}"));
    }
    Ok(())
}

fn check_disjoint(Parts { lens, offsets }: Parts<'_>) -> Result<()> {
    let parts = offsets.into_iter().flatten().zip(lens).zip(0u32..);
    let mut parts: Vec<_> = parts.filter(|((_, len), _)| **len > 0).collect();
    parts.sort_unstable();
    for (((offset, len), first), ((next, _), second)) in parts.iter().zip(parts.iter().skip(1)) {
        if *offset + *len > **next {
            return Err(error!(Invalid, "the parts from members {first} and {second} overlap"));
        }
    }
    Ok(())
}
