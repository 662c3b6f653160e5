//! Puts and gets: plain, typed, and of atomic vectors.

use std::hint::black_box;
use std::mem::take;

use transport::{
    AtomicOp, AtomicVector, Blocking, Buffer, Done, Job, Layout, Level, MAX_IMMEDIATE, Notify, Ops,
    Remote, Result, Sink, Source, Start, Transport,
};

use super::data::{self, Guards};
use super::one_sided::{self, Operation};
use super::sequential::{BlockingTask, Caller, Task, call};
use super::{Seat, Setup, Shape, Sides, Test, target};

pub(super) fn build<T: Transport>(setup: &mut Setup<'_, T>) -> Result<Sides<T>> {
    let (test, len) = (setup.case.test, setup.case.bytes);
    let (there, here) = setup.case.shapes(setup.settings);
    let writes = matches!(test, Test::Put | Test::TypedPut | Test::AtomicWrite);
    let atomics: &[AtomicOp] = match test {
        Test::AtomicWrite => &[AtomicOp::Write],
        Test::AtomicRead => &[AtomicOp::Read],
        _ => &[],
    };
    let shapes = (there.clone(), here.clone());
    let images = move |seat: Seat, pass| {
        if writes {
            return data::images(seat.theirs(pass), &shapes.1, &shapes.0, len);
        }
        let unchanged = seat.ours(pass).to_vec(shapes.0.span(len));
        (unchanged.clone(), unchanged)
    };
    target::pair(setup, there.span(len), atomics, images, |setup, seat, remote| {
        let (buffer, guards) = setup.allocate(here.span(len))?;
        let mapped = setup.transport().map(seat.peer, remote.region).is_some();
        Ok(Transfer {
            test,
            writes,
            borrows: mapped || len <= MAX_IMMEDIATE,
            touch: setup.settings.touch,
            seat,
            remote,
            len,
            buffer,
            guards,
            far: there.layout()?,
            near: here.layout()?,
            there,
            here,
            expected: None,
        })
    })
}

struct Transfer {
    test: Test,
    writes: bool,
    /// Whether the blocking calls that borrow a slice need no second copy of note.
    borrows: bool,
    touch: bool,
    seat: Seat,
    remote: Remote,
    len: usize,
    buffer: Buffer,
    guards: Guards,
    far: Option<Layout>,
    near: Option<Layout>,
    there: Shape,
    here: Shape,
    /// In a checked pass, what the buffer must hold at its end.
    expected: Option<Vec<u8>>,
}

impl Transfer {
    #[inline]
    fn touches(&self) -> bool {
        self.touch && self.expected.is_none()
    }

    #[inline]
    fn touch_source(&mut self) {
        if self.writes && self.touches() {
            data::touch_to_send(&mut self.buffer);
        }
    }

    #[inline]
    fn source(&mut self) -> Source {
        let whole = Source::from(take(&mut self.buffer));
        if let Some(near) = &self.near { whole.typed(0, near, self.len) } else { whole }
    }

    #[inline]
    fn sink(&mut self) -> Sink {
        let whole = Sink::from(take(&mut self.buffer));
        if let Some(near) = &self.near { whole.typed(0, near, self.len) } else { whole }
    }

    /// The buffer as the operands of an atomic write, or the count of an atomic read.
    fn vector(&self) -> AtomicVector<'_> {
        let read = AtomicVector::read::<u64>(self.len / size_of::<u64>());
        if self.writes {
            AtomicVector { op: AtomicOp::Write, operands: &self.buffer, ..read }
        } else {
            read
        }
    }
}

impl Task for Transfer {
    fn arm(&mut self, _: &Job, pass: u64) -> Result<()> {
        self.expected = Some(if self.writes {
            self.seat.ours(pass).write(&mut self.buffer);
            self.buffer.to_vec()
        } else {
            let images = data::images(self.seat.theirs(pass), &self.there, &self.here, self.len);
            self.buffer.copy_from_slice(&images.0);
            images.1
        });
        Ok(())
    }

