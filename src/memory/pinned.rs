//! Page-locked host memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};

use lastcall_shutdown::{Drain, Failure, Handle, Pass, Resource};

use crate::backend::{HostMemory, RawEvent};
use crate::base::handle::{self, common_methods};
use crate::base::plain::byte_len;
use crate::device::reclaim;
use crate::device::shared::Shared;
use crate::track::{Usage, lock};
use crate::{Context, Error, Plain, Result};

/// Host memory that a device copies to and from at full speed, and without blocking.
///
/// The driver owns it, so shutdown frees it. Its elements are therefore reached under a pass,
/// through [`read`](Self::read) and [`write`](Self::write).
///
/// ```
/// let context = lastcall::Runtime::new().default_device()?.open()?;
/// let queue = context.new_queue()?;
/// let mut host = context.alloc_pinned::<u32>(3)?;
/// host.write()?.copy_from_slice(&[1, 2, 3]);
/// let mut buffer = queue.alloc_uninit(3)?;
/// let transfer = queue.write_async(&mut buffer, host)?;
/// // The host is free to do something else here.
/// let host = transfer.wait()?;
/// assert_eq!(queue.download(&buffer)?, *host.read()?);
/// # Ok::<(), lastcall::Error>(())
/// ```
pub struct Pinned<T: Plain> {
    pub(crate) handle: Handle<PinnedNode>,
    len: usize,
    element: PhantomData<T>,
}

pub(crate) struct PinnedNode {
    pub(crate) shared: Arc<Shared>,
    pub(crate) memory: Option<Box<dyn HostMemory>>,
    pub(crate) usage: Usage,
    /// The event of the last copy that used it, if the driver gave one. Earlier copies have ended.
    last_copy: Mutex<Option<RawEvent>>,
}

impl PinnedNode {
    fn last_copy(&self) -> MutexGuard<'_, Option<RawEvent>> {
        lock(&self.last_copy)
    }

    pub(crate) fn set_last_copy(&self, copy: Option<RawEvent>) {
        if let Some(earlier) = std::mem::replace(&mut *self.last_copy(), copy) {
            self.shared.driver.discard_event(earlier);
        }
    }
}

impl Context {
    /// Allocates `len` elements of pinned host memory, whose bytes are zero.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`], or [`Error::InvalidArgument`] if the size overflows.
    #[track_caller]
    pub fn alloc_pinned<T: Plain>(&self, len: usize) -> Result<Pinned<T>> {
        const ACTION: &str = "allocate pinned memory";
        let context = handle::enter(&self.handle, ACTION)?;
        let (shared, bytes) = (&context.shared, byte_len::<T>(len, ACTION)?);
        let attempt = |_| shared.call(ACTION, |driver| driver.alloc_pinned(bytes));
        let alloc = || reclaim::with_retry(shared, ACTION, bytes, true, attempt);
        let memory = (bytes > 0).then(alloc).transpose()?;
        let is_aligned =
            memory.as_ref().is_none_or(|memory| memory.as_ptr().cast::<T>().is_aligned());
        if let Some(memory) = &memory {
            // SAFETY: the driver has just allocated this many bytes there.
            unsafe { memory.as_ptr().write_bytes(0, bytes) };
        }
        let node = PinnedNode {
            shared: shared.clone(),
            memory,
            usage: Usage::default(),
            last_copy: Mutex::default(),
        };
        // CUDA waits for the whole device when it frees pinned memory.
        let spec = shared.child("pinned memory").bytes(bytes as u64).slow();
        let handle = handle::insert(self.handle.graph(), spec, node, ACTION)?;
        if !is_aligned {
            let reason = format!("the driver does not align it to {} bytes", align_of::<T>());
            return Err(Error::unsupported(ACTION, reason));
        }
        Ok(Pinned { handle, len, element: PhantomData })
    }
}

impl<T: Plain> Pinned<T> {
    /// The number of its elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements, to read. Shutdown waits for the result to be dropped.
    pub fn read(&self) -> Result<PinnedRef<'_, T>> {
        const ACTION: &str = "use pinned memory";
        let pass = handle::enter(&self.handle, ACTION)?;
        // Whoever destroys the context frees this memory with it.
        pass.shared.call(ACTION, |driver| driver.bind())?;
        let start = pass.memory.as_ref().and_then(|memory| NonNull::new(memory.as_ptr().cast()));
        let elements =
            NonNull::slice_from_raw_parts(start.unwrap_or(NonNull::dangling()), self.len);
        Ok(PinnedRef { elements, _pass: Pass::erase(pass) })
    }

    /// The elements, to write. Shutdown waits for the result to be dropped.
    pub fn write(&mut self) -> Result<PinnedMut<'_, T>> {
        Ok(PinnedMut { shared: self.read()?, exclusive: PhantomData })
    }
}

common_methods!(Pinned<T: Plain>);

/// The elements of a [`Pinned`], borrowed under a pass.
pub struct PinnedRef<'a, T> {
    elements: NonNull<[T]>,
    _pass: Pass<'a>,
}

/// The elements of a [`Pinned`], borrowed exclusively under a pass.
#[derive(Debug)]
pub struct PinnedMut<'a, T> {
    shared: PinnedRef<'a, T>,
    exclusive: PhantomData<&'a mut [T]>,
}

impl<T> Deref for PinnedRef<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is aligned and initialized, and the pass keeps it allocated. No copy
        // is using it, since a `Transfer` gives the handle back only once its copy has ended.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> Deref for PinnedMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.shared
    }
}

impl<T> DerefMut for PinnedMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `PinnedRef`, and the one handle is borrowed exclusively.
        unsafe { self.shared.elements.as_mut() }
    }
}

impl<T: fmt::Debug> fmt::Debug for PinnedRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl Resource for PinnedNode {
    fn drain(&self) -> Result<Drain, Failure> {
        let drain = self.shared.drain(&self.usage)?;
        // After a fault the queues count as drained, but OpenCL may still run the copy.
        let is_running = |copy| !self.shared.driver.has_ended(copy);
        if self.shared.fault().is_some() && self.last_copy().as_ref().is_some_and(is_running) {
            return Ok(Drain::Pending);
        }
        Ok(drain)
    }

    fn release(self) -> Result<(), Failure> {
        self.set_last_copy(None);
        self.shared.released(self.memory.map_or(Ok(()), |memory| memory.release()))
    }
}
