//! All that is particular to one provider, and the syntax for choosing one.

use std::path::Path;

use transport_core::driver::FabricOptions;
use transport_core::{Result, error};

/// How far a provider reaches, and through what.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// This host, through files in `/dev/shm` that are named after its endpoints.
    Host,
    /// Other hosts, through the IP interface that its domain is named after.
    Ip,
    /// Other hosts, through a NIC of its own kind.
    Nic,
}

/// What has to be known about a provider beyond what `fi_getinfo` says.
#[derive(Clone, Copy)]
pub struct Quirks {
    /// The core provider's name.
    pub name: &'static str,
    pub wire: &'static str,
    pub reach: Reach,
    /// The longest packet: about what it sends without a handshake.
    pub max_packet: usize,
    /// The longest payload that moves faster in packets than as a bulk send.
    pub max_pushed: usize,
    /// The fewest receives to keep posted.
    pub min_receives: usize,
    /// How many bulk sends may arrive before their receives.
    pub early_bulk: u8,
    /// `fi_inject` hands the packet over before it returns.
    pub durable_inject: bool,
    /// It takes any number of receives, and spends 32 KiB on each packet that finds none.
    pub hoards: bool,
    /// Anything but a packet between two contexts of one process can crash it.
    pub packets_to_siblings: bool,
    /// Whatever needs progress makes the completion queue's descriptor readable.
    pub wakes: bool,
    /// Having that descriptor slows every message down.
    pub slow_to_wake: bool,
    /// Closing an endpoint crashes if a connection broke in the middle of a remote write.
    pub fragile_close: bool,
    /// A write may complete before it is visible, so a flush has to read behind it.
    pub read_to_flush: bool,
    /// The NIC serves RMA while the target computes.
    pub passive_target: bool,
    /// The contexts of a scalable endpoint drive each other, and cannot be closed one by one.
    pub entangled: bool,
    /// It takes a new peer for an earlier one that had the same port, and then ignores its packets.
    pub confuses_peers: bool,
    /// It offers atomics, but they crash or hang.
    pub broken_atomics: bool,
    /// An atomic that waits for delivery corrupts its queue, unless it fetches.
    pub must_fetch: bool,
    /// A request is only queued until the next progress.
    pub lazy: bool,
    /// A longer send or write goes in segments, and deadlocks if another request gets in between.
    pub max_unsegmented: usize,
}

const NIC: Quirks = Quirks {
    name: "",
    wire: "network",
    reach: Reach::Nic,
    max_packet: 8 << 10,
    max_pushed: 16 << 10,
    min_receives: 4,
    early_bulk: 8,
    durable_inject: false,
    hoards: false,
    packets_to_siblings: false,
    wakes: false,
    slow_to_wake: false,
    fragile_close: false,
    read_to_flush: false,
    passive_target: false,
    entangled: false,
    confuses_peers: false,
    broken_atomics: false,
    must_fetch: false,
    lazy: false,
    max_unsegmented: usize::MAX,
};
// Up to 64 KiB and a header, two copies cost less than a second system call.
const IP: Quirks = Quirks {
    wire: "tcp",
    reach: Reach::Ip,
    max_packet: (64 << 10) + 256,
    max_pushed: 80 << 10,
    early_bulk: 0,
    ..NIC
};

const RXD_SPIN_COUNT: usize = 128;

/// The known providers, best first.
const KNOWN: &[Quirks] = &[
    Quirks {
        name: "shm",
        wire: "shared memory",
        reach: Reach::Host,
        max_packet: 4 << 10,
        max_pushed: (4 << 10) + 512,
        // It completes long sends in order, so one that is not received holds up all others.
        early_bulk: 0,
        durable_inject: true,
        ..NIC
    },
    Quirks { name: "cxi", wire: "Slingshot", passive_target: true, ..NIC },
    Quirks { name: "efa", wire: "EFA", ..NIC },
    Quirks { name: "gni", wire: "Aries", ..NIC },
    Quirks { name: "opx", wire: "Omni-Path", ..NIC },
    Quirks { name: "psm2", wire: "Omni-Path", ..NIC },
    Quirks {
        name: "verbs",
        wire: "InfiniBand or RoCE",
        max_packet: 16 << 10,
        wakes: true,
        read_to_flush: true,
        passive_target: true,
        ..NIC
    },
    Quirks { name: "tcp", early_bulk: 8, wakes: true, ..IP },
    // Its descriptor stays readable once a peer has died.
    Quirks { name: "net", ..IP },
    // After tcp, since without its own hardware it runs on sockets of any interface.
    Quirks { name: "psm3", wire: "Ethernet or RoCE", ..NIC },
    Quirks { name: "sockets", entangled: true, lazy: true, ..IP },
    Quirks {
        name: "udp",
        wire: "udp",
        max_packet: (16 << 10) + 256,
        max_pushed: 16 << 10,
        // Matching a packet that found no receive misdirects the segments of a later transfer. So
        // there is a receive for every datagram that one progress reads.
        min_receives: RXD_SPIN_COUNT,
        confuses_peers: true,
        broken_atomics: true,
        max_unsegmented: 1280,
        ..IP
    },
];

