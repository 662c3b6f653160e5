//! The back end of one process: the chosen provider, from which contexts are opened.

use std::ptr;
use std::sync::Arc;

use libfabric_sys as sys;
use parking_lot::Mutex;
use transport_core::driver::{Driver, Fabric, FabricInfo, FabricOptions};
use transport_core::{AtomicOp, AtomicType, Result, error};

use crate::closing::Parked;
use crate::domain::Domain;
use crate::driver::OfiDriver;
use crate::janitor::Janitor;
use crate::library::{Library, Object, SetUp};
use crate::offer::Offer;
use crate::port::Port;
use crate::providers::{self, Choice, Reach};

/// Opens libfabric with the provider that `options` name, or else the best that reaches all ranks.
///
/// # Errors
/// If the library, the provider or the interface is missing; the message names the choices.
pub fn open(options: &FabricOptions) -> Result<Box<dyn Fabric>> {
    Ok(Box::new(OfiFabric::open(options)?))
}

/// Lists the providers that [`open`] could use with `options`, best first.
///
/// # Errors
/// If the library is missing.
pub fn discover(options: &FabricOptions) -> Result<Vec<FabricInfo>> {
    let version = Library::get()?.version;
    let _set_up = SetUp::begin(|| providers::settings(options, version));
    let mut found = Vec::<FabricInfo>::new();
    for offer in Offer::all(options, &Choice::default())? {
        if offer.is_usable(options) && found.iter().all(|info| info.provider != offer.provider) {
            found.push(offer.describe());
        }
    }
    Ok(found)
}

/// What all domains of a process share.
pub struct Provider {
    pub fabric: Object<sys::fid_fabric>,
    pub offer: Offer,
    pub janitor: Option<Janitor>,
}

impl Provider {
    pub fn open(options: &FabricOptions) -> Result<Self> {
        if options.scalable == Some(0) {
            return Err(error!(Invalid, "a scalable endpoint needs at least one context"));
        }
        let choice = Choice::parse(options.provider.as_deref())?;
        let library = Library::get()?;
        let set_up = SetUp::begin(|| providers::settings(options, library.version));
        let offer = Offer::choose(options, &choice)?;
        tracing::info!(provider = offer.provider, device = offer.device, "opening libfabric");
        // SAFETY: the attributes come from `fi_getinfo`, and a fabric has no parent.
        let fabric = unsafe {
            Object::open("fi_fabric", |out| {
                (library.fabric)((*offer.raw()).fabric_attr, out, ptr::null_mut())
            })?
        };
        drop(set_up);
        let janitor = (offer.quirks.reach == Reach::Host)
            .then(|| Janitor::start(options.placement.job_id))
            .transpose()?;
        Ok(Provider { fabric, offer, janitor })
    }
}

/// For each type and operation, the most elements in one atomic.
type AtomicCounts = [[usize; AtomicOp::ALL.len()]; AtomicType::ALL.len()];

struct OfiFabric {
    provider: Arc<Provider>,
    /// The first context's port, opened early to learn of atomics and of any refusal.
    first: Mutex<Option<Port>>,
    /// The scalable endpoint that contexts join, and how many have.
    shared: Mutex<Option<(Arc<Domain>, u16)>>,
    atomic_counts: AtomicCounts,
    parked: Arc<Parked>,
}

impl OfiFabric {
    fn open(options: &FabricOptions) -> Result<Self> {
        let mut fabric = OfiFabric {
            provider: Arc::new(Provider::open(options)?),
            first: Mutex::default(),
            shared: Mutex::default(),
            atomic_counts: AtomicCounts::default(),
            parked: Arc::default(),
        };
        let first = fabric.open_port(0)?;
        fabric.atomic_counts =
            AtomicType::ALL.map(|element| AtomicOp::ALL.map(|op| first.atomic_count(element, op)));
        fabric.first = Mutex::new(Some(first));
        Ok(fabric)
    }

    fn open_port(&self, context: u16) -> Result<Port> {
        let _set_up = SetUp::begin(Vec::new);
        let offer = &self.provider.offer;
        let open = || {
            let Some(capacity) = offer.scalable else {
                return Port::open(Domain::open(&self.provider)?, context, 0);
            };
            let mut shared = self.shared.lock();
            let (domain, joined) = match &mut *shared {
                Some(current) if current.1 < capacity => current,
                full => full.insert((Domain::open(&self.provider)?, 0)),
            };
            *joined += 1;
            Port::open(domain.clone(), context, *joined - 1)
        };
        open().map_err(|e| e.during(format_args!("opening {} on {}", offer.provider, offer.device)))
    }
}

// SAFETY: its drivers map nothing, and register only what the core names.
unsafe impl Fabric for OfiFabric {
    fn info(&self) -> FabricInfo {
        self.provider.offer.describe()
    }

    fn open(&self, context: u16) -> Result<Box<dyn Driver>> {
        let first = self.first.lock().take_if(|_| context == 0);
        let port = first.map_or_else(|| self.open_port(context), Ok)?;
        Ok(Box::new(OfiDriver::new(port, self.parked.clone())?))
    }

    fn max_atomic_count(&self, element: AtomicType, op: AtomicOp) -> usize {
        self.atomic_counts[element as usize][op as usize]
    }
}
