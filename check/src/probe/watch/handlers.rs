//! Wraps each exit handler, to know which one a thread is running.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::probe::exit::observer::ExitHandler;

use super::Watch;

/// A table, since allocators register handlers too. Those that find no room are not wrapped.
static ALL: [OnceLock<ExitHandler>; 1 << 16] = [const { OnceLock::new() }; _];
static USED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static RUNNING: Cell<Option<&'static ExitHandler>> = const { Cell::new(None) };
}

/// The exit handler that the current thread is in.
pub fn running() -> Option<&'static ExitHandler> {
    RUNNING.get()
}

pub fn wrap(handler: ExitHandler) -> ExitHandler {
    let Some(row) = ALL.get(USED.fetch_add(1, Relaxed)) else { return handler };
    let kept = row.get_or_init(|| handler);
    ExitHandler { function: run, argument: std::ptr::from_ref(kept) as usize, ..handler }
}

unsafe extern "C-unwind" fn run(kept: *mut c_void) {
    // SAFETY: `wrap` gave libc this address of a static.
    let handler = unsafe { &*kept.cast::<ExitHandler>() };
    if let Some(watch) = Watch::existing() {
        watch.journal.timeline.handler(handler);
    }
    let outer = RUNNING.replace(Some(handler));
    // SAFETY: the program registered this call.
    unsafe { (handler.function)(handler.argument as *mut c_void) };
    RUNNING.set(outer);
}
