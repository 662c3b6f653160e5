//! Packet memory, and the receives that a context keeps posted.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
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
}

impl Receive {
    /// The packet's length, once it is here.
    #[inline]
    unsafe fn test(&mut self) -> Result<Option<usize>> {
        // SAFETY: the request is live, and MPI fills the status when it reports completion.
        unsafe {
            let (mut done, mut len, mut status) = (0, 0, std::mem::zeroed());
            call!(MPI_Test(&mut self.request, &mut done, &mut status))?;
            if done == 0 {
                return Ok(None);
            }
            call!(MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut len))?;
            Ok(Some(len as usize))
        }
    }
}

/// The receives of one context. Every unsafe method needs the caller to hold a pass.
#[derive(Default)]
pub(crate) struct Inbox {
    /// In the order posted, which is the order in which MPI matches them.
    posted: VecDeque<Receive>,
    /// Complete, with their packets lent to the core until the next poll.
    lent: Vec<Receive>,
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
                self.lent.push(Receive { request, buffer: ManuallyDrop::new(buffer) });
            }
        }
        // SAFETY: the caller holds a pass.
        unsafe { self.post() }
    }

    #[inline]
    unsafe fn post(&mut self) -> Result<()> {
        while let Some(mut receive) = self.lent.pop() {
            // SAFETY: the request is inactive, and the core is done with its packet.
            unsafe { call!(MPI_Start(&mut receive.request))? };
            self.posted.push_back(receive);
        }
        Ok(())
    }

    /// Takes back the packets of the last call, and hands out those that have arrived.
    #[inline]
    pub unsafe fn poll(&mut self, mut deliver: impl FnMut(NonNull<[u8]>)) -> Result<()> {
        // Looking for a second packet would delay a lone one, so only a stream gets that.
        let streaming = !self.lent.is_empty();
        // SAFETY: the caller holds a pass.
        unsafe { self.post()? };
        self.polls = self.polls.wrapping_add(1);
        let sweep = self.polls.is_multiple_of(SWEEP_INTERVAL);
        let mut index = 0;
        while let Some(receive) = self.posted.get_mut(index) {
            // SAFETY: as above.
            match unsafe { receive.test()? } {
                Some(len) => {
                    deliver(NonNull::slice_from_raw_parts(receive.buffer.start(), len));
                    self.lent.extend(self.posted.remove(index));
                    if !streaming {
                        break;
                    }
                }
                None if sweep => index += 1,
                None => break,
            }
        }
        Ok(())
    }

    /// Withdraws the receives.
    pub unsafe fn close(&mut self) {
        for receive in self.posted.drain(..).chain(self.lent.drain(..)) {
            KEPT.lock().receives.retain(|kept| kept.0 != receive.request);
            // SAFETY: the request is live, and the caller holds a pass.
            if let Ok(true) = unsafe { withdraw(receive.request) } {
                drop(ManuallyDrop::into_inner(receive.buffer));
            }
        }
    }
}
