//! Opens the roster's sockets. None blocks, is inherited, or has a file.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use transport_core::{Result, error};

pub(super) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// The kernel cuts it down to its own limit.
const BACKLOG: i32 = i32::MAX;

/// Where a member takes connections from other members.
#[derive(Clone, Copy)]
pub(super) enum Address {
    /// The random part of an abstract Unix socket's name.
    Local([u8; 12]),
    Remote(SocketAddr),
}

fn abstract_name(name: [u8; 12]) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("transport-{}", hex::encode(name)).as_bytes())?)
}

fn open(family: AddressFamily) -> io::Result<OwnedFd> {
    Ok(net::socket_with(family, SocketType::STREAM, FLAGS, None)?)
}

pub(super) fn listen_locally(name: [u8; 12]) -> io::Result<OwnedFd> {
    let socket = open(AddressFamily::UNIX)?;
    net::bind(&socket, &abstract_name(name)?)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// Listens at the first of the addresses that works, and says which port that took.
pub(super) fn listen(addresses: &[SocketAddr]) -> io::Result<(OwnedFd, SocketAddr)> {
    let listener = TcpListener::bind(addresses)?;
    listener.set_nonblocking(true)?;
    net::listen(&listener, BACKLOG)?;
    let address = listener.local_addr()?;
    Ok((listener.into(), address))
}

/// Starts to connect. `WouldBlock` means that the peer's backlog is full.
pub(super) fn dial(address: Address) -> io::Result<OwnedFd> {
    let address = match address {
        Address::Local(name) => abstract_name(name)?.as_any(),
        Address::Remote(address) => address.as_any(),
    };
    let socket = open(address.address_family())?;
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(cause) => Err(cause.into()),
    }
}

/// Has the kernels probe a TCP connection, and fail it after `timeout` without an answer. They do
/// so whatever the two processes are doing, so a busy peer is never taken for dead.
pub(super) fn keep_alive(socket: BorrowedFd<'_>, timeout: Duration) -> io::Result<()> {
    const LONGEST_IDLE: u64 = i16::MAX as u64;
    let idle = Duration::from_secs((timeout.as_secs() / 3).clamp(1, LONGEST_IDLE));
    sockopt::set_tcp_nodelay(socket, true)?;
    sockopt::set_tcp_keepidle(socket, idle)?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs(1))?;
    sockopt::set_tcp_user_timeout(socket, timeout.as_millis().clamp(1, i32::MAX as u128) as u32)?;
    Ok(sockopt::set_socket_keepalive(socket, true)?)
}

/// For how long a TCP peer has been silent, if it has yet to acknowledge something.
///
/// The kernel stops probing once there is such data, and counts its timeout afresh from then.
pub(super) fn silence(socket: BorrowedFd<'_>) -> Option<Duration> {
    let (socket, mut len) = (socket.as_raw_fd(), size_of::<libc::tcp_info>() as libc::socklen_t);
    let mut queued: libc::c_int = 0;
    // SAFETY: `tcp_info` is plain numbers, and each call writes within the value that it is given.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        libc::getsockopt(socket, libc::SOL_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len);
        libc::ioctl(socket, libc::TIOCOUTQ, &mut queued);
        info
    };
    let millis = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
    (queued > 0).then(|| Duration::from_millis(millis.into()))
}

/// Reads `HOST:PORT`, or a bare `PORT` or `:PORT`, which mean loopback.
pub(super) fn resolve(text: &str) -> Result<Vec<SocketAddr>> {
    let text = text.trim();
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok(vec![(Ipv4Addr::LOCALHOST, port).into()]);
    }
    text.to_socket_addrs().map(Iterator::collect).map_err(|cause| {
        error!(Invalid, "cannot use the address {text:?} ({cause}): give HOST:PORT, or a bare PORT")
    })
}
