//! Memory and copies. "Live" is meant as in the `driver` module.

use std::ptr::{self, null, null_mut};

use opencl3::memory::*;
use opencl3::types::CL_FALSE;

use super::driver::OpenClDriver;
use super::sys::{self, Object, cl, create, info};
use crate::backend::{
    At, Class, Copies, DriverError, HostMemory, Memory, Pitched, RawEvent, RawMemory, RawQueue,
    Result,
};

const LONGEST_PATTERN: usize = 128;

impl OpenClDriver {
    pub(super) fn new_buffer(&self, flags: u64, bytes: usize) -> Result<RawMemory> {
        // Oclgrind does not check this, and aborts when its own allocation fails.
        if bytes as u64 > self.traits.max_allocation {
            let error = sys::error("clCreateBuffer", sys::CL_INVALID_BUFFER_SIZE);
            return Err(DriverError { class: Class::OutOfMemory, ..error });
        }
        let context = self.context as Object;
        // SAFETY: the context is live, and no host pointer is passed.
        let memory =
            unsafe { create!(self.api, clCreateBuffer(context, flags, bytes, null_mut())) };
        memory.map(RawMemory).map_err(as_shortage)
    }
}

/// Sorts the error of an allocation.
pub(super) fn as_shortage(error: DriverError) -> DriverError {
    match error.code {
        sys::CL_INVALID_BUFFER_SIZE | sys::CL_OUT_OF_RESOURCES | sys::CL_OUT_OF_HOST_MEMORY => {
            DriverError { class: Class::OutOfMemory, ..error }
        }
        _ => error,
    }
}

impl Memory for OpenClDriver {
    fn alloc(&self, _: &RawQueue, bytes: usize) -> Result<RawMemory> {
        self.new_buffer(CL_MEM_READ_WRITE, bytes)
    }

    unsafe fn borrow_memory(&self, memory: usize, bytes: usize) -> Result<RawMemory> {
        let (api, raw) = (self.api, memory as Object);
        // SAFETY: the caller vouches for the memory object.
        let (context, size): (usize, usize) = unsafe {
            (
                info!(api, clGetMemObjectInfo(raw, CL_MEM_CONTEXT))?,
                info!(api, clGetMemObjectInfo(raw, CL_MEM_SIZE))?,
            )
        };
        if context != self.context {
            return Err(DriverError::invalid("the memory belongs to another context"));
        }
        if size < bytes {
            return Err(DriverError::invalid("the memory is smaller than the length given"));
        }
        Ok(RawMemory(memory))
    }

    fn free(&self, memory: RawMemory) -> Result<()> {
        // SAFETY: the memory is live, and this is its release.
        unsafe { cl!(self.api, clReleaseMemObject(memory.0 as Object)) }
    }

    fn address(&self, _: At) -> Option<usize> {
        None
    }

    fn new_sub_buffer(&self, at: At, bytes: usize) -> Result<Option<RawMemory>> {
        if !self.traits.sub_buffer_alignment.is_some_and(|step| at.offset.is_multiple_of(step)) {
            return Ok(None);
        }
        let parent = at.memory.0 as Object;
        let region = [at.offset, bytes];
        let region = ptr::from_ref(&region).cast();
        // SAFETY: the memory is live, and a region is two sizes.
        let raw = unsafe {
            create!(self.api, clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, region))
        }?;
        Ok(Some(RawMemory(raw)))
    }

    fn alloc_pinned(&self, bytes: usize) -> Result<Box<dyn HostMemory>> {
        super::pinned::alloc(self, bytes)
    }
}

impl Copies for OpenClDriver {
    unsafe fn write(
        &self,
        queue: &RawQueue,
        from: *const u8,
        to: At,
        bytes: usize,
    ) -> Result<Option<RawEvent>> {
        let (on, raw, from) = (queue.0 as Object, to.memory.0 as Object, from.cast());
        // SAFETY: the objects are live, and the caller vouches for both ranges.
        let copy = self.submit_with_event(queue, |event| unsafe {
            let at = to.offset;
            cl!(
                self.api,
                clEnqueueWriteBuffer(on, raw, CL_FALSE, at, bytes, from, 0, null(), event)
            )
        });
        copy.map(Some)
    }

    unsafe fn read(
        &self,
        queue: &RawQueue,
        from: At,
        to: *mut u8,
        bytes: usize,
    ) -> Result<Option<RawEvent>> {
        let (on, raw, to) = (queue.0 as Object, from.memory.0 as Object, to.cast());
        // SAFETY: the objects are live, and the caller vouches for both ranges.
        let copy = self.submit_with_event(queue, |event| unsafe {
            let at = from.offset;
            cl!(self.api, clEnqueueReadBuffer(on, raw, CL_FALSE, at, bytes, to, 0, null(), event))
        });
        copy.map(Some)
    }

    unsafe fn copy(&self, queue: &RawQueue, from: At, to: At, bytes: usize) -> Result<()> {
        let (on, a, b) = (queue.0 as Object, from.memory.0 as Object, to.memory.0 as Object);
        // SAFETY: the objects are live, and the caller vouches for both ranges.
        self.submitted(queue, unsafe {
            cl!(
                self.api,
                clEnqueueCopyBuffer(on, a, b, from.offset, to.offset, bytes, 0, null(), null_mut())
            )
        })
    }

    unsafe fn copy_rect(
        &self,
        queue: &RawQueue,
        from: Pitched,
        to: Pitched,
        size: [usize; 3],
    ) -> Result<()> {
        let describe = |Pitched { at, row_bytes, rows_in_slice }| {
            let rows = at.offset / row_bytes;
            let origin = [at.offset % row_bytes, rows % rows_in_slice, rows / rows_in_slice];
            (at.memory.0 as Object, origin, row_bytes, row_bytes * rows_in_slice)
        };
        let (source, source_origin, source_row, source_slice) = describe(from);
        let (target, target_origin, target_row, target_slice) = describe(to);
        // SAFETY: the objects are live, each list has three sizes, and the caller vouches for the box.
        self.submitted(queue, unsafe {
            cl!(
                self.api,
                clEnqueueCopyBufferRect(
                    queue.0 as Object,
                    source,
                    target,
                    source_origin.as_ptr(),
                    target_origin.as_ptr(),
                    size.as_ptr(),
                    source_row,
                    source_slice,
                    target_row,
                    target_slice,
                    0,
                    null(),
                    null_mut()
                )
            )
        })
    }

    fn has_fill(&self, to: At, pattern_bytes: usize) -> bool {
        pattern_bytes.is_power_of_two()
            && pattern_bytes <= LONGEST_PATTERN
            && to.offset.is_multiple_of(pattern_bytes)
    }

    unsafe fn fill(&self, queue: &RawQueue, to: At, pattern: &[u8], bytes: usize) -> Result<()> {
        let (on, raw, size) = (queue.0 as Object, to.memory.0 as Object, pattern.len());
        let pattern = pattern.as_ptr().cast();
        // SAFETY: the objects are live, the driver copies the pattern before it returns, and the
        // caller vouches for the range.
        self.submitted(queue, unsafe {
            cl!(
                self.api,
                clEnqueueFillBuffer(
                    on,
                    raw,
                    pattern,
                    size,
                    to.offset,
                    bytes,
                    0,
                    null(),
                    null_mut()
                )
            )
        })
    }
}
