//! Holds a thread that crashes while the vendor lives on, so that the exit can finish.
//!
//! Alone, a worker that stops at the driver's first error has stopped before the program's statics
//! go, and a callback that is still owed never runs. With the vendor alive both go on, and may find
//! a static destroyed. Holding such a thread at its fault is as if the system had stopped running it
//! one instruction earlier, which every program has to allow for.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{mem, process, ptr, thread};

use crate::inject::thread_id;
use crate::settings::SETTINGS;

/// How long a thread that is sure to crash is held, in case the exit is waiting for it.
pub(crate) const LONGEST_HOLD: Duration = Duration::from_secs(10);
/// The same if the signal has a handler. That may put it right, as the JVM's does.
const HOLD_IF_HANDLED: Duration = Duration::from_millis(500);

const SIGNALS: [c_int; 5] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGTRAP, libc::SIGABRT];

static BEFORE: OnceLock<Before> = OnceLock::new();

struct Before {
    process: u32,
    exiting_thread: u32,
    /// Each signal's action, and how long to wait before it.
    actions: [(libc::sigaction, Duration); SIGNALS.len()],
}

/// Is called on the exiting thread, any number of times.
pub(super) fn hold_from_now_on() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    if HAS_BEGUN.swap(true, Relaxed) || !SETTINGS.uses("holding") {
        return;
    }
    // SAFETY: actions are plain data, and the handler is in a pinned image.
    unsafe {
        let actions = SIGNALS.map(|signal| {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            let is_fatal = signal == libc::SIGABRT || action.sa_sigaction == libc::SIG_DFL;
            (action, if is_fatal { LONGEST_HOLD } else { HOLD_IF_HANDLED })
        });
        BEFORE.get_or_init(|| Before {
            process: process::id(),
            exiting_thread: thread_id(),
            actions,
        });
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in SIGNALS {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

/// Ends by putting the earlier action back, and having the signal come again.
extern "C" fn on_fault(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    let Some(before) = BEFORE.get() else { return };
    let Some(index) = SIGNALS.iter().position(|&it| it == signal) else { return };
    let (action, hold) = &before.actions[index];
    let is_fault = info.si_code > 0;
    // SAFETY: a signal that was sent names its sender.
    let is_own = is_fault || unsafe { info.si_pid() } as u32 == before.process;
    if is_own && process::id() == before.process && thread_id() != before.exiting_thread {
        thread::sleep(*hold);
    }
    // SAFETY: both may be called in a signal handler. A fault comes again by itself, but for a
    // breakpoint.
    unsafe {
        libc::sigaction(signal, action, ptr::null_mut());
        if !is_fault || signal == libc::SIGTRAP {
            libc::raise(signal);
        }
    }
}
