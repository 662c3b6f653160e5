//! A client of PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` serve.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::mpsc;
use std::time::Duration;
use std::{ptr, slice, thread};

use transport_core::{Result, error};

use super::joining::{await_ranks, join_timeout};
use super::launcher::{ANSWER_TIME, Launcher};
use crate::{cannot, library};

// The part of pmix_common.h that is used here. It is the same from PMIx 2 on.
const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;
const GLOBAL_SCOPE: u8 = 3;
const EVERY_RANK: u32 = u32::MAX - 1;

#[repr(C)]
#[derive(Clone, Copy)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    uint32: u32,
    bytes: Bytes,
    widest: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes {
    start: *const u8,
    len: usize,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

#[derive(Clone, Copy)]
struct Api {
    init: unsafe extern "C" fn(*mut Proc, *const Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(&Proc, *const c_char, *const Info, usize, &mut *mut Value) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Api {
    fn load() -> Result<Self> {
        let remedy = "the launcher speaks PMIx, so install its library (Debian: libpmix2) or put \
                      the launcher's own on LD_LIBRARY_PATH";
        // SAFETY: libpmix is sound to load, and the fields' types are those of pmix.h.
        unsafe {
            let pmix = library::load(&["libpmix.so.2", "libpmix.so"], remedy)?;
            Ok(Api {
                init: library::function(pmix, "PMIx_Init")?,
                put: library::function(pmix, "PMIx_Put")?,
                commit: library::function(pmix, "PMIx_Commit")?,
                fence: library::function(pmix, "PMIx_Fence")?,
                get: library::function(pmix, "PMIx_Get")?,
                finalize: library::function(pmix, "PMIx_Finalize")?,
                error_string: library::function(pmix, "PMIx_Error_string")?,
            })
        }
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(error!(Unavailable, "the launcher's PMIx server fails {call}: {cause}"))
    }

    /// The bytes of a value of type `kind`, which is `UINT32` or `BYTE_OBJECT`.
    fn fetch(&self, owner: Proc, key: &CStr, kind: u16) -> Result<Vec<u8>> {
        let mut value = ptr::null_mut();
        // SAFETY: the key is a C string, and there are no directives.
        let status = unsafe { (self.get)(&owner, key.as_ptr(), ptr::null(), 0, &mut value) };
        self.check("PMIx_Get", status)?;
        // SAFETY: success gives us a value from `malloc`, whose kind says which field is set.
        unsafe {
            let bytes = match value.as_ref().filter(|value| value.kind == kind) {
                Some(Value { kind: UINT32, data }) => Ok(data.uint32.to_le_bytes().to_vec()),
                Some(Value { data, .. }) if !data.bytes.start.is_null() => {
                    let copy = slice::from_raw_parts(data.bytes.start, data.bytes.len).to_vec();
                    libc::free(data.bytes.start as *mut c_void);
                    Ok(copy)
                }
                _ => Err(error!(Invalid, "the PMIx value {key:?} has the wrong type")),
            };
            libc::free(value.cast());
            bytes
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Client {
    api: Api,
    me: Proc,
    size: u32,
    join_timeout: Duration,
}

impl Client {
    pub(super) fn connect() -> Result<Self> {
        let _guard = library::Guard::new();
        let (api, join_timeout) = (Api::load()?, join_timeout()?);
        let start = move || {
            let mut me = Proc { namespace: [0; 256], rank: 0 };
            // SAFETY: `me` is writable, and there are no directives.
            api.check("PMIx_Init", unsafe { (api.init)(&mut me, ptr::null(), 0) })?;
            let size = api.fetch(Proc { rank: EVERY_RANK, ..me }, c"pmix.job.size", UINT32)?;
            Ok(Client { api, me, size: bytemuck::pod_read_unaligned(&size), join_timeout })
        };
        let patience = ANSWER_TIME.min(join_timeout);
        on_a_thread(start)?.recv_timeout(patience).map_err(|_| {
            error!(TimedOut, "the launcher's PMIx server did not answer within {patience:?}")
        })?
    }

    /// `mine` is never empty, since PMIx drops empty values.
    fn exchange(self, key: &CStr, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        let Client { api, me, size, .. } = self;
        let bytes = Bytes { start: mine.as_ptr(), len: mine.len() };
        let value = Value { kind: BYTE_OBJECT, data: Data { bytes } };
        let yes = Value { kind: BOOL, data: Data { flag: true } };
        let mut collect = Info { key: [0; 512], flags: 0, value: yes };
        let name = b"pmix.collect";
        collect.key[..name.len()].copy_from_slice(name);
        // SAFETY: every pointer is to a live value of the declared type, which PMIx only copies.
        unsafe {
            api.check("PMIx_Put", (api.put)(GLOBAL_SCOPE, key.as_ptr(), &value))?;
            api.check("PMIx_Commit", (api.commit)())?;
            let all = Proc { rank: EVERY_RANK, ..me };
            api.check("PMIx_Fence", (api.fence)(&all, 1, &collect, 1))?;
        }
        (0..size).map(|rank| api.fetch(Proc { rank, ..me }, key, BYTE_OBJECT)).collect()
    }
}

impl Launcher for Client {
    fn place(&self) -> (u32, u32) {
        (self.me.rank, self.size)
    }

    fn all_gather(&mut self, round: u64, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        let key = CString::new(format!("transport.{round}")).expect("it holds no NUL");
        let (client, padded) = (*self, [mine, &[0]].concat());
        let outcome = on_a_thread(move || client.exchange(&key, &padded))?;
        let mut all = await_ranks(self.join_timeout, |time| outcome.recv_timeout(time).ok())??;
        all.iter_mut().for_each(|part| _ = part.pop());
        Ok(all)
    }

    fn finish(&mut self) {
        // SAFETY: it matches our one `PMIx_Init`, and there are no directives.
        unsafe { (self.api.finalize)(ptr::null(), 0) };
    }
}

/// Lets the caller give up on `work`. PMIx's own time limits need a server that answers.
fn on_a_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<mpsc::Receiver<T>> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .name("transport-pmix".into())
        .spawn(move || _ = sender.send(work()))
        .map_err(cannot("start a thread"))?;
    Ok(receiver)
}
