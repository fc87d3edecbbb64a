//! The thunks: numbered entry points, each of which can stand in for one driver function.

use super::arch::{THUNK_BYTES, thunks};
pub(crate) use super::arguments::set_handler;
pub use super::arguments::{Arguments, COUNT, Caller, MOST_WORDS};
pub(crate) use crate::with_return_address;

pub(crate) fn address(number: usize) -> usize {
    thunks as *const () as usize + number * THUNK_BYTES
}

pub(crate) fn is_thunk(function: usize) -> bool {
    (address(0)..address(COUNT)).contains(&function)
}
