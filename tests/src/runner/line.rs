//! The connection between the test process and a rank. It never touches the library under test.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

/// A rank's first word: its number.
pub const HELLO: u8 = 0;
/// To a rank: the name of the test to run.
pub const RUN: u8 = 1;
/// From a rank: its part of an all-gather. To a rank: the parts, one frame each.
pub const GATHER: u8 = 2;
/// From a rank: the case has passed, in so many microseconds of processor time.
pub const PASSED: u8 = 3;
/// From a rank: the case has failed, and its output says why.
pub const FAILED: u8 = 4;
/// From a rank: it is about to end on purpose.
pub const ENDING: u8 = 5;
/// To a rank: there are no more cases.
pub const QUIT: u8 = 6;

pub type Frame = (u8, Vec<u8>);

pub fn send(mut line: &UnixStream, kind: u8, bytes: &[u8]) -> io::Result<()> {
    line.write_all(&[&[kind][..], &(bytes.len() as u32).to_le_bytes(), bytes].concat())
}

pub fn receive(mut line: &UnixStream) -> io::Result<Frame> {
    let mut head = [0; 5];
    line.read_exact(&mut head)?;
    let [kind, len @ ..] = head;
    let mut bytes = vec![0; u32::from_le_bytes(len) as usize];
    line.read_exact(&mut bytes)?;
    Ok((kind, bytes))
}
