//! The loaded library, its return codes, and ownership of its objects.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{LazyLock, OnceLock};

use libfabric_sys::{self as sys, call};
use parking_lot::{Mutex, MutexGuard};
use transport_core::{Error, Result, error};
use transport_launch::library::{Guard, function, load};

/// The functions that libfabric exports.
pub struct Library {
    pub version: (u32, u32),
    pub getinfo: sys::fi_getinfo,
    pub dupinfo: sys::fi_dupinfo,
    pub freeinfo: sys::fi_freeinfo,
    pub fabric: sys::fi_fabric,
    strerror: sys::fi_strerror,
}

impl Library {
    /// Loads the library, once.
    pub fn get() -> Result<&'static Library> {
        static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(Library::load);
        LIBRARY.as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Library> {
        const REMEDY: &str = "install libfabric 1.17 or later (Debian: libfabric1; Fedora and \
                              conda-forge: libfabric), or add its folder to LD_LIBRARY_PATH";
        // SAFETY: libfabric is sound to load, and these are its functions' types.
        unsafe {
            let library = load(&["libfabric.so.1"], REMEDY)?;
            let version = function::<sys::fi_version>(library, "fi_version")?();
            let (major, minor) = (version >> 16, version & 0xffff);
            if version < sys::API_VERSION {
                return Err(error!(Unavailable, "libfabric {major}.{minor} is too old: {REMEDY}"));
            }
            Ok(Library {
                version: (major, minor),
                getinfo: function(library, "fi_getinfo")?,
                dupinfo: function(library, "fi_dupinfo")?,
                freeinfo: function(library, "fi_freeinfo")?,
                fabric: function(library, "fi_fabric")?,
                strerror: function(library, "fi_strerror")?,
            })
        }
    }
}

/// The error for a positive libfabric code.
#[cold]
pub fn failure(what: &str, code: c_int) -> Error {
    // SAFETY: `fi_strerror` takes any number and returns a string that stays.
    let cause = Library::get().map(|library| unsafe { text((library.strerror)(code)) });
    error!(Fabric, "libfabric's {what} failed: {}", cause.unwrap_or_default())
}

/// Turns the return code of the call `what` into a result.
pub fn check(what: &str, code: c_int) -> Result<()> {
    if code < 0 { Err(failure(what, -code)) } else { Ok(()) }
}

/// Copies a C string.
///
/// # Safety
/// `string` must be one, or null.
pub unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

/// An open libfabric object, closed when dropped.
pub struct Object<T>(NonNull<T>);

// SAFETY: objects belong to no thread. Every use goes through the raw pointer, under the
// threading level that the domain was opened with.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// Takes the object that the call `what` stores through the pointer given to `open`.
    ///
    /// # Safety
    /// `T` must start with a `fid`, and what the object was opened from must outlive it.
    pub unsafe fn open(what: &str, open: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self> {
        let mut object = ptr::null_mut();
        check(what, open(&raw mut object))?;
        NonNull::new(object).map(Object).ok_or_else(|| failure(what, libc::EINVAL))
    }

    /// The object, for calls through its tables.
    #[inline]
    pub fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }

    /// The header that all objects share.
    pub fn fid(&self) -> *mut sys::fid {
        self.raw().cast()
    }

    /// Binds `other` to this object.
    ///
    /// # Safety
    /// Both must be of one domain, and be closed in the order that libfabric asks for.
    pub unsafe fn bind<U>(&self, other: &Object<U>, flags: u64) -> Result<()> {
        // SAFETY: both are open.
        check("fi_bind", unsafe { call!(self.fid(), ops.bind(self.fid(), other.fid(), flags)) })
    }

    /// Enables an endpoint or a region, once it is bound.
    pub fn enable(&self) -> Result<()> {
        let command = sys::FI_ENABLE as c_int;
        // SAFETY: the object is open, and the command takes no argument.
        let code = unsafe { call!(self.fid(), ops.control(self.fid(), command, ptr::null_mut())) };
        check("fi_enable", code)
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and is not used again.
        let code = unsafe { call!(self.fid(), ops.close(self.fid())) };
        if let Err(error) = check("fi_close", code) {
            tracing::debug!(%error, object = std::any::type_name::<T>());
        }
    }
}

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// Held around libfabric's set-up calls. They see our defaults for the variables that the user
/// has not set, and whatever they do to signal handlers and affinity is undone.
///
/// Providers take settings from the environment only, and `setenv` may free the array under
/// another thread's `getenv`. So a longer array, which is never freed, stands in for a while.
pub struct SetUp {
    before: *mut *mut c_char,
    during: *mut *mut c_char,
    _signals: Guard,
    _turn: MutexGuard<'static, ()>,
}

impl SetUp {
    /// Begins a set-up. The first one's `defaults` hold for the life of the process.
    pub fn begin(defaults: impl FnOnce() -> Vec<String>) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        static DEFAULTS: OnceLock<Vec<CString>> = OnceLock::new();
        let turn = TURN.lock();
        let defaults = DEFAULTS
            .get_or_init(|| defaults().into_iter().filter_map(|d| CString::new(d).ok()).collect());
        let before = Self::environment().load(Ordering::Acquire);
        let mut entries = Vec::new();
        // SAFETY: the environment is null or an array that ends with null.
        unsafe {
            while !before.is_null() && !before.add(entries.len()).read().is_null() {
                entries.push(before.add(entries.len()).read());
            }
        }
        // `getenv` finds the first entry of a name, so the user's wins.
        entries.extend(defaults.iter().map(|entry| entry.as_ptr().cast_mut()));
        entries.push(ptr::null_mut());
        let during = entries.leak().as_mut_ptr();
        Self::environment().store(during, Ordering::Release);
        SetUp { before, during, _signals: Guard::new(), _turn: turn }
    }

    fn environment() -> &'static AtomicPtr<*mut c_char> {
        // SAFETY: `environ` is an aligned pointer that lives as long as the process.
        unsafe { AtomicPtr::from_ptr(&raw mut environ) }
    }
}

impl Drop for SetUp {
    fn drop(&mut self) {
        // If a provider has added a variable meanwhile, its array has to stay.
        let (release, relaxed) = (Ordering::Release, Ordering::Relaxed);
        let _ = Self::environment().compare_exchange(self.during, self.before, release, relaxed);
    }
}
