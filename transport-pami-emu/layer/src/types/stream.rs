//! A range of a type's packed bytes, laid over memory.

use std::borrow::Cow;
use std::ops::Range;

use transport::{Result, Sink, Source, error};

use super::{DataFunction, Type};

/// Some packed bytes of a type, which repeats without end.
///
/// Each method takes memory and an `origin`, the index of the type's displacement 0 in it.
#[derive(Clone, Copy, Debug)]
pub struct Stream<'a> {
    /// The type.
    pub ty: &'a Type,
    /// The position of the first byte in the stream.
    pub offset: usize,
    /// How many bytes there are.
    pub len: usize,
}

impl<'a> Stream<'a> {
    /// The first `len` bytes.
    #[inline]
    pub fn new(ty: &'a Type, len: usize) -> Self {
        Stream { ty, offset: 0, len }
    }

    /// The displacements that it touches.
    #[inline]
    pub fn reach(&self) -> Result<Range<isize>> {
        self.ty.0.layout.bounds(self.offset, self.len)
    }

    /// Where it begins if its type has no holes. An empty one needs no memory, whatever its offset.
    #[inline]
    fn first_byte(&self, origin: usize) -> usize {
        if self.len == 0 { 0 } else { origin.wrapping_add(self.offset) }
    }

    /// What a typed send or put reads.
    #[inline]
    pub fn source(&self, memory: impl Into<Source>, origin: usize) -> Source {
        match self.ty.holes() {
            None => memory.into().range(self.first_byte(origin), self.len),
            Some(layout) => memory.into().typed(origin, layout, self.len).starting_at(self.offset),
        }
    }

    /// What a typed receive or get writes. Fails if `function` is not defined on the type.
    #[inline]
    pub fn sink(
        &self,
        memory: impl Into<Sink>,
        origin: usize,
        function: &DataFunction,
    ) -> Result<Sink> {
        let sink = match self.ty.holes() {
            None => memory.into().range(self.first_byte(origin), self.len),
            Some(layout) => memory.into().typed(origin, layout, self.len).starting_at(self.offset),
        };
        self.check_whole_atoms(function)?;
        Ok(match function.combine(self.ty)? {
            Some(combine) => sink.combining(combine),
            None => sink,
        })
    }

    #[inline]
    fn check_whole_atoms(&self, function: &DataFunction) -> Result<()> {
        let Stream { ty, offset, len } = *self;
        let atom = match function {
            DataFunction::Copy | DataFunction::Noop => return Ok(()),
            DataFunction::Predefined(_) => ty.element().map_or(1, |element| element.size()),
            DataFunction::User(_) => ty.atom(),
        };
        if offset.is_multiple_of(atom) && len.is_multiple_of(atom) {
            return Ok(());
        }
        Err(error!(
            Invalid,
            "{function:?} takes whole atoms of {atom} bytes, not {len} bytes from position {offset}"
        ))
    }

    /// Gathers the bytes. With [`unpack`](Self::unpack), this is PAMI's local transform.
    pub fn pack<'m>(&self, memory: &'m [u8], origin: usize) -> Result<Cow<'m, [u8]>> {
        let run =
            memory.get(origin.wrapping_add(self.offset)..).and_then(|rest| rest.get(..self.len));
        if let Some(run) = run.filter(|_| self.ty.holes().is_none()) {
            return Ok(run.into());
        }
        let mut packed = Vec::new();
        packed
            .try_reserve_exact(self.len)
            .map_err(|_| error!(TooLarge, "cannot pack {} bytes", self.len))?;
        packed.resize(self.len, 0);
        self.ty.0.layout.pack(memory, origin, self.offset, &mut packed)?;
        Ok(packed.into())
    }

    /// Scatters `packed`, which has the stream's length, and combines it with what is there.
    pub fn unpack(
        &self,
        memory: &mut [u8],
        origin: usize,
        mut packed: &[u8],
        function: &DataFunction,
    ) -> Result<()> {
        let (layout, len) = (&self.ty.0.layout, self.len);
        if packed.len() != len {
            return Err(error!(Invalid, "a stream of {len} bytes cannot take {}", packed.len()));
        }
        if let DataFunction::Copy = function {
            return layout.unpack(memory, origin, self.offset, packed);
        }
        self.check_whole_atoms(function)?;
        let (reduction, reach) = (function.reduction(self.ty)?, self.reach()?);
        let touched =
            origin.wrapping_add_signed(reach.start)..origin.wrapping_add_signed(reach.end);
        let touched = memory.get_mut(touched).ok_or_else(|| {
            error!(
                OutOfBounds,
                "displacements {reach:?} from index {origin} lie outside the memory"
            )
        })?;
        for (at, len) in layout.runs(self.offset, len) {
            let source = packed.split_off(..len).unwrap_or_default();
            reduction.apply(&mut touched[at.abs_diff(reach.start)..][..len], source);
        }
        Ok(())
    }
}
