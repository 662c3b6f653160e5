//! What a context has done so far.

/// The way in which an operation was carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    /// A message inside one packet.
    Eager,
    /// A payload streamed in several packets. Counted by the receiver.
    Streamed,
    /// A payload moved by the fabric's own send and receive. Counted by the receiver.
    Bulk,
    /// A payload copied straight from the sender's mapped buffer. Counted by the receiver.
    Direct,
    /// A put, get or atomic done by this CPU on mapped memory, or a short part of a collective that
    /// was read from there.
    Mapped,
    /// A put, get or atomic done by the fabric.
    Native,
    /// A put, get or atomic sent as packets and done by the target.
    Emulated,
}

impl Protocol {
    /// Every protocol.
    pub const ALL: [Self; 7] = [
        Self::Eager,
        Self::Streamed,
        Self::Bulk,
        Self::Direct,
        Self::Mapped,
        Self::Native,
        Self::Emulated,
    ];
}

/// Running totals for one context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages sent, the library layers' included.
    pub messages_sent: u64,
    /// Messages that have arrived.
    pub messages_received: u64,
    /// Packets handed to the fabric.
    pub packets_sent: u64,
    /// Packets taken from the fabric.
    pub packets_received: u64,
    /// Operations refused as busy.
    pub busy: u64,
    /// Times that the context went to sleep.
    pub sleeps: u64,
    by_protocol: [u64; Protocol::ALL.len()],
}

impl Stats {
    /// How many operations this protocol has carried.
    pub fn carried_by(&self, protocol: Protocol) -> u64 {
        self.by_protocol[protocol as usize]
    }

    #[inline]
    pub(crate) fn count(&mut self, protocol: Protocol) {
        self.by_protocol[protocol as usize] += 1;
    }

    #[inline(always)]
    pub(crate) fn count_eager(&mut self) {
        self.messages_sent += 1;
        self.count(Protocol::Eager);
    }

    pub(crate) fn with_notes(mut self, notes: u64) -> Self {
        self.by_protocol[Protocol::Mapped as usize] += notes;
        self
    }

    /// A number that changes whenever the context does anything.
    pub(crate) fn activity(&self) -> u64 {
        self.packets_sent + self.packets_received + self.by_protocol.iter().sum::<u64>()
    }
}
