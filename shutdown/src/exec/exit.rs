//! How far the exit guard has got, and the threads that wait for it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::wait::Notify;

/// How long refused threads are held after the guard has finished. It is meant to outlast the
/// remaining exit handlers, and is what a host that joins its workers there pays.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Exit {
    has_begun: AtomicBool,
    ended_at: OnceLock<Instant>,
    holds_nobody: AtomicBool,
    changed: Notify,
}

impl Exit {
    /// Marks the start of the guard. Returns `true` for the first caller only.
    pub(crate) fn begin(&self) -> bool {
        !self.has_begun.swap(true, Ordering::SeqCst)
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::SeqCst)
    }

    pub(crate) fn end(&self) {
        self.ended_at.get_or_init(Instant::now);
        self.changed.notify_all();
    }

    /// Whether the guard finished at least `margin` ago.
    pub(crate) fn has_ended(&self, margin: Duration) -> bool {
        self.ended_at.get().is_some_and(|end| end.elapsed() >= margin)
    }

    pub(crate) fn wait_for_end(&self, margin: Duration) {
        self.changed.wait_until(None, || self.has_ended(margin));
    }

    /// Holds a refused thread back, so that its `unwrap` does not spoil the exit status.
    pub(crate) fn hold_refused_thread(&self) {
        self.changed.wait_until(None, || {
            let is_let_go = self.holds_nobody.load(Ordering::Relaxed);
            self.has_ended(GRACE) || (is_let_go && !self.has_ended(Duration::ZERO))
        });
    }

    /// Gives the held threads their error now, because a stuck call may be joining one of them.
    pub(crate) fn let_held_threads_go(&self) {
        if self.has_begun() {
            self.holds_nobody.store(true, Ordering::Relaxed);
            self.changed.notify_all();
        }
    }
}
