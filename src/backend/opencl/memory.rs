//! Memory and copies. "Live" is meant as in the `driver` module.

use std::ptr::{self, null, null_mut};

use opencl3::memory::*;

use super::driver::OpenClDriver;
use super::sys::{self, Object, cl, create, info};
use crate::backend::{
    At, Class, Copies, Direction, DriverError, Host, HostMemory, Memory, Pitched, RawMemory,
    RawQueue, Result, Started,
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

    /// A box's buffer, origin, and the steps to its next row and slice.
    ///
    /// NVIDIA's driver wants room for the whole of the box's last row and slice. A range that starts
    /// within one also ends within one. So one slice of the offset is counted in rows, and one row
    /// in bytes. Counting it all in bytes will not do, since that driver keeps 32 bits of them.
    fn describe(&self, side: Pitched) -> Result<(Object, [usize; 3], usize, usize)> {
        let Pitched { at, row_bytes, rows_in_slice } = side;
        let rows = (at.offset / row_bytes).saturating_sub(1);
        let slices = (rows / rows_in_slice).saturating_sub(1);
        let origin = [at.offset - rows * row_bytes, rows - slices * rows_in_slice, slices];
        if self.traits.has_32_bit_rows && u32::try_from(origin[0].max(row_bytes)).is_err() {
            return Err(DriverError::unsupported(
                "NVIDIA's driver has no box in rows of over 2 GiB",
            ));
        }
        Ok((at.memory.0 as Object, origin, row_bytes, row_bytes * rows_in_slice))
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
    unsafe fn copy_host(
        &self,
        queue: &RawQueue,
        host: Host,
        memory: At,
        bytes: usize,
    ) -> Result<Started> {
        let (api, on, start) = (self.api, queue.0 as Object, host.start.cast());
        let (raw, at) = (memory.memory.0 as Object, memory.offset);
        // SAFETY: the objects are live, and the caller vouches for both ranges.
        self.submit_host_copy(queue, host, |blocks, event| unsafe {
            match host.direction {
                Direction::In => cl!(
                    api,
                    clEnqueueWriteBuffer(on, raw, blocks, at, bytes, start, 0, null(), event)
                ),
                Direction::Out => cl!(
                    api,
                    clEnqueueReadBuffer(on, raw, blocks, at, bytes, start, 0, null(), event)
                ),
            }
        })
    }

    #[rustfmt::skip]
    unsafe fn copy_host_rect(
        &self,
        queue: &RawQueue,
        host: Host,
        memory: Pitched,
        size: [usize; 3],
    ) -> Result<Started> {
        let (api, on, start) = (self.api, queue.0 as Object, host.start.cast());
        let (raw, origin, row, slice) = self.describe(memory)?;
        let (origin, zero, size) = (origin.as_ptr(), [0; 3].as_ptr(), size.as_ptr());
        // SAFETY: the objects are live, each list has three sizes, and the caller vouches for the box.
        self.submit_host_copy(queue, host, |blocks, event| unsafe {
            match host.direction {
                Direction::In => cl!(api, clEnqueueWriteBufferRect(
                    on, raw, blocks, origin, zero, size, row, slice, 0, 0, start, 0, null(), event
                )),
                Direction::Out => cl!(api, clEnqueueReadBufferRect(
                    on, raw, blocks, origin, zero, size, row, slice, 0, 0, start, 0, null(), event
                )),
            }
        })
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
        let (source, source_origin, source_row, source_slice) = self.describe(from)?;
        let (target, target_origin, target_row, target_slice) = self.describe(to)?;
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
