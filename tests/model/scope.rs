//! Which errors are right: only those of a teardown that has begun.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lastcall::{Error, Result};

static IS_EXITING: AtomicBool = AtomicBool::new(false);

pub fn begin_exit() {
    IS_EXITING.store(true, Ordering::SeqCst);
}

pub fn is_exiting() -> bool {
    IS_EXITING.load(Ordering::SeqCst)
}

/// What can be torn down: a runtime, or under it a context or a managed value.
pub struct Scope {
    parent: Option<Arc<Scope>>,
    is_ending: AtomicBool,
}

impl Scope {
    pub fn new(parent: Option<&Arc<Scope>>) -> Arc<Self> {
        Arc::new(Self { parent: parent.cloned(), is_ending: AtomicBool::new(false) })
    }

    /// Called before the library is, so that no thread sees the error before its cause.
    pub fn begin_end(&self) {
        self.is_ending.store(true, Ordering::SeqCst);
    }

    fn is_ending(&self) -> bool {
        self.is_ending.load(Ordering::SeqCst)
    }

    /// Whether a teardown above this scope has begun.
    pub fn is_overtaken(&self) -> bool {
        match &self.parent {
            Some(parent) => parent.is_ending() || parent.is_overtaken(),
            None => is_exiting(),
        }
    }

    fn explains(&self, error: &Error) -> bool {
        match (&self.parent, error) {
            (None, Error::ShutDown { .. }) => self.is_ending(),
            (None, _) => false,
            (Some(_), Error::Released { .. }) if self.is_ending() => true,
            (Some(parent), _) => parent.explains(error),
        }
    }
}

/// Panics on an error that no teardown of these scopes explains.
#[track_caller]
pub fn excuse<T>(what: &str, result: Result<T>, scopes: &[Arc<Scope>]) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(Error::ShutDown { .. }) if is_exiting() => None,
        Err(error) if scopes.iter().any(|scope| scope.explains(&error)) => None,
        Err(error) => panic!("{what} failed, and no teardown explains it: {error}"),
    }
}
