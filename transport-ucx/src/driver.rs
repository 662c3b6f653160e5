//! The driver of a context: a worker, its endpoints, and the events that they give.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;
use transport_core::Result;
use transport_core::driver::{
    Armed, Driver, Event, Limits, Peer, Posted, Registration, RemoteKey, Transfer,
};
use ucx_sys::*;

use crate::greeting::Strangers;
use crate::links::{Link, PID_SHIFT};
use crate::mailbox::{self, Mailbox};
use crate::memory::{Key, Registered, Segments};
use crate::packets::PACKET;
use crate::seal::seal;
use crate::settings;
use crate::transports::Wire;
use crate::ucp::{Context, Worker};
use crate::unjam::Unjammer;

/// How many busy polls bad news waits, at most, for what arrived before it.
const PATIENCE: u32 = 256;

/// Enough polls to empty a queue or a socket's buffer, where other peers keep the worker busy.
const DRAINING_POLLS: u32 = 4096;

/// An operation that UCX has yet to finish.
pub(crate) struct Request {
    /// `None` once it has been disconnected.
    pub peer: Option<Peer>,
    pub work: Work,
}

pub(crate) enum Work {
    Packet(Vec<u8>),
    /// The receive of a packet that came in a greeting.
    Arrival(Vec<u8>),
    Transfer {
        token: u64,
        kind: Kind,
    },
    /// The closing of an endpoint whose transfers may still use these keys.
    Close(Vec<Key>),
}

/// What a transfer needs besides its event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    /// It belongs to the worker, so closing the endpoint would leave it posted.
    Receive,
    /// It counts in [`Link::unanswered`].
    SeparateAtomic,
}

pub(crate) struct UcxDriver {
    /// First, so that it is destroyed while all that it points to is still there.
    pub worker: Worker,
    pub mailbox: Mailbox,
    pub limits: Limits,
    /// The process id and random bits, and so different for every driver that a peer ever meets.
    pub identity: u64,
    address: Vec<u8>,
    pub links: Slab<Link>,
    pub requests: FxHashMap<*mut c_void, Request>,
    pub spare_buffers: Vec<Vec<u8>>,
    /// The sum of the links' unsent packets.
    pub unsent: usize,
    /// The packet that the core has, if it is UCX's.
    pub borrowed: Option<NonNull<u8>>,
    pub segments: Arc<Segments>,
    pub registrations: Slab<Registered>,
    pub keys: Slab<Key>,
    /// Failures, which wait until the packets that came before them have been handed on.
    bad_news: VecDeque<Event>,
    /// How many more busy polls they wait.
    patience: u32,
    /// Whether [`Mail::expect_packet`](mailbox::Mail::expect_packet) pays. It holds up the senders
    /// of older versions.
    prefetches: bool,
    /// Whether polls have `watch_trouble` to do.
    troubled: bool,
    /// Whether UCX refused to sleep, and has done nothing since.
    restless: bool,
    unjammer: Option<Unjammer>,
    /// `None` where peers need no greeting.
    pub strangers: Option<Strangers>,
}

// SAFETY: the worker may move between threads, and all else that it shares with its callbacks
// moves with it.
unsafe impl Send for UcxDriver {}

impl UcxDriver {
    pub fn new(context: &Arc<Context>, segments: Arc<Segments>) -> Result<Self> {
        let mailbox = Mailbox::default();
        let worker = Worker::new(context)?;
        // SAFETY: the mailbox outlives the worker, here and in the driver.
        unsafe { worker.on_message(PACKET, Some(mailbox::on_packet), mailbox.argument()) }?;
        let address = worker.address()?;
        let random = RandomState::new().hash_one(&address) >> (64 - PID_SHIFT);
        let identity = u64::from(std::process::id()) << PID_SHIFT | random;
        let greets =
            context.selection.wire == Wire::Tcp && !settings::has_new_protocols(context.ucx);
        Ok(UcxDriver {
            worker,
            mailbox,
            limits: context.limits,
            identity,
            address: seal(identity, &address),
            links: Slab::new(),
            requests: FxHashMap::default(),
            spare_buffers: Vec::new(),
            unsent: 0,
            borrowed: None,
            segments,
            registrations: Slab::new(),
            keys: Slab::new(),
            bad_news: VecDeque::new(),
            patience: PATIENCE,
            prefetches: settings::has_new_protocols(context.ucx),
            troubled: false,
            restless: false,
            unjammer: Unjammer::find(&address),
            strangers: greets.then(Strangers::default),
        })
    }

