//! What is known of the current thread.

use std::cell::Cell;

use super::{Api, libraries};
use lastcall_protect::inject::thread_id;

/// It has no destructor, so it stays usable to the thread's last instruction.
pub struct Thread {
    /// The driver that the thread has called and not returned from.
    pub(crate) inside: Cell<Option<Api>>,
    /// The driver that started the thread.
    pub started_by: Cell<Option<Api>>,
    /// Whether the vendor's own code asked for the thread, and not a callback that it was running.
    pub is_vendors: Cell<bool>,
    pub callback: Cell<Option<InCallback>>,
    /// Whether this is the thread that called `exit`.
    pub exiting: Cell<bool>,
    /// Whether it is running the exit handlers of one library, as `dlclose` does.
    pub(crate) unloading: Cell<bool>,
    /// For each API, whether the vendor's thread-locals have begun to be destroyed.
    pub locals_gone: [Cell<bool>; Api::ALL.len()],
    /// Whether the end of this thread is watched, if it needs to be.
    pub(crate) is_watched: Cell<bool>,
    is_main: Cell<Option<bool>>,
}

/// A callback of the program's that a driver is running.
#[derive(Clone, Copy)]
pub struct InCallback {
    pub api: Api,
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
            unloading: Cell::new(false),
            locals_gone: [const { Cell::new(false) }; _],
            is_watched: Cell::new(false),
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
    pub(crate) fn in_driver<R>(&self, api: Api, f: impl FnOnce() -> R) -> R {
        let outer = self.inside.replace(api.is_driver().then_some(api));
        let result = f();
        self.inside.set(outer);
        result
    }

    /// Whether this thread runs `main`, and so has its thread-local destructors run only by `exit`.
    /// In a forked child the ids cannot tell, so it is also asked just before each fork.
    pub(crate) fn is_main(&self) -> bool {
        let is_main = self.is_main.get().unwrap_or_else(|| thread_id() == std::process::id());
        self.is_main.set(Some(is_main));
        is_main
    }

    /// Whether a call from `caller` is the vendor's own. A driver's threads may come from a pool
    /// that the program shares, so being on one does not settle it.
    #[inline]
    pub(crate) fn is_vendor_code(&self, caller: usize) -> bool {
        self.inside.get().is_some()
            || self.works_for_driver() && libraries::vendor_of(caller).is_some()
    }

    /// Whether the thread has called a driver before, and is now neither in one nor working for one.
    #[inline]
    pub(crate) fn is_programs_own(&self) -> bool {
        self.is_watched.get() && self.inside.get().is_none() && !self.works_for_driver()
    }

    /// Whether a driver, and not the program, decided that this code runs now.
    #[inline]
    pub(crate) fn works_for_driver(&self) -> bool {
        self.started_by.get().is_some() || self.callback.get().is_some()
    }

    /// The API whose code the thread is running.
    pub(crate) fn vendor_api(&self) -> Option<Api> {
        let own_thread = self.started_by.get().filter(|_| self.callback.get().is_none());
        self.inside.get().or(own_thread)
    }
}
