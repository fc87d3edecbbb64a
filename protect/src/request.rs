//! Switches on the one copy of this crate that is installed, however many the process has.
//!
//! A request travels as the argument of `__cxa_finalize`, which that copy has hooked, with a tag in
//! the bits that no address uses. libc itself does nothing for a handle that it does not know. The
//! layout, the tag and the codes are shared between releases, and must never change.

use std::ffi::{CStr, c_void};
use std::mem;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, ErrorKind};

const TAG: usize = 0x6c << 56;
const TAG_MASK: usize = 0xff << 56;
const UNANSWERED: u32 = u32::MAX;
const KINDS: [ErrorKind; 3] =
    [ErrorKind::AlreadyStarted, ErrorKind::Forbidden, ErrorKind::Unsupported];

/// What came of this copy's attempt to install itself, which is never repeated.
pub(crate) static OUTCOME: OnceLock<Result<(), Error>> = OnceLock::new();
static IS_PROTECTING: AtomicBool = AtomicBool::new(false);

#[repr(C)]
struct Request {
    /// [`UNANSWERED`], zero for success, or one more than an index in [`KINDS`].
    code: u32,
    /// UTF-8, up to the first zero.
    message: [u8; 508],
}

/// Whether this copy keeps the vendors alive. Until then, all that it has installed passes calls on.
pub fn is_protecting() -> bool {
    IS_PROTECTING.load(Relaxed)
}

/// Switches this copy on. Returns `None` if it has not tried to install itself.
pub(crate) fn switch_on() -> Option<Result<(), Error>> {
    let outcome = OUTCOME.get()?;
    IS_PROTECTING.store(outcome.is_ok(), Relaxed);
    Some(outcome.clone())
}

/// Switches on whichever copy is installed. Returns `None` if none is.
pub(crate) fn send() -> Option<Result<(), Error>> {
    let mut request = Request { code: UNANSWERED, message: [0; _] };
    // SAFETY: the symbol is `__cxa_finalize` or a stand-in, and no handler has this handle.
    unsafe {
        let finalize = libc::dlsym(libc::RTLD_DEFAULT, c"__cxa_finalize".as_ptr());
        let finalize = mem::transmute::<*mut c_void, Option<extern "C" fn(usize)>>(finalize);
        finalize?(&raw mut request as usize | TAG);
    }
    let kind = match request.code {
        UNANSWERED => return None,
        0 => return Some(Ok(())),
        code => KINDS.get(code as usize - 1).copied().unwrap_or(ErrorKind::Unsupported),
    };
    let message = CStr::from_bytes_until_nul(&request.message).unwrap_or_default();
    Some(Err(Error::new(kind, message.to_string_lossy())))
}

/// Answers `argument` if it is a request, and returns whether it is.
pub(crate) fn answer(argument: usize) -> bool {
    if argument & TAG_MASK != TAG {
        return false;
    }
    // SAFETY: only `send` sets the tag, on the address of a request that it then waits for.
    let request = unsafe { &mut *((argument & !TAG_MASK) as *mut Request) };
    match switch_on() {
        None => {}
        Some(Ok(())) => request.code = 0,
        Some(Err(error)) => {
            let index = KINDS.iter().position(|&kind| kind == error.kind());
            request.code = index.unwrap_or(0) as u32 + 1;
            let text = error.to_string();
            let length = text.len().min(request.message.len() - 1);
            request.message[..length].copy_from_slice(&text.as_bytes()[..length]);
        }
    }
    true
}
