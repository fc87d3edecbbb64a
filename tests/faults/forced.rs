//! Makes a driver's function fail at the door.

use std::ffi::{CStr, c_char};

use libloading::Library;

fn door_function<F: Copy>(name: &str) -> F {
    // SAFETY: the door is never unloaded, and each caller gives the type that door.h declares.
    unsafe { *Library::new(testkit::fixtures().join("libdoor.so")).unwrap().get(name).unwrap() }
}

/// The next `count` calls of `function` return `code`, and have no effect.
pub fn fail(function: &CStr, code: i32, count: u32) {
    let fail: extern "C" fn(*const c_char, i32, u32) = door_function("door_fail");
    fail(function.as_ptr(), code, count);
}

/// Lets `count` calls succeed before those that [`fail`].
pub fn spare(count: u32) {
    door_function::<extern "C" fn(u32)>("door_spare")(count);
}

pub fn failures_left() -> u32 {
    door_function::<extern "C" fn() -> u32>("door_failures_left")()
}
