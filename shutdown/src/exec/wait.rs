//! Waiting for other threads, always with a way out.
//!
//! Passes and drains announce nothing when they end, so every wait polls, with a growing pause.
//! What does announce itself uses [`Notify`], which cuts the pause short.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::sync::{now, yield_to_model};
use crate::sys;

const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// Pauses that grow with the time waited so far, so that they add only a few percent to any wait.
pub(crate) struct Backoff {
    start: Instant,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { start: now() }
    }
}

impl Backoff {
    /// Whether the wait is still shorter than a pause: Linux adds 50 µs to the shortest.
    pub(crate) fn is_young(&self) -> bool {
        self.start.elapsed() < Duration::from_micros(70)
    }

    pub(crate) fn pause(&self) -> Duration {
        let pause = (self.start.elapsed() / 32).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        if cfg!(loom) { Duration::ZERO } else { pause }
    }
}

/// Makes the threads that poll look again at once.
///
/// It only saves time, and nothing relies on it. So its lock is `std`'s, which loom does not see.
#[derive(Default)]
pub(crate) struct Notify {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    notifications: u64,
    waiters: usize,
}

impl Notify {
    pub(crate) fn notify_all(&self) {
        let mut state = self.lock();
        state.notifications += 1;
        if state.waiters > 0 {
            drop(state);
            self.changed.notify_all();
        }
    }

    /// Blocks until `is_over` says so or `limit` passes, and returns its last answer. A thread
    /// that [may not wait](sys::may_wait) asks only once.
    pub(crate) fn wait_until(
        &self,
        limit: Option<Instant>,
        mut is_over: impl FnMut() -> bool,
    ) -> bool {
        let backoff = Backoff::default();
        loop {
            let seen = self.lock().notifications;
            if is_over() {
                return true;
            }
            if limit.is_some_and(|limit| now() >= limit) || !sys::may_wait() {
                return false;
            }
            yield_to_model();
            self.pause(seen, backoff.pause());
        }
    }

    /// Pauses, unless there have been more than `seen` notifications.
    fn pause(&self, seen: u64, pause: Duration) {
        let mut state = self.lock();
        if state.notifications == seen && !pause.is_zero() {
            state.waiters += 1;
            let woken = self.changed.wait_timeout(state, pause);
            woken.unwrap_or_else(PoisonError::into_inner).0.waiters -= 1;
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Tells when another thread's count of steps has stood still for too long.
pub(crate) struct Stall {
    steps: usize,
    since: Instant,
}

impl Stall {
    /// A call is stuck once it has taken this part of the time that was left when it began. A part
    /// of what is left never uses it up, however many calls get stuck in turn.
    const PARTS: u32 = 8;

    pub(crate) fn new() -> Self {
        Self { steps: 0, since: now() }
    }

    pub(crate) fn is_stuck(&mut self, steps: usize, deadline: Instant) -> bool {
        let now = now();
        if steps != self.steps {
            *self = Self { steps, since: now };
        }
        now - self.since > deadline.saturating_duration_since(self.since) / Self::PARTS
    }
}
