//! The part of `lastcall` that runs inside the program, where the command's file is preloaded.
//!
//! From the bottom up:
//!
//! - `thunk` catches a call of a driver function, whatever its type.
//! - `record` writes the ledger, and knows no API.
//! - `model` is what an API is described with, and `api` has a folder for each.
//! - `scan` finds the drivers, and `dispatch` hands the program's calls of them to one tool.
//! - `watch` is the tool of `lastcall check`, and `memory` of its namesake. `exit` tells them of each step of the exit.
//!
//! `lastcall run` needs none of them but `lastcall-protect`, unless `drain` is to wait for work.

pub mod api;
mod children;
mod dispatch;
mod drain;
mod exit;
mod lock;
mod memory;
pub mod model;
mod record;
mod scan;
mod threads;
pub mod thunk;
mod watch;

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use lastcall_protect::exit::Observer;
use lastcall_protect::inject::{AnyHook, Redirects, loader};
use lastcall_protect::install;

pub use self::memory::note_cached;
use self::record::file;
use crate::mode::Mode;

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Read before `main`, so that the program's changes to its environment do not matter.
static MODE: OnceLock<Mode> = OnceLock::new();

/// Starts the probe, if this is the preloaded copy of the command's file. It is called any number of
/// times while the process starts, and again for each library that is loaded later.
#[inline(never)]
pub fn start() {
    // SAFETY: the call has no precondition.
    let executable = unsafe { libc::getauxval(libc::AT_PHDR) } as usize;
    if MODE.get().is_some() || record::stack::own_image().contains(&executable) {
        return;
    }
    // Until libc's own constructor has run, the environment seems empty.
    let Some(mode) = std::env::var_os(Mode::VARIABLE).and_then(|it| Mode::decode(&it)) else {
        return;
    };
    let mode = MODE.get_or_init(|| mode);
    if install::is_installed() {
        return;
    }
    record::prepare_unwinder();
    children::prepare(mode);
    // SAFETY: the first call that gets here comes before the constructors, on the only thread.
    let outcome = unsafe {
        match *mode {
            Mode::Run { deadline } => start_run(deadline),
            Mode::Check { ref folder } => start_check(folder),
            Mode::Memory { ref folder } => start_memory(folder),
        }
    };
    if let Err(why) = outcome {
        file::report_unseen(&why.to_string());
    }
}

/// # Safety
///
/// The process must be starting: it has one thread, and has run no constructor that calls a driver.
unsafe fn start_run(deadline: Option<Duration>) -> Outcome {
    // SAFETY: the caller vouches for the process.
    unsafe {
        match deadline {
            Some(deadline) => {
                drain::set_deadline(deadline);
                start_tool(
                    |model, call, _| model.forward(call, None),
                    &exit::Runner,
                    &threads::HOOKS,
                )?;
            }
            None => install::observe(&exit::Runner, &children::HOOKS)?,
        }
    }
    if std::env::var(Mode::FIRST_VARIABLE) == Ok(std::process::id().to_string()) {
        install::report_unmatched_patterns();
    }
    Ok(install::protect()?)
}

/// # Safety
///
/// As for [`start_run`].
unsafe fn start_check(folder: &Path) -> Outcome {
    file::use_folder(folder);
    let hooks = [&threads::HOOKS[..], &watch::HOOKS].concat();
    // SAFETY: the caller vouches for the process.
    unsafe { start_tool(watch::call, &exit::Watcher, &hooks)? };
    watch::start();
    Ok(())
}

/// The drivers' threads are not followed, since what a callback frees on them must be counted.
///
/// # Safety
///
/// As for [`start_run`].
unsafe fn start_memory(folder: &Path) -> Outcome {
    file::use_folder(folder);
    memory::prepare();
    // SAFETY: the caller vouches for the process.
    unsafe { start_tool(memory::call, &exit::Counter, &memory::HOOKS) }
}

/// Hands the program's driver calls to `tool`, and the steps of its exit to `observer`.
///
/// # Safety
///
/// As for [`start_run`].
unsafe fn start_tool(
    tool: dispatch::Tool,
    observer: &'static dyn Observer,
    own_hooks: &[&dyn AnyHook],
) -> Outcome {
    lock::look_for_sanitizer();
    threads::watch_forks();
    let hooks = [&children::HOOKS, &dispatch::HOOKS[..], &exit::HOOKS, own_hooks];
    let mut redirects = Redirects::default();
    // SAFETY: there is no other thread, and each target is a thunk for its function.
    unsafe {
        install::observe(observer, &hooks.concat())?;
        loader::watch(dispatch::on_load)
            .and_then(|()| dispatch::install(tool, &mut redirects))
            .and_then(|()| redirects.rebind_all())
            .map_err(|error| format!("its driver calls cannot be redirected: {error}").into())
    }
}
