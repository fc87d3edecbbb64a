//! What can go wrong, in words that name the cause.

use std::fmt;
use std::sync::Arc;

use lastcall_shutdown::{Handle, Refusal, Resource};

/// The result of every fallible call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error of this crate. Match its [`kind`](Self::kind), or the variants with `{ .. }`, as they
/// may gain fields.
///
/// Its `Debug` is its message, so that one which `main` returns or `unwrap` prints reads as prose.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The runtime was shut down, or the process is exiting.
    #[error("cannot {action}: the runtime was shut down")]
    #[non_exhaustive]
    ShutDown {
        /// What was being done.
        action: &'static str,
    },

    /// The object was released with a subtree, while its runtime goes on.
    #[error("cannot {action}: the object was released with its subtree")]
    #[non_exhaustive]
    Released {
        /// What was being done.
        action: &'static str,
    },

    /// This is a forked child, and the handle or the started driver is its parent's.
    #[error(
        "drivers do not survive `fork`: start a new program in the child, or fork before using one"
    )]
    Forked,

    /// No device works, or none has the name that was asked for.
    #[error("{reason}{}", Lines(problems))]
    #[non_exhaustive]
    NoDevice {
        /// What was looked for.
        reason: String,
        /// Each driver that was tried, why it failed, and what to install.
        problems: Vec<String>,
    },

    /// An environment variable has a value that means nothing.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidSetting {
        /// The variable, its value, and the values that it may have.
        reason: String,
    },

    /// The call was refused, and changed nothing.
    #[error("cannot {action}{label}: {reason}")]
    #[non_exhaustive]
    InvalidArgument {
        /// What was being done.
        action: &'static str,
        #[doc(hidden)]
        label: Label,
        /// What is wrong with the argument.
        reason: String,
    },

    /// The backend or its driver cannot do this.
    #[error("cannot {action}{label}: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// What was being done.
        action: &'static str,
        #[doc(hidden)]
        label: Label,
        /// What is lacking.
        reason: String,
    },

    /// A handle was given to a call on another context.
    #[error("cannot {action} in {expected}: the {kind}{label} belongs to {found}")]
    #[non_exhaustive]
    WrongContext {
        /// What was being done.
        action: &'static str,
        #[doc(hidden)]
        label: Label,
        /// What kind of handle it was.
        kind: &'static str,
        /// The context of the call.
        expected: String,
        /// The context of the handle.
        found: String,
    },

    /// The program has no kernel of that name.
    #[error("the program has no kernel {name:?}{}", Kernels(available.as_deref()))]
    #[non_exhaustive]
    UnknownKernel {
        /// The name that was asked for.
        name: String,
        /// The kernels that it has, if the driver can list them.
        available: Option<Vec<String>>,
    },

    /// An allocation failed. The context stays usable, and dropping buffers makes room.
    #[error("out of memory on {device}: {}", Room(*requested, *free, *largest))]
    #[non_exhaustive]
    OutOfMemory {
        /// The device, or `the host`.
        device: String,
        /// The bytes that were asked for, or 0 if the driver ran short for needs of its own.
        requested: u64,
        /// The bytes that are free, where the driver tells.
        free: Option<u64>,
        /// The most that one allocation may have, if that is what was exceeded.
        largest: Option<u64>,
    },

    /// A program did not build.
    #[error(transparent)]
    Build(Box<BuildError>),

    /// A kernel faulted. Every later use of the context returns this same error.
    #[error("{device} faulted: {cause}. {advice}{}", Suspects(suspects))]
    #[non_exhaustive]
    DeviceFault {
        /// The device.
        device: String,
        /// The driver's call and its code.
        cause: String,
        /// What can be done about it.
        advice: &'static str,
        /// The launches that were not known to have ended, with their lines.
        suspects: Vec<String>,
    },

    /// Other code destroyed the context. Its handles release nothing; open the device again.
    #[error(
        "other code destroyed the context on {device}, and all that was in it; open the device again"
    )]
    #[non_exhaustive]
    ContextLost {
        /// The device.
        device: String,
    },

    /// A closure that was given a managed value panicked.
    #[error("the access to a managed value panicked: {message}")]
    #[non_exhaustive]
    Panicked {
        /// The panic's message.
        message: String,
    },

    /// Any other failure of a driver.
    #[error("cannot {action}{label} on {device}: {call} returned {name} ({code})")]
    #[non_exhaustive]
    Driver {
        /// What was being done.
        action: &'static str,
        #[doc(hidden)]
        label: Label,
        /// The device.
        device: String,
        /// The driver's function.
        call: &'static str,
        /// The driver's code.
        code: i32,
        /// The driver's name for the code.
        name: &'static str,
    },
}

