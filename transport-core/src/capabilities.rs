//! What a context may be used for.

use crate::{Result, error};

bitflags::bitflags! {
    /// The kinds of operation that a context asks for, and optionally their directions.
    ///
    /// Asking for nothing gives everything. Naming no direction of a kind gives all of them;
    /// naming some gives only those. The library's own traffic is never restricted.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Capabilities: u16 {
        /// Active messages.
        const MESSAGES = 1;
        /// Tagged messages.
        const TAGGED = 1 << 1;
        /// Puts and gets.
        const RMA = 1 << 2;
        /// Atomic operations.
        const ATOMICS = 1 << 3;
        /// Sending messages of either kind.
        const SEND = 1 << 4;
        /// Receiving messages of either kind.
        const RECEIVE = 1 << 5;
        /// Starting gets and fetching atomics.
        const READ = 1 << 6;
        /// Starting puts and updating atomics.
        const WRITE = 1 << 7;
        /// Being the target of gets and fetching atomics.
        const REMOTE_READ = 1 << 8;
        /// Being the target of puts and updating atomics.
        const REMOTE_WRITE = 1 << 9;
    }
}

impl Capabilities {
    /// What a context that asks for `self` is given.
    #[must_use]
    pub fn granted(self) -> Self {
        let messages = Self::MESSAGES | Self::TAGGED;
        let memory = Self::RMA | Self::ATOMICS;
        let mut granted = self;
        if !self.intersects(messages | memory) {
            granted |= messages | memory;
        }
        for (kinds, directions) in [
            (messages, Self::SEND | Self::RECEIVE),
            (memory, Self::READ | Self::WRITE | Self::REMOTE_READ | Self::REMOTE_WRITE),
        ] {
            if granted.intersects(kinds) && !self.intersects(directions) {
                granted |= directions;
            }
        }
        granted
    }

    /// What the target needs for an operation that needs `self` at its origin.
    #[inline]
    pub(crate) fn at_target(self) -> Self {
        let bits = self.bits();
        let kinds = bits & (Self::SEND.bits() - 1);
        let receive = (bits & Self::SEND.bits()) << 1;
        let remote = (bits & (Self::READ.bits() | Self::WRITE.bits())) << 2;
        Self::from_bits_retain(kinds | receive | remote)
    }

    /// Fails unless these capabilities, which belong to `whose`, include `needed`.
    #[inline]
    pub fn require(self, needed: Self, whose: crate::Endpoint) -> Result<()> {
        if self.contains(needed) { Ok(()) } else { Err(lacking(needed - self, whose)) }
    }
}

#[cold]
fn lacking(missing: Capabilities, whose: crate::Endpoint) -> crate::Error {
    let names: Vec<_> = missing.iter_names().map(|(name, _)| name).collect();
    error!(NotCapable, "{whose} was opened without the capability {}", names.join(" | "))
}
