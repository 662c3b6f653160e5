//! Geometries: the groups of endpoints that run collectives.

use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};
use transport::collective::{Collective, Team};
use transport::{Buffer, Endpoint, Job, Ops, Result, Transport, error};

use crate::{Client, Event, Progress, Scope};

/// An ordered group of endpoints, of which a task may have several. Clones are cheap, and any
/// context of a member uses the same value. Dropping the last destroys it.
#[derive(Clone, Debug)]
pub struct Geometry(Arc<Roll>);

#[derive(Debug)]
struct Roll {
    job_id: u128,
    id: u32,
    members: Box<[Endpoint]>,
}

/// Who is in a geometry, in the order of their ranks.
#[derive(Clone, Copy, Debug)]
pub enum Members<'a> {
    /// The context of one offset in each of these tasks.
    Tasks(&'a [u32], usize),
    /// All contexts of each of these tasks, which must have as many as this one.
    AllContexts(&'a [u32]),
    /// These endpoints.
    Endpoints(&'a [Endpoint]),
}

/// The team that stands for each geometry on one context, by the address of its roll.
#[derive(Default)]
pub(crate) struct Teams(FxHashMap<usize, (Weak<Roll>, Team)>);

impl Geometry {
    pub(crate) fn world(job: &Job) -> Self {
        let members = (0..job.size()).map(Endpoint::from).collect();
        Geometry(Arc::new(Roll { job_id: job.placement().job_id, id: 0, members }))
    }

    /// Its id, which is 0 only for the world.
    pub fn id(&self) -> u32 {
        self.0.id
    }

    /// Its members, in the order of their ranks.
    pub fn members(&self) -> &[Endpoint] {
        &self.0.members
    }

    /// The rank of a member.
    pub fn rank_of(&self, endpoint: Endpoint) -> Result<u32> {
        let rank = self.members().iter().position(|&member| member == endpoint);
        let missing = || error!(Invalid, "{endpoint} is not a member of geometry {}", self.id());
        rank.map(|rank| rank as u32).ok_or_else(missing)
    }

    /// Fails unless it belongs to the client of this job.
    pub fn check_job(&self, job: &Job) -> Result<()> {
        let ours = self.0.job_id == job.placement().job_id;
        ours.then_some(()).ok_or_else(|| error!(Invalid, "the geometry belongs to another client"))
    }
}

impl Scope<'_> {
    pub(crate) fn team(&mut self, geometry: &Geometry) -> Result<Team> {
        // The weak reference keeps the address from being used again.
        let (teams, address) = (&mut self.state.teams.0, Arc::as_ptr(&geometry.0).addr());
        if let Some((_, team)) = teams.get(&address) {
            return Ok(team.clone());
        }
        geometry.check_job(self.ops.job())?;
        geometry.rank_of(self.ops.endpoint())?;
        teams.retain(|_, (roll, _)| roll.strong_count() > 0);
        // Marked, so that it is none of the teams that users of `Transport` make.
        let id = u64::from_be_bytes(*b"PAMI\0\0\0\0") | u64::from(geometry.id());
        let team = Team::new(self.ops, id, geometry.members())?;
        teams.insert(address, (Arc::downgrade(&geometry.0), team.clone()));
        Ok(team)
    }
}

impl Client {
    /// The geometry of every task's first context.
    pub fn world(&self) -> &Geometry {
        &self.world
    }

    /// Makes a geometry, with one call in each member task. It can be used at once.
    ///
    /// PAMI's creation is this and a [`meet`](Self::meet) over the parent, or else over the new one.
    pub fn create_geometry(&self, id: u32, members: Members<'_>) -> Result<Geometry> {
        if id == 0 {
            return Err(error!(Invalid, "geometry id 0 is the world's: choose a higher one"));
        }
        let of_tasks = |tasks: &[u32], offsets: std::ops::RangeInclusive<usize>| {
            let pairs = tasks.iter().flat_map(|&task| offsets.clone().map(move |at| (task, at)));
            pairs.map(|(task, offset)| self.endpoint(task, offset)).collect::<Result<Box<[_]>>>()
        };
        let members = match members {
            Members::Tasks(tasks, offset) => of_tasks(tasks, offset..=offset),
            Members::AllContexts(tasks) => of_tasks(tasks, 0..=self.contexts().saturating_sub(1)),
            Members::Endpoints(list) => {
                list.iter().map(|at| self.endpoint(at.rank(), at.context().into())).collect()
            }
        }?;
        let mut seen = FxHashSet::default();
        if let Some(twice) = members.iter().find(|&member| !seen.insert(member)) {
            return Err(error!(Invalid, "{twice} is listed twice for geometry {id}"));
        }
        if members.is_empty() {
            return Err(error!(Invalid, "geometry {id} needs at least one member"));
        }
        Ok(Geometry(Arc::new(Roll { job_id: self.job.placement().job_id, id, members })))
    }

    /// Runs `done` on the context of `scope` once every task of `among` has made this call. Each
    /// makes it once, on any of its contexts, and advances that one.
    pub fn meet(&self, scope: &mut Scope<'_>, among: &Geometry, done: Event) -> Result<()> {
        self.check_owns(scope.ops.job())?;
        among.check_job(&self.job)?;
        let mut tasks: Vec<_> =
            among.members().iter().map(|at| Endpoint::from(at.rank())).collect();
        tasks.sort_unstable();
        tasks.dedup();

        let mut meeting = self.meeting.lock();
        let team = Team::new(&mut *meeting, among.id().into(), &tasks)?;
        let ticket = meeting.ticket();
        let start =
            team.start(&mut *meeting, Collective::Barrier, None, Buffer::default(), ticket.into())?;
        meeting.forward(Ok(start), ticket.into());

        let (meeting, mut done) = (self.meeting.clone(), done);
        scope.work_queue().post(move |scope| {
            let outcome = meeting.try_lock().and_then(|mut meeting| {
                meeting.advance();
                meeting.take(ticket)
            });
            let Some(outcome) = outcome else {
                std::thread::yield_now();
                return Progress::Again;
            };
            std::mem::take(&mut done).fire(scope, outcome);
            Progress::Done
        });
        Ok(())
    }
}
