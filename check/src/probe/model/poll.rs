//! Waiting for a driver, which offers nothing to sleep on that can be given up.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// How often a wait looks again.
pub const POLL: Duration = Duration::from_millis(1);

/// Waits until `is_done` or until `limit`, and returns which. It asks at least once.
pub fn poll_until(limit: Instant, mut is_done: impl FnMut() -> bool) -> bool {
    let mut pause = POLL / 32;
    while !is_done() {
        if Instant::now() >= limit {
            return false;
        }
        std::thread::sleep(pause);
        pause = POLL.min(2 * pause);
    }
    true
}

/// Is set while a drain is in a driver call that blocks, and that some of the program's calls must
/// not overlap. They can meet only if the exit has stopped waiting for that drain.
#[derive(Default)]
pub struct BlockingCall(AtomicBool);

impl BlockingCall {
    /// A signal handler can leave a driver blocked for good.
    const LONGEST_WAIT: Duration = Duration::from_secs(10);

    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub fn set(&self, is_inside: bool) {
        self.0.store(is_inside, SeqCst);
    }

    pub fn wait_out(&self) {
        let is_over = || !self.0.load(SeqCst);
        if !is_over() && !poll_until(Instant::now() + Self::LONGEST_WAIT, is_over) {
            self.set(false);
        }
    }
}
