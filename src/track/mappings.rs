//! Keeping the host's slices of a buffer apart from the replays that use it.
//!
//! Borrows do that for every other command. A replay borrows none of its buffers.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicIsize, yield_now};

/// Above zero it counts mappings, and below zero the replays that are being enqueued.
#[derive(Default)]
pub(crate) struct Mappings(AtomicIsize);

/// A replay that is being enqueued, until this is dropped.
pub(crate) struct Replay<'a>(&'a AtomicIsize);

impl Mappings {
    /// Returns whether it is the only one.
    pub(crate) fn begin_mapping(&self) -> bool {
        loop {
            match self.begin(1) {
                Some(others) => return others == 0,
                // A replay is in the way only while it is being enqueued.
                None => yield_now(),
            }
        }
    }

    pub(crate) fn end_mapping(&self) {
        self.0.fetch_sub(1, Release);
    }

    /// Fails while there is a mapping.
    pub(crate) fn begin_replay(&self) -> Option<Replay<'_>> {
        self.begin(-1).map(|_| Replay(&self.0))
    }

    /// Acquire: whoever begins sees the uses that the other kind noted.
    fn begin(&self, step: isize) -> Option<isize> {
        let add = |count: isize| (count * step >= 0).then_some(count + step);
        self.0.fetch_update(Acquire, Relaxed, add).ok()
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.0.load(Relaxed) == 0
    }
}

impl Drop for Replay<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Release);
    }
}
