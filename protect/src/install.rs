//! Switches protection on, once in a process, however many copies of this crate it has.

#![allow(missing_docs, missing_debug_implementations, reason = "this is no public API")]

use std::ffi::CStr;
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, mem};

use crate::api::{Api, INHERITED, STARTED, Thread, libraries};
use crate::error::{Error, ErrorKind};
use crate::fence::{PATIENCE, Patience};
use crate::inject::{AnyHook, Image, Redirects, loader, thunk, warn};
use crate::observer::{OBSERVER, Observer};
use crate::{dispatch, exit, hooks};

const OLDEST_GLIBC: (u32, u32) = (2, 28);

/// What came of this copy's attempt, which is never repeated.
static OUTCOME: OnceLock<Result<(), Error>> = OnceLock::new();

/// What the `lastcall` command wants of the copy that it preloads into a program.
pub enum Purpose {
    Protect { deadline: Option<Duration> },
    Observe(&'static dyn Observer),
}

pub(crate) fn protect() -> Result<(), Error> {
    check_glibc()?;
    if let Some(outcome) = Request::send().or(OUTCOME.get().cloned()) {
        return outcome;
    }
    // Asking a driver under the dynamic linker's lock could deadlock with a thread that starts it.
    let running: Vec<_> = Api::ALL.into_iter().filter(|api| api.model().is_running()).collect();
    let install_once = || {
        Request::send().or(OUTCOME.get().cloned()).unwrap_or_else(|| {
            for &api in &running {
                libraries::LEFT_ALONE.add(api);
            }
            // SAFETY: the lock is held, and this copy has made no attempt.
            let installed = unsafe { install(&[]) };
            if installed.is_ok() {
                PATIENCE.get_or_init(|| Patience::Prompt);
            }
            let outcome = installed.map_err(forbidden).and_then(|()| all_covered(&running));
            OUTCOME.get_or_init(|| outcome).clone()
        })
    };
    loader::with_lock(install_once).map_err(forbidden)?
}

/// Starts the copy that the `lastcall` command has preloaded, with more `hooks` of the command's own.
///
/// # Safety
///
/// The process must be starting: it has one thread, and has run no constructor that calls a driver.
/// This is called once.
pub unsafe fn preloaded(purpose: Purpose, hooks: &[&dyn AnyHook]) -> Result<(), Error> {
    check_glibc()?;
    hooks::MUTED.get_or_init(Image::own_extent);
    // SAFETY: there is no other thread.
    let outcome = unsafe { install(hooks) }.map_err(forbidden);
    match purpose {
        _ if outcome.is_err() => {}
        Purpose::Protect { deadline } => {
            PATIENCE.get_or_init(|| deadline.map_or(Patience::Prompt, Patience::Deadline));
        }
        Purpose::Observe(observer) => drop(OBSERVER.set(observer)),
    }
    OUTCOME.get_or_init(|| outcome).clone()
}

/// Whether a copy of this crate has been installed in the process.
pub fn is_installed() -> bool {
    let is_indirect =
        |image: &Image<'_>| Some(image.symbols()?.find("__cxa_finalize")?.is_indirect);
    Image::find(is_indirect) == Some(true)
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
    let message =
        format!("the system does not let this process redirect its driver calls: {error}");
    Error::new(ErrorKind::Forbidden, message)
}

fn all_covered(running: &[Api]) -> Result<(), Error> {
    if running.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = running.iter().map(|api| api.model().name()).collect();
    let message = format!(
        "{} had already started, and so stays unprotected: call `protect` before the first driver call",
        names.join(" and ")
    );
    Err(Error::new(ErrorKind::AlreadyStarted, message))
}

/// Until [`PATIENCE`] or [`OBSERVER`] is set, all that this puts in place only passes calls on. So a
/// failure halfway leaves the program as it was.
///
/// # Safety
///
/// No other thread may be loading a library, and this is called once.
unsafe fn install(more_hooks: &[&dyn AnyHook]) -> io::Result<()> {
    thunk::set_handler(dispatch::dispatch);
    hooks::ANSWER_OTHER_COPY.get_or_init(|| Request::answer);
    // SAFETY: the handlers touch only atomics and thread-locals, and this image stays loaded.
    unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };

