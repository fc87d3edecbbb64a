//! The global [`Process`], and the ways from outside into it: a new graph, and the exit triggers.
//!
//! The guard makes `exit` slow, so a second thread has time to call it too. Before version 2.41
//! glibc lets both into the list of handlers, where one would destroy a driver that the guard is
//! still draining. So the first thread puts triggers at the head of that list, which stop the others.

#[cfg(not(loom))]
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::process::Process;
use super::{load, run};
use crate::exec::catch;
use crate::exec::sync::ThreadId;
use crate::graph::Graph;
use crate::settings::Settings;
use crate::sys::{ForkLocal, Triggers};

/// How many threads can call `exit` at the same moment and all be stopped. Each one that is stopped
/// replaces the trigger that it used up, so any number can come one after another.
const SIMULTANEOUS_EXITS: usize = 16;
/// How long past the guard's end a second caller of `exit` is held. The process is long gone by
/// then, unless one of its exit handlers waits for that very thread.
const SECOND_EXIT_DELAY: Duration = Duration::from_secs(5);

static PROCESS: ForkLocal<Process> = ForkLocal::new();
static TRIGGERS: Triggers = Triggers::new(on_exit, on_main_thread_end);

#[cfg(any(windows, all(target_os = "linux", target_env = "gnu", not(loom))))]
ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn at_load() {
        load::record();
        #[cfg(unix)]
        if crate::sys::OsThread::current().is_main() {
            TRIGGERS.arm_thread();
        }
    }
}

#[cfg(not(loom))]
pub(super) fn process() -> &'static Process {
    // Not again in a forked child, whose dynamic loader another thread may have left half updated.
    static IS_PINNED: AtomicBool = AtomicBool::new(false);
    PROCESS.get_or_init(|| {
        if !IS_PINNED.load(Ordering::Acquire) {
            crate::sys::pin_image((on_exit as *const ()).addr());
            IS_PINNED.store(true, Ordering::Release);
        }
        TRIGGERS.install();
        Process::new(|| TRIGGERS.arm_thread())
    })
}

/// Each run of a model has its own.
#[cfg(loom)]
pub(super) fn process() -> &'static Process {
    loom::lazy_static! {
        static ref MODEL: &'static Process = Box::leak(Box::new(Process::new(|| {})));
    }
    *MODEL
}

/// Ends the library's threads, as a model must before it returns.
#[cfg(loom)]
pub fn join_threads() {
    process().executor.join_threads();
}

impl Graph {
    /// Makes an empty graph. One made after the process began to exit is born shut down.
    pub fn new(settings: Settings) -> Self {
        let graph = process().new_graph(settings);
        // Taking a record gives this thread an exit trigger.
        graph.gate().record();
        graph
    }
}

/// Runs the exit guard now, for a host that knows better than `exit` when its end begins.
///
/// Every graph is shut down as its [`ExitMode`](crate::ExitMode) says, later ones are born shut
/// down, and the calling thread counts as the one that exits. Only the first call does this:
/// others wait for it.
pub fn run_guard() {
    enter_guard(|_| {});
}

/// Runs inside `exit`, on the thread that called it, any number of times.
pub fn on_exit() {
    enter_guard(|process| {
        let this_thread = ThreadId::current();
        let exit = &process.executor.exit;
        if process.exiting_thread.set(this_thread).is_ok() {
            TRIGGERS.intercept_exits(SIMULTANEOUS_EXITS);
        } else if process.exiting_thread.get() != Some(&this_thread)
            && !exit.has_ended(SECOND_EXIT_DELAY)
        {
            TRIGGERS.intercept_exits(1);
            exit.wait_for_end(SECOND_EXIT_DELAY);
        }
    });
}

/// Marks this thread as exiting, calls `first`, and then runs the guard or waits for it.
fn enter_guard(first: impl FnOnce(&'static Process)) {
    let existing = PROCESS.get();
    if existing.is_some_and(Process::is_inherited) {
        return;
    }
    let is_unused_child = existing.is_none() && load::was_in_another_process();
    let process = process();
    let exit = &process.executor.exit;
    let record = process.hazards.current();
    let is_reentered = record.is_exiting();
    record.set_exiting();
    first(process);
    if exit.begin() {
        TRIGGERS.stop_cancelling();
        if catch("the exit guard", || run::run(process, !is_unused_child)) == Ok(true) {
            TRIGGERS.end_process_next();
        }
        exit.end();
    } else if !is_reentered {
        exit.wait_for_end(Duration::ZERO);
    }
}

/// The process goes on until its last thread ends, which must not be one of the library's.
fn on_main_thread_end() {
    if let Some(process) = PROCESS.get() {
        process.executor.keep_no_thread();
    }
}

/// Makes the guard the newest exit handler again. Call it after code that may have registered
/// handlers of its own: starting a driver, making a context, building a program.
///
/// Calling it any number of times takes a bounded amount of memory. Windows has no need of it.
pub fn rearm_guard() {
    process();
    TRIGGERS.rearm();
}

/// Makes every call of `exit` in this program run the guard first, from whatever thread.
///
/// Use it once, at the top level of an executable. On Linux with glibc it defines the C function
/// `exit`, so no library may use it. On Windows it covers [`std::process::exit`], which otherwise
/// runs no guard there, and a DLL needs its own. Elsewhere it does nothing.
///
/// ```
/// lastcall_shutdown::interpose_exit!();
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! interpose_exit {
    () => {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        const _: () = {
            // SAFETY: this has the signature and the effect of the `exit` that it replaces.
            #[unsafe(no_mangle)]
            extern "C" fn exit(status: ::core::ffi::c_int) -> ! {
                $crate::__private::on_exit();
                $crate::__private::next_exit(status)
            }
        };
        #[cfg(windows)]
        const _: () = {
            // SAFETY: the section holds such functions, which run before the program's constructors.
            #[unsafe(link_section = ".CRT$XCT")]
            #[used]
            static AT_LOAD: extern "C" fn() = $crate::__private::interpose_exit_process;
        };
    };
}
