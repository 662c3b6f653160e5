//! Collectives that wait.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::engine::{Data, MAX_NOTE};
use super::team::share;
use super::{Collective, Parts, Reducer, Reduction, Team};
use crate::{Buffer, Done, Failed, Outcome, Result, SharedBuffer, Transport, error};

/// Buffers up to this length are quicker copied than handed over, if their parts fit in notes.
const COPIED: usize = 8192;

/// Each of these advances the context until the collective is over here, or the context's
/// [`timeout`](Transport::timeout) passes, after which it goes on in the background.
///
/// The calls on slices copy them through library memory, and count in elements. Without an `input`
/// they work in place, as [`Collective`] describes. An output that a member has no use for, and
/// an input or parts that only the root needs, may be empty.
impl Team {
    /// Runs a collective on buffers, as [`start`](Self::start) does.
    #[inline]
    pub fn run(
        &self,
        context: &mut impl Transport,
        collective: Collective<'_>,
        input: Option<&SharedBuffer>,
        mut output: Buffer,
    ) -> Outcome {
        let longest = output.len().max(input.map_or(0, |it| it.len()));
        let (result, buffer) = if longest <= COPIED && collective.arguments().len <= MAX_NOTE {
            (
                self.run_borrowed(context, collective, input.map(|it| &**it), &mut output),
                Some(output),
            )
        } else {
            let mut output = Some(output);
            (
                self.see_through(
                    context,
                    &collective,
                    Data::Owned(input.map(share), &mut output),
                    true,
                ),
                output,
            )
        };
        match result {
            Ok(()) => Ok(Done::new(buffer, 0)),
            Err(error) => Err(Failed { error, buffer }),
        }
    }

    /// Runs a collective on borrowed bytes. If it fails, `output` is unchanged.
    #[inline]
    pub fn run_borrowed(
        &self,
        context: &mut impl Transport,
        collective: Collective<'_>,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<()> {
        self.see_through_on_loan(context, &collective, input, output)
    }

    /// Divides the team: those who give the same colour form a new one, ranked by `key` and then
    /// by their rank here. It is a collective, so members without a colour call it too.
    pub fn split(
        &self,
        context: &mut impl Transport,
        colour: Option<u32>,
        key: i64,
    ) -> Result<Option<Team>> {
        let (allgather, choices) = self.prepare_split(context, colour, key)?;
        let done = self.run(context, allgather, None, choices)?;
        self.finish_split(context, done)
    }

    /// Waits until every member has called it.
    #[inline]
    pub fn barrier(&self, context: &mut impl Transport) -> Result<()> {
        self.run_borrowed(context, Collective::Barrier, None, &mut [])
    }

    /// Copies the root's `data` to every member's.
    pub fn broadcast<T: Pod>(
        &self,
        context: &mut impl Transport,
        root: u32,
        data: &mut [T],
    ) -> Result<()> {
        self.run_typed(context, Collective::Broadcast { root, len: size_of_val(data) }, None, data)
    }

    /// Joins the members' inputs, of equal length, in the root's output.
    pub fn gather<T: Pod>(
        &self,
        context: &mut impl Transport,
        root: u32,
        input: Option<&[T]>,
        output: &mut [T],
    ) -> Result<()> {
        let len = match input {
            None if self.rank() == root => self.share(output)?,
            _ => own_len(input, output),
        };
        self.run_typed(context, Collective::Gather { root, len }, input, output)
    }

    /// Puts each member's input in its part of the root's output.
    pub fn gatherv<T: Pod>(
        &self,
        context: &mut impl Transport,
        root: u32,
        input: Option<&[T]>,
        output: &mut [T],
        parts: Parts<'_>,
    ) -> Result<()> {
        let parts = InBytes::of::<T>(parts);
        let len = match input {
            None if self.rank() == root => parts.len_of(root),
            _ => own_len(input, output),
        };
        self.run_typed(
            context,
            Collective::Gatherv { root, len, parts: parts.get() },
            input,
            output,
        )
    }

    /// Shares the root's input out equally among the members' outputs.
    pub fn scatter<T: Pod>(
        &self,
        context: &mut impl Transport,
        root: u32,
        input: Option<&[T]>,
        output: &mut [T],
    ) -> Result<()> {
        let in_place = input.is_none() && self.rank() == root;
        let len = if in_place { self.share(output)? } else { size_of_val(output) };
        self.run_typed(context, Collective::Scatter { root, len }, input, output)
    }

    /// Fills each member's output from its part of the root's input.
    pub fn scatterv<T: Pod>(
        &self,
        context: &mut impl Transport,
        root: u32,
        input: Option<&[T]>,
        parts: Parts<'_>,
        output: &mut [T],
    ) -> Result<()> {
        let parts = InBytes::of::<T>(parts);
        let in_place = input.is_none() && self.rank() == root;
        let len = if in_place { parts.len_of(root) } else { size_of_val(output) };
        let scatterv = Collective::Scatterv { root, len, parts: parts.get() };
        self.run_typed(context, scatterv, input, output)
    }

    /// Joins the members' inputs, of equal length, in every output.
    pub fn allgather<T: Pod>(
        &self,
        context: &mut impl Transport,
        input: Option<&[T]>,
        output: &mut [T],
    ) -> Result<()> {
        let len = input.map_or_else(|| self.share(output), |input| Ok(size_of_val(input)))?;
        self.run_typed(context, Collective::Allgather { len }, input, output)
    }

