//! `fetch-add` and `compare-swap`. Every value fetched is checked, the timed ones too.

use transport::{
    Atomic, AtomicOp, Blocking, Done, Job, Notify, Ops, Remote, Result, Start, Transport,
};

use super::one_sided::Operation;
use super::sequential::{BlockingTask, Caller, Task, call};
use super::{Seat, Setup, Sides, Test, data, target};

pub(super) fn build<T: Transport>(setup: &mut Setup<'_, T>) -> Result<Sides<T>> {
    let compares = setup.case.test == Test::CompareSwap;
    let op = if compares { AtomicOp::CompareSwap } else { AtomicOp::Add };
    let images = |seat: Seat, pass| {
        let first = seat.ours(pass).word();
        (first.to_ne_bytes().into(), first.wrapping_add(1).to_ne_bytes().into())
    };
    target::pair(setup, size_of::<u64>(), &[op], images, |_, seat, word| {
        Ok(Increment { seat, word, compares, value: 0 })
    })
}

/// Counts the partner's word up.
struct Increment {
    seat: Seat,
    word: Remote,
    compares: bool,
    /// What the word must hold now.
    value: u64,
}

impl Increment {
    #[inline]
    fn atomic(&self) -> Atomic {
        match self.compares {
            true => Atomic::compare_swap(self.value, self.value.wrapping_add(1)),
            false => Atomic::new(AtomicOp::Add, 1u64).fetching(),
        }
    }
}

impl Task for Increment {
    fn arm(&mut self, _: &Job, pass: u64) -> Result<()> {
        self.value = self.seat.theirs(pass).word();
        Ok(())
    }

    fn verify(&mut self) -> Result<()> {
        Ok(())
    }

    #[inline]
    async fn iterate<T: Transport>(&mut self, caller: &Caller<'_, T>) -> Result<()> {
        self.finish(call!(caller.atomic(self.word, self.atomic()))?)
    }
}

impl Operation for Increment {
    #[inline]
    fn start(&mut self, ops: &mut (impl Ops + ?Sized), notify: Notify) -> Start {
        ops.atomic(self.word, self.atomic(), notify)
    }

    #[inline]
    fn finish(&mut self, done: Done) -> Result<()> {
        data::compare_fetched(done.fetched(), self.value)?;
        self.value = self.value.wrapping_add(1);
        Ok(())
    }
}

impl BlockingTask for Increment {
    fn block(&mut self, transport: &mut impl Transport, iterations: u64) -> Result<()> {
        let (word, first) = (self.word, self.value);
        self.value = first.wrapping_add(iterations);
        let mut values = (0..iterations).map(|count| first.wrapping_add(count));
        if self.compares {
            values.try_for_each(|value| {
                let old = transport.compare_swap(word, value, value.wrapping_add(1))?;
                data::compare_fetched(old, value)
            })
        } else {
            values.try_for_each(|value| data::compare_fetched(transport.fetch_add(word, 1)?, value))
        }
    }
}
