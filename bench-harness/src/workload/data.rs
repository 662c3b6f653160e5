//! Buffers with guard bytes, and the data that proves a transfer.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::hint::black_box;

use transport::{Buffer, Endpoint, Error, Job, Result, error};

use super::{Memory, Shape};

pub(crate) const GUARD: u8 = 0xA5;
pub(crate) const GUARD_BYTES: usize = 128;
const CACHE_LINE: usize = 64;
const PAGE: usize = 4096;

/// Bytes that differ by position, by sender and by pass.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern(u64);

impl Pattern {
    /// What the leading or the following side at `owner` holds in a checked pass.
    pub(crate) fn new(pass: u64, owner: Endpoint, leads: bool) -> Self {
        Pattern(pass).varied((owner, leads))
    }

    /// An unrelated pattern for each `key`.
    pub(crate) fn varied(self, key: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (self.0, key).hash(&mut hasher);
        Pattern(hasher.finish())
    }

    pub(crate) fn word(self) -> u64 {
        self.0
    }

    fn words(self) -> impl Iterator<Item = u64> {
        (0..).map(move |index: u64| self.0.wrapping_add(index.wrapping_mul(0x9E37_79B9_7F4A_7C15)))
    }

    pub(crate) fn write(self, bytes: &mut [u8]) {
        write_words(bytes, self.words());
    }

    /// Makes every byte differ from the pattern, so that one that never arrives is noticed.
    pub(crate) fn spoil(self, bytes: &mut [u8]) {
        write_words(bytes, self.words().map(|word| !word));
    }

    pub(crate) fn to_vec(self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.write(&mut bytes);
        bytes
    }

    pub(crate) fn verify(self, bytes: &[u8]) -> Result<()> {
        let (whole, rest) = bytes.as_chunks();
        let mut words = self.words();
        let same = whole.iter().zip(&mut words).all(|(found, word)| *found == word.to_le_bytes());
        if same && words.next().is_some_and(|word| word.to_le_bytes().starts_with(rest)) {
            return Ok(());
        }
        compare(bytes, &self.to_vec(bytes.len()))
    }
}

fn write_words(bytes: &mut [u8], mut words: impl Iterator<Item = u64>) {
    let (whole, rest) = bytes.as_chunks_mut();
    whole.iter_mut().zip(&mut words).for_each(|(into, word)| *into = word.to_le_bytes());
    rest.copy_from_slice(&words.next().unwrap_or_default().to_le_bytes()[..rest.len()]);
}

/// A destination before and after `len` packed bytes reach it from memory that holds `source`.
pub(crate) fn images(source: Pattern, from: &Shape, to: &Shape, len: usize) -> (Vec<u8>, Vec<u8>) {
    let memory = source.to_vec(from.span(len));
    let mut packed = Vec::with_capacity(len);
    from.pieces(len).for_each(|piece| packed.extend_from_slice(&memory[piece]));
    let mut before = source.varied("holes").to_vec(to.span(len));
    let mut after = before.clone();
    let mut rest = &packed[..];
    for piece in to.pieces(len) {
        let bytes;
        (bytes, rest) = rest.split_at(piece.len());
        after[piece.clone()].copy_from_slice(bytes);
        before[piece].iter_mut().zip(bytes).for_each(|(into, byte)| *into = !byte);
    }
    (before, after)
}

#[cold]
pub(crate) fn wrong(what: std::fmt::Arguments<'_>) -> Error {
    error!(Mismatch, "verification failed: {what}")
}

pub(crate) fn compare(found: &[u8], expected: &[u8]) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    let len = expected.len();
    Err(match found.iter().zip(expected).enumerate().find(|(_, (a, b))| a != b) {
        Some((at, (a, b))) => wrong(format_args!("byte {at} of {len} is {a:#04x}, not {b:#04x}")),
        None => wrong(format_args!("{} bytes came, not {len}", found.len())),
    })
}

#[inline]
pub(crate) fn compare_fetched(found: u64, expected: u64) -> Result<()> {
    #[cold]
    fn differs(found: u64, expected: u64) -> Error {
        wrong(format_args!("an atomic fetched {found:#x}, not {expected:#x}"))
    }
    if found == expected { Ok(()) } else { Err(differs(found, expected)) }
}

/// Writes every byte, as an application does before it sends.
#[inline]
pub(crate) fn touch_to_send(bytes: &mut [u8]) {
    bytes.fill(black_box(1));
    black_box(bytes);
}

/// Reads every byte, as an application does with what it receives.
pub(crate) fn touch_received(bytes: &[u8]) {
    let (words, rest) = bytes.as_chunks();
    let sum = words.iter().fold(0u64, |sum, word| sum.wrapping_add(u64::from_ne_bytes(*word)));
    black_box((sum, rest.iter().fold(0, |sum, byte| sum ^ byte)));
}

/// The bytes on both sides of a buffer, which nothing may write.
pub(crate) struct Guards([Buffer; 2]);

impl Guards {
    pub(crate) fn verify(&self) -> Result<()> {
        match self.0.iter().position(|guard| guard.iter().any(|&byte| byte != GUARD)) {
            Some(0) => Err(wrong(format_args!("the bytes before a buffer were overwritten"))),
            Some(_) => Err(wrong(format_args!("the bytes after a buffer were overwritten"))),
            None => Ok(()),
        }
    }
}

/// A buffer between two guards, aligned to its length or a page. Its pages have been written.
pub(crate) fn allocate(job: &Job, memory: Memory, len: usize) -> Result<(Buffer, Guards)> {
    let alignment = len.clamp(CACHE_LINE, PAGE).next_power_of_two();
    let total = len + alignment + 2 * GUARD_BYTES;
    let mut before = memory.allocate(job, total)?;
    before.fill(GUARD);
    let address = before.as_ptr().addr();
    let mut buffer =
        before.split_off((address + GUARD_BYTES).next_multiple_of(alignment) - address)?;
    let after = buffer.split_off(len)?;
    Ok((buffer, Guards([before, after])))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Arrangement;

    #[test]
    fn any_wrong_byte_fails_and_is_named() {
        let pattern = Pattern::new(1, Endpoint::from(0), true);
        let mut bytes = pattern.to_vec(21);
        pattern.verify(&bytes).unwrap();
        for at in 0..bytes.len() {
            bytes[at] ^= 1;
            let error = pattern.verify(&bytes).unwrap_err().to_string();
            assert!(error.contains(&format!("byte {at} of 21")), "{error}");
            bytes[at] ^= 1;
        }
        Pattern::new(2, Endpoint::from(0), true).verify(&bytes).unwrap_err();
        Pattern::new(1, Endpoint::from(1), true).verify(&bytes).unwrap_err();
    }

    #[test]
    fn images_differ_in_exactly_the_packed_bytes() {
        let (there, here) = Arrangement::Nested.shapes();
        let (before, after) = images(Pattern(7), &there, &here, 1000);
        assert_eq!(before.iter().zip(&after).filter(|(a, b)| a != b).count(), 1000);
    }
}
