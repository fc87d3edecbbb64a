//! Calls of the system that are safe inside somebody else's process, at any time.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fmt, mem, ptr};

/// The kernel's id of the current thread. glibc has a function for it only since 2.30.
pub fn thread_id() -> u32 {
    // SAFETY: the call takes no argument and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes a line to standard error in one piece, without a lock that another thread may hold.
pub fn warn(message: fmt::Arguments<'_>) {
    let line = format!("lastcall: {message}\n");
    // SAFETY: the pointer and the length describe `line`.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

/// The word at any address, if that can be read.
pub(crate) fn peek(address: usize) -> Option<usize> {
    let mut word = 0;
    let iov_len = size_of_val(&word);
    let here = libc::iovec { iov_base: (&raw mut word).cast(), iov_len };
    let there = libc::iovec { iov_base: ptr::without_provenance_mut(address), iov_len };
    // SAFETY: the kernel checks the address, and writes only to `word`.
    let count = unsafe { libc::process_vm_readv(thread_id() as i32, &here, 1, &there, 1, 0) };
    (count == iov_len as isize).then_some(word)
}

/// Whether the aligned word at `address` can be written now.
pub(super) fn is_writable(address: usize) -> bool {
    let operation = libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG;
    let add_nothing = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0);
    // SAFETY: the kernel checks the address, adds zero atomically, and wakes no thread.
    unsafe {
        libc::syscall(libc::SYS_futex, address, operation, 0, 0usize, address, add_nothing) >= 0
    }
}

/// Keeps signal handlers, which may call `exit`, from interrupting a job that takes locks.
pub fn without_signals<T>(job: impl FnOnce() -> T) -> T {
    // SAFETY: signal sets are plain data, and each call gets valid pointers.
    unsafe {
        let mut all = mem::zeroed();
        let mut before = mem::zeroed();
        libc::sigfillset(&mut all);
        // A fault that is blocked kills at once, without the report of a crash handler.
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP] {
            libc::sigdelset(&mut all, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let result = job();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}
