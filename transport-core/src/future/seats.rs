//! Where pending futures wait, and which of them each kind of news wakes.

use std::task::Waker;

use slab::Slab;

use crate::{Endpoint, Outcome, Traffic};

/// The number with which a wait for room completes. Operations have the numbers of their seats.
pub(super) const ROOM: u64 = 1 << 63;

/// A future's place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seat {
    None,
    Operation(usize),
    Condition(usize),
}

/// When a condition is worth another look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cue {
    /// Flow control has made room.
    Room,
    /// An `advance` has done something.
    Event,
    /// Any time, since what it waits for wakes no one.
    Time,
}

enum Operation {
    Pending(Option<Waker>),
    Over(Outcome),
    Abandoned,
}

#[derive(Default)]
pub(super) struct Seats {
    operations: Slab<Operation>,
    conditions: Slab<(Cue, Option<Waker>)>,
    /// How many conditions have each cue.
    cued: [usize; 3],
    /// One wait for each peer and kind, however many futures share it or give up on it.
    pub(super) rooms: Slab<(Endpoint, Traffic)>,
    /// Wakers run foreign code, even when dropped, so they are only called once no cell is borrowed.
    pub(super) due: Vec<Waker>,
}

impl Seats {
    #[inline]
    pub(super) fn next_operation(&self) -> usize {
        self.operations.vacant_key()
    }

    #[inline]
    pub(super) fn seat_operation(&mut self) -> Seat {
        Seat::Operation(self.operations.insert(Operation::Pending(None)))
    }

    pub(super) fn seat_condition(&mut self, cue: Cue) -> Seat {
        self.cued[cue as usize] += 1;
        Seat::Condition(self.conditions.insert((cue, None)))
    }

    #[inline]
    pub(super) fn has(&self, cue: Cue) -> bool {
        self.cued[cue as usize] > 0
    }

    /// Takes an operation's outcome if it has come, which frees the seat.
    #[inline]
    pub(super) fn take(&mut self, operation: usize) -> Option<Outcome> {
        let Operation::Over(_) = self.operations[operation] else { return None };
        let Operation::Over(outcome) = self.operations.remove(operation) else { return None };
        Some(outcome)
    }

    #[inline]
    pub(super) fn complete(&mut self, number: u64, outcome: Outcome) {
        if number & ROOM != 0 {
            self.rooms.remove((number - ROOM) as usize);
            return self.cue(Cue::Room);
        }
        match &mut self.operations[number as usize] {
            Operation::Pending(waker) => {
                self.due.extend(waker.take());
                self.operations[number as usize] = Operation::Over(outcome);
            }
            _ => drop(self.operations.remove(number as usize)),
        }
    }

    #[inline]
    pub(super) fn cue(&mut self, cue: Cue) {
        if self.has(cue) {
            let cued = self.conditions.iter_mut().filter(|(_, (its, _))| *its == cue);
            self.due.extend(cued.filter_map(|(_, (_, waker))| waker.take()));
        }
    }

    /// Wakes up to `count` futures, whatever they wait for.
    pub(super) fn disturb(&mut self, count: usize) {
        let conditions = self.conditions.iter_mut().map(|(_, (_, waker))| waker.take());
        let operations = self.operations.iter_mut().map(|(_, operation)| match operation {
            Operation::Pending(waker) => waker.take(),
            _ => None,
        });
        let wakers = conditions.chain(operations).flatten();
        self.due.extend(wakers.take(count));
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.operations.is_empty() && self.conditions.is_empty()
    }

    /// Sets the waker of a seat, and returns the one that it replaces.
    #[inline]
    pub(super) fn register(&mut self, seat: Seat, waker: &Waker) -> Option<Waker> {
        let place = match seat {
            Seat::None => return None,
            Seat::Condition(condition) => &mut self.conditions[condition].1,
            Seat::Operation(operation) => match &mut self.operations[operation] {
                Operation::Pending(place) => place,
                _ => {
                    self.due.push(waker.clone());
                    return None;
                }
            },
        };
        if place.as_ref().is_some_and(|known| known.will_wake(waker)) {
            return None;
        }
        place.replace(waker.clone())
    }

    /// Gives a seat up, and returns its waker. That of a pending operation is free once it is over.
    pub(super) fn leave(&mut self, seat: Seat) -> Option<Waker> {
        match seat {
            Seat::None => None,
            Seat::Condition(condition) => {
                let (cue, waker) = self.conditions.remove(condition);
                self.cued[cue as usize] -= 1;
                if self.conditions.is_empty() {
                    // So that a crowd of the past does not lengthen each later search.
                    self.conditions.clear();
                }
                waker
            }
            Seat::Operation(operation) => {
                match std::mem::replace(&mut self.operations[operation], Operation::Abandoned) {
                    Operation::Pending(waker) => waker,
                    _ => {
                        self.operations.remove(operation);
                        None
                    }
                }
            }
        }
    }
}
