//! Follows a process through `exit`, and postpones the vendor's part of it.
//!
//! glibc runs the exiting thread's thread-local destructors, then exit handlers and static
//! destructors, newest first, then ELF destructors, the executable's first. Other threads keep
//! running throughout. In a protected process the vendor's handlers wait until the first of the
//! vendor's own ELF destructors is due, and then run in their order or not at all.

mod error;
pub mod fence;
mod hooks;
pub mod install;
pub mod language;
pub mod observer;

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Mutex, OnceLock};
use std::{io, ptr};

use crate::probe::api::{Api, ApiSet, INHERITED, STARTED, Thread, libraries};
use crate::probe::exit::fence::Fence;
use crate::probe::exit::observer::{OBSERVER, Phase};
use lastcall_protect::inject::{Destructors, Image, lock};

pub(crate) type Destructor = unsafe extern "C-unwind" fn(*mut c_void);
pub(crate) type Register = unsafe extern "C" fn(Destructor, *mut c_void, usize) -> c_int;

/// libc's own functions for an exit handler and for a thread-local destructor. The latter cannot be
/// linked to, since glibc 2.17 lacks it and the C library loads there.
static REGISTER: OnceLock<(Register, Register)> = OnceLock::new();
static PHASE: AtomicU8 = AtomicU8::new(Phase::Running as u8);
/// The APIs whose vendor's exit handlers have begun.
static LATE: ApiSet = ApiSet::new();
static FROM_DRIVER: AtomicBool = AtomicBool::new(false);
static POSTPONED: Mutex<Vec<Handler>> = Mutex::new(Vec::new());
static PROGRAM_DESTRUCTORS: OnceLock<Destructors> = OnceLock::new();
static VENDOR_DESTRUCTORS: Mutex<Vec<Destructors>> = Mutex::new(Vec::new());

/// An exit handler or a thread-local destructor of the vendor's.
pub(crate) struct Handler {
    pub api: Api,
    pub image: usize,
    pub function: Destructor,
    pub argument: usize,
}

impl Handler {
    fn run(self) {
        // SAFETY: the vendor registered this call, and it is made once.
        let call = || unsafe { (self.function)(self.argument as *mut c_void) };
        Thread::with(|thread| thread.in_driver(self.api, call));
    }
}

pub fn phase() -> Phase {
    Phase::ALL[usize::from(PHASE.load(Relaxed))]
}

pub fn is_late(api: Api) -> bool {
    LATE.has(api)
}

/// Whether `exit` was called from a callback, or from a signal handler that interrupted a driver.
/// The driver may then hold its locks, or be waiting for the very thread that is exiting.
pub fn began_in_driver() -> bool {
    FROM_DRIVER.load(Relaxed)
}

/// Whether protection is neither on already, nor out of reach as it is in a forked child.
pub fn could_be_protected() -> bool {
    Fence::active().is_none() && !INHERITED.any()
}

fn advance(phase: Phase) {
    if PHASE.fetch_max(phase as u8, Relaxed) < phase as u8
        && let Some(observer) = OBSERVER.get()
    {
        observer.phase_changed(phase);
    }
}

/// Arranges to hear of the ELF destructors.
///
/// # Safety
///
/// The executable must have been relocated, and this is called once.
pub(crate) unsafe fn watch_process(at_exit: Register, at_thread_exit: Register) -> io::Result<()> {
    REGISTER.get_or_init(|| (at_exit, at_thread_exit));
    // SAFETY: the first image is the executable, and the list is kept for good.
    let found = Image::find(|image| Some(unsafe { Destructors::precede(image, elf_destructors) }));
    if let Some(destructors) = found.transpose()?.flatten() {
        PROGRAM_DESTRUCTORS.get_or_init(|| destructors);
    }
    Ok(())
}

/// On the main thread, arranges to hear when `main` returns. libc's own call of `exit` there does not
/// go through the symbol table, but nothing else runs that thread's thread-local destructors.
#[cold]
pub(crate) fn watch_thread(thread: &Thread) {
    if let Some((_, at_thread_exit)) = REGISTER.get()
        && !thread.is_watched.replace(true)
        && thread.is_main()
    {
        // SAFETY: the function is in this image, which is pinned, and ignores its argument.
        unsafe { at_thread_exit(main_thread_ends, ptr::null_mut(), own_address()) };
    }
}

fn own_address() -> usize {
    (&raw const PHASE).addr()
}

unsafe extern "C-unwind" fn main_thread_ends(_: *mut c_void) {
    begin();
}

