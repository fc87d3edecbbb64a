//! What an id can name.

use std::ffi::CString;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lastcall_shutdown::{Completion, Drain, Failure, Graph, GuardWatch, Handle, Report, Resource};
use smallvec::SmallVec;

use crate::abi::Opaque;
use crate::error::{Error, Result, Status};
use crate::function::{Context, Function};

const PENDING: i32 = i32::MIN;

pub(crate) enum Entry {
    Runtime(Graph),
    Object(Object),
    Callback(Callback),
    Report(Summary),
    Watch { _alive: GuardWatch },
}

impl Entry {
    pub(crate) fn is_not(&self, wanted: &str) -> Error {
        let found = match self {
            Self::Runtime(_) => "a runtime",
            Self::Object(_) => "an object",
            Self::Callback(_) => "a callback",
            Self::Report(_) => "a report",
            Self::Watch { .. } => "a guard watch",
        };
        Error::new(Status::InvalidId, format_args!("the id names {found}, not {wanted}"))
    }

    pub(crate) fn runtime(&self) -> Result<&Graph> {
        if let Self::Runtime(graph) = self { Ok(graph) } else { Err(self.is_not("a runtime")) }
    }

    pub(crate) fn object(&self) -> Result<&Object> {
        if let Self::Object(object) = self { Ok(object) } else { Err(self.is_not("an object")) }
    }
}

/// What a callback's id names.
pub(crate) struct Callback(pub(crate) Mutex<Option<Completion<(Status, i32)>>>);

impl Callback {
    pub(crate) fn post(&self, status: Status, result: i32) {
        let completion = lock(&self.0).take();
        if let Some(completion) = completion {
            completion.complete((status, result));
        }
    }
}

/// What a report's id names.
pub(crate) struct Summary {
    pub(crate) report: Report,
    pub(crate) text: CString,
    pub(crate) json: CString,
}

/// What an object's id names.
pub(crate) struct Object {
    pub(crate) node: Handle<Node>,
    /// Each unreleased child holds a clone.
    pub(crate) children: Arc<()>,
    /// What its children are drained and released in.
    pub(crate) context: Option<Context>,
}

pub(crate) struct Node {
    pub(crate) handle: Opaque,
    pub(crate) release: Function,
    pub(crate) drain: Option<Function>,
    /// These differ for a context, which is current for its own drain but not for its release.
    pub(crate) drain_context: Option<Context>,
    pub(crate) release_context: Option<Context>,
    /// Locked during a drain, so that none is still running once the object is disowned.
    pub(crate) is_owned: Mutex<bool>,
    pub(crate) _parents: SmallVec<[Arc<()>; 1]>,
}

impl Resource for Node {
    fn drain(&self) -> std::result::Result<Drain, Failure> {
        let is_owned = lock(&self.is_owned);
        let Some(drain) = self.drain.filter(|_| *is_owned) else { return Ok(Drain::NotNeeded) };
        // SAFETY: the caller gave it for this handle, which is unreleased, as are its ancestors.
        match unsafe { drain.call_in(self.drain_context, self.handle) }? {
            0 => Ok(Drain::Done),
            PENDING => Ok(Drain::Pending),
            code => Err(Failure::new(format_args!("its drain returned {code}"))),
        }
    }

    fn release(self) -> std::result::Result<(), Failure> {
        if !*lock(&self.is_owned) {
            return Ok(());
        }
        // SAFETY: as for the drain, and `self` is consumed.
        match unsafe { self.release.call_in(self.release_context, self.handle) }? {
            0 => Ok(()),
            code => Err(Failure::new(format_args!("its release returned {code}"))),
        }
    }

    fn release_in_place(&mut self) -> bool {
        !*lock(&self.is_owned)
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
