//! Which of UCX's transports and devices a provider name stands for on this host.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use transport_core::driver::{FabricInfo, FabricOptions};
use transport_core::{Result, error};
use ucx_sys::*;

use crate::library::set_up;

/// The names that `UCX_TLS` takes besides those of single transports.
const ALIASES: &[(&str, &[&str])] = &[
    ("shm", &["posix", "sysv", "xpmem", "knem", "cma"]),
    ("sm", &["posix", "sysv", "xpmem", "knem", "cma"]),
    ("mm", &["posix", "sysv", "xpmem"]),
    ("ib", &["rc_verbs", "rc_mlx5", "dc_mlx5", "ud_verbs", "ud_mlx5", "srd"]),
    ("rc", &["rc_verbs", "rc_mlx5"]),
    ("rc_v", &["rc_verbs"]),
    ("rc_x", &["rc_mlx5"]),
    ("dc", &["dc_mlx5"]),
    ("dc_x", &["dc_mlx5"]),
    ("ud", &["ud_verbs", "ud_mlx5"]),
    ("ud_v", &["ud_verbs"]),
    ("ud_x", &["ud_mlx5"]),
    ("ugni", &["ugni_smsg", "ugni_rdma"]),
    ("cuda", &["cuda_copy", "cuda_ipc", "gdr_copy"]),
    ("rocm", &["rocm_copy", "rocm_ipc"]),
];

/// What carries the bytes, from the slowest to the fastest that reaches other hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wire {
    SharedMemory,
    Tcp,
    Rdma,
}

impl Wire {
    pub fn name(self) -> &'static str {
        match self {
            Wire::SharedMemory => "shared memory",
            Wire::Tcp => "tcp",
            Wire::Rdma => "rdma",
        }
    }
}

/// One transport on one device.
struct Resource {
    transport: String,
    device: String,
    /// `None` if it cannot carry packets between processes.
    wire: Option<Wire>,
}

impl Resource {
    fn is_called(&self, name: &str) -> bool {
        let name = name.trim_start_matches('\\').trim_end_matches(":aux");
        let has = |members: &[&str]| members.contains(&self.transport.as_str());
        name == "all"
            || name == self.transport
            || ALIASES.iter().any(|(alias, members)| *alias == name && has(members))
    }
}

/// The transports and devices that UCX is opened with.
pub(crate) struct Selection {
    /// A value for `UCX_TLS`.
    pub provider: String,
    /// The network devices that may be used.
    pub devices: Vec<String>,
    pub wire: Wire,
}

impl Selection {
    /// The provider that is asked for, or else the best.
    pub fn choose(ucx: &Ucx, options: &FabricOptions) -> Result<Self> {
        let resources = resources(ucx)?;
        let asked = options.provider.clone().or_else(|| std::env::var("UCX_TLS").ok());
        let provider = asked.filter(|list| !list.trim().is_empty()).unwrap_or_else(|| {
            let nics = transports_on(&resources, Wire::Rdma);
            match (options.other_hosts, nics.is_empty()) {
                (false, _) => "shm".into(),
                (true, true) => "tcp".into(),
                (true, false) => list(nics.into_iter().chain(["tcp"]), ","),
            }
        });
        Self::of(&provider, &resources, options)
    }

    /// What an open back end has chosen.
    pub fn described_by(info: &FabricInfo) -> Result<Self> {
        let mut wires = [Wire::SharedMemory, Wire::Tcp, Wire::Rdma].into_iter();
        let wire = wires.find(|wire| info.backend == "ucx" && wire.name() == info.wire);
        let wire = wire.ok_or_else(|| error!(Invalid, "{} does not run on UCX", info.backend))?;
        let devices = info.device.split_terminator(',').map(String::from).collect();
        Ok(Selection { provider: info.provider.clone(), devices, wire })
    }

    /// The provider that is asked for, or else each that works.
    pub fn all(ucx: &Ucx, options: &FabricOptions) -> Result<Vec<Self>> {
        if options.provider.is_some() {
            return Ok(vec![Self::choose(ucx, options)?]);
        }
        let resources = resources(ucx)?;
        let names = providers(&resources);
        Ok(names.filter_map(|name| Self::of(name, &resources, options).ok()).collect())
    }

