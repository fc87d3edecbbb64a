//! Locks, atomics, threads and the clock, swapped for loom's when the code is model-checked.

use std::cell::Cell;
#[cfg(not(loom))]
use std::sync as imp;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

#[cfg(loom)]
pub(crate) use loom::cell::UnsafeCell;
#[cfg(loom)]
use loom::sync as imp;

pub(crate) use self::imp::{MutexGuard, atomic};

/// A mutex that ignores poisoning. No user code runs under one, and `Drop` may not panic.
#[derive(Default)]
pub(crate) struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a lock that threads take often and hold briefly. Once one thread sleeps on `std`'s, the
    /// others stop spinning too, and each turn costs a system call. Here a thread backs off first.
    #[inline]
    pub(crate) fn lock_with_backoff(&self) -> MutexGuard<'_, T> {
        if cfg!(loom) {
            return self.lock();
        }
        self.0.try_lock().unwrap_or_else(|_| self.back_off())
    }

    #[cold]
    fn back_off(&self) -> MutexGuard<'_, T> {
        // Shorter pauses keep taking the holder's cache lines away, and gain little.
        for spins in [128, 256, 512, 1024] {
            for _ in 0..spins {
                std::hint::spin_loop();
            }
            if let Ok(guard) = self.0.try_lock() {
                return guard;
            }
        }
        self.lock()
    }
}

/// A condition variable for [`Mutex`].
#[derive(Default)]
pub(crate) struct Condvar(imp::Condvar);

impl Condvar {
    /// It may return early, and under loom it never times out.
    pub(crate) fn wait<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Option<Duration>,
    ) -> MutexGuard<'a, T> {
        match timeout {
            None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
            Some(timeout) => {
                self.0.wait_timeout(guard, timeout).unwrap_or_else(PoisonError::into_inner).0
            }
        }
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// `std`'s cell behind loom's interface.
#[cfg(not(loom))]
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(loom))]
impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub(crate) fn with<R>(&self, f: impl FnOnce(*const T) -> R) -> R {
        f(self.0.get())
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, f: impl FnOnce(*mut T) -> R) -> R {
        f(self.0.get())
    }
}

/// Declares a thread-local without a destructor, which is therefore usable while its thread ends.
macro_rules! plain_local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        #[cfg(loom)]
        loom::thread_local!(static $name: $type = $value);
        #[cfg(not(loom))]
        std::thread_local!($(#[$doc])* static $name: $type = const { $value });
    };
}
pub(crate) use plain_local;

/// Names a thread, and is never used again. `std`'s id is gone while a thread ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ThreadId(u64);

impl ThreadId {
    pub(crate) fn current() -> Self {
        static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        plain_local!(
            static OWN: Cell<u64> = Cell::new(0);
        );
        OWN.with(|own| {
            if own.get() == 0 {
                own.set(NEXT.fetch_add(1, atomic::Ordering::Relaxed));
            }
            Self(own.get())
        })
    }
}

/// Starts a thread of the library, and returns whether the system let it.
#[cfg(not(loom))]
pub(crate) fn spawn(body: impl FnOnce() + Send + 'static) -> bool {
    // Drivers and callbacks expect a stack as large as a C thread's.
    let builder = std::thread::Builder::new().name("lastcall".into()).stack_size(8 << 20);
    crate::sys::without_signals(|| builder.spawn(body)).is_ok()
}

#[cfg(loom)]
pub(crate) fn spawn(body: impl FnOnce() + Send + 'static) -> bool {
    let builder = loom::thread::Builder::new().stack_size(1 << 15);
    crate::sys::without_signals(|| builder.spawn(body)).is_ok()
}

/// The time. Under loom it stands still, as a model must not depend on it.
#[inline]
pub(crate) fn now() -> Instant {
    static START: std::sync::OnceLock<Instant> = std::sync::OnceLock::new();
    if cfg!(loom) { *START.get_or_init(Instant::now) } else { Instant::now() }
}

/// Tells loom that this thread is polling, and that another must run first.
#[inline]
pub(crate) fn yield_to_model() {
    #[cfg(loom)]
    {
        if POLLS_TO_EXPLORE.fetch_sub(1, atomic::Ordering::Relaxed) == 0 {
            loom::skip_branch();
        }
        loom::thread::yield_now();
    }
}

#[cfg(loom)]
loom::lazy_static! {
    static ref POLLS_TO_EXPLORE: std::sync::atomic::AtomicUsize = usize::MAX.into();
}

/// Two threads that poll can take turns for ever, and loom would try each number of turns. After
/// this many polls, an execution runs on to its assertions in only one way.
#[cfg(loom)]
pub fn explore_polls(count: usize) {
    POLLS_TO_EXPLORE.store(count, atomic::Ordering::Relaxed);
}
