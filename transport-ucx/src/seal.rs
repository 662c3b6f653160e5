//! Wraps UCX's addresses and keys, which it parses with no length and no checks.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

/// Puts a checksum and a number of the driver's before UCX's bytes.
pub(crate) fn seal(number: u64, bytes: &[u8]) -> Vec<u8> {
    [&checksum(number, bytes).to_le_bytes(), &number.to_le_bytes(), bytes].concat()
}

/// The reverse of [`seal`]; `None` for bytes that are cut short, damaged or of another kind.
pub(crate) fn unseal(sealed: &[u8]) -> Option<(u64, &[u8])> {
    let (sum, rest) = sealed.split_first_chunk()?;
    let (number, bytes) = rest.split_first_chunk()?;
    let number = u64::from_le_bytes(*number);
    (u64::from_le_bytes(*sum) == checksum(number, bytes)).then_some((number, bytes))
}

fn checksum(number: u64, bytes: &[u8]) -> u64 {
    FxBuildHasher.hash_one(("ucx", number, bytes))
}
