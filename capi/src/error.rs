//! Status codes, the last error's message, and the boundary that no panic crosses.

use std::cell::Cell;
use std::ffi::c_char;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use lastcall_shutdown::Refusal;

const MESSAGE_BYTES: usize = 512;

thread_local! {
    static MESSAGE: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

/// `lastcall_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub(crate) enum Status {
    Ok = 0,
    ShutDown = 1,
    Released = 2,
    Forked = 3,
    InvalidId = 4,
    InvalidArgument = 5,
    NotEntered = 6,
    InUse = 7,
    Unclean = 8,
    Incomplete = 9,
    Internal = 10,
    AlreadyStarted = 11,
    Forbidden = 12,
    Unsupported = 13,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

pub(crate) struct Error {
    status: Status,
    message: String,
}

impl Error {
    pub(crate) fn new(status: Status, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(crate) fn argument(message: impl Display) -> Self {
        Self::new(Status::InvalidArgument, message)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Released => Self::new(Status::Released, "the object was released"),
            Refusal::Forked => Self::new(Status::Forked, "the id was inherited by `fork`"),
            Refusal::Foreign => Self::argument("a parent belongs to another runtime"),
            _ => Self::new(Status::ShutDown, "the runtime was shut down"),
        }
    }
}

/// Runs the body of an exported function, and turns an error or a panic into a status.
pub(crate) fn export(function: &str, body: impl FnOnce() -> Result) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        Err(Error::new(Status::Internal, format_args!("the library panicked: {text}")))
    });
    let Err(Error { status, message }) = outcome else { return Status::Ok };
    let message = format!("{function}: {message}");
    let fits = (0..MESSAGE_BYTES).rfind(|&end| message.is_char_boundary(end)).unwrap_or(0);
    let mut buffer = [0; MESSAGE_BYTES];
    buffer[..fits].copy_from_slice(&message.as_bytes()[..fits]);
    MESSAGE.set(buffer);
    status
}

#[unsafe(no_mangle)]
extern "C" fn lastcall_last_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast())
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    fn last_error() -> String {
        // SAFETY: the buffer always holds a terminator, and lives as long as this thread.
        unsafe { CStr::from_ptr(lastcall_last_error()) }.to_str().unwrap().to_owned()
    }

    #[test]
    fn panic_becomes_a_status() {
        assert_eq!(export("f", || panic!("oh {}", 1)), Status::Internal);
        assert_eq!(last_error(), "f: the library panicked: oh 1");
    }

    #[test]
    fn long_message_is_cut_between_characters() {
        export("fn", || Err(Error::argument("é".repeat(MESSAGE_BYTES))));
        assert_eq!(last_error().len(), MESSAGE_BYTES - 2);
    }
}
