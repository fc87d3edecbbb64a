//! The functions of libc that `lastcall check` stands in for.

use std::ffi::{CStr, c_char, c_int};
use std::{mem, ptr};

use lastcall_protect::hooks;
use lastcall_protect::inject::{AnyHook, Hook};

use super::signals;
use crate::ledger::{Fault, Site};
use crate::probe::api;
use crate::probe::model::callback;
use crate::probe::record::origin::{TEST_VARIABLE, set_test};
use crate::probe::record::{Recorder, Subject};
use crate::probe::thunk::Caller;

type Text = *const c_char;
type Exit = unsafe extern "C-unwind" fn(c_int) -> !;
type SetAction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

hooks! {
    static POSIX_EXIT: Exit = "_exit" => posix_exit;
    static C_EXIT: Exit = "_Exit" => c_exit;
    static QUICK_EXIT: Exit = "quick_exit" => quick_exit;
    static SET_ACTION: SetAction = "sigaction" => set_action;
    static SET_HANDLER: unsafe extern "C" fn(c_int, usize) -> usize = "signal" => set_handler;
    static SET_VARIABLE: unsafe extern "C" fn(Text, Text, c_int) -> c_int = "setenv" => set_variable;
    static UNSET_VARIABLE: unsafe extern "C" fn(Text) -> c_int = "unsetenv" => unset_variable;
    static CLOSE: unsafe extern "C-unwind" fn(usize) -> c_int = "dlclose" => close_library;
}

pub static HOOKS: [&dyn AnyHook; 8] = [
    &POSIX_EXIT,
    &C_EXIT,
    &QUICK_EXIT,
    &SET_ACTION,
    &SET_HANDLER,
    &SET_VARIABLE,
    &UNSET_VARIABLE,
    &CLOSE,
];

unsafe extern "C-unwind" fn posix_exit(status: c_int) -> ! {
    end_early(&POSIX_EXIT, status)
}

unsafe extern "C-unwind" fn c_exit(status: c_int) -> ! {
    end_early(&C_EXIT, status)
}

unsafe extern "C-unwind" fn quick_exit(status: c_int) -> ! {
    end_early(&QUICK_EXIT, status)
}

fn end_early(hook: &Hook<Exit>, status: c_int) -> ! {
    signals::note_early_exit();
    // SAFETY: this is the program's own call.
    unsafe { hook.original()(status) }
}

unsafe extern "C" fn set_action(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the caller passes a valid action or null.
    let new = unsafe { new.as_ref().copied() };
    let found = signals::change_action(signal, new, |new| {
        let new = new.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: an action is plain data, and both pointers are valid.
        unsafe {
            let mut found = mem::zeroed();
            (SET_ACTION.original()(signal, new, &mut found) == 0).then_some(found)
        }
    });
    let Some(found) = found else { return -1 };
    // SAFETY: the caller passes room for an action, or null.
    if let Some(old) = unsafe { old.as_mut() } {
        *old = found;
    }
    0
}

/// libc's `signal` calls its `sigaction` directly, so this does what it would.
unsafe extern "C" fn set_handler(signal: c_int, handler: usize) -> usize {
    // SAFETY: this is the caller's own call, or the same by way of an action, which is plain data.
    unsafe {
        if !signals::is_watched(signal) || handler == libc::SIG_ERR {
            return SET_HANDLER.original()(signal, handler);
        }
        let mut old: libc::sigaction = mem::zeroed();
        let new = libc::sigaction { sa_sigaction: handler, sa_flags: libc::SA_RESTART, ..old };
        if set_action(signal, &new, &mut old) == 0 { old.sa_sigaction } else { libc::SIG_ERR }
    }
}

unsafe extern "C" fn set_variable(name: Text, value: Text, overwrites: c_int) -> c_int {
    // SAFETY: this is the caller's own call, which succeeds only with a name.
    unsafe {
        let result = SET_VARIABLE.original()(name, value, overwrites);
        if result == 0 && CStr::from_ptr(name) == TEST_VARIABLE && !value.is_null() {
            set_test(CStr::from_ptr(value).to_bytes());
        }
        result
    }
}

unsafe extern "C" fn unset_variable(name: Text) -> c_int {
    // SAFETY: as in `set_variable`.
    unsafe {
        let result = UNSET_VARIABLE.original()(name);
        if result == 0 && !name.is_null() && CStr::from_ptr(name) == TEST_VARIABLE {
            set_test(&[]);
        }
        result
    }
}

unsafe extern "C-unwind" fn close_library(library: usize) -> c_int {
    // SAFETY: this is the caller's own call.
    let result = unsafe { CLOSE.original()(library) };
    let is_forked = api::started().any(|model| model.api().is_inherited.get());
    if let Some(recorder) = Recorder::existing().filter(|_| !is_forked) {
        recorder.stacks.forget_addresses();
        find_unloaded_callbacks(recorder);
    }
    result
}

/// Records the callbacks that a driver has yet to call, and whose code is gone.
fn find_unloaded_callbacks(recorder: &Recorder) {
    for owed in callback::take_unloaded() {
        let closed = recorder.site(Site::DLCLOSE, Caller::default());
        let subject = Subject { made: owed.note, ..Subject::default() };
        recorder.record(Fault::CallbackUnloaded, Some(subject), Some(closed));
    }
}
