//! The state of a job that may hang or call `exit`, shared with the thread that waits for it.

use crate::exec::sync::Mutex;
use crate::exec::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::gate::Record;

#[derive(Default)]
pub(super) struct Progress {
    /// The thread that the job is on, while it is on one.
    runner: Mutex<Option<&'static Record>>,
    steps: AtomicUsize,
    is_finished: AtomicBool,
    is_cancelled: AtomicBool,
}

impl Progress {
    pub(super) fn set_runner(&self, runner: Option<&'static Record>) {
        *self.runner.lock() = runner;
    }

    /// Shows the waiting thread that the job is not stuck.
    pub(super) fn step(&self) {
        self.steps.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn steps(&self) -> usize {
        self.steps.load(Ordering::Relaxed)
    }

    pub(super) fn finish(&self) {
        self.is_finished.store(true, Ordering::Release);
    }

    /// Whether waiting is pointless: the job has finished, or it called `exit`.
    pub(super) fn is_over(&self) -> bool {
        self.is_finished.load(Ordering::Acquire)
            || self.runner.lock().is_some_and(Record::is_exiting)
    }

    /// Asks the job to begin nothing more.
    pub(super) fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }
}
