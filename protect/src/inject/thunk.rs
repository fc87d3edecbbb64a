//! The thunks: numbered entry points, each of which can stand in for one driver function.

pub(crate) use super::arch::with_return_address;
use super::arch::{THUNK_BYTES, thunks};
pub(crate) use super::arguments::set_handler;
pub use super::arguments::{Arguments, COUNT, Caller, MOST_WORDS};

pub(crate) fn address(number: usize) -> usize {
    thunks as *const () as usize + number * THUNK_BYTES
}

pub(crate) fn is_thunk(function: usize) -> bool {
    (address(0)..address(COUNT)).contains(&function)
}