    let mut redirects = Redirects::default();
    for hook in hooks::PLAIN.iter().chain(more_hooks) {
        hook.install(&mut redirects)?;
    }
    let (at_exit, at_thread_exit) = hooks::unhooked_registration();
    // SAFETY: the caller keeps other threads out. On this one, code runs only once all is relocated.
    unsafe {
        exit::watch_process(at_exit, at_thread_exit)?;
        loader::watch(hooks::ON_LOAD, on_load, &mut redirects)?;
    }
    libraries::scan(&mut redirects)?;
    // SAFETY: as above; and each target is a hook or a thunk for its function.
    Image::find(|image| unsafe { redirects.rebind(image) }.err()).map_or(Ok(()), Err)?;
    Thread::with(exit::watch_thread);
    Ok(())
}

/// Nothing has bound to the new libraries yet, so there are no slots to change.
fn on_load() {
    if let Err(error) = libraries::scan(&mut Redirects::default()) {
        warn(format_args!("its calls go unseen, since {error}"));
    }
}

extern "C" fn before_fork() {
    Thread::with(Thread::is_main);
}

extern "C" fn in_child() {
    for api in STARTED.iter().filter(|api| api.is_driver()) {
        INHERITED.add(api);
    }
    if let Some(observer) = OBSERVER.get() {
        observer.forked();
    }
}

/// Asks the copy of this crate that is installed, whichever release it is, to protect the process.
///
/// It travels as the argument of `__cxa_finalize`, which that copy has hooked, with a tag in the bits
/// that no address uses. libc itself does nothing for a handle that it does not know. The layout, the
/// tag and the codes are shared between releases, and must never change.
#[repr(C)]
struct Request {
    /// [`Self::UNANSWERED`], zero for success, or one more than an index in [`Self::KINDS`].
    code: u32,
    /// UTF-8, up to the first zero.
    message: [u8; 508],
}

impl Request {
    const TAG: usize = 0x6c << 56;
    const TAG_MASK: usize = 0xff << 56;
    const UNANSWERED: u32 = u32::MAX;
    const KINDS: [ErrorKind; 3] =
        [ErrorKind::AlreadyStarted, ErrorKind::Forbidden, ErrorKind::Unsupported];

    fn send() -> Option<Result<(), Error>> {
        if !is_installed() {
            return None;
        }
        let mut request = Self { code: Self::UNANSWERED, message: [0; _] };
        // SAFETY: the symbol is `__cxa_finalize` or a stand-in, and no handler has this handle.
        unsafe {
            let finalize = libc::dlsym(libc::RTLD_DEFAULT, c"__cxa_finalize".as_ptr());
            let finalize =
                mem::transmute::<*mut libc::c_void, Option<extern "C" fn(usize)>>(finalize);
            finalize?(&raw mut request as usize | Self::TAG);
        }
        let kind = match request.code {
            Self::UNANSWERED => return None,
            0 => return Some(Ok(())),
            code => Self::KINDS.get(code as usize - 1).copied().unwrap_or(ErrorKind::Unsupported),
        };
        let message = CStr::from_bytes_until_nul(&request.message).unwrap_or_default();
        Some(Err(Error::new(kind, message.to_string_lossy())))
    }

    /// Returns whether `argument` is a request.
    fn answer(argument: usize) -> bool {
        if argument & Self::TAG_MASK != Self::TAG {
            return false;
        }
        // SAFETY: only `send` sets the tag, on the address of a request that it then waits for.
        let request = unsafe { &mut *((argument & !Self::TAG_MASK) as *mut Self) };
        match OUTCOME.get() {
            // Another thread is installing this copy, and the sender will ask again under the lock.
            None => {}
            Some(Ok(())) => {
                // Under `lastcall check`, the process was only observed so far.
                PATIENCE.get_or_init(|| Patience::Prompt);
                request.code = 0;
            }
            Some(Err(error)) => {
                let index = Self::KINDS.iter().position(|&kind| kind == error.kind());
                request.code = index.unwrap_or(0) as u32 + 1;
                let text = error.to_string();
                let length = text.len().min(request.message.len() - 1);
                request.message[..length].copy_from_slice(&text.as_bytes()[..length]);
            }
        }
        true
    }
}
