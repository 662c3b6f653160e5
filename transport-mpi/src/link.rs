//! What a driver keeps for each peer.

use std::ffi::c_int;

use mpi::ffi::MPI_Win;
use transport_core::driver::{Event, Peer, Posted};
use transport_core::{Error, Result};

use crate::call;
use crate::packets::PacketBuffer;
use crate::runtime::Handle;

#[derive(Default)]
pub(crate) struct Link {
    pub rank: c_int,
    pub context: u16,
    /// The first bulk tags towards the peer and from it.
    pub bulk_tags: Option<(c_int, c_int)>,
    pub reserved: Option<PacketBuffer>,
    pub unsent: u32,
    /// Window operations whose requests have not ended.
    pub accesses: u32,
    /// A bit for each window that has been written since its last flush.
    pub unflushed: u8,
    pub failed: bool,
}

impl Link {
    #[cold]
    pub fn fail(&mut self, peer: Peer, error: Error) -> Option<Event> {
        (!std::mem::replace(&mut self.failed, true)).then_some(Event::PeerFailed(peer, error))
    }

    /// # Safety
    /// The caller must hold a pass.
    #[inline]
    pub unsafe fn flush(&mut self, windows: &[Handle<MPI_Win>]) -> Result<Posted> {
        // MPI's flush blocks, but has nothing to wait for once the requests have ended.
        if self.accesses > 0 {
            return Ok(Posted::Retry);
        }
        while self.unflushed != 0 {
            let window = windows[self.unflushed.trailing_zeros() as usize].0;
            // SAFETY: the window is live and locked.
            unsafe { call!(MPI_Win_flush(self.rank, window))? };
            self.unflushed &= self.unflushed - 1;
        }
        Ok(Posted::Done)
    }
}
