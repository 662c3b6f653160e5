//! Configuration queries.

use transport::{Error, MAX_IMMEDIATE, RegionHandle, Result, error};

use crate::types::MAX_ATOM;
use crate::{Client, Geometry, MAX_CONTEXTS, MAX_DISPATCH, Scope, Type};

macro_rules! attributes {
    ($($(#[$doc:meta])* $name:ident = $code:literal,)*) => {
        /// What can be asked. Each name begins with the kind of object that answers it, and the
        /// discriminants are those of `pami_attribute_name_t`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Attribute {
            $($(#[$doc])* $name = $code,)*
        }

        impl TryFrom<u32> for Attribute {
            type Error = Error;

            fn try_from(code: u32) -> Result<Self> {
                match code {
                    $($code => Ok(Attribute::$name),)*
                    _ => Err(error!(Invalid, "{code} is not the name of an attribute")),
                }
            }
        }
    };
}

attributes! {
    /// The processor's clock, or that of the time base where the kernel does not say.
    ClientClockMhz = 100,
    /// 1, since every task has the same limit on contexts.
    ClientConstContexts = 101,
    /// The hardware threads that this process may use.
    ClientHwthreadsAvailable = 102,
    /// The bytes of a region's handle that a peer needs.
    ClientMemregionSize = 103,
    /// The host's memory in MiB.
    ClientMemSize = 104,
    /// The number of tasks.
    ClientNumTasks = 105,
    /// The number of tasks on this host.
    ClientNumLocalTasks = 106,
    /// Those tasks, as a list.
    ClientLocalTasks = 107,
    /// The limit on contexts.
    ClientNumContexts = 108,
    /// The host's name, as text.
    ClientProcessorName = 109,
    /// This task's number.
    ClientTaskId = 110,
    /// The ticks of the time base in a microsecond.
    ClientWtimebaseMhz = 111,
    /// One tick in seconds, as a real number.
    ClientWtick = 112,
    /// 1, since every operation takes types with holes.
    ClientNoncontig = 113,
    /// 0, since there is no mode that saves memory.
    ClientMemoryOptimize = 114,
    /// The highest dispatch id.
    ContextDispatchIdMax = 200,
    /// The most bytes of header and data in an immediate delivery.
    DispatchRecvImmediateMax = 300,
    /// The same for an immediate send.
    DispatchSendImmediateMax = 301,
    /// The longest atom of a type.
    DispatchAtomSizeMax = 302,
    /// 0, since no geometry has hardware of its own.
    GeometryOptimize = 400,
    /// As for the client.
    GeometryNoncontig = 401,
    /// As for the client.
    GeometryMemoryOptimize = 402,
    /// The packed bytes in one repetition.
    TypeDataSize = 500,
    /// The distance between repetitions. A negative one wraps.
    TypeDataExtent = 501,
    /// The bytes that a data function never splits.
    TypeAtomSize = 502,
}

/// The answer to a query: an integer, unless the [`Attribute`] says otherwise.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each is what it holds")]
pub enum Value {
    Integer(usize),
    Real(f64),
    Text(String),
    List(Vec<usize>),
}

/// The time base counts nanoseconds.
const TIME_BASE_MHZ: usize = 1000;

fn inapplicable(attribute: Attribute, kind: &str) -> Error {
    error!(Invalid, "{attribute:?} is not an attribute of a {kind}")
}

fn clock_mhz() -> Option<usize> {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let (_, mhz) = cpus.lines().find(|line| line.starts_with("cpu MHz"))?.split_once(':')?;
    mhz.trim().parse::<f64>().ok().map(|mhz| mhz.round() as usize)
}

impl Client {
    /// Answers an attribute of clients.
    pub fn query(&self, attribute: Attribute) -> Result<Value> {
        use Attribute::*;
        let hosts = &self.job.placement().hosts;
        let local = (0..hosts.len()).filter(|&task| hosts[task] == hosts[self.task() as usize]);
        Ok(Value::Integer(match attribute {
            ClientClockMhz => clock_mhz().unwrap_or(TIME_BASE_MHZ),
            ClientConstContexts | ClientNoncontig => 1,
            ClientHwthreadsAvailable => std::thread::available_parallelism().map_or(1, Into::into),
            ClientMemregionSize => RegionHandle::BYTES,
            ClientMemSize => {
                let host = rustix::system::sysinfo();
                (host.totalram as usize).saturating_mul(host.mem_unit as usize) >> 20
            }
            ClientNumTasks => hosts.len(),
            ClientNumLocalTasks => local.count(),
            ClientLocalTasks => return Ok(Value::List(local.collect())),
            ClientNumContexts => MAX_CONTEXTS,
            ClientProcessorName => {
                return Ok(Value::Text(
                    rustix::system::uname().nodename().to_string_lossy().into(),
                ));
            }
            ClientTaskId => self.task() as usize,
            ClientWtimebaseMhz => TIME_BASE_MHZ,
            ClientWtick => return Ok(Value::Real(1e-6 / TIME_BASE_MHZ as f64)),
            ClientMemoryOptimize => 0,
            _ => return Err(inapplicable(attribute, "client")),
        }))
    }
}

impl Scope<'_> {
    /// Answers an attribute of contexts.
    pub fn query(&self, attribute: Attribute) -> Result<Value> {
        match attribute {
            Attribute::ContextDispatchIdMax => Ok(Value::Integer(MAX_DISPATCH)),
            _ => Err(inapplicable(attribute, "context")),
        }
    }

    /// Answers an attribute of dispatch ids, which is the same before the id is set.
    pub fn query_dispatch(&self, id: usize, attribute: Attribute) -> Result<Value> {
        crate::dispatch::check_id(id)?;
        Ok(Value::Integer(match attribute {
            Attribute::DispatchRecvImmediateMax | Attribute::DispatchSendImmediateMax => {
                MAX_IMMEDIATE
            }
            Attribute::DispatchAtomSizeMax => MAX_ATOM,
            _ => return Err(inapplicable(attribute, "dispatch id")),
        }))
    }
}

impl Geometry {
    /// Answers an attribute of geometries.
    pub fn query(&self, attribute: Attribute) -> Result<Value> {
        Ok(Value::Integer(match attribute {
            Attribute::GeometryOptimize | Attribute::GeometryMemoryOptimize => 0,
            Attribute::GeometryNoncontig => 1,
            _ => return Err(inapplicable(attribute, "geometry")),
        }))
    }
}

impl Type {
    /// Answers an attribute of types.
    pub fn query(&self, attribute: Attribute) -> Result<Value> {
        Ok(Value::Integer(match attribute {
            Attribute::TypeDataSize => self.size(),
            Attribute::TypeDataExtent => self.extent().cast_unsigned(),
            Attribute::TypeAtomSize => self.atom(),
            _ => return Err(inapplicable(attribute, "type")),
        }))
    }
}
