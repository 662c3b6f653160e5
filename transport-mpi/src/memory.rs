//! The windows of the provider `rma`, and the memory in them.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Range;
use std::ptr::{NonNull, with_exposed_provenance_mut};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use mpi::ffi::{self, MPI_Aint, MPI_Comm, MPI_Win};
use parking_lot::Mutex;
use transport_core::roster::Placement;
use transport_core::{Result, error};

use crate::call;
use crate::pool::{Part, Pool};
use crate::runtime::{Handle, KEPT};

/// What Open MPI allows on every network.
const MAX_ATTACHMENTS: usize = 32;

/// The numbers of a job's windows.
const DYNAMIC: u8 = 0;
const SHARED: u8 = 1;

/// A place in a rank's windows. Its bytes are the key to it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Place {
    pub address: MPI_Aint,
    pub len: usize,
    pub window: u8,
}

/// A job's windows, which are open to every rank at all times.
pub(crate) struct Windows {
    /// The dynamic one, and on one host that of the pool.
    pub handles: Vec<Handle<MPI_Win>>,
    pub pool: Option<Arc<Pool>>,
    attachments: Mutex<Vec<Attachment>>,
    /// By rank, the parts of the pool's window that keys have led to.
    parts: Mutex<BTreeMap<c_int, Option<Part>>>,
}

/// Whole pages, since that is how MPI tells whether attachments overlap, which they must not.
struct Attachment {
    pages: Range<usize>,
    users: usize,
}

impl Windows {
    /// # Safety
    /// The communicator must be live, and the caller must hold a pass.
    pub unsafe fn create(ranks: MPI_Comm, placement: &Placement) -> Result<Self> {
        let mut windows = Windows {
            handles: Vec::new(),
            pool: None,
            attachments: Mutex::default(),
            parts: Mutex::default(),
        };
        // SAFETY: as the caller promises.
        unsafe {
            let mut dynamic = ffi::RSMPI_WIN_NULL;
            call!(MPI_Win_create_dynamic(ffi::RSMPI_INFO_NULL, ranks, &mut dynamic)).map_err(
                |cause| {
                    error!(
                        Unavailable,
                        "this MPI has no dynamic windows between these ranks ({cause}): leave \
                         out the provider `rma` to get RMA over messages"
                    )
                },
            )?;
            windows.add(dynamic)?;
            if placement.is_one_host() && placement.size() > 1 {
                match Pool::create(ranks, placement) {
                    Ok((shared, pool)) => windows.add(shared).map(|()| windows.pool = pool)?,
                    Err(error) => tracing::warn!(%error, "all regions go in the dynamic window"),
                }
            }
        }
        Ok(windows)
    }

    unsafe fn add(&mut self, window: MPI_Win) -> Result<()> {
        // SAFETY: the window is live, and nobody takes an exclusive lock on it.
        unsafe {
            call!(MPI_Win_set_errhandler(window, ffi::RSMPI_ERRORS_RETURN))?;
            call!(MPI_Win_lock_all(ffi::MPI_MODE_NOCHECK as _, window))?;
        }
        KEPT.lock().windows.push(Handle(window));
        self.handles.push(Handle(window));
        Ok(())
    }

    /// Lets peers reach the memory, sharing an attachment that covers it already.
    ///
    /// # Safety
    /// The memory must stay valid until `conceal`, and the caller must hold a pass.
    pub unsafe fn expose(&self, memory: NonNull<[u8]>) -> Result<Place> {
        if let Some(address) = self.pool.as_ref().and_then(|pool| pool.displacement_of(memory)) {
            return Ok(Place { address: address as MPI_Aint, len: memory.len(), window: SHARED });
        }
        let (start, page) = (memory.as_ptr().expose_provenance(), rustix::param::page_size());
        let pages = start / page * page..(start + memory.len()).next_multiple_of(page);
        let mut attachments = self.attachments.lock();
        let full = attachments.len() == MAX_ATTACHMENTS;
        let overlaps = |old: &Range<usize>| old.start < pages.end && pages.start < old.end;
        match attachments.iter_mut().find(|old| overlaps(&old.pages)) {
            Some(old) if old.pages.start <= pages.start && pages.end <= old.pages.end => {
                old.users += 1;
            }
            None if !full => {
                let (base, len) = (with_exposed_provenance_mut(pages.start), pages.len());
                // SAFETY: the pages are mapped, and no part of them is attached.
                unsafe { call!(MPI_Win_attach(self.dynamic(), base, len as MPI_Aint))? };
                attachments.push(Attachment { pages, users: 1 });
            }
            _ => {
                return Err(error!(
                    Unavailable,
                    "an MPI window holds at most {MAX_ATTACHMENTS} regions, on separate pages"
                ));
            }
        }
        Ok(Place { address: start as MPI_Aint, len: memory.len(), window: DYNAMIC })
    }

    /// Where a place of this rank's lies here, if it is in shared memory. It stays mapped.
    ///
    /// # Safety
    /// The caller must hold a pass.
    pub unsafe fn map(&self, rank: c_int, place: Place) -> Option<NonNull<u8>> {
        let window = self.handles.get(usize::from(SHARED)).filter(|_| place.window == SHARED)?.0;
        let mut parts = self.parts.lock();
        // SAFETY: the window is the shared one, and lives until MPI ends.
        let part = parts.entry(rank).or_insert_with(|| unsafe { Part::map(window, rank) });
        part.as_ref()?.locate(place.address as usize, place.len)
    }

    fn dynamic(&self) -> MPI_Win {
        self.handles[usize::from(DYNAMIC)].0
    }

    /// Undoes one `expose`.
    ///
    /// # Safety
    /// The caller must hold a pass.
    pub unsafe fn conceal(&self, place: Place) {
        let (address, attached) = (place.address as usize, place.window == DYNAMIC);
        let mut attachments = self.attachments.lock();
        let index = attachments.iter().position(|old| attached && old.pages.contains(&address));
        let Some(index) = index else { return };
        attachments[index].users -= 1;
        if attachments[index].users == 0 {
            let base = with_exposed_provenance_mut(attachments.swap_remove(index).pages.start);
            // SAFETY: this is the base of an attachment.
            if let Err(error) = unsafe { call!(MPI_Win_detach(self.dynamic(), base)) } {
                tracing::warn!(%error, "memory stays attached to the window");
            }
        }
    }
}
