//! Waits for all work and callbacks, on a thread of its own.
//!
//! A driver can block for good, and only another thread can give up on it. The exiting thread may
//! also have lost the driver's thread-locals. The thread is a bare one, since `std` may be unable to
//! start one from a thread-local destructor.

use std::ffi::c_void;
use std::time::{Duration, Instant, SystemTime};
use std::{mem, ptr};

use super::api;
use super::model::{When, callback, poll_until};

/// How long a callback gets to start once the work is done. One on a user event never may.
const CALLBACK_DELAY: Duration = Duration::from_millis(200);

/// A drain that has been started. Its thread is left to itself if this is dropped.
pub struct Drain(libc::pthread_t);

impl Drain {
    /// Starts to drain until `limit`. Returns `None` if no thread can be started.
    pub fn start(limit: Instant) -> Option<Self> {
        extern "C" fn run(limit: *mut c_void) -> *mut c_void {
            // SAFETY: the box was made below for this thread.
            let limit = *unsafe { Box::from_raw(limit.cast::<Instant>()) };
            ptr::without_provenance_mut(drain(limit).into())
        }
        let limit = Box::into_raw(Box::new(limit));
        let mut thread = 0;
        // SAFETY: signal sets are plain data, and each call gets valid pointers. The box goes to the
        // thread, or else is still ours.
        unsafe {
            // The thread inherits the mask, and so takes no signal that is meant for the program.
            let mut blocked = mem::zeroed();
            let mut before = mem::zeroed();
            libc::sigfillset(&mut blocked);
            for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP] {
                libc::sigdelset(&mut blocked, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
            let error = libc::pthread_create(&mut thread, ptr::null(), run, limit.cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
            if error != 0 {
                drop(Box::from_raw(limit));
                return None;
            }
        }
        Some(Self(thread))
    }

    /// Returns whether all was idle, or the drain itself if its thread has not ended by `limit`.
    pub fn join(self, limit: Instant) -> Result<bool, Self> {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let end = now + limit.saturating_duration_since(Instant::now());
        let end = libc::timespec { tv_sec: end.as_secs() as _, tv_nsec: end.subsec_nanos().into() };
        let mut result = ptr::null_mut();
        // SAFETY: the thread is joinable, and `self` is given up once it has been joined.
        match unsafe { libc::pthread_timedjoin_np(self.0, &mut result, &end) } {
            0 => Ok(!result.is_null()),
            _ => Err(self),
        }
    }
}

fn drain(limit: Instant) -> bool {
    if !api::started().all(|model| model.drain(limit)) {
        return false;
    }
    let callbacks =
        || callback::unfinished(|callback| callback.when == When::AfterWork).into_iter();
    poll_until(limit.min(Instant::now() + CALLBACK_DELAY), || callbacks().next().is_none());
    poll_until(limit, || !callbacks().any(|callback| callback.is_running))
}
