//! How many of a timeline's commands were enqueued, and how many are known to have ended.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::sync::AtomicU64;

#[derive(Default)]
pub(super) struct Counts {
    issued: AtomicU64,
    finished: AtomicU64,
}

impl Counts {
    /// Returns the last serial. Whoever gets or reads a later one sees these commands enqueued.
    #[inline]
    pub(super) fn issue(&self, commands: u64) -> u64 {
        self.issued.fetch_add(commands, AcqRel) + commands
    }

    #[inline]
    pub(super) fn issued(&self) -> u64 {
        self.issued.load(Acquire)
    }

    /// Whoever learns of the end from here sees what the commands wrote, as this thread does.
    pub(super) fn finish(&self, serial: u64) {
        self.finished.fetch_max(serial, Release);
    }

    #[inline]
    pub(super) fn finished(&self) -> u64 {
        self.finished.load(Acquire)
    }
}
