//! One call that keeps CUDA, OpenCL, Vulkan and OpenGL code from crashing when the process exits.
//!
//! ```
//! if let Err(error) = lastcall_protect::protect() {
//!     eprintln!("{error}");
//! }
//! // Use cudarc, candle, wgpu, opencl3 or any other GPU library as before.
//! ```

// The folders, from the bottom up:
//
// - `inject` changes a running process: its symbol tables and its lists of ELF destructors.
// - `vendor` knows which libraries are a GPU vendor's.
// - `exit` keeps those from tearing themselves down, and states the protocol.
//
// The modules that are public are so for the `lastcall` command alone, and may change in any release.

mod error;

#[cfg(supported)]
#[doc(hidden)]
pub mod exit;
#[cfg(supported)]
#[doc(hidden)]
pub mod inject;
#[cfg(supported)]
#[doc(hidden)]
pub mod install;
#[cfg(supported)]
mod python;
#[cfg(supported)]
mod request;
#[cfg(supported)]
mod settings;
#[cfg(supported)]
#[doc(hidden)]
pub mod vendor;

pub use self::error::{Error, ErrorKind};

/// Protects the exit of this process, as `lastcall run` does from outside.
///
/// GPU programs crash after `main` because a driver tears itself down while a destructor or another
/// thread still uses it. After this call the drivers and their libraries, such as the CUDA runtime
/// and cuBLAS, skip their teardown, and work until the process is gone. The program's own exit
/// handlers and destructors run as they always did.
///
/// It can be called at any time, also after a driver has started, any number of times, and from any
/// thread. It starts no driver and no thread, adds nothing to a driver call, and succeeds on a machine
/// that has no driver. It cannot be undone, and the library that calls it stays loaded.
///
/// `LASTCALL_KEEP` names more libraries to keep alive, and `LASTCALL_TRACE=1` shows what is done.
///
/// # Errors
///
/// After an error the program runs as it would have without the call, so it is reasonable to log the
/// error and go on. See [`ErrorKind`].
pub fn protect() -> Result<(), Error> {
    #[cfg(supported)]
    return install::protect().inspect(|()| install::report_unmatched_patterns());
    #[cfg(not(supported))]
    Err(Error::new(
        ErrorKind::Unsupported,
        "nothing is protected: that needs Linux on x86-64 or aarch64, and glibc as a shared library",
    ))
}
