//! The entry point of the `lastcall` command.
//!
//! This file is linked into a shared object (see `build.rs`), but rustc compiles it for an
//! executable, whose way of reaching thread-locals no shared object can use. So it holds no logic.

#![no_main]

use std::ffi::c_int;

/// The dynamic linker's path in the x86-64 ABI. Linkers write it only into executables.
#[cfg(target_arch = "x86_64")]
#[used]
#[unsafe(link_section = ".interp")]
static INTERPRETER: [u8; 28] = *b"/lib64/ld-linux-x86-64.so.2\0";

#[cfg(target_arch = "aarch64")]
#[used]
#[unsafe(link_section = ".interp")]
static INTERPRETER: [u8; 27] = *b"/lib/ld-linux-aarch64.so.1\0";

/// Bypasses Rust's start-up code, which would ignore `SIGPIPE` and reopen closed standard streams:
/// the program must inherit both as they were.
#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    lastcall_check::main().into()
}

/// The start-up code of each library calls this function, if there is one, before the library's
/// constructors. So the probe starts before any of those, although a preloaded library's own
/// constructors come last.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    lastcall_check::start_probe();
}

/// lastcall's own handles look this up, to tell `lastcall memory` of their cache.
#[unsafe(no_mangle)]
extern "C" fn lastcall_note_cached(memory: usize, is_idle: bool) {
    lastcall_check::note_cached(memory, is_idle);
}

/// In a program that is built for `gprof`, or that is this command, the executable's function of that
/// name hides the one above.
#[used]
#[unsafe(link_section = ".init_array.00001")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start_probe() {
        lastcall_check::start_probe();
    }
    start_probe
};

// A program may bring a newer libgcc_s than the system's, and would not get it if the probe had
// loaded the system's first. So the unwinder is linked in.
#[link(name = "gcc_eh", kind = "static", modifiers = "+whole-archive")]
unsafe extern "C" {}
