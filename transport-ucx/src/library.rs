//! Loads `libucp`, and turns its statuses and log lines into errors and traces.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use transport_core::{Error, Result, error};
use ucx_sys::*;

const SONAME: &str = "libucp.so.0";
const OLDEST: (u32, u32) = (UCP_API_MAJOR, UCP_API_MINOR);

/// Stops UCX from hooking the allocator and signals as it loads. Only the environment can.
const AT_LOAD: &[&CStr] = &[c"UCX_MEM_EVENTS=no", c"UCX_HANDLE_ERRORS=none", c"UCX_DEBUG_SIGNO=0"];

thread_local! {
    /// UCX's last complaint on this thread, which says more than the status that follows it.
    static COMPLAINT: RefCell<String> = const { RefCell::new(String::new()) };
}

/// The library, which is loaded once and never unloaded.
pub(crate) fn load() -> Result<&'static Ucx> {
    static LOADED: OnceLock<Result<Ucx>> = OnceLock::new();
    LOADED.get_or_init(load_once).as_ref().map_err(Error::clone)
}

fn load_once() -> Result<Ucx> {
    let remedy = format!("install UCX {}.{} or later (Debian: libucx0)", OLDEST.0, OLDEST.1);
    // SAFETY: this is UCX's own soname, and its initialisers need nothing of the caller.
    with_variables(AT_LOAD, || unsafe { transport_launch::library::load(&[SONAME], &remedy) })?;
    // SAFETY: the library is loaded already, and the bindings were generated from its headers.
    let ucx =
        unsafe { Ucx::new(SONAME) }.map_err(|cause| error!(Unavailable, "{cause}: {remedy}"))?;
    let (major, minor, _) = version(&ucx);
    if (major, minor) < OLDEST {
        return Err(error!(Unavailable, "UCX {major}.{minor} is too old: {remedy}"));
    }
    if std::env::var_os("UCX_LOG_LEVEL").is_none() {
        // SAFETY: the handler is a plain function, which any thread may call at any time.
        unsafe { ucx.ucs_log_push_handler(log_line) };
    }
    Ok(ucx)
}

/// Runs `call` with more variables in the environment.
///
/// `setenv` may free the list while another thread reads it. This swaps in a longer copy, and
/// frees neither.
fn with_variables<T>(variables: &[&'static CStr], call: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        safe static environ: AtomicPtr<*const c_char>;
    }
    let original = environ.load(Ordering::Acquire);
    let mut longer: Vec<_> = variables.iter().map(|variable| variable.as_ptr()).collect();
    if !original.is_null() {
        // SAFETY: the list ends with a null, at which the reading stops.
        let entries = (0..).map(|index| unsafe { *original.add(index) });
        longer.extend(entries.take_while(|entry| !entry.is_null()));
    }
    longer.push(ptr::null());
    let longer = longer.leak().as_mut_ptr();
    environ.store(longer, Ordering::Release);
    let result = call();
    // If someone has set a variable meanwhile, their list stays.
    let _ = environ.compare_exchange(longer, original, Ordering::AcqRel, Ordering::Relaxed);
    result
}

pub(crate) fn version(ucx: &Ucx) -> (u32, u32, u32) {
    let (mut major, mut minor, mut release) = (0, 0, 0);
    // SAFETY: it only writes the three numbers.
    unsafe { ucx.ucp_get_version(&mut major, &mut minor, &mut release) };
    (major, minor, release)
}

/// The error for a status other than success.
#[cold]
pub(crate) fn failure(ucx: &Ucx, status: ucs_status_t, doing: &str) -> Error {
    // SAFETY: every status has a static text.
    let text = unsafe { CStr::from_ptr(ucx.ucs_status_string(status)) }.to_string_lossy();
    error!(Fabric, "UCX could not {doing}: {text}")
}

/// Runs a call that sets something up. An error includes what UCX logged meanwhile.
pub(crate) fn set_up(ucx: &Ucx, doing: &str, call: impl FnOnce() -> ucs_status_t) -> Result<()> {
    COMPLAINT.with_borrow_mut(String::clear);
    let status = call();
    if status == UCS_OK {
        return Ok(());
    }
    let error = failure(ucx, status, doing);
    Err(match COMPLAINT.take().as_str() {
        "" => error,
        complaint => error!(Fabric, "{error} ({complaint})"),
    })
}

unsafe extern "C" {
    fn vsnprintf(to: *mut c_char, len: usize, format: *const c_char, list: *mut c_void) -> c_int;
}

/// UCX would print these lines amid the application's output, a peer's normal exit included.
unsafe extern "C" fn log_line(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: ucs_log_level_t,
    _component: *const ucs_log_component_config_t,
    format: *const c_char,
    arguments: *mut c_void,
) -> ucs_log_func_rc_t {
    if !matches!(level, UCS_LOG_LEVEL_ERROR | UCS_LOG_LEVEL_WARN) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    let mut line = [0; 512];
    // SAFETY: UCX passes a format with its arguments, and `vsnprintf` ends the line with a NUL.
    let line = unsafe {
        vsnprintf(line.as_mut_ptr(), line.len(), format, arguments);
        CStr::from_ptr(line.as_ptr()).to_string_lossy()
    };
    tracing::debug!("UCX: {line}");
    if level == UCS_LOG_LEVEL_ERROR {
        // A thread that is ending has no error to explain.
        let _ = COMPLAINT.try_with(|complaint| complaint.replace(line.into_owned()));
    }
    UCS_LOG_FUNC_RC_STOP
}
