//! The functions of libc that are stood in for, to see how a process starts threads and ends.
//!
//! Until a driver is loaded they allocate nothing, because allocators call them too.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use libc::pthread_t;

use crate::probe::api::{Api, STARTED, Thread, libraries};
use crate::probe::exit::fence::Fence;
use crate::probe::exit::language::python;
use crate::probe::exit::observer::{ExitHandler, OBSERVER};
use crate::probe::exit::{self, Destructor, Handler, Register};
use lastcall_protect::inject::{AnyHook, Hook};
use lastcall_protect::{hooks, with_return_address};

type Start = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
type Create = unsafe extern "C" fn(usize, usize, Start, *mut c_void) -> c_int;

hooks! {
    static EXIT: unsafe extern "C-unwind" fn(c_int) -> ! = "exit" => exit;
    static AT_EXIT: Register = "__cxa_atexit" => at_exit;
    static AT_THREAD_EXIT: Register = "__cxa_thread_atexit_impl" => at_thread_exit;
    static FINALIZE: unsafe extern "C-unwind" fn(usize) = "__cxa_finalize" => finalize;
    static CREATE: Create = "pthread_create" => create_thread;
    static EXIT_THREAD: unsafe extern "C-unwind" fn(usize) -> ! = "pthread_exit" => exit_thread;
    static JOIN: unsafe extern "C-unwind" fn(pthread_t, usize) -> c_int = "pthread_join" => join;
}

pub(crate) static PLAIN: [&dyn AnyHook; 6] =
    [&EXIT, &AT_EXIT, &AT_THREAD_EXIT, &CREATE, &EXIT_THREAD, &JOIN];
/// The hook through which the dynamic linker tells of new libraries.
pub(crate) static ON_LOAD: &dyn AnyHook = &FINALIZE;

/// Is offered the argument of each call of `__cxa_finalize`, and returns whether it took the call.
pub(crate) static ANSWER_OTHER_COPY: OnceLock<fn(usize) -> bool> = OnceLock::new();
/// An image whose copy of the exit guard must not run.
///
/// `lastcall-shutdown` sets up exit triggers in any image that links it. In the command's, which is
/// preloaded into programs, the guard has nothing to release and would write a second report.
pub(crate) static MUTED: OnceLock<Range<usize>> = OnceLock::new();

fn is_muted(function: Destructor, image: usize) -> bool {
    image != 0 && MUTED.get().is_some_and(|muted| muted.contains(&(function as usize)))
}

/// The functions of libc that register an exit handler and a thread-local destructor.
pub(crate) fn unhooked_registration() -> (Register, Register) {
    (AT_EXIT.original(), AT_THREAD_EXIT.original())
}

unsafe extern "C-unwind" fn exit(status: c_int) -> ! {
    exit::begin();
    // SAFETY: this is the caller's own call.
    unsafe { EXIT.original()(status) }
}

/// Boxes a handler, if it is the vendor's.
fn of_vendor(function: Destructor, argument: *mut c_void, image: usize) -> Option<*mut c_void> {
    let api = libraries::owner_of_handler(image)?;
    let handler = Handler { api, image, function, argument: argument as usize };
    Some(Box::into_raw(Box::new(handler)).cast())
}

with_return_address!("C" fn at_exit(Destructor, *mut c_void, usize) -> c_int => at_exit_from);

unsafe extern "C" fn at_exit_from(
    function: Destructor,
    argument: *mut c_void,
    image: usize,
    caller: usize,
) -> c_int {
    unsafe extern "C-unwind" fn run(boxed: *mut c_void) {
        // SAFETY: `of_vendor` made the box, and libc runs a handler once.
        exit::vendor_handler(*unsafe { Box::from_raw(boxed.cast()) });
    }
    if is_muted(function, image) {
        return 0;
    }
    let mut handler =
        ExitHandler { function, argument: argument as usize, image, caller, vendor: None };
    if let Some(observer) = OBSERVER.get() {
        handler.vendor = libraries::owner_of_handler(image);
        handler = observer.wrap_handler(handler);
    }
    let (function, argument) = (handler.function, handler.argument as *mut c_void);
    let (function, argument) = match of_vendor(function, argument, image) {
        Some(boxed) => (run as Destructor, boxed),
        None => (function, argument),
    };
    // SAFETY: this is the caller's handler, or one that runs it.
    unsafe { AT_EXIT.original()(function, argument, image) }
}

