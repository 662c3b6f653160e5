//! The one error type of the library.

use std::fmt;
use std::sync::Arc;

/// A result whose error is [`Error`] unless stated otherwise.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for code to match on. The [`Error`]'s text is for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Flow control holds the operation back. Nothing happened: advance and try again.
    Busy,
    /// A deadline passed.
    TimedOut,
    /// The peer died, left, closed the addressed context or was disconnected.
    PeerFailed {
        /// The peer's rank.
        rank: u32,
    },
    /// An access reaches outside its region or buffer.
    OutOfBounds,
    /// The region does not grant this access.
    Denied,
    /// This context, or the addressed one, was opened without the capability.
    NotCapable,
    /// The region has been freed.
    StaleHandle,
    /// The bytes are not a handle, or the handle belongs to another process.
    BadHandle,
    /// An atomic operation is not aligned to its element.
    Misaligned,
    /// A header or an immediate payload is over the limit.
    TooLarge,
    /// A message is longer than the buffer given for it.
    Truncated {
        /// The message's true length in bytes.
        len: usize,
    },
    /// The ranks of a collective disagree about it.
    Mismatch,
    /// The operation was cancelled, or its context closed first.
    Cancelled,
    /// An argument, a setting or received bytes make no sense.
    Invalid,
    /// The back end cannot do this.
    Unsupported,
    /// A library, provider, launcher or resource is missing.
    Unavailable,
    /// The fabric or the operating system reported a failure.
    Fabric,
}

/// A kind and a message that names the cause. One word wide and cheap to clone.
#[derive(Clone)]
pub struct Error(Option<Arc<(ErrorKind, String)>>);

impl Error {
    /// The [`ErrorKind::Busy`] error, which allocates nothing.
    pub const BUSY: Error = Error(None);

    /// Makes an error. The message should say what was asked, of what, and what to try.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Error(Some(Arc::new((kind, message.to_string()))))
    }

    /// What went wrong.
    #[inline]
    pub fn kind(&self) -> ErrorKind {
        self.0.as_ref().map_or(ErrorKind::Busy, |inner| inner.0)
    }

    /// Whether the operation only has to be tried again later.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.kind() == ErrorKind::Busy
    }

    /// The same error, with what was being done put before its message.
    #[cold]
    #[must_use]
    pub fn during(self, activity: impl fmt::Display) -> Self {
        if self.is_busy() {
            self
        } else {
            Error::new(self.kind(), format_args!("{activity}: {self}"))
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_ref().map_or("the peer is busy: advance and try again", |e| &e.1))
    }
}

// `main` prints a returned error with `Debug`, so that form is readable too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.kind())
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`] from an [`ErrorKind`] variant's name and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}
