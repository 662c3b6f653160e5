//! One test, written once for every back end.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use crate::World;

/// What a case and its helpers return.
pub type Checked<R = ()> = Result<R, Failure>;

/// An error, and the line of the test that met it.
#[derive(Debug)]
pub struct Failure(String);

impl<E: std::error::Error> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        Failure(format!("{}: {error:?}", Location::caller()))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

bitflags::bitflags! {
    /// What a case asks of a back end beyond the contract that all of them keep.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Needs: u8 {
        /// The job goes on after a rank has died, which MPI's launchers do not allow.
        const SURVIVAL = 1;
        /// Processes of different jobs meet by `listen` and `connect`.
        const GUESTS = 2;
    }
}

/// A function that every rank runs, on the first context of a fresh job. Made by
/// [`case!`](crate::case!).
///
/// Afterwards each rank advances until all have returned, and then closes its context.
pub struct Case<T> {
    pub(crate) name: String,
    pub(crate) run: fn(&mut T, &World<T>) -> Checked,
    pub(crate) ranks: u32,
    pub(crate) needs: Needs,
    pub(crate) long: bool,
    /// The back end on which a long case runs by default all the same.
    pub(crate) quick_on: Option<&'static str>,
    pub(crate) deadline: Duration,
}

impl<T> Case<T> {
    /// A case for two ranks, named after the last part of `module` and `function`.
    pub fn new(module: &str, function: &str, run: fn(&mut T, &World<T>) -> Checked) -> Self {
        let module = module.rsplit("::").next().unwrap_or(module);
        let (name, deadline) = (format!("{module}::{function}"), Duration::from_secs(90));
        Case { name, run, ranks: 2, needs: Needs::empty(), long: false, quick_on: None, deadline }
    }

    /// Runs on this many ranks. Each different number costs a launch on every back end, so prefer
    /// 2, 4 and 8.
    #[must_use]
    pub fn ranks(self, ranks: u32) -> Self {
        Case { name: format!("{}_on_{ranks}", self.name), ranks, ..self }
    }

    /// Runs only on back ends that have this.
    #[must_use]
    pub fn needs(self, needs: Needs) -> Self {
        Case { needs, ..self }
    }

    /// Runs only when `TRANSPORT_LONG_TESTS=1`, and may take half an hour.
    #[must_use]
    pub fn long(self) -> Self {
        Case { long: true, deadline: Duration::from_secs(1800), ..self }
    }

    /// Runs on this back end, and on the others only with the long tests.
    #[must_use]
    pub fn long_except_on(self, backend: &'static str) -> Self {
        Case { long: true, quick_on: Some(backend), ..self }
    }
}

/// Makes a [`Case`] of a function `fn<T: Transport>(&mut T, &World<T>) -> Checked`.
#[macro_export]
macro_rules! case {
    ($function:ident) => {
        $crate::Case::new(module_path!(), stringify!($function), $function)
    };
}
