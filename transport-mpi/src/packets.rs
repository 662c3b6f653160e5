//! Packet memory, and the receives that a context keeps posted.

use std::ffi::c_int;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;

use mpi::ffi::{self, MPI_Comm, MPI_Request};
use transport_core::Result;

use crate::call;
use crate::library::count;
use crate::runtime::{Handle, KEPT, withdraw};

/// MPI searches the posted receives of all contexts in turn, so each keeps only a few.
const RECEIVES: usize = 8;

/// One poll in this many looks past the oldest receive, which a stalled sender may hold.
const SWEEP_INTERVAL: u32 = 128;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code)] [u8; 64]);

/// Room for one packet, which MPI may use through a raw pointer while the value moves.
pub(crate) struct PacketBuffer(NonNull<[CacheLine]>);

impl PacketBuffer {
    pub fn new(len: usize) -> Self {
        let lines = vec![CacheLine([0; 64]); len.div_ceil(size_of::<CacheLine>())];
        PacketBuffer(Box::leak(lines.into_boxed_slice()).into())
    }

    pub fn start(&self) -> NonNull<u8> {
        self.0.cast()
    }
}

impl Drop for PacketBuffer {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box, and owners drop a buffer only once MPI has let go of it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// A persistent receive. Its buffer is freed only by [`Inbox::close`].
struct Receive {
    request: MPI_Request,
    buffer: ManuallyDrop<PacketBuffer>,
    /// The length of its last packet.
    len: c_int,
}

impl Receive {
    /// Whether its packet is here.
    #[inline]
    unsafe fn test(&mut self) -> Result<bool> {
        let (mut done, mut status) = (0, MaybeUninit::uninit());
        // SAFETY: the request is live, and MPI fills the status when it reports completion.
        unsafe {
            call!(MPI_Test(&mut self.request, &mut done, status.as_mut_ptr()))?;
            if done != 0 {
                call!(MPI_Get_count(status.as_ptr(), ffi::RSMPI_UINT8_T, &mut self.len))?;
            }
        }
        Ok(done != 0)
    }
}

/// The receives of one context. Every unsafe method needs the caller to hold a pass.
///
/// They form a ring. From `oldest` on they are in the order posted, which is the order in which MPI
/// matches them, and the `lent` ones before it are complete.
#[derive(Default)]
pub(crate) struct Inbox {
    receives: Vec<Receive>,
    oldest: usize,
    /// The core may use their packets until the next poll.
    lent: usize,
    /// How many of those it has yet to be given.
    unread: usize,
    polls: u32,
}

impl Inbox {
    pub unsafe fn open(&mut self, packets: MPI_Comm, tag: c_int, len: usize) -> Result<()> {
        for _ in 0..RECEIVES {
            let buffer = PacketBuffer::new(len);
            // SAFETY: the buffer has `len` bytes and outlives the request.
            unsafe {
                let (start, mut request) = (buffer.start().as_ptr(), ffi::RSMPI_REQUEST_NULL);
                let (byte, any) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_ANY_SOURCE);
                call!(MPI_Recv_init(
                    start.cast(),
                    count(len),
                    byte,
                    any,
                    tag,
                    packets,
                    &mut request
                ))?;
                KEPT.lock().receives.push(Handle(request));
                self.receives.push(Receive { request, buffer: ManuallyDrop::new(buffer), len: 0 });
            }
        }
        self.lent = RECEIVES;
        // SAFETY: the caller holds a pass.
        unsafe { self.post() }
    }

    /// The place in the ring that lies this far before `oldest`.
    #[inline]
    fn behind(&self, distance: usize) -> usize {
        (self.oldest + RECEIVES - distance) % RECEIVES
    }

    #[inline]
    unsafe fn post(&mut self) -> Result<()> {
        while self.lent > 0 {
            let index = self.behind(self.lent);
            // SAFETY: the request is inactive, and the core is done with its packet.
            unsafe { call!(MPI_Start(&mut self.receives[index].request))? };
            self.lent -= 1;
        }
        Ok(())
    }

    /// Takes back the packets of the last call, and finds those that have arrived.
    #[inline]
    pub unsafe fn poll(&mut self) -> Result<()> {
        if self.unread > 0 {
            return Ok(());
        }
        // Looking for a second packet would delay a lone one, so only a stream gets that.
        let wanted = if self.lent > 0 { RECEIVES } else { 1 };
        // SAFETY: the caller holds a pass, and only posted receives are tested.
        unsafe {
            self.post()?;
            while self.lent < wanted && self.receives[self.oldest].test()? {
                self.lend_oldest();
            }
            self.polls = self.polls.wrapping_add(1);
            if self.polls.is_multiple_of(SWEEP_INTERVAL) && self.lent == 0 {
                self.sweep()?;
            }
        }
        Ok(())
    }

    #[inline]
    fn lend_oldest(&mut self) {
        self.oldest = (self.oldest + 1) % RECEIVES;
        (self.lent, self.unread) = (self.lent + 1, self.unread + 1);
    }

    /// Lets the posted receives that are complete pass those that are not.
    #[cold]
    unsafe fn sweep(&mut self) -> Result<()> {
        self.receives.rotate_left(std::mem::take(&mut self.oldest));
        for index in 1..RECEIVES {
            // SAFETY: the caller holds a pass.
            if unsafe { self.receives[index].test()? } {
                self.receives[self.oldest..=index].rotate_right(1);
                self.lend_oldest();
            }
        }
        Ok(())
    }

    /// The next packet that `poll` has found.
    #[inline]
    pub fn next_packet(&mut self) -> Option<NonNull<[u8]>> {
        let left = self.unread.checked_sub(1)?;
        let Receive { buffer, len, .. } = &self.receives[self.behind(self.unread)];
        self.unread = left;
        Some(NonNull::slice_from_raw_parts(buffer.start(), *len as usize))
    }

    /// Withdraws the receives.
    pub unsafe fn close(&mut self) {
        for receive in self.receives.drain(..) {
            KEPT.lock().receives.retain(|kept| kept.0 != receive.request);
            // SAFETY: the request is live, and the caller holds a pass.
            if let Ok(true) = unsafe { withdraw(receive.request) } {
                drop(ManuallyDrop::into_inner(receive.buffer));
            }
        }
    }
}
