//! Proves to each other, without showing it, that two processes know the same secret. No I/O.
//!
//! The acceptor sends a [`Challenge`], the dialler answers with a [`Proof`], and the acceptor
//! answers that with a welcome. So a stranger who dials learns nothing to test guesses against.

use bytemuck::{Pod, Zeroable};
use hmac_sha256::HMAC;
use rustix::rand::{GetRandomFlags, getrandom};
use transport_core::{Result, error};

/// The name and version of the protocol.
const PROTOCOL: [u8; 8] = *b"trnsprt1";

pub(super) type Tag = [u8; 32];

/// What a secret comes down to. It has no `Debug`, so it cannot reach a log.
#[derive(Clone, Copy)]
pub(super) struct Key([u8; 32]);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Challenge {
    protocol: [u8; 8],
    nonce: [u8; 16],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Proof {
    claim: Claim,
    tag: Tag,
}

/// Who dials whom. Guests give zeros.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Claim {
    from: [u8; 4],
    to: [u8; 4],
    nonce: [u8; 16],
}

pub(super) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    let filled = rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()));
    assert_eq!(filled, Ok(N), "the kernel gives no random bytes");
    bytes
}

impl Challenge {
    pub(super) fn new() -> Self {
        Challenge { protocol: PROTOCOL, nonce: random() }
    }
}

impl Key {
    pub(super) fn of_job(entropy: &[u8]) -> Self {
        Key(HMAC::mac(entropy, b"members"))
    }

    /// Blanks around the secret do not count: one read from a file ends in a newline.
    pub(super) fn of_guests(secret: &str) -> Result<Self> {
        match secret.trim_start_matches('\u{feff}').trim() {
            "" => Err(error!(Invalid, "the secret is empty: give both sides the same random text")),
            secret => Ok(Key(HMAC::mac(secret, b"guests"))),
        }
    }

    /// The dialler's step: its proof, and the transcript that the welcome must sign.
    pub(super) fn prove(&self, challenge: &[u8], from: u32, to: u32) -> Option<(Proof, Vec<u8>)> {
        let challenge: Challenge = bytemuck::try_pod_read_unaligned(challenge).ok()?;
        let claim = Claim { from: from.to_le_bytes(), to: to.to_le_bytes(), nonce: random() };
        let proof =
            Proof { claim, tag: HMAC::mac(transcript(b"dial", &challenge, &claim), self.0) };
        (challenge.protocol == PROTOCOL).then(|| (proof, transcript(b"take", &challenge, &claim)))
    }

    /// The acceptor's step: the dialler's rank and the welcome, if the proof holds.
    pub(super) fn admit(&self, challenge: &Challenge, proof: &[u8], me: u32) -> Option<(u32, Tag)> {
        let Proof { claim, tag } = bytemuck::try_pod_read_unaligned(proof).ok()?;
        let holds = self.signed(&transcript(b"dial", challenge, &claim), &tag);
        (holds && claim.to == me.to_le_bytes()).then(|| {
            let welcome = HMAC::mac(transcript(b"take", challenge, &claim), self.0);
            (u32::from_le_bytes(claim.from), welcome)
        })
    }

    /// Compares in constant time.
    pub(super) fn signed(&self, transcript: &[u8], tag: &[u8]) -> bool {
        tag.try_into().is_ok_and(|tag| HMAC::verify(transcript, self.0, tag))
    }
}

fn transcript(role: &[u8; 4], challenge: &Challenge, claim: &Claim) -> Vec<u8> {
    [role, bytemuck::bytes_of(challenge), bytemuck::bytes_of(claim)].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_for_one_key_one_challenge_and_one_rank() {
        let (key, challenge) = (Key::of_guests("sesame").unwrap(), Challenge::new());
        let typed = Key::of_guests(" sesame\r\n").unwrap();
        let (proof, expected) = typed.prove(bytemuck::bytes_of(&challenge), 3, 5).unwrap();
        let bytes = bytemuck::bytes_of(&proof);
        let (from, welcome) = key.admit(&challenge, bytes, 5).unwrap();
        assert_eq!(from, 3);
        assert!(key.signed(&expected, &welcome));
        assert!(!key.signed(&expected, &proof.tag), "a proof must not pass as its own welcome");
        assert!(key.admit(&challenge, bytes, 4).is_none());
        assert!(key.admit(&Challenge::new(), bytes, 5).is_none());
        assert!(Key::of_guests("barley").unwrap().admit(&challenge, bytes, 5).is_none());
    }
}
