//! The thunks: numbered entry points, each of which can stand in for one driver function.

#![allow(missing_docs, missing_debug_implementations, reason = "this is no public API")]

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod arguments;

use self::arch::{THUNK_BYTES, thunks};
pub(crate) use self::arguments::set_handler;
pub use self::arguments::{Arguments, COUNT, Caller, MOST_WORDS};

pub(crate) fn address(number: usize) -> usize {
    thunks as *const () as usize + number * THUNK_BYTES
}

pub(crate) fn is_thunk(function: usize) -> bool {
    (address(0)..address(COUNT)).contains(&function)
}
