//! A driver's answer, sorted by what the handles must do about it.

use std::fmt;
use std::sync::{Mutex, PoisonError};

pub(crate) type Result<T, E = DriverError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// The call failed, and the context goes on.
    Other,
    OutOfMemory,
    /// Work failed on the device, and the context is of no more use.
    Fault,
    /// Other code destroyed the context. Its objects must not be touched.
    Lost,
    /// The backend refused an argument, and `name` says why.
    Invalid,
    /// The backend cannot do this, and `name` says why.
    Unsupported,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DriverError {
    pub(crate) call: &'static str,
    pub(crate) code: i32,
    pub(crate) name: &'static str,
    pub(crate) class: Class,
}

impl DriverError {
    pub(crate) fn invalid(reason: &'static str) -> Self {
        Self { call: "", code: 0, name: reason, class: Class::Invalid }
    }

    pub(crate) fn unsupported(reason: &'static str) -> Self {
        Self { class: Class::Unsupported, ..Self::invalid(reason) }
    }

    /// Whether no work runs in the context any more, or ever will.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self.class, Class::Fault | Class::Lost)
    }
}

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.call {
            "" => f.write_str(self.name),
            call => write!(f, "{call} returned {} ({})", self.name, self.code),
        }
    }
}

pub(crate) enum BuildFailure {
    /// The source or binary is at fault, or the compiler is missing.
    Rejected {
        reason: String,
        log: String,
        options: Vec<String>,
    },
    Driver(DriverError),
}

impl BuildFailure {
    /// A refusal that comes before any compiler has run.
    pub(crate) fn early(reason: impl Into<String>, options: &[String]) -> Self {
        Self::Rejected { reason: reason.into(), log: String::new(), options: options.to_vec() }
    }
}

impl From<DriverError> for BuildFailure {
    fn from(error: DriverError) -> Self {
        Self::Driver(error)
    }
}

/// Failed releases of objects that are no nodes. The context's release reports them.
#[derive(Default)]
pub(super) struct FailedReleases(Mutex<Vec<DriverError>>);

impl FailedReleases {
    pub(super) fn keep(&self, released: Result<()>) {
        if let Some(error) = released.err().filter(|error| !error.is_final()) {
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push(error);
        }
    }

    pub(super) fn take(&self) -> Vec<DriverError> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
