//! What cases are written with. A module of cases starts with `use crate::kit::*`.

mod allocations;
mod data;
mod mailbox;
mod usage;

use std::fmt::Debug;
pub use std::time::{Duration, Instant};

pub use allocations::allocations;
pub use data::{Memory, assert_bytes, layouts, pattern, scatter, sizes};
pub use mailbox::{Arrival, Mailbox, Recorder};
pub use transport::*;
pub use usage::{cpu_time, descriptors, resident_bytes};

pub use crate::{Case, Checked, Needs, World, case, long_tests};

/// A dispatch id.
pub const DATA: Dispatch = Dispatch::new(1);
/// Another dispatch id.
pub const OTHER: Dispatch = Dispatch::new(u16::MAX);
/// Longer than any back end sends in one packet.
pub const LARGE: usize = (1 << 20) + 3;

/// Asserts that `result` is an error of this kind, and returns the error.
#[track_caller]
pub fn assert_fails<R: Debug>(result: Result<R, impl Into<Error>>, kind: ErrorKind) -> Error {
    let error = result.map_err(Into::into).expect_err(&format!("expected {kind:?}"));
    assert_eq!(error.kind(), kind, "{error}");
    error
}

/// Advances for a moment, in which something that must not happen would.
pub fn linger(t: &mut impl Transport) {
    idle_share(t, Duration::from_millis(10));
}

/// Waits for nothing for this long, and returns the share of a core that the process used.
pub fn idle_share(t: &mut impl Transport, spell: Duration) -> f64 {
    let (began, used) = (Instant::now(), cpu_time());
    while let Some(left) = spell.checked_sub(began.elapsed()) {
        t.wait(Some(left));
    }
    (cpu_time() - used).div_duration_f64(began.elapsed())
}

/// Like `wait_for`, but it never sleeps, which is no part of the steady state.
pub fn poll_for<T: Transport, R>(t: &mut T, mut ready: impl FnMut(&mut T) -> Option<R>) -> R {
    loop {
        if !t.advance() {
            std::thread::yield_now();
        }
        if let Some(value) = ready(t) {
            return value;
        }
    }
}

/// Asserts that there comes a spell of four rounds in which no rank allocates. Collective.
pub fn assert_stops_allocating<T: Transport>(
    t: &mut T,
    w: &World<T>,
    what: impl Debug,
    mut round: impl FnMut(&mut T) -> Checked,
) -> Checked {
    // Queues grow to their high-water marks at first; an allocation in an operation stays.
    let mut counts = Vec::new();
    while counts.last().is_none_or(|counts: &Vec<u64>| counts.iter().any(|&count| count > 0)) {
        assert!(counts.len() < 12, "{what:?}: the ranks' allocations in each spell: {counts:?}");
        let before = allocations();
        (0..4).try_for_each(|_| round(t))?;
        counts.push(w.gather(t, allocations() - before)?);
    }
    Ok(())
}

/// Waits until a counter has counted `total` operations, and reads it.
pub fn counted(t: &mut impl Transport, counter: Counter, total: u64) -> Result<Count> {
    t.wait_for(|t| Some(t.count(counter)).filter(|count| count.successes + count.errors >= total))
}

/// Waits until a counter has counted `total` operations, and asserts that all have succeeded.
#[track_caller]
pub fn succeeded(t: &mut impl Transport, counter: Counter, total: u64) -> Result<()> {
    assert_eq!(counted(t, counter, total)?, Count { successes: total, errors: 0 });
    Ok(())
}

/// Starts a send to [`DATA`] with `number` as its header, as soon as it is not busy. Its outcome
/// goes to `notify` even if it is known at once.
pub fn send_numbered(
    t: &mut impl Transport,
    to: impl Into<Endpoint>,
    number: u64,
    payload: impl Into<Source>,
    level: Level,
    notify: impl Into<Notify>,
) -> Result<()> {
    let (to, notify) = (to.into(), notify.into());
    t.wait_ready(to, Traffic::Messages(DATA))?;
    let start = t.send(to, DATA, &number.to_le_bytes(), payload.into(), level, notify);
    t.forward(start, notify);
    Ok(())
}

/// Sends `number` as the header of an immediate message to [`DATA`], as soon as it is not busy.
pub fn tell(t: &mut impl Transport, to: impl Into<Endpoint>, number: u64) -> Result<()> {
    let to = to.into();
    t.retry(|t| t.send_immediate(to, DATA, &number.to_le_bytes(), &[]))
}

/// Sends numbered messages of `len` bytes until their budget is used up, and returns how many were
/// taken. The peer must advance.
pub fn send_until_busy(t: &mut impl Transport, to: impl Into<Endpoint>, len: usize) -> Result<u64> {
    let (to, payload) = (to.into(), Buffer::from(vec![7; len]).freeze());
    until_busy(t, |t, number| {
        let (header, payload) = (number.to_le_bytes(), payload.clone().into());
        Ok(t.send(to, DATA, &header, payload, Level::Local, Notify::None).map(drop)?)
    })
}

/// Calls `send` with 0, 1, 2 and so on until it is busy for want of credit, and returns how many
/// were taken.
pub fn until_busy<T: Transport>(
    t: &mut T,
    mut send: impl FnMut(&mut T, u64) -> Result<()>,
) -> Result<u64> {
    let (mut sent, mut fabric_has_all) = (0, false);
    loop {
        match send(t, sent) {
            Ok(()) => (sent, fabric_has_all) = (sent + 1, false),
            Err(error) if !error.is_busy() => return Err(error),
            Err(_) if fabric_has_all => return Ok(sent),
            Err(_) => fabric_has_all = t.wait_for(|t| t.push_sends(|_| true).then_some(true))?,
        }
        assert!(sent < 1 << 20, "a million messages were taken that no one consumes");
    }
}

/// The little-endian word at `offset` in a local region.
pub fn word_at(region: &RegionMemory, offset: usize) -> Result<u64> {
    let mut word = [0; 8];
    region.read(offset, &mut word).map(|()| u64::from_le_bytes(word))
}
