//! How many of a timeline's commands were enqueued, and how many are known to have ended.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::sync::AtomicU64;

/// Serials come in spans of this many. A use is noted as the last of its span, so most launches in a
/// loop find theirs noted already. A mark or a wait skips to the end of the span, and so covers it.
const SPAN: u64 = 16;

#[inline]
pub(super) fn end_of_span(serial: u64) -> u64 {
    serial | (SPAN - 1)
}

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

    /// As [`Self::issue`], for the serials that are left in the current span.
    #[inline]
    pub(super) fn end_span(&self) -> u64 {
        end_of_span(self.issued.fetch_or(SPAN - 1, AcqRel))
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