    /// Puts each member's input in its part of every output.
    pub fn allgatherv<T: Pod>(
        &self,
        context: &mut impl Transport,
        input: Option<&[T]>,
        output: &mut [T],
        parts: Parts<'_>,
    ) -> Result<()> {
        let parts = InBytes::of::<T>(parts);
        self.run_typed(context, Collective::Allgatherv { parts: parts.get() }, input, output)
    }

    /// Shares each member's input out equally among all outputs.
    pub fn alltoall<T: Pod>(
        &self,
        context: &mut impl Transport,
        input: Option<&[T]>,
        output: &mut [T],
    ) -> Result<()> {
        let len = self.share(input.unwrap_or(output))?;
        self.run_typed(context, Collective::Alltoall { len }, input, output)
    }

    /// Sends each member its part of the input, and receives its part of the output.
    pub fn alltoallv<T: Pod>(
        &self,
        context: &mut impl Transport,
        input: Option<&[T]>,
        send: Parts<'_>,
        output: &mut [T],
        receive: Parts<'_>,
    ) -> Result<()> {
        let (send, receive) = (InBytes::of::<T>(send), InBytes::of::<T>(receive));
        let alltoallv = Collective::Alltoallv { send: send.get(), receive: receive.get() };
        self.run_typed(context, alltoallv, input, output)
    }

    /// Combines the members' inputs, element by element, into the root's output.
    pub fn reduce<T: Pod>(
        &self,
        context: &mut impl Transport,
        root: u32,
        input: Option<&[T]>,
        output: &mut [T],
        reducer: impl Reducer<T>,
    ) -> Result<()> {
        self.run_reduction(context, input, output, reducer, |len, reduction| Collective::Reduce {
            root,
            len,
            reduction,
        })
    }

    /// Combines the members' inputs into every output, the same to the last bit.
    pub fn allreduce<T: Pod>(
        &self,
        context: &mut impl Transport,
        input: Option<&[T]>,
        output: &mut [T],
        reducer: impl Reducer<T>,
    ) -> Result<()> {
        self.run_reduction(context, input, output, reducer, |len, reduction| {
            Collective::Allreduce { len, reduction }
        })
    }

    /// Combines the members' inputs, and gives member `i` the next `counts[i]` elements.
    pub fn reduce_scatter<T: Pod>(
        &self,
        context: &mut impl Transport,
        input: Option<&[T]>,
        output: &mut [T],
        counts: &[usize],
        reducer: impl Reducer<T>,
    ) -> Result<()> {
        let (lens, reduction) = (&in_bytes::<T>(counts), &reducer.reduction()?);
        self.run_typed(context, Collective::ReduceScatter { lens, reduction }, input, output)
    }

    /// Combines the inputs of this member and those before it.
    pub fn scan<T: Pod>(
        &self,
        context: &mut impl Transport,
        input: Option<&[T]>,
        output: &mut [T],
        reducer: impl Reducer<T>,
    ) -> Result<()> {
        self.run_reduction(context, input, output, reducer, |len, reduction| Collective::Scan {
            len,
            reduction,
        })
    }

    /// Combines the inputs of the members before this one. Member 0's output is left as it is.
    pub fn exclusive_scan<T: Pod>(
        &self,
        context: &mut impl Transport,
        input: Option<&[T]>,
        output: &mut [T],
        reducer: impl Reducer<T>,
    ) -> Result<()> {
        self.run_reduction(context, input, output, reducer, |len, reduction| {
            Collective::ExclusiveScan { len, reduction }
        })
    }

    #[inline]
    fn run_reduction<T: Pod>(
        &self,
        context: &mut impl Transport,
        input: Option<&[T]>,
        output: &mut [T],
        reducer: impl Reducer<T>,
        collective: impl FnOnce(usize, &Reduction) -> Collective<'_>,
    ) -> Result<()> {
        let reduction = reducer.reduction()?;
        self.run_typed(context, collective(own_len(input, output), &reduction), input, output)
    }

    #[inline]
    fn run_typed<T: Pod>(
        &self,
        context: &mut impl Transport,
        collective: Collective<'_>,
        input: Option<&[T]>,
        output: &mut [T],
    ) -> Result<()> {
        self.run_borrowed(context, collective, input.map(cast_slice), cast_slice_mut(output))
    }

    /// The bytes of `whole` for each member.
    fn share<T>(&self, whole: &[T]) -> Result<usize> {
        let (count, size) = (whole.len(), self.size() as usize);
        if !count.is_multiple_of(size) {
            return Err(error!(
                Invalid,
                "{size} members cannot have equal parts of {count} elements"
            ));
        }
        Ok(size_of_val(whole) / size)
    }
}

fn own_len<T>(input: Option<&[T]>, output: &[T]) -> usize {
    size_of_val(input.unwrap_or(output))
}

fn in_bytes<T>(counts: &[usize]) -> Vec<usize> {
    counts.iter().map(|count| count.saturating_mul(size_of::<T>())).collect()
}

/// Parts that were given in elements.
struct InBytes {
    lens: Vec<usize>,
    offsets: Option<Vec<usize>>,
}

impl InBytes {
    fn of<T>(parts: Parts<'_>) -> Self {
        InBytes { lens: in_bytes::<T>(parts.lens), offsets: parts.offsets.map(in_bytes::<T>) }
    }

    fn get(&self) -> Parts<'_> {
        Parts { lens: &self.lens, offsets: self.offsets.as_deref() }
    }

    /// Too short a list is refused later, with a better message than this could give.
    fn len_of(&self, rank: u32) -> usize {
        self.lens.get(rank as usize).copied().unwrap_or(0)
    }
}
