//! The part of `lastcall` that runs inside the program, where the command's file is preloaded.
//!
//! From the bottom up:
//!
//! - `thunk` catches a call of a driver function, whatever its type.
//! - `record` writes the ledger, and knows no API.
//! - `model` is what an API is described with, and `api` has a folder for each.
//! - `scan` finds the drivers, and `dispatch` hands the program's calls of them to one tool.
//! - `watch` is the tool of `lastcall check`. `exit` tells it of each step of the exit.

pub mod api;
mod children;
mod dispatch;
pub mod drain;
mod exit;
pub mod model;
mod record;
mod scan;
mod threads;
pub mod thunk;
mod watch;

use std::io;
use std::path::Path;
use std::sync::OnceLock;

use lastcall_protect::inject::{Image, Redirects};
use lastcall_protect::install::{self, Purpose};

use self::record::file;
pub use self::record::python::on_end as on_python_end;
use crate::mode::Mode;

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
            Mode::Run { deadline } => {
                install::preloaded(Purpose::Protect { deadline }, &children::HOOKS)
                    .map_err(|error| error.to_string())
            }
            Mode::Check { ref folder } => start_check(folder).map_err(|error| {
                format!("the system does not let this process redirect its driver calls: {error}")
            }),
        }
    };
    if let Err(why) = outcome {
        file::report_unseen(&why);
    }
}

/// # Safety
///
/// The process must be starting: it has one thread, and has run no constructor that calls a driver.
unsafe fn start_check(folder: &Path) -> io::Result<()> {
    file::use_folder(folder);
    threads::watch_forks();
    let mut redirects = Redirects::default();
    let hooks =
        [&children::HOOKS[..], &dispatch::HOOKS, &threads::HOOKS, &watch::HOOKS, &exit::HOOKS];
    for hook in hooks.concat() {
        hook.install(&mut redirects)?;
    }
    // SAFETY: the caller keeps other threads out.
    unsafe { exit::install(&mut redirects)? };
    dispatch::install(watch::call, &mut redirects)?;
    // SAFETY: on this thread, code runs only once all is relocated. Each target is a hook or a thunk.
    Image::find(|image| unsafe { redirects.rebind(image) }.err()).map_or(Ok(()), Err)?;
    watch::start();
    Ok(())
}
