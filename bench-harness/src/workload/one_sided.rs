//! Runs a one-sided operation, one at a time, through each of the library's interfaces.

use transport::{
    Blocking, Buffer, Done, Endpoint, Failed, HandlerId, Notify, Ops, Outcome, Result, Start,
    Started, Traffic, Transport,
};

use super::script::{self, Flow, Script};
use super::sequential::{self, BlockingTask};
use super::{Api, Setup, Side};

/// The interfaces of one-sided tests, fastest first.
pub(super) const APIS: &[Api] = &[Api::Blocking, Api::Callbacks, Api::Futures, Api::Async];

const COMPLETED: u64 = 0;
const READY: u64 = 1;

/// What the origin of a one-sided test repeats.
pub(super) trait Operation: BlockingTask {
    /// Starts it, to complete once it has taken effect at the target.
    fn start(&mut self, ops: &mut (impl Ops + ?Sized), notify: Notify) -> Start;

    fn finish(&mut self, done: Done) -> Result<()>;

    /// Takes back the buffer of a start that was refused.
    fn restore(&mut self, _buffer: Option<Buffer>) {}
}

/// Repeats an operation that has no blocking call of its own.
pub(super) fn block_on_each(
    operation: &mut impl Operation,
    transport: &mut impl Transport,
    iterations: u64,
) -> Result<()> {
    (0..iterations).try_for_each(|_| {
        transport.retry(|t| match t.block_on(|t, notify| operation.start(t, notify)) {
            Ok(done) => operation.finish(done),
            Err(Failed { error, buffer }) => {
                operation.restore(buffer);
                Err(error)
            }
        })
    })
}

pub(super) fn origin<T: Transport>(
    setup: &mut Setup<'_, T>,
    api: Api,
    operation: impl Operation,
) -> Result<Box<dyn Side<T>>> {
    let peer = setup.seat(true).peer;
    match api {
        Api::Callbacks => {
            script::install(setup, true, None, |id| Chained { id, peer, operation, left: 0 })
        }
        _ => Ok(sequential::side(api, operation)),
    }
}

/// Starts each operation from the completion of the one before.
struct Chained<O> {
    id: HandlerId,
    peer: Endpoint,
    operation: O,
    left: u64,
}

impl<O: Operation> Chained<O> {
    fn proceed(&mut self, ops: &mut dyn Ops) -> Result<Flow> {
        while self.left > 0 {
            match self.operation.start(ops, Notify::Handler(self.id, COMPLETED)) {
                Ok(Started::Done(done)) => self.finish(done)?,
                Ok(Started::Pending) => return Ok(Flow::Running),
                Err(Failed { error, buffer }) if error.is_busy() => {
                    self.operation.restore(buffer);
                    let notify = Notify::Handler(self.id, READY);
                    let ready = ops.when_ready(self.peer, Traffic::Rma, notify);
                    ops.forward(ready, notify);
                    return Ok(Flow::Running);
                }
                Err(failed) => return Err(failed.error),
            }
        }
        Ok(Flow::Over)
    }

    #[inline]
    fn finish(&mut self, done: Done) -> Result<()> {
        self.left -= 1;
        self.operation.finish(done)
    }
}

impl<O: Operation> Script for Chained<O> {
    fn arm(&mut self, ops: &mut dyn Ops, pass: u64) -> Result<()> {
        self.operation.arm(ops.job(), pass)
    }

    fn verify(&mut self, _: &mut dyn Ops) -> Result<()> {
        self.operation.verify()
    }

    fn begin(&mut self, ops: &mut dyn Ops, iterations: u64) -> Result<Flow> {
        self.left = iterations;
        self.proceed(ops)
    }

    fn completed(&mut self, ops: &mut dyn Ops, number: u64, outcome: Outcome) -> Result<Flow> {
        let done = outcome?;
        if number == COMPLETED {
            self.finish(done)?;
        }
        self.proceed(ops)
    }
}
