//! First contact over TCP with a UCX that has its older protocols.
//!
//! An active message that cannot leave at once makes UCX ask the peer for its endpoint's number. If
//! the asker dies before the answer has a connection to leave by, Debian's UCX 1.13 fails an
//! assertion in the peer. Tagged messages ask for nothing, so packets go as those until the peer has
//! sent one too, which shows that its connection is up.

use std::collections::VecDeque;
use std::ptr;

use ucx_sys::*;

use crate::driver::{Request, UcxDriver, Work};
use crate::transfers::{GREETING, SLOT_BITS};

/// A driver that greets us is soon connected here, unless it has nothing to say.
const MOST_STRANGERS: usize = 256;

/// The tags of drivers that have greeted us, and are not connected here yet.
#[derive(Default)]
pub(crate) struct Strangers(VecDeque<ucp_tag_t>);

pub(crate) fn tag_of(identity: u64) -> ucp_tag_t {
    identity & !SLOT_BITS | GREETING
}

impl UcxDriver {
    /// Greets a new peer if that is needed, and says whether its own greeting has yet to come.
    pub(crate) fn greet(&mut self, endpoint: ucp_ep_h, identity: u64) -> bool {
        let Some(Strangers(strangers)) = &mut self.strangers else { return false };
        let (tag, params) = (tag_of(self.identity), Default::default());
        // SAFETY: the endpoint is open, and no memory is named.
        unsafe {
            let sent = self.worker.ucx.ucp_tag_send_nbx(endpoint, ptr::null(), 0, tag, &params);
            self.worker.abandon(sent);
        }
        let known = strangers.iter().position(|&tag| tag == tag_of(identity));
        known.and_then(|at| strangers.remove(at)).is_none()
    }

    /// Takes the greetings that have come, and the packets in them.
    pub(crate) fn take_greetings(&mut self) {
        let (ucx, worker) = (self.worker.ucx, self.worker.raw());
        loop {
            let mut found = ucp_tag_recv_info::default();
            // SAFETY: the worker is live.
            let message =
                unsafe { ucx.ucp_tag_probe_nb(worker, GREETING, GREETING, 1, &mut found) };
            if message.is_null() {
                return;
            }
            let mut packet = vec![0; found.length.min(self.limits.max_packet)];
            let (start, params) = (packet.as_mut_ptr().cast(), self.mailbox.receive_params());
            // SAFETY: a probed message is received once, and the packet is kept until that is over.
            let started =
                unsafe { ucx.ucp_tag_msg_recv_nbx(worker, start, packet.len(), message, &params) };
            match started.into() {
                Started::Request(request) => {
                    self.requests
                        .insert(request, Request { peer: None, work: Work::Arrival(packet) });
                }
                Started::Done => self.mailbox.open().deliver_copy(&packet),
                Started::Failed(_) => {}
            }
            self.note_greeting(found.sender_tag);
        }
    }

    fn note_greeting(&mut self, tag: ucp_tag_t) {
        let link = self.links.iter_mut().find(|(_, link)| tag_of(link.identity) == tag);
        match (link, &mut self.strangers) {
            (Some((_, link)), _) => link.awaits_greeting = false,
            (None, Some(Strangers(strangers))) if !strangers.contains(&tag) => {
                strangers.truncate(MOST_STRANGERS - 1);
                strangers.push_front(tag);
            }
            _ => {}
        }
    }
}
