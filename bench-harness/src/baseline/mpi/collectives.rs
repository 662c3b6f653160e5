//! MPI's own collectives, as the baseline of the collective tests.

use std::ffi::{c_int, c_void};

use transport::Result;
use transport::mpi::ffi::{self, MPI_Comm};
use transport::mpi::topology::{Communicator, SimpleCommunicator};
use transport::mpi::traits::AsRaw;
use transport_mpi::call;

use crate::baseline::areas::Areas;
use crate::baseline::{Area, Baseline, Opened, lacks};
use crate::workload::data;
use crate::workload::exercise::{Exercise, ROOT};
use crate::workload::{Case, Role, Settings, Test};

/// Adds the collective tests to a baseline for those between pairs.
pub(in crate::baseline) fn with_collectives(Opened(pairs): Opened) -> Opened {
    let world = SimpleCommunicator::world().duplicate();
    Opened(Box::new(WithCollectives { pairs, world, prepared: None }))
}

struct WithCollectives {
    pairs: Box<dyn Baseline>,
    world: SimpleCommunicator,
    /// The case, if it is a collective.
    prepared: Option<Prepared>,
}

struct Prepared {
    exercise: Exercise,
    world: MPI_Comm,
    is_root: bool,
    areas: Areas,
    /// The lengths and offsets of the parts of the output, which are those of an alltoallv's input.
    lens: Vec<c_int>,
    offsets: Vec<c_int>,
    expected: Option<Vec<u8>>,
    touch: bool,
}

impl WithCollectives {
    fn current(&mut self) -> Result<&mut Prepared, &mut dyn Baseline> {
        self.prepared.as_mut().ok_or(&mut *self.pairs)
    }
}

impl Baseline for WithCollectives {
    fn prepare(&mut self, case: &Case, settings: &Settings, role: Role) -> Result<()> {
        self.prepared = None;
        if !case.test.is_collective() {
            return self.pairs.prepare(case, settings, role);
        }
        let (rank, size) = (self.world.rank() as u32, self.world.size() as u32);
        if c_int::try_from(case.bytes * size as usize).is_err() {
            return Err(lacks("count of 2 GiB or more"));
        }
        let exercise = Exercise::new(*case, rank, size);
        let lens: Vec<_> = exercise.received.iter().map(|&len| len as c_int).collect();
        let starts = lens.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)));
        self.prepared = Some(Prepared {
            world: self.world.as_raw(),
            is_root: rank == ROOT,
            areas: Areas::new(exercise.input_len().max(exercise.output_len()).max(1)),
            offsets: starts.collect(),
            lens,
            exercise,
            expected: None,
            touch: settings.touch,
        });
        Ok(())
    }

    fn arm(&mut self, pass: u64) {
        self.current().map_or_else(|pairs| pairs.arm(pass), |it| it.arm(pass));
    }

    fn run(&mut self, iterations: u64) -> Result<()> {
        self.current().map_or_else(|pairs| pairs.run(iterations), |it| it.run(iterations))
    }

    fn verify(&mut self) -> Result<()> {
        self.current().map_or_else(|pairs| pairs.verify(), Prepared::verify)
    }
}

impl Prepared {
    fn input(&mut self) -> &mut [u8] {
        &mut self.areas.get(Area::Outgoing)[..self.exercise.input_len()]
    }

    fn output(&mut self) -> &mut [u8] {
        &mut self.areas.get(Area::Incoming)[..self.exercise.output_len()]
    }

    fn arm(&mut self, pass: u64) {
        let (mut input, mut output) = (self.input().to_vec(), self.output().to_vec());
        self.expected = Some(self.exercise.arm(pass, &mut input, &mut output));
        self.input().copy_from_slice(&input);
        self.output().copy_from_slice(&output);
    }

    fn verify(&mut self) -> Result<()> {
        let expected = self.expected.take().unwrap_or_default();
        data::compare(self.output(), &expected)
    }

    fn run(&mut self, iterations: u64) -> Result<()> {
        let touch = self.touch && self.expected.is_none();
        let from = self.areas.start(Area::Outgoing, self.exercise.input_len()).cast();
        let into = self.areas.start(Area::Incoming, self.exercise.output_len()).cast();
        (0..iterations).try_for_each(|_| {
            if touch {
                data::touch_to_send(self.input());
            }
            // SAFETY: the areas are as long as the exercise's input and output.
            unsafe { self.call(from, into)? };
            if touch {
                data::touch_received(self.output());
            }
            Ok(())
        })
    }

    /// # Safety
    /// `from` must hold the exercise's input, and `into` have room for its output.
    #[inline]
    unsafe fn call(&self, from: *mut c_void, into: *mut c_void) -> Result<()> {
        let (Case { test, bytes }, world) = (self.exercise.case, self.world);
        let (n, doubles, root) =
            (bytes as c_int, (bytes / size_of::<f64>()) as c_int, ROOT as c_int);
        let (lens, at) = (self.lens.as_ptr(), self.offsets.as_ptr());
        let own = || self.exercise.sent[0] as c_int;
        // SAFETY: the caller vouches for the buffers, and where MPI reads the lists, they have an
        // entry for each rank.
        unsafe {
            let (byte, double, sum) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_DOUBLE, ffi::RSMPI_SUM);
            match test {
                Test::Bcast => {
                    call!(MPI_Bcast(if self.is_root { from } else { into }, n, byte, root, world))
                }
                Test::Alltoall => call!(MPI_Alltoall(from, n, byte, into, n, byte, world)),
                Test::Alltoallv => {
                    call!(MPI_Alltoallv(from, lens, at, byte, into, lens, at, byte, world))
                }
                Test::Allgather => call!(MPI_Allgather(from, n, byte, into, n, byte, world)),
                Test::Allgatherv => {
                    call!(MPI_Allgatherv(from, own(), byte, into, lens, at, byte, world))
                }
                Test::Gather => call!(MPI_Gather(from, n, byte, into, n, byte, root, world)),
                Test::Gatherv => {
                    call!(MPI_Gatherv(from, own(), byte, into, lens, at, byte, root, world))
                }
                Test::Scatter => call!(MPI_Scatter(from, n, byte, into, n, byte, root, world)),
                Test::Allreduce => call!(MPI_Allreduce(from, into, doubles, double, sum, world)),
                Test::Reduce => call!(MPI_Reduce(from, into, doubles, double, sum, root, world)),
                _ => call!(MPI_Barrier(world)),
            }
        }
    }
}