macro_rules! kinds {
    ($($variant:ident)*) => {
        /// The variant of an [`Error`], without its details.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $(#[doc = concat!("[`Error::", stringify!($variant), "`].")] $variant,)*
        }

        impl Error {
            /// What sort of error it is.
            pub fn kind(&self) -> ErrorKind {
                match self {
                    $(Self::$variant { .. } => ErrorKind::$variant,)*
                }
            }
        }
    };
}
kinds! {
    ShutDown Released Forked NoDevice InvalidSetting InvalidArgument Unsupported WrongContext
    UnknownKernel OutOfMemory Build DeviceFault ContextLost Panicked Driver
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    /// The label of the object that the error is about, if it is about one that has a label.
    pub fn label(&self) -> Option<&str> {
        match self {
            Self::InvalidArgument { label, .. }
            | Self::Unsupported { label, .. }
            | Self::WrongContext { label, .. }
            | Self::Driver { label, .. } => label.0.as_deref().map(String::as_str),
            _ => None,
        }
    }

    /// Gives it an object's label, unless it has one. A wrong context is about its own object alone.
    #[cold]
    pub(crate) fn about<T: Resource>(mut self, object: &Handle<T>) -> Self {
        if let Self::InvalidArgument { label: label @ Label(None), .. }
        | Self::Unsupported { label: label @ Label(None), .. }
        | Self::Driver { label: label @ Label(None), .. } = &mut self
        {
            *label = Label::of(object);
        }
        self
    }

    #[cold]
    pub(crate) fn refused(action: &'static str, refusal: Refusal) -> Self {
        match refusal {
            Refusal::Forked => Self::Forked,
            Refusal::Released => Self::Released { action },
            Refusal::Foreign => Self::invalid(action, "a parent belongs to another runtime"),
            _ => Self::ShutDown { action },
        }
    }

    pub(crate) fn out_of_host_memory(bytes: usize) -> Self {
        Self::OutOfMemory {
            device: "the host".into(),
            requested: bytes as u64,
            free: None,
            largest: None,
        }
    }

    #[cold]
    pub(crate) fn invalid(action: &'static str, reason: impl Into<String>) -> Self {
        Self::InvalidArgument { action, label: Label::NONE, reason: reason.into() }
    }

    #[cold]
    pub(crate) fn unsupported(action: &'static str, reason: impl Into<String>) -> Self {
        Self::Unsupported { action, label: Label::NONE, reason: reason.into() }
    }
}

/// Why a program did not build. Its `Display` has every field, the whole log included.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "cannot build the program for {device}, driver {driver_version}, options {options:?}: {reason}{}",
    if log.is_empty() { String::new() } else { format!("\n{log}") }
)]
#[non_exhaustive]
pub struct BuildError {
    /// What is wrong, in one line.
    pub reason: String,
    /// All that the compiler printed.
    pub log: String,
    /// The options that the compiler was given.
    pub options: Vec<String>,
    /// The device.
    pub device: String,
    /// The version of its driver.
    pub driver_version: String,
}

/// The label of the object that an error is about. It is one word, to keep every `Result` small.
#[derive(Clone, Debug)]
pub struct Label(Option<Arc<String>>);

impl Label {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn of<T: Resource>(object: &Handle<T>) -> Self {
        Self(object.label().map(Arc::new))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|label| write!(f, " {label:?}"))
    }
}

struct Lines<'a>(&'a [String]);

impl fmt::Display for Lines<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

struct Suspects<'a>(&'a [String]);

impl fmt::Display for Suspects<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [] => f.write_str(
                " No launch of this context was unfinished, so other code may be the cause.",
            ),
            suspects => write!(f, " The launches that could be the cause:{}", Lines(suspects)),
        }
    }
}

struct Kernels<'a>(Option<&'a [String]>);

impl fmt::Display for Kernels<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(names) = self.0 else { return Ok(()) };
        write!(f, "; it has {}", if names.is_empty() { "none".into() } else { names.join(", ") })?;
        if names.iter().any(|name| name.starts_with("_Z")) {
            f.write_str(
                " (declare a kernel `extern \"C\"`, or name it in `Source::cuda_instance`)",
            )?;
        }
        Ok(())
    }
}

struct Room(u64, Option<u64>, Option<u64>);

impl fmt::Display for Room {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(requested, free, largest) = *self;
        match requested {
            0 => f.write_str("the driver could not allocate what the call needs")?,
            _ => write!(f, "{requested} bytes were asked for")?,
        }
        free.map_or(Ok(()), |free| write!(f, ", and {free} are free"))?;
        largest.map_or(Ok(()), |largest| write!(f, "; one allocation may have {largest} at most"))
    }
}
