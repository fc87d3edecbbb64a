//! Keeping a context current for the user's own calls.

use std::marker::PhantomData;

/// Keeps a context current on this thread, and then puts back what was there.
#[derive(Default)]
pub(crate) struct Binding {
    hooks: Option<(&'static BindingHooks, u64)>,
    this_thread_only: PhantomData<*const ()>,
}

/// A backend's side of a [`Binding`]. Both functions are given the binding's id.
pub(super) struct BindingHooks {
    pub(super) make_current: fn(u64),
    pub(super) end: fn(u64),
}

impl Binding {
    pub(super) fn new(hooks: &'static BindingHooks, id: u64) -> Self {
        Self { hooks: Some((hooks, id)), this_thread_only: PhantomData }
    }

    /// Makes its context current again, if another binding has been made or used since.
    #[inline]
    pub(crate) fn make_current(&self) {
        if let Some((hooks, id)) = self.hooks {
            (hooks.make_current)(id);
        }
    }
}

impl Drop for Binding {
    #[inline]
    fn drop(&mut self) {
        if let Some((hooks, id)) = self.hooks {
            (hooks.end)(id);
        }
    }
}
