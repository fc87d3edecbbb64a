//! Memory and copies. "Live" is meant as in the `driver` module.

use std::ptr;

use super::context::Context;
use super::current::Relaxed;
use super::driver::CudaDriver;
use super::rect::{RectCopy, Side};
use super::sys::{self, address, cu, erase, stream};
use crate::backend::{
    At, Copies, DriverError, HostMemory, Memory, OrderedMemory, Peers, Pitched, RawEvent,
    RawMemory, RawQueue, Result,
};

impl Memory for CudaDriver {
    fn alloc(&self, queue: &RawQueue, bytes: usize) -> Result<RawMemory> {
        let mut memory = 0;
        if self.context.traits.has_pools {
            // SAFETY: the stream is live, and the pointer valid to write.
            self.context.on_stream(queue, || unsafe {
                cu!(cuMemAllocAsync(&mut memory, bytes, stream(queue)))
            })?;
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
        self.context.on_stream(queue, free).map_err(|_| memory)
    }
}

impl Copies for CudaDriver {
    unsafe fn write(
        &self,
        queue: &RawQueue,
        from: *const u8,
        to: At,
        bytes: usize,
    ) -> Result<Option<RawEvent>> {
        let _bound = self.context.bind()?;
        // SAFETY: the objects are live, and the caller vouches for both ranges.
        unsafe { cu!(cuMemcpyHtoDAsync_v2(address(to), from.cast(), bytes, stream(queue))) }?;
        Ok(None)
    }

    unsafe fn read(
        &self,
        queue: &RawQueue,
        from: At,
        to: *mut u8,
        bytes: usize,
    ) -> Result<Option<RawEvent>> {
        let _bound = self.context.bind()?;
        // SAFETY: the objects are live, and the caller vouches for both ranges.
        unsafe { cu!(cuMemcpyDtoHAsync_v2(to.cast(), address(from), bytes, stream(queue))) }?;
        Ok(None)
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
        let side =
            |side: Pitched| Side::memory(address(side.at), side.row_bytes, side.rows_in_slice);
        let copy = RectCopy { from: side(from), to: side(to), size };
        let _bound = self.context.bind()?;
        // SAFETY: the objects are live, and the caller vouches for the box.
        unsafe { cu!(cuMemcpy3DAsync_v2(erase(&copy), stream(queue))) }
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

impl Peers for CudaDriver {
    fn verify(&self) -> Result<()> {
        self.context.verify()
    }

    unsafe fn copy_from(
        &self,
        queue: &RawQueue,
        context: usize,
        from: At,
        to: At,
        bytes: usize,
    ) -> Result<()> {
        if context == self.context.raw {
            // SAFETY: the contract is the caller's.
            return unsafe { self.copy(queue, from, to, bytes) };
        }
        let _bound = self.context.bind()?;
        let (ours, theirs) = (self.context.raw as sys::CUcontext, context as sys::CUcontext);
        let (from, to) = (address(from), address(to));
        // SAFETY: the objects are live, and the caller vouches for the context and both ranges.
        unsafe { cu!(cuMemcpyPeerAsync(to, ours, from, theirs, bytes, stream(queue))) }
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
