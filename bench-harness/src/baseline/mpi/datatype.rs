//! MPI's form of a [`Shape`].

use std::ffi::c_int;
use std::ops::Range;

use transport::Result;
use transport::mpi::ffi::{self, MPI_Aint, MPI_Datatype};
use transport_mpi::call;

use crate::workload::Shape;

/// A derived datatype, of which one element holds all the bytes.
pub(super) struct Datatype {
    pub handle: MPI_Datatype,
    /// The memory that it needs.
    pub span: usize,
}

impl Datatype {
    /// The first `len` packed bytes of a shape: whole repetitions, and then part of one.
    pub fn new(shape: &Shape, len: usize) -> Result<Self> {
        let mut datatype = match shape.runs.iter().map(Range::len).sum::<usize>() {
            0 => Self::of_runs(shape.pieces(len))?,
            packed => {
                let one = Self::of_runs(shape.runs.iter().cloned())?;
                let rest = Self::of_runs(shape.pieces(len % packed))?;
                let (count, extent) = (len / packed, shape.extent as MPI_Aint);
                // SAFETY: the types are live, and each array has two elements.
                unsafe {
                    let whole = Self::made(|new| {
                        call!(MPI_Type_create_hvector(count as c_int, 1, extent, one.handle, new))
                    })?;
                    let (ones, starts) = ([1; 2], [0, count as MPI_Aint * extent]);
                    let parts = [whole.handle, rest.handle];
                    let (ones, starts, parts) = (ones.as_ptr(), starts.as_ptr(), parts.as_ptr());
                    match len % packed {
                        0 => whole,
                        _ => Self::made(|new| {
                            call!(MPI_Type_create_struct(2, ones, starts, parts, new))
                        })?,
                    }
                }
            }
        };
        datatype.span = shape.span(len);
        // SAFETY: the type is live.
        unsafe { call!(MPI_Type_commit(&mut datatype.handle))? };
        Ok(datatype)
    }

    fn of_runs(runs: impl Iterator<Item = Range<usize>>) -> Result<Self> {
        let (lens, starts): (Vec<_>, Vec<_>) =
            runs.map(|run| (run.len() as c_int, run.start as MPI_Aint)).unzip();
        let (count, lens, starts) = (lens.len() as c_int, lens.as_ptr(), starts.as_ptr());
        // SAFETY: both arrays have `count` elements.
        Self::made(|new| unsafe {
            call!(MPI_Type_create_hindexed(count, lens, starts, ffi::RSMPI_UINT8_T, new))
        })
    }

    fn made(make: impl FnOnce(&mut MPI_Datatype) -> Result<()>) -> Result<Self> {
        // SAFETY: this is a constant.
        let mut handle = unsafe { ffi::RSMPI_DATATYPE_NULL };
        make(&mut handle).map(|()| Datatype { handle, span: 0 })
    }
}

impl Drop for Datatype {
    fn drop(&mut self) {
        // SAFETY: the type is ours, and MPI keeps what those derived from it need.
        unsafe { ffi::MPI_Type_free(&mut self.handle) };
    }
}
