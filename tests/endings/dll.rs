//! The endings as a Windows DLL, for the test's executable to load. It is no example, but cargo
//! builds no test as a library.

#![cfg(windows)]

#[path = "main.rs"]
mod endings;

use endings::*;

#[unsafe(no_mangle)]
extern "C" fn run_ending() -> u8 {
    std::panic::catch_unwind(endings::main).map_or(101, |_| host::STATUS)
}
