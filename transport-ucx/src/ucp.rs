//! Owners of UCP's objects.
//!
//! The driver is built on these. They are public for code that calls UCP itself, such as the
//! harness's baselines.

use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use transport_core::driver::{FabricInfo, FabricOptions, Limits};
use transport_core::{Error, Result, error};
pub use ucx_sys as sys;
use ucx_sys::*;

use crate::library::{self, set_up};
use crate::settings::{self, Config};
use crate::transports::Selection;

/// What an endpoint promises when its peer dies. Either way the process lives on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// Every operation ends, and [`Worker::close`] works.
    Full,
    /// Operations may stay pending.
    None,
}

/// A `ucp_context_h`, which any number of threads may share.
pub struct Context {
    pub(crate) ucx: &'static Ucx,
    pub(crate) selection: Selection,
    /// Whether atomics go through a second endpoint, of [`Recovery::None`].
    pub(crate) separate_atomics: bool,
    pub(crate) limits: Limits,
    raw: ucp_context_h,
}

// SAFETY: it is made with `mt_workers_shared`, so UCX locks it.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Opens the transports and devices of an open back end with UCX's own settings, and with
    /// no wake-ups.
    pub fn with_defaults(info: &FabricInfo) -> Result<Arc<Self>> {
        let (ucx, selection) = (library::load()?, Selection::described_by(info)?);
        Self::new(ucx, &Config::plain(ucx, &selection)?, selection, 0).map(Arc::new)
    }

    /// Loads UCX and opens the provider that the options ask for.
    pub(crate) fn open(options: &FabricOptions) -> Result<Arc<Self>> {
        let ucx = library::load()?;
        let selection = Selection::choose(ucx, options)?;
        let config = Config::tuned(ucx, &selection)?;
        let mut context = Self::new(ucx, &config, selection, UCP_FEATURE_WAKEUP)?;
        // Such endpoints cannot be closed for good, so they would pile up as guests come and go.
        context.separate_atomics = settings::has_new_protocols(ucx) && !options.guests;
        context.limits = settings::limits_for(context.selection.wire, options)?;
        Ok(Arc::new(context))
    }

    fn new(
        ucx: &'static Ucx,
        config: &Config,
        selection: Selection,
        more: ucp_feature,
    ) -> Result<Self> {
        let remote_memory = UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
        let params = ucp_params {
            field_mask: (UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED).into(),
            features: (UCP_FEATURE_AM | UCP_FEATURE_TAG | remote_memory | more).into(),
            mt_workers_shared: 1,
            ..Default::default()
        };
        let mut raw = ptr::null_mut();
        // SAFETY: the mask names the fields that are set.
        set_up(ucx, &format!("open `{}`", selection.provider), || unsafe {
            ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config.raw, &mut raw)
        })?;
        Ok(Context {
            ucx,
            limits: settings::limits(selection.wire),
            selection,
            separate_atomics: false,
            raw,
        })
    }

    pub(crate) fn has_atomics(&self) -> bool {
        self.limits.rma && (self.separate_atomics || !settings::has_new_protocols(self.ucx))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: its workers and mappings each hold a reference, so they are gone.
        unsafe { self.ucx.ucp_cleanup(self.raw) }
    }
}

/// A `ucp_mem_h`: memory that UCX has registered, and perhaps allocated.
pub struct Mapping {
    context: Arc<Context>,
    raw: ucp_mem_h,
    memory: NonNull<[u8]>,
    /// Tells it from the process's other mappings, if peers may keep its key; otherwise 0.
    pub(crate) serial: u64,
}