    fn verify(&mut self) -> Result<()> {
        data::compare(&self.buffer, &self.expected.take().unwrap_or_default())?;
        self.guards.verify()
    }

    #[inline]
    async fn iterate<T: Transport>(&mut self, caller: &Caller<'_, T>) -> Result<()> {
        self.touch_source();
        let remote = self.remote;
        let outcome = match self.test {
            Test::AtomicWrite => {
                call!(caller.atomic_vector(remote, self.vector(), None))?;
                return call!(caller.flush(remote.endpoint));
            }
            Test::AtomicRead => {
                let results = take(&mut self.buffer);
                call!(caller.atomic_vector(remote, self.vector(), Some(results)))
            }
            _ if self.writes => match (self.source(), &self.far) {
                (source, Some(far)) => {
                    call!(caller.rput_typed(remote, far, 0, source, Level::Remote))
                }
                (source, None) => call!(caller.rput(remote, source, Level::Remote)),
            },
            _ => match (self.sink(), &self.far) {
                (sink, Some(far)) => call!(caller.rget_typed(remote, far, 0, sink)),
                (sink, None) => call!(caller.rget(remote, sink)),
            },
        };
        self.finish(outcome?)
    }
}

impl Operation for Transfer {
    #[inline]
    fn start(&mut self, ops: &mut (impl Ops + ?Sized), notify: Notify) -> Start {
        self.touch_source();
        let remote = self.remote;
        match self.test {
            Test::AtomicWrite => {
                ops.atomic_vector(remote, self.vector(), None, Notify::None)?;
                ops.flush(remote.endpoint, notify)
            }
            Test::AtomicRead => {
                let results = take(&mut self.buffer);
                ops.atomic_vector(remote, self.vector(), Some(results), notify)
            }
            _ if self.writes => match (self.source(), &self.far) {
                (source, Some(far)) => {
                    ops.rput_typed(remote, far, 0, source, Level::Remote, notify)
                }
                (source, None) => ops.rput(remote, source, Level::Remote, notify),
            },
            _ => match (self.sink(), &self.far) {
                (sink, Some(far)) => ops.rget_typed(remote, far, 0, sink, notify),
                (sink, None) => ops.rget(remote, sink, notify),
            },
        }
    }

    #[inline]
    fn finish(&mut self, done: Done) -> Result<()> {
        self.restore(done.buffer);
        if !self.writes && self.touches() {
            data::touch_received(&self.buffer);
        }
        Ok(())
    }

    #[inline]
    fn restore(&mut self, buffer: Option<Buffer>) {
        if let Some(buffer) = buffer {
            self.buffer = buffer;
        }
    }
}

impl BlockingTask for Transfer {
    fn block(&mut self, transport: &mut impl Transport, iterations: u64) -> Result<()> {
        let (remote, touch) = (self.remote, self.touches());
        let bytes = &mut *self.buffer;
        match self.test {
            Test::Put if self.borrows => (0..iterations).try_for_each(|_| {
                if touch {
                    data::touch_to_send(bytes);
                }
                transport.put(remote, black_box(bytes))
            }),
            Test::Get if self.borrows => (0..iterations).try_for_each(|_| {
                transport.get(remote, black_box(bytes))?;
                if touch {
                    data::touch_received(bytes);
                }
                Ok(())
            }),
            Test::TypedGet if let Some(far) = self.far.clone() => {
                (0..iterations).try_for_each(|_| {
                    let done = transport.get_typed(remote, &far, self.sink())?;
                    self.finish(done)
                })
            }
            Test::TypedPut if let Some(far) = self.far.clone() => {
                (0..iterations).try_for_each(|_| {
                    if touch {
                        data::touch_to_send(&mut self.buffer);
                    }
                    let done = transport.put_typed(remote, &far, self.source())?;
                    self.finish(done)
                })
            }
            _ => one_sided::block_on_each(self, transport, iterations),
        }
    }
}
