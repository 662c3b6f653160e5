//! Read-modify-write of one integer.

use transport::{Atomic, AtomicOp, AtomicType, Notify, Remote, Result, Start, error};

use crate::ledger::Account;
use crate::{Calls, Event, Scope, Target};

/// What an [`Rmw`] does with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are those of the operators")]
pub enum Update {
    Set,
    Add,
    Or,
    And,
    Xor,
}

/// An atomic operation on one integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rmw {
    /// The integer's type.
    pub element: AtomicType,
    /// The update and its operand, or `None` to only read.
    pub update: Option<(Update, u64)>,
    /// Updates only if the integer has this value.
    pub test: Option<u64>,
}

const OPS: [(Update, AtomicOp); 5] = [
    (Update::Set, AtomicOp::Write),
    (Update::Add, AtomicOp::Add),
    (Update::Or, AtomicOp::Or),
    (Update::And, AtomicOp::And),
    (Update::Xor, AtomicOp::Xor),
];

impl Rmw {
    /// The same operation in PAMI's terms, if it has one.
    #[inline]
    pub(crate) fn expressing(atomic: &Atomic) -> Option<Self> {
        let (update, test) = match atomic.op {
            _ if matches!(atomic.element, AtomicType::F32 | AtomicType::F64) => return None,
            AtomicOp::Read => (None, None),
            AtomicOp::CompareSwap => (Some(Update::Set), Some(atomic.compare)),
            op => (Some(OPS.iter().find(|pair| pair.1 == op)?.0), None),
        };
        let update = update.map(|update| (update, atomic.operand));
        Some(Rmw { element: atomic.element, update, test })
    }

    #[inline]
    fn to_atomic(self, fetch: bool) -> Atomic {
        let (op, operand) = match (self.update, self.test) {
            (None, _) => (AtomicOp::Read, 0),
            (Some((update, value)), None) => (OPS[update as usize].1, value),
            // If the test holds, the old value is known, and so is the new one.
            (Some((update, value)), Some(old)) => {
                let new = match update {
                    Update::Set => value,
                    Update::Add => old.wrapping_add(value),
                    Update::Or => old | value,
                    Update::And => old & value,
                    Update::Xor => old ^ value,
                };
                (AtomicOp::CompareSwap, new)
            }
        };
        let mask = u64::MAX >> (64 - 8 * self.element.size());
        let (operand, compare) = (operand & mask, self.test.unwrap_or(0) & mask);
        Atomic { element: self.element, op, fetch, operand, compare }
    }
}

impl Scope<'_> {
    /// Updates or reads an integer. `done` runs once that has happened, with the old value in
    /// [`Done::value`](transport::Done::value). It is never busy.
    pub fn rmw(&mut self, at: Target, rmw: Rmw, done: Event) -> Result<()> {
        if let element @ (AtomicType::F32 | AtomicType::F64) = rmw.element {
            return Err(error!(Invalid, "an rmw works on integers, not on {element:?}"));
        }
        if rmw.update.is_none() && rmw.test.is_some() {
            return Err(error!(Invalid, "an rmw that compares needs an update"));
        }
        let at = self.locate(at, rmw.element.size())?;
        let fetch = !done.is_none();
        let notify = self.expect(done.into(), Some(Account::To(at.endpoint)));
        let start = self.insisting(|this| this.start_rmw(at, rmw, fetch, notify));
        Ok(self.started(start, notify)?)
    }

    #[inline]
    pub(crate) fn start_rmw(&mut self, at: Remote, rmw: Rmw, fetch: bool, notify: Notify) -> Start {
        self.state.paths.pami |= Calls::RMW;
        self.ops.atomic(at, rmw.to_atomic(fetch), notify)
    }
}