// SAFETY: it belongs to the context, which locks, and never changes.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Allocates `len` bytes, which UCX's shared-memory transports can reach directly.
    pub fn allocate(context: &Arc<Context>, len: usize) -> Result<Self> {
        // SAFETY: UCX owns this memory for as long as the mapping lives.
        unsafe { Self::map(context, ptr::null_mut(), len, UCP_MEM_MAP_ALLOCATE) }
    }

    /// Registers memory.
    ///
    /// # Safety
    /// The memory must outlive the mapping.
    pub unsafe fn register(context: &Arc<Context>, memory: NonNull<[u8]>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::map(context, memory.as_ptr().cast(), memory.len(), 0) }
    }

    unsafe fn map(context: &Arc<Context>, start: *mut u8, len: usize, flags: u32) -> Result<Self> {
        let fields = UCP_MEM_MAP_PARAM_FIELD_ADDRESS
            | UCP_MEM_MAP_PARAM_FIELD_LENGTH
            | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
        let params = ucp_mem_map_params {
            field_mask: fields.into(),
            address: start.cast(),
            length: len,
            flags,
            ..Default::default()
        };
        let (ucx, mut raw) = (context.ucx, ptr::null_mut());
        let mut found =
            ucp_mem_attr { field_mask: UCP_MEM_ATTR_FIELD_ADDRESS.into(), ..Default::default() };
        // SAFETY: the masks name the fields that are set, and the handle is queried once it exists.
        unsafe {
            set_up(ucx, "map memory", || ucx.ucp_mem_map(context.raw, &params, &mut raw))?;
            ucx.ucp_mem_query(raw, &mut found);
        }
        // UCX may round the start of registered memory down.
        let start = NonNull::new(start).or(NonNull::new(found.address.cast()));
        let start = start.ok_or_else(|| error!(Invalid, "UCX cannot map {len} bytes"))?;
        let memory = NonNull::slice_from_raw_parts(start, len);
        Ok(Mapping { context: context.clone(), raw, memory, serial: 0 })
    }

    /// The memory.
    pub fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }

    /// The handle.
    pub fn raw(&self) -> ucp_mem_h {
        self.raw
    }

    /// The bytes for a peer's [`Worker::unpack_key`].
    pub fn pack_key(&self) -> Result<Vec<u8>> {
        let (ucx, mut packed, mut len) = (self.context.ucx, ptr::null_mut(), 0);
        // SAFETY: the handles are live, and the buffer is copied before it is released.
        unsafe {
            set_up(ucx, "pack a key", || {
                ucx.ucp_rkey_pack(self.context.raw, self.raw, &mut packed, &mut len)
            })?;
            let key = slice::from_raw_parts(packed.cast::<u8>(), len).to_vec();
            ucx.ucp_rkey_buffer_release(packed);
            Ok(key)
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: both handles are live, and this one is not used again.
        unsafe { self.context.ucx.ucp_mem_unmap(self.context.raw, self.raw) };
    }
}

/// A `ucp_worker_h`. Dropping it destroys the endpoints that are still open.
pub struct Worker {
    pub(crate) ucx: &'static Ucx,
    pub(crate) context: Arc<Context>,
    raw: ucp_worker_h,
}

// SAFETY: it is made for serialised use, which lets it move between threads.
unsafe impl Send for Worker {}

