//! What processes tell each other over the side channel.

use crate::{Capabilities, Endpoint, Process};

/// What it takes to talk to a context.
#[derive(Debug)]
pub(crate) struct Card {
    pub(crate) capabilities: Capabilities,
    /// The number by which its process's region handles name it.
    pub(crate) nonce: u32,
    /// Its process's name for the one that asked, which differs between guests.
    pub(crate) asker: Process,
    pub(crate) address: Vec<u8>,
}

pub(super) enum Note {
    /// Asks for a context's card, now or once it exists.
    Lookup(u16),
    Card(u16, Card),
    NotYet(u16),
    Closed(u16),
    /// The sender treats the receiver as dead.
    Severed,
    /// After a severance, the sender no longer touches the receiver's memory.
    LetGo,
    /// The sender's fabric has failed towards this context.
    Unreachable(u16),
}

/// Kind, context, capabilities, nonce, asker. A card's address follows.
type Head = [u64; 5];

impl Note {
    pub(super) fn encode(&self) -> Vec<u8> {
        let short = |kind, context: &u16| [kind, (*context).into(), 0, 0, 0];
        let (head, tail): (Head, &[u8]) = match self {
            Note::Lookup(context) => (short(0, context), &[]),
            Note::Card(context, Card { capabilities, nonce, asker, address }) => {
                let (bits, asker) = (capabilities.bits().into(), asker.context(0).to_bits());
                ([1, (*context).into(), bits, (*nonce).into(), asker], address)
            }
            Note::NotYet(context) => (short(2, context), &[]),
            Note::Closed(context) => (short(3, context), &[]),
            Note::Severed => (short(4, &0), &[]),
            Note::LetGo => (short(5, &0), &[]),
            Note::Unreachable(context) => (short(6, context), &[]),
        };
        [bytemuck::bytes_of(&head), tail].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (head, tail) = bytes.split_at_checked(size_of::<Head>())?;
        let [kind, context, capabilities, nonce, asker]: Head = bytemuck::pod_read_unaligned(head);
        let context = context.try_into().ok()?;
        Some(match kind {
            0 => Note::Lookup(context),
            1 => Note::Card(
                context,
                Card {
                    capabilities: Capabilities::from_bits_truncate(capabilities as u16),
                    nonce: nonce as u32,
                    asker: Endpoint::from_bits(asker).process(),
                    address: tail.to_vec(),
                },
            ),
            2 => Note::NotYet(context),
            3 => Note::Closed(context),
            4 => Note::Severed,
            5 => Note::LetGo,
            6 => Note::Unreachable(context),
            _ => return None,
        })
    }
}
