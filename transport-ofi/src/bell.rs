//! Wakes the contexts of an IP provider whose completion queue has no descriptor.
//!
//! While a context sends to a peer it also rings, now and then, with an empty datagram, and a
//! context that has been rung stays awake for a little longer than that. Nothing depends on a ring
//! but latency, since the context still naps.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use crate::driver::OfiDriver;

const RING_EVERY: Duration = Duration::from_micros(500);
const STAY_AWAKE: Duration = Duration::from_micros(750);
/// The time allowed for each byte of a transfer, in nanoseconds.
const SLOWEST_PACE: u64 = 10;
/// A flood of datagrams must not hold up the context.
const MOST_RINGS_HEARD: usize = 512;

/// A context's own bell, from which it also rings others.
pub struct Bell {
    socket: UdpSocket,
    pub port: u16,
    heard: Option<Instant>,
    /// How many transfers had ended when that number was last seen to change, and when that was.
    moved: Option<(u64, Instant)>,
}

/// A peer's bell.
pub struct Rope {
    address: SocketAddr,
    pulled: Option<Instant>,
}

/// The host in an endpoint's name, if that is a socket address.
fn host_of(name: &[u8]) -> Option<IpAddr> {
    match u16::from_ne_bytes(*name.first_chunk()?).into() {
        libc::AF_INET => Some((*name.get(4..)?.first_chunk::<4>()?).into()),
        libc::AF_INET6 => Some((*name.get(8..)?.first_chunk::<16>()?).into()),
        _ => None,
    }
}

impl Rope {
    /// The bell at `port` beside the endpoint with this name. Port 0 stands for none.
    pub fn new(name: &[u8], port: u16) -> Option<Rope> {
        let host = host_of(name).filter(|_| port != 0)?;
        Some(Rope { address: (host, port).into(), pulled: None })
    }
}

impl Bell {
    /// Opens a bell on the interface of the endpoint with this name.
    pub fn beside(name: &[u8]) -> Option<Bell> {
        let socket = UdpSocket::bind((host_of(name)?, 0)).ok()?;
        socket.set_nonblocking(true).ok()?;
        Some(Bell { port: socket.local_addr().ok()?.port(), socket, heard: None, moved: None })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Rings, unless the peer is still awake from the last time.
    pub fn ring(&self, rope: &mut Rope) {
        let now = Instant::now();
        if rope.pulled.is_none_or(|then| now - then > RING_EVERY) {
            rope.pulled = Some(now);
            let _ = self.socket.send_to(&[], rope.address);
        }
    }

    /// Whether a peer may be sending without ringing again.
    fn was_rung(&mut self) -> bool {
        let now = Instant::now();
        if self.heard.is_none_or(|then| now - then > STAY_AWAKE) {
            let rings = (0..MOST_RINGS_HEARD).take_while(|_| self.socket.recv(&mut []).is_ok());
            self.heard = (rings.count() > 0).then_some(now);
        }
        self.heard.is_some()
    }
}

impl OfiDriver {
    /// Whether a nap would hold up traffic. A long transfer needs both ends to poll and shows
    /// neither any progress, so they stay awake for as long as it should take.
    pub fn must_stay_awake(&mut self) -> bool {
        let Some(bell) = &mut self.port.bell else { return false };
        let transfers = || self.operations.transfers().map(|(transfer, _)| transfer);
        let bytes: u64 = transfers().map(|transfer| transfer.len as u64).sum();
        let unchanged = bell.moved.filter(|&(ended, _)| ended == self.transfers_ended);
        bell.moved = (bytes > 0)
            .then(|| unchanged.unwrap_or_else(|| (self.transfers_ended, Instant::now())));
        let allowed = Duration::from_nanos(bytes * SLOWEST_PACE);
        if bell.moved.is_none_or(|(_, since)| since.elapsed() > allowed) {
            return bell.was_rung();
        }
        for transfer in transfers() {
            if let Some(rope) = &mut self.links[transfer.peer.0 as usize].rope {
                bell.ring(rope);
            }
        }
        true
    }
}
