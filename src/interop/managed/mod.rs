//! Other people's objects in the graph: how one is put there, drained and released.

mod access;

use std::fmt::{self, Display};
use std::sync::{Arc, Mutex, PoisonError, RwLock, TryLockError};

use lastcall_shutdown::{Drain, Failure, Handle, NodeId, NodeSpec, Resource};

pub use self::access::{ManagedMut, ManagedRef};
use crate::base::handle::{self, common_methods};
use crate::device::shared::Shared;
use crate::track::Usage;
use crate::{
    Buffer, Context, Error, Event, Kernel, Plain, Program, Queue, Report, Result, Runtime, View,
};

const ACTION: &str = "manage a value";

type DrainFn<T> = Box<dyn FnMut(&mut T) -> Result<(), Failure> + Send>;
type ReleaseFn<T> = Box<dyn FnOnce(T) -> Result<(), Failure> + Send>;

/// A value of another library, such as a cuBLAS handle or an opencl3 kernel, that is released
/// in order with the rest. Clones share it.
///
/// It is reached only under a pass, and with its parent's context current. Copies of a raw handle
/// that are taken out of it are not covered.
///
/// ```
/// let runtime = lastcall::Runtime::new();
/// let log = runtime.manage(Vec::<String>::new()).label("log").finish()?;
/// log.lock()?.push("used".into());
/// assert_eq!(log.with(|lines| lines.len())?, 1);
///
/// runtime.shutdown();
/// assert!(log.lock().is_err());
/// # Ok::<(), lastcall::Error>(())
/// ```
pub struct Managed<T: Send + 'static> {
    pub(crate) handle: Handle<ManagedNode<T>>,
}

pub(crate) struct ManagedNode<T> {
    value: RwLock<T>,
    context: Option<Arc<Shared>>,
    /// The queues among its parents, in that context.
    queues: Option<Usage>,
    drain: Mutex<Option<DrainFn<T>>>,
    release: ReleaseFn<T>,
}

// SAFETY: `value` is read by several threads at once only where `T: Sync`, and is otherwise
// locked exclusively, as in a mutex. `release` is used only by value. The rest is `Sync`.
unsafe impl<T: Send> Sync for ManagedNode<T> {}

impl Runtime {
    /// Begins to put `value` in the graph. By default its release is its `Drop`, on a thread of
    /// the library.
    ///
    /// Make the value under a [pass](Self::enter), so that shutdown cannot come in between.
    #[track_caller]
    pub fn manage<T: Send + 'static>(&self, value: T) -> Manage<'_, T> {
        Manage {
            runtime: self,
            value,
            spec: NodeSpec::new("managed").on_host(),
            parents: Vec::new(),
            drain: None,
            release: None,
        }
    }

    /// As [`manage`](Self::manage), for an `Arc`, which is how cudarc hands out its objects.
    ///
    /// If other clones are alive at its release, nothing was released. It is then reported as
    /// abandoned, and so are its ancestors, which those clones may still need.
    #[track_caller]
    pub fn manage_arc<T: Send + Sync + 'static>(&self, value: Arc<T>) -> Manage<'_, Arc<T>> {
        let release = |value: Arc<T>| {
            let others = Arc::strong_count(&value) - 1;
            let last = Arc::into_inner(value).map(drop);
            last.ok_or_else(|| {
                Failure::abandon(format!("its `Arc` is still shared with {others} other(s)"))
            })
        };
        Manage { release: Some(Box::new(release)), ..self.manage(value) }
    }
}

/// A value on its way to being [`Managed`].
#[must_use = "the value is managed only once `finish` is called"]
pub struct Manage<'a, T> {
    runtime: &'a Runtime,
    value: T,
    spec: NodeSpec,
    parents: Vec<Result<sealed::Link>>,
    drain: Option<DrainFn<T>>,
    release: Option<ReleaseFn<T>>,
}

