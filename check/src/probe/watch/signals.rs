//! Notes a fatal signal and its stack in the ledger, then lets the signal take its course. The same
//! handler answers the command when that asks where each thread is.
//!
//! The command learns how its own child ended from the kernel. Of any other process it knows only
//! this. The probe's handler stays in front of those that the program installs, and `sigaction` hides
//! it: LLVM, inside most OpenCL drivers, would otherwise take an `abort` and not pass it on.
//!
//! A signal is a crash only once nothing can recover from it. Virtual machines fault on purpose, and a
//! handler may leave by `siglongjmp`. One that gives up removes itself, and the signal comes again.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicUsize};
use std::time::Duration;
use std::{mem, ptr};

use libc::{SIG_DFL, SIG_IGN, sigaction, siginfo_t};

use crate::ledger::{Ledger, Phase, SNAPSHOT_SIGNALS, is_snapshot_request};
use crate::probe::model::Thread;
use crate::probe::record::{file, is_in_signal_handler, process, python, snapshot};

/// The id of this process, once one of its threads is noting a crash that it will then die of.
static CRASHING: AtomicU32 = AtomicU32::new(0);
static INSTALLED: AtomicBool = AtomicBool::new(false);
/// What the program has asked for, by index in [`SNAPSHOT_SIGNALS`]. The kernel holds the rest.
static WANTED: [Wanted; SNAPSHOT_SIGNALS.len()] =
    [const { Wanted { handler: AtomicUsize::new(SIG_DFL), flags: AtomicI32::new(0) } }; _];

thread_local! {
    /// The signal whose handler of the program's was last entered, and has not returned.
    static HANDLING: Cell<c_int> = const { Cell::new(0) };
    static IS_ANSWERING: Cell<bool> = const { Cell::new(false) };
}

struct Wanted {
    handler: AtomicUsize,
    flags: AtomicI32,
}

fn wanted(signal: c_int) -> Option<&'static Wanted> {
    SNAPSHOT_SIGNALS.iter().position(|&fatal| fatal == signal).map(|index| &WANTED[index])
}

/// Whether the probe's handler is kept in front for this signal.
pub fn is_watched(signal: c_int) -> bool {
    wanted(signal).is_some() && INSTALLED.load(Relaxed)
}

/// Puts the probe's handler in front, also of one that was installed by a function with no hook.
///
/// A handler that is there before any constructor has run is a sanitizer's, and is left alone. To set
/// it again would be to set it through the sanitizer's own `sigaction`, as a handler of the program's.
pub fn install_handlers() {
    static ARE_SANITIZERS: [AtomicBool; SNAPSHOT_SIGNALS.len()] =
        [const { AtomicBool::new(false) }; _];
    let is_first = !INSTALLED.swap(true, Relaxed);
    for (signal, is_sanitizers) in SNAPSHOT_SIGNALS.into_iter().zip(&ARE_SANITIZERS) {
        // SAFETY: the structure is plain data. This reads the action as the program sees it, and sets
        // the same by way of `change_action`.
        unsafe {
            let mut action: sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            if is_first && action.sa_sigaction != SIG_DFL {
                is_sanitizers.store(true, Relaxed);
            } else if !is_sanitizers.load(Relaxed) {
                libc::sigaction(signal, &action, ptr::null_mut());
            }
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
        if action.sa_sigaction == SIG_IGN {
            return action;
        }
        // Only a call that is to be restarted shows a snapshot what it waits for. A fault never
        // interrupts a call, so the program's handler sees no difference.
        let restart = if signal == libc::SIGABRT { 0 } else { libc::SA_RESTART };
        // A program can learn of the probe's handler from a function with no hook, and restore it.
        if action.sa_sigaction != own {
            wanted.handler.store(mem::replace(&mut action.sa_sigaction, own), Relaxed);
            wanted.flags.store(action.sa_flags, Relaxed);
        }
        action.sa_flags = action.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO | restart;
        action
    }))?;
    if old.sa_sigaction == own {
        (old.sa_sigaction, old.sa_flags) = before;
    }
    Some(old)
}

extern "C-unwind" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    if IS_ANSWERING.get() {
        stop_for_good();
    }
    let Some(wanted) = wanted(signal) else { return };
    // SAFETY: with `SA_SIGINFO` the kernel passes these two structures. A handler that passes the
    // signal on may give null.
    unsafe {
        if info.as_ref().is_some_and(is_snapshot_request) {
            IS_ANSWERING.set(true);
            snapshot::on_own_stack(|| answer(context.cast()));
            stop_for_good();
        }
    }
    let handler = match wanted.flags.load(Relaxed) & libc::SA_RESETHAND {
        0 => wanted.handler.load(Relaxed),
        _ => wanted.handler.swap(SIG_DFL, Relaxed),
    };
    if handler == SIG_DFL || signal == libc::SIGABRT {
        snapshot::on_own_stack(|| give_exit_its_time_back(context.cast()));
    }
    if handler == SIG_DFL {
        wait_if_crashing();
        CRASHING.store(std::process::id(), Relaxed);
        snapshot::on_own_stack(|| {
            note_crash(signal, context.cast());
            file::existing().inspect(|ledger| snapshot::ask_others_if_gpu_has_ended(ledger));
        });
        // SAFETY: this is the kernel's `struct sigaction` for the default action, and no hook sees the
        // call. Both may be made in a handler.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, &[0usize; 4], 0, size_of::<u64>());
            libc::raise(signal);
        }
        return;
    }
    type Handler = extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);
    let outer = HANDLING.replace(signal);
    // SAFETY: the program installed this handler. One that takes only the number ignores the rest.
    unsafe { mem::transmute::<usize, Handler>(handler)(signal, info, context) };
    HANDLING.set(outer);
    // SAFETY: as above, and this is asked only of a signal that a process sends.
    let is_raised = || unsafe { info.as_ref().is_some_and(|it| it.si_pid() == libc::getpid()) };
    // `abort` goes on to end the process by itself. If this was none, a later exit clears the note.
    if signal == libc::SIGABRT && is_raised() {
        snapshot::on_own_stack(|| note_crash(signal, context.cast()));
    }
}

