//! Switches protection on, once in a process, however many copies of this crate it has.

use std::ffi::CStr;
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use crate::probe::api::{INHERITED, STARTED, Thread, libraries};
use crate::probe::exit::error::{Error, ErrorKind};
use crate::probe::exit::fence::{PATIENCE, Patience};
use crate::probe::exit::hooks;
use crate::probe::exit::observer::{OBSERVER, Observer};
use crate::probe::thunk;
use crate::probe::{dispatch, exit};
use lastcall_protect::inject::{AnyHook, Image, Redirects, loader, warn};

const OLDEST_GLIBC: (u32, u32) = (2, 28);

/// What came of this copy's attempt, which is never repeated.
static OUTCOME: OnceLock<Result<(), Error>> = OnceLock::new();

/// What the `lastcall` command wants of the copy that it preloads into a program.
pub enum Purpose {
    Protect { deadline: Option<Duration> },
    Observe(&'static dyn Observer),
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
    /// `u32::MAX` if unanswered, zero for success, or one more than an index in [`Self::KINDS`].
    code: u32,
    /// UTF-8, up to the first zero.
    message: [u8; 508],
}

impl Request {
    const TAG: usize = 0x6c << 56;
    const TAG_MASK: usize = 0xff << 56;
    const KINDS: [ErrorKind; 3] =
        [ErrorKind::AlreadyStarted, ErrorKind::Forbidden, ErrorKind::Unsupported];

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
