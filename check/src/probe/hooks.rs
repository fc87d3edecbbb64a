//! The functions of libc that only the preloaded probe stands in for.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::{mem, ptr};

use crate::probe::exit;
use lastcall_protect::hooks;
use lastcall_protect::inject::{AnyHook, Hook};

use super::watch;

type Text = *const c_char;
type Main = unsafe extern "C-unwind" fn(c_int, usize, usize) -> c_int;
type StartMain =
    unsafe extern "C-unwind" fn(Main, c_int, usize, usize, usize, usize, usize) -> c_int;
type Exit = unsafe extern "C-unwind" fn(c_int) -> !;
type SetAction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

hooks! {
    static START_MAIN: StartMain = "__libc_start_main" => start_main;
    static POSIX_EXIT: Exit = "_exit" => posix_exit;
    static C_EXIT: Exit = "_Exit" => c_exit;
    static QUICK_EXIT: Exit = "quick_exit" => quick_exit;
    static SET_ACTION: SetAction = "sigaction" => set_action;
    static SET_VARIABLE: unsafe extern "C" fn(Text, Text, c_int) -> c_int = "setenv" => set_variable;
    static UNSET_VARIABLE: unsafe extern "C" fn(Text) -> c_int = "unsetenv" => unset_variable;
}

pub static ALWAYS: [&dyn AnyHook; 1] = [&START_MAIN];
pub static FOR_CHECK: [&dyn AnyHook; 6] =
    [&POSIX_EXIT, &C_EXIT, &QUICK_EXIT, &SET_ACTION, &SET_VARIABLE, &UNSET_VARIABLE];

/// Sees `main` return, which is earlier than the first of its thread-local destructors.
unsafe extern "C-unwind" fn start_main(
    main: Main,
    argc: c_int,
    argv: usize,
    init: usize,
    fini: usize,
    elf_destructors: usize,
    stack_end: usize,
) -> c_int {
    static MAIN: OnceLock<Main> = OnceLock::new();
    unsafe extern "C-unwind" fn run_main(argc: c_int, argv: usize, environment: usize) -> c_int {
        // SAFETY: this is the program's `main`, with the arguments that libc meant for it.
        let status = MAIN.get().map_or(0, |main| unsafe { main(argc, argv, environment) });
        exit::begin();
        status
    }
    MAIN.get_or_init(|| main);
    // SAFETY: these are the caller's arguments, with a stand-in for `main`.
    unsafe { START_MAIN.original()(run_main, argc, argv, init, fini, elf_destructors, stack_end) }
}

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
    watch::ended_early();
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
    let found = watch::change_action(signal, new, |new| {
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

unsafe extern "C" fn set_variable(name: Text, value: Text, overwrites: c_int) -> c_int {
    // SAFETY: this is the caller's own call, which succeeds only with a name.
    unsafe {
        let result = SET_VARIABLE.original()(name, value, overwrites);
        if result == 0 && CStr::from_ptr(name) == watch::TEST_VARIABLE && !value.is_null() {
            watch::set_test(CStr::from_ptr(value).to_bytes());
        }
        result
    }
}

unsafe extern "C" fn unset_variable(name: Text) -> c_int {
    // SAFETY: as in `set_variable`.
    unsafe {
        let result = UNSET_VARIABLE.original()(name);
        if result == 0 && !name.is_null() && CStr::from_ptr(name) == watch::TEST_VARIABLE {
            watch::set_test(&[]);
        }
        result
    }
}
