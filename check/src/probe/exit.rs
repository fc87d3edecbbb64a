//! Follows a process through `exit`, by what `lastcall-protect` tells of it, and changes nothing.

use std::ffi::c_int;
use std::sync::OnceLock;

use lastcall_protect::exit::{self, Handler, Observer};
use lastcall_protect::inject::{AnyHook, Hook, hooks};
use lastcall_protect::vendor::Vendor;

use super::drain;
use super::memory;
use super::model::{Thread, libraries};
use super::record::python;
use super::record::stack::own_image;
use super::watch::ending::{self, ExitHandler};
use super::watch::note_thread_local;

type Main = unsafe extern "C-unwind" fn(c_int, usize, usize) -> c_int;
type StartMain =
    unsafe extern "C-unwind" fn(Main, c_int, usize, usize, usize, usize, usize) -> c_int;

hooks! {
    static START_MAIN: StartMain = "__libc_start_main" => start_main;
}

pub static HOOKS: [&dyn AnyHook; 1] = [&START_MAIN];

unsafe extern "C" {
    fn __cxa_atexit(function: extern "C" fn(usize), argument: usize, image: usize) -> c_int;
}

/// The observer of `lastcall run`.
pub struct Runner;

/// The observer of `lastcall check`.
pub struct Watcher;

/// The observer of `lastcall memory`.
pub struct Counter;

impl Observer for Counter {
    fn admits(&self, handler: &Handler) -> bool {
        !is_own_guard(handler)
    }

    fn exit_begins(&self) {
        memory::exit_begins();
    }
}

impl Observer for Runner {
    fn admits(&self, handler: &Handler) -> bool {
        !is_own_guard(handler)
    }

    fn exit_begins(&self) {
        drain::until_deadline();
    }
}

impl Observer for Watcher {
    fn admits(&self, handler: &Handler) -> bool {
        if is_own_guard(handler) {
            return false;
        }
        if handler.is_thread_local && libraries::vendor_of(handler.image).is_none() {
            note_thread_local(handler.function as usize);
        }
        true
    }

    fn exit_begins(&self) {
        ending::begin();
    }

    fn around(&self, handler: &Handler, vendor: Option<&'static Vendor>, run: &dyn Fn()) {
        let api = libraries::vendor_of(handler.registrant());
        let run = || match api {
            Some(api) => Thread::with(|thread| thread.in_driver(api, run)),
            None => run(),
        };
        if handler.is_thread_local {
            Thread::with(|thread| thread.locals_gone.set(thread.locals_gone.get().or(api)));
            return run();
        }
        if let Some(api) = api.filter(|_| !exit::is_unloading()) {
            ending::driver_handlers_begin(api);
        }
        if let Some(vendor) = vendor {
            ending::vendor_handler_begins(handler.registrant(), vendor);
        }
        let outer = ending::handler_begins(ExitHandler {
            function: handler.function as usize,
            argument: handler.argument,
            image: handler.image,
            caller: handler.caller,
            vendor: vendor.map(|vendor| vendor.name).or(api.map(|api| api.name)),
        });
        run();
        ending::handler_ended(outer);
    }

    fn elf_destructors_begin(&self) {
        extern "C" fn finish(_: usize) {
            ending::elf_destructors_ended();
        }
        ending::elf_destructors_begin();
        // SAFETY: the function is in a preloaded image. One handler runs all ELF destructors, and a
        // handler that is added meanwhile runs next.
        unsafe { __cxa_atexit(finish, 0, 0) };
    }

    fn python_ends_thread(&self) {
        python::note_thread_is_ended();
    }
}

/// `lastcall-shutdown` sets up exit triggers in any image that links it. In the command's, which is
/// preloaded into programs, the guard has nothing to release and would write a second report.
fn is_own_guard(handler: &Handler) -> bool {
    handler.image != 0
        && own_image().contains(&(handler.function as usize))
        && (!handler.is_thread_local || Thread::with(Thread::is_main))
}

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
