//! The exit triggers on Linux with glibc.
//!
//! `exit` runs the calling thread's thread-local destructors, then the exit handlers, newest
//! first, then the ELF destructors. Hence three triggers:
//!
//! - The main thread's thread-local destructor fires at once. That thread has them run only
//!   inside `exit`.
//! - Any other thread's cannot tell `exit` from the thread's own end, so it registers the newest
//!   handler. A pthread key's destructor, which `exit` does not run, cancels that.
//! - [`Triggers::rearm`] registers one on behalf of threads that never came here.
//!
//! A handler is registered under a *handle*. `__cxa_finalize` runs and frees those of one handle,
//! which is how they are cancelled, and why the list does not grow without a bound.

use std::cell::Cell;
use std::ffi::{c_int, c_long, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, ptr};

use super::unix::ThreadEnd;

pub(crate) const HAS_GUARD: bool = true;
/// Whether a handler that a driver registers later can come before the guard.
pub(crate) const NEEDS_REARMING: bool = true;

/// How many registrations of one tier pile up before they are cancelled, as a power of two.
const PILE_BITS: u32 = 8;
const TIERS: usize = (u64::BITS / PILE_BITS) as usize;
const LONGEST_WAIT: Duration = Duration::from_secs(1);

unsafe extern "C" {
    fn __cxa_atexit(f: extern "C" fn(*mut c_void), arg: *mut c_void, handle: *mut c_void) -> c_int;
    fn __cxa_finalize(handle: *mut c_void);
    fn on_exit(f: extern "C" fn(c_int, *mut c_void), arg: *mut c_void) -> c_int;
}

/// Threads that are changing the list of handlers, and threads that are forking.
static EDITORS: AtomicUsize = AtomicUsize::new(0);
static FORKERS: AtomicUsize = AtomicUsize::new(0);
/// Set once exit has begun, since `exit` frees the list that a cancellation walks.
static MAY_NOT_CANCEL: AtomicBool = AtomicBool::new(false);
static THREAD_END: ThreadEnd = ThreadEnd::new(thread_ended);

thread_local! {
    static ARMED: Cell<Option<&'static Triggers>> = const { Cell::new(None) };
    static DESTRUCTOR: Destructor = Destructor { is_main: OsThread::current().is_main() };
    /// Its address is also the handle of this thread's own registration.
    static IS_CANCELLING: Cell<bool> = const { Cell::new(false) };
}

/// The ways in which the system tells the guard that the process is ending.
pub(crate) struct Triggers {
    /// Runs inside `exit`, on the thread that called it, any number of times. It must not unwind.
    on_exit: fn(),
    /// Runs if the main thread ends by `pthread_exit`, and the process goes on without it.
    on_main_thread_end: fn(),
}

impl Triggers {
    pub(crate) const fn new(on_exit: fn(), on_main_thread_end: fn()) -> Self {
        Self { on_exit, on_main_thread_end }
    }

    /// Registers the fork handlers, and an exit handler that is never cancelled. The caller has
    /// pinned this library's image.
    pub(crate) fn install(&'static self) {
        static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
        // Two threads may both get past this. Doing it twice is harmless, and waiting is not.
        if IS_INSTALLED.load(SeqCst) {
            return;
        }
        // SAFETY: the handlers are plain functions of a pinned image, and none unwinds.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        self.register(self.lasting_handle());
        IS_INSTALLED.store(true, SeqCst);
    }

    /// Sets up the current thread's trigger, and the clean-up for when the thread simply ends.
    /// glibc keeps an image mapped for as long as a thread has a destructor in it.
    pub(crate) fn arm_thread(&'static self) {
        ARMED.set(Some(self));
        let _ = DESTRUCTOR.try_with(|_| {});
        THREAD_END.arm();
    }

    /// Registers the newest handler, and now and then replaces a pile of registrations by one.
    ///
    /// glibc reuses only the newest slots of its list, so cancelling has to come first, which
    /// leaves a moment without the pile. Tiers keep that moment nearly harmless: the registration
    /// that replaced the previous pile is of a higher tier and stays, ahead of all but the latest
    /// handlers.
    pub(crate) fn rearm(&'static self) {
        static CALLS: AtomicU64 = AtomicU64::new(1);
        static HANDLES: [AtomicBool; TIERS] = [const { AtomicBool::new(false) }; TIERS];
        let handle = |tier: usize| HANDLES[tier].as_ptr().cast();
        edit_handlers(|| {
            let tier = (CALLS.fetch_add(1, Relaxed).trailing_zeros() / PILE_BITS) as usize % TIERS;
            (0..tier).map(handle).for_each(cancel);
            self.register(handle(tier));
        });
    }

    /// Makes the trigger the first handler that each of the next `count` calls of `exit` runs.
    pub(crate) fn intercept_exits(&'static self, count: usize) {
        edit_handlers(|| (0..count).for_each(|_| self.register(self.lasting_handle())));
    }

