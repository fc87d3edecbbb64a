//! Who owns a driver object: the library, or the host, through a value that keeps it alive.

use std::sync::Mutex;

use lastcall_shutdown::{Failure, NodeSpec};

use crate::backend::{self, Driver};
use crate::device::shared::Shared;

pub(crate) struct Owner(Option<Box<Lender>>);

struct Lender {
    /// Never locked: the mutex only makes the value `Sync`.
    _value: Mutex<Box<dyn Send>>,
    has_drop: bool,
}

impl Owner {
    #[inline]
    pub(crate) fn none() -> Self {
        Self(None)
    }

    pub(crate) fn host<O: Send + 'static>(value: O) -> Self {
        let has_drop = std::mem::needs_drop::<O>();
        Self(Some(Box::new(Lender { _value: Mutex::new(Box::new(value)), has_drop })))
    }

    #[inline]
    pub(crate) fn is_borrowed(&self) -> bool {
        self.0.is_some()
    }

    /// Dropping an owner is the host's own code.
    pub(crate) fn describe(&self, spec: NodeSpec) -> NodeSpec {
        if self.0.as_ref().is_some_and(|lender| lender.has_drop) { spec.on_host() } else { spec }
    }

    /// Drops the host's value with the context current, or else releases our own object.
    pub(crate) fn release_or(
        self,
        shared: &Shared,
        release: impl FnOnce(&dyn Driver) -> backend::Result<()>,
    ) -> Result<(), Failure> {
        match self.0 {
            Some(lender) if lender.has_drop => shared.release_foreign(lender, |_| Ok(())),
            Some(_) => Ok(()),
            None => shared.released(release(&*shared.driver)),
        }
    }
}
