//! The all-gather between a rank and [`Launch`](crate::Launch), over an inherited socket.
//!
//! A rank sends one part. The answer is an empty part and then every rank's, or else one part
//! that says which rank will never come.

use std::io::{self, BufReader, Read};
use std::os::unix::net::UnixStream;

use transport_core::{Error, ErrorKind, Result};

pub(crate) use super::launcher::send_all;
use super::launcher::{Launcher, inherited_socket, not_inherited, number};
use crate::cannot;
use crate::settings::variable;

pub(crate) const RANK: &str = "TRANSPORT_RANK";
pub(crate) const SIZE: &str = "TRANSPORT_SIZE";
pub(crate) const CHANNEL: &str = "TRANSPORT_RUN_FD";
/// Tells the channel from whatever else a rank's child has under the same descriptor.
pub(crate) const CHANNEL_INODE: &str = "TRANSPORT_RUN_INODE";

pub(crate) fn encode(part: &[u8]) -> Vec<u8> {
    [&(part.len() as u64).to_le_bytes(), part].concat()
}

/// Whether `bytes` are exactly one encoded part.
pub(crate) fn is_whole(bytes: &[u8]) -> bool {
    bytes
        .split_first_chunk()
        .is_some_and(|(len, part)| u64::from_le_bytes(*len) == part.len() as u64)
}

fn decode(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut len = [0; 8];
    source.read_exact(&mut len)?;
    let len = u64::from_le_bytes(len);
    let mut part = Vec::new();
    if source.take(len).read_to_end(&mut part)? as u64 == len {
        Ok(part)
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

pub(crate) fn encode_refusal(rank: u32, message: &str) -> Vec<u8> {
    encode(&[&rank.to_le_bytes(), message.as_bytes()].concat())
}

pub(super) struct Client {
    place: (u32, u32),
    channel: BufReader<UnixStream>,
}

impl Client {
    pub(super) fn connect() -> Result<Self> {
        let socket = inherited_socket(CHANNEL)?;
        let inode = rustix::fs::fstat(&socket).ok().map(|status| status.st_ino.to_string());
        if inode != variable(CHANNEL_INODE) {
            return Err(not_inherited(CHANNEL, "it is another socket"));
        }
        Ok(Client { place: (number(RANK)?, number(SIZE)?), channel: BufReader::new(socket) })
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        decode(&mut self.channel).map_err(cannot("hear from transport-run"))
    }
}

impl Launcher for Client {
    fn place(&self) -> (u32, u32) {
        self.place
    }

    fn all_gather(&mut self, _round: u64, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        send_all(self.channel.get_ref(), &encode(mine)).map_err(cannot("reach transport-run"))?;
        if let Some((rank, message)) = self.receive()?.split_first_chunk() {
            let kind = ErrorKind::PeerFailed { rank: u32::from_le_bytes(*rank) };
            return Err(Error::new(kind, String::from_utf8_lossy(message)));
        }
        (0..self.place.1).map(|_| self.receive()).collect()
    }
}
