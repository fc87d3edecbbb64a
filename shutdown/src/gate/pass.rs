//! What entering a gate gives: a pass, or a refusal.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

use super::hazards::Mark;

/// Proof that a thread is inside a gate.
///
/// A pass on a node keeps that node and its ancestors unreleased, and dereferences to the
/// resource. A pass on a whole graph only keeps shutdown from releasing: a node whose last handle
/// is dropped, or whose subtree is released, still goes.
///
/// Shutdown waits for every pass, so hold one for a call or a few, not for good. A pass that
/// is forgotten makes shutdown abandon its node.
#[must_use = "the resource is protected only while the pass is alive"]
pub struct Pass<'a, T = ()> {
    // Not a reference: one would have to stay valid until the function that drops the pass
    // returns, and the resource may be released before that.
    value: NonNull<T>,
    borrow: PhantomData<&'a T>,
    _mark: Mark,
}

impl<'a, T> Pass<'a, T> {
    /// # Safety
    ///
    /// `value` must stay valid and unwritten for as long as both `mark` and `'a` last.
    #[inline]
    pub(crate) unsafe fn new(value: &T, mark: Mark) -> Self {
        Self { value: value.into(), borrow: PhantomData, _mark: mark }
    }

    /// Keeps the protection and forgets the resource, so that passes can share a collection.
    #[inline]
    pub fn erase(pass: Self) -> Pass<'a> {
        Pass { value: NonNull::dangling(), borrow: PhantomData, _mark: pass._mark }
    }
}

impl<T> Deref for Pass<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the mark and `'a` both outlast `&self`, which is what `new` asks for.
        unsafe { self.value.as_ref() }
    }
}

impl<T> fmt::Debug for Pass<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pass").finish_non_exhaustive()
    }
}

/// Why the gate did not let a thread in, or a graph did not take a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The graph was shut down, or the process is exiting.
    ShutDown,
    /// The node was released with a subtree, while the rest of the graph goes on.
    Released,
    /// This process is a forked child, and the graph is its parent's.
    Forked,
    /// A parent that was named belongs to another graph.
    Foreign,
}

impl Refusal {
    /// Why what was made under another [`fork_generation`](crate::fork_generation) is refused.
    #[doc(hidden)]
    pub const INHERITED: Self = if cfg!(windows) { Self::ShutDown } else { Self::Forked };
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ShutDown => "the graph was shut down",
            Self::Released => "the node was released",
            Self::Forked => "the graph belongs to the process that this one was forked from",
            Self::Foreign => "a parent belongs to another graph",
        })
    }
}

impl std::error::Error for Refusal {}
