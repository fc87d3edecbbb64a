//! Puts protection in place, once in a process.

#![allow(missing_docs, reason = "this is no public API")]

use std::ffi::CStr;
use std::io;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, ErrorKind};
use crate::exit::{self, List, OBSERVER, Observer, REPORTER};
use crate::inject::{AnyHook, Image, Redirects, loader, watch_forks};
use crate::python;
use crate::request::{self, OUTCOME};
use crate::settings::{SETTINGS, trace};
use crate::vendor::Census;

pub use crate::request::is_protecting;

const OLDEST_GLIBC: (u32, u32) = (2, 28);

/// Protects the process, with this copy of the crate or with one that is installed already.
pub fn protect() -> Result<(), Error> {
    check_glibc()?;
    request::switch_on().unwrap_or_else(|| {
        loader::pin((&raw const OUTCOME).addr());
        let install_once = || {
            request::switch_on().or_else(request::send).unwrap_or_else(|| {
                // SAFETY: the lock is held, and this copy has made no attempt.
                OUTCOME.get_or_init(|| unsafe { install(&[]) });
                request::switch_on().unwrap_or(Ok(()))
            })
        };
        loader::with_lock(install_once).map_err(forbidden)?
    })
}

/// As [`protect`], for a process that did not ask for it. Only `LASTCALL_TRACE` shows a failure.
pub fn protect_quietly() {
    if let Err(error) = protect() {
        trace!("{error}");
    }
}

/// Has this process say at exit which patterns of `LASTCALL_KEEP` matched nothing. Its children do
/// not, since most have no use for a GPU.
pub fn report_unmatched_patterns() {
    REPORTER.store(std::process::id(), Relaxed);
}

/// Installs the copy that the `lastcall` command has preloaded, with more `hooks` of the command's
/// own. It only observes, until some copy's [`protect`] is called.
///
/// # Safety
///
/// The process must have one thread, and no copy be installed.
pub unsafe fn observe(
    observer: &'static dyn Observer,
    hooks: &[&dyn AnyHook],
) -> Result<(), Error> {
    check_glibc()?;
    OBSERVER.get_or_init(|| observer);
    // SAFETY: there is no other thread.
    OUTCOME.get_or_init(|| unsafe { install(hooks) }).clone()
}

/// Whether some copy of this crate has been installed in the process.
pub fn is_installed() -> bool {
    let is_redirected = |image: &Image<'_>| {
        let symbol = image.symbols()?.find("__cxa_finalize")?;
        Some(!image.extent().contains(&symbol.address))
    };
    Image::find(is_redirected) == Some(true)
}

pub fn check_glibc() -> Result<(), Error> {
    // SAFETY: the function returns a static string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= OLDEST_GLIBC {
        return Ok(());
    }
    let (major, minor) = OLDEST_GLIBC;
    let message = format!("glibc {major}.{minor} or later is needed, and this is {version}");
    Err(Error::new(ErrorKind::Unsupported, message))
}

fn forbidden(error: io::Error) -> Error {
    let message = format!("the system does not let this process change its own exit: {error}");
    Error::new(ErrorKind::Forbidden, message)
}

/// All that this puts in place only passes calls on, so a failure halfway leaves the program as it was.
///
/// # Safety
///
/// No other thread may be loading a library, and this is called once.
unsafe fn install(more_hooks: &[&dyn AnyHook]) -> Result<(), Error> {
    LazyLock::force(&SETTINGS);
    let mut list = None;
    if Census::current().is_some() {
        let message = "a GPU library had already started, and this libc's list of exit handlers is \
                       not as expected: call `protect` before that library is loaded";
        // SAFETY: the caller keeps other threads out, and nothing is hooked yet.
        let found = unsafe { List::find() };
        list = Some(found.ok_or_else(|| Error::new(ErrorKind::AlreadyStarted, message))?);
    }

    watch_forks();
    let mut redirects = Redirects::default();
    for hook in exit::HOOKS.iter().chain([&python::HOOK]).chain(more_hooks) {
        hook.install(&mut redirects).map_err(forbidden)?;
    }
    // SAFETY: as above. Each target is a hook for its function, and the first image is the executable.
    unsafe {
        redirects.rebind_all().map_err(forbidden)?;
        let preceded =
            Image::find(|image| Some(image.precede_destructors(exit::before_elf_destructors)));
        preceded.transpose().map_err(forbidden)?;
    }
    if let Some(list) = list {
        list.wrap_vendors_handlers();
    }
    Ok(())
}
