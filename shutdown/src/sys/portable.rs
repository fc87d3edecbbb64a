//! The exit triggers where the order of exit is unmeasured: one `atexit` handler.

use std::sync::OnceLock;

pub(crate) const HAS_GUARD: bool = false;
pub(crate) const NEEDS_REARMING: bool = false;

/// The ways in which the system tells the guard that the process is ending.
pub(crate) struct Triggers {
    on_exit: fn(),
}

impl Triggers {
    pub(crate) const fn new(on_exit: fn(), _on_main_thread_end: fn()) -> Self {
        Self { on_exit }
    }

    pub(crate) fn install(&'static self) {
        static ON_EXIT: OnceLock<fn()> = OnceLock::new();
        extern "C" fn handler() {
            if let Some(on_exit) = ON_EXIT.get() {
                on_exit();
            }
        }
        if ON_EXIT.set(self.on_exit).is_ok() {
            // SAFETY: the handler is a plain function that does not unwind.
            unsafe { libc::atexit(handler) };
        }
    }

    pub(crate) fn arm_thread(&'static self) {}

    pub(crate) fn rearm(&'static self) {}

    pub(crate) fn intercept_exits(&'static self, _: usize) {}

    pub(crate) fn stop_cancelling(&self) {}

    pub(crate) fn end_process_next(&self) {}
}

/// A thread as the system knows it.
#[derive(Clone, Copy, Default)]
pub(crate) struct OsThread;

impl OsThread {
    pub(crate) fn current() -> Self {
        Self
    }

    pub(crate) fn is_paused(self) -> bool {
        false
    }
}
