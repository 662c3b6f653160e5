//! What a job is started with, and where the defaults come from.

use std::fmt;
use std::time::Duration;

use transport_core::driver::FabricOptions;
use transport_core::roster::Placement;
use transport_core::{Capabilities, Context, Result, error};
use transport_launch::settings::{duration_variable, variable};
use transport_launch::{Bootstrap, Interface, RosterOptions};

use crate::backends::{self, Backend};
use crate::start;

/// How far away peers may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// All on this host.
    ThisHost,
    /// On other hosts too, even if the job's members share one: guests may come from there.
    OtherHosts,
}

/// How to start a job, or what to [`discover`](crate::discover).
///
/// What is not set here comes from `TRANSPORT_BACKEND`, `TRANSPORT_PROVIDER`,
/// `TRANSPORT_INTERFACE` and `TRANSPORT_FAILURE_TIMEOUT`. `G` is the type of the function given to
/// [`all_gather`](Self::all_gather), if any.
///
/// ```
/// use transport::{Capabilities, Options};
///
/// let context = Options::new().backend("shm").capabilities(Capabilities::RMA).init()?;
/// # Ok::<(), transport::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "nothing starts until `init`"]
pub struct Options<G = fn(&[u8]) -> Result<Vec<Vec<u8>>>> {
    pub(crate) wishes: Wishes,
    meeting: Meeting<G>,
}

/// How the ranks find each other.
#[derive(Clone)]
enum Meeting<G> {
    Launcher,
    Alone,
    AllGather(u32, u32, G),
    #[cfg(feature = "mpi")]
    Communicator(Result<transport_mpi::MpiCommunicator>),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Wishes {
    pub(crate) backend: Option<String>,
    pub(crate) provider: Option<String>,
    interface: Option<String>,
    pub(crate) reach: Option<Reach>,
    guests: bool,
    scalable: Option<u16>,
    pub(crate) capabilities: Capabilities,
    failure_timeout: Option<Duration>,
}

/// A back end, and perhaps one of its providers.
#[derive(Clone)]
pub(crate) struct Choice {
    pub(crate) backend: Backend,
    pub(crate) provider: Option<String>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Options { wishes: Wishes::default(), meeting: Meeting::Launcher }
    }
}

impl Default for Options {
    fn default() -> Self {
        Options::new()
    }
}

impl<G: FnMut(&[u8]) -> Result<Vec<Vec<u8>>>> Options<G> {
    /// The back end: `auto`, `shm`, `ofi`, `ucx`, `mpi` or a [registered](crate::register) one. A
    /// provider may follow a colon, as in `ofi:tcp`.
    pub fn backend(mut self, name: impl AsRef<str>) -> Self {
        self.wishes.backend = tidy(name.as_ref());
        self
    }

    /// A libfabric provider, UCX's transports, or MPI's `rma`. By default the back end picks.
    pub fn provider(mut self, name: impl AsRef<str>) -> Self {
        self.wishes.provider = tidy(name.as_ref());
        self
    }

    /// The IP interface, by name or address. By default it is loopback unless other hosts are to
    /// be reached, and then the one with the default route.
    pub fn interface(mut self, name: impl AsRef<str>) -> Self {
        self.wishes.interface = tidy(name.as_ref());
        self
    }

    /// How far away peers may be. By default as far as the job's members are, or with
    /// [`guests`](Self::guests) as far as the chosen interface reaches.
    pub fn reach(mut self, reach: Reach) -> Self {
        self.wishes.reach = Some(reach);
        self
    }

    /// Whether this process will [`listen`](crate::Job::listen) or
    /// [`connect`](crate::Job::connect).
    pub fn guests(mut self, guests: bool) -> Self {
        self.wishes.guests = guests;
        self
    }

    /// Puts up to this many contexts on one scalable endpoint, where the back end has those.
    pub fn scalable(mut self, contexts: u16) -> Self {
        self.wishes.scalable = Some(contexts);
        self
    }

    /// What context 0 may be used for. By default everything.
    pub fn capabilities(mut self, capabilities: Capabilities) -> Self {
        self.wishes.capabilities = capabilities;
        self
    }

    /// How long another host may stay silent before its ranks count as dead: 10 s by default, and
    /// at least 2 s. Its kernel answers for a rank that only computes.
    pub fn failure_timeout(mut self, timeout: Duration) -> Self {
        self.wishes.failure_timeout = Some(timeout);
        self
    }

    /// Makes a job of one, whatever launcher started this process.
    pub fn alone(self) -> Self {
        Options { meeting: Meeting::Alone, ..self }
    }

    /// Makes a job of `size` ranks that meet through `all_gather` and no launcher.
    ///
    /// [`init`](Self::init) calls it a few times, equally often on every rank and with equally
    /// many bytes, under 1 KiB. It returns the bytes of all ranks in their order. They include the
    /// job's secret.
    pub fn all_gather<F>(self, rank: u32, size: u32, all_gather: F) -> Options<F>
    where
        F: FnMut(&[u8]) -> Result<Vec<Vec<u8>>>,
    {
        Options { wishes: self.wishes, meeting: Meeting::AllGather(rank, size, all_gather) }
    }

