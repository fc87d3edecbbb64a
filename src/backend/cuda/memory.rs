//! Memory and copies. "Live" is meant as in the `driver` module.

use std::ptr;

use super::context::Context;
use super::current::Relaxed;
use super::driver::CudaDriver;
use super::rect::{RectCopy, Side};
use super::sys::{address, cu, stream};
use crate::backend::{
    At, Class, Copies, Direction, DriverError, Host, HostMemory, Memory, OrderedMemory, Pitched,
    RawMemory, RawQueue, Result, Started,
};

impl Memory for CudaDriver {
    fn alloc(&self, queue: &RawQueue, bytes: usize) -> Result<RawMemory> {
        let mut memory = 0;
        if self.context.traits.has_pools {
            // SAFETY: the stream is live, and the pointer valid to write.
            self.context.on_stream(queue, || unsafe {
                cu!(cuMemAllocAsync(&mut memory, bytes, stream(queue)))
            })?;
            self.pooled().insert(memory as usize);
        } else {
            let _bound = self.context.bind()?;
            // SAFETY: the pointer is valid to write.
            unsafe { cu!(cuMemAlloc_v2(&mut memory, bytes)) }?;
        }
        Ok(RawMemory(memory as usize))
    }

    unsafe fn borrow_memory(&self, memory: usize, _: usize) -> Result<RawMemory> {
        Ok(RawMemory(memory))
    }

    fn free(&self, memory: RawMemory) -> Result<()> {
        let _bound = self.context.bind_unseen()?;
        self.pooled().remove(&memory.0);
        // SAFETY: the memory is live and idle, and this is its node's release.
        unsafe { cu!(cuMemFree_v2(memory.0 as u64)) }
    }

    fn address(&self, at: At) -> Option<usize> {
        Some(at.memory.0 + at.offset)
    }

    fn new_sub_buffer(&self, _: At, _: usize) -> Result<Option<RawMemory>> {
        Ok(None)
    }

    fn alloc_pinned(&self, bytes: usize) -> Result<Box<dyn HostMemory>> {
        let (_bound, mut memory) = (self.context.bind()?, ptr::null_mut());
        // SAFETY: the pointer is valid to write.
        unsafe { cu!(cuMemHostAlloc(&mut memory, bytes, 0)) }?;
        Ok(Box::new(PinnedMemory { context: self.context, address: memory as usize }))
    }
}

impl OrderedMemory for CudaDriver {
    fn free_after(&self, memory: RawMemory, queue: &RawQueue) -> Result<(), RawMemory> {
        // If this fails, the memory goes the slow way, so nothing is tried twice.
        let Ok(_relaxed) = Relaxed::new() else { return Err(memory) };
        // SAFETY: both objects are live, and this is the release of the memory.
        let free = || unsafe { cu!(cuMemFreeAsync(memory.0 as u64, stream(queue))) };
        // Once it is freed, another thread may be given the address.
        let was_listed = self.pooled().remove(&memory.0);
        self.context.on_stream(queue, free).map_err(|_| {
            self.pooled().extend(was_listed.then_some(memory.0));
            memory
        })
    }

    /// A pool belongs to its device, so these addresses are still ours, and `cuMemFree` takes them
    /// with no context current, or with any that is alive.
    fn free_survivors(&self) {
        if !self.context.verify().is_err_and(|error| error.class == Class::Lost) {
            return;
        }
        let _relaxed = Relaxed::new();
        let survivors = std::mem::take(&mut *self.pooled());
        for memory in survivors {
            // SAFETY: the work ended with the context, and every later use or free of the memory
            // stops at the context's check.
            if unsafe { cu!(cuMemFree_v2(memory as u64)) }.is_err() {
                self.pooled().insert(memory);
            }
        }
    }
}

impl Copies for CudaDriver {
    unsafe fn copy_host(
        &self,
        queue: &RawQueue,
        host: Host,
        memory: At,
        bytes: usize,
    ) -> Result<Started> {
        let _bound = self.context.bind()?;
        let (start, memory, stream) = (host.start.cast(), address(memory), stream(queue));
        // SAFETY: the objects are live, and the caller vouches for both ranges.
        unsafe {
            match host.direction {
                Direction::In => cu!(cuMemcpyHtoDAsync_v2(memory, start, bytes, stream)),
                Direction::Out => cu!(cuMemcpyDtoHAsync_v2(start, memory, bytes, stream)),
            }
        }?;
        Ok(Started::Running(None))
    }

    unsafe fn copy_host_rect(
        &self,
        queue: &RawQueue,
        host: Host,
        memory: Pitched,
        size: [usize; 3],
    ) -> Result<Started> {
        // SAFETY: the objects are live, and the caller vouches for the box.
        unsafe {
            RectCopy::with_host(Side::pitched(memory), host, size).start(&self.context, queue)
        }
    }

    unsafe fn copy(&self, queue: &RawQueue, from: At, to: At, bytes: usize) -> Result<()> {
        let _bound = self.context.bind()?;
        // SAFETY: the objects are live, and the caller vouches for both ranges.
        unsafe { cu!(cuMemcpyDtoDAsync_v2(address(to), address(from), bytes, stream(queue))) }
    }

    unsafe fn copy_rect(
        &self,
        queue: &RawQueue,
        from: Pitched,
        to: Pitched,
        size: [usize; 3],
    ) -> Result<()> {
        let copy = RectCopy { from: Side::pitched(from), to: Side::pitched(to), size };
        // SAFETY: the objects are live, and the caller vouches for the box.
        unsafe { copy.start(&self.context, queue) }.map(drop)
    }

    fn has_fill(&self, to: At, pattern_bytes: usize) -> bool {
        matches!(pattern_bytes, 1 | 2 | 4) && address(to).is_multiple_of(pattern_bytes as u64)
    }

    unsafe fn fill(&self, queue: &RawQueue, to: At, pattern: &[u8], bytes: usize) -> Result<()> {
        let _bound = self.context.bind()?;
        let (to, stream) = (address(to), stream(queue));
        // SAFETY: the objects are live, and the caller vouches for the range.
        unsafe {
            match *pattern {
                [a] => cu!(cuMemsetD8Async(to, a, bytes, stream)),
                [a, b] => cu!(cuMemsetD16Async(to, u16::from_ne_bytes([a, b]), bytes / 2, stream)),
                [a, b, c, d] => {
                    cu!(cuMemsetD32Async(to, u32::from_ne_bytes([a, b, c, d]), bytes / 4, stream))
                }
                _ => Err(DriverError::unsupported("CUDA has no fill for a pattern of that length")),
            }
        }
    }
}

struct PinnedMemory {
    context: Context,
    address: usize,
}

impl HostMemory for PinnedMemory {
    fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    fn release(self: Box<Self>) -> Result<()> {
        let _bound = self.context.bind_unseen()?;
        // SAFETY: the memory is live and idle, and this is its node's release.
        unsafe { cu!(cuMemFreeHost(self.as_ptr().cast())) }
    }
}
