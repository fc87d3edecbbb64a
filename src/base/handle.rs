//! What every typed handle does with its node.

use std::sync::Arc;

use lastcall_shutdown::{Failure, Graph, Handle, NodeSpec, Pass, Resource};

use crate::{Error, Result};

/// Takes a pass on a node.
#[inline(always)]
pub(crate) fn enter<'a, T: Resource>(
    handle: &'a Handle<T>,
    action: &'static str,
) -> Result<Pass<'a, T>> {
    handle.enter().map_err(|refusal| Error::refused(action, refusal))
}

/// Puts a new driver object in the graph. The caller holds a pass that covers its parents.
#[inline(always)]
pub(crate) fn insert<T: Resource>(
    graph: &Graph,
    spec: NodeSpec,
    resource: T,
    action: &'static str,
) -> Result<Handle<T>> {
    graph.insert(spec, resource).map_err(|refused| {
        // Shutdown has stopped waiting for this call. The caller's pass still keeps the parents
        // unreleased, so the object can go at once.
        if let Err(failure) = refused.resource.release() {
            log::warn!(target: "lastcall", "could not release an object made during shutdown: {failure}");
        }
        Error::refused(action, refused.refusal)
    })
}

/// Takes a raw object for its release. Whatever shared it was released before.
pub(crate) fn unshare<T>(object: Arc<T>) -> Result<T, Failure> {
    Arc::into_inner(object).ok_or_else(|| Failure::abandon("another object still refers to it"))
}

/// Gives a type with a `handle` field its label methods and its `Debug`.
macro_rules! common_methods {
    ($name:ident $(<$type:ident: $($bound:path)|+>)?) => {
        impl$(<$type: 'static $(+ $bound)+>)? $name$(<$type>)? {
            /// Its label, if it has one and is unreleased.
            pub fn label(&self) -> Option<String> {
                self.handle.label()
            }

            /// Sets the label that errors, reports and leak tests show for this object.
            pub fn set_label(&self, label: &str) {
                self.handle.set_label(label);
            }

            /// Calls [`set_label`](Self::set_label), and returns the handle.
            #[must_use]
            pub fn with_label(self, label: &str) -> Self {
                self.set_label(label);
                self
            }
        }

        impl$(<$type: 'static $(+ $bound)+>)? std::fmt::Debug for $name$(<$type>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}(#{})", stringify!($name), self.handle.id().number())
            }
        }
    };
}
pub(crate) use common_methods;
