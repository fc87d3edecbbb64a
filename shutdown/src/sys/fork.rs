//! State that a forked child does not inherit.
//!
//! A child has only the thread that forked, so a lock that another thread held stays locked for
//! good. Nothing here takes a lock, since another thread may fork at any moment.
//!
//! Windows has no `fork`, but leaves a process in that same state when it kills the other threads
//! at exit. So the late destructors that run then are treated as a forked child is.

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::pointer::AtomicPtr;

static FORKS: AtomicU32 = AtomicU32::new(0);

/// A number that changes in a forked child, and on Windows once exit has killed the other threads.
///
/// State that was made under another value is inherited, and its locks may be held for good.
/// Forks are counted from the first [`Graph`](crate::Graph) or [`Gate`](crate::Gate) on.
#[inline]
pub fn fork_generation() -> u32 {
    #[cfg(windows)]
    if super::windows::are_other_threads_dead() {
        return u32::MAX;
    }
    FORKS.load(Ordering::Relaxed)
}

/// Makes [`fork_generation`] change at each `fork` from now on.
pub(crate) fn count_forks() {
    static IS_COUNTING: AtomicBool = AtomicBool::new(false);
    // Two threads may both get past this. Counting a fork twice is harmless, and waiting is not.
    if IS_COUNTING.load(Ordering::Acquire) {
        return;
    }
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the handler only updates an atomic, and libc forgets it if its image is unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    IS_COUNTING.store(true, Ordering::Release);
}

/// A lazy static that a forked child leaks and makes anew.
#[derive(Debug)]
pub struct ForkLocal<T: Sync + 'static>(AtomicPtr<(u32, T)>);

impl<T: Sync> ForkLocal<T> {
    /// One that has no value yet.
    #[allow(clippy::new_without_default, reason = "only a static has one")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// The value that this process made, if it has made one.
    pub(crate) fn get(&self) -> Option<&'static T> {
        Self::if_current(self.0.load(Ordering::Acquire))
    }

    /// If threads race, each may call `make`. All get the same value, and the others are leaked.
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &'static T {
        let seen = self.0.load(Ordering::Acquire);
        if let Some(value) = Self::if_current(seen) {
            return value;
        }
        count_forks();
        let fresh: &'static _ = Box::leak(Box::new((fork_generation(), make())));
        let pointer = ptr::from_ref(fresh).cast_mut();
        match self.0.compare_exchange(seen, pointer, Ordering::AcqRel, Ordering::Acquire) {
            Ok(_) => &fresh.1,
            Err(winner) => Self::if_current(winner).unwrap_or(&fresh.1),
        }
    }

    fn if_current(stored: *mut (u32, T)) -> Option<&'static T> {
        // SAFETY: only null and leaked boxes are ever stored, and nothing writes through them.
        let (generation, value) = unsafe { stored.as_ref() }?;
        (*generation == fork_generation()).then_some(value)
    }
}
