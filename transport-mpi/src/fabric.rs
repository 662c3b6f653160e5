//! What the contexts of one job share: communicators, tags, limits and windows.

use std::ffi::c_int;
use std::sync::Arc;

use mpi::ffi::{self, MPI_Comm, MPI_Win};
use transport_core::driver::{Driver, Fabric, FabricInfo, FabricOptions, Limits, Segment};
use transport_core::{AtomicOp, AtomicType, Result, error};

use crate::call;
use crate::communicator::{MpiCommunicator, duplicate};
use crate::driver::MpiDriver;
use crate::gate::Threads;
use crate::library::{self, Family};
use crate::memory::Windows;
use crate::runtime::{Handle, KEPT};

const MESSAGES: &str = "messages";
const RMA: &str = "rma";

/// The longest packet of a job on several hosts: what Open MPI sends over TCP without a handshake.
const NETWORK_PACKET: usize = (64 << 10) - 128;

/// On one host, a longer payload's copies cost more than MPI's handshake and our offer.
const LOCAL_PUSHED: usize = 10 << 10;

/// The bulk labels between two contexts, each of which takes a tag.
const SLOTS: c_int = 64;

/// Opens the back end on all the ranks that the launcher started, each of which must call it, or
/// for a job of one on this rank alone.
pub fn open(options: &FabricOptions) -> Result<Box<dyn Fabric>> {
    let ranks = match options.placement.size() {
        1 => MpiCommunicator::duplicate(&mpi::topology::SimpleCommunicator::self_comm()),
        _ => MpiCommunicator::world(None),
    };
    ranks?.open(options)
}

/// Describes each provider, without starting MPI.
pub fn discover() -> Result<Vec<FabricInfo>> {
    Ok([false, true].map(|rma| describe(rma, true)).into())
}

fn describe(rma: bool, one_host: bool) -> FabricInfo {
    let max_packet = if one_host { Family::linked().local_eager_limit() } else { NETWORK_PACKET };
    let max_pushed = if one_host { LOCAL_PUSHED } else { max_packet };
    FabricInfo {
        backend: "mpi".into(),
        provider: if rma { RMA } else { MESSAGES }.into(),
        library: library::name(),
        wire: if one_host { "shared memory" } else { "MPI's network" }.into(),
        device: String::new(),
        other_hosts: true,
        passive_target: false,
        limits: Limits {
            rma,
            // MPICH writes where a put says, whenever that arrives.
            lingering_rma: rma,
            mapped_keys: rma && one_host,
            bulk: true,
            early_bulk: 32,
            max_pushed,
            ..Limits::packets(max_packet)
        },
    }
}

/// One job's hold on MPI.
#[derive(Clone)]
pub(crate) struct MpiFabric {
    pub info: FabricInfo,
    pub threads: Threads,
    pub job_id: u128,
    pub rank: c_int,
    pub size: c_int,
    /// Carries packets, tagged with the receiving context. Contexts open without the other ranks,
    /// so they cannot have a communicator each.
    pub packets: Handle<MPI_Comm>,
    /// Carries bulk transfers, which so never pass the packets' wildcard receives.
    pub bulk: Handle<MPI_Comm>,
    pub windows: Option<Arc<Windows>>,
    max_tag: c_int,
}

impl MpiFabric {
    /// # Safety
    /// The communicator must be live, and the caller must hold a pass.
    pub unsafe fn open(ranks: MPI_Comm, threads: Threads, options: &FabricOptions) -> Result<Self> {
        let rma = match options.provider.as_deref() {
            None | Some(MESSAGES) => false,
            Some(RMA) => true,
            Some(other) => {
                return Err(error!(
                    Unavailable,
                    "the mpi back end has no provider `{other}`: choose {MESSAGES} or {RMA}"
                ));
            }
        };
        if options.guests {
            return Err(error!(
                Unsupported,
                "the mpi back end cannot listen or connect: use shm, ofi, ucx or auto"
            ));
        }
        if options.scalable.is_some() {
            return Err(error!(Unsupported, "MPI has no scalable endpoints: use the ofi back end"));
        }
        // SAFETY: as the caller promises.
        let (packets, bulk) = unsafe { (duplicate(ranks)?, duplicate(ranks)?) };
        KEPT.lock().communicators.extend([packets, bulk]);
        let placement = &options.placement;
        // SAFETY: as above.
        let windows = match rma.then(|| unsafe { Windows::create(ranks, placement) }).transpose() {
            // Open MPI has none for a rank alone, which loses nothing by that.
            Err(_) if placement.size() == 1 => None,
            windows => windows?,
        };
        Ok(MpiFabric {
            info: describe(windows.is_some(), placement.is_one_host()),
            threads,
            job_id: placement.job_id,
            rank: placement.rank as c_int,
            size: placement.size() as c_int,
            packets,
            bulk,
            windows: windows.map(Arc::new),
            // SAFETY: as above.
            max_tag: unsafe { max_tag()? },
        })
    }

    /// The windows by number: none, unless the provider is `rma`.
    #[inline]
    pub fn windows(&self) -> &[Handle<MPI_Win>] {
        self.windows.as_ref().map_or(&[], |windows| &windows.handles)
    }

    /// The first of the bulk tags from one context to another. Contexts numbered too high for
    /// MPI's tags have none, and the core moves their large payloads in packets.
    pub fn first_bulk_tag(&self, from: u16, to: u16) -> Option<c_int> {
        let contexts = (self.max_tag / SLOTS).isqrt();
        let (from, to) = (c_int::from(from), c_int::from(to));
        (from.max(to) < contexts).then(|| (from * contexts + to) * SLOTS)
    }
}

unsafe fn max_tag() -> Result<c_int> {
    let (mut bound, mut found) = (std::ptr::null::<c_int>(), 0);
    // SAFETY: MPI answers with the address of an integer that it keeps.
    unsafe {
        let (world, key) = (ffi::RSMPI_COMM_WORLD, ffi::MPI_TAG_UB as c_int);
        call!(MPI_Comm_get_attr(world, key, (&raw mut bound).cast(), &mut found))?;
        Ok(if found == 0 { i16::MAX.into() } else { *bound })
    }
}

// SAFETY: its drivers and its segments share one runtime.
unsafe impl Fabric for MpiFabric {
    fn info(&self) -> FabricInfo {
        self.info.clone()
    }

    fn open(&self, context: u16) -> Result<Box<dyn Driver>> {
        if c_int::from(context) > self.max_tag {
            return Err(error!(Unavailable, "MPI has no tag left for context {context}"));
        }
        Ok(Box::new(MpiDriver::open(self.clone(), context)?))
    }

    fn allocate(&self, len: usize) -> Result<Option<Box<dyn Segment>>> {
        Ok(self.windows.as_ref().and_then(|windows| windows.pool.as_ref()?.allocate(len)))
    }

    /// MPI makes accumulates atomic only among those of one operation, so a window offers one.
    fn max_atomic_count(&self, _: AtomicType, op: AtomicOp) -> usize {
        if self.windows.is_some() && op == AtomicOp::Add { 1024 } else { 0 }
    }
}
