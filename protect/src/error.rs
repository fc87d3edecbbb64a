//! Why `protect` failed.

use std::fmt;

/// Says why [`protect`](crate::protect) failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A GPU library was loaded already, and this libc does not let its exit handlers be reached.
    /// Nothing is protected.
    AlreadyStarted,
    /// The system forbids the change to the process. Nothing is protected.
    Forbidden,
    /// The system is not Linux on x86-64 or aarch64 with glibc 2.28 or later. Nothing is protected.
    Unsupported,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