/// The place in order of preference, and the quirks, of a provider such as `tcp;ofi_rxm`.
pub fn look_up(provider: &str, version: (u32, u32)) -> (usize, Quirks) {
    let core = provider.split(';').next();
    let place = KNOWN.iter().position(|quirks| Some(quirks.name) == core);
    let mut quirks = place.map_or(NIC, |place| KNOWN[place]);
    // Without rxm above it, tcp used to stop reading a socket at a long message that came early.
    if provider == "tcp" && version < (2, 0) {
        quirks.early_bulk = 0;
    }
    quirks.must_fetch = provider == "shm" && version < (2, 0);
    quirks.hoards = provider == "shm" && version > (1, 17);
    quirks.packets_to_siblings = provider == "shm" && version >= (2, 0);
    quirks.fragile_close = provider.contains("ofi_rxm");
    // rxm then has tcp use epoll instead of poll, which adds a fifth to a short message's latency.
    quirks.slow_to_wake = provider == "tcp;ofi_rxm" && version == (1, 17);
    (place.unwrap_or(KNOWN.len()), quirks)
}

/// Our defaults for libfabric's environment variables.
pub fn settings(options: &FabricOptions, version: (u32, u32)) -> Vec<String> {
    let mut settings = [
        // A cache keyed on addresses needs hooks in the allocator, and goes stale without them.
        "FI_MR_CACHE_MONITOR=disabled",
        "FI_MR_CACHE_MAX_COUNT=0",
        // Otherwise each endpoint over tcp takes 64 MiB more, and each connection 20 ms.
        "FI_OFI_RXM_MSG_RX_SIZE=128",
        "FI_OFI_RXM_CM_PROGRESS_INTERVAL=1000",
        // Bounds what an early bulk send makes its receiver buffer.
        "FI_TCP_MAX_SAVED_SIZE=1048576",
        // It keeps 1,024 buffers of this size for each endpoint, and allocates longer ones as needed.
        "FI_TCP_MAX_RX_SIZE=256",
        // It connects inside the send call, so retries towards a dead peer hold up the rest.
        "FI_SOCKETS_MAX_CONN_RETRY=1",
        // It leaves part of a header unread until the rest comes. The kernel still counts the whole
        // block that those bytes arrived in, which keeps a smaller buffer's window shut for good.
        "FI_SOCKETS_MAX_BUF_SZ=1048576",
        // More datagrams overflow a socket's default buffer, and each loss costs milliseconds.
        "FI_OFI_RXD_MAX_UNACKED=64",
    ]
    .map(String::from)
    .to_vec();
    settings.push(format!("FI_OFI_RXD_SPIN_COUNT={RXD_SPIN_COUNT}"));
    // This version receives from tcp straight into our buffers, so long messages need neither a
    // handshake nor room in rxm's own 2,048 buffers. Over verbs they do.
    if version == (1, 17) {
        settings.push("FI_OFI_RXM_EAGER_LIMIT=1048576".into());
        if !Path::new("/dev/infiniband").exists() {
            settings.push("FI_OFI_RXM_BUFFER_SIZE=1024".into());
            // Sizes a queue that over tcp can overflow without harm, at 12 KiB for each.
            settings.push("FI_UNIVERSE_SIZE=32".into());
        }
    }

    if version > (1, 17) {
        // Also how many buffers it sets aside at a time for packets that find no receive.
        settings.push("FI_SHM_RX_SIZE=256".into());
    }
    // These providers talk only within one UUID, and a guest has another job.
    if !options.guests {
        let id = format!("{:032x}", options.placement.job_id);
        let uuid = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
        settings.extend(["OPX", "PSM2", "PSM3"].map(|name| format!("FI_{name}_UUID={uuid}")));
    }
    settings
}

/// How remote memory is addressed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Style {
    /// As the provider likes.
    #[default]
    Any,
    /// By virtual address, with the provider's keys.
    Virtual,
    /// By offset, with our keys.
    Offset,
}

/// A parsed provider string: a name, which may be empty, and any `+mode`s.
#[derive(Clone, Default)]
pub struct Choice {
    pub name: Option<String>,
    pub style: Style,
    pub strict: bool,
}

impl Choice {
    pub fn parse(text: Option<&str>) -> Result<Self> {
        let text = text.unwrap_or_default().to_lowercase();
        let mut parts = text.split('+').map(str::trim);
        let name = parts.next().filter(|name| !name.is_empty()).map(String::from);
        let mut choice = Choice { name, ..Choice::default() };
        for mode in parts {
            match (mode, choice.style) {
                ("strict", _) => choice.strict = true,
                ("virtual", Style::Any) => choice.style = Style::Virtual,
                ("offset", Style::Any) => choice.style = Style::Offset,
                _ => {
                    return Err(error!(
                        Invalid,
                        "cannot use `+{mode}` in the ofi provider `{text}`: the modes are \
                         +strict, and one of +virtual and +offset"
                    ));
                }
            }
        }
        Ok(choice)
    }

    /// Whether the name is the whole of `provider` or its core, as `udp` is of `udp;ofi_rxd`.
    pub fn admits(&self, provider: &str) -> bool {
        self.name.as_deref().is_none_or(|name| {
            provider == name || provider.strip_prefix(name).is_some_and(|r| r.starts_with(';'))
        })
    }
}
