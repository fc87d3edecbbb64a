//! `pthread_exit` from `main`. Rust's own `main` aborts on that, so this one is C's.

#![no_main]
// The shared modules have more than this ending uses.
#![allow(dead_code)]

mod host;
mod judge;
mod peers;
mod rig;

use std::ffi::{c_int, c_void};
use std::{ptr, thread};

use judge::Ending;

const HOOK_OUTPUT: &str = "[the hook ran]";

unsafe extern "C-unwind" {
    fn pthread_exit(result: *mut c_void) -> !;
}

/// The end of the main thread is not the end of the process, so the worker's device still works.
/// Drivers' own threads never end, which is why the worker has to call `exit`.
fn main_calls_pthread_exit() {
    let mut rig = rig::open_warm();
    // SAFETY: it takes no argument.
    let main_thread = unsafe { libc::pthread_self() };
    thread::spawn(move || {
        // SAFETY: the main thread is joinable, and nothing else joins it.
        assert_eq!(unsafe { libc::pthread_join(main_thread, ptr::null_mut()) }, 0);
        rig.launch(host::A_WHILE / 3).unwrap();
        assert_eq!(rig.launches().unwrap(), 2);
        rig.launch(host::A_WHILE).unwrap();
        lastcall::testing::linger(host::A_WHILE / 3);
        host::exit()
    });
}

/// With no driver loaded, the process ends when its last thread does, and the library's own must
/// not keep it alive. The guard then starts threads again, whose end must not be a second `exit`.
fn last_thread_ends() {
    host::add_slow_exit_handler();
    rig::RUNTIME.on_shutdown(|| println!("{HOOK_OUTPUT}")).unwrap();
}

// SAFETY: `no_main` leaves this symbol to be defined here, and this is its signature.
#[unsafe(no_mangle)]
extern "C-unwind" fn main(_: c_int, _: *const *const u8) -> c_int {
    judge::main(&[
        Ending::new("main_calls_pthread_exit", main_calls_pthread_exit),
        Ending::new("last_thread_ends", last_thread_ends)
            .without_driver()
            .status(0)
            .prints(HOOK_OUTPUT)
            .prints(host::HANDLER_OUTPUT),
    ]);
    // SAFETY: the only frame that this unwinds has nothing left to drop.
    unsafe { pthread_exit(ptr::null_mut()) }
}
