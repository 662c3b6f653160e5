//! Sides that wait for each operation: in a blocking call, or by awaiting its future.

use std::time::Instant;

use transport::future::{AsyncTransport, Handle, Reactor};
use transport::{Job, Result, Transport};

use super::{Api, Borrower, Side};

/// The context of an awaited test.
pub(super) enum Caller<'a, T> {
    Static(&'a Reactor<T>),
    Dynamic(&'a dyn AsyncTransport),
}

/// Awaits the method of that name on either kind of [`Caller`].
macro_rules! call {
    ($caller:ident.$method:ident($($argument:expr),*)) => {
        match $caller {
            Caller::Static(reactor) => reactor.$method($($argument),*).await,
            Caller::Dynamic(handle) => handle.$method($($argument),*).await,
        }
    };
}
pub(super) use call;

/// A [`Side`] written as a future.
pub(super) trait Task: Send + 'static {
    fn arm(&mut self, job: &Job, pass: u64) -> Result<()>;

    fn verify(&mut self) -> Result<()>;

    async fn iterate<T: Transport>(&mut self, caller: &Caller<'_, T>) -> Result<()>;
}

/// A task that can be run with blocking calls too.
pub(super) trait BlockingTask: Task {
    fn block(&mut self, transport: &mut impl Transport, iterations: u64) -> Result<()>;
}

/// Runs `task` through any interface but callbacks.
pub(super) fn side<T: Transport>(api: Api, task: impl BlockingTask) -> Box<dyn Side<T>> {
    if api == Api::Blocking { Box::new(Blocked(task)) } else { awaited(api, task) }
}

pub(super) fn awaited<T: Transport>(api: Api, task: impl Task) -> Box<dyn Side<T>> {
    Box::new(Awaited { task, dynamic: api == Api::Async })
}

struct Blocked<K>(K);

impl<T: Transport, K: BlockingTask> Side<T> for Blocked<K> {
    fn arm(&mut self, transport: &mut T, pass: u64) -> Result<()> {
        self.0.arm(transport.job(), pass)
    }

    fn verify(&mut self, _: &mut T) -> Result<()> {
        self.0.verify()
    }

    fn start(&mut self, transport: &mut T, iterations: u64) -> Result<()> {
        self.0.block(transport, iterations)
    }
}

struct Awaited<K> {
    task: K,
    dynamic: bool,
}

impl<K: Task> Awaited<K> {
    #[inline]
    async fn time_on<T: Transport>(
        &mut self,
        caller: Caller<'_, T>,
        iterations: u64,
        seconds: &mut [f64],
    ) -> Result<()> {
        for seconds in seconds {
            let start = Instant::now();
            for _ in 0..iterations {
                self.task.iterate(&caller).await?;
            }
            *seconds = start.elapsed().as_secs_f64();
        }
        Ok(())
    }
}

impl<T: Transport, K: Task> Side<T> for Awaited<K> {
    fn arm(&mut self, transport: &mut T, pass: u64) -> Result<()> {
        self.task.arm(transport.job(), pass)
    }

    fn verify(&mut self, _: &mut T) -> Result<()> {
        self.task.verify()
    }

    fn borrower(&mut self) -> Option<&mut dyn Borrower<T>> {
        Some(self)
    }
}

impl<T: Transport, K: Task> Borrower<T> for Awaited<K> {
    fn time(
        &mut self,
        transport: T,
        iterations: u64,
        seconds: &mut [f64],
    ) -> Result<(T, Result<()>)> {
        if self.dynamic {
            let handle = Handle::spawn(transport)?;
            let timed = pollster::block_on(self.time_on(
                Caller::<T>::Dynamic(&handle),
                iterations,
                seconds,
            ));
            return Ok((handle.into_inner()?, timed));
        }
        let reactor = Reactor::new(transport);
        let timed = reactor.block_on(self.time_on(Caller::Static(&reactor), iterations, seconds));
        Ok((reactor.into_inner(), timed))
    }
}