    fn of(provider: &str, resources: &[Resource], options: &FabricOptions) -> Result<Self> {
        let provider = provider.replace(char::is_whitespace, "").to_lowercase();
        let refuse = |why: &str| {
            let choices = list(providers(resources), ", ");
            error!(Unavailable, "{why}; UCX's providers on this host are {choices}")
        };
        let excludes = provider.starts_with('^');
        let names: Vec<_> = provider.trim_start_matches('^').split(',').collect();
        let unknown = |name: &&&str| !resources.iter().any(|each| each.is_called(name));
        if let Some(name) = names.iter().find(unknown).filter(|_| !excludes) {
            return Err(refuse(&format!("UCX has no transport `{name}` here")));
        }

        let mut chosen: Vec<_> = resources.iter().collect();
        chosen.retain(|each| names.iter().any(|name| each.is_called(name)) != excludes);
        let interfaces = chosen.iter().filter(|each| each.wire == Some(Wire::Tcp));
        let interfaces: BTreeSet<_> = interfaces.map(|each| each.device.as_str()).collect();
        let nics = std::env::var("UCX_NET_DEVICES").ok().filter(|nics| nics != "all");
        chosen.retain(|each| match (each.wire, &nics) {
            (Some(Wire::Tcp), _) => each.device == options.interface,
            (Some(Wire::Rdma), Some(nics)) => nics.split(',').any(|nic| nic == each.device),
            _ => true,
        });

        let wire = chosen.iter().filter_map(|each| each.wire).max();
        if wire < Some(Wire::Tcp) && !interfaces.is_empty() {
            return Err(error!(
                Unavailable,
                "UCX's tcp transport has no interface `{}`; it has {}",
                options.interface,
                list(interfaces, ", ")
            ));
        }
        let wire = wire.ok_or_else(|| refuse(&format!("`{provider}` carries no messages")))?;
        if options.other_hosts && wire == Wire::SharedMemory {
            return Err(refuse(&format!("`{provider}` does not reach other hosts")));
        }
        chosen.retain(|each| each.wire >= Some(Wire::Tcp));
        let devices: BTreeSet<_> = chosen.iter().map(|each| each.device.clone()).collect();
        Ok(Selection { provider, devices: devices.into_iter().collect(), wire })
    }
}

fn list<'a>(names: impl IntoIterator<Item = &'a str>, separator: &str) -> String {
    names.into_iter().collect::<Vec<_>>().join(separator)
}

fn transports_on(resources: &[Resource], wire: Wire) -> BTreeSet<&str> {
    let on_wire = resources.iter().filter(|each| each.wire == Some(wire));
    on_wire.map(|each| each.transport.as_str()).collect()
}

fn providers(resources: &[Resource]) -> impl Iterator<Item = &str> {
    let networks = [Wire::Rdma, Wire::Tcp].map(|wire| transports_on(resources, wire));
    ["shm"].into_iter().chain(networks.into_iter().flatten())
}

/// Asks each memory domain for its transports. This opens no socket.
fn resources(ucx: &Ucx) -> Result<Vec<Resource>> {
    let (mut components, mut count) = (ptr::null_mut(), 0);
    let mut found = Vec::new();
    // SAFETY: each list is read within the length that UCX gave, and released after that.
    unsafe {
        set_up(ucx, "list its parts", || ucx.uct_query_components(&mut components, &mut count))?;
        for &component in slice::from_raw_parts(components, count as usize) {
            let field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT.into();
            let mut query = uct_component_attr { field_mask, ..Default::default() };
            ucx.uct_component_query(component, &mut query);
            let mut domains = vec![Default::default(); query.md_resource_count as usize];
            query.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES.into();
            query.md_resources = domains.as_mut_ptr();
            if ucx.uct_component_query(component, &mut query) == UCS_OK {
                for domain in &domains {
                    found.extend(domain_resources(ucx, component, domain).unwrap_or_default());
                }
            }
        }
        ucx.uct_release_component_list(components);
    }
    Ok(found)
}

/// # Safety
/// `domain` must be one that `component` listed.
unsafe fn domain_resources(
    ucx: &Ucx,
    component: uct_component_h,
    domain: &uct_md_resource_desc,
) -> Option<Vec<Resource>> {
    let (mut config, mut opened) = (ptr::null_mut(), ptr::null_mut());
    let (mut first, mut count) = (ptr::null_mut(), 0);
    let succeeded = |status| (status == UCS_OK).then_some(());
    // SAFETY: each object is used only once it has been made, and released after its last use.
    // Names end with a NUL.
    unsafe {
        succeeded(ucx.uct_md_config_read(component, ptr::null(), ptr::null(), &mut config))?;
        let status = ucx.uct_md_open(component, domain.md_name.as_ptr(), config, &mut opened);
        ucx.uct_config_release(config.cast());
        succeeded(status)?;
        let status = ucx.uct_md_query_tl_resources(opened, &mut first, &mut count);
        ucx.uct_md_close(opened);
        succeeded(status)?;
        let text = |name: &[c_char]| CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned();
        let found = (0..count as usize).map(|index| {
            let each = &*first.add(index);
            let transport = text(&each.tl_name);
            let wire = match (each.dev_type, transport.as_str()) {
                (_, "tcp") => Some(Wire::Tcp),
                (_, "posix" | "sysv" | "xpmem") => Some(Wire::SharedMemory),
                (UCT_DEVICE_TYPE_NET, _) => Some(Wire::Rdma),
                _ => None,
            };
            Resource { transport, device: text(&each.dev_name), wire }
        });
        let found = found.collect();
        ucx.uct_release_tl_resource_list(first);
        Some(found)
    }
}
