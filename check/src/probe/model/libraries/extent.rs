//! The addresses of an image, which one thread writes and any reads without a lock.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

// The loom models put their own in its place.
use super::AtomicUsize;

pub(super) struct Extent {
    start: AtomicUsize,
    end: AtomicUsize,
}

impl Extent {
    pub(super) const fn empty() -> Self {
        Self { start: AtomicUsize::new(0), end: AtomicUsize::new(0) }
    }

    /// Whoever finds the addresses also sees what this thread wrote before.
    pub(super) fn fill(&self, addresses: Range<usize>) {
        self.start.store(addresses.start, Relaxed);
        self.end.store(addresses.end, Release);
    }

    pub(super) fn clear(&self) {
        self.end.store(0, Release);
    }

    pub(super) fn get(&self) -> Range<usize> {
        let end = self.end.load(Acquire);
        self.start.load(Relaxed)..end
    }
}