    /// Lets UCX work, and says whether anything happened.
    #[inline]
    fn progress(&mut self) -> bool {
        let busy = self.worker.progress();
        if busy && self.strangers.is_some() {
            self.take_greetings();
        }
        busy
    }

    /// Queues the news that a peer has failed, once.
    #[cold]
    pub fn fail(&mut self, peer: Peer, status: ucs_status_t) {
        if !std::mem::replace(&mut self.links[peer.0 as usize].failed, true) {
            let doing = match self.worker.context.selection.devices.join(",").as_str() {
                "" => "reach it".into(),
                devices => format!("reach it through {devices}"),
            };
            self.break_news(Event::PeerFailed(peer, self.worker.failure(status, &doing)));
        }
    }

    /// Queues an event behind the packets that have yet to be handed on.
    pub fn break_news(&mut self, news: Event) {
        self.bad_news.push_back(news);
        self.troubled = true;
    }

    /// What a poll does besides while there is bad news, or the queue may be jammed.
    #[cold]
    fn watch_trouble(&mut self, busy: bool) {
        let unjammer = self.unjammer.as_mut().filter(|each| each.is_watching());
        self.troubled = unjammer.is_some() || !self.bad_news.is_empty();
        if let Some(unjammer) = unjammer {
            unjammer.watch(self.links.iter().map(|(_, link)| link.pid()));
        }
        self.patience = match (self.bad_news.is_empty(), busy) {
            (true, _) => PATIENCE,
            (false, true) => self.patience.saturating_sub(1),
            (false, false) => 0,
        };
    }

    /// Every event but a packet.
    #[inline(never)]
    fn next_ending(&mut self) -> Option<Event> {
        while let Some((raw, status)) = { self.mailbox.open().finished.pop_front() } {
            let Some(Request { peer, work }) = self.requests.remove(&raw) else { continue };
            // SAFETY: the request has finished, and has left the table.
            unsafe { self.worker.ucx.ucp_request_free(raw) };
            if let (Some(peer), Work::Transfer { kind: Kind::SeparateAtomic, .. }) = (peer, &work) {
                self.links[peer.0 as usize].unanswered -= 1;
            }
            match work {
                Work::Packet(buffer) => self.packet_left(peer, buffer, status),
                Work::Arrival(packet) if status == UCS_OK => {
                    self.mailbox.open().deliver_copy(&packet);
                    if let Some(packet) = self.next_packet() {
                        return Some(packet);
                    }
                }
                Work::Arrival(_) => {}
                Work::Transfer { token, .. } if status == UCS_OK => {
                    return Some(Event::Completed(token, Ok(())));
                }
                Work::Transfer { token, .. } => self.transfer_failed(peer, token, status),
                Work::Close(keys) => drop(keys),
            }
        }
        while let Some((endpoint, status)) = { self.mailbox.open().broken.pop_front() } {
            if let Some((index, _)) = self.links.iter().find(|(_, link)| link.has(endpoint)) {
                self.fail(Peer(index as u32), status);
            }
        }
        if self.patience == 0 { self.bad_news.pop_front() } else { None }
    }
}

// SAFETY: a reserved buffer stays in its link, and a packet in the mailbox or with UCX, for as long
// as the trait says. A transfer is reported only once its request has finished, and dropping the
// driver destroys the worker.
unsafe impl Driver for UcxDriver {
    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn connect(&mut self, address: &[u8]) -> Result<(Peer, Limits)> {
        Ok((self.open_link(address)?, self.limits))
    }

