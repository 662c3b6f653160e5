//! The passive side of a one-sided test: a region, and what it must hold afterwards.

use transport::{AtomicOp, Region, Remote, Result, Transport};

use super::data::{self, Guards};
use super::one_sided::{self, Operation};
use super::{Seat, Setup, Side, Sides};

/// A region's bytes before and after the checked iteration of a pass.
type Images = (Vec<u8>, Vec<u8>);

struct Target<F> {
    region: Region,
    guards: Guards,
    seat: Seat,
    images: F,
    expected: Vec<u8>,
}

impl<T: Transport, F: Fn(Seat, u64) -> Images> Side<T> for Target<F> {
    fn arm(&mut self, _: &mut T, pass: u64) -> Result<()> {
        let before;
        (before, self.expected) = (self.images)(self.seat, pass);
        self.region.write(0, &before)
    }

    fn verify(&mut self, _: &mut T) -> Result<()> {
        data::compare(&self.region.to_vec()?, &std::mem::take(&mut self.expected))?;
        self.guards.verify()
    }

    fn is_active(&self) -> bool {
        false
    }
}

/// Builds a target of `len` bytes on a rank that follows, and an origin on one that leads.
pub(super) fn pair<T: Transport, O: Operation>(
    setup: &mut Setup<'_, T>,
    len: usize,
    atomics: &[AtomicOp],
    images: impl Fn(Seat, u64) -> Images + 'static,
    operation: impl FnOnce(&mut Setup<'_, T>, Seat, Remote) -> Result<O>,
) -> Result<Sides<T>> {
    let api = setup.api(one_sided::APIS)?;
    let exposed = setup.lane.role.follows.then(|| setup.expose(len, atomics)).transpose()?;
    let theirs = setup.swap_handles(exposed.as_ref().map(|(region, _)| region), atomics)?;
    let mut sides: Vec<Box<dyn Side<T>>> = Vec::new();
    if let Some((region, guards)) = exposed {
        let seat = setup.seat(false);
        sides.push(Box::new(Target { region, guards, seat, images, expected: Vec::new() }));
    }
    if let Some(handle) = theirs {
        let seat = setup.seat(true);
        let operation = operation(setup, seat, handle.at(seat.peer, 0))?;
        sides.push(one_sided::origin(setup, api, operation)?);
    }
    Ok((sides, api))
}