impl<'a, T: Send + 'static> Manage<'a, T> {
    /// Adds a parent, which is released after the value.
    ///
    /// The first parent that has a context gives the one that is made current. Under a [`Queue`],
    /// the value is released only after the queue's work.
    pub fn under(mut self, parent: &'a impl Parent) -> Self {
        self.parents.push(parent.link());
        self
    }

    /// Sets the label that reports show.
    pub fn label(self, label: &str) -> Self {
        Self { spec: self.spec.label(label), ..self }
    }

    /// Sets how to wait for the value's own work, as by synchronizing a stream.
    ///
    /// It runs before the release, maybe more than once, and at shutdown before any release. If
    /// it fails or outlasts the deadline, the value is abandoned with its ancestors and descendants.
    pub fn drain_with<E: Display>(
        self,
        mut drain: impl FnMut(&mut T) -> Result<(), E> + Send + 'static,
    ) -> Self {
        Self { drain: Some(Box::new(move |value| drain(value).map_err(Failure::new))), ..self }
    }

    /// Sets a release that can fail, in place of `Drop`. Its error goes to the log and the report.
    pub fn release_with<E: Display>(
        self,
        release: impl FnOnce(T) -> Result<(), E> + Send + 'static,
    ) -> Self {
        Self { release: Some(Box::new(|value| release(value).map_err(Failure::new))), ..self }
    }

    /// Puts the value in the graph.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if a parent is of another runtime, or if the value is an `Arc`
    /// that did not come through [`Runtime::manage_arc`]; the value is then dropped. After any
    /// other error it is leaked, as what its `Drop` needs may be gone.
    pub fn finish(self) -> Result<Managed<T>> {
        let Self { runtime, value, mut spec, parents, drain, release } = self;
        // No trait can tell an `Arc` from other types. Its name can, well enough to point the way.
        let is_arc = std::any::type_name::<T>().starts_with("alloc::sync::Arc<");
        let is_unchecked_arc = is_arc && release.is_none();
        let mut node = ManagedNode {
            value: RwLock::new(value),
            context: None,
            queues: None,
            drain: Mutex::new(drain),
            release: release.unwrap_or_else(|| Box::new(|_| Ok(()))),
        };
        for parent in parents {
            let sealed::Link { id, context, timeline } = match parent {
                Ok(link) => link,
                Err(error) => return Err(leak(node, error)),
            };
            spec = spec.parent(id);
            let Some(context) = context else { continue };
            let is_own = Arc::ptr_eq(node.context.get_or_insert_with(|| context.clone()), &context);
            match timeline {
                Some(timeline) if is_own => node
                    .queues
                    .get_or_insert_default()
                    .follow_to_end(context.timelines.get(timeline)),
                Some(_) => {
                    return Err(Error::invalid(
                        ACTION,
                        "a queue is not in the first parent's context",
                    ));
                }
                None => {}
            }
        }
        if is_unchecked_arc {
            let reason = "dropping an `Arc` may release nothing; use `manage_arc`, which checks";
            return Err(Error::invalid(ACTION, reason));
        }
        runtime.graph().insert(spec, node).map(|handle| Managed { handle }).map_err(|refused| {
            match Error::refused(ACTION, refused.refusal) {
                error @ Error::InvalidArgument { .. } => error,
                error => leak(refused.resource, error),
            }
        })
    }
}

fn leak<T>(node: ManagedNode<T>, error: Error) -> Error {
    std::mem::forget(node);
    error
}

impl<T> fmt::Debug for Manage<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manage").field("spec", &self.spec).finish_non_exhaustive()
    }
}

impl<T: Send + 'static> Managed<T> {
    /// Shuts down this value and its descendants, as [`Context::release_subtree`] does.
    pub fn release_subtree(&self) -> Report {
        self.handle.release_subtree()
    }
}

impl<T: Send + 'static> Clone for Managed<T> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone() }
    }
}

common_methods!(Managed<T: Send>);

impl<T: Send + 'static> Resource for ManagedNode<T> {
    fn drain(&self) -> Result<Drain, Failure> {
        let queues = self.context.as_ref().zip(self.queues.as_ref());
        let queues = queues.map(|(context, queues)| context.drain(queues)).transpose()?;
        let mut drain = self.drain.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(drain) = drain.as_mut().filter(|_| queues != Some(Drain::Pending)) else {
            return Ok(queues.unwrap_or(Drain::NotNeeded));
        };
        let mut value = match self.value.try_write() {
            Ok(value) => value,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            // Whoever has the lock has a pass, and the drain is repeated when that is returned.
            Err(TryLockError::WouldBlock) => return Ok(Drain::Done),
        };
        match &self.context {
            Some(context) => context.run_foreign(|| drain(&mut value))?,
            None => drain(&mut value)?,
        }
        Ok(Drain::Done)
    }

    fn release(self) -> Result<(), Failure> {
        let value = self.value.into_inner().unwrap_or_else(PoisonError::into_inner);
        match self.context {
            Some(context) => {
                context.release_foreign((value, self.release), |(value, release)| release(value))
            }
            None => (self.release)(value),
        }
    }
}

/// A handle that a [`Managed`] value can be put [under](Manage::under).
pub trait Parent: sealed::Parent {}

pub(crate) mod sealed {
    use super::{Arc, NodeId, Result, Shared};

    pub trait Parent {
        fn link(&self) -> Result<Link>;
    }

    #[allow(missing_debug_implementations, reason = "no other crate can name it")]
    pub struct Link {
        pub(crate) id: NodeId,
        pub(crate) context: Option<Arc<Shared>>,
        pub(crate) timeline: Option<usize>,
    }
}

macro_rules! parents {
    ($($name:ident $(<$t:ident: $bound:path>)?, $node:ident => $context:expr, $timeline:expr;)*) => {$(
        impl$(<$t: $bound + 'static>)? Parent for $name$(<$t>)? {}

        impl$(<$t: $bound + 'static>)? sealed::Parent for $name$(<$t>)? {
            fn link(&self) -> Result<sealed::Link> {
                let $node = handle::enter(&self.handle, ACTION)?;
                Ok(sealed::Link { id: self.handle.id(), context: $context.clone().into(), timeline: $timeline })
            }
        }
    )*};
}

parents! {
    Context, node => node.shared, None;
    Queue, node => node.shared, { node.timeline.expose(); Some(node.timeline.number) };
    Program, node => node.shared, None;
    Kernel, node => node.shared, None;
    Event, node => node.shared, None;
    Buffer<T: Plain>, node => node.shared, None;
    View<T: Plain>, node => node.shared, None;
    Managed<T: Send>, node => node.context, None;
}
