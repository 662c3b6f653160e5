//! Memory regions, puts, gets and rmw.

use std::mem::MaybeUninit;

use transport::{AtomicType, Buffer, RegionHandle, Result, error};

use super::arguments::{Memory, One, null};
use super::client::client_of;
use super::slot::{enter, event};
use super::types::{complete_type, predefined};
use super::{Cookie, EventFunction, Handle, functions};
use crate::{DataFunction, Element, Event, Events, Rmw, Stream, Target, Update, unpack_endpoint};

/// The part of a `pami_memregion_t` that is used.
type HandleBytes = [u8; RegionHandle::BYTES];
const MEMREGION_BYTES: usize = size_of::<[usize; 8]>();

/// `pami_rma_t`.
#[repr(C)]
struct Rma {
    dest: u32,
    _hints: MaybeUninit<u32>,
    len: usize,
    cookie: Cookie,
    done: EventFunction,
}

/// `pami_rma_addr_t`.
#[repr(C)]
struct Addresses {
    local: Memory,
    remote: usize,
}

/// `pami_rma_mr_t`.
#[repr(C)]
struct InRegion {
    region: One<HandleBytes>,
    offset: usize,
}

/// `pami_rdma_t`.
#[repr(C)]
struct Regions {
    local: InRegion,
    remote: InRegion,
}

/// `pami_rma_typed_t`.
#[repr(C)]
struct Types {
    local: Handle,
    remote: Handle,
}

/// The parameters of any put or get. `()` stands for a member that one does not have.
#[repr(C)]
struct Access<E, T, P> {
    rma: Rma,
    ends: E,
    types: T,
    remote_done: P,
}

trait Ends {
    /// The local memory with the index of its origin, and the remote place.
    fn resolve(
        &self,
        context: Handle,
        dest: u32,
        local: &Stream<'_>,
    ) -> Result<(Buffer, usize, Target)>;
}

impl Ends for Addresses {
    fn resolve(&self, _: Handle, dest: u32, local: &Stream<'_>) -> Result<(Buffer, usize, Target)> {
        let (buffer, origin) = self.local.around(local.reach()?, "the local address")?;
        Ok((buffer, origin, address(dest, self.remote)?))
    }
}

fn address(dest: u32, address: usize) -> Result<Target> {
    match address {
        0 => Err(null("the remote address")),
        _ => Ok(Target::Address(unpack_endpoint(dest)?, address)),
    }
}

fn region_handle(region: One<HandleBytes>, what: &str) -> Result<RegionHandle> {
    RegionHandle::from_bytes(&region.read(what)?).map_err(|error| error.during(what))
}

fn not_ours() -> transport::Error {
    error!(Invalid, "the memory region has been destroyed, or belongs to another task or client")
}

impl Ends for Regions {
    fn resolve(
        &self,
        context: Handle,
        dest: u32,
        _: &Stream<'_>,
    ) -> Result<(Buffer, usize, Target)> {
        let (entry, local) =
            (client_of(context)?, region_handle(self.local.region, "the local region")?);
        let regions = entry.regions.read();
        let memory = regions.get(&local).ok_or_else(not_ours)?;
        // SAFETY: the program keeps a region's memory until the operations on it are over.
        let buffer = unsafe { Buffer::from_raw(memory.as_ptr(), memory.len()) };
        let remote = region_handle(self.remote.region, "the remote region")?;
        Ok((
            buffer,
            self.local.offset,
            remote.at(unpack_endpoint(dest)?, self.remote.offset).into(),
        ))
    }
}

impl From<()> for Types {
    fn from((): ()) -> Self {
        Types { local: predefined(Element::Byte), remote: predefined(Element::Byte) }
    }
}

fn put(
    context: Handle,
    parameters: One<Access<impl Ends, impl Into<Types>, EventFunction>>,
) -> Result<()> {
    let Access { rma, ends, types, remote_done } =
        parameters.read("the pointer to the parameters")?;
    let types = types.into();
    let (local_type, remote_type) = (complete_type(types.local)?, complete_type(types.remote)?);
    let stream = Stream::new(&local_type, rma.len);
    let (buffer, origin, to) = ends.resolve(context, rma.dest, &stream)?;
    let [local, remote] = [rma.done, remote_done].map(|it| event(context, it, rma.cookie));
    let (source, events) = (stream.source(buffer, origin), Events { local, remote });
    enter(context, |scope| Ok(scope.put(to, Some(&remote_type), source, events)?))
}

fn get(context: Handle, parameters: One<Access<impl Ends, impl Into<Types>, ()>>) -> Result<()> {
    let Access { rma, ends, types, .. } = parameters.read("the pointer to the parameters")?;
    let types = types.into();
    let (local_type, remote_type) = (complete_type(types.local)?, complete_type(types.remote)?);
    let stream = Stream::new(&local_type, rma.len);
    let (buffer, origin, from) = ends.resolve(context, rma.dest, &stream)?;
    let (sink, done) =
        (stream.sink(buffer, origin, &DataFunction::Copy)?, event(context, rma.done, rma.cookie));
    enter(context, |scope| Ok(scope.get(from, Some(&remote_type), sink, done)?))
}

