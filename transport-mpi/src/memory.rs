//! The dynamic window of the provider `rma`, and the memory attached to it.

use std::ops::Range;
use std::ptr::{NonNull, with_exposed_provenance_mut};

use mpi::ffi::{self, MPI_Aint, MPI_Comm, MPI_Win};
use parking_lot::Mutex;
use transport_core::{Result, error};

use crate::call;
use crate::runtime::{Handle, KEPT};

/// What Open MPI allows on every network.
const MAX_ATTACHMENTS: usize = 32;

/// One window for the job, open to every rank at all times.
pub(crate) struct Window {
    pub handle: Handle<MPI_Win>,
    attachments: Mutex<Vec<Attachment>>,
}

/// Whole pages, since that is how MPI tells whether attachments overlap, which they must not.
struct Attachment {
    pages: Range<usize>,
    users: usize,
}

impl Window {
    /// # Safety
    /// The communicator must be live, and the caller must hold a pass.
    pub unsafe fn create(ranks: MPI_Comm) -> Result<Self> {
        // SAFETY: as the caller promises. Nobody takes an exclusive lock on this window.
        let handle = unsafe {
            let mut window = ffi::RSMPI_WIN_NULL;
            call!(MPI_Win_create_dynamic(ffi::RSMPI_INFO_NULL, ranks, &mut window)).map_err(
                |cause| {
                    error!(
                        Unavailable,
                        "this MPI has no dynamic windows between these ranks ({cause}): leave \
                         out the provider `rma` to get RMA over messages"
                    )
                },
            )?;
            call!(MPI_Win_set_errhandler(window, ffi::RSMPI_ERRORS_RETURN))?;
            call!(MPI_Win_lock_all(ffi::MPI_MODE_NOCHECK as _, window))?;
            Handle(window)
        };
        KEPT.lock().windows.push(handle);
        Ok(Window { handle, attachments: Mutex::default() })
    }

    /// Lets peers reach the memory by its address, sharing an attachment that covers it already.
    ///
    /// # Safety
    /// The memory must stay valid until `detach`, and the caller must hold a pass.
    pub unsafe fn attach(&self, memory: NonNull<[u8]>) -> Result<()> {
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
                unsafe { call!(MPI_Win_attach(self.handle.0, base, len as MPI_Aint))? };
                attachments.push(Attachment { pages, users: 1 });
            }
            _ => {
                return Err(error!(
                    Unavailable,
                    "an MPI window holds at most {MAX_ATTACHMENTS} regions, on separate pages"
                ));
            }
        }
        Ok(())
    }

    /// Undoes one `attach` of the memory at this address.
    ///
    /// # Safety
    /// The caller must hold a pass.
    pub unsafe fn detach(&self, address: usize) {
        let mut attachments = self.attachments.lock();
        let Some(index) = attachments.iter().position(|old| old.pages.contains(&address)) else {
            return;
        };
        attachments[index].users -= 1;
        if attachments[index].users == 0 {
            let base = with_exposed_provenance_mut(attachments.swap_remove(index).pages.start);
            // SAFETY: this is the base of an attachment.
            if let Err(error) = unsafe { call!(MPI_Win_detach(self.handle.0, base)) } {
                tracing::warn!(%error, "memory stays attached to the window");
            }
        }
    }
}
