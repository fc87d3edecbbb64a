//! The bridge to opencl3 0.12.
//!
//! A context or a queue that is lent is retained first, so opencl3's own release of it is in balance.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use opencl3::command_queue::CommandQueue;
use opencl3::memory::ClMem;

use crate::backend::opencl_error;
use crate::base::handle;
use crate::{
    Backend, Buffer, Context, Error, Managed, Plain, Queue, RawHandle, Result, Runtime, Slice,
    SliceMut,
};

const ADOPT: &str = "adopt an object of opencl3";
const LEND: &str = "lend an object to opencl3";

impl Runtime {
    /// A context that is opencl3's, on the first of its devices, and keeps that alive.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if that is no device of [`devices`](Self::devices), as a sub-device.
    #[track_caller]
    pub fn adopt_opencl3_context(
        &self,
        context: Arc<opencl3::context::Context>,
    ) -> Result<Context> {
        let first = context.devices().first().map(|device| device.addr());
        let mut devices = self.devices_of(Backend::OpenCl)?.into_iter();
        let Some(device) = devices.find(|device| Some(device.raw()) == first) else {
            return Err(Error::invalid(ADOPT, "the context's first device is unknown"));
        };
        // SAFETY: it is an OpenCL context, and lives as long as its owner.
        unsafe { device.borrow_context(context.get(), context) }
    }
}

impl Context {
    /// A queue that is opencl3's, and keeps that alive.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if it is of another context, or runs out of order.
    #[track_caller]
    pub fn adopt_opencl3_queue(&self, queue: Arc<CommandQueue>) -> Result<Queue> {
        self.device().info().expect_backend(Backend::OpenCl, ADOPT)?;
        // SAFETY: it is an OpenCL queue, and lives as long as its owner.
        unsafe { self.borrow_queue(queue.get(), queue) }
    }

    /// The context as opencl3's. Put what you make from it [under](crate::Manage::under) the result.
    #[track_caller]
    pub fn to_opencl3(&self) -> Result<Managed<opencl3::context::Context>> {
        self.device().info().expect_backend(Backend::OpenCl, LEND)?;
        let raw = self.raw()?;
        // SAFETY: the pass keeps the context alive.
        self.check_opencl3(LEND, unsafe { cl3::context::retain_context(raw.as_ptr()) })?;
        let theirs = opencl3::context::Context::new(raw.as_ptr(), &[self.device().raw() as _]);
        self.runtime().manage(theirs).label("opencl3 context").under(self).finish()
    }

    fn check_opencl3<T>(&self, action: &'static str, result: Result<T, i32>) -> Result<T> {
        let context = handle::enter(&self.handle, action)?;
        result.map_err(|code| context.shared.explain(action, opencl_error("opencl3", code)))
    }
}

impl Queue {
    /// The queue as opencl3's. Work that is put on it is waited for like any other.
    #[track_caller]
    pub fn to_opencl3(&self) -> Result<Managed<CommandQueue>> {
        let context = self.context()?;
        context.device().info().expect_backend(Backend::OpenCl, LEND)?;
        let raw = self.raw()?;
        // SAFETY: the pass keeps the queue alive.
        let retained = unsafe { cl3::command_queue::retain_command_queue(raw.as_ptr()) };
        context.check_opencl3(LEND, retained)?;
        let theirs = CommandQueue::new(raw.as_ptr(), 3);
        self.runtime().manage(theirs).label("opencl3 queue").under(self).finish()
    }

