//! The [`Roster`] on sockets: abstract Unix sockets within a host, TCP between hosts and to guests.

mod directory;
mod handshake;
mod link;
mod peers;
mod socket;
mod switchboard;
mod watcher;
mod wire;

use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use transport_core::roster::{MAX_NOTE, Placement, Roster, RosterListener};
use transport_core::{Process, Result, error};

use self::directory::Directory;
use self::handshake::Key;
use self::switchboard::Switchboard;
use self::watcher::Watcher;
use crate::settings::FOREVER;
use crate::{Bootstrap, Interface, cannot};

/// How often `connect` tries again while nothing listens at the address yet.
const CONNECT_PAUSE: Duration = Duration::from_millis(20);

/// What a [`SocketRoster`] is started with.
#[derive(Clone, Debug)]
pub struct RosterOptions {
    /// The interface's name or address. By default [`Interface::choose`] picks one.
    pub interface: Option<String>,
    /// Whether other hosts are to be reached even if all members share this one.
    pub other_hosts: bool,
    /// Whether `listen` and `connect` work. The back end must have been opened to suit.
    pub guests: bool,
    /// How long another host may stay silent before its processes count as lost.
    pub failure_timeout: Duration,
}

impl Default for RosterOptions {
    fn default() -> Self {
        RosterOptions {
            interface: None,
            other_hosts: false,
            guests: true,
            failure_timeout: Duration::from_secs(10),
        }
    }
}

/// A [`Roster`] that connects to a peer on first use, and lets the kernel tell when it dies.
pub struct SocketRoster {
    directory: Arc<Directory>,
    watcher: Arc<Watcher>,
    thread: Option<JoinHandle<()>>,
    guests: bool,
}

impl SocketRoster {
    /// Starts the roster of a new job. Every rank calls this.
    ///
    /// # Errors
    /// On every rank, if one lacks its interface or cannot reach the next host through it.
    pub fn start(bootstrap: &mut Bootstrap<'_>, options: &RosterOptions) -> Result<Self> {
        let failure_timeout = options.failure_timeout.clamp(Duration::from_secs(1), FOREVER);
        let options = RosterOptions { failure_timeout, ..options.clone() };
        let (directory, doors) = Directory::exchange(bootstrap, &options)?;
        let directory = Arc::new(directory);
        let (watcher, thread) = Watcher::start(directory.clone(), doors, failure_timeout)
            .map_err(cannot("start the thread that watches peers"))?;
        Ok(SocketRoster { directory, watcher, thread: Some(thread), guests: options.guests })
    }

    /// The interface that was chosen, for the back end to use too.
    pub fn interface(&self) -> &Interface {
        &self.directory.interface
    }

    fn key_for_guests(&self, secret: &str) -> Result<Key> {
        if !self.guests {
            return Err(error!(Invalid, "to listen or connect, start with Options::guests(true)"));
        }
        Key::of_guests(secret)
    }

    fn visit(&self, address: SocketAddr, key: Key, deadline: Instant) -> io::Result<Process> {
        let left = deadline.saturating_duration_since(Instant::now()).max(CONNECT_PAUSE);
        let stream = TcpStream::connect_timeout(&address, left)?;
        // On loopback the kernel may pick the vacant port itself as our end.
        if stream.local_addr()? == address {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        stream.set_nonblocking(true)?;
        let (reply, outcome) = mpsc::channel();
        self.watcher.with(|switchboard| switchboard.visit(stream.into(), key, reply, deadline))?;
        outcome.recv().map_err(io::Error::other)?
    }
}

// SAFETY: a peer is reported gone only once it has closed its end, or the kernel has.
unsafe impl Roster for SocketRoster {
    fn placement(&self) -> &Placement {
        &self.directory.placement
    }

    fn subscribe(&self, listener: Weak<dyn RosterListener>) {
        self.watcher.with(|_| _ = self.watcher.listener.set(listener));
    }

    fn send(&self, to: Process, note: &[u8]) {
        assert!(note.len() <= MAX_NOTE, "a note of {} bytes is over MAX_NOTE", note.len());
        self.watcher.with(|switchboard| switchboard.send(to, note));
    }

    fn listen(&self, address: &str, secret: &str) -> Result<String> {
        let (key, action) = (self.key_for_guests(secret)?, format!("listen at {}", address.trim()));
        let (door, mut bound) =
            socket::listen(&socket::resolve(address)?).map_err(cannot(&action))?;
        self.watcher.with(|board| board.add_door(door, Some(key))).map_err(cannot(&action))?;
        if bound.ip().is_unspecified() {
            bound.set_ip(self.interface().address);
        }
        Ok(bound.to_string())
    }

    fn connect(&self, address: &str, secret: &str, timeout: Duration) -> Result<Process> {
        use io::ErrorKind::{ConnectionRefused, PermissionDenied, TimedOut, UnexpectedEof};

        let (key, candidates) = (self.key_for_guests(secret)?, socket::resolve(address)?);
        if self.watcher.listener.get().is_none() {
            return Err(error!(Invalid, "a roster needs a listener before it connects"));
        }
        let deadline = Instant::now() + timeout.min(FOREVER);
        let failed = format!("cannot connect to {}", address.trim());
        loop {
            // The listener may be about to start, or may have had no room for one more stranger.
            let (mut may_pass, mut cause) = (false, ConnectionRefused.into());
            for candidate in &candidates {
                cause = match self.visit(*candidate, key, deadline) {
                    Ok(guest) => return Ok(guest),
                    Err(cause) if cause.kind() == PermissionDenied => {
                        return Err(error!(Denied, "{failed}: {cause}"));
                    }
                    Err(cause) => cause,
                };
                may_pass |= matches!(cause.kind(), ConnectionRefused | UnexpectedEof);
            }
            if !may_pass && cause.kind() != TimedOut {
                return Err(error!(Unavailable, "{failed}: {cause}"));
            }
            if !may_pass || Instant::now() + CONNECT_PAUSE >= deadline {
                return Err(error!(TimedOut, "{failed} within {timeout:?}: {cause}"));
            }
            thread::sleep(CONNECT_PAUSE);
        }
    }

    fn part(&self, guest: Process) {
        self.watcher.with(|switchboard| switchboard.part(guest));
    }
}

impl Drop for SocketRoster {
    fn drop(&mut self) {
        self.watcher.with(Switchboard::close);
        match self.thread.take() {
            Some(thread) if thread.thread().id() != thread::current().id() => _ = thread.join(),
            _ => self.watcher.run(),
        }
    }
}

impl fmt::Debug for SocketRoster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SocketRoster").field("placement", self.placement()).finish_non_exhaustive()
    }
}
