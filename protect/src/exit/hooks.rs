//! The stand-ins for the functions of libc that register and run handlers.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use super::handler::{Function, Handler};
use super::keep;
use super::record::Record;
use super::state::{self, IN_ELF_DESTRUCTORS, IS_CLOSING, IS_EXITING, IS_FINALIZING, OBSERVER};
use crate::inject::{AnyHook, Hook, hooks, thread_id, with_return_address};
use crate::request;
use crate::settings::SETTINGS;
use crate::vendor::{Census, Vendor, cuda_runtime};

pub(super) type Register = unsafe extern "C" fn(Function, usize, usize) -> c_int;

hooks! {
    static EXIT: unsafe extern "C-unwind" fn(c_int) -> ! = "exit" => exit;
    static AT_EXIT: Register = "__cxa_atexit" => at_exit;
    static AT_THREAD_EXIT: Register = "__cxa_thread_atexit_impl" => at_thread_exit;
    static FINALIZE: unsafe extern "C-unwind" fn(usize) = "__cxa_finalize" => finalize;
    static CLOSE: unsafe extern "C-unwind" fn(*mut c_void) -> c_int = "dlclose" => close;
}

pub(crate) static HOOKS: [&dyn AnyHook; 5] = [&EXIT, &AT_EXIT, &AT_THREAD_EXIT, &FINALIZE, &CLOSE];

unsafe extern "C-unwind" fn exit(status: c_int) -> ! {
    IS_CLOSING.set(false);
    IS_FINALIZING.set(false);
    state::begin();
    // SAFETY: this is the caller's own call.
    unsafe { EXIT.original()(status) }
}

with_return_address!("C" fn at_exit(Function, usize, usize) -> c_int => at_exit_from);
with_return_address!("C" fn at_thread_exit(Function, usize, usize) -> c_int => at_thread_exit_from);

extern "C" fn at_exit_from(
    function: Function,
    argument: usize,
    image: usize,
    caller: usize,
) -> c_int {
    register(&AT_EXIT, Handler { function, argument, image, caller, is_thread_local: false })
}

extern "C" fn at_thread_exit_from(
    function: Function,
    argument: usize,
    image: usize,
    caller: usize,
) -> c_int {
    register(&AT_THREAD_EXIT, Handler { function, argument, image, caller, is_thread_local: true })
}

/// Every handler is wrapped, since whose it is depends on what is loaded later.
fn register(hook: &Hook<Register>, handler: Handler) -> c_int {
    if OBSERVER.get().is_some_and(|observer| !observer.admits(&handler)) {
        return 0;
    }
    let (function, argument) = match Record::create(handler) {
        Some(word) => (on_due as Function, word),
        None => (handler.function, handler.argument),
    };
    // ThreadSanitizer drops the argument of a handler that names no image.
    let image = match handler.image {
        0 if !handler.is_thread_local => (&raw const HOOKS).addr(),
        image => image,
    };
    // SAFETY: this is the caller's handler, or one that stands for it.
    unsafe { hook.original()(function, argument, image) }
}

/// libc is running a handler.
pub(super) unsafe extern "C-unwind" fn on_due(word: usize, status: c_int) {
    // SAFETY: libc was given this word with this function, and runs a handler once.
    let mut record = unsafe { Record::from_word(word) };
    let handler = record.handler();
    let is_at_exit = if handler.is_thread_local {
        // Nothing but `exit` destroys the main thread's.
        IS_EXITING.get() || thread_id() == std::process::id()
    } else {
        !is_unloading()
    };
    if is_at_exit && !handler.is_thread_local {
        state::begin();
    }
    let owner = Some(handler).filter(|_| is_at_exit).and_then(|handler| owner(&handler));
    match owner {
        Some((vendor, census))
            if keep::is_keeping()
                && (!handler.is_thread_local || SETTINGS.uses("thread-locals")) =>
        {
            keep::skip(record, vendor, census);
        }
        _ => record.run(owner.map(|(vendor, _)| vendor), status),
    }
}

/// The vendor that this handler belongs to, as of now.
pub(super) fn owner(handler: &Handler) -> Option<(&'static Vendor, &'static Census)> {
    let census = Census::current()?;
    let is_runtimes = |function| SETTINGS.uses("cuda-runtime") && cuda_runtime::owns(function);
    Some((handler.vendor(census, is_runtimes)?, census))
}

/// Whether this thread is running the handlers of an image that is about to leave the process.
pub fn is_unloading() -> bool {
    let is_by_exit = IS_EXITING.get() && IN_ELF_DESTRUCTORS.load(Relaxed) && !IS_CLOSING.get();
    IS_FINALIZING.get() && !is_by_exit
}

unsafe extern "C-unwind" fn finalize(image: usize) {
    if request::answer(image) {
        return;
    }
    let outer = IS_FINALIZING.replace(true);
    // A plugin with a CUDA runtime of its own is being closed, and takes that with it.
    if is_unloading() {
        Record::run_skipped(|handler| handler.image == image && !handler.is_thread_local);
    }
    // SAFETY: this is the caller's own call.
    unsafe { FINALIZE.original()(image) };
    IS_FINALIZING.set(outer);
}

unsafe extern "C-unwind" fn close(handle: *mut c_void) -> c_int {
    // SAFETY: this is the caller's own handle.
    if !unsafe { keep::before_close(handle) } {
        return 0;
    }
    let outer = IS_CLOSING.replace(true);
    // SAFETY: this is the caller's own call.
    let result = unsafe { CLOSE.original()(handle) };
    IS_CLOSING.set(outer);
    result
}
