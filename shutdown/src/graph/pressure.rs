//! Back pressure, which keeps a queue short although adding to it never blocks.
//!
//! A drop must not block, so the thread that *makes* objects pays. While a queue is over its limit,
//! each new object waits until twice its weight has been worked off.
//!
//! The queue's worker may be waiting for that very thread, as for a lock that it holds. So a debt
//! is forgiven when the queue stands still, with credit for as much again as it holds. A queue
//! that is stuck for good thus costs one such wait each time that it doubles.

use std::time::{Duration, Instant};

use crate::exec::sync::now;

/// The weight that a queue holds before anybody waits: 1,024 small objects, or 16 large ones.
const LIMIT: u64 = 1024;
const BYTES_PER_WEIGHT: u64 = 16 << 10;
const HEAVIEST: u64 = 64;
const LONGEST_STANDSTILL: Duration = Duration::from_millis(50);

/// What an object of this size counts for.
#[inline]
pub(super) fn weight(bytes: u64) -> u64 {
    (1 + bytes / BYTES_PER_WEIGHT).min(HEAVIEST)
}

#[derive(Default)]
pub(super) struct Pressure {
    /// The weight that is in the queue. What a worker has in hand does not count, as it may be stuck.
    load: u64,
    /// The weight that was ever finished with.
    finished: u64,
    /// The value of `finished` at which the newest debt is paid.
    owed: u64,
    credit: u64,
}

/// What the maker of an object has to wait for.
pub(super) struct Debt {
    paid_at: u64,
    finished: u64,
    last_moved: Instant,
}

impl Pressure {
    pub(super) fn add(&mut self, weight: u64) {
        self.load += weight;
    }

    pub(super) fn take(&mut self, weight: u64) {
        self.load -= weight;
        if self.load <= LIMIT {
            self.owed = 0;
            self.credit = 0;
        }
    }

    pub(super) fn finish(&mut self, weight: u64) {
        self.finished += weight;
    }

    /// Accounts for a new object, which will join the queue some day.
    #[inline]
    pub(super) fn charge(&mut self, weight: u64) -> Option<Debt> {
        if self.load <= LIMIT {
            return None;
        }
        if self.credit > 0 {
            self.credit = self.credit.saturating_sub(weight);
            return None;
        }
        self.owed = self.owed.max(self.finished) + 2 * weight;
        Some(Debt { paid_at: self.owed, finished: self.finished, last_moved: now() })
    }

    /// Returns whether the debt is paid or forgiven.
    pub(super) fn settle(&mut self, debt: &mut Debt) -> bool {
        if self.load <= LIMIT || self.finished >= debt.paid_at || self.credit > 0 {
            return true;
        }
        if self.finished != debt.finished {
            debt.finished = self.finished;
            debt.last_moved = now();
        }
        let is_forgiven = now() - debt.last_moved > LONGEST_STANDSTILL;
        if is_forgiven {
            self.credit = self.load;
            self.owed = 0;
        }
        is_forgiven
    }
}