/// Watching makes an exit slower, which gives the other threads time to crash in a GPU library that is
/// shutting down. So such a thread waits for longer than that can have taken. If the exit ends
/// meanwhile, the process has the status that it would have had, and the snapshot tells of the rest.
fn give_exit_its_time_back(context: *mut libc::ucontext_t) {
    const SHORTEST: Duration = Duration::from_millis(30);
    const LONGEST: Duration = Duration::from_millis(300);
    let is_own = |ledger: &&Ledger| ledger.pid.load(Relaxed) == std::process::id();
    let Some(ledger) = file::existing().filter(is_own) else { return };
    if ledger.gpu_libraries.rows().is_empty() || Thread::with(|thread| thread.exiting.get()) {
        return;
    }
    let wait = (2 * process::time_in_exit()).clamp(SHORTEST, LONGEST);
    if let Some((number, row)) = snapshot::begin(ledger) {
        let _ = ledger.outrun_snapshot.compare_exchange(0, number, Relaxed, Relaxed);
        // SAFETY: the caller passes on what the kernel gave it.
        unsafe { snapshot::add_stack(ledger, row, context) };
    }
    std::thread::sleep(wait);
    // Only the flushing of the streams is left then.
    if process::phase() == Phase::Finished {
        std::thread::sleep(LONGEST);
    }
}

/// Alone, the process would be dead by now. So no other thread may end it first, or in another way.
pub fn wait_if_crashing() {
    const LONGEST_WAIT: Duration = Duration::from_secs(5);
    let crashing = CRASHING.load(Relaxed);
    if crashing != 0 && crashing == std::process::id() {
        std::thread::sleep(LONGEST_WAIT);
    }
}

/// `context` is the current handler's, or null.
fn note_crash(signal: c_int, context: *mut libc::ucontext_t) {
    let Ok(ledger) = file::get_or_create() else { return };
    // The child of a `vfork` shares this memory. Of threads that crash together, the first counts.
    if ledger.pid.load(Relaxed) == std::process::id()
        && ledger.signal.swap(signal as u32, Relaxed) != signal as u32
        && let Some((number, row)) = snapshot::begin(ledger)
    {
        ledger.signal_snapshot.store(number, Relaxed);
        // SAFETY: the callers pass on what the kernel gave them.
        unsafe { snapshot::add_stack(ledger, row, context) };
        snapshot::add_origin(ledger, row);
    }
}

/// The process is ending without its exit handlers. That is a crash if a handler of one does it.
pub fn note_early_exit() {
    wait_if_crashing();
    let mut is_crash = false;
    if HANDLING.get() != 0 {
        snapshot::on_own_stack(|| is_crash = is_in_signal_handler());
    }
    if is_crash {
        snapshot::on_own_stack(|| note_crash(HANDLING.get(), ptr::null_mut()));
    } else if let Some(ledger) =
        file::existing().filter(|it| it.pid.load(Relaxed) == std::process::id())
    {
        ledger.signal.store(0, Relaxed);
        ledger.ended.store(1, Relaxed);
    }
}

/// Writes down where this thread is, which must never run again.
///
/// # Safety
///
/// `context` must be what the kernel gave the current signal handler.
unsafe fn answer(context: *mut libc::ucontext_t) {
    if let Ok(ledger) = file::get_or_create()
        && let Some((_, row)) = snapshot::begin(ledger)
    {
        // SAFETY: the caller vouches for the context.
        let is_asleep = unsafe {
            snapshot::add_stack(ledger, row, context);
            snapshot::note_wait(row, &*context)
        };
        if snapshot::add_origin(ledger, row) && is_asleep {
            let add =
                |id| _ = ledger.add(&ledger.awaited_threads).map(|(_, it)| it.store(id, Relaxed));
            // SAFETY: Python gives up its lock while it waits for a thread.
            unsafe { python::each_awaited_thread(add) };
        }
        snapshot::finish(row);
    }
}

/// A call that the signal has cut short would wake the other threads before they have answered, and the
/// process is about to be killed.
fn stop_for_good() -> ! {
    // SAFETY: the set is plain data, and both calls may be made in a handler.
    unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&mut all);
        loop {
            libc::sigsuspend(&all);
        }
    }
}
