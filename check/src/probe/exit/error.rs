//! What `protect` could not cover.

use std::fmt;

/// Says what `protect` could not cover, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A driver was running already, so its API is left alone. Any other API is protected.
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
