//! One context's protocols, between [`Ops`](crate::Ops) above and a [`Driver`] below.
//!
//! Everything is a method of [`Engine`], grouped in files by protocol. User code runs only in
//! `handlers::call` and in a sink's combining function, and links are removed only between
//! packets, so a [`LinkId`] stays valid while a frame or an operation is being worked on.

mod advance;
mod api;
mod closing;
mod completions;
mod credits;
mod departure;
mod detour;
mod flows;
mod handlers;
mod link;
mod mail;
mod operation;
mod outbox;
mod pushed;
mod receive;
mod rendezvous;
mod rma;
mod send;
mod sleep;
mod staging;
mod table;
mod wire;

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use link::{LinkId, Links};
pub(crate) use sleep::await_readable;
use table::Table;

use crate::driver::Driver;
use crate::job::{Inbox, Mail};
use crate::layout::Copier;
use crate::tagged::Matcher;
use crate::{Capabilities, Endpoint, Error, Job, Stats};

pub(crate) struct Engine {
    /// First, so that it lets go of all memory before the fields that own it are dropped.
    driver: Box<dyn Driver>,
    pub(crate) inbox: Arc<Inbox>,
    endpoint: Endpoint,
    capabilities: Capabilities,
    stats: Stats,
    /// Whether anything has happened in this round of `advance`.
    worked: bool,
    /// Whether a progress thread is at work, so that no user code may run.
    background: bool,
    /// Whether operations must not be busy, as those that have waited for a link.
    overdraft: bool,
    /// How many operations wait for their links.
    deferred: usize,
    /// Counts the user's calls of `advance`.
    pub(crate) advances: u64,
    links: Links,
    /// Links with something that cannot be sent or started yet.
    attended: Vec<LinkId>,
    outbox: outbox::Outbox,
    operations: Table<operation::Operation>,
    completions: completions::Completions,
    handlers: handlers::Registry,
    /// The handler that stands between the engine and all other user code.
    pub(crate) surrounding: Option<crate::HandlerId>,
    arrivals: receive::Arrivals,
    /// Here and not among the handlers, so that a message finds its receive without a call.
    matcher: Option<Box<Matcher>>,
    mapped: rma::MappedCache,
    served: rma::ServedRegions,
    flush_groups: Table<rma::FlushGroup>,
    staging: staging::Staging,
    copier: Copier,
    /// Empty, and kept for its capacity.
    letters: Vec<Mail>,
    chores: VecDeque<mail::Chore>,
    departures: departure::Departures,
    rest: sleep::Rest,
    closing: Option<closing::Closing>,
    /// The first unreported failure on a link that has since been removed.
    lost: Option<Error>,
    /// The first panic of user code, which the current or next `advance` passes on.
    panic: Option<Box<dyn Any + Send>>,
    /// Last, since it holds the fabric.
    job: Job,
}

// SAFETY: its raw pointers are to memory that it, or its driver, keeps alive, and that belongs to
// no thread in particular.
unsafe impl Send for Engine {}

impl Engine {
    pub(crate) fn new(
        job: Job,
        number: u16,
        driver: Box<dyn Driver>,
        capabilities: Capabilities,
    ) -> Self {
        let inbox = Arc::<Inbox>::default();
        job.0.switchboard.open_context(inbox.clone(), capabilities, driver.address());
        let seed = u32::from(number).wrapping_mul(0x9E37_79B9);
        Engine {
            driver,
            inbox,
            endpoint: Endpoint::new(job.rank(), number),
            capabilities,
            stats: Stats::default(),
            worked: false,
            background: false,
            overdraft: false,
            deferred: 0,
            advances: 0,
            links: Links::default(),
            attended: Vec::new(),
            outbox: outbox::Outbox::default(),
            operations: Table::new(seed),
            completions: completions::Completions::new(seed),
            handlers: handlers::Registry::new(seed),
            surrounding: None,
            arrivals: receive::Arrivals::new(seed),
            matcher: None,
            mapped: rma::MappedCache::default(),
            served: rma::ServedRegions::default(),
            flush_groups: Table::new(seed),
            staging: staging::Staging::default(),
            copier: Copier::default(),
            letters: Vec::new(),
            chores: VecDeque::new(),
            departures: departure::Departures::default(),
            rest: sleep::Rest::default(),
            closing: None,
            lost: None,
            panic: None,
            job,
        }
    }
}
