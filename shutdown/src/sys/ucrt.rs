//! The exit triggers on Windows.
//!
//! C's `exit` takes a lock and runs the executable's handlers under it. `ExitProcess` then kills
//! the other threads, and only after that does any DLL hear of the end. So the guard has to start
//! before `ExitProcess`, and best before the lock: a driver needs it whenever it first reaches a
//! C++ static, and a guard that held it would wait for that driver in vain. Hence three triggers:
//!
//! - The import of `exit`, in the executable and in the module that holds this library. A return
//!   from `main` goes through it too.
//! - Their import of `ExitProcess`, which Rust's `process::exit` calls, if the program asks for it.
//! - An exit handler, for a call of `exit` from any other module.
//!
//! A driver's own handlers run as its DLL is detached, after all of these, so none is ever renewed.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr};

use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleW, GetProcAddress};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, TerminateProcess};
use windows_sys::w;

use super::pe;
use super::windows::{are_other_threads_dead, pinned_module};

pub(crate) const HAS_GUARD: bool = true;
pub(crate) const NEEDS_REARMING: bool = false;

static ON_EXIT: OnceLock<fn()> = OnceLock::new();
static WANTS_EXIT_PROCESS: AtomicBool = AtomicBool::new(false);
static MUST_END_PROCESS: AtomicBool = AtomicBool::new(false);
/// What each redirected import held before.
static ORIGINALS: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

/// Adds the trigger on `ExitProcess`. It takes effect when the library is first used.
pub extern "C" fn interpose_exit_process() {
    WANTS_EXIT_PROCESS.store(true, SeqCst);
}

/// The ways in which the system tells the guard that the process is ending.
pub(crate) struct Triggers {
    /// Runs on the exiting thread while the others live, any number of times. It must not unwind.
    on_exit: fn(),
}

impl Triggers {
    pub(crate) const fn new(on_exit: fn(), _on_main_thread_end: fn()) -> Self {
        Self { on_exit }
    }

    /// The caller has pinned this library's module.
    pub(crate) fn install(&'static self) {
        if are_other_threads_dead() || ON_EXIT.set(self.on_exit).is_err() {
            return;
        }
        register_handler();
        intercept::<0, 1>(c"exit");
        if WANTS_EXIT_PROCESS.load(SeqCst) {
            intercept::<2, 3>(c"ExitProcess");
        }
    }

    pub(crate) fn arm_thread(&'static self) {}

    pub(crate) fn rearm(&'static self) {}

    /// A second caller comes through an import too, or waits for the lock in `exit`.
    pub(crate) fn intercept_exits(&'static self, _: usize) {}

    pub(crate) fn stop_cancelling(&self) {}

    /// Has the next trigger on an import end the process. A handler is not told the exit status.
    pub(crate) fn end_process_next(&self) {
        MUST_END_PROCESS.store(true, SeqCst);
    }
}

extern "C" fn trigger() {
    if !are_other_threads_dead()
        && let Some(on_exit) = ON_EXIT.get()
    {
        on_exit();
    }
}

/// In a DLL, `atexit` adds to the DLL's own list, which runs too late. The executable's list is
/// in the shared C runtime, unless it has one of its own, which only its own `atexit` reaches.
fn register_handler() {
    type Register = unsafe extern "C" fn(extern "C" fn()) -> c_int;
    // SAFETY: the handler is a plain function of a pinned module, and does not unwind. The names
    // are strings, and `_crt_atexit` has the signature of `atexit`.
    unsafe {
        libc::atexit(trigger);
        for runtime in [w!("ucrtbase.dll"), w!("ucrtbased.dll")].map(|name| GetModuleHandleW(name))
        {
            if !runtime.is_null()
                && let Some(register) = GetProcAddress(runtime, c"_crt_atexit".as_ptr().cast())
            {
                mem::transmute::<unsafe extern "system" fn() -> isize, Register>(register)(trigger);
            }
        }
    }
}

/// Redirects the import of `name` in both modules. The numbers are places in [`ORIGINALS`].
fn intercept<const IN_EXECUTABLE: usize, const IN_OWN: usize>(name: &CStr) {
    // SAFETY: a null name stands for the executable.
    let executable = unsafe { GetModuleHandleW(ptr::null()) };
    let own = pinned_module((trigger as *const ()).addr()).filter(|&own| own != executable);
    // SAFETY: neither module is ever unloaded, and each stand-in ends in a call of its original.
    unsafe {
        let address = (stand_in::<IN_EXECUTABLE> as *const ()).addr();
        pe::redirect(executable, name, address, &ORIGINALS[IN_EXECUTABLE]);
        if let Some(own) = own {
            pe::redirect(own, name, (stand_in::<IN_OWN> as *const ()).addr(), &ORIGINALS[IN_OWN]);
        }
    }
}

/// Stands in for `exit` or `ExitProcess`. Their conventions differ only in how they would return.
extern "C" fn stand_in<const PLACE: usize>(status: u32) -> ! {
    trigger();
    // SAFETY: the first call takes no pointer. The original was saved before the import changed.
    unsafe {
        if MUST_END_PROCESS.load(SeqCst) {
            TerminateProcess(GetCurrentProcess(), status);
        }
        mem::transmute::<usize, extern "C" fn(u32) -> !>(ORIGINALS[PLACE].load(SeqCst))(status)
    }
}

/// A thread as the system knows it.
#[derive(Clone, Copy, Default)]
pub(crate) struct OsThread;

impl OsThread {
    pub(crate) fn current() -> Self {
        Self
    }

    /// Here Rust's `process::exit` stops no caller.
    pub(crate) fn is_paused(self) -> bool {
        false
    }
}
