//! A place that is filled once and for good, without a lock.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};

// The loom models put their own in its place.
use super::AtomicPtr;

pub(super) struct Slot<T: Sync + 'static>(AtomicPtr<T>);

impl<T: Sync> Slot<T> {
    pub(super) const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub(super) fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null or comes from a box that is never freed.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// If threads race, each may call `make`, and all get the same value.
    pub(super) fn get_or_fill(&self, make: impl FnOnce() -> T) -> &'static T {
        self.get().unwrap_or_else(|| {
            let new = Box::into_raw(Box::new(make()));
            let kept = match self.0.compare_exchange(ptr::null_mut(), new, Release, Acquire) {
                Ok(_) => new,
                Err(winner) => {
                    // SAFETY: another thread filled the slot, so the box is still ours.
                    drop(unsafe { Box::from_raw(new) });
                    winner
                }
            };
            // SAFETY: this is the box in the slot, which is never freed.
            unsafe { &*kept }
        })
    }
}
