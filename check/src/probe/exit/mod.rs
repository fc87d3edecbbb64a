//! Follows a process through `exit` for `lastcall check`, and changes nothing of its order.
//!
//! glibc runs the exiting thread's thread-local destructors, then exit handlers and static
//! destructors, newest first, then ELF destructors, the executable's first. Until a driver is loaded
//! the hooks allocate nothing, because allocators call them too.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use lastcall_protect::inject::{AnyHook, Destructors, Hook, Image, Redirects, loader};
use lastcall_protect::{hooks, with_return_address};

use super::dispatch;
use super::model::{Api, Thread, libraries};
use super::record::python;
use super::record::stack::own_image;
use super::watch::ending::{self, ExitHandler};
use super::watch::note_thread_local;

type Destructor = unsafe extern "C-unwind" fn(*mut c_void);
type Register = unsafe extern "C" fn(Destructor, *mut c_void, usize) -> c_int;
type Main = unsafe extern "C-unwind" fn(c_int, usize, usize) -> c_int;
type StartMain =
    unsafe extern "C-unwind" fn(Main, c_int, usize, usize, usize, usize, usize) -> c_int;

hooks! {
    static START_MAIN: StartMain = "__libc_start_main" => start_main;
    static EXIT: unsafe extern "C-unwind" fn(c_int) -> ! = "exit" => exit;
    static AT_EXIT: Register = "__cxa_atexit" => at_exit;
    static AT_THREAD_EXIT: Register = "__cxa_thread_atexit_impl" => at_thread_exit;
    static FINALIZE: unsafe extern "C-unwind" fn(usize) = "__cxa_finalize" => finalize;
    static EXIT_THREAD: unsafe extern "C-unwind" fn(usize) -> ! = "pthread_exit" => exit_thread;
}

pub static HOOKS: [&dyn AnyHook; 5] = [&START_MAIN, &EXIT, &AT_EXIT, &AT_THREAD_EXIT, &EXIT_THREAD];

thread_local! {
    /// Whether the thread is running the exit handlers of one library, as `dlclose` does.
    static IS_UNLOADING: Cell<bool> = const { Cell::new(false) };
}

/// A handler or a thread-local destructor, and the API whose vendor it belongs to.
#[derive(Clone, Copy)]
struct Registered {
    function: Destructor,
    handler: ExitHandler,
    api: Option<&'static Api>,
}

impl Registered {
    fn new(function: Destructor, argument: *mut c_void, image: usize, caller: usize) -> Self {
        let api = libraries::owner_of_handler(image);
        let vendor = api.map(|api| api.name);
        let handler = ExitHandler {
            function: function as usize,
            argument: argument as usize,
            image,
            caller,
            vendor,
        };
        Self { function, handler, api }
    }

    fn run(&self) {
        // SAFETY: the program registered this call, and libc asks for it once.
        let call = || unsafe { (self.function)(self.handler.argument as *mut c_void) };
        match self.api {
            Some(api) => Thread::with(|thread| thread.in_driver(api, call)),
            None => call(),
        }
    }
}

/// Arranges to hear of new libraries and of the ELF destructors.
///
/// # Safety
///
/// The process must have one thread, [`HOOKS`] must be installed, and this is called once.
pub unsafe fn install(redirects: &mut Redirects) -> io::Result<()> {
    static DESTRUCTORS: OnceLock<Destructors> = OnceLock::new();
    // SAFETY: the first image is the executable, and the list is kept for good.
    let found = Image::find(|image| Some(unsafe { Destructors::precede(image, elf_destructors) }));
    if let Some(destructors) = found.transpose()?.flatten() {
        DESTRUCTORS.get_or_init(|| destructors);
    }
    // SAFETY: the caller keeps other threads out.
    unsafe { loader::watch(&FINALIZE, dispatch::on_load, redirects) }
}

