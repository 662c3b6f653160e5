//! Asks libfabric what it has, and picks from the answers.

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use libfabric_sys as sys;
use transport_core::driver::{FabricInfo, FabricOptions, Limits, MIN_PACKET};
use transport_core::{Error, Result, error};
use transport_launch::may_outlive_peers;

use crate::library::{Library, check, text};
use crate::providers::{self, Choice, Quirks, Reach, Style};
use crate::strict;

/// The shm provider holds 256 endpoints in all, so larger jobs would run out with few contexts.
const MOST_RANKS_ON_SHM: u32 = 64;

/// A list of `fi_info`s that libfabric allocated, so that they have this version's size.
struct InfoList(NonNull<sys::fi_info>, &'static Library);

// SAFETY: it is plain data that is not written once it is shared.
unsafe impl Send for InfoList {}
// SAFETY: as above.
unsafe impl Sync for InfoList {}

impl InfoList {
    /// Copies one entry, or makes a blank one from null.
    unsafe fn copy(library: &'static Library, info: *const sys::fi_info) -> Result<Self> {
        // SAFETY: the caller passes null or a whole entry.
        let copy = NonNull::new(unsafe { (library.dupinfo)(info) });
        Ok(InfoList(copy.ok_or_else(|| error!(Unavailable, "out of memory"))?, library))
    }
}

impl Drop for InfoList {
    fn drop(&mut self) {
        // SAFETY: the list is ours.
        unsafe { (self.1.freeinfo)(self.0.as_ptr()) }
    }
}

/// One provider on one device, with what it demands of us.
pub struct Offer {
    info: InfoList,
    pub provider: String,
    pub device: String,
    pub quirks: Quirks,
    pub strict: bool,
    /// Whether peers wake its contexts with a [`Bell`](crate::bell::Bell).
    pub has_bell: bool,
    /// The `FI_MR_*` bits to obey.
    mr_mode: u64,
    pub atomics: bool,
    pub inject_size: usize,
    pub max_transfer: usize,
    /// The depths of the transmit and receive queues.
    pub depths: (usize, usize),
    pub tag_mask: u64,
    /// Whether addresses are C strings, which vary in length.
    pub text_addresses: bool,
    /// How many contexts share a scalable endpoint, if they do.
    pub scalable: Option<u16>,
    preference: (usize, bool, bool, bool),
}

impl Offer {
    /// Every provider and device that can do what the driver needs, best first.
    pub fn all(options: &FabricOptions, choice: &Choice) -> Result<Vec<Offer>> {
        let library = Library::get()?;
        let mut offers = query(library, options, choice, sys::FI_ATOMIC)?;
        offers.extend(query(library, options, choice, 0)?);
        offers.sort_by_key(|offer| (offer.preference, offer.device != options.interface));
        Ok(offers)
    }

    /// The best offer that `options` admit.
    pub fn choose(options: &FabricOptions, choice: &Choice) -> Result<Offer> {
        let mut offers = Offer::all(options, choice)?;

        // A killed process can leave the shm provider's queues locked, which hangs its peers.
        let fits_shm =
            !may_outlive_peers(options)? && options.placement.size() <= MOST_RANKS_ON_SHM;
        let suits = |offer: &Offer| {
            choice.admits(&offer.provider)
                && offer.is_usable(options)
                && (choice.name.is_some() || offer.quirks.reach != Reach::Host || fits_shm)
        };
        match offers.iter().position(suits) {
            Some(best) if options.guests && offers[best].quirks.confuses_peers => Err(error!(
                Unsupported,
                "the provider {} cannot listen or connect, since it confuses peers that have had the same port: use tcp",
                offers[best].provider
            )),
            Some(best) => Ok(offers.swap_remove(best)),
            None => Err(refusal(&offers, options, choice)),
        }
    }

    /// Whether it reaches all peers, through the chosen interface if it uses one.
    pub fn is_usable(&self, options: &FabricOptions) -> bool {
        match self.quirks.reach {
            Reach::Host => !options.other_hosts,
            Reach::Ip => self.device == options.interface,
            Reach::Nic => true,
        }
    }

    pub fn raw(&self) -> *mut sys::fi_info {
        self.info.0.as_ptr()
    }

    /// Whether the provider demands the registration mode `bit`.
    #[inline]
    pub fn demands(&self, bit: u64) -> bool {
        self.mr_mode & bit != 0
    }

    pub fn limits(&self) -> Limits {
        let max_packet = self.quirks.max_packet.min(self.max_transfer);
        Limits {
            coalesce: self.quirks.reach == Reach::Ip,
            rma: true,
            bulk: true,
            early_bulk: self.quirks.early_bulk,
            max_transfer: self.max_transfer,
            max_pushed: self.quirks.max_pushed,
            ..Limits::packets(max_packet)
        }
    }

    /// What two ends must have in common to understand each other.
    pub fn signature(&self) -> String {
        let strict = if self.strict { "+strict" } else { "" };
        let scalable =
            self.scalable.map_or(String::new(), |count| format!(", scalable by {count}"));
        format!("{}{strict}{scalable}", self.provider)
    }

    pub fn describe(&self) -> FabricInfo {
        let (major, minor) = self.info.1.version;
        FabricInfo {
            backend: "ofi".into(),
            provider: self.provider.clone(),
            library: format!("libfabric {major}.{minor}"),
            wire: self.quirks.wire.into(),
            device: self.device.clone(),
            other_hosts: self.quirks.reach != Reach::Host,
            passive_target: self.quirks.passive_target,
            limits: self.limits(),
        }
    }

    fn new(info: InfoList, options: &FabricOptions, choice: &Choice) -> Offer {
        // SAFETY: libfabric fills in every attribute of the entries that it returns.
        let (entry, domain, endpoint, transmit, receive, provider, device) = unsafe {
            let entry = info.0.as_ref();
            let domain = &*entry.domain_attr;
            let (provider, device) = (text((*entry.fabric_attr).prov_name), text(domain.name));
            (entry, domain, &*entry.ep_attr, &*entry.tx_attr, &*entry.rx_attr, provider, device)
        };
        let (place, mut quirks) = providers::look_up(&provider, info.1.version);
        // Waiting processes must sleep well where cores are short, and so must services.
        let crowded = options.placement.crowded;
        quirks.wakes &= !quirks.slow_to_wake || crowded || options.guests;
        let atomics = entry.caps & sys::FI_ATOMIC != 0 && !quirks.broken_atomics;
        let layered = provider.contains(';');
        let mut offer = Offer {
            mr_mode: match domain.mr_mode as u32 {
                sys::FI_MR_BASIC => sys::FI_MR_VIRT_ADDR | sys::FI_MR_PROV_KEY,
                bits => bits.into(),
            },
            inject_size: transmit.inject_size,
            max_transfer: endpoint.max_msg_size.min(Limits::default().max_transfer),
            depths: (transmit.size, receive.size),
            tag_mask: u64::MAX.checked_shr(endpoint.mem_tag_format.leading_zeros()).unwrap_or(!0),
            text_addresses: entry.addr_format == sys::FI_ADDR_STR,
            scalable: options.scalable,
            preference: (place, layered, entry.addr_format == sys::FI_SOCKADDR_IN6, !atomics),
            strict: choice.strict,
            has_bell: quirks.reach == Reach::Ip && !quirks.wakes && !crowded,
            provider,
            device,
            quirks,
            atomics,
            info,
        };
        if offer.strict {
            offer.mr_mode |= sys::FI_MR_LOCAL | sys::FI_MR_ENDPOINT;
            strict::shrink(&mut offer);
        }
        offer
    }
}

/// The offers that have `caps` besides what the driver always needs.
fn query(
    library: &'static Library,
    options: &FabricOptions,
    choice: &Choice,
    caps: u64,
) -> Result<Vec<Offer>> {
    // SAFETY: a blank entry comes with all its attributes, and the answer is a list of entries.
    unsafe {
        let blank = InfoList::copy(library, ptr::null())?;
        let hints = &mut *blank.0.as_ptr();
        hints.caps = sys::FI_MSG | sys::FI_TAGGED | sys::FI_RMA | caps;
        hints.mode = sys::FI_CONTEXT | sys::FI_CONTEXT2;
        (*hints.tx_attr).msg_order = sys::FI_ORDER_SAS;
        (*hints.rx_attr).msg_order = sys::FI_ORDER_SAS;
        let (domain, endpoint) = (&mut *hints.domain_attr, &mut *hints.ep_attr);
        endpoint.type_ = sys::FI_EP_RDM;
        domain.threading = sys::FI_THREAD_DOMAIN;
        domain.data_progress = sys::FI_PROGRESS_MANUAL;
        domain.resource_mgmt = sys::FI_RM_ENABLED;
        let by_offset = sys::FI_MR_LOCAL | sys::FI_MR_ALLOCATED | sys::FI_MR_ENDPOINT;
        domain.mr_mode = match choice.style {
            Style::Any => (by_offset | sys::FI_MR_VIRT_ADDR | sys::FI_MR_PROV_KEY) as c_int,
            Style::Offset => by_offset as c_int,
            Style::Virtual => sys::FI_MR_BASIC as c_int,
        };
        if let Some(contexts) = options.scalable {
            hints.caps |= sys::FI_NAMED_RX_CTX;
            domain.threading = sys::FI_THREAD_SAFE;
            (endpoint.tx_ctx_cnt, endpoint.rx_ctx_cnt) = (contexts.into(), contexts.into());
        }

        let mut next = ptr::null_mut();
        let (node, service) = (ptr::null(), ptr::null());
        let code = (library.getinfo)(sys::API_VERSION, node, service, 0, hints, &raw mut next);
        if code != -(sys::FI_ENODATA as c_int) {
            check("fi_getinfo", code)?;
        }
        let _answer = NonNull::new(next).map(|first| InfoList(first, library));
        let mut offers = Vec::new();
        while !next.is_null() {
            let offer = Offer::new(InfoList::copy(library, next)?, options, choice);
            // Strict mode writes to the contexts itself.
            if offer.max_transfer >= MIN_PACKET && !(offer.strict && (*next).mode != 0) {
                offers.push(offer);
            }
            next = (*next).next;
        }
        Ok(offers)
    }
}

/// Says why none of `offers` will do, and what would.
fn refusal(offers: &[Offer], options: &FabricOptions, choice: &Choice) -> Error {
    let wanted = choice.name.as_ref().map_or("provider".into(), |n| format!("provider `{n}`"));
    let named = || offers.iter().filter(|offer| choice.admits(&offer.provider));
    let on_ip = named().filter(|offer| offer.quirks.reach == Reach::Ip);
    if on_ip.clone().next().is_some() {
        let (interface, others) = (&options.interface, list(on_ip.map(|offer| &offer.device)));
        return error!(
            Unavailable,
            "libfabric has no {wanted} on the interface `{interface}`: it has one on {others}"
        );
    }
    let need = match options.scalable {
        _ if named().next().is_some() => " that reaches other hosts".into(),
        Some(contexts) => format!(" with scalable endpoints of {contexts} contexts"),
        None => String::new(),
    };
    let usable = offers.iter().filter(|offer| offer.is_usable(options));
    let usable = list(usable.map(|offer| &offer.provider));
    let filter = std::env::var("FI_PROVIDER")
        .map_or(String::new(), |value| format!(" (FI_PROVIDER={value} hides the others)"));
    error!(Unavailable, "libfabric has no {wanted}{need} here: the choices are {usable}{filter}")
}

fn list<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let mut names: Vec<_> = names.map(String::as_str).collect();
    names.sort_unstable();
    names.dedup();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
