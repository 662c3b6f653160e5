//! Packets, each of which is one eager active message.

use std::ptr::{self, NonNull};

use transport_core::driver::{Event, Peer};
use ucx_sys::*;

use crate::driver::{Request, UcxDriver, Work};
use crate::greeting;

/// The id of the active message.
pub(crate) const PACKET: u32 = 0;

/// How many packets UCX may hold for one peer, which it would do without bound.
const MAX_UNSENT: usize = 16;

impl UcxDriver {
    #[inline]
    pub(crate) fn reserve_packet(&mut self, peer: Peer) -> Option<NonNull<u8>> {
        let link = &mut self.links[peer.0 as usize];
        if link.unsent >= MAX_UNSENT {
            return None;
        }
        let buffer = link.reserved.get_or_insert_with(|| {
            self.spare_buffers.pop().unwrap_or_else(|| vec![0; self.limits.max_packet])
        });
        NonNull::new(buffer.as_mut_ptr())
    }

    #[inline]
    pub(crate) fn send_packet(&mut self, peer: Peer, len: usize) {
        let link = &mut self.links[peer.0 as usize];
        let buffer = link.reserved.take().expect("a packet is reserved before it is committed");
        let mut params = self.mailbox.params();

        let data = buffer[..len].as_ptr().cast();
        // SAFETY: the endpoint is open, and the buffer is kept until its request has finished.
        let started = unsafe {
            let ucx = self.worker.ucx;
            if link.awaits_greeting {
                ucx.ucp_tag_send_nbx(
                    link.endpoint,
                    data,
                    len,
                    greeting::tag_of(self.identity),
                    &params,
                )
            } else {
                params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
                params.flags = UCP_AM_SEND_FLAG_EAGER;
                ucx.ucp_am_send_nbx(link.endpoint, PACKET, ptr::null(), 0, data, len, &params)
            }
        };
        match started.into() {
            Started::Done => self.spare_buffers.push(buffer),
            Started::Request(request) => {
                link.unsent += 1;
                self.unsent += 1;
                let work = Work::Packet(buffer);
                self.requests.insert(request, Request { peer: Some(peer), work });
            }
            Started::Failed(status) => {
                self.spare_buffers.push(buffer);
                self.fail(peer, status);
            }
        }
    }

    /// Sends an empty packet, unless the peer's queue is full, and so wakes it either way.
    pub(crate) fn send_nothing(&mut self, peer: Peer) {
        let (ucx, to) = (self.worker.ucx, self.links[peer.0 as usize].endpoint);
        let op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
        let params = ucp_request_param_t { op_attr_mask, ..Default::default() };
        // SAFETY: the endpoint is open, and no memory is named.
        unsafe {
            let sent = ucx.ucp_am_send_nbx(to, PACKET, ptr::null(), 0, ptr::null(), 0, &params);
            self.worker.abandon(sent);
        }
    }

    /// UCX has let go of a packet that it could not send at once.
    pub(crate) fn packet_left(
        &mut self,
        peer: Option<Peer>,
        buffer: Vec<u8>,
        status: ucs_status_t,
    ) {
        self.spare_buffers.push(buffer);
        let Some(peer) = peer else { return };
        self.links[peer.0 as usize].unsent -= 1;
        self.unsent -= 1;
        if status != UCS_OK {
            self.fail(peer, status);
        }
    }

    #[inline]
    pub(crate) fn next_packet(&mut self) -> Option<Event> {
        self.return_packet();
        let arrival = self.mailbox.open().next_arrival()?;
        self.borrowed = arrival.borrowed.then_some(arrival.bytes.cast());
        Some(Event::Packet(arrival.bytes))
    }

    /// Gives the last packet back to UCX, if it was borrowed.
    #[inline]
    fn return_packet(&mut self) {
        if let Some(data) = self.borrowed.take() {
            // SAFETY: the callback kept this data, and the core has finished with it.
            unsafe { self.worker.ucx.ucp_am_data_release(self.worker.raw(), data.as_ptr().cast()) }
        }
    }
}
