//! The part of `lastcall` that runs inside the program, where the command's file is preloaded.
//!
//! `lastcall-protect` redirects the drivers' calls, and is all that `lastcall run` needs. For
//! `lastcall check`, [`watch`] observes those calls.

pub mod api;
mod children;
mod dispatch;
pub mod exit;
mod hooks;
pub mod thunk;
mod tracker;
mod watch;

use std::ops::Range;
use std::sync::OnceLock;

use crate::probe::exit::install::{self, Purpose};
use lastcall_protect::inject::{AnyHook, warn};

use crate::mode::Mode;

/// Read before `main`, so that the program's changes to its environment do not matter.
static MODE: OnceLock<Mode> = OnceLock::new();

/// Starts the probe, if this is the preloaded copy of the command's file. It is called any number of
/// times while the process starts, and again for each library that is loaded later.
#[inline(never)]
pub fn start() {
    // SAFETY: the call has no precondition.
    let executable = unsafe { libc::getauxval(libc::AT_PHDR) } as usize;
    if MODE.get().is_some() || own_image().contains(&executable) {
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
    watch::prepare_unwinder();
    children::prepare(mode);
    let mut hooks: Vec<&dyn AnyHook> = [&hooks::ALWAYS[..], &children::HOOKS].concat();
    let purpose = match *mode {
        Mode::Run { deadline } => Purpose::Protect { deadline },
        Mode::Check { .. } => {
            watch::read_environment();
            hooks.extend(hooks::FOR_CHECK);
            Purpose::Observe(&watch::Watcher)
        }
    };
    // SAFETY: the first call that gets here comes before the constructors, on the only thread.
    if let Err(error) = unsafe { install::preloaded(purpose, &hooks) } {
        report_unseen(&error.to_string());
    }
}

/// Says that this process goes without the probe.
fn report_unseen(why: &str) {
    match MODE.get() {
        Some(Mode::Check { folder }) if crate::unseen::send(folder, why).is_ok() => {}
        Some(Mode::Check { .. }) => {
            warn(format_args!("process {} goes unchecked: {why}", std::process::id()));
        }
        _ => warn(format_args!("process {} goes unprotected: {why}", std::process::id())),
    }
}

/// The addresses that this copy of the probe occupies.
fn own_image() -> Range<usize> {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _end: u8;
    }
    (&raw const __ehdr_start).addr()..(&raw const _end).addr()
}
