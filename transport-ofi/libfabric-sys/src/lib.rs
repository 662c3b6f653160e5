//! The types and function tables of libfabric's API 1.17.
//!
//! Nothing is linked: the user loads the library and looks up its few exported functions. The
//! rest of the API is inline in C, and is reached through each object's tables with [`call!`].
//! `scripts/bindings-ofi` regenerates `bindings.rs`.

#![no_std]
#![allow(non_camel_case_types)]

use core::ffi::{c_char, c_int, c_void};

#[allow(missing_docs, clippy::type_complexity)]
mod bindings;

pub use bindings::*;

/// Types that the tables only point to.
mod opaque {
    macro_rules! opaque {
        ($($name:ident)*) => {$(
            #[repr(C)]
            pub struct $name([u8; 0]);
        )*};
    }
    opaque!(fid_nic fid_pep fid_eq fid_wait fid_poll fid_cntr fid_stx fid_mc fid_av_set);
    opaque!(fi_eq_attr fi_wait_attr fi_poll_attr fi_cntr_attr fi_av_set_attr fi_mr_attr);
    opaque!(fi_atomic_attr fi_collective_attr fi_ops_collective);
}

/// The API version that these bindings describe, as `fi_getinfo` takes it.
pub const API_VERSION: u32 = (FI_MAJOR_VERSION << 16 | FI_MINOR_VERSION) as u32;
/// Any source, or no address.
pub const FI_ADDR_UNSPEC: fi_addr_t = !0;
/// What `fi_mr_key` gives for a region without a 64-bit key.
pub const FI_KEY_NOTAVAIL: u64 = !0;

/// The exported function `fi_version`.
pub type fi_version = unsafe extern "C" fn() -> u32;
/// The exported function `fi_getinfo`.
pub type fi_getinfo = unsafe extern "C" fn(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    info: *mut *mut fi_info,
) -> c_int;
/// The exported function `fi_dupinfo`.
pub type fi_dupinfo = unsafe extern "C" fn(*const fi_info) -> *mut fi_info;
/// The exported function `fi_freeinfo`.
pub type fi_freeinfo = unsafe extern "C" fn(*mut fi_info);
/// The exported function `fi_fabric`.
pub type fi_fabric =
    unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int;
/// The exported function `fi_strerror`.
pub type fi_strerror = unsafe extern "C" fn(c_int) -> *const c_char;

/// Calls an entry of an object's function table, as libfabric's inline functions do.
///
/// `call!(ep, msg.inject(ep, buffer, len, to))` is C's `ep->msg->inject(ep, buffer, len, to)`.
/// It must stand in an `unsafe` block.
#[macro_export]
macro_rules! call {
    ($object:expr, $table:ident.$entry:ident($($argument:expr),* $(,)?)) => {
        (*(*$object).$table).$entry.expect("providers fill their tables")($($argument),*)
    };
}
