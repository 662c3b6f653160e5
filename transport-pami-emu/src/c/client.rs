//! Clients, endpoints, clocks and extensions.

use std::ffi::{CStr, CString, c_char};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};
use transport::{Region, RegionHandle, Result, Transport, error};

use super::arguments::{List, One, null};
use super::configuration::Configuration;
use super::geometry::GEOMETRIES;
use super::registry::Registry;
use super::result::answer;
use super::slot::Slot;
use super::{Handle, functions};
use crate::{Client, pack_endpoint, unpack_endpoint};

/// How long an exit waits for each context that was not destroyed.
const EXIT_LIMIT: Duration = Duration::from_secs(5);

pub(super) static CLIENTS: Registry<Arc<Entry>> = Registry::new("client");

pub(super) struct Entry {
    pub(super) regions: RwLock<FxHashMap<RegionHandle, Region>>,
    pub(super) client: Client,
    pub(super) world: Handle,
    /// The answers that C is lent.
    pub(super) processor_name: OnceLock<CString>,
    pub(super) local_tasks: OnceLock<Vec<usize>>,
    /// A child of `fork` must leave it alone.
    process: u32,
}

/// The client of a context.
pub(super) fn client_of(context: Handle) -> Result<Arc<Entry>> {
    CLIENTS.get(Slot::of(context)?.shared()?.client)
}

functions! {
    fn PAMI_Client_create(name: *const c_char, client: One<Handle>, configuration: List<Configuration>, count: usize) {
        let client = client.require("the place for the client")?;
        configuration.slice(count, "the configuration")?;
        // SAFETY: C vouches for the string.
        let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }).ok_or_else(|| null("the name"))?;
        // SAFETY: a PAMI program vouches for the addresses that its tasks give.
        let created = unsafe { Client::create_unprotected(name.to_bytes(), Client::default_options()) };
        // Programs print only the code, which would not tell a user what to install or set.
        let created = created.inspect_err(|error| eprintln!("PAMI_Client_create: {error}"))?;
        if created.job().info().backend == "mpi" {
            // MPI is finalised by an exit handler, and those that are registered later run first.
            // SAFETY: the function takes nothing, and this library stays loaded.
            unsafe { libc::atexit(leave_jobs) };
        }
        let entry = Entry {
            regions: RwLock::default(),
            world: GEOMETRIES.insert(created.world().clone()),
            client: created,
            processor_name: OnceLock::new(),
            local_tasks: OnceLock::new(),
            process: std::process::id(),
        };
        client.write(CLIENTS.insert(Arc::new(entry)), "the client")
    }

    fn PAMI_Client_destroy(client: One<Handle>) {
        let handle = client.read("the pointer to the client")?;
        let entry = CLIENTS.get(handle)?;
        let visits: Vec<_> = Slot::all_of(handle).map(Slot::visit).collect::<Result<_>>()?;
        let destroyed = visits.into_iter().map(|visit| entry.client.destroy_context(visit.evict()?));
        let destroyed = destroyed.fold(Ok(()), Result::and);
        for geometry in GEOMETRIES.find(|geometry| geometry.check_job(entry.client.job()).is_ok()) {
            GEOMETRIES.remove(geometry)?;
        }
        CLIENTS.remove(handle)?;
        client.write(0, "the client").and(destroyed)
    }

    fn PAMI_Endpoint_create(client: Handle, task: u32, offset: usize, endpoint: One<u32>) {
        let created = CLIENTS.with(client, |entry| entry.client.endpoint(task, offset))?;
        endpoint.write(pack_endpoint(created), "the place for the endpoint")
    }

    fn PAMI_Endpoint_query(endpoint: u32, task: One<u32>, offset: One<usize>) {
        let endpoint = unpack_endpoint(endpoint)?;
        task.write(endpoint.rank(), "the place for the task")?;
        offset.write(endpoint.context().into(), "the place for the offset")
    }

    fn PAMI_Extension_open(client: Handle, name: List<c_char>, extension: One<Handle>) {
        CLIENTS.get(client)?;
        name.slice(1, "the name")?;
        extension.write(0, "the place for the extension")?;
        Err(error!(Unsupported, "this library has no extensions"))
    }

    fn PAMI_Extension_close(_extension: Handle) {
        Err(error!(Invalid, "no extension is open, since this library has none"))
    }
}

#[unsafe(no_mangle)]
extern "C" fn PAMI_Extension_symbol(_extension: Handle, _name: *const c_char) -> usize {
    0
}

/// The same on all tasks of a host.
fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn PAMI_Wtime(_client: Handle) -> f64 {
    now().as_secs_f64()
}

#[unsafe(no_mangle)]
extern "C" fn PAMI_Wtimebase(_client: Handle) -> u64 {
    now().as_nanos() as u64
}

/// Runs after the program's own exit handlers and destructors, which may still use PAMI.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = leave_jobs;

/// Sends what a program has left unsent, and stops the threads before the fabric's library ends.
extern "C" fn leave_jobs() {
    for client in CLIENTS.find(|entry| entry.process == std::process::id()) {
        answer("exit", || {
            let entry = CLIENTS.get(client)?;
            for slot in Slot::all_of(client) {
                let began = Instant::now();
                let turns = std::iter::repeat_with(|| slot.try_visit());
                let mut turns = turns.take_while(|_| began.elapsed() < EXIT_LIMIT / 10);
                // A context whose callback is exiting, or is stuck, stays as it is.
                let Some(mut visit) = turns.find_map(|visit| visit) else { continue };
                let mut context = visit.take()?;
                // Threads that still poll it wait for their turn until the process has ended.
                std::mem::forget(visit);
                context.set_timeout(Some(EXIT_LIMIT));
                // No one is left to hear of a failure.
                let _ = entry.client.destroy_context(context);
            }
            if entry.client.contexts() == 0 { CLIENTS.remove(client).map(drop) } else { Ok(()) }
        });
    }
}
