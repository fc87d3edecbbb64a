//! Follows the threads that drivers start, the end of each thread with a row in the ledger, and forks.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use lastcall_protect::inject::{AnyHook, Hook};
use lastcall_protect::{hooks, with_return_address};

use super::api;
use super::model::{Api, Thread, libraries};
use super::record::{Recorder, process};
use crate::ledger::ThreadRow;

type Start = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

hooks! {
    static CREATE: unsafe extern "C" fn(usize, usize, Start, *mut c_void) -> c_int = "pthread_create" => create;
}

pub static HOOKS: [&dyn AnyHook; 1] = [&CREATE];

thread_local! {
    static AT_END: Cell<Option<fn(&ThreadRow)>> = const { Cell::new(None) };
}

pub fn watch_forks() {
    extern "C" fn before_fork() {
        Thread::with(Thread::is_main);
    }
    extern "C" fn in_child() {
        for api in api::started().map(|model| model.api()).filter(|api| api.is_driver) {
            api.is_inherited.raise();
            process::rule_out_protection();
        }
        Recorder::forget();
        Thread::with(|thread| thread.row.set(None));
    }
    // SAFETY: the handlers touch only atomics and thread-locals, and this image stays loaded.
    unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
}

/// The current thread's row in the ledger.
#[inline]
pub fn row(recorder: &Recorder, thread: &Thread) -> &'static ThreadRow {
    thread.row.get().unwrap_or_else(|| take_row(recorder, thread))
}

#[cold]
fn take_row(recorder: &Recorder, thread: &Thread) -> &'static ThreadRow {
    /// Its destructor runs after the thread's thread-local destructors.
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    extern "C" fn free_row(_: *mut c_void) {
        if let Some(row) = Thread::with(|thread| thread.row.take()) {
            AT_END.take().inspect(|at_end| at_end(row));
            row.inside.store(0, Relaxed);
            row.id.store(0, Relaxed);
        }
    }
    let row = recorder.take_thread_row();
    thread.row.set(Some(row));
    let mut key = 0;
    // SAFETY: the destructor's image is never unloaded, and the key's value only has to be other than null.
    unsafe {
        let create = || (libc::pthread_key_create(&mut key, Some(free_row)) == 0).then_some(key);
        KEY.get_or_init(create).map(|key| libc::pthread_setspecific(key, std::ptr::dangling()));
    }
    row
}

/// Has `function` called once the current thread's thread-locals are destroyed, if it has a row.
pub fn at_end(function: fn(&ThreadRow)) {
    AT_END.set(Some(function));
}

with_return_address!("C" fn create(usize, usize, Start, *mut c_void) -> c_int => create_from);

unsafe extern "C" fn create_from(
    id: usize,
    attributes: usize,
    start: Start,
    argument: *mut c_void,
    caller: usize,
) -> c_int {
    type Job = (&'static Api, u32, bool, Start, *mut c_void);
    unsafe extern "C-unwind" fn run(boxed: *mut c_void) -> *mut c_void {
        // SAFETY: the box was made below for this thread.
        let (api, name, is_vendors, start, argument) =
            *unsafe { Box::<Job>::from_raw(boxed.cast()) };
        Thread::with(|thread| {
            thread.started_by.set(Some(api));
            thread.is_vendors.set(is_vendors);
            // Such a thread often blocks every signal, and so could not say this in a hang.
            if let Some(recorder) = Recorder::existing() {
                row(recorder, thread).started_by.store(name, Relaxed);
            }
        });
        // SAFETY: the driver asked for this call on a new thread.
        unsafe { start(argument) }
    }
    let has_driver = api::started().next().is_some();
    let Some(api) = has_driver.then(|| Thread::with(Thread::vendor_api)).flatten() else {
        // SAFETY: this is the caller's own call.
        return unsafe { CREATE.original()(id, attributes, start, argument) };
    };
    let name = Recorder::existing().map_or(0, |recorder| recorder.texts.row(api.name.bytes()));
    let is_vendors = libraries::vendor_of(caller).is_some();
    let boxed = Box::<Job>::into_raw(Box::new((api, name, is_vendors, start, argument)));
    // SAFETY: the thread runs the caller's function. If none is started, the box is still ours.
    unsafe {
        let error = CREATE.original()(id, attributes, run, boxed.cast());
        if error != 0 {
            drop(Box::from_raw(boxed));
        }
        error
    }
}
