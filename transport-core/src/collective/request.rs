//! What a collective is asked to do.

use super::Reduction;

/// One collective operation. Lengths and offsets count bytes, and `root` is a rank in the team.
///
/// An operation reads an *input* buffer and writes an *output* buffer, from their starts; either
/// may be longer than needed. Without an input it works *in place*: what it would read from the
/// input lies in the output, at its start unless the variant says otherwise.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Collective<'a> {
    /// Completes once every member has started it.
    Barrier,
    /// Copies the root's `len` bytes to the output of every other member.
    Broadcast { root: u32, len: usize },
    /// Puts each member's `len` bytes in the root's output, in rank order. In place, the root's
    /// own part is already where it belongs.
    Gather { root: u32, len: usize },
    /// Like `Gather`, but `len` is each member's own. Only the root's `parts` count.
    Gatherv { root: u32, len: usize, parts: Parts<'a> },
    /// Gives each member `len` bytes of the root's input, in rank order. In place, the root's own
    /// part stays where it is.
    Scatter { root: u32, len: usize },
    /// Like `Scatter`, but `len` is each member's own. Only the root's `parts` count.
    Scatterv { root: u32, len: usize, parts: Parts<'a> },
    /// Puts each member's `len` bytes in every output, in rank order. In place, each member's own
    /// part is already where it belongs.
    Allgather { len: usize },
    /// Like `Allgather`, with a length for each member. The offsets may differ between members.
    Allgatherv { parts: Parts<'a> },
    /// Sends the `i`th `len` bytes of the input to member `i`, and receives likewise.
    Alltoall { len: usize },
    /// Like `Alltoall`, with a length for each pair of members and each direction.
    Alltoallv { send: Parts<'a>, receive: Parts<'a> },
    /// Combines the members' `len` bytes, element by element, into the root's output.
    Reduce { root: u32, len: usize, reduction: &'a Reduction },
    /// Like `Reduce`, but every member gets the result, the same to the last bit.
    Allreduce { len: usize, reduction: &'a Reduction },
    /// Combines inputs as long as all `lens` together, and gives member `i` the `i`th part.
    ReduceScatter { lens: &'a [usize], reduction: &'a Reduction },
    /// Gives member `i` the combination of the inputs of members `0..=i`.
    Scan { len: usize, reduction: &'a Reduction },
    /// Gives member `i` the combination of the inputs of members `0..i`. Member 0's output is left
    /// as it is.
    ExclusiveScan { len: usize, reduction: &'a Reduction },
}

/// Where each member's part lies in a buffer. Parts that are written must not overlap.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parts<'a> {
    pub(super) lens: &'a [usize],
    pub(super) offsets: Option<&'a [usize]>,
}

impl<'a> Parts<'a> {
    /// Parts that follow one another from the start of the buffer, in rank order.
    pub const fn packed(lens: &'a [usize]) -> Self {
        Parts { lens, offsets: None }
    }

    /// Parts at offsets of their own. The bytes between them are left as they are.
    pub const fn placed(lens: &'a [usize], offsets: &'a [usize]) -> Self {
        Parts { lens, offsets: Some(offsets) }
    }
}

/// The arguments of any collective, in one form.
#[derive(Clone, Copy)]
pub(super) struct Arguments<'a> {
    /// An index into `NAMES`.
    pub(super) kind: u8,
    pub(super) root: u32,
    pub(super) len: usize,
    pub(super) reduction: Option<&'a Reduction>,
}

const NAMES: [&str; 15] = [
    "barrier",
    "broadcast",
    "gather",
    "gatherv",
    "scatter",
    "scatterv",
    "allgather",
    "allgatherv",
    "alltoall",
    "alltoallv",
    "reduce",
    "allreduce",
    "reduce-scatter",
    "scan",
    "exclusive scan",
];

impl<'a> Collective<'a> {
    /// The operation's name, in lower case.
    pub fn name(&self) -> &'static str {
        NAMES[usize::from(self.arguments().kind)]
    }

    #[inline]
    pub(super) fn arguments(&self) -> Arguments<'a> {
        let (kind, root, len, reduction) = match *self {
            Self::Barrier => (0, 0, 0, None),
            Self::Broadcast { root, len } => (1, root, len, None),
            Self::Gather { root, len } => (2, root, len, None),
            Self::Gatherv { root, len, .. } => (3, root, len, None),
            Self::Scatter { root, len } => (4, root, len, None),
            Self::Scatterv { root, len, .. } => (5, root, len, None),
            Self::Allgather { len } => (6, 0, len, None),
            Self::Allgatherv { .. } => (7, 0, 0, None),
            Self::Alltoall { len } => (8, 0, len, None),
            Self::Alltoallv { .. } => (9, 0, 0, None),
            Self::Reduce { root, len, reduction } => (10, root, len, Some(reduction)),
            Self::Allreduce { len, reduction } => (11, 0, len, Some(reduction)),
            Self::ReduceScatter { reduction, .. } => (12, 0, 0, Some(reduction)),
            Self::Scan { len, reduction } => (13, 0, len, Some(reduction)),
            Self::ExclusiveScan { len, reduction } => (14, 0, len, Some(reduction)),
        };
        Arguments { kind, root, len, reduction }
    }

    /// Whether every member needs something from every other.
    pub(super) fn is_mutual(&self) -> bool {
        use Collective::*;
        matches!(
            self,
            Barrier
                | Allgather { .. }
                | Allgatherv { .. }
                | Alltoall { .. }
                | Alltoallv { .. }
                | Allreduce { .. }
                | ReduceScatter { .. }
        )
    }

    /// The parts of the input and of the output that member `rank` has to name.
    #[inline]
    pub(super) fn parts(&self, rank: u32) -> [Option<Parts<'a>>; 2] {
        match *self {
            Self::Gatherv { root, parts, .. } if rank == root => [None, Some(parts)],
            Self::Scatterv { root, parts, .. } if rank == root => [Some(parts), None],
            Self::Allgatherv { parts } => [None, Some(parts)],
            Self::Alltoallv { send, receive } => [Some(send), Some(receive)],
            Self::ReduceScatter { lens, .. } => [Some(Parts::packed(lens)), None],
            _ => [None, None],
        }
    }
}
