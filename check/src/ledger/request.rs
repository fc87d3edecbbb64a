//! How a thread is asked for a snapshot. It answers in the ledger, and never runs again.

use std::ffi::c_int;

/// The signals of a crash, whose handlers the probe stays in front of. A request borrows one.
pub const SNAPSHOT_SIGNALS: [c_int; 6] =
    [libc::SIGTRAP, libc::SIGILL, libc::SIGFPE, libc::SIGBUS, libc::SIGSEGV, libc::SIGABRT];
/// The value that tells a request from any other signal.
const REQUEST: usize = usize::from_le_bytes(*b"lastcall");

/// The kernel's `siginfo_t` for a signal that is queued with a value.
#[repr(C)]
#[derive(Default)]
struct Queued {
    signal: c_int,
    error: c_int,
    code: c_int,
    padding: c_int,
    sender: [u32; 2],
    value: usize,
    rest: [usize; 12],
}

/// Returns whether the request was sent. A signal handler may call this.
pub fn request_snapshot(process: u32, thread: u32, signal: c_int) -> bool {
    let info = Queued { signal, code: libc::SI_QUEUE, value: REQUEST, ..Queued::default() };
    // SAFETY: the structure has the layout and the 128 bytes that the kernel reads.
    unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, signal, &info) == 0 }
}

pub fn is_snapshot_request(info: &libc::siginfo_t) -> bool {
    // SAFETY: a signal with this code has a value.
    info.si_code == libc::SI_QUEUE && unsafe { info.si_value() }.sival_ptr.addr() == REQUEST
}
