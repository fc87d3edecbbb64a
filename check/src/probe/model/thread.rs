//! What is known of the current thread.

use std::cell::Cell;

use lastcall_protect::inject::thread_id;

use super::api::Api;
use crate::ledger::ThreadRow;

/// It has no destructor, so it stays usable to the thread's last instruction.
pub struct Thread {
    /// The driver that the thread has called and not returned from.
    pub inside: Cell<Option<&'static Api>>,
    /// The driver that started the thread.
    pub started_by: Cell<Option<&'static Api>>,
    /// Whether the vendor's own code asked for the thread, and not a callback that it was running.
    pub is_vendors: Cell<bool>,
    pub callback: Cell<Option<InCallback>>,
    /// Whether this is the thread that called `exit`.
    pub exiting: Cell<bool>,
    /// The first API whose vendor's thread-locals have begun to be destroyed.
    pub locals_gone: Cell<Option<&'static Api>>,
    /// Its row in the ledger.
    pub row: Cell<Option<&'static ThreadRow>>,
    is_main: Cell<Option<bool>>,
}

/// A callback of the program's that a driver is running.
#[derive(Clone, Copy)]
pub struct InCallback {
    pub api: &'static Api,
    /// Whether the vendor restricts the calls that it may make.
    pub restricted: bool,
    /// Its first argument: a handle that it may use even if the program has released it.
    pub lent: usize,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            inside: Cell::new(None),
            started_by: Cell::new(None),
            is_vendors: Cell::new(false),
            callback: Cell::new(None),
            exiting: Cell::new(false),
            locals_gone: Cell::new(None),
            row: Cell::new(None),
            is_main: Cell::new(None),
        }
    };
}

impl Thread {
    /// `f` runs outside `LocalKey::with`, which the compiler does not inline around a large closure.
    #[inline(always)]
    pub fn with<R>(f: impl FnOnce(&Self) -> R) -> R {
        // SAFETY: the value has no destructor, and so lasts as long as this thread.
        f(unsafe { &*THREAD.with(std::ptr::from_ref) })
    }

    #[inline]
    pub fn in_driver<R>(&self, api: &'static Api, f: impl FnOnce() -> R) -> R {
        let outer = self.inside.replace(api.is_driver.then_some(api));
        let result = f();
        self.inside.set(outer);
        result
    }

    /// Whether this thread runs `main`, and so has its thread-local destructors run only by `exit`.
    /// In a forked child the ids cannot tell, so it is also asked just before each fork.
    pub fn is_main(&self) -> bool {
        let is_main = self.is_main.get().unwrap_or_else(|| thread_id() == std::process::id());
        self.is_main.set(Some(is_main));
        is_main
    }

    /// Whether a driver, and not the program, decided that this code runs now.
    #[inline]
    pub fn works_for_driver(&self) -> bool {
        self.started_by.get().is_some() || self.callback.get().is_some()
    }

    /// Whether the thread is in a callback of this API that may not make every call.
    pub fn is_restricted_by(&self, api: &Api) -> bool {
        self.callback.get().is_some_and(|callback| callback.api == api && callback.restricted)
    }

    /// The API whose code the thread is running.
    pub fn vendor_api(&self) -> Option<&'static Api> {
        let own_thread = self.started_by.get().filter(|_| self.callback.get().is_none());
        self.inside.get().or(own_thread)
    }
}