impl Worker {
    /// Makes a worker that takes no lock.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let params = ucp_worker_params {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let (ucx, mut raw) = (context.ucx, ptr::null_mut());
        // SAFETY: the mask names the field that is set.
        set_up(ucx, "make a worker", || unsafe {
            ucx.ucp_worker_create(context.raw, &params, &mut raw)
        })?;
        Ok(Worker { ucx, context: context.clone(), raw })
    }

    /// The library's functions.
    #[inline]
    pub fn ucx(&self) -> &'static Ucx {
        self.ucx
    }

    /// The handle.
    #[inline]
    pub fn raw(&self) -> ucp_worker_h {
        self.raw
    }

    /// The error for a status other than success.
    pub fn failure(&self, status: ucs_status_t, doing: &str) -> Error {
        library::failure(self.ucx, status, doing)
    }

    /// Runs callbacks, and says whether anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        // SAFETY: the worker is live, and is not `Sync`.
        unsafe { self.ucx.ucp_worker_progress(self.raw) != 0 }
    }

    /// The bytes for a peer's [`connect`](Self::connect).
    pub fn address(&self) -> Result<Vec<u8>> {
        let (ucx, mut packed, mut len) = (self.ucx, ptr::null_mut(), 0);
        // SAFETY: the worker is live, and the address is copied before it is released.
        unsafe {
            set_up(ucx, "give a worker's address", || {
                ucx.ucp_worker_get_address(self.raw, &mut packed, &mut len)
            })?;
            let address = slice::from_raw_parts(packed.cast::<u8>(), len).to_vec();
            ucx.ucp_worker_release_address(self.raw, packed);
            Ok(address)
        }
    }

    /// The descriptor that an armed worker makes readable.
    pub(crate) fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        let mut fd = -1;
        // SAFETY: the worker is live, and keeps the descriptor open until it is destroyed.
        unsafe {
            set_up(self.ucx, "give a descriptor", || {
                self.ucx.ucp_worker_get_efd(self.raw, &mut fd)
            })?;
            Ok(BorrowedFd::borrow_raw(fd))
        }
    }

    /// Has `handler` called, with `argument`, for each whole active message of this id.
    ///
    /// # Safety
    /// The handler must be able to use its argument for as long as the worker lives.
    pub unsafe fn on_message(
        &self,
        id: u32,
        handler: ucp_am_recv_callback_t,
        argument: *mut std::ffi::c_void,
    ) -> Result<()> {
        let fields = UCP_AM_HANDLER_PARAM_FIELD_ID
            | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
            | UCP_AM_HANDLER_PARAM_FIELD_CB
            | UCP_AM_HANDLER_PARAM_FIELD_ARG;
        let params = ucp_am_handler_param {
            field_mask: fields.into(),
            id,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: handler,
            arg: argument,
        };
        // SAFETY: the mask names the fields that are set.
        set_up(self.ucx, "set a handler", || unsafe {
            self.ucx.ucp_worker_set_am_recv_handler(self.raw, &params)
        })
    }

    /// Makes an endpoint, of whose failure `on_failure` hears.
    ///
    /// # Safety
    /// UCX trusts the address to be a worker's. The handler must be able to use its argument for
    /// as long as the endpoint lives.
    pub unsafe fn connect(
        &self,
        address: &[u8],
        recovery: Recovery,
        on_failure: ucp_err_handler,
    ) -> Result<ucp_ep_h> {
        let fields = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
            | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
            | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        let params = ucp_ep_params {
            field_mask: fields.into(),
            address: address.as_ptr().cast(),
            err_mode: match recovery {
                Recovery::Full => UCP_ERR_HANDLING_MODE_PEER,
                Recovery::None => UCP_ERR_HANDLING_MODE_NONE,
            },
            err_handler: on_failure,
            ..Default::default()
        };
        let mut endpoint = ptr::null_mut();
        // SAFETY: the mask names the fields that are set, and the caller vouches for them.
        set_up(self.ucx, "reach the peer", || unsafe {
            self.ucx.ucp_ep_create(self.raw, &params, &mut endpoint)
        })?;
        Ok(endpoint)
    }

    /// Closes an endpoint without its peer's help, and cancels what is pending on it.
    ///
    /// # Safety
    /// The endpoint must be this worker's, of [`Recovery::Full`], and is not to be used again.
    pub unsafe fn close(&self, endpoint: ucp_ep_h) {
        let force = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_FLAGS,
            flags: UCP_EP_CLOSE_FLAG_FORCE,
            ..Default::default()
        };
        // SAFETY: the caller's promise.
        unsafe { self.abandon(self.ucx.ucp_ep_close_nbx(endpoint, &force)) }
    }

    /// Lets an operation end by itself, unheard.
    ///
    /// # Safety
    /// `started` must be what an `_nbx` call returned, and is not to be used again.
    pub unsafe fn abandon(&self, started: ucs_status_ptr_t) {
        if let Started::Request(request) = started.into() {
            // SAFETY: the caller's promise.
            unsafe { self.ucx.ucp_request_free(request) }
        }
    }

    /// Unpacks a key for one endpoint. It is to be destroyed before the worker is.
    ///
    /// # Safety
    /// The endpoint must be open. UCX trusts the bytes to be a key.
    pub unsafe fn unpack_key(&self, endpoint: ucp_ep_h, packed: &[u8]) -> Result<ucp_rkey_h> {
        let mut key = ptr::null_mut();
        // SAFETY: the caller's promise.
        set_up(self.ucx, "take in a key", || unsafe {
            self.ucx.ucp_ep_rkey_unpack(endpoint, packed.as_ptr().cast(), &mut key)
        })?;
        Ok(key)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: the worker is live, and is not used again.
        unsafe { self.ucx.ucp_worker_destroy(self.raw) }
    }
}