    /// Ends the cancelling of handlers, and waits out a cancellation that has begun.
    pub(crate) fn stop_cancelling(&self) {
        MAY_NOT_CANCEL.store(true, SeqCst);
        wait_for_editors();
    }

    /// Has the next exit handler end the process. Only a handler is told the exit status.
    pub(crate) fn end_process_next(&self) {
        extern "C" fn end(status: c_int, _: *mut c_void) {
            // SAFETY: `_exit` has no precondition.
            unsafe { libc::_exit(status) }
        }
        // SAFETY: the handler is a plain function of a pinned image.
        unsafe { on_exit(end, ptr::null_mut()) };
    }

    fn lasting_handle(&'static self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// Registers the trigger as the newest handler. `handle` is only ever compared.
    fn register(&'static self, handle: *mut c_void) {
        extern "C" fn handler(this: *mut c_void) {
            if !IS_CANCELLING.get() {
                // SAFETY: the argument is the static `Triggers` that is passed below.
                (unsafe { &*this.cast::<Triggers>() }.on_exit)();
            }
        }
        // SAFETY: the handler does not unwind, and its image is pinned.
        unsafe { __cxa_atexit(handler, ptr::from_ref(self).cast_mut().cast(), handle) };
    }
}

/// Removes the registrations under `handle`. The caller is inside [`edit_handlers`].
fn cancel(handle: *mut c_void) {
    if MAY_NOT_CANCEL.load(SeqCst) {
        return;
    }
    IS_CANCELLING.set(true);
    // SAFETY: the handle is the address of one of our variables, so only our handler is run.
    unsafe { __cxa_finalize(handle) };
    IS_CANCELLING.set(false);
}

/// Runs `edit` while no thread forks. glibc does not reset the list's lock in a child, whose
/// `exit` would then hang. The wait is bounded because a fork handler may want a lock of the caller's.
fn edit_handlers(edit: impl FnOnce()) {
    let start = Instant::now();
    loop {
        EDITORS.fetch_add(1, SeqCst);
        if FORKERS.load(SeqCst) == 0 || start.elapsed() >= LONGEST_WAIT {
            break;
        }
        EDITORS.fetch_sub(1, SeqCst);
        std::thread::sleep(Duration::from_micros(50));
    }
    edit();
    EDITORS.fetch_sub(1, SeqCst);
}

/// The wait is bounded because older glibc runs fork handlers under a lock that cancelling takes.
fn wait_for_editors() {
    let start = Instant::now();
    while EDITORS.load(SeqCst) != 0 && start.elapsed() < LONGEST_WAIT {
        std::thread::yield_now();
    }
}

extern "C" fn before_fork() {
    FORKERS.fetch_add(1, SeqCst);
    wait_for_editors();
}

extern "C" fn in_parent() {
    FORKERS.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    FORKERS.store(0, SeqCst);
    EDITORS.store(0, SeqCst);
    MAY_NOT_CANCEL.store(false, SeqCst);
}

struct Destructor {
    is_main: bool,
}

impl Drop for Destructor {
    fn drop(&mut self) {
        let Some(triggers) = ARMED.get() else { return };
        if self.is_main {
            (triggers.on_exit)();
        } else {
            edit_handlers(|| triggers.register(thread_handle()));
        }
    }
}

fn thread_handle() -> *mut c_void {
    IS_CANCELLING.with(Cell::as_ptr).cast()
}

fn thread_ended() {
    edit_handlers(|| cancel(thread_handle()));
    if let Some(triggers) = ARMED.get()
        && OsThread::current().is_main()
    {
        (triggers.on_main_thread_end)();
    }
}

/// A thread as the kernel knows it.
#[derive(Clone, Copy, Default)]
pub(crate) struct OsThread(c_long);

impl OsThread {
    pub(crate) fn current() -> Self {
        // SAFETY: the call takes no argument, and cannot fail. glibc wraps it only from 2.30 on.
        Self(unsafe { libc::syscall(libc::SYS_gettid) })
    }

    pub(crate) fn is_main(self) -> bool {
        u32::try_from(self.0) == Ok(std::process::id())
    }

    /// Whether the thread is in `pause`. That is where Rust's `process::exit` keeps every caller
    /// but the first, without ever calling C's `exit`.
    pub(crate) fn is_paused(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        let pause = format!("{} ", libc::SYS_pause);
        // Newer architectures lack the call, and glibc polls no descriptor for good instead.
        #[cfg(not(target_arch = "x86_64"))]
        let pause = format!("{} 0x0 0x0 0x0 ", libc::SYS_ppoll);
        let call = fs::read_to_string(format!("/proc/self/task/{}/syscall", self.0));
        call.is_ok_and(|call| call.starts_with(&pause))
    }
}
