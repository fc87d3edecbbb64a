//! Changes a running process, knowing nothing of drivers.
//!
//! Every way of finding a function (the PLT, the GOT, `dlsym` under any flags) reads the symbol
//! table of the library that defines it. So one changed entry redirects all who bind later, and
//! `Redirects::rebind` catches those who have bound already.

#![allow(missing_docs, missing_debug_implementations, reason = "this is no public API")]

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod arguments;
mod destructors;
mod hook;
mod image;
pub mod loader;
mod symbols;
pub mod thunk;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::destructors::Destructors;
pub use self::hook::{AnyHook, Hook};
pub use self::image::Image;
pub use self::symbols::Redirects;

/// The kernel's id of the current thread. glibc has a function for it only since 2.30.
pub fn thread_id() -> u32 {
    // SAFETY: the call takes no argument and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes a line to standard error in one piece, without `std`'s lock, which a held thread may own.
pub fn warn(message: std::fmt::Arguments<'_>) {
    let line = format!("lastcall: {message}\n");
    // SAFETY: the pointer and the length describe `line`.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}
