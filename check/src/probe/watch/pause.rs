//! The pause before a driver's exit handlers, which shows whether another thread still calls it.
//!
//! Without it the end of the process would often hide that. But time that the program would not have
//! had alone can crash it. So a thread that has been seen is held for the rest of the pause, and the
//! pause ends as soon as there is nobody left to see.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lastcall_protect::inject::thread_id;

use crate::probe::lock::lock;

const LONGEST: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_micros(100);

static IS_PAUSING: AtomicBool = AtomicBool::new(false);
static HELD: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// Pauses while `is_wanted` says so. It is given the threads that are held, and so is the caller.
pub fn run(mut is_wanted: impl FnMut(&[u32]) -> bool) -> Vec<u32> {
    let start = Instant::now();
    IS_PAUSING.store(true, Relaxed);
    loop {
        let held = lock(&HELD).clone();
        if !is_wanted(&held) || start.elapsed() > LONGEST {
            IS_PAUSING.store(false, Relaxed);
            return held;
        }
        std::thread::sleep(POLL);
    }
}

/// The current thread has been seen to call. It waits here for the pause to end.
pub fn hold() {
    if IS_PAUSING.load(Relaxed) {
        lock(&HELD).push(thread_id());
        let start = Instant::now();
        while IS_PAUSING.load(Relaxed) && start.elapsed() < LONGEST {
            std::thread::sleep(POLL);
        }
    }
}
