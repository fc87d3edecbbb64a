//! Running user code on behalf of a thread that must go on.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `f`, and turns a panic into a sentence about `what`.
#[inline]
pub(crate) fn catch<R>(what: impl std::fmt::Display, f: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(f)).map_err(|payload| {
        if let Some(message) = payload.downcast_ref::<&str>() {
            format!("{what} panicked: {message}")
        } else if let Some(message) = payload.downcast_ref::<String>() {
            format!("{what} panicked: {message}")
        } else {
            // Dropping a payload of an unknown type could panic again.
            std::mem::forget(payload);
            format!("{what} panicked")
        }
    })
}
