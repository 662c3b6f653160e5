//! A back end that is written outside the library: packets on Unix datagram sockets, and nothing
//! else. The core builds messages of any size, remote memory and atomics from them.
//!
//! `docs/writing-a-driver.md` walks through it.

use std::io::{self, ErrorKind::WouldBlock};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::ptr::NonNull;

use slab::Slab;
use transport::driver::{Armed, Driver, Event, Fabric, FabricInfo, FabricOptions, Limits, Peer};
use transport::{Backend, Error, Result, error};

/// The name by which the back end is opened.
pub const NAME: &str = "datagram";

const LIMITS: Limits = Limits::packets(32 << 10);
/// How many packets one round of polling takes in.
const BATCH: usize = 32;

/// Any process on the host can find a socket and write to it, so each packet starts with a
/// random key that only those who were given the address know.
const KEY: usize = 16;
const NAME_BYTES: usize = 16;

/// Makes the back end known to this process under [`NAME`].
pub fn register() -> Result<()> {
    transport::register(Backend {
        name: NAME,
        open,
        discover: |options| Ok(vec![open(options)?.info()]),
    })
}

fn open(options: &FabricOptions) -> Result<Box<dyn Fabric>> {
    if options.other_hosts {
        return Err(error!(Unavailable, "{NAME} reaches this host only: try ofi or ucx"));
    }
    if let Some(provider) = &options.provider {
        return Err(error!(Invalid, "{NAME} has no providers, but {provider:?} was asked for"));
    }
    Ok(Box::new(Datagrams))
}

struct Datagrams;

// SAFETY: it gives no segments.
unsafe impl Fabric for Datagrams {
    fn info(&self) -> FabricInfo {
        let wire = "unix sockets".into();
        FabricInfo { backend: NAME.into(), wire, limits: LIMITS, ..FabricInfo::default() }
    }

    fn open(&self, _context: u16) -> Result<Box<dyn Driver>> {
        Ok(Box::new(Port::bind().map_err(socket_error)?))
    }
}

fn socket_error(cause: io::Error) -> Error {
    error!(Unavailable, "{NAME} cannot make a socket: {cause}")
}

/// One context's socket, and its links to others.
struct Port {
    socket: UnixDatagram,
    /// The key, then the socket's abstract name, which leaves no file behind.
    address: [u8; KEY + NAME_BYTES],
    links: Slab<Link>,
    arrived: Vec<u8>,
    batch_left: usize,
}

impl Port {
    fn bind() -> io::Result<Self> {
        let mut address = [0; KEY + NAME_BYTES];
        getrandom::fill(&mut address)?;
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&address[KEY..])?)?;
        socket.set_nonblocking(true)?;
        let arrived = vec![0; KEY + LIMITS.max_packet];
        Ok(Port { socket, address, links: Slab::new(), arrived, batch_left: 0 })
    }
}

/// The way to one peer. It has a socket of its own, because the kernel charges unread packets to
/// the sending socket: one slow peer would use up a shared one.
struct Link {
    socket: UnixDatagram,
    to: SocketAddr,
    /// The peer's key, then room for one packet.
    datagram: Vec<u8>,
    /// The length of a committed datagram that the kernel has not taken yet.
    unsent: Option<usize>,
    failure: Option<Error>,
}

impl Link {
    fn new(key: &[u8], name: &[u8]) -> io::Result<Self> {
        let (socket, to) = (UnixDatagram::unbound()?, SocketAddr::from_abstract_name(name)?);
        socket.set_nonblocking(true)?;
        let datagram = [key, &[0; LIMITS.max_packet]].concat();
        Ok(Link { socket, to, datagram, unsent: None, failure: None })
    }

    fn offer(&mut self) {
        let Some(len) = self.unsent.take() else { return };
        let Err(cause) = self.socket.send_to_addr(&self.datagram[..len], &self.to) else { return };
        match cause.kind() {
            WouldBlock => self.unsent = Some(len),
            // The peer has closed or died. The core hears which, without a driver's help.
            io::ErrorKind::ConnectionRefused => {}
            _ => self.failure = Some(error!(Fabric, "{NAME} cannot send: {cause}")),
        }
    }
}

// SAFETY: `reserve` and `next_event` lend parts of vectors that never move or change length. A
// link's is touched next by `commit` or `disconnect`, and `arrived` by the next `next_event`.
unsafe impl Driver for Port {
    fn address(&self) -> Vec<u8> {
        self.address.to_vec()
    }

    fn connect(&mut self, address: &[u8]) -> Result<(Peer, Limits)> {
        if address.len() != self.address.len() {
            return Err(error!(Invalid, "the peer's address is not one of the back end {NAME}"));
        }
        let link = Link::new(&address[..KEY], &address[KEY..]).map_err(socket_error)?;
        Ok((Peer(self.links.insert(link) as u32), LIMITS))
    }

    fn disconnect(&mut self, peer: Peer) {
        self.links.remove(peer.0 as usize);
    }

    fn reserve(&mut self, peer: Peer, len: usize) -> Option<NonNull<u8>> {
        let link = &mut self.links[peer.0 as usize];
        link.unsent.is_none().then(|| NonNull::from(&mut link.datagram[KEY..][..len]).cast())
    }

    fn commit(&mut self, peer: Peer, len: usize) {
        let link = &mut self.links[peer.0 as usize];
        link.unsent = Some(KEY + len);
        link.offer();
    }

    fn poll(&mut self) {
        self.links.iter_mut().for_each(|(_, link)| link.offer());
        self.batch_left = BATCH;
    }

    fn next_event(&mut self) -> Option<Event> {
        while self.batch_left > 0
            && let Ok(len) = self.socket.recv(&mut self.arrived)
        {
            self.batch_left -= 1;
            if let Some(packet) = self.arrived[..len].strip_prefix(&self.address[..KEY]) {
                return Some(Event::Packet(packet.into()));
            }
        }
        let mut links = self.links.iter_mut();
        links.find_map(|(peer, link)| {
            Some(Event::PeerFailed(Peer(peer as u32), link.failure.take()?))
        })
    }

    fn has_unsent(&self) -> bool {
        self.links.iter().any(|(_, link)| link.unsent.is_some())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.socket.as_fd()]
    }

    fn arm(&mut self) -> Armed {
        // Room at a peer makes no descriptor of ours readable.
        if self.has_unsent() { Armed::Nap } else { Armed::Sleep }
    }
}
