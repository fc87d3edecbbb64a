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

/// Python frees what its modules hold before it calls `exit`. A host with a Python in it may go on.
pub fn python_ends() {
    let program = std::env::current_exe().unwrap_or_default();
    if program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python")) {
        note_end();
    }
}

/// Python's `multiprocessing` ends its workers so.
unsafe extern "C-unwind" fn posix_exit(status: c_int) -> ! {
    note_end();
    // SAFETY: this is the program's own call.
    unsafe { POSIX_EXIT.original()(status) }
}
