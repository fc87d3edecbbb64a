//! Lets one thread at a time into `exit`, as glibc itself does from 2.41 on.
//!
//! Before that, one caller of `exit` frees the blocks of the list of handlers while another is still
//! reading them. With a driver's thousands of handlers, workers that meet one error at once crash so.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{mem, thread};

use crate::settings::SETTINGS;

/// After this long the next thread goes ahead as it would alone, since the first may be joining it.
const TURN: Duration = Duration::from_millis(500);

/// When the last turn began, in nanoseconds of the monotonic clock, or zero.
static BEGAN: AtomicU64 = AtomicU64::new(0);

/// Returns at once on the first thread that calls it.
pub(super) fn wait() {
    let take = |began| {
        let now = now();
        (began == 0 || now.saturating_sub(began) > TURN.as_nanos() as u64).then_some(now)
    };
    while SETTINGS.uses("turns") && BEGAN.fetch_update(Relaxed, Relaxed, take).is_err() {
        thread::sleep(TURN / 50);
    }
}

fn now() -> u64 {
    // SAFETY: a time is plain data, and the pointer is valid.
    let time = unsafe {
        let mut time: libc::timespec = mem::zeroed();
        libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time);
        time
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
