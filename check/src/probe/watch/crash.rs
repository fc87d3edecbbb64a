//! Notes a fatal signal and its stack in the ledger, then lets the signal take its course.
//!
//! The command learns how its own child ended from the kernel. Of any other process it knows only
//! this. The probe's handler stays in front of those that the program installs, and `sigaction` hides
//! it: LLVM, inside most OpenCL drivers, would otherwise take an `abort` and not pass it on.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::{mem, ptr};

use lastcall_protect::inject::thread_id;
use libc::{SIG_DFL, SIG_IGN, sigaction, siginfo_t};

use super::{Watch, stack};

const FATAL: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP];

static INSTALLED: AtomicBool = AtomicBool::new(false);
/// What the program has asked for, by index in [`FATAL`]. The kernel holds the rest of each action.
static WANTED: [Wanted; FATAL.len()] =
    [const { Wanted { handler: AtomicUsize::new(SIG_DFL), flags: AtomicI32::new(0) } }; _];

thread_local! {
    static IS_ENDED_BY_PYTHON: Cell<bool> = const { Cell::new(false) };
}

pub fn note_daemon_thread() {
    IS_ENDED_BY_PYTHON.set(true);
}

struct Wanted {
    handler: AtomicUsize,
    flags: AtomicI32,
}

fn wanted(signal: c_int) -> Option<&'static Wanted> {
    FATAL.iter().position(|&fatal| fatal == signal).map(|index| &WANTED[index])
}

/// The action as the program sees it.
fn action_of(signal: c_int) -> sigaction {
    // SAFETY: the structure is plain data, and with no new action the call only reads.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

pub fn install_handlers() {
    if !INSTALLED.swap(true, Relaxed) {
        for signal in FATAL {
            // SAFETY: this sets the action that is there already, by way of `change_action`.
            unsafe { libc::sigaction(signal, &action_of(signal), ptr::null_mut()) };
        }
    }
}

/// Stands in for `sigaction`. `apply` is libc's, and gives the old action or nothing on failure.
pub fn change_action(
    signal: c_int,
    new: Option<sigaction>,
    apply: impl FnOnce(Option<sigaction>) -> Option<sigaction>,
) -> Option<sigaction> {
    let Some(wanted) = wanted(signal).filter(|_| INSTALLED.load(Relaxed)) else {
        return apply(new);
    };
    let own = on_signal as *const () as usize;
    let before = (wanted.handler.load(Relaxed), wanted.flags.load(Relaxed));
    let mut old = apply(new.map(|mut action| {
        if action.sa_sigaction != SIG_IGN {
            // `signal` is not hooked, so a program can learn of the probe's handler and restore it.
            if action.sa_sigaction != own {
                wanted.handler.store(mem::replace(&mut action.sa_sigaction, own), Relaxed);
                wanted.flags.store(action.sa_flags, Relaxed);
            }
            action.sa_flags |= libc::SA_SIGINFO;
        }
        action
    }))?;
    if old.sa_sigaction == own {
        (old.sa_sigaction, old.sa_flags) = before;
    }
    Some(old)
}

extern "C-unwind" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let handler = wanted(signal).map_or(SIG_DFL, |wanted| wanted.handler.load(Relaxed));
    let ledger = Watch::existing().map(|watch| watch.journal.ledger());
    let note = |signal: c_int| ledger.inspect(|ledger| ledger.signal.store(signal as u32, Relaxed));

    note(signal);
    if handler != SIG_DFL {
        type Handler = extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);
        // SAFETY: the program installed this handler. One that takes only the number ignores the rest.
        unsafe { mem::transmute::<usize, Handler>(handler)(signal, info, context) };
        // Virtual machines fault on purpose. A handler that gives up removes itself first.
        if signal != libc::SIGABRT && action_of(signal).sa_sigaction == handler {
            note(0);
            return;
        }
    }
    if let Some(ledger) = ledger {
        ledger.signal_thread.store(thread_id(), Relaxed);
        ledger.is_signal_in_daemon.store(IS_ENDED_BY_PYTHON.get().into(), Relaxed);
        ledger.signal_stack.store(stack::capture_interrupted(ledger), Relaxed);
    }
    if handler == SIG_DFL {
        // SAFETY: both calls may be made in a handler.
        unsafe {
            libc::signal(signal, SIG_DFL);
            libc::raise(signal);
        }
    }
}
