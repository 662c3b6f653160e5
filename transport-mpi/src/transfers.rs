//! Starting MPI's non-blocking operations, and finding those that have ended.

use std::ffi::c_int;

use mpi::ffi::{self, MPI_Aint, MPI_Datatype, MPI_Request, MPI_Status, MPI_Win};
use transport_core::driver::Local;
use transport_core::{AtomicType, Result};

use crate::call;
use crate::library::{count, failure};

/// Requests that MPI has yet to complete, each with a note of what it is for.
pub(crate) struct InFlight<T> {
    requests: Vec<MPI_Request>,
    notes: Vec<T>,
    indices: Vec<c_int>,
    statuses: Vec<MPI_Status>,
}

impl<T> InFlight<T> {
    pub fn new() -> Self {
        let (indices, statuses) = (Vec::new(), Vec::new());
        InFlight { requests: Vec::new(), notes: Vec::new(), indices, statuses }
    }

    #[inline]
    pub fn push(&mut self, request: MPI_Request, note: T) {
        self.requests.push(request);
        self.notes.push(note);
    }

    pub fn notes(&self) -> &[T] {
        &self.notes
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&mut MPI_Request, &mut T)> {
        self.requests.iter_mut().zip(&mut self.notes)
    }

    /// Hands over the notes of the requests that have ended.
    ///
    /// # Safety
    /// The caller must hold a pass.
    #[inline]
    pub unsafe fn reap(&mut self, mut ended: impl FnMut(T, Result<()>)) {
        let (len, mut done) = (self.requests.len(), 0);
        if len == 0 {
            return;
        }
        // SAFETY: a status is plain data, and the three arrays have `len` elements or more.
        let code = unsafe {
            if self.indices.len() < len {
                self.indices.resize(len, 0);
                self.statuses.resize(len, std::mem::zeroed());
            }
            let (indices, statuses) = (self.indices.as_mut_ptr(), self.statuses.as_mut_ptr());
            ffi::MPI_Testsome(count(len), self.requests.as_mut_ptr(), &mut done, indices, statuses)
        };
        let done = usize::try_from(done).unwrap_or(0);
        let failures: Vec<_> = match code {
            0 => Vec::new(),
            _ => self.indices[..done].iter().copied().zip(self.statuses.clone()).collect(),
        };
        // Highest index first, so that a removal moves none of the others.
        self.indices[..done].sort_unstable();
        for &index in self.indices[..done].iter().rev() {
            self.requests.swap_remove(index as usize);
            let result = match failures.iter().find(|(failed, _)| *failed == index) {
                Some((_, status)) if status.MPI_ERROR != 0 => {
                    Err(failure("an MPI transfer", status.MPI_ERROR))
                }
                _ => Ok(()),
            };
            ended(self.notes.swap_remove(index as usize), result);
        }
    }
}

impl<T> Drop for InFlight<T> {
    fn drop(&mut self) {
        // MPI cannot withdraw a send, so the memory that the notes own has to stay.
        self.notes.drain(..).for_each(std::mem::forget);
    }
}

/// The other end of a message.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub communicator: ffi::MPI_Comm,
    pub rank: c_int,
    pub tag: c_int,
}

/// A place in a peer's window.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub window: MPI_Win,
    pub rank: c_int,
    pub address: MPI_Aint,
}

/// Calls a non-blocking MPI function on the bytes of a [`Local`], and gives its request.
macro_rules! request {
    ($function:ident($local:expr, $($argument:expr),*)) => {{
        let (start, mut request) = ($local.start.as_ptr().cast(), ffi::RSMPI_REQUEST_NULL);
        call!($function(start, $($argument,)* &mut request)).map(|()| request)
    }};
}

// Each method needs the caller to hold a pass, and its local memory to outlive the request.
impl Envelope {
    #[inline]
    pub unsafe fn send(self, from: Local) -> Result<MPI_Request> {
        let Envelope { communicator, rank, tag } = self;
        // SAFETY: as the caller promises.
        unsafe {
            request!(MPI_Isend(from, count(from.len), ffi::RSMPI_UINT8_T, rank, tag, communicator))
        }
    }

    pub unsafe fn receive(self, to: Local) -> Result<MPI_Request> {
        let Envelope { communicator, rank, tag } = self;
        // SAFETY: as the caller promises.
        unsafe {
            request!(MPI_Irecv(to, count(to.len), ffi::RSMPI_UINT8_T, rank, tag, communicator))
        }
    }
}

// As above, and the target must lie in attached memory.
impl Target {
    pub unsafe fn write(self, from: Local) -> Result<MPI_Request> {
        let Target { window, rank, address } = self;
        // SAFETY: as the caller promises.
        unsafe {
            let (len, byte) = (count(from.len), ffi::RSMPI_UINT8_T);
            request!(MPI_Rput(from, len, byte, rank, address, len, byte, window))
        }
    }

    pub unsafe fn read(self, to: Local) -> Result<MPI_Request> {
        let Target { window, rank, address } = self;
        // SAFETY: as the caller promises.
        unsafe {
            let (len, byte) = (count(to.len), ffi::RSMPI_UINT8_T);
            request!(MPI_Rget(to, len, byte, rank, address, len, byte, window))
        }
    }

    pub unsafe fn add(
        self,
        element: AtomicType,
        operands: Local,
        results: Option<Local>,
    ) -> Result<MPI_Request> {
        let Target { window, rank, address } = self;
        let (n, kind) = (count(operands.len / element.size()), datatype(element));
        // SAFETY: as the caller promises.
        unsafe {
            let sum = ffi::RSMPI_SUM;
            match results.map(|results| results.start.as_ptr().cast()) {
                Some(old) => request!(MPI_Rget_accumulate(
                    operands, n, kind, old, n, kind, rank, address, n, kind, sum, window
                )),
                None => request!(MPI_Raccumulate(
                    operands, n, kind, rank, address, n, kind, sum, window
                )),
            }
        }
    }
}

/// Signed integers go as unsigned ones, whose sums wrap.
fn datatype(element: AtomicType) -> MPI_Datatype {
    // SAFETY: these are constants.
    unsafe {
        match element {
            AtomicType::U32 | AtomicType::I32 => ffi::RSMPI_UINT32_T,
            AtomicType::U64 | AtomicType::I64 => ffi::RSMPI_UINT64_T,
            AtomicType::F32 => ffi::RSMPI_FLOAT,
            AtomicType::F64 => ffi::RSMPI_DOUBLE,
        }
    }
}

/// Gives the request back unless it has ended already, as many do within a host.
///
/// # Safety
/// The request must be live, and the caller must hold a pass.
#[inline]
pub(crate) unsafe fn unless_ended(mut request: MPI_Request) -> Result<Option<MPI_Request>> {
    let mut done = 0;
    // SAFETY: as the caller promises.
    unsafe { call!(MPI_Test(&mut request, &mut done, ffi::RSMPI_STATUS_IGNORE))? };
    Ok((done == 0).then_some(request))
}