extern "C-unwind" fn elf_destructors() {
    unsafe extern "C-unwind" fn finish(_: *mut c_void) {
        ending::elf_destructors_ended();
    }
    ending::elf_destructors_begin();
    // SAFETY: the function is in a pinned image. One handler runs all ELF destructors, and a handler
    // that is added meanwhile runs next.
    unsafe { AT_EXIT.original()(finish, ptr::null_mut(), 0) };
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
        ending::begin();
        status
    }
    MAIN.get_or_init(|| main);
    // SAFETY: these are the caller's arguments, with a stand-in for `main`.
    unsafe { START_MAIN.original()(run_main, argc, argv, init, fini, elf_destructors, stack_end) }
}

unsafe extern "C-unwind" fn exit(status: c_int) -> ! {
    ending::begin();
    // SAFETY: this is the caller's own call.
    unsafe { EXIT.original()(status) }
}

/// `lastcall-shutdown` sets up exit triggers in any image that links it. In the command's, which is
/// preloaded into programs, the guard has nothing to release and would write a second report.
fn is_muted(function: Destructor, image: usize) -> bool {
    image != 0 && own_image().contains(&(function as usize))
}

with_return_address!("C" fn at_exit(Destructor, *mut c_void, usize) -> c_int => at_exit_from);

unsafe extern "C" fn at_exit_from(
    function: Destructor,
    argument: *mut c_void,
    image: usize,
    caller: usize,
) -> c_int {
    /// A table, since allocators register handlers too. Those that find no room are not wrapped.
    static ALL: [OnceLock<Registered>; 1 << 16] = [const { OnceLock::new() }; _];
    static USED: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C-unwind" fn run(kept: *mut c_void) {
        // SAFETY: libc was given this address of a static.
        let registered = unsafe { &*kept.cast::<Registered>() };
        if let Some(api) = registered.api.filter(|_| !IS_UNLOADING.get()) {
            ending::driver_handlers_begin(api);
        }
        let outer = ending::handler_begins(registered.handler);
        registered.run();
        ending::handler_ended(outer);
    }
    if is_muted(function, image) {
        return 0;
    }
    let (function, argument) = match ALL.get(USED.fetch_add(1, Relaxed)) {
        Some(row) => {
            let kept = row.get_or_init(|| Registered::new(function, argument, image, caller));
            (run as Destructor, ptr::from_ref(kept).cast_mut().cast())
        }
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
        // SAFETY: the box was made below, and libc runs a destructor once.
        let registered = *unsafe { Box::from_raw(boxed.cast::<Registered>()) };
        Thread::with(|thread| {
            if thread.is_main() {
                ending::begin();
            }
            thread.locals_gone.set(thread.locals_gone.get().or(registered.api));
        });
        registered.run();
    }
    if is_muted(function, image) && Thread::with(Thread::is_main) {
        return 0;
    }
    let registered = Registered::new(function, argument, image, 0);
    let (function, argument) = if registered.api.is_some() {
        (run as Destructor, Box::into_raw(Box::new(registered)).cast())
    } else {
        note_thread_local(function as usize);
        (function, argument)
    };
    // SAFETY: this is the caller's destructor, or one that runs it.
    unsafe { AT_THREAD_EXIT.original()(function, argument, image) }
}

unsafe extern "C-unwind" fn finalize(image: usize) {
    let outer = IS_UNLOADING.replace(true);
    // SAFETY: this is the caller's own call.
    unsafe { FINALIZE.original()(image) };
    IS_UNLOADING.set(outer);
}

with_return_address!("C-unwind" fn exit_thread(usize) -> ! => exit_thread_from);

unsafe extern "C-unwind" fn exit_thread_from(result: usize, caller: usize) -> ! {
    if python::is_in_ended_python(caller) {
        python::note_thread_is_ended();
    }
    // SAFETY: this is the caller's own call.
    unsafe { EXIT_THREAD.original()(result) }
}
