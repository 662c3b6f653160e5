//! Bindings to the parts of UCX 1.13 and later that `transport-ucx` uses.
//!
//! Nothing is linked: [`Ucx`] holds the functions of a `libucp` loaded at run time. The names are
//! those of UCX's headers, which document them. `scripts/bindings-ucx` regenerates the bindings.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_uint, c_void};

#[allow(missing_docs, non_upper_case_globals, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings;

pub use bindings::*;

/// A socket address, which is only ever pointed to.
pub type sockaddr = c_void;

/// A log handler. Its last argument is a `va_list`, which the Linux ABIs of x86-64, AArch64 and
/// POWER all pass as one pointer.
pub type ucs_log_func_t = unsafe extern "C" fn(
    file: *const c_char,
    line: c_uint,
    function: *const c_char,
    level: ucs_log_level_t,
    component: *const ucs_log_component_config_t,
    format: *const c_char,
    arguments: *mut c_void,
) -> ucs_log_func_rc_t;

/// The macro of this name: the datatype of contiguous elements of `size` bytes.
pub const fn ucp_dt_make_contig(size: usize) -> ucp_datatype_t {
    (size as u64) << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG as u64
}

/// What the pointer that an `_nbx` call returns stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    /// The operation is complete, and its callback will not run.
    Done,
    /// The operation goes on. Its request must be freed.
    Request(*mut c_void),
    /// The operation failed.
    Failed(ucs_status_t),
}

impl From<ucs_status_ptr_t> for Started {
    #[inline]
    fn from(pointer: ucs_status_ptr_t) -> Self {
        if pointer.is_null() {
            Started::Done
        } else if pointer.addr() >= UCS_ERR_LAST as usize {
            Started::Failed(pointer.addr() as ucs_status_t)
        } else {
            Started::Request(pointer)
        }
    }
}
