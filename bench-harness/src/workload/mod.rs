//! The tests, written once against [`Transport`].

mod atomics;
mod catalog;
mod collectives;
mod conversation;
pub(crate) mod data;
pub(crate) mod exercise;
mod messages;
mod one_sided;
mod payloads;
mod rendezvous;
mod route;
mod script;
mod sender;
mod sequential;
mod shape;
mod signal;
mod tagged;
mod target;
mod transfers;

use transport::{
    Blocking, Buffer, Endpoint, Region, RegionHandle, Result, Started, Transport, error,
};

pub(crate) use catalog::{Api, Atomics, Memory, Settings, Sizes};
pub use catalog::{Case, Test};
pub(crate) use collectives::Member;
use data::{Guards, Pattern};
pub(crate) use shape::Arrangement;
pub use shape::Shape;

use crate::rank::Lane;

/// A rank's part in a test between pairs. With `--bidirectional`, or alone, it has both.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Role {
    /// It starts each iteration, and its clock counts.
    pub leads: bool,
    /// It answers, or is the target.
    pub follows: bool,
}

/// One role in one test, on one context.
///
/// A checked iteration is `arm` on every side, one iteration, then `verify` on every side, with a
/// barrier between each step and the next.
pub(crate) trait Side<T: Transport> {
    /// Writes this pass's data, and spoils the memory where data is to arrive.
    fn arm(&mut self, transport: &mut T, pass: u64) -> Result<()>;

    /// Checks what has arrived since `arm`, and the guard bytes.
    fn verify(&mut self, transport: &mut T) -> Result<()>;

    /// Whether it has a loop to run. Otherwise it only needs its context advanced.
    fn is_active(&self) -> bool {
        true
    }

    /// Begins this many iterations. A side that makes blocking calls runs them all here.
    fn start(&mut self, _transport: &mut T, _iterations: u64) -> Result<()> {
        Ok(())
    }

    /// Whether they are over. The caller advances the context in between.
    fn poll(&mut self, _transport: &mut T) -> Result<bool> {
        Ok(true)
    }

    /// Runs the iterations, when no other side or context needs this thread.
    fn run(&mut self, transport: &mut T, iterations: u64) -> Result<()> {
        self.start(transport, iterations)?;
        transport.wait_for(|t| self.poll(t).map(|over| over.then_some(())).transpose())?
    }

    /// Itself, if its interface must own the context. It is then timed in place of `run`.
    fn borrower(&mut self) -> Option<&mut dyn Borrower<T>> {
        None
    }

    /// Removes what it has installed in the context.
    fn retire(&mut self, _transport: &mut T) {}
}

/// A side that takes the context while it runs, and keeps its own clock to leave that out.
pub(crate) trait Borrower<T> {
    /// Times `iterations` for each of `seconds`. The outer error has cost the context.
    fn time(
        &mut self,
        transport: T,
        iterations: u64,
        seconds: &mut [f64],
    ) -> Result<(T, Result<()>)>;
}

/// The sides that one channel runs, and the interface that they call.
pub(crate) type Sides<T> = (Vec<Box<dyn Side<T>>>, Api);

/// What a test is built from, for one channel. Every rank builds at the same time.
pub(crate) struct Setup<'a, T> {
    pub lane: &'a mut Lane<T>,
    pub channel: usize,
    pub case: Case,
    pub settings: &'a Settings,
}

