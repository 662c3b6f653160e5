//! The bytes in a packet: a head, then frames.
//!
//! A frame is an 8-byte head, up to 7 words, a user's header and data, the last two each padded to
//! a word. What the words mean is stated with each [`Kind`].

use crate::message::Lane;
use crate::{Error, ErrorKind};

/// The sender as its receiver names it, then the packet's number on this link.
pub(super) type PacketHead = [u64; 2];
pub(super) const PACKET_HEAD: usize = size_of::<PacketHead>();
/// The most that a packet with one frame needs beyond that frame's header and data.
pub(super) const OVERHEAD: usize = PACKET_HEAD + 8 * 6;
/// Keeps a frame's length within its field.
pub(super) const MAX_PACKET: usize = 1 << 20;

const HEADER_BITS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// `[]`, or `[op]` to be acknowledged. Small: dispatch id.
    Message,
    /// `[op, len, heap offset or label slot]`: a payload that waits. Small: dispatch id.
    Offer,
    /// `[offering op, receiving op, label]`: asks for the payload. Small: atom.
    Clear,
    /// `[offering op, receiving op, heap offset, position]`: asks the sender to copy the rest.
    Share,
    /// `[count, longest]`: asks for the next payloads as packets, not from the sender's heap.
    Detour,
    /// `[op]`: the next bytes of a payload, a get or a fetch.
    Data,
    /// `[0]`: the next bytes of the oldest payload that is being pushed.
    Pushed,
    /// `[op]`, where 0 is an operation that is already over. Small: a [`Verdict`].
    Ack,
    /// `[bytes]`
    Credit,
    /// `[op]`: asks for an acknowledgement of everything before it.
    Sync,
    /// `[region, offset, position, op or 0]`. Small: layout slot.
    Put,
    /// `[region, offset, position, len, op, atom]`. Small: layout slot.
    Get,
    /// `[region, offset, count, op or 0]`, with operands, then compares. Small: type, operation.
    Atomic,
    /// `[len]`: the next bytes of a layout. Small: its slot.
    Layout,
    /// `[region]`: asks for its key.
    Attach,
    /// `[region, len, rights]`, with a key unless it has none. Small: a [`Verdict`].
    Key,
    /// `[region]`: the sender has pinned it.
    Hold,
    /// `[region]`: it has been freed.
    Revoke,
    /// `[region]`: the sender has let go of it.
    Release,
}

impl Kind {
    const ALL: [Kind; 19] = {
        use Kind::*;
        [
            Message, Offer, Clear, Share, Detour, Data, Pushed, Ack, Credit, Sync, Put, Get,
            Atomic, Layout, Attach, Key, Hold, Revoke, Release,
        ]
    };
}

/// Bits of a frame's flags. The lowest two are the lane, where there is one.
pub(super) mod flag {
    /// Message: it is a reply, and took no credit.
    pub const REPLY: u8 = 1 << 2;
    /// Offer: acknowledge it once it has been received.
    pub const ACK: u8 = 1 << 2;
    /// Offer: it may go by the fabric's send. Clear: it shall.
    pub const BULK: u8 = 1 << 3;
    /// Offer: the fabric's send has been started.
    pub const EARLY: u8 = 1 << 4;
    /// Offer: it lies in the sender's heap.
    pub const MAPPED: u8 = 1 << 5;
    /// Offer: the payload follows unasked.
    pub const PUSHED: u8 = 1 << 6;
    /// Sync: its sender is closing, so the answer needs no acknowledgement in turn.
    pub const CLOSING: u8 = 1 << 2;
    /// Put: a later piece reports any failure.
    pub const QUIET: u8 = 1 << 2;
    /// Atomic: send the old values back.
    pub const FETCH: u8 = 1 << 2;
    /// Atomic: it is the signal of the put before it, and fails if that did.
    pub const SIGNAL: u8 = 1 << 3;
}

#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) kind: Kind,
    pub(super) flags: u8,
    pub(super) small: u16,
}

impl Kind {
    #[inline]
    pub(super) fn head(self) -> Head {
        self.with(0, 0)
    }

    #[inline]
    pub(super) fn with(self, flags: u8, small: u16) -> Head {
        Head { kind: self, flags, small }
    }
}

#[inline(always)]
pub(super) const fn padded(len: usize) -> usize {
    (len + 7) & !7
}

#[inline(always)]
pub(super) const fn frame_len(words: usize, header: usize, data: usize) -> usize {
    8 + 8 * words + padded(header) + padded(data)
}

