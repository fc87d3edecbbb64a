//! Protection and nothing else, which starts by itself.
//!
//! The shared library is what `lastcall env` puts in `LD_PRELOAD`. `capi/install` makes the object
//! file behind `lastcall::protect` from the static one.

#![cfg(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]

use lastcall_protect::{inject, install};

/// The program's libraries have run their constructors by now, and may have started a driver.
/// Protection takes over the exit handlers that they have registered.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = protect_quietly;

/// Most processes of an environment have no use for a GPU, so their output stays as it is.
extern "C" fn protect_quietly() {
    keeping_errno(install::protect_quietly);
}

/// `capi/protect.c` calls this first, in a program that was linked with protection on purpose.
#[unsafe(no_mangle)]
extern "C" fn lastcall_protect_first() {
    keeping_errno(|| {
        if let Err(error) = lastcall_protect::protect() {
            inject::warn(format_args!("{error}"));
        }
    });
}

/// C promises that `errno` is zero when `main` begins.
fn keeping_errno(job: fn()) {
    // SAFETY: the function returns the address of this thread's own variable.
    unsafe {
        let before = *libc::__errno_location();
        job();
        *libc::__errno_location() = before;
    }
}

// A program may bring a newer libgcc_s than the system's, and would not get it if this library had
// loaded the system's first. So the shared library has the unwinder linked in.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}
