//! The part of an executable's start-up code that glibc before 2.34 links into each one.
//!
//! glibc's own version cannot go into a shared object, which the command is. Newer releases refer to
//! neither function.

use std::ffi::c_int;
use std::{mem, slice};

type Constructor = unsafe extern "C" fn(c_int, usize, usize);

unsafe extern "C" {
    static __ehdr_start: u8;
    /// Tags and their values, up to a zero tag.
    static _DYNAMIC: [usize; 2];
}

fn dynamic_value(tag: usize) -> usize {
    // SAFETY: reading stops at the zero tag.
    let entries = (0..).map(|index| unsafe { *(&raw const _DYNAMIC).add(index) });
    let mut entries = entries.take_while(|entry| entry[0] != 0);
    entries.find(|entry| entry[0] == tag).map_or(0, |entry| entry[1])
}

/// Runs the command's constructors. One of them gives `std` the arguments.
#[unsafe(no_mangle)]
unsafe extern "C" fn __libc_csu_init(argc: c_int, argv: usize, environment: usize) {
    const DT_INIT_ARRAY: usize = 25;
    const DT_INIT_ARRAYSZ: usize = 27;
    let start = &raw const __ehdr_start as usize + dynamic_value(DT_INIT_ARRAY);
    let count = dynamic_value(DT_INIT_ARRAYSZ) / mem::size_of::<Constructor>();
    // SAFETY: the tags give the list's offset and size, and libc calls this once, before `main`.
    unsafe {
        for constructor in slice::from_raw_parts(start as *const Constructor, count) {
            constructor(argc, argv, environment);
        }
    }
}

/// The dynamic linker runs the destructors.
#[unsafe(no_mangle)]
extern "C" fn __libc_csu_fini() {}
