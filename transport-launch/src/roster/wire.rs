//! Frames on a socket that never blocks: a kind, a 24-bit length, and that many bytes.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

const HEADER: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Challenge = 1,
    Proof,
    Welcome,
    Refusal,
    Note,
    Goodbye,
}

const KINDS: [Kind; 6] =
    [Kind::Challenge, Kind::Proof, Kind::Welcome, Kind::Refusal, Kind::Note, Kind::Goodbye];

pub(super) struct Wire {
    socket: OwnedFd,
    /// The start of the next frame.
    inbox: Vec<u8>,
    outbox: VecDeque<u8>,
}

pub(super) fn rubbish() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it does not speak this version of transport")
}

impl Wire {
    pub(super) fn new(socket: OwnedFd) -> Self {
        Wire { socket, inbox: Vec::new(), outbox: VecDeque::new() }
    }

    pub(super) fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub(super) fn send(&mut self, kind: Kind, body: &[u8]) {
        self.outbox.extend(((body.len() as u32) << 8 | kind as u32).to_le_bytes());
        self.outbox.extend(body);
        self.flush();
    }

    /// Writes what the socket takes, and says whether that was all.
    pub(super) fn flush(&mut self) -> bool {
        while !self.outbox.is_empty() {
            match net::send(&self.socket, self.outbox.as_slices().0, SendFlags::NOSIGNAL) {
                Ok(len) => _ = self.outbox.drain(..len),
                Err(Errno::AGAIN) => return false,
                Err(Errno::INTR) => {}
                // `receive` finds the end too, but only after the peer's last frames.
                Err(_) => break,
            }
        }
        self.outbox = VecDeque::new();
        true
    }

    /// The next frame if it has all come. An error is the end of the connection.
    pub(super) fn receive(&mut self, longest: usize) -> io::Result<Option<(Kind, Vec<u8>)>> {
        if !self.fill(HEADER)? {
            return Ok(None);
        }
        let header = u32::from_le_bytes(bytemuck::pod_read_unaligned(&self.inbox[..HEADER]));
        let len = (header >> 8) as usize;
        let kind = KINDS.into_iter().find(|&kind| kind as u8 == header as u8 && len <= longest);
        let kind = kind.ok_or_else(rubbish)?;
        let is_whole = self.fill(HEADER + len)?;
        Ok(is_whole.then(|| (kind, std::mem::take(&mut self.inbox).split_off(HEADER))))
    }

    fn fill(&mut self, wanted: usize) -> io::Result<bool> {
        while self.inbox.len() < wanted {
            let had = self.inbox.len();
            self.inbox.resize(wanted, 0);
            let outcome = net::recv(&self.socket, &mut self.inbox[had..], RecvFlags::empty());
            self.inbox.truncate(had + outcome.map_or(0, |(len, _)| len));
            match outcome {
                Ok((0, _)) | Err(Errno::CONNRESET) => {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                Ok(_) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return Ok(false),
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(true)
    }
}
