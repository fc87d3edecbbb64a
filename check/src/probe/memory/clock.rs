//! The time of each change, without reading the exact clock for each.

use crate::ledger::memory::{now, read_clock};

/// A run with fewer changes than this has the exact time of each.
const EXACT_CHANGES: u64 = 4096;
const CHANGES_PER_READING: u64 = 16;

/// It is behind by at most a few changes, and by at most one tick of the kernel's.
#[derive(Default)]
pub struct Clock {
    changes: u64,
    tick: u64,
    time: u64,
}

impl Clock {
    #[inline]
    pub fn time_of_change(&mut self) -> u64 {
        let tick = read_clock(libc::CLOCK_MONOTONIC_COARSE);
        self.changes += 1;
        if tick != self.tick
            || self.changes < EXACT_CHANGES
            || self.changes.is_multiple_of(CHANGES_PER_READING)
        {
            (self.tick, self.time) = (tick, now());
        }
        self.time
    }
}