impl Head {
    #[inline(always)]
    pub(super) fn encode(self, words: usize, header: usize, data: usize) -> u64 {
        debug_assert!(words < 8 && header < 1 << HEADER_BITS && data <= MAX_PACKET);
        let lens = (data << HEADER_BITS | header) as u64;
        let kind = self.kind as u64 | (words as u64) << 5;
        kind | u64::from(self.flags) << 8 | u64::from(self.small) << 16 | lens << 32
    }

    #[inline]
    pub(super) fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub(super) fn lane(self) -> Option<Lane> {
        match self.flags & 3 {
            0 => Some(Lane::User),
            1 => Some(Lane::Tagged),
            2 => Some(Lane::Collective),
            _ => None,
        }
    }
}

/// A frame whose lengths have been checked against its packet.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub(super) head: Head,
    /// The half of its first word that has no length in it.
    form: u32,
    words: &'a [u8],
    pub(super) header: &'a [u8],
    pub(super) data: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes the first frame off `bytes`. `None` if it is malformed.
    #[inline(always)]
    pub(super) fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let word = u64::from_ne_bytes(*bytes.first_chunk()?);
        Self::take_as(*Kind::ALL.get(word as usize & 31)?, word, bytes)
    }

    /// Whether the first frame of `bytes` says that it is a message.
    #[inline(always)]
    pub(super) fn is_message(bytes: &[u8]) -> bool {
        bytes
            .first_chunk()
            .is_some_and(|word| u64::from_ne_bytes(*word) & 31 == Kind::Message as u64)
    }

    /// Like `take`, for a frame that [is a message](Self::is_message).
    #[inline(always)]
    pub(super) fn take_message(bytes: &mut &'a [u8]) -> Option<Self> {
        Self::take_as(Kind::Message, u64::from_ne_bytes(*bytes.first_chunk()?), bytes)
    }

    /// Like `take`, but leaves a frame that differs from this in more than its contents.
    #[inline(always)]
    pub(super) fn take_alike(&self, bytes: &mut &'a [u8]) -> Option<Self> {
        let word = u64::from_ne_bytes(*bytes.first_chunk()?);
        (word as u32 == self.form).then(|| Self::take_as(self.head.kind, word, bytes))?
    }

    #[inline(always)]
    fn take_as(kind: Kind, word: u64, bytes: &mut &'a [u8]) -> Option<Self> {
        let head = Head { kind, flags: (word >> 8) as u8, small: (word >> 16) as u16 };
        let words = word as usize >> 5 & 7;
        let header = (word >> 32) as usize & ((1 << HEADER_BITS) - 1);
        let data = (word >> (32 + HEADER_BITS)) as usize;
        let (frame, rest) = bytes.split_at_checked(frame_len(words, header, data))?;
        *bytes = rest;
        let (words, frame) = frame[8..].split_at(8 * words);
        Some(Frame {
            head,
            form: word as u32,
            words,
            header: &frame[..header],
            data: &frame[padded(header)..][..data],
        })
    }

    /// Copies the words out, if there are exactly `N`.
    #[inline(always)]
    pub(super) fn words<const N: usize>(&self) -> Option<[u64; N]> {
        bytemuck::try_pod_read_unaligned(self.words).ok()
    }
}

/// How the target dealt with an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Done,
    /// The receiver did not want the payload, which is no error.
    Declined,
    Closing,
    Stale,
    Denied,
    OutOfBounds,
    Misaligned,
    Failed,
}

impl Verdict {
    pub(super) fn decode(small: u16) -> Self {
        use Verdict::*;
        let known = [Done, Declined, Closing, Stale, Denied, OutOfBounds, Misaligned];
        known.get(usize::from(small)).copied().unwrap_or(Failed)
    }

    pub(super) fn of(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::StaleHandle => Verdict::Stale,
            ErrorKind::Denied => Verdict::Denied,
            ErrorKind::OutOfBounds => Verdict::OutOfBounds,
            ErrorKind::Misaligned => Verdict::Misaligned,
            _ => Verdict::Failed,
        }
    }

    pub(super) fn error(self, target: crate::Endpoint) -> Option<Error> {
        let (kind, what) = match self {
            Verdict::Done | Verdict::Declined => return None,
            Verdict::Closing => {
                (ErrorKind::PeerFailed { rank: target.rank() }, "closed before it took the message")
            }
            Verdict::Stale => (ErrorKind::StaleHandle, "has freed the region"),
            Verdict::Denied => (ErrorKind::Denied, "does not allow this access to the region"),
            Verdict::OutOfBounds => (ErrorKind::OutOfBounds, "has no such bytes in the region"),
            Verdict::Misaligned => {
                (ErrorKind::Misaligned, "has that element at a misaligned address")
            }
            Verdict::Failed => (ErrorKind::Fabric, "could not carry out its part of the operation"),
        };
        Some(Error::new(kind, format_args!("{target} {what}")))
    }
}
