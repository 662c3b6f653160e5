//! How UCX is configured, and the limits that follow from it.

use std::ffi::CString;
use std::ptr;

use transport_core::driver::{FabricOptions, Limits};
use transport_core::{Result, error};
use transport_launch::may_outlive_peers;
use ucx_sys::*;

use crate::library::{self, set_up};
use crate::transports::{Selection, Wire};
use crate::unjam;

/// The prefix of a transport's settings, or none for UCP's own; a name; a value.
type Setting = (&'static str, &'static str, &'static str);

/// Within the rendezvous threshold and a segment of [`tuning`].
const EAGER_ON_TCP: usize = 256 << 10;

/// What the back end's guarantees rest on.
const REQUIRED: &[Setting] = &[
    // The cache needs allocator hooks.
    ("", "RCACHE_ENABLE", "no"),
    // Without these, an endpoint that survives its peer's death cannot use shared memory.
    ("MM_", "ERROR_HANDLING", "y"),
    ("CMA_", "MEMORY_INVALIDATE", "y"),
    // A connection to a host that is cut off would block for minutes.
    ("TCP_", "CONN_NB", "y"),
];

/// Whether UCX has its newer protocols. On an endpoint that survives its peer's death, those have
/// no atomics.
pub(crate) fn has_new_protocols(ucx: &Ucx) -> bool {
    library::version(ucx) >= (1, 16, 0)
}

/// What is only faster or leaner than UCX's default. The environment overrides it.
fn tuning(wire: Wire) -> &'static [Setting] {
    match wire {
        Wire::SharedMemory => &[
            ("", "RNDV_THRESH", "21K"),
            ("MM_", "SEG_SIZE", "33K"),
            ("MM_", "RX_BUFS_GROW", "160"),
        ],
        Wire::Tcp => &[
            ("", "RNDV_THRESH", "260K"),
            ("TCP_", "TX_SEG_SIZE", "260K"),
            ("TCP_", "RX_SEG_SIZE", "260K"),
            ("TCP_", "MAX_NUM_EPS", "inf"),
        ],
        Wire::Rdma => &[],
    }
}

/// The limits of a process that opens UCX on this wire with these options.
pub(crate) fn limits_for(wire: Wire, options: &FabricOptions) -> Result<Limits> {
    // Over TCP, UCX aborts the process if the origin of a put, get or rendezvous dies during it.
    Ok(match wire == Wire::Tcp && may_outlive_peers(options)? {
        true => Limits { rma: false, max_transfer: EAGER_ON_TCP, ..limits(wire) },
        false => limits(wire),
    })
}

pub(crate) fn limits(wire: Wire) -> Limits {
    // Up to `max_packet`, copying a message into a packet costs less than announcing it, and it is
    // within one of UCX's segments. An early send under the rendezvous threshold waits in the
    // receiver's memory, which comes to about 4 MiB for each peer at most.
    let (max_packet, stream_packet, early_bulk) = match wire {
        Wire::SharedMemory => (20 << 10, 12 << 10, 32),
        Wire::Tcp => (96 << 10, 96 << 10, 16),
        Wire::Rdma => (8 << 10, 8 << 10, 32),
    };
    Limits {
        stream_packet,
        // An early send needs no round trip either, and one copy fewer.
        max_pushed: 0,
        rma: true,
        mapped_keys: wire == Wire::SharedMemory,
        bulk: true,
        early_bulk,
        ..Limits::packets(max_packet)
    }
}

/// A `ucp_config_t`.
pub(crate) struct Config {
    ucx: &'static Ucx,
    pub raw: *mut ucp_config_t,
}

impl Config {
    /// The environment's configuration, on these transports and devices.
    pub fn plain(ucx: &'static Ucx, selection: &Selection) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: null asks for the default prefix and no file.
        set_up(ucx, "read its UCX_ variables", || unsafe {
            ucx.ucp_config_read(ptr::null(), ptr::null(), &mut raw)
        })?;
        let config = Config { ucx, raw };
        config.set("TLS", &selection.provider)?;
        if !selection.devices.is_empty() {
            config.set("NET_DEVICES", &selection.devices.join(","))?;
        }
        Ok(config)
    }

    /// The same, with the back end's settings on top.
    pub fn tuned(ucx: &'static Ucx, selection: &Selection) -> Result<Self> {
        let config = Self::plain(ucx, selection)?;
        // One kind of queue is enough, and System V's needs no room in /dev/shm. Long payloads go
        // by the kernel's copy, where that is allowed.
        if selection.provider == "shm" {
            config.set("TLS", "sysv,cma")?;
        }
        config.set("PROTO_ENABLE", if has_new_protocols(ucx) { "y" } else { "n" })?;
        if selection.wire == Wire::SharedMemory {
            config.set("MM_FIFO_SIZE", &unjam::SLOTS.to_string())?;
            config.set("MM_FIFO_ELEM_SIZE", &unjam::SLOT_BYTES.to_string())?;
        }
        let is_unset = |(prefix, name, _): &&Setting| {
            std::env::var_os(format!("UCX_{prefix}{name}")).is_none()
        };
        for (prefix, name, value) in tuning(selection.wire).iter().filter(is_unset).chain(REQUIRED)
        {
            // Older versions know a transport's setting without its prefix, and newer ones with
            // it. One that a version refuses is one that it does not have.
            if *prefix != "MM_" {
                let _ = config.set(name, value);
            }
            if !prefix.is_empty() {
                let _ = config.set(&format!("{prefix}{name}"), value);
            }
        }
        Ok(config)
    }

    fn set(&self, name: &str, value: &str) -> Result<()> {
        let text = |text| CString::new(text).map_err(|_| error!(Invalid, "{text:?} holds a NUL"));
        let (c_name, c_value) = (text(name)?, text(value)?);
        // SAFETY: the configuration is live, and UCX copies both strings.
        set_up(self.ucx, &format!("set {name} to {value}"), || unsafe {
            self.ucx.ucp_config_modify(self.raw, c_name.as_ptr(), c_value.as_ptr())
        })
    }
}

impl Drop for Config {
    fn drop(&mut self) {
        // SAFETY: a context keeps no pointer into its configuration.
        unsafe { self.ucx.ucp_config_release(self.raw) }
    }
}
