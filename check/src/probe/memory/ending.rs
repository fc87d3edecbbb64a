//! Notes when the process ends of its own will, with or without exit handlers.

use std::ffi::c_int;

use lastcall_protect::hooks;
use lastcall_protect::inject::{AnyHook, Hook};

use super::session::note_end;
use crate::ledger::Phase;
use crate::probe::record::process;

hooks! {
    static POSIX_EXIT: unsafe extern "C-unwind" fn(c_int) -> ! = "_exit" => posix_exit;
}

pub static HOOKS: [&dyn AnyHook; 1] = [&POSIX_EXIT];

pub fn exit_begins() {
    process::advance(Phase::Exiting);
    note_end();
}

/// Python's `multiprocessing` ends its workers so.
unsafe extern "C-unwind" fn posix_exit(status: c_int) -> ! {
    note_end();
    // SAFETY: this is the program's own call.
    unsafe { POSIX_EXIT.original()(status) }
}
