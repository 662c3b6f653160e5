//! One connection, from its handshake to its end.

use std::io;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use rustix::net::{self, Shutdown};
use transport_core::Process;
use transport_core::roster::MAX_NOTE;

use super::handshake::{Challenge, Key, Proof};
use super::wire::{Kind, Wire, rubbish};

/// Names a link for epoll. Never reused.
pub(super) type Token = u64;

/// Where `connect` waits for its outcome.
pub(super) type Reply = Sender<io::Result<Process>>;

/// How long a TCP peer gets to hang up after our goodbye. If we closed first with bytes unread,
/// the reset could destroy our last notes.
const TIME_TO_HANG_UP: Duration = Duration::from_secs(1);

pub(super) struct Link {
    pub(super) wire: Wire,
    pub(super) is_tcp: bool,
    pub(super) stage: Stage,
}

pub(super) enum Stage {
    /// We dialled. Once we have answered the challenge, `welcome` is what the peer must sign.
    Dialled {
        key: Key,
        callee: Callee,
        welcome: Option<Vec<u8>>,
    },
    /// We accepted, and the peer has yet to prove itself.
    Accepted {
        key: Key,
        for_guests: bool,
        challenge: Challenge,
    },
    Open(Process),
    /// We have said goodbye; `flushed` once the kernel has taken it all.
    Parting {
        flushed: bool,
    },
}

pub(super) enum Callee {
    Member(u32),
    Listener(Reply),
}

/// What a link has for the switchboard.
pub(super) enum News {
    /// The handshake has ended well, with a member or else a guest.
    Proved(Option<u32>),
    Note(Process, Vec<u8>),
    Goodbye,
    /// A parting link needs only until then.
    Flushed(Instant),
}

impl Link {
    /// Reads and writes until there is news or the socket has no more. An error ends the link.
    ///
    /// `me` is this process's rank, and `is_member` says who may still connect.
    pub(super) fn advance(
        &mut self,
        me: u32,
        is_member: impl Fn(u32) -> bool,
    ) -> io::Result<Option<News>> {
        if self.wire.flush()
            && let Stage::Parting { flushed: flushed @ false } = &mut self.stage
        {
            *flushed = true;
            let _ = net::shutdown(self.wire.socket(), Shutdown::Write);
            let wait = if self.is_tcp { TIME_TO_HANG_UP } else { Duration::ZERO };
            return Ok(Some(News::Flushed(Instant::now() + wait)));
        }
        let is_trusted = matches!(self.stage, Stage::Open(_) | Stage::Parting { .. });
        let longest = if is_trusted { MAX_NOTE } else { size_of::<Proof>() };
        while let Some((kind, body)) = self.wire.receive(longest)? {
            let news = match (&mut self.stage, kind) {
                (Stage::Open(peer), Kind::Note) => News::Note(*peer, body),
                (Stage::Open(_), Kind::Goodbye) => News::Goodbye,
                (Stage::Parting { .. }, _) => continue,
                (Stage::Dialled { key, callee, welcome: welcome @ None }, Kind::Challenge) => {
                    let (from, to) = callee.rank().map_or((0, 0), |rank| (me, rank));
                    let (proof, expected) = key.prove(&body, from, to).ok_or_else(rubbish)?;
                    *welcome = Some(expected);
                    self.wire.send(Kind::Proof, bytemuck::bytes_of(&proof));
                    continue;
                }
                (Stage::Dialled { key, callee, welcome: Some(expected) }, Kind::Welcome) => {
                    if !key.signed(expected, &body) {
                        return Err(denied("it does not know the secret"));
                    }
                    News::Proved(callee.rank())
                }
                (Stage::Dialled { callee: Callee::Listener(_), .. }, Kind::Refusal) => {
                    return Err(denied("it has another secret"));
                }
                (Stage::Dialled { .. }, Kind::Refusal) => {
                    return Err(denied("it refused this rank"));
                }
                (Stage::Accepted { key, for_guests, challenge }, Kind::Proof) => {
                    let admitted = key.admit(challenge, &body, if *for_guests { 0 } else { me });
                    let Some((rank, welcome)) =
                        admitted.filter(|(rank, _)| *for_guests || is_member(*rank))
                    else {
                        self.wire.send(Kind::Refusal, &[]);
                        return Err(denied("it does not know the secret"));
                    };
                    self.wire.send(Kind::Welcome, &welcome);
                    News::Proved((!*for_guests).then_some(rank))
                }
                _ => return Err(rubbish()),
            };
            return Ok(Some(news));
        }
        Ok(None)
    }
}

impl Callee {
    fn rank(&self) -> Option<u32> {
        match self {
            Callee::Member(rank) => Some(*rank),
            Callee::Listener(_) => None,
        }
    }
}

fn denied(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}
