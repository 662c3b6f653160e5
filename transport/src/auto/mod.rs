//! The default back end: shared memory to peers on this host, and the best network to the rest.

mod driver;
mod pacer;

use transport_core::driver::{Driver, Fabric, FabricInfo, FabricOptions, Limits, Segment};
use transport_core::{Result, error};

use self::driver::{AutoDriver, Side};

type Network = (&'static str, fn(&FabricOptions) -> Result<Box<dyn Fabric>>);

/// The back ends that reach other hosts, in the order preferred among equal wires.
const NETWORKS: [Network; 2] = [("ofi", transport_ofi::open), ("ucx", transport_ucx::open)];

/// Offers no fabric atomics: those of a NIC do not mix with a neighbour's CPU.
struct AutoFabric {
    local: Box<dyn Fabric>,
    /// Absent when every peer is on this host, so that no network library is loaded.
    network: Option<Box<dyn Fabric>>,
}

/// Opens the back end. A provider names the network, as in `ucx` or `ofi:tcp`.
pub(crate) fn open(options: &FabricOptions) -> Result<Box<dyn Fabric>> {
    let (candidates, provider) = candidates(options.provider.as_deref())?;
    let with = |provider| FabricOptions { provider, ..options.clone() };
    let network = options.other_hosts.then(|| best_network(candidates, &with(provider)));
    let local = FabricOptions { other_hosts: false, scalable: None, ..with(None) };
    Ok(Box::new(AutoFabric { network: network.transpose()?, local: transport_shm::open(&local)? }))
}

/// Describes what [`open`] gives.
pub(crate) fn discover(options: &FabricOptions) -> Result<Vec<FabricInfo>> {
    Ok(vec![open(options)?.info()])
}

/// The networks that a provider's name allows, and the provider to ask them for.
fn candidates(provider: Option<&str>) -> Result<(&'static [Network], Option<String>)> {
    let Some(text) = provider else { return Ok((&NETWORKS, None)) };
    let mut parts = text.splitn(2, ':');
    let name = parts.next();
    match NETWORKS.iter().find(|network| Some(network.0) == name) {
        Some(network) => Ok((std::slice::from_ref(network), parts.next().map(String::from))),
        None => Err(error!(
            Unavailable,
            "the auto back end has no provider `{text}`: choose ofi or ucx, optionally with one of \
             its own providers, as in ofi:tcp"
        )),
    }
}

/// The first that drives a NIC itself, or else the first that opens.
fn best_network(candidates: &[Network], options: &FabricOptions) -> Result<Box<dyn Fabric>> {
    let (mut over_sockets, mut refusals) = (None, Vec::new());
    for (name, open) in candidates {
        match open(options).map(|fabric| (fabric.info(), fabric)) {
            Ok((info, _)) if !info.other_hosts => {
                refusals.push(format!("{name}: {} stays on one host", info.provider));
            }
            Ok((info, fabric)) if matches!(&*info.wire, "tcp" | "udp") => {
                over_sockets.get_or_insert(fabric);
            }
            Ok((_, fabric)) => return Ok(fabric),
            Err(refusal) => refusals.push(format!("{name}: {refusal}")),
        }
    }
    over_sockets.ok_or_else(|| {
        error!(Unavailable, "found no network to other hosts ({})", refusals.join("; "))
    })
}

// SAFETY: peers map only the local side, from which the segments come.
unsafe impl Fabric for AutoFabric {
    fn info(&self) -> FabricInfo {
        let local = FabricInfo { backend: "auto".into(), ..self.local.info() };
        let Some(network) = self.network.as_ref().map(|network| network.info()) else {
            return local;
        };
        let max_packet = local.limits.max_packet.max(network.limits.max_packet);
        FabricInfo {
            backend: local.backend,
            provider: format!("shm + {}:{}", network.backend, network.provider),
            wire: format!("{} + {}", local.wire, network.wire),
            passive_target: local.passive_target && network.passive_target,
            limits: Limits { max_packet, ..local.limits },
            ..network
        }
    }

    fn open(&self, context: u16) -> Result<Box<dyn Driver>> {
        let Some(network) = &self.network else { return self.local.open(context) };
        let side = |fabric: &dyn Fabric| {
            fabric.open(context).map(|driver| Side { driver, rma: fabric.info().limits.rma })
        };
        Ok(Box::new(AutoDriver::new(side(&*self.local)?, side(&**network)?)))
    }

    fn allocate(&self, len: usize) -> Result<Option<Box<dyn Segment>>> {
        self.local.allocate(len)
    }
}
