//! Geometries and their algorithms.

use std::ffi::{c_char, c_uint};

use transport::{Done, Result, error};

use super::arguments::{List, One};
use super::client::{CLIENTS, client_of};
use super::collective::Operation;
use super::configuration::Configuration;
use super::registry::Registry;
use super::slot::{enter, event};
use super::{Cookie, EventFunction, Handle, functions};
use crate::{Geometry, Members, unpack_endpoint};

pub(super) static GEOMETRIES: Registry<Geometry> = Registry::new("geometry");

/// An algorithm is its geometry's handle, followed by this many bits for its operation.
const OPERATION_BITS: u32 = 8;
const ALL_CONTEXTS: usize = usize::MAX;

pub(super) fn read_algorithm(algorithm: usize) -> Result<(Geometry, Operation)> {
    let geometry = GEOMETRIES.get(algorithm >> OPERATION_BITS).map_err(|_| {
        error!(Invalid, "{algorithm:#x} is not an algorithm of a geometry that exists")
    })?;
    let operation = Operation::from_code(algorithm as u32 % (1 << OPERATION_BITS))?;
    Ok((geometry, operation.ok_or_else(no_am_collectives)?))
}

fn no_am_collectives() -> transport::Error {
    error!(Unsupported, "there are no active-message collectives: use a send and a collective")
}

/// `pami_metadata_t`.
#[repr(C)]
struct Metadata {
    name: *const c_char,
    version: c_uint,
    check_fn: usize,
    range: [usize; 2],
    min_align: [c_uint; 2],
    check_correct: c_uint,
    check_perf: c_uint,
    range_perf: [usize; 2],
    min_align_perf: c_uint,
}

const ALLDTOP: c_uint = 1 << 5;
const INPLACE: c_uint = 1 << 11;
const METADATA: Metadata = Metadata {
    name: c"I0:Transport:P2P:P2P".as_ptr(),
    version: 0,
    check_fn: 0,
    range: [0, usize::MAX],
    min_align: [1; 2],
    check_correct: ALLDTOP | INPLACE,
    check_perf: 0,
    range_perf: [0, usize::MAX],
    min_align_perf: 1,
};

/// The arguments that all three ways to create a geometry have.
struct Creation {
    client: Handle,
    geometry: One<Handle>,
    parent: Handle,
    id: c_uint,
    context: Handle,
    done: EventFunction,
    cookie: Cookie,
}

impl Creation {
    /// A parent's other tasks only take part in the meeting, and their lists are not read.
    fn of_tasks(self, offset: usize, tasks: impl FnOnce(u32) -> Result<Vec<u32>>) -> Result<()> {
        if self.geometry.is_null() && self.parent != 0 {
            return self.finish(None);
        }
        let tasks = tasks(CLIENTS.get(self.client)?.client.tasks())?;
        match offset {
            ALL_CONTEXTS => self.finish(Some(Members::AllContexts(&tasks))),
            _ => self.finish(Some(Members::Tasks(&tasks, offset))),
        }
    }

    fn finish(self, members: Option<Members<'_>>) -> Result<()> {
        let (entry, context) = (CLIENTS.get(self.client)?, self.context);
        let created = members.map(|members| {
            self.geometry.require("the place for the geometry")?;
            entry.client.create_geometry(self.id, members)
        });
        let created = created.transpose()?;
        let among = match (&created, self.parent) {
            (Some(created), 0) => created.clone(),
            (_, parent) => GEOMETRIES.get(parent)?,
        };
        let done = event(context, self.done, self.cookie);
        enter(context, |scope| entry.client.meet(scope, &among, done))?;
        created.map_or(Ok(()), |it| self.geometry.write(GEOMETRIES.insert(it), "the geometry"))
    }
}

