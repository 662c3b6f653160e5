//! Holds senders back for a provider that hoards.
//!
//! Such a provider takes packets for as long as they come, whether they find a receive or not, and
//! its completions say nothing of that. So a sender asks now and then whether its packets have been
//! read, and stops while too many questions are open. Both signals are shorter than any packet.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use transport_core::driver::Peer;

use crate::addresses::Address;
use crate::driver::OfiDriver;
use crate::peers::State;

const ASK_EVERY: usize = 32;
const MOST_UNREAD: usize = 3 * ASK_EVERY;
/// A context that asks is soon connected here, unless it has died.
const MOST_PARKED: usize = 4096;

const QUESTION: [u8; 4] = *b"ofi?";
const ANSWER: [u8; 4] = *b"ofi!";

/// The packets to one peer.
pub struct Pace {
    id: u64,
    unread: usize,
    unasked: usize,
}

impl Pace {
    pub fn new(peer: &Address) -> Self {
        Pace { id: id_of(peer), unread: 0, unasked: 0 }
    }

    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.unread >= MOST_UNREAD
    }
}

/// A question or an answer that has yet to leave for the context with this id.
pub struct Signal([u8; 4], u64);

fn id_of(address: &Address) -> u64 {
    FxBuildHasher.hash_one(&address.name)
}

impl OfiDriver {
    /// Counts a packet that the provider has taken.
    pub fn pace_packet(&mut self, peer: Peer) {
        let pace = &mut self.links[peer.0 as usize].pace;
        (pace.unread, pace.unasked) = (pace.unread + 1, (pace.unasked + 1) % ASK_EVERY);
        if pace.unasked == 0 {
            self.signals.push(Signal(QUESTION, pace.id));
            self.send_signals();
        }
    }

    /// Acts on a packet if it is a signal, and says whether it was.
    pub fn take_signal(&mut self, packet: &[u8]) -> bool {
        let Some((&kind, id)) = packet.split_first_chunk() else { return false };
        match (kind, id.try_into().map(u64::from_ne_bytes)) {
            (QUESTION, Ok(id)) => {
                self.signals.push(Signal(ANSWER, id));
            }
            (ANSWER, Ok(id)) => {
                for (_, link) in self.links.iter_mut().filter(|(_, link)| link.pace.id == id) {
                    link.pace.unread = link.pace.unread.saturating_sub(ASK_EVERY);
                }
            }
            _ => return false,
        }
        true
    }

    #[cold]
    pub fn send_signals(&mut self) {
        let mut packet = [0; 12];
        packet[4..].copy_from_slice(&id_of(&self.port.address).to_ne_bytes());
        self.parked_signals.drain(..self.parked_signals.len().saturating_sub(MOST_PARKED));
        self.signals.retain(|&Signal(kind, id)| {
            packet[..4].copy_from_slice(&kind);
            let Some((_, link)) = self.links.iter().find(|(_, link)| link.pace.id == id) else {
                self.parked_signals.push(Signal(kind, id));
                return false;
            };
            // The next packet meets any fault too, and reports it.
            link.state == State::Open
                && matches!(self.port.inject(&packet, link.destination), Ok(false))
        });
    }

    /// Has the next poll answer what a new peer asked before it was connected here.
    pub fn unpark_signals(&mut self, pace: &Pace) {
        self.signals.extend(self.parked_signals.extract_if(.., |Signal(_, id)| *id == pace.id));
    }
}
