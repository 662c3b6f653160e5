//! Which way the operations of [`Transport`](transport::Transport) have taken.

use std::fmt;

bitflags::bitflags! {
    /// PAMI's operations.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Calls: u8 {
        /// Immediate sends.
        const SEND_IMMEDIATE = 1;
        /// Other sends, typed or not. Tagged messages and collectives are made of both kinds.
        const SEND = 1 << 1;
        /// Receiving a payload in a buffer.
        const RECV = 1 << 2;
        /// Puts to consecutive bytes.
        const RPUT = 1 << 3;
        /// Puts through a layout, from its start.
        const RPUT_TYPED = 1 << 4;
        /// Gets from consecutive bytes.
        const RGET = 1 << 5;
        /// Gets through a layout, from its start.
        const RGET_TYPED = 1 << 6;
        /// Atomics on one integer, other than minimum and maximum.
        const RMW = 1 << 7;
    }

    /// What PAMI cannot express, and so the context beneath does.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Beneath: u8 {
        /// Atomics on a float, and minimum and maximum.
        const FLOAT_MIN_MAX_ATOMICS = 1;
        /// Atomics on several elements.
        const VECTOR_ATOMICS = 1 << 1;
        /// Puts with a signal.
        const SIGNALS = 1 << 2;
        /// Flushes and ordering fences. PAMI's fence waits for messages too.
        const FLUSH = 1 << 3;
        /// Loads and stores on a peer's mapped memory.
        const MAPPED_ACCESS = 1 << 4;
        /// Puts and gets that start inside a remote layout.
        const PARTIAL_LAYOUTS = 1 << 5;
        /// Sleeping while a call waits.
        const SLEEP = 1 << 6;
        /// Replies, which take no credit.
        const REPLIES = 1 << 7;
    }
}

/// The kinds of operation that a context has started, by the way they took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Paths {
    /// Through PAMI's operations.
    pub pami: Calls,
    /// Past them.
    pub beneath: Beneath,
}

impl Paths {
    /// Every kind.
    pub const ALL: Paths = Paths { pami: Calls::all(), beneath: Beneath::all() };

    /// The names of the kinds that went through PAMI, and of those that went beneath.
    pub fn names(&self) -> [Vec<String>; 2] {
        fn names(flags: &impl bitflags::Flags) -> Vec<String> {
            flags.iter_names().map(|(name, _)| name.to_lowercase()).collect()
        }
        [names(&self.pami), names(&self.beneath)]
    }
}

/// As in `PAMI: send, rput; beneath: flush`.
impl fmt::Display for Paths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |names: Vec<_>| if names.is_empty() { "nothing".into() } else { names.join(", ") };
        let [pami, beneath] = self.names().map(list);
        write!(f, "PAMI: {pami}; beneath: {beneath}")
    }
}