unsafe extern "C" fn at_thread_exit(
    function: Destructor,
    argument: *mut c_void,
    image: usize,
) -> c_int {
    unsafe extern "C-unwind" fn run(boxed: *mut c_void) {
        // SAFETY: `of_vendor` made the box, and libc runs a destructor once.
        exit::vendor_thread_local(*unsafe { Box::from_raw(boxed.cast()) });
    }
    if is_muted(function, image) && Thread::with(Thread::is_main) {
        return 0;
    }
    let (function, argument) = match of_vendor(function, argument, image) {
        Some(boxed) => (run as Destructor, boxed),
        None => {
            if let Some(observer) = OBSERVER.get() {
                observer.thread_local_made(function as usize);
            }
            (function, argument)
        }
    };
    // SAFETY: this is the caller's destructor, or one that runs it.
    unsafe { AT_THREAD_EXIT.original()(function, argument, image) }
}

unsafe extern "C-unwind" fn finalize(image: usize) {
    if ANSWER_OTHER_COPY.get().is_some_and(|answer| answer(image)) {
        return;
    }
    exit::before_finalize(image);
    Thread::with(|thread| {
        let outer = thread.unloading.replace(true);
        // SAFETY: this is the caller's own call.
        unsafe { FINALIZE.original()(image) };
        thread.unloading.set(outer);
    });
}

with_return_address!("C" fn create_thread(usize, usize, Start, *mut c_void) -> c_int => create_thread_from);

unsafe extern "C" fn create_thread_from(
    id: usize,
    attributes: usize,
    start: Start,
    argument: *mut c_void,
    caller: usize,
) -> c_int {
    type Job = (Api, bool, Start, *mut c_void);
    unsafe extern "C-unwind" fn run(boxed: *mut c_void) -> *mut c_void {
        // SAFETY: the box was made below for this thread.
        let (api, is_vendors, start, argument) = *unsafe { Box::<Job>::from_raw(boxed.cast()) };
        Thread::with(|thread| {
            thread.started_by.set(Some(api));
            thread.is_vendors.set(is_vendors);
        });
        // SAFETY: the driver asked for this call on a new thread.
        unsafe { start(argument) }
    }
    let api = if STARTED.any() { Thread::with(Thread::vendor_api) } else { None };
    let Some(api) = api else {
        // SAFETY: this is the caller's own call.
        return unsafe { CREATE.original()(id, attributes, start, argument) };
    };
    let is_vendors = libraries::vendor_of(caller).is_some();
    let boxed = Box::<Job>::into_raw(Box::new((api, is_vendors, start, argument)));
    // SAFETY: the thread runs the caller's function. If none is started, the box is still ours.
    unsafe {
        let error = CREATE.original()(id, attributes, run, boxed.cast());
        if error != 0 {
            drop(Box::from_raw(boxed));
        }
        error
    }
}

with_return_address!("C-unwind" fn exit_thread(usize) -> ! => exit_thread_from);

unsafe extern "C-unwind" fn exit_thread_from(result: usize, caller: usize) -> ! {
    if python::is_ending_thread(caller) {
        if Fence::active().is_some() {
            python::park();
        } else if let Some(observer) = OBSERVER.get() {
            observer.python_ends_thread();
        }
    }
    // SAFETY: this is the caller's own call.
    unsafe { EXIT_THREAD.original()(result) }
}

unsafe extern "C-unwind" fn join(thread: pthread_t, result: usize) -> c_int {
    python::before_join(thread);
    // SAFETY: this is the caller's own call.
    unsafe { JOIN.original()(thread, result) }
}
