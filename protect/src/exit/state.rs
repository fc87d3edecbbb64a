//! What is known of the exit so far, and who is told of it.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::handler::Handler;
use super::{faults, turns};
use crate::request::is_protecting;
use crate::vendor::{Census, Vendor};

/// Is set once any thread has been seen inside `exit`.
pub(super) static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
pub(super) static IN_ELF_DESTRUCTORS: AtomicBool = AtomicBool::new(false);
pub(crate) static OBSERVER: OnceLock<&'static dyn Observer> = OnceLock::new();

thread_local! {
    pub(super) static IS_EXITING: Cell<bool> = const { Cell::new(false) };
    /// Whether this thread is in `dlclose`.
    pub(super) static IS_CLOSING: Cell<bool> = const { Cell::new(false) };
    /// Whether this thread is in `__cxa_finalize`, which runs the handlers of one image.
    pub(super) static IS_FINALIZING: Cell<bool> = const { Cell::new(false) };
}

/// Follows the exit for the `lastcall` command, whether or not the process is protected.
pub trait Observer: Sync {
    /// A handler is being registered, and is dropped if this returns `false`. Allocators register
    /// handlers too, so this must not allocate.
    fn admits(&self, handler: &Handler) -> bool;

    /// The current thread has been seen inside `exit` for the first time.
    fn exit_begins(&self);

    /// Has to call `run`, which runs the handler. The vendor is given for one that protection would skip.
    fn around(&self, _handler: &Handler, _vendor: Option<&'static Vendor>, run: &dyn Fn()) {
        run();
    }

    /// The executable's ELF destructors are next, and then those of the libraries.
    fn elf_destructors_begin(&self) {}

    /// Python is about to unwind the current thread.
    fn python_ends_thread(&self) {}
}

/// Notes that the current thread is inside `exit`.
pub fn begin() {
    if IS_EXITING.replace(true) {
        return;
    }
    HAS_BEGUN.store(true, Relaxed);
    if is_protecting() && Census::current().is_some() {
        turns::wait();
        faults::hold_from_now_on();
    }
    if let Some(observer) = OBSERVER.get() {
        observer.exit_begins();
    }
}
