//! The only layer that names the operating system. It takes callbacks, and imports nothing of ours.
//!
//! Linux with glibc and Windows have the triggers that a whole guard needs. Elsewhere the order of
//! exit is unmeasured, so the guard only closes the gate.

mod fork;
#[cfg(all(target_os = "linux", target_env = "gnu", not(loom)))]
mod glibc;
#[cfg(windows)]
mod pe;
mod pointer;
#[cfg(not(any(windows, all(target_os = "linux", target_env = "gnu", not(loom)))))]
mod portable;
#[cfg(windows)]
mod ucrt;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub(crate) use self::fork::count_forks;
pub use self::fork::{ForkLocal, fork_generation};
#[cfg(all(target_os = "linux", target_env = "gnu", not(loom)))]
pub(crate) use self::glibc::{HAS_GUARD, NEEDS_REARMING, OsThread, Triggers};
#[cfg(not(any(windows, all(target_os = "linux", target_env = "gnu", not(loom)))))]
pub(crate) use self::portable::{HAS_GUARD, NEEDS_REARMING, OsThread, Triggers};
#[cfg(windows)]
pub use self::ucrt::interpose_exit_process;
#[cfg(windows)]
pub(crate) use self::ucrt::{HAS_GUARD, NEEDS_REARMING, OsThread, Triggers};
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub use self::unix::next_exit;
#[cfg(unix)]
pub use self::unix::pin_image;
#[cfg(unix)]
pub(crate) use self::unix::{Stream, ThreadEnd, are_other_threads_dead, may_wait, without_signals};
#[cfg(windows)]
pub use self::windows::pin_image;
#[cfg(windows)]
pub(crate) use self::windows::{
    Stream, ThreadEnd, are_other_threads_dead, may_wait, without_signals,
};

pub(crate) fn flush_c_streams() {
    // SAFETY: a null stream stands for all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}