functions! {
    fn PAMI_Geometry_world(client: Handle, geometry: One<Handle>) {
        geometry.write(CLIENTS.get(client)?.world, "the place for the geometry")
    }

    fn PAMI_Geometry_create_taskrange(
        client: Handle, offset: usize, configuration: List<Configuration>, entries: usize,
        geometry: One<Handle>, parent: Handle, id: c_uint, ranges: List<[u32; 2]>, count: usize,
        context: Handle, done: EventFunction, cookie: Cookie,
    ) {
        configuration.slice(entries, "the configuration")?;
        Creation { client, geometry, parent, id, context, done, cookie }.of_tasks(offset, |tasks| {
            let ranges = ranges.slice(count, "the list of ranges")?;
            match ranges.iter().find(|[low, high]| low > high || *high >= tasks) {
                Some([low, high]) => Err(error!(Invalid, "{low} to {high} is not a range of {tasks} tasks")),
                None => Ok(ranges.iter().flat_map(|&[low, high]| low..=high).collect()),
            }
        })
    }

    fn PAMI_Geometry_create_tasklist(
        client: Handle, offset: usize, configuration: List<Configuration>, entries: usize,
        geometry: One<Handle>, parent: Handle, id: c_uint, tasks: List<u32>, count: usize,
        context: Handle, done: EventFunction, cookie: Cookie,
    ) {
        configuration.slice(entries, "the configuration")?;
        let creation = Creation { client, geometry, parent, id, context, done, cookie };
        creation.of_tasks(offset, |_| Ok(tasks.slice(count, "the list of tasks")?.into()))
    }

    fn PAMI_Geometry_create_endpointlist(
        client: Handle, configuration: List<Configuration>, entries: usize,
        geometry: One<Handle>, id: c_uint, endpoints: List<u32>, count: usize,
        context: Handle, done: EventFunction, cookie: Cookie,
    ) {
        configuration.slice(entries, "the configuration")?;
        let endpoints = endpoints.slice(count, "the list of endpoints")?.iter();
        let endpoints: Vec<_> = endpoints.map(|&it| unpack_endpoint(it)).collect::<Result<_>>()?;
        let creation = Creation { client, geometry, parent: 0, id, context, done, cookie };
        creation.finish(Some(Members::Endpoints(&endpoints)))
    }

    fn PAMI_Geometry_destroy(client: Handle, geometry: One<Handle>, context: Handle, done: EventFunction, cookie: Cookie) {
        let (entry, handle) = (CLIENTS.get(client)?, geometry.read("the pointer to the geometry")?);
        GEOMETRIES.get(handle)?.check_job(entry.client.job())?;
        if handle == entry.world {
            return Err(error!(Invalid, "the world's geometry cannot be destroyed"));
        }
        // No task has to wait for another: a geometry that is made again goes on counting.
        enter(context, |scope| {
            scope.schedule(event(context, done, cookie), Ok(Done::default()));
            Ok(())
        })?;
        GEOMETRIES.remove(handle).and_then(|_| geometry.write(0, "the geometry"))
    }

    fn PAMI_Geometry_update(
        geometry: Handle, configuration: List<Configuration>, entries: usize,
        context: Handle, done: EventFunction, cookie: Cookie,
    ) {
        let (entry, geometry) = (client_of(context)?, GEOMETRIES.get(geometry)?);
        // These are requests for tuning, of which there is none to do.
        for request in configuration.slice(entries, "the configuration")? {
            geometry.query(request.name.try_into()?)?;
        }
        enter(context, |scope| entry.client.meet(scope, &geometry, event(context, done, cookie)))
    }

    fn PAMI_Geometry_algorithms_num(geometry: Handle, code: u32, lengths: One<[usize; 2]>) {
        GEOMETRIES.get(geometry)?;
        let operation = Operation::from_code(code)?;
        lengths.write([operation.is_some().into(), 0], "the place for the lengths")
    }

    fn PAMI_Geometry_algorithms_query(
        geometry: Handle, code: u32, always: One<usize>, metadata: One<Metadata>, count: usize,
        _checked: usize, _their_metadata: usize, _their_count: usize,
    ) {
        GEOMETRIES.get(geometry)?;
        let operation = Operation::from_code(code)?;
        if count == 0 {
            return Ok(());
        }
        operation.ok_or_else(no_am_collectives)?;
        always.write(geometry << OPERATION_BITS | code as usize, "the place for the algorithms")?;
        if metadata.is_null() { Ok(()) } else { metadata.write(METADATA, "the metadata") }
    }

    fn PAMI_AMCollective_dispatch_set(context: Handle, _algorithm: usize, _id: usize, _handler: usize, _cookie: Cookie, _hints: u32) {
        client_of(context).and(Err(no_am_collectives()))
    }
}