    /// Makes a job of the ranks of an application's MPI communicator, on any back end.
    ///
    /// This call duplicates the communicator, so all its ranks must make it. Finalising MPI stays
    /// the application's task.
    #[cfg(feature = "mpi")]
    pub fn communicator(self, communicator: &impl crate::mpi::topology::Communicator) -> Self {
        let duplicate = transport_mpi::MpiCommunicator::duplicate(communicator);
        Options { meeting: Meeting::Communicator(duplicate), ..self }
    }

    /// Waits for all ranks to join, and opens context 0. More come from [`Job::context`].
    ///
    /// A process may start several jobs, in the same order on every rank.
    ///
    /// # Errors
    /// On every rank, if one cannot open the back end, has chosen another, has a bad setting or
    /// exits first. Also if the launcher does not answer.
    ///
    /// [`Job::context`]: crate::Job::context
    pub fn init(self) -> Result<Context> {
        let (wishes, choice) = (&self.wishes, self.wishes.choice());
        let bootstrap = match self.meeting {
            #[cfg(feature = "mpi")]
            Meeting::Communicator(ranks) => return start::through_mpi(&ranks?, wishes, choice),
            // MPI may own the launcher's one connection, so it carries the all-gather too.
            #[cfg(feature = "mpi")]
            Meeting::Launcher if start::mpi_is_in_use(&choice) => {
                return start::through_mpi(&start::mpi_world(wishes)?, wishes, choice);
            }
            Meeting::Launcher => Bootstrap::from_launcher()?,
            Meeting::Alone => Bootstrap::alone(),
            Meeting::AllGather(rank, size, all_gather) => Bootstrap::new(rank, size, all_gather)?,
        };
        start::start(bootstrap, wishes, choice, |backend, options| (backend.open)(options))
    }
}

impl<G> fmt::Debug for Options<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Options").field(&self.wishes).finish_non_exhaustive()
    }
}

fn tidy(text: &str) -> Option<String> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(str::to_owned)
}

/// Reads `backend` or `backend:provider` beside a provider that was given separately.
pub(crate) fn split(
    backend: Option<&str>,
    provider: Option<&str>,
) -> Result<(Option<String>, Option<String>)> {
    let both = backend.unwrap_or_default().to_lowercase();
    let (backend, suffix) = both.split_once(':').unwrap_or((&both, ""));
    match (tidy(suffix), provider.map(str::to_lowercase)) {
        (Some(suffix), Some(provider)) if suffix != provider => {
            Err(error!(Invalid, "both {both} and the provider {provider} are asked for: keep one"))
        }
        (suffix, provider) => Ok((tidy(backend), suffix.or(provider))),
    }
}

impl Wishes {
    fn choice(&self) -> Result<Choice> {
        let (named, provider) = split(self.backend.as_deref(), self.provider.as_deref())?;
        let [backend, fallback] = ["TRANSPORT_BACKEND", "TRANSPORT_PROVIDER"].map(variable);
        let (preset, mut fallback) = split(backend.as_deref(), fallback.as_deref())
            .map_err(|error| error.during("TRANSPORT_BACKEND"))?;
        let backend = match (&named, &preset) {
            (Some(name), _) => backends::find(name)?,
            (_, Some(name)) => backends::find(name).map_err(|e| e.during("TRANSPORT_BACKEND"))?,
            (None, None) => backends::find(backends::DEFAULT)?,
        };
        // A provider that was set for one back end means nothing to another.
        fallback.take_if(|_| preset.is_some_and(|name| !backend.is_named(&name)));
        Ok(Choice { backend, provider: provider.or(fallback) })
    }

    pub(crate) fn interface(&self) -> Option<String> {
        self.interface.clone().or_else(|| variable("TRANSPORT_INTERFACE"))
    }

    pub(crate) fn for_roster(&self) -> Result<RosterOptions> {
        let failure_timeout = match self.failure_timeout {
            Some(timeout) => Some(timeout),
            None => duration_variable("TRANSPORT_FAILURE_TIMEOUT")?,
        };
        Ok(RosterOptions {
            interface: self.interface(),
            other_hosts: self.reach == Some(Reach::OtherHosts),
            guests: self.guests,
            failure_timeout: failure_timeout.unwrap_or(RosterOptions::default().failure_timeout),
        })
    }

    pub(crate) fn for_fabric(
        &self,
        provider: Option<String>,
        placement: Placement,
        interface: &Interface,
    ) -> Result<FabricOptions> {
        let other_hosts = match self.reach {
            Some(Reach::ThisHost) if !placement.is_one_host() => {
                return Err(error!(Invalid, "the reach is this host, but the job has several"));
            }
            Some(reach) => reach == Reach::OtherHosts,
            None => !placement.is_one_host() || self.guests && !interface.address.is_loopback(),
        };
        if self.scalable == Some(0) {
            return Err(error!(Invalid, "a scalable endpoint needs at least one context"));
        }
        let (interface, guests, scalable) = (interface.name.clone(), self.guests, self.scalable);
        Ok(FabricOptions { placement, provider, interface, other_hosts, guests, scalable })
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.backend.name)?;
        self.provider.iter().try_for_each(|provider| write!(f, ":{provider}"))
    }
}