/// Exit begins on this thread. Each later step calls this too, since libc also calls `exit` unseen
/// in `err` and the like, and since an exit handler may make the process's first driver call.
pub fn begin() {
    Thread::with(|thread| {
        if !thread.exiting.replace(true) {
            // The thread never returns to the driver, so its calls from here on are the program's.
            if thread.inside.take().is_some() || thread.works_for_driver() {
                FROM_DRIVER.store(true, Relaxed);
            }
            advance(Phase::Exiting);
        }
    });
    if let Some(fence) = Fence::active() {
        fence.close(began_in_driver());
    }
}

fn vendor_handlers_begin(api: Api) {
    if STARTED.has(api) && LATE.add(api) {
        advance(Phase::VendorHandlers);
        if let Some(observer) = OBSERVER.get() {
            observer.vendor_handlers_begin(api);
        }
    }
}

/// libc is running one of the vendor's exit handlers.
pub(crate) fn vendor_handler(handler: Handler) {
    if Thread::with(|thread| thread.unloading.get()) {
        return handler.run();
    }
    begin();
    match Fence::active().filter(|_| STARTED.has(handler.api)) {
        Some(fence) if !fence.has_ended() => {
            fence.note_due(handler.api);
            lock(&POSTPONED).push(handler);
        }
        Some(fence) if !fence.is_idle() => {}
        _ => {
            vendor_handlers_begin(handler.api);
            handler.run();
        }
    }
}

/// libc is running one of the vendor's thread-local destructors.
pub(crate) fn vendor_thread_local(handler: Handler) {
    Thread::with(|thread| {
        if thread.is_main() {
            begin();
        }
        // Exit handlers run on this thread after its destructors, and may need what those destroy.
        if !(thread.exiting.get() && Fence::active().is_some()) {
            thread.locals_gone[handler.api as usize].set(true);
            handler.run();
        }
    });
}

/// libc is about to run the exit handlers of the library that holds `image`, which is being unloaded
/// or is at its ELF destructors.
pub(crate) fn before_finalize(image: usize) {
    let Some(fence) = Fence::active().filter(|_| phase() > Phase::Running) else { return };
    // A library with no list of ELF destructors gave no earlier notice.
    if phase() == Phase::ElfDestructors && libraries::vendor_of(image).is_some() {
        end_drivers();
    }
    let due: Vec<_> = lock(&POSTPONED).extract_if(.., |handler| handler.image == image).collect();
    if fence.is_idle() {
        due.into_iter().for_each(Handler::run);
    }
}

extern "C-unwind" fn elf_destructors() {
    unsafe extern "C-unwind" fn finish(_: *mut c_void) {
        end_drivers();
        advance(Phase::Finished);
    }

    begin();
    if let Some(fence) = Fence::active() {
        STARTED.iter().for_each(|api| fence.note_due(api));
        precede_vendor_destructors();
    } else {
        // The vendor's ELF destructors come in no fixed order among the program's, so from here on
        // every driver counts as gone, even one that registered no exit handler.
        STARTED.iter().for_each(vendor_handlers_begin);
    }
    advance(Phase::ElfDestructors);
    if let Some((at_exit, _)) = REGISTER.get() {
        // SAFETY: the function is in a pinned image. One handler runs all ELF destructors, and a handler
        // that is added meanwhile runs next.
        unsafe { at_exit(finish, ptr::null_mut(), 0) };
    }
}

fn precede_vendor_destructors() {
    let mut lists = lock(&VENDOR_DESTRUCTORS);
    Image::each(|image| {
        if libraries::vendor_of(image.extent().start).is_some_and(|api| STARTED.has(api))
            // SAFETY: the dynamic linker has just taken stock of the images, under its lock, so they
            // are relocated. The list is kept for good.
            && let Ok(Some(list)) = unsafe { Destructors::precede(image, end_drivers) }
        {
            lists.push(list);
        }
    });
}

/// Runs the vendor's handlers if the drivers are idle. Otherwise its ELF destructors are skipped
/// too: Intel's wait for the work, and for a call that a signal has interrupted.
extern "C-unwind" fn end_drivers() {
    let Some(fence) = Fence::active() else { return };
    begin();
    fence.end(|is_idle| {
        if is_idle {
            STARTED.iter().for_each(vendor_handlers_begin);
            let handlers = std::mem::take(&mut *lock(&POSTPONED));
            handlers.into_iter().for_each(Handler::run);
        } else {
            lock(&VENDOR_DESTRUCTORS).iter().for_each(Destructors::cancel);
        }
    });
}
