//! Clients: a task's part in one communication domain.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use parking_lot::Mutex;
use transport::collective::Team;
use transport::launch::settings::variable;
use transport::{
    Access, Buffer, Capabilities, Endpoint, Job, Ops, Options, Region, RegionHandle, Result,
    Transport, error,
};

use crate::{Context, Geometry, MAX_CONTEXTS, endpoint};

/// One task's part in a communication domain. Several may coexist, and none hears another.
///
/// Every task creates its clients in the same order. Dropping one closes the contexts that it has
/// taken back.
pub struct Client {
    /// Contexts that no user has, by offset. They stay open, so that offsets can be used again.
    idle: Mutex<Vec<Option<Context>>>,
    /// A job apart, on which tasks meet over geometries whichever context each of them advances.
    pub(crate) meeting: Arc<Mutex<transport::Context>>,
    pub(crate) world: Geometry,
    address_spaces: Arc<[Option<RegionHandle>]>,
    _address_space: Option<Region>,
    pub(crate) job: Job,
}

impl Client {
    /// The options of [`create`](Self::create): libfabric, unless `TRANSPORT_BACKEND` names
    /// another back end.
    pub fn default_options() -> Options {
        match variable("TRANSPORT_BACKEND") {
            Some(_) => Options::new(),
            None => Options::new().backend("ofi"),
        }
    }

    /// Joins the job that a launcher started. It waits for all tasks, which must give one `name`.
    pub fn create(name: &str) -> Result<Self> {
        Self::create_with(name, Self::default_options())
    }

    /// Like [`create`](Self::create), with a choice of back end and launcher.
    pub fn create_with<G>(name: &str, options: Options<G>) -> Result<Self>
    where
        G: FnMut(&[u8]) -> Result<Vec<Vec<u8>>> + Clone,
    {
        Self::join(name.as_bytes(), options, |_| Ok(None))
    }

    /// Like [`create_with`](Self::create_with), and lets every task of the job reach all of this
    /// process's memory [by address](crate::Target::Address).
    ///
    /// # Safety
    /// Every such access that any task makes must be to valid memory, and must not break what Rust
    /// assumes about it.
    pub unsafe fn create_unprotected<G>(name: impl AsRef<[u8]>, options: Options<G>) -> Result<Self>
    where
        G: FnMut(&[u8]) -> Result<Vec<Vec<u8>>> + Clone,
    {
        // SAFETY: the caller vouches for every access.
        Self::join(name.as_ref(), options, |job| unsafe { job.expose_address_space().map(Some) })
    }

    fn join<G>(
        name: &[u8],
        options: Options<G>,
        expose: impl FnOnce(&Job) -> Result<Option<Region>>,
    ) -> Result<Self>
    where
        G: FnMut(&[u8]) -> Result<Vec<Vec<u8>>> + Clone,
    {
        let mut first = Context::over(options.clone().init()?)?;
        let mut meeting = options.init()?;
        first.set_progress_thread(true)?;
        meeting.set_progress_thread(true)?;
        let job = first.job().clone();
        let address_space = expose(&job)?;
        let handles = introduce(&mut meeting, name, address_space.as_ref().map(Region::handle))?;
        Ok(Client {
            idle: Mutex::new(vec![Some(first)]),
            meeting: Arc::new(Mutex::new(meeting)),
            world: Geometry::world(&job),
            address_spaces: if address_space.is_some() { handles.into() } else { Arc::default() },
            _address_space: address_space,
            job,
        })
    }

    /// This task's number.
    pub fn task(&self) -> u32 {
        self.job.rank()
    }

    /// The number of tasks.
    pub fn tasks(&self) -> u32 {
        self.job.size()
    }

    /// The job beneath, for its allocator and to see what it runs on.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// Names a task's context, which need not exist yet.
    pub fn endpoint(&self, task: u32, offset: usize) -> Result<Endpoint> {
        endpoint::checked(task, offset, self.tasks())
    }

    /// Makes the contexts of offsets `0..count`, with no help from other tasks. Each has a thread
    /// that sends and serves remote memory while it is not advanced, and never runs a callback.
    pub fn create_contexts(&self, count: usize) -> Result<Vec<Context>> {
        if !(1..=MAX_CONTEXTS).contains(&count) {
            return Err(error!(Invalid, "a client has 1 to {MAX_CONTEXTS} contexts, not {count}"));
        }
        let mut idle = self.idle.lock();
        if idle.iter().any(Option::is_none) {
            return Err(error!(Invalid, "the client has its contexts: create all in one call"));
        }
        while idle.len() < count {
            let context = Context::over(self.job.context(Capabilities::empty())?)?;
            if usize::from(context.endpoint().context()) != idle.len() {
                return Err(error!(
                    Invalid,
                    "a context made outside the client has the next offset"
                ));
            }
            idle.push(Some(context));
        }
        for context in idle[..count].iter_mut().flatten() {
            context.set_progress_thread(true)?;
            context.scope(|scope| scope.state.address_spaces = self.address_spaces.clone());
        }
        Ok(idle[..count].iter_mut().filter_map(Option::take).collect())
    }

    /// How many contexts have been created and not destroyed.
    pub fn contexts(&self) -> usize {
        self.idle.lock().iter().filter(|context| context.is_none()).count()
    }

    /// Takes a context back, once its operations are over and what it has sent has arrived. Its
    /// callbacks are dropped without being run.
    pub fn destroy_context(&self, mut context: Context) -> Result<()> {
        self.check_owns(context.job())?;
        context.scope(|scope| scope.retire());
        let settled = context.beneath.settle();
        if let Some(place) = self.idle.lock().get_mut(usize::from(context.endpoint().context())) {
            *place = Some(context);
        }
        settled
    }

    /// Makes a memory region, which every context of this client serves until it is dropped.
    pub fn create_memregion(&self, memory: impl Into<Buffer>) -> Result<Region> {
        self.job.expose(memory, Access::READ_WRITE)
    }

    pub(crate) fn check_owns(&self, job: &Job) -> Result<()> {
        let ours = job.placement().job_id == self.job.placement().job_id;
        ours.then_some(()).ok_or_else(|| error!(Invalid, "the context belongs to another client"))
    }
}

/// Checks that all tasks give one name, and gathers the handles of their address spaces.
fn introduce(
    meeting: &mut transport::Context,
    name: &[u8],
    ours: Option<RegionHandle>,
) -> Result<Vec<Option<RegionHandle>>> {
    const CARD: usize = size_of::<u64>() + RegionHandle::BYTES;
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(name).to_ne_bytes();
    let handle = ours.map_or([0; RegionHandle::BYTES], |handle| handle.to_bytes());
    let card = [&digest[..], &handle].concat();
    let mut cards = vec![0; CARD * meeting.size() as usize];
    Team::world(meeting)?.allgather(meeting, Some(&card), &mut cards)?;
    if let Some(task) = cards.chunks(CARD).position(|card| !card.starts_with(&digest)) {
        let name = String::from_utf8_lossy(name);
        return Err(error!(
            Mismatch,
            "task {task} is creating another client than {name:?}: all create them in one order"
        ));
    }
    Ok(cards
        .chunks(CARD)
        .map(|card| RegionHandle::from_bytes(&card[digest.len()..]).ok())
        .collect())
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Client").field(&self.job).finish()
    }
}
