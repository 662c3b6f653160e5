//! A checked collective with its schedule, and the cache of them that each team keeps.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::engine::{MAX_NOTE, NeighbourId};
use super::request::Arguments;
use super::schedule::{Area, FEW, Schedule, Seat, Source, Step};
use super::{Collective, Parts, Reduction, digest};
use crate::{Error, Result, error};

/// Far beyond any memory, and small enough that a schedule's sums of offsets cannot overflow.
const MAX_BYTES: usize = 1 << (usize::BITS - 8);
const CACHED_PLANS: usize = 16;

/// What all members must agree on. Every message carries it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Signature {
    /// The length, if it is common to all members.
    pub(super) len: u64,
    /// A hash of everything else.
    pub(super) rest: u32,
}

/// All that decides a schedule, but for the seat and the lists of parts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Outline {
    /// The kind, the source and the root, which are compared as one.
    form: u64,
    len: usize,
    reduction: u64,
}

impl Outline {
    #[inline(always)]
    pub(super) fn of(
        Arguments { kind, root, len, reduction }: Arguments<'_>,
        source: Source,
    ) -> Self {
        let source = u64::from(source.in_place) << 8 | u64::from(source.private) << 9;
        let form = u64::from(root) << 32 | source | u64::from(kind);
        Outline { form, len, reduction: reduction.map_or(0, Reduction::identity) }
    }
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) name: &'static str,
    pub(super) signature: Signature,
    pub(super) schedule: Schedule,
    /// Whether the output's bytes matter before the schedule writes them: as its input, or as
    /// gaps between its parts.
    pub(super) needs_output: bool,
    /// Whether every member needs every other's data, so that none can run ahead or sits idle.
    pub(super) is_mutual: bool,
    /// For each step, the neighbour that its data may pass to or from as a note.
    pub(super) neighbours: Vec<Option<NeighbourId>>,
    /// The neighbours that it receives from.
    pub(super) heard: Vec<NeighbourId>,
    /// Whether it is short, receives only notes, and runs no function of the user's.
    pub(super) is_brief: bool,
    takes_notes: bool,
    outline: Outline,
    /// The lengths and offsets of each list of parts.
    parts: Vec<(Vec<usize>, Option<Vec<usize>>)>,
}

impl Plan {
    pub(super) fn new(collective: &Collective<'_>, seat: Seat, source: Source) -> Result<Self> {
        let name = collective.name();
        check(collective, seat).map_err(|error| error.during(name))?;
        let arguments = collective.arguments();
        let outline = Outline::of(arguments, source);
        let (len, lens) = match *collective {
            Collective::Gatherv { .. } | Collective::Scatterv { .. } => (0, &[][..]),
            Collective::Allgatherv { parts: Parts { lens, .. } }
            | Collective::ReduceScatter { lens, .. } => (lens.iter().sum(), lens),
            _ => (outline.len, &[][..]),
        };
        let common = [arguments.kind.into(), arguments.root.into(), outline.reduction];
        let rest = digest(common.into_iter().chain(lens.iter().map(|&len| len as u64))) as u32;
        let parts = collective.parts(seat.rank).into_iter().flatten();
        let has_gaps = collective.parts(seat.rank)[1].is_some_and(|parts| parts.offsets.is_some());
        Ok(Plan {
            name,
            signature: Signature { len: len as u64, rest },
            schedule: Schedule::new(collective, seat, source),
            needs_output: source.in_place || has_gaps,
            is_mutual: collective.is_mutual(),
            neighbours: Vec::new(),
            heard: Vec::new(),
            is_brief: collective.arguments().reduction.is_none_or(Reduction::is_built_in),
            takes_notes: seat.mapped,
            outline,
            parts: parts.map(|p| (p.lens.to_vec(), p.offsets.map(<[_]>::to_vec))).collect(),
        })
    }

    /// Chooses the steps whose data may pass as notes, given how to `befriend` a member.
    ///
    /// Notes keep no order with messages, so one may only
    /// stand for all that a collective sends to its reader.
    pub(super) fn find_neighbours(&mut self, mut befriend: impl FnMut(u32) -> NeighbourId) {
        let mut sends = FxHashMap::<u32, usize>::default();
        for step in &self.schedule.steps {
            if let Step::Send { peer, .. } = *step {
                *sends.entry(peer).or_default() += 1;
            }
        }
        self.takes_notes &= sends.len() <= FEW as usize;
        for step in &self.schedule.steps {
            self.neighbours.push(match *step {
                Step::Send { peer, from } => {
                    self.is_brief &= from.len <= MAX_NOTE;
                    let is_note = self.takes_notes && from.len <= MAX_NOTE && sends[&peer] == 1;
                    is_note.then(|| befriend(peer))
                }
                Step::Receive { peer, target } => {
                    let is_note = self.takes_notes && target.into.len <= MAX_NOTE;
                    let neighbour = is_note.then(|| befriend(peer));
                    self.is_brief &= is_note;
                    self.heard.extend(neighbour);
                    neighbour
                }
                Step::Local { from, .. } => {
                    self.is_brief &= from.len <= FEW as usize * MAX_NOTE;
                    None
                }
                Step::Wait => None,
            });
        }
    }

    #[inline]
    fn has_parts_of(&self, collective: &Collective<'_>, rank: u32) -> bool {
        self.parts.is_empty()
            || (self.parts.iter().zip(collective.parts(rank).into_iter().flatten()))
                .all(|((lens, offsets), p)| lens == p.lens && offsets.as_deref() == p.offsets)
    }

    /// Fails unless buffers of these lengths hold all that the schedule touches.
    #[inline(always)]
    pub(super) fn check_buffers(&self, input: usize, output: usize) -> Result<()> {
        for (area, has) in [(Area::Input, input), (Area::Output, output)] {
            if self.schedule.extent(area) > has {
                return Err(self.too_short(area, has));
            }
        }
        Ok(())
    }

    #[cold]
    fn too_short(&self, area: Area, has: usize) -> Error {
        let (name, needs) = (self.name, self.schedule.extent(area));
        let what = if area == Area::Input { "input" } else { "output" };
        error!(OutOfBounds, "{name}: needs {needs} bytes of {what}, not {has}")
    }
}

/// The plans that a team used last, the latest first.
#[derive(Default)]
pub(super) struct Plans(Vec<Arc<Plan>>);

impl Plans {
    /// The latest plan, if it has this outline and no lists of parts.
    #[inline(always)]
    pub(super) fn repeated(&self, outline: Outline) -> Option<&Plan> {
        self.0
            .first()
            .map(|plan| &**plan)
            .filter(|plan| plan.outline == outline && plan.parts.is_empty())
    }

    /// Makes the collective's plan the latest, if it is here.
    pub(super) fn recall(
        &mut self,
        collective: &Collective<'_>,
        outline: Outline,
        rank: u32,
    ) -> bool {
        let suits =
            |plan: &Arc<Plan>| plan.outline == outline && plan.has_parts_of(collective, rank);
        let Some(at) = self.0.iter().position(suits) else { return false };
        (0..at).rev().for_each(|before| self.0.swap(before, before + 1));
        true
    }

    #[inline(always)]
    pub(super) fn latest(&self) -> &Arc<Plan> {
        &self.0[0]
    }

    pub(super) fn keep(&mut self, plan: Plan) {
        self.0.truncate(CACHED_PLANS - 1);
        self.0.insert(0, Arc::new(plan));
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
