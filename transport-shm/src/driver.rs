//! The back end, once for each context.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use slab::Slab;
use transport_core::driver::{Armed, Driver, Event, Limits, Peer, Segment};
use transport_core::{Result, error};

use crate::fabric::LIMITS;
use crate::mailbox::{Mailbox, Outlet};
use crate::mapping::FileName;
use crate::memory::Heap;

/// After this many packets without a poll, more are likely to follow.
const BURST: u8 = 3;
/// How many of a context's rings may be wide. More rings than this overflow its cache together.
const WIDE_RINGS: u8 = 2;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Address {
    host: [u8; 16],
    mailbox: FileName,
    heap: FileName,
}

impl Address {
    /// A socket, unlike a pipe, is rung without holding a descriptor for each peer.
    fn bell(&self) -> Result<SocketAddrUnix, Errno> {
        let name = format!("transport-shm/{}/{}", self.mailbox.pid, self.mailbox.inode);
        SocketAddrUnix::new_abstract_name(name.as_bytes())
    }
}

struct Connection {
    outlet: Outlet,
    heap: FileName,
    bell: Box<SocketAddrUnix>,
}

pub(crate) struct ShmDriver {
    mailbox: Mailbox,
    peers: Slab<Connection>,
    armed: bool,
    /// Packets sent since the last poll.
    unpolled: u8,
    wide_rings: u8,
    bell: OwnedFd,
    address: Address,
    heap: Arc<Heap>,
}

impl ShmDriver {
    pub(crate) fn open(heap: Arc<Heap>, host: [u8; 16]) -> Result<Self, Errno> {
        let (mailbox, name) = Mailbox::create()?;
        let address = Address { host, mailbox: name, heap: heap.name };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let bell = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?;
        rustix::net::bind(&bell, &address.bell()?)?;
        Ok(ShmDriver {
            mailbox,
            peers: Slab::new(),
            armed: false,
            unpolled: 0,
            wide_rings: 0,
            bell,
            address,
            heap,
        })
    }

    #[inline(never)]
    fn reserve_anywhere(&mut self, peer: Peer, len: usize) -> Option<NonNull<u8>> {
        let room = self.peers.get_mut(peer.0 as usize)?.outlet.producer.reserve(len);
        if room.is_none() {
            self.wake(peer);
        }
        room
    }

    /// Only the last packet of a burst waits until its lines have left, to see who must be woken.
    #[inline(always)]
    fn publish(&mut self, peer: Peer, len: usize, is_last: bool) {
        let Some(Connection { outlet, bell, .. }) = self.peers.get_mut(peer.0 as usize) else {
            return;
        };
        outlet.producer.commit(len, is_last && self.unpolled <= BURST);
        if (is_last || outlet.asleep().seems_raised()) && outlet.asleep().claim_wake_up() {
            ring(&self.bell, bell);
        }
        self.unpolled = self.unpolled.saturating_add(is_last.into());
        outlet.producer.prepare_next(len, is_last && self.unpolled > BURST);
        if outlet.producer.is_cramped() && self.wide_rings < WIDE_RINGS {
            outlet.producer.widen();
            self.wide_rings += 1;
        }
    }
}

#[cold]
fn ring(from: &OwnedFd, to: &SocketAddrUnix) {
    // Unread datagrams count against their sender, so a full socket says nothing about this peer.
    if rustix::net::sendto(from, &[0], SendFlags::NOSIGNAL, to) == Err(Errno::AGAIN) {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        // Any other failure means that the peer has been rung already, or is gone.
        let _ = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)
            .and_then(|fresh| rustix::net::sendto(fresh, &[0], SendFlags::NOSIGNAL, to));
    }
}

// SAFETY: reserved room lies in a connection's mapping until it is committed or disconnected, and
// a packet in the mailbox's until the next `poll` or `next_event`. There are no transfers.
unsafe impl Driver for ShmDriver {
    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.address).to_vec()
    }

    fn connect(&mut self, address: &[u8]) -> Result<(Peer, Limits)> {
        let address: Address = bytemuck::try_pod_read_unaligned(address).map_err(|_| {
            error!(Invalid, "its address is not one of shm: do both sides use the same back end?")
        })?;
        if address.host != self.address.host {
            return Err(error!(Unavailable, "it is on another host: use auto, ofi, ucx or mpi"));
        }
        let connection = Outlet::open(address.mailbox)
            .and_then(|outlet| {
                Ok(Connection { outlet, heap: address.heap, bell: Box::new(address.bell()?) })
            })
            .map_err(|cause| {
                let hint = if cause == Errno::ACCESS {
                    "; both must run as one user, and be dumpable"
                } else {
                    ""
                };
                error!(
                    Fabric,
                    "cannot map its memory through /proc/{}/fd: {cause}{hint}", address.mailbox.pid
                )
            })?;
        Ok((Peer(self.peers.insert(connection) as u32), LIMITS))
    }

    fn disconnect(&mut self, peer: Peer) {
        let gone = self.peers.try_remove(peer.0 as usize);
        self.wide_rings -= u8::from(gone.is_some_and(|gone| gone.outlet.producer.is_wide()));
        self.mailbox.sweep_soon();
    }

    #[inline]
    fn reserve(&mut self, peer: Peer, len: usize) -> Option<NonNull<u8>> {
        let slot = self.peers.get_mut(peer.0 as usize)?.outlet.producer.reserve_slot(len);
        slot.or_else(|| self.reserve_anywhere(peer, len))
    }

    #[inline]
    fn commit(&mut self, peer: Peer, len: usize) {
        self.publish(peer, len, true);
    }

    #[inline]
    fn commit_before_more(&mut self, peer: Peer, len: usize) {
        self.publish(peer, len, false);
    }

    #[inline]
    fn poll(&mut self) {
        if std::mem::take(&mut self.armed) {
            self.mailbox.asleep().lower();
        }
        self.unpolled = 0;
        self.mailbox.poll();
    }

    #[inline]
    fn next_event(&mut self) -> Option<Event> {
        self.mailbox.next_packet().map(Event::Packet)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.bell.as_fd()]
    }

    fn arm(&mut self) -> Armed {
        // Emptied here and not on waking, where the system call would add to the latency.
        while rustix::net::recv(&self.bell, &mut [0; 1], RecvFlags::DONTWAIT).is_ok() {}
        self.armed = true;
        self.mailbox.asleep().raise();
        if self.mailbox.is_empty() { Armed::Sleep } else { Armed::NotNow }
    }

    fn map_heap(&mut self, peer: Peer, len: u64) -> Option<Arc<dyn Segment>> {
        Some(self.heap.view(self.peers.get(peer.0 as usize)?.heap, len)?)
    }

    fn wake(&mut self, peer: Peer) {
        if let Some(peer) =
            self.peers.get(peer.0 as usize).filter(|peer| peer.outlet.asleep().claim_wake_up())
        {
            ring(&self.bell, &peer.bell);
        }
    }
}