/// `pami_rmw_t`.
#[repr(C)]
struct Modification {
    dest: u32,
    _hints: MaybeUninit<u32>,
    cookie: Cookie,
    done: EventFunction,
    local: One<u64>,
    remote: usize,
    value: One<u64>,
    test: One<u64>,
    operation: u32,
    ty: Handle,
}

const FETCH: u32 = 1;
const COMPARE: u32 = 2;

impl Modification {
    fn rmw(&self) -> Result<Rmw> {
        use Element::*;
        let element = match Element::ALL.get(self.ty.wrapping_sub(1)) {
            Some(SignedInt | UnsignedInt) => AtomicType::U32,
            Some(SignedLong | UnsignedLong | SignedLongLong | UnsignedLongLong) => AtomicType::U64,
            _ => {
                return Err(error!(
                    Invalid,
                    "the type is a signed or unsigned INT, LONG or LONG_LONG"
                ));
            }
        };
        let operand = |pointer: One<u64>, what| match element {
            AtomicType::U32 => pointer.cast::<u32>().read(what).map(u64::from),
            _ => pointer.read(what),
        };
        let update = match (self.operation, self.operation >> 2) {
            (FETCH, _) => None,
            (_, kind @ 1..=5) => {
                let updates = [Update::Set, Update::Add, Update::Or, Update::And, Update::Xor];
                Some((updates[kind as usize - 1], operand(self.value, "the pointer to the value")?))
            }
            (code, _) => return Err(error!(Invalid, "{code} is not an atomic operation")),
        };
        let test =
            (self.operation & COMPARE != 0).then(|| operand(self.test, "the pointer to the test"));
        Ok(Rmw { element, update, test: test.transpose()? })
    }
}

/// Stores the old value, then runs `done`.
fn storing(place: One<u64>, element: AtomicType, done: Event) -> Event {
    Event::new(move |scope, outcome| {
        let stored = outcome.and_then(|done| {
            match element {
                AtomicType::U32 => place.cast().write(done.value as u32, "the result")?,
                _ => place.write(done.value, "the result")?,
            }
            Ok(done)
        });
        done.fire(scope, stored);
    })
}

functions! {
    fn PAMI_Memregion_create(context: Handle, memory: Memory, len: usize, granted: One<usize>, handle: One<[u8; MEMREGION_BYTES]>) {
        let (entry, handle) = (client_of(context)?, handle.require("the place for the region")?);
        let buffer = memory.bytes(len.min((isize::MAX as usize).saturating_sub(memory.address())), "the address")?;
        granted.write(buffer.len(), "the place for the length")?;
        let (region, mut bytes) = (entry.client.create_memregion(buffer)?, [0; MEMREGION_BYTES]);
        bytes[..RegionHandle::BYTES].copy_from_slice(&region.handle().to_bytes());
        entry.regions.write().insert(region.handle(), region);
        handle.write(bytes, "the region")
    }

    fn PAMI_Memregion_destroy(context: Handle, region: One<HandleBytes>) {
        let (entry, handle) = (client_of(context)?, region_handle(region, "the region")?);
        let region = entry.regions.write().remove(&handle);
        region.map(drop).ok_or_else(not_ours)
    }

    fn PAMI_Put(context: Handle, parameters: One<Access<Addresses, (), EventFunction>>) {
        put(context, parameters)
    }

    fn PAMI_Put_typed(context: Handle, parameters: One<Access<Addresses, Types, EventFunction>>) {
        put(context, parameters)
    }

    fn PAMI_Rput(context: Handle, parameters: One<Access<Regions, (), EventFunction>>) {
        put(context, parameters)
    }

    fn PAMI_Rput_typed(context: Handle, parameters: One<Access<Regions, Types, EventFunction>>) {
        put(context, parameters)
    }

    fn PAMI_Get(context: Handle, parameters: One<Access<Addresses, (), ()>>) {
        get(context, parameters)
    }

    fn PAMI_Get_typed(context: Handle, parameters: One<Access<Addresses, Types, ()>>) {
        get(context, parameters)
    }

    fn PAMI_Rget(context: Handle, parameters: One<Access<Regions, (), ()>>) {
        get(context, parameters)
    }

    fn PAMI_Rget_typed(context: Handle, parameters: One<Access<Regions, Types, ()>>) {
        get(context, parameters)
    }

    fn PAMI_Rmw(context: Handle, parameters: One<Modification>) {
        let it = parameters.read("the pointer to the parameters")?;
        let (rmw, at) = (it.rmw()?, address(it.dest, it.remote)?);
        let mut done = event(context, it.done, it.cookie);
        if it.operation & FETCH != 0 {
            done = storing(it.local.require("the place for the old value")?, rmw.element, done);
        }
        enter(context, |scope| scope.rmw(at, rmw, done))
    }
}
