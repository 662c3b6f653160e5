//! Errors and panics as `pami_result_t`.

use std::cell::RefCell;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use transport::{Error, ErrorKind, Result, error};

use super::arguments::List;

pub(super) type Code = c_int;

pub(super) const SUCCESS: Code = 0;
const ERROR: Code = 1;
const INVAL: Code = 2;
const UNIMPL: Code = 3;
pub(super) const EAGAIN: Code = 4;

thread_local! {
    static LAST_FAILURE: RefCell<Option<(&'static str, Error)>> = const { RefCell::new(None) };
}

/// Runs the body of a function.
#[inline(always)]
pub(super) fn answer(function: &'static str, body: impl FnOnce() -> Result<()>) -> Code {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => SUCCESS,
        Ok(Err(error)) => failure(function, error),
        Err(_) => failure(function, error!(Fabric, "the library has a bug: see standard error")),
    }
}

/// Keeps an error for `PAMI_Error_text`, and gives its code.
#[cold]
pub(super) fn failure(what: &'static str, error: Error) -> Code {
    use ErrorKind::*;
    let code = match error.kind() {
        Busy => EAGAIN,
        Invalid | OutOfBounds | TooLarge | Misaligned | BadHandle | StaleHandle => INVAL,
        Truncated { .. } | Mismatch => INVAL,
        Unsupported => UNIMPL,
        _ => ERROR,
    };
    // There is nowhere to keep it while the thread ends.
    let _ = LAST_FAILURE.try_with(|last| last.replace(Some((what, error))));
    code
}

#[unsafe(no_mangle)]
unsafe extern "C" fn PAMI_Error_text(string: List<u8>, capacity: usize) -> usize {
    let describe = |(what, error): &(&str, Error)| format!("{what}: {error}");
    let text = LAST_FAILURE.try_with(|last| last.borrow().as_ref().map(describe));
    let text = text.ok().flatten().unwrap_or_else(|| "no call of this thread has failed".into());
    let len = text.floor_char_boundary(capacity.saturating_sub(1));
    let bytes = text.bytes().take(len).chain([0]).take(capacity);
    string.fill(bytes, "the string").map_or(0, |()| len)
}
