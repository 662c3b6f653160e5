//! The functions and variables of `include/pami.h`.
//!
//! Handles are numbers that are looked up and never used twice, so a stale or made-up one is
//! refused. Other pointers can only be checked for null: every function here is unsafe because it
//! trusts that they, and the memory that they describe, are as the header says.

#![allow(non_snake_case, reason = "the names are PAMI's")]

mod arguments;
mod client;
mod collective;
mod configuration;
mod context;
mod geometry;
mod messages;
mod registry;
mod result;
mod rma;
mod slot;
mod types;

/// A client, context, type or geometry. C sees a pointer.
type Handle = usize;
/// The caller's own word, which C sees as a pointer too.
type Cookie = usize;
type EventFunction = Option<unsafe extern "C" fn(Handle, Cookie, result::Code)>;

/// Defines variables that C only reads.
macro_rules! variables {
    ($($name:ident: $type:ty = $value:expr;)*) => {$(
        #[unsafe(no_mangle)]
        static $name: $type = $value;
    )*};
}
use variables;

/// Defines functions that answer with a `pami_result_t`, from bodies that give a `Result`.
macro_rules! functions {
    ($(fn $name:ident($($argument:tt: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $crate::c::result::Code {
            $crate::c::result::answer(stringify!($name), || $body)
        }
    )*};
}
use functions;

variables! {
    PAMI_CLIENT_NULL: Handle = 0;
    PAMI_CONTEXT_NULL: Handle = 0;
    PAMI_TYPE_NULL: Handle = 0;
    PAMI_GEOMETRY_NULL: Handle = 0;
    PAMI_ALGORITHM_NULL: usize = 0;
    PAMI_ENDPOINT_NULL: u32 = u32::MAX;
    PAMI_ALL_CONTEXTS: usize = usize::MAX;
}
