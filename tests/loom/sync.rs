//! What the modelled files are made of, on loom's atomics.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use loom::sync::atomic::AtomicPtr;
pub use loom::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize};
pub use loom::thread::yield_now;

/// As `once_cell::race::OnceBox`, but it leaks.
pub struct OnceBox<T>(AtomicPtr<T>);

impl<T> Default for OnceBox<T> {
    fn default() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }
}

impl<T> OnceBox<T> {
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null, or that of a box that is never freed.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> Box<T>) -> &T {
        if self.get().is_none() {
            let _ = self.0.compare_exchange(null_mut(), Box::into_raw(make()), AcqRel, Acquire);
        }
        self.get().unwrap()
    }
}

/// One of loom's atomics behind a constant constructor. It starts at zero, and the model's first
/// thread must use it first.
#[derive(Debug)]
pub struct Lazy<A, T>(OnceLock<A>, PhantomData<fn(T)>);

impl<A, T: Copy> Lazy<A, T> {
    pub const fn new(_zero: T) -> Self {
        Self(OnceLock::new(), PhantomData)
    }
}

impl<A: Default, T> Deref for Lazy<A, T> {
    type Target = A;

    fn deref(&self) -> &A {
        self.0.get_or_init(A::default)
    }
}