impl<T: Transport> Setup<'_, T> {
    /// Builds this rank's sides. An `Unsupported` error skips the case, and the run goes on.
    pub(crate) fn build(&mut self) -> Result<Sides<T>> {
        match self.case.test {
            Test::Pingpong | Test::Stream => messages::build(self),
            Test::PingpongTagged | Test::StreamTagged | Test::PingpongSync => tagged::build(self),
            Test::Put | Test::Get | Test::TypedGet | Test::TypedPut => transfers::build(self),
            Test::AtomicWrite | Test::AtomicRead => transfers::build(self),
            Test::FetchAdd | Test::CompareSwap => atomics::build(self),
            Test::PutSignal => signal::build(self),
            Test::Rendezvous => rendezvous::build(self),
            Test::Barrier | Test::Bcast | Test::Allreduce | Test::Reduce => {
                collectives::build(self)
            }
            Test::Alltoall | Test::Alltoallv | Test::Allgather | Test::Allgatherv => {
                collectives::build(self)
            }
            Test::Gather | Test::Gatherv | Test::Scatter => collectives::build(self),
        }
    }

    fn transport(&mut self) -> &mut T {
        &mut self.lane.contexts[self.channel]
    }

    /// Builds a side for each role that this rank has, the following one first.
    fn for_each_role(
        &mut self,
        mut build: impl FnMut(&mut Self, Seat) -> Result<Box<dyn Side<T>>>,
    ) -> Result<Vec<Box<dyn Side<T>>>> {
        let Role { leads, follows } = self.lane.role;
        let roles = [follows.then_some(false), leads.then_some(true)];
        roles.into_iter().flatten().map(|leads| build(self, self.seat(leads))).collect()
    }

    fn seat(&self, leads: bool) -> Seat {
        let here = self.lane.contexts[self.channel].endpoint();
        Seat { leads, here, peer: Endpoint::new(self.lane.partner().rank(), here.context()) }
    }

    /// The interface to call: the one asked for, or else the first of `offered` that can run.
    fn api(&self, offered: &[Api]) -> Result<Api> {
        // A call that waits advances one context, and would starve the thread's others.
        let can_run = |api: &Api| *api == Api::Callbacks || self.lane.contexts.len() == 1;
        let mut choices = offered.iter().filter(|&&api| self.settings.api.is_none_or(|a| a == api));
        match (choices.clone().next(), choices.find(|api| can_run(api))) {
            (_, Some(&api)) => Ok(api),
            (Some(api), None) => {
                Err(error!(Unsupported, "--api {api} drives one context a thread: add --threads"))
            }
            (None, _) => {
                let names: Vec<_> = offered.iter().map(Api::to_string).collect();
                Err(error!(Unsupported, "this test takes --api {}", names.join(" or ")))
            }
        }
    }

    /// Like `api`, for a test in which both roles make calls.
    fn api_for_both_roles(&self, offered: &[Api]) -> Result<Api> {
        let api = self.api(offered)?;
        if api != Api::Callbacks
            && (self.settings.bidirectional || self.lane.contexts[0].size() == 1)
        {
            return Err(error!(Unsupported, "--api {api} runs this test one way, between ranks"));
        }
        Ok(api)
    }

    fn allocate(&mut self, len: usize) -> Result<(Buffer, Guards)> {
        let memory = self.settings.memory;
        data::allocate(self.transport().job(), memory, len)
    }

    /// Exposes fresh memory to the partner, for these atomic operations on `u64` if any.
    fn expose(&mut self, len: usize, atomics: &[transport::AtomicOp]) -> Result<(Region, Guards)> {
        let mut options = transport::RegionOptions::from(transport::Access::READ_WRITE);
        if self.wants_fabric_atomics(atomics) {
            options = options.declare_atomics(transport::AtomicType::U64, atomics);
        }
        let (buffer, guards) = self.allocate(len)?;
        Ok((self.transport().job().expose(buffer, options)?, guards))
    }

    fn wants_fabric_atomics(&self, atomics: &[transport::AtomicOp]) -> bool {
        self.settings.atomics == Atomics::Fabric && !atomics.is_empty()
    }

    /// Gives the partner the handle of `ours`, and attaches the one that it gives in turn.
    fn swap_handles(
        &mut self,
        ours: Option<&Region>,
        atomics: &[transport::AtomicOp],
    ) -> Result<Option<RegionHandle>> {
        let ours = ours.map(Region::handle);
        let bytes = self.lane.swap(&ours.map_or(Vec::new(), |handle| handle.to_bytes().into()))?;
        let theirs = (!bytes.is_empty()).then(|| RegionHandle::from_bytes(&bytes)).transpose()?;
        let by_cpu = ours.iter().chain(&theirs).any(|handle| !handle.has_fabric_atomics());
        if self.wants_fabric_atomics(atomics) && by_cpu {
            return Err(error!(Unsupported, "the fabric has no such atomic: use --atomics cpu"));
        }
        if let Some(handle) = theirs {
            let (peer, channel) = (self.seat(true).peer, self.channel);
            let ticket = self.transport().ticket();
            if let Started::Pending = self.transport().attach(peer, handle, ticket.into())? {
                self.lane.serve_until(|contexts| contexts[channel].take(ticket))??;
            }
        }
        Ok(theirs)
    }
}

/// Where one side sits.
#[derive(Clone, Copy)]
struct Seat {
    leads: bool,
    here: Endpoint,
    peer: Endpoint,
}

impl Seat {
    fn ours(self, pass: u64) -> Pattern {
        Pattern::new(pass, self.here, self.leads)
    }

    fn theirs(self, pass: u64) -> Pattern {
        Pattern::new(pass, self.peer, !self.leads)
    }

    /// The dispatch ids on which this side receives and sends.
    fn dispatches(self) -> [transport::Dispatch; 2] {
        [self.leads, !self.leads].map(|to_leader| transport::Dispatch::new(to_leader.into()))
    }
}
