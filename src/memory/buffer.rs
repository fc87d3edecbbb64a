//! Buffers in device memory.

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use lastcall_shutdown::{Handle, NodeSpec};

use crate::base::handle::{self, common_methods};
use crate::base::plain::byte_len;
use crate::device::reclaim;
use crate::memory::node::MemoryNode;
use crate::{Error, Plain, Queue, Result, Slice, SliceMut};

/// Elements in device memory.
///
/// Any queue of its context may use it. It may be dropped while work on it still runs.
///
/// ```
/// let queue = lastcall::Runtime::new().default_device()?.open()?.new_queue()?;
/// let mut data = queue.upload(&[1u32, 2, 3, 4])?;
/// queue.fill(data.slice_mut(..2)?, 0)?;
/// let tail = data.split_off(3)?;
/// assert_eq!(queue.download(&data)?, [0, 0, 3]);
/// assert_eq!(queue.download(&tail)?, [4]);
/// # Ok::<(), lastcall::Error>(())
/// ```
pub struct Buffer<T: Plain> {
    pub(crate) handle: Handle<MemoryNode>,
    /// Where it starts in its node's memory, in bytes.
    pub(crate) offset: usize,
    len: usize,
    element: PhantomData<T>,
}

impl Queue {
    /// Allocates `len` elements whose bytes are zero.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`], or [`Error::InvalidArgument`] if the size overflows.
    #[track_caller]
    pub fn alloc_zeroed<T: Plain>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_with(len, |buffer| {
            self.fill_bytes(SliceMut::from(buffer).region(), &[0]).map(drop)
        })
    }

    /// Allocates `len` elements that hold whatever bytes the memory had.
    ///
    /// # Errors
    ///
    /// As for [`alloc_zeroed`](Self::alloc_zeroed). An OpenCL driver may put the allocation off,
    /// and run out of memory only at the first use.
    #[inline]
    #[track_caller]
    pub fn alloc_uninit<T: Plain>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_with(len, |_| Ok(()))
    }

    /// Allocating and initializing are tried together, as a driver may allocate only at first use.
    #[inline]
    #[track_caller]
    pub(crate) fn alloc_with<T: Plain>(
        &self,
        len: usize,
        mut initialize: impl FnMut(&mut Buffer<T>) -> Result<()>,
    ) -> Result<Buffer<T>> {
        const ACTION: &str = "allocate a buffer";
        let queue = self.enter_uncaptured(ACTION)?;
        let (shared, bytes) = (&queue.shared, byte_len::<T>(len, ACTION)?);
        shared.check_allocation(bytes, ACTION)?;
        let caller = NodeSpec::new("buffer").bytes(bytes as u64);
        reclaim::with_retry(shared, ACTION, bytes, false, |is_first| {
            let node = MemoryNode::allocate(&queue, bytes, is_first, ACTION)?;
            let mut buffer = Buffer::from_handle(node.insert(caller.clone(), shared, ACTION)?, len);
            initialize(&mut buffer)?;
            Ok(buffer)
        })
    }
}

impl<T: Plain> Buffer<T> {
    pub(crate) fn from_handle(handle: Handle<MemoryNode>, len: usize) -> Self {
        Self { handle, offset: 0, len, element: PhantomData }
    }

    /// The number of its elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A range of its elements, to read.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the range is out of bounds.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        Slice::from(self).slice(range)
    }

    /// A range of its elements, to write.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the range is out of bounds.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        self.slice(range).map(SliceMut)
    }

    /// Its elements before `at` and from there on, as [`SliceMut::split_at_mut`] gives them.
    pub fn split_at_mut(&mut self, at: usize) -> Result<(SliceMut<'_, T>, SliceMut<'_, T>)> {
        SliceMut::from(self).split_at_mut(at)
    }

    /// Keeps the elements before `at`, and returns the others as a buffer of their own.
    ///
    /// Nothing is copied. The work on one part does not wait for that on another, and the memory is
    /// freed when all parts are gone.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if `at` is out of bounds, or the buffer was given to a
    /// [`Recorder`](crate::Recorder).
    #[track_caller]
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        const ACTION: &str = "split a buffer";
        let Slice { offset, len, .. } = self.slice(at..)?;
        let memory = handle::enter(&self.handle, ACTION)?;
        if memory.was_recorded.load(Relaxed) {
            let reason = "it was given to a recorder; split it before that";
            return Err(Error::invalid(ACTION, reason).about(&self.handle));
        }
        let (part, whole) = memory.fork(self.handle.id());
        let spec = NodeSpec::new("buffer part").parent(whole);
        let handle = handle::insert(self.handle.graph(), spec, part, ACTION)?;
        self.len = at;
        Ok(Self { handle, offset, len, element: PhantomData })
    }

    /// The same bytes as elements of another type.
    ///
    /// # Errors
    ///
    /// As for [`Slice::cast`]. The buffer comes back with the error, and `?` drops it.
    #[allow(clippy::result_large_err, reason = "the buffer is as large either way")]
    pub fn cast<U: Plain + Pod>(self) -> Result<Buffer<U>, (Error, Self)>
    where
        T: Pod,
    {
        match Slice::from(&self).cast::<U>() {
            Ok(Slice { offset, len, .. }) => {
                Ok(Buffer { handle: self.handle, offset, len, element: PhantomData })
            }
            Err(error) => Err((error, self)),
        }
    }
}

common_methods!(Buffer<T: Plain>);

impl<T: Plain> From<(Error, Buffer<T>)> for Error {
    fn from((error, _): (Error, Buffer<T>)) -> Self {
        error
    }
}

impl<'a, T: Plain> From<&'a Buffer<T>> for Slice<'a, T> {
    #[inline]
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self::new(&buffer.handle, buffer.offset, buffer.len)
    }
}

impl<'a, T: Plain> From<&'a mut Buffer<T>> for SliceMut<'a, T> {
    #[inline]
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self(Slice::from(&*buffer))
    }
}
