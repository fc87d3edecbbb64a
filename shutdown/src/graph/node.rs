//! The memory of a node, which its handles and the table share.
//!
//! The resource leaves it only by a release. Dropping the memory leaks a resource that is still
//! there, and so runs no user code.

use std::any::Any;
use std::mem::ManuallyDrop;

use crate::exec::sync::UnsafeCell;
use crate::exec::sync::atomic::AtomicUsize;
use crate::gate::Latch;
use crate::resource::{Drain, Failure, Resource};

pub(super) struct Header {
    pub(super) latch: Latch,
    pub(super) handles: AtomicUsize,
}

pub(super) struct Node<T> {
    pub(super) header: Header,
    pub(super) resource: UnsafeCell<ManuallyDrop<T>>,
}

// SAFETY: passes and drains share `&T` between threads, and a release moves `T` to one, which
// `Resource`'s bounds allow. The gate and the claims keep the two kinds of access apart.
unsafe impl<T: Resource> Sync for Node<T> {}

impl<T> Node<T> {
    /// A node with one handle.
    #[inline]
    pub(super) fn new(latch: Latch, resource: T) -> Self {
        Self {
            header: Header { latch, handles: AtomicUsize::new(1) },
            resource: UnsafeCell::new(ManuallyDrop::new(resource)),
        }
    }
}

/// A node whose resource's type is erased. Only a claim calls the unsafe methods.
pub(super) trait AnyNode: Any + Send + Sync {
    fn header(&self) -> &Header;

    /// # Safety
    ///
    /// The resource must be there, and no release may be running.
    unsafe fn drain(&self) -> Result<Drain, Failure>;

    /// # Safety
    ///
    /// The resource must be there, and nothing else may use it, now or later.
    unsafe fn release(&self) -> Result<(), Failure>;

    /// # Safety
    ///
    /// As for `release`, except that the resource is still there if this returns `false`.
    unsafe fn release_in_place(&self) -> bool;
}

impl<T: Resource> AnyNode for Node<T> {
    #[inline]
    fn header(&self) -> &Header {
        &self.header
    }

    unsafe fn drain(&self) -> Result<Drain, Failure> {
        // SAFETY: the caller vouches that the resource is there, and that nobody writes it.
        self.resource.with(|resource| unsafe { &*resource }.drain())
    }

    unsafe fn release(&self) -> Result<(), Failure> {
        // SAFETY: the caller vouches that access is exclusive, and that this is the last.
        self.resource.with_mut(|resource| unsafe { ManuallyDrop::take(&mut *resource) }).release()
    }

    unsafe fn release_in_place(&self) -> bool {
        self.resource.with_mut(|resource| {
            // SAFETY: the caller vouches that access is exclusive.
            let resource = unsafe { &mut *resource };
            let is_released = resource.release_in_place();
            if is_released {
                // SAFETY: the caller uses the resource again only after `false`.
                unsafe { ManuallyDrop::drop(resource) };
            }
            is_released
        })
    }
}
