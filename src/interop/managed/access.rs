//! Reaching a managed value: a pass, then its context, then its lock.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use lastcall_shutdown::Pass;

use super::Managed;
use crate::backend::Binding;
use crate::base::handle;
use crate::{Error, Result};

/// A shared borrow of a [`Managed`] value. Shutdown waits for it to be dropped.
///
/// Each dereference makes the value's context current, so borrows under several devices can be
/// used in turns. A plain reference that is kept across such turns has no such effect.
#[must_use]
pub struct ManagedRef<'a, T> {
    // Fields drop in order, so the lock goes before the pass that keeps it in place.
    value: RwLockReadGuard<'a, T>,
    cover: Cover<'a>,
}

/// An exclusive borrow of a [`Managed`] value. Shutdown waits for it to be dropped.
///
/// Each dereference makes the value's context current, so borrows under several devices can be
/// used in turns. A plain reference that is kept across such turns has no such effect.
#[must_use]
pub struct ManagedMut<'a, T> {
    value: RwLockWriteGuard<'a, T>,
    cover: Cover<'a>,
}

struct Cover<'a> {
    binding: Binding,
    _pass: Pass<'a>,
}

impl<T: Send + 'static> Managed<T> {
    /// Borrows the value exclusively, which works for any type. It blocks while another borrow
    /// is alive, so a thread that asks twice deadlocks.
    pub fn lock(&self) -> Result<ManagedMut<'_, T>> {
        // SAFETY: the guard is stored before the cover, and so is dropped first.
        let (value, cover) = unsafe { self.cover() }?;
        Ok(ManagedMut { value: value.write().unwrap_or_else(PoisonError::into_inner), cover })
    }

    /// Runs `access` with the value [locked](Self::lock).
    ///
    /// # Errors
    ///
    /// [`Error::Panicked`] if `access` panics. The value stays usable.
    pub fn with_mut<R>(&self, access: impl FnOnce(&mut T) -> R) -> Result<R> {
        let mut value = self.lock()?;
        catch(|| access(&mut value))
    }

    /// # Safety
    ///
    /// The lock must not be used after the cover is dropped.
    unsafe fn cover(&self) -> Result<(&RwLock<T>, Cover<'_>)> {
        const ACTION: &str = "use a managed value";
        let node = handle::enter(&self.handle, ACTION)?;
        let binding = match &node.context {
            Some(context) => context.call(ACTION, |driver| driver.bind())?,
            None => Binding::default(),
        };
        // SAFETY: the value is in the node's allocation, which `self` keeps alive. It stays there
        // while the pass is held, and the caller uses it no longer than that.
        let value = unsafe { &*ptr::from_ref(&node.value) };
        Ok((value, Cover { binding, _pass: Pass::erase(node) }))
    }
}

impl<T: Send + Sync + 'static> Managed<T> {
    /// Borrows the value together with any other readers.
    pub fn read(&self) -> Result<ManagedRef<'_, T>> {
        // SAFETY: the guard is stored before the cover, and so is dropped first.
        let (value, cover) = unsafe { self.cover() }?;
        Ok(ManagedRef { value: value.read().unwrap_or_else(PoisonError::into_inner), cover })
    }

    /// Runs `access` with the value borrowed for [reading](Self::read).
    ///
    /// # Errors
    ///
    /// [`Error::Panicked`] if `access` panics.
    pub fn with<R>(&self, access: impl FnOnce(&T) -> R) -> Result<R> {
        let value = self.read()?;
        catch(|| access(&value))
    }
}

fn catch<R>(access: impl FnOnce() -> R) -> Result<R> {
    catch_unwind(AssertUnwindSafe(access)).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Error::Panicked { message: text.unwrap_or("a value that is no text").into() }
    })
}

impl<T> Deref for ManagedRef<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.cover.binding.make_current();
        &self.value
    }
}

impl<T> Deref for ManagedMut<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.cover.binding.make_current();
        &self.value
    }
}

impl<T> DerefMut for ManagedMut<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.cover.binding.make_current();
        &mut self.value
    }
}

impl<T: fmt::Debug> fmt::Debug for ManagedRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for ManagedMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
