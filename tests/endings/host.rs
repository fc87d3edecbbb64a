//! What the program around the library does: its output, its exit handlers and its status.

use std::time::Duration;

/// Not 0, 1 or 101, so that no accident produces it.
pub const STATUS: u8 = 7;
/// Long enough for a kernel to be still running when exit begins.
pub const A_WHILE: Duration = Duration::from_millis(30);

pub const C_OUTPUT: &str = "[buffered by C]";
pub const RUST_OUTPUT: &str = "[buffered by Rust]";
pub const HANDLER_OUTPUT: &str = "[the host's handler ran]";

/// Leaves text in both of the process's buffers for standard output.
pub fn buffer_output() {
    print_in_c(C_OUTPUT);
    print!("{RUST_OUTPUT}");
    // Nothing would flush it in a DLL, or after C's `exit`.
    if cfg!(windows) {
        std::io::Write::flush(&mut std::io::stdout()).unwrap();
    }
}

pub fn print_in_c(text: &str) {
    // SAFETY: the precision keeps `printf` within the text.
    unsafe { libc::printf(c"%.*s".as_ptr(), text.len() as libc::c_int, text.as_ptr()) };
}

pub fn at_exit(handler: extern "C" fn()) {
    // In a DLL, only this name reaches the executable's list.
    unsafe extern "C" {
        #[cfg_attr(windows, link_name = "_crt_atexit")]
        fn atexit(handler: extern "C" fn()) -> libc::c_int;
    }
    // SAFETY: the handler is a function of the executable, and aborts rather than unwinds.
    assert_eq!(unsafe { atexit(handler) }, 0);
}

/// Called before the driver loads, this keeps the process alive after the driver's own handlers.
pub fn add_slow_exit_handler() {
    extern "C" fn handler() {
        std::thread::sleep(Duration::from_millis(200));
        print_in_c(HANDLER_OUTPUT);
    }
    at_exit(handler);
}

/// Runs the exit handlers, which Rust's `process::exit` skips on Windows.
pub fn exit() -> ! {
    if cfg!(windows) {
        // SAFETY: the C runtime lets one thread at a time into `exit`.
        unsafe { libc::exit(STATUS.into()) }
    }
    std::process::exit(STATUS.into())
}

pub fn wait_for_exit() -> ! {
    loop {
        std::thread::park();
    }
}
