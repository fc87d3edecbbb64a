//! One call that keeps any CUDA, OpenCL or Level Zero code in the process from crashing at exit.
//!
//! ```
//! if let Err(error) = lastcall_protect::protect() {
//!     eprintln!("{error}");
//! }
//! // Use cudarc, candle, opencl3 or any other GPU library as before.
//! ```

// The modules, from the bottom up. Each imports only from those before it.
//
// - `inject` changes a running process: symbol tables, thunks, and the dynamic linker's events.
// - `api` knows the drivers, with one model for each API.
// - `tracker` knows what work and which callbacks are unfinished, and drains them.
// - `language` knows when Python and the JVM end.
// - `fence` keeps threads and work out of the drivers while they end.
// - `observer` is where `lastcall check` attaches.
// - `exit` follows the process through `exit`, `hooks` stands in for libc, and `dispatch` for the
//   drivers.
// - `install` switches it all on.
//
// Those that are public are so for the `lastcall` command alone, and may change in any release.

mod error;

#[cfg(supported)]
#[doc(hidden)]
pub mod api;
#[cfg(supported)]
mod dispatch;
#[cfg(supported)]
#[doc(hidden)]
pub mod exit;
#[cfg(supported)]
mod fence;
#[cfg(supported)]
mod hooks;
#[cfg(supported)]
#[doc(hidden)]
pub mod inject;
#[cfg(supported)]
#[doc(hidden)]
pub mod install;
#[cfg(supported)]
#[doc(hidden)]
pub mod language;
#[cfg(supported)]
#[doc(hidden)]
pub mod observer;
#[cfg(supported)]
#[doc(hidden)]
pub mod tracker;

pub use self::error::{Error, ErrorKind};

/// Protects the exit of this process, as `lastcall run` does from outside.
///
/// Call it before the first driver call, best as the first line of `main`. It covers all CUDA,
/// OpenCL and Level Zero code in the process, in libraries that are loaded before or after it. When
/// the process exits:
///
/// 1. Other threads are held at their next driver call, and the work in flight gets half a second.
/// 2. The program's exit handlers and destructors run, while the drivers still work.
/// 3. The drivers' own exit handlers run. If a driver is still busy they are skipped, which leaks
///    what the system is about to reclaim anyway.
///
/// It starts no driver and no thread, and cannot be undone. It may be called any number of times,
/// from any thread, and by any number of copies of this crate. It succeeds on a machine that has no
/// driver. The library that calls it stays loaded from then on.
///
/// To see the drivers' calls it rewrites, in this process's memory, the symbol tables of the
/// drivers' libraries, a few of libc's entries, and the slots that were bound to those. No code is
/// changed, and each page gets its protection back.
///
/// # Errors
///
/// The error says what is not covered. That part of the program runs as it would have without the
/// call, so it is reasonable to log the error and go on. See [`ErrorKind`].
pub fn protect() -> Result<(), Error> {
    #[cfg(supported)]
    return install::protect();
    #[cfg(not(supported))]
    Err(Error::new(
        ErrorKind::Unsupported,
        "nothing is protected: that needs Linux on x86-64 or aarch64, and glibc as a shared library",
    ))
}
