//! Keeps a daemon thread from aborting the process when Python ends it.
//!
//! Up to 3.13, Python calls `pthread_exit` on a thread that wants the interpreter after its end. That
//! unwinds the stack, and a C++ frame that allows no unwinding, as PyTorch and PyOpenCL have, calls
//! `std::terminate`. Here the thread unwinds as it would alone, and so gives up its locks. Only where
//! it would abort is it parked, as later versions of Python park all such threads.

use std::cell::Cell;
use std::sync::OnceLock;
use std::{mem, process, thread};

use crate::exit::OBSERVER;
use crate::exit::faults::LONGEST_HOLD;
use crate::inject::{AnyHook, Hook, Image, hooks, with_return_address};
use crate::request::is_protecting;
use crate::settings::{SETTINGS, trace};

type Terminate = Option<extern "C" fn()>;

hooks! {
    static EXIT_THREAD: unsafe extern "C-unwind" fn(usize) -> ! = "pthread_exit" => exit_thread;
}

pub(crate) static HOOK: &dyn AnyHook = &EXIT_THREAD;

/// What `std::terminate` called before.
static BEFORE: OnceLock<Terminate> = OnceLock::new();

thread_local! {
    static IS_BEING_ENDED: Cell<bool> = const { Cell::new(false) };
}

with_return_address!("C-unwind" fn exit_thread(usize) -> ! => exit_thread_from);

unsafe extern "C-unwind" fn exit_thread_from(result: usize, caller: usize) -> ! {
    if has_python_ended(caller) {
        if let Some(observer) = OBSERVER.get() {
            observer.python_ends_thread();
        }
        if is_protecting() && SETTINGS.uses("parking") {
            IS_BEING_ENDED.set(true);
            BEFORE.get_or_init(replace_terminate);
        }
    }
    // SAFETY: this is the caller's own call.
    unsafe { EXIT_THREAD.original()(result) }
}

/// Whether `caller` is in a Python that is ending, or has ended.
fn has_python_ended(caller: usize) -> bool {
    let find = |image: &Image<'_>| {
        image.function("Py_IsFinalizing").or(image.function("_Py_IsFinalizing"))
    };
    let Some(function) = Image::holding(caller, find).flatten() else { return false };
    // SAFETY: this is its type. It needs no lock, and its image is the one that is calling.
    unsafe { mem::transmute::<usize, extern "C" fn() -> i32>(function)() != 0 }
}

/// Calls `std::set_terminate` in each C++ runtime, and returns what the first had.
fn replace_terminate() -> Terminate {
    let mut before = None;
    Image::each(|image| {
        if let Some(set) = image.function("_ZSt13set_terminatePFvvE") {
            // SAFETY: this is the function's type, and all that it does is to swap a pointer.
            let set =
                unsafe { mem::transmute::<usize, extern "C" fn(Terminate) -> Terminate>(set) };
            let own = set(Some(terminate));
            before.get_or_insert(own);
        }
    });
    before.flatten()
}

extern "C" fn terminate() {
    if IS_BEING_ENDED.get() {
        trace!("parked a daemon thread, which would have aborted as Python ended it");
        thread::sleep(LONGEST_HOLD);
    }
    if let Some(before) = BEFORE.wait() {
        before();
    }
    process::abort();
}
