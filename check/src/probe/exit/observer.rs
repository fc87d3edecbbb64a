//! Where `lastcall check` attaches, to see each call and each step of the exit.

use std::ffi::c_void;
use std::sync::OnceLock;

use crate::probe::api::{Api, Call, Thread};

pub(crate) static OBSERVER: OnceLock<&'static dyn Observer> = OnceLock::new();

pub trait Observer: Sync {
    /// Answers a call of the program's, or passes it to [`crate::probe::tracker::forward`].
    fn call(&self, call: &mut Call<'_>, thread: &Thread) -> usize;

    /// An exit handler is being registered. The result is registered in its place. This must not allocate.
    fn wrap_handler(&self, handler: ExitHandler) -> ExitHandler;

    /// Runs among Python's `atexit` functions, on the thread that is ending it.
    fn python_ends(&self);

    /// Python has ended, and is about to unwind the current thread.
    fn python_ends_thread(&self);

    /// The program has given the current thread a thread-local with this destructor.
    fn thread_local_made(&self, destructor: usize);

    /// Runs in a forked child, on its only thread.
    fn forked(&self);

    /// The process has come to a later [`Phase`].
    fn phase_changed(&self, phase: Phase);

    /// The first exit handler of this API's vendor is about to run.
    fn vendor_handlers_begin(&self, api: Api);
}

#[derive(Clone, Copy, Debug)]
pub struct ExitHandler {
    pub function: unsafe extern "C-unwind" fn(*mut c_void),
    pub argument: usize,
    /// An address in the library that it belongs to, or zero in an executable of fixed position.
    pub image: usize,
    /// The return address of the call that registered it.
    pub caller: usize,
    /// The API whose vendor it belongs to.
    pub vendor: Option<Api>,
}

/// How far a process has come, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Running,
    Exiting,
    VendorHandlers,
    ElfDestructors,
    Finished,
}

impl Phase {
    pub const ALL: [Self; 5] =
        [Self::Running, Self::Exiting, Self::VendorHandlers, Self::ElfDestructors, Self::Finished];
}