    fn disconnect(&mut self, peer: Peer) {
        let Some(link) = self.close_link(peer) else { return };
        if let Some(unjammer) = &mut self.unjammer {
            unjammer.suspect(link.pid());
            self.troubled = true;
        }
        self.mailbox.open().broken.retain(|(endpoint, _)| !link.has(*endpoint));
        self.bad_news.retain(|news| !matches!(news, Event::PeerFailed(whose, _) if *whose == peer));
    }

    fn reserve(&mut self, peer: Peer, _len: usize) -> Option<NonNull<u8>> {
        self.reserve_packet(peer)
    }

    fn commit(&mut self, peer: Peer, len: usize) {
        self.send_packet(peer, len);
    }

    #[inline]
    fn poll(&mut self) {
        let busy = self.progress();
        self.restless &= !busy;
        if self.troubled {
            self.watch_trouble(busy);
        }
    }

    #[inline(never)]
    fn next_event(&mut self) -> Option<Event> {
        if let Some(packet) = self.next_packet() {
            return Some(packet);
        }
        if self.patience > 0 && self.mailbox.open().is_empty() { None } else { self.next_ending() }
    }

    fn poll_for_event(&mut self) -> Option<Event> {
        self.poll();
        let mail = self.mailbox.open();
        if mail.is_empty() && !self.troubled {
            if self.prefetches {
                mail.expect_packet();
            }
            return None;
        }
        drop(mail);
        self.next_event()
    }

    fn drain(&mut self) {
        let _ = (0..DRAINING_POLLS).all(|_| self.progress());
    }

    fn has_unsent(&self) -> bool {
        self.unsent > 0
    }

    fn has_unsent_to(&self, peer: Peer) -> bool {
        self.links.get(peer.0 as usize).is_some_and(|link| link.unsent > 0)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.worker.descriptor().into_iter().collect()
    }

    fn arm(&mut self) -> Armed {
        if self.progress() || !self.mailbox.open().is_empty() || !self.bad_news.is_empty() {
            self.restless = false;
            return Armed::NotNow;
        }
        // SAFETY: the worker is live.
        let refused = unsafe { self.worker.ucx.ucp_worker_arm(self.worker.raw()) } != UCS_OK;
        // UCX refuses for as long as a peer's queue is full, which is for ever if the peer is dead.
        match (refused, std::mem::replace(&mut self.restless, refused)) {
            (true, false) => Armed::NotNow,
            (false, _) if self.unsent == 0 => Armed::Sleep,
            _ => Armed::Nap,
        }
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, _remote: bool) -> Result<Registration> {
        // SAFETY: the caller's promise.
        unsafe { self.register_memory(memory) }
    }

    fn deregister(&mut self, registration: Registration) {
        self.registrations.try_remove(registration.0 as usize);
    }

    fn export_key(&mut self, registration: Registration) -> Result<Vec<u8>> {
        self.pack_key(registration)
    }

    fn import_key(&mut self, peer: Peer, key: &[u8]) -> Result<RemoteKey> {
        self.unpack_key(peer, key)
    }

    fn map_key(&mut self, key: RemoteKey) -> Option<NonNull<u8>> {
        self.keys[key.0 as usize].address()
    }

    fn wake(&mut self, peer: Peer) {
        self.send_nothing(peer);
    }

    fn release_key(&mut self, key: RemoteKey) {
        self.keys.try_remove(key.0 as usize);
    }

    unsafe fn start(&mut self, peer: Peer, transfer: &Transfer, token: u64) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.start_transfer(peer, transfer, token) }
    }
}

impl Drop for UcxDriver {
    fn drop(&mut self) {
        for peer in self.links.iter().map(|(index, _)| Peer(index as u32)).collect::<Vec<_>>() {
            self.disconnect(peer);
        }
        // Closing takes UCX a few rounds, none of which needs a peer.
        for _ in 0..PATIENCE {
            let busy = self.worker.progress();
            while self.next_event().is_some() {}
            if !busy {
                break;
            }
        }
        for &raw in self.requests.keys() {
            // SAFETY: a request in the table has not been freed. Its buffer outlives the worker.
            unsafe { self.worker.ucx.ucp_request_free(raw) };
        }
        self.requests.retain(|_, request| !matches!(request.work, Work::Close(_)));
    }
}
