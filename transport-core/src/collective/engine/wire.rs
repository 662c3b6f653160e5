//! The header of a collective's messages.

use bytemuck::{Pod, Zeroable};

use crate::collective::plan::Signature;
use crate::{Error, ErrorKind};

/// Short enough that a message with one number shares a cache line with the core's own header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    pub(super) team: u64,
    len: u64,
    /// The low half of the collective's number within its team.
    sequence: u32,
    rest: u32,
}

/// Lengths that no collective has. They mark a notice that the team has failed, and say how.
const MEMBER_FAILED: u64 = u64::MAX;
const MISMATCH: u64 = u64::MAX - 1;
const CANCELLED: u64 = u64::MAX - 2;

impl Header {
    /// Belongs to no team. The payload is the handle of a slate.
    pub(super) const OFFER: Self = Header { team: 0, len: CANCELLED - 1, sequence: 0, rest: 0 };

    #[inline]
    pub(super) fn new(team: u64, sequence: u64, Signature { len, rest }: Signature) -> Self {
        Header { team, len, sequence: sequence as u32, rest }
    }

    /// Says that the team's collectives fail from `sequence` on. The payload is the error's text.
    pub(super) fn notice(team: u64, sequence: u64, error: &Error) -> Self {
        let (len, rest) = match error.kind() {
            ErrorKind::PeerFailed { rank } => (MEMBER_FAILED, rank),
            ErrorKind::Mismatch => (MISMATCH, 0),
            _ => (CANCELLED, 0),
        };
        Self::new(team, sequence, Signature { len, rest })
    }

    /// The kind of failure, if this is a notice.
    #[inline]
    pub(super) fn failure(&self) -> Option<ErrorKind> {
        match self.len {
            ..CANCELLED => None,
            CANCELLED => Some(ErrorKind::Cancelled),
            MISMATCH => Some(ErrorKind::Mismatch),
            MEMBER_FAILED => Some(ErrorKind::PeerFailed { rank: self.rest }),
        }
    }

    #[inline]
    pub(super) fn signature(&self) -> Signature {
        Signature { len: self.len, rest: self.rest }
    }

    /// The collective's whole number, given one within two billion of it.
    #[inline]
    pub(super) fn sequence_near(&self, known: u64) -> u64 {
        known.saturating_add_signed((self.sequence.wrapping_sub(known as u32) as i32).into())
    }
}
