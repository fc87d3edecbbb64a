//! Keeping the guard the newest exit handler while a driver's thread may register others.

use std::mem;
use std::time::Duration;

use super::triggers::{process, rearm_guard};
use crate::sys::{self, fork_generation};

/// How often the guard is registered again while a [`GuardWatch`] is alive.
const PERIOD: Duration = Duration::from_micros(200);

/// Keeps the guard the newest exit handler, five thousand times a second, until it is dropped.
///
/// Hold it while another thread may register handlers, as a driver's does when it compiles a
/// kernel at its first launch. It matters only if a thread that never used this library calls
/// `exit` meanwhile: all others have a trigger that always comes first.
pub fn keep_guard_newest() -> GuardWatch {
    let process = process();
    let mut watches = process.watches.lock();
    watches.count += 1;
    if sys::NEEDS_REARMING && !mem::replace(&mut watches.is_served, true) {
        drop(watches);
        process.executor.start_kept_threads();
        process.executor.tick(PERIOD, || {
            let mut watches = process.watches.lock();
            watches.is_served = watches.count > 0 && !process.executor.exit.has_begun();
            if !watches.is_served {
                return false;
            }
            drop(watches);
            rearm_guard();
            true
        });
    }
    GuardWatch { generation: fork_generation() }
}

/// The result of [`keep_guard_newest`].
#[derive(Debug)]
#[must_use = "the guard is kept newest only while this is alive"]
pub struct GuardWatch {
    generation: u32,
}

impl Drop for GuardWatch {
    fn drop(&mut self) {
        if self.generation == fork_generation() {
            rearm_guard();
            process().watches.lock().count -= 1;
        }
    }
}
