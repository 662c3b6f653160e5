//! The baseline on MPI's own calls.

mod collectives;
mod datatype;
mod window;

use std::ffi::c_int;

use transport::mpi::ffi::{self, MPI_Comm, MPI_Request};
use transport::mpi::topology::{Communicator, SimpleCommunicator};
use transport::mpi::traits::AsRaw;
use transport::{Result, error};
use transport_mpi::call;

pub(super) use self::collectives::with_collectives;
use self::datatype::Datatype;
use self::window::Window;
use super::areas::Areas;
use super::{Area, Bare, Matching, Pairing, TAG, lacks};
use crate::workload::{Case, Shape, Test};

/// The bits of a tag that every MPI has.
const TAG_BITS: u64 = 0x7FFF;

pub(super) struct Mpi {
    /// Made for the first one-sided test, since not every MPI has windows on every network.
    window: Option<Window>,
    communicator: SimpleCommunicator,
    partner: c_int,
    capacity: usize,
    /// The window stands in for the exposed one.
    areas: Areas,
    requests: Vec<MPI_Request>,
    /// The types at the target and here.
    datatypes: Option<(Datatype, Datatype)>,
}

/// The arguments that sends and receives share, from the count to the communicator.
struct Message {
    len: c_int,
    partner: c_int,
    tag: c_int,
    communicator: MPI_Comm,
}

/// Calls a send or a receive of MPI's on a [`Message`].
macro_rules! transfer {
    ($function:ident($start:expr, $message:expr $(, $last:expr)?)) => {{
        let Message { len, partner, tag, communicator } = $message;
        call!($function($start, len, ffi::RSMPI_UINT8_T, partner, tag, communicator $(, $last)?))
    }};
}

impl Mpi {
    #[inline]
    fn message(&self, matching: Matching, len: usize) -> Message {
        let tag = if matching == Matching::Untagged { 0 } else { (TAG | 1) & TAG_BITS } as c_int;
        let communicator = self.communicator.as_raw();
        Message { len: len as c_int, partner: self.partner, tag, communicator }
    }

    /// Starts `count` operations, and waits for all of them.
    #[inline]
    fn all(&mut self, count: usize, start: impl Fn(&mut MPI_Request) -> Result<()>) -> Result<()> {
        // SAFETY: each request is live once it has been started.
        unsafe {
            self.requests.resize(count, ffi::RSMPI_REQUEST_NULL);
            self.requests.iter_mut().try_for_each(start)?;
            let requests = self.requests.as_mut_ptr();
            call!(MPI_Waitall(count as c_int, requests, ffi::RSMPI_STATUSES_IGNORE))
        }
    }
}

#[inline]
fn prepared<T>(part: &mut Option<T>) -> &mut T {
    part.as_mut().expect("the test has been prepared")
}

impl Bare for Mpi {
    fn open(pairing: Pairing<'_>) -> Result<Self> {
        let communicator = SimpleCommunicator::world().duplicate();
        // SAFETY: the communicator is live.
        unsafe { call!(MPI_Comm_set_errhandler(communicator.as_raw(), ffi::RSMPI_ERRORS_RETURN))? };
        Ok(Mpi {
            window: None,
            communicator,
            partner: pairing.partner.unwrap_or(pairing.rank) as c_int,
            capacity: pairing.capacity,
            areas: Areas::new(pairing.capacity),
            requests: Vec::new(),
            datatypes: None,
        })
    }

    fn memory(&mut self, area: Area) -> &mut [u8] {
        match area {
            Area::Exposed => prepared(&mut self.window).memory(),
            _ => self.areas.get(area),
        }
    }

    fn prepare(&mut self, case: &Case) -> Result<()> {
        if c_int::try_from(case.bytes).is_err() {
            return Err(lacks("count of 2 GiB or more"));
        }
        let one_sided =
            matches!(case.test, Test::Put | Test::Get | Test::TypedGet | Test::FetchAdd);
        if one_sided && self.window.is_none() {
            let window = Window::allocate(&self.communicator, self.partner, self.capacity);
            let unsupported = |cause| error!(Unsupported, "this MPI has no window here: {cause}");
            self.window = Some(window.map_err(unsupported)?);
        }
        Ok(())
    }

    #[inline]
    fn send(&mut self, matching: Matching, len: usize, count: usize) -> Result<()> {
        let from = self.areas.start(Area::Outgoing, len).cast();
        let message = self.message(matching, len);
        // SAFETY: the area has `len` bytes, and every send has ended when this returns.
        unsafe {
            match (matching, count) {
                (Matching::Synchronous, 1) => transfer!(MPI_Ssend(from, message)),
                (Matching::Synchronous, _) => {
                    self.all(count, |request| transfer!(MPI_Issend(from, message, request)))
                }
                (_, 1) => transfer!(MPI_Send(from, message)),
                _ => self.all(count, |request| transfer!(MPI_Isend(from, message, request))),
            }
        }
    }

    #[inline]
    fn receive(&mut self, matching: Matching, len: usize, count: usize) -> Result<()> {
        let to = self.areas.start(Area::Incoming, len).cast();
        let message = self.message(matching, len);
        // SAFETY: as for a send. The receives of a window share their memory, as in OSU's tests.
        unsafe {
            match count {
                1 => transfer!(MPI_Recv(to, message, ffi::RSMPI_STATUS_IGNORE)),
                _ => self.all(count, |request| transfer!(MPI_Irecv(to, message, request))),
            }
        }
    }

    #[inline]
    fn put(&mut self, len: usize) -> Result<()> {
        prepared(&mut self.window).put(&self.areas.get(Area::Outgoing)[..len])
    }

    #[inline]
    fn get(&mut self, len: usize) -> Result<()> {
        prepared(&mut self.window).get(&mut self.areas.get(Area::Incoming)[..len])
    }

    #[inline]
    fn fetch_add(&mut self) -> Result<u64> {
        prepared(&mut self.window).fetch_add()
    }

    fn prepare_typed(&mut self, there: &Shape, here: &Shape, len: usize) -> Result<()> {
        self.datatypes = Some((Datatype::new(there, len)?, Datatype::new(here, len)?));
        Ok(())
    }

    #[inline]
    fn typed_get(&mut self) -> Result<()> {
        let (there, here) = prepared(&mut self.datatypes);
        prepared(&mut self.window).get_typed(self.areas.get(Area::Incoming), here, there)
    }
}
