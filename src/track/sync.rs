//! What the lock-free parts are made of. The loom models put their own in its place.

pub(super) use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
pub(super) use std::thread::yield_now;

pub(super) use once_cell::race::OnceBox;

/// No panic leaves the state behind one of our locks half changed.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