    /// Takes over a buffer of opencl3's, which is released after its work. Its first use on any queue
    /// comes after the work that is on this one now.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if it is of another context. After any error it is dropped.
    #[track_caller]
    pub fn adopt_opencl3_buffer<T: Plain>(
        &self,
        buffer: opencl3::memory::Buffer<T>,
    ) -> Result<Buffer<T>> {
        let context = self.context()?;
        context.device().info().expect_backend(Backend::OpenCl, ADOPT)?;
        let _queue = self.enter(ADOPT)?;
        let bytes = context.check_opencl3(ADOPT, buffer.size().map_err(|error| error.0))?;
        let len = bytes.checked_div(size_of::<T>()).unwrap_or(0);
        // SAFETY: it is OpenCL's memory, has this length, and lives as long as its owner. opencl3
        // makes its callers vouch for whatever they have enqueued on it.
        let mut adopted = unsafe { context.borrow_buffer(buffer.get() as u64, len, buffer) }?;
        drop(adopted.raw_mut(self)?);
        Ok(adopted)
    }

    /// Lends a buffer or a range for opencl3's calls to read on this queue. They come after its last
    /// write on any queue, and later writes come after them.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if it is empty, as no buffer of OpenCL's is.
    pub fn read_with_opencl3<'a, T: Plain>(
        &'a self,
        data: impl Into<Slice<'a, T>>,
    ) -> Result<Opencl3Ref<'a, T>> {
        self.lend_to_opencl3(data.into().raw(self)?)
    }

    /// As [`read_with_opencl3`](Self::read_with_opencl3), for calls that write.
    pub fn write_with_opencl3<'a, T: Plain>(
        &'a self,
        data: impl Into<SliceMut<'a, T>>,
    ) -> Result<Opencl3Mut<'a, T>> {
        self.lend_to_opencl3(data.into().raw_mut(self)?).map(Opencl3Mut)
    }

    fn lend_to_opencl3<'a, T>(&self, raw: RawHandle<'a>) -> Result<Opencl3Ref<'a, T>> {
        handle::enter(&self.handle, LEND)?.shared.device.expect_backend(Backend::OpenCl, LEND)?;
        if raw.as_ptr().is_null() {
            return Err(Error::invalid(LEND, "OpenCL has no empty buffer"));
        }
        Ok(Opencl3Ref {
            buffer: ManuallyDrop::new(opencl3::memory::Buffer::new(raw.as_ptr())),
            raw,
        })
    }
}

/// A buffer as opencl3's, from [`Queue::read_with_opencl3`]. It is a pass.
#[derive(Debug)]
pub struct Opencl3Ref<'a, T> {
    /// It owns no reference, so it is never dropped.
    buffer: ManuallyDrop<opencl3::memory::Buffer<T>>,
    raw: RawHandle<'a>,
}

/// A buffer as opencl3's, from [`Queue::write_with_opencl3`]. It is a pass.
#[derive(Debug)]
pub struct Opencl3Mut<'a, T>(Opencl3Ref<'a, T>);

impl<T> Opencl3Ref<'_, T> {
    /// How many bytes into opencl3's buffer the range starts.
    pub fn byte_offset(&self) -> usize {
        self.raw.offset()
    }

    /// The whole allocation, for a call that reads.
    ///
    /// # Safety
    ///
    /// Only the lent range may be read, from its [offset](Self::byte_offset) on, and only on the
    /// queue that lent it. The rest may be another part's. The `cl_mem` must not be released, nor
    /// given to anything that would release it, such as opencl3's `Buffer::new`.
    pub unsafe fn buffer(&self) -> &opencl3::memory::Buffer<T> {
        &self.buffer
    }
}

impl<T> Opencl3Mut<'_, T> {
    /// How many bytes into opencl3's buffer the range starts.
    pub fn byte_offset(&self) -> usize {
        self.0.byte_offset()
    }

    /// The whole allocation, for a call that reads.
    ///
    /// # Safety
    ///
    /// As for [`Opencl3Ref::buffer`].
    pub unsafe fn buffer(&self) -> &opencl3::memory::Buffer<T> {
        &self.0.buffer
    }

    /// The whole allocation, for a call that writes.
    ///
    /// # Safety
    ///
    /// As for [`Opencl3Ref::buffer`], but the lent range may be written too. The result must not be
    /// moved out or replaced.
    pub unsafe fn buffer_mut(&mut self) -> &mut opencl3::memory::Buffer<T> {
        &mut self.0.buffer
    }
}
