//! Shared virtual memory, and mappings. "Live" is meant as in the `driver` module.
//!
//! A buffer that is made over a shared allocation has that for its storage. So shared memory is
//! copied and filled as any buffer is. Kernels and mappings get it by its address, since a buffer
//! has no pointers into it, and cannot be mapped in one range while it is written in another.

use std::ptr::{null, null_mut};

use opencl3::memory::{CL_MAP_READ, CL_MAP_WRITE, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR};
use opencl3::types::CL_FALSE;

use super::driver::OpenClDriver;
use super::memory::as_shortage;
use super::sys::{self, Object, call, cl, create};
use crate::backend::{Allocation, Mappable, Memory, RawMemory, RawQueue, Result, SpecialMemory};

impl SpecialMemory for OpenClDriver {
    fn alloc_unified(&self, bytes: usize) -> Result<(Box<dyn Allocation>, usize)> {
        let context = self.context as Object;
        // SAFETY: the context is live, and its device has shared memory.
        let address = unsafe { call!(self.api, clSVMAlloc(context, CL_MEM_READ_WRITE, bytes, 0)) };
        let Some(address) = address.filter(|address| !address.is_null()) else {
            return Err(sys::error("clSVMAlloc", sys::CL_MEM_OBJECT_ALLOCATION_FAILURE));
        };
        let flags = CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR;
        // SAFETY: the context is live, and the allocation has this size and outlives the buffer.
        match unsafe { create!(self.api, clCreateBuffer(context, flags, bytes, address)) } {
            Ok(buffer) => {
                let address = address as usize;
                Ok((Box::new(Shared { driver: self.clone(), buffer, address, bytes }), address))
            }
            Err(error) => {
                // SAFETY: it was just allocated, and nothing else has it.
                unsafe { self.free_shared(address) };
                Err(as_shortage(error))
            }
        }
    }

    fn maps_all_memory(&self) -> bool {
        true
    }

    unsafe fn map(
        &self,
        queue: &RawQueue,
        start: Mappable,
        bytes: usize,
        writes: bool,
    ) -> Result<*mut u8> {
        let flags = if writes { CL_MAP_READ | CL_MAP_WRITE } else { CL_MAP_READ };
        let at = match start {
            Mappable::Buffer(at) => at,
            Mappable::Unified(address) => {
                // SAFETY: the contract is the caller's.
                unsafe { self.map_shared(queue, address..address + bytes, flags) }?;
                return Ok(address as *mut u8);
            }
        };
        let (on, raw) = (queue.0 as Object, at.memory.0 as Object);
        // SAFETY: both objects are live, and the caller vouches for the range.
        let host = unsafe {
            create!(
                self.api,
                clEnqueueMapBuffer(
                    on,
                    raw,
                    CL_FALSE,
                    flags,
                    at.offset,
                    bytes,
                    0,
                    null(),
                    null_mut()
                )
            )
        };
        self.submitted(queue, host.map(drop))?;
        Ok(host? as *mut u8)
    }

    unsafe fn unmap(
        &self,
        queue: &RawQueue,
        start: Mappable,
        bytes: usize,
        host: *mut u8,
    ) -> Result<()> {
        let at = match start {
            Mappable::Buffer(at) => at,
            Mappable::Unified(address) => {
                return self.unmap_shared(queue, address..address + bytes);
            }
        };
        let (on, raw) = (queue.0 as Object, at.memory.0 as Object);
        // SAFETY: both objects are live, and the caller vouches for the pointer.
        self.submitted(queue, unsafe {
            cl!(self.api, clEnqueueUnmapMemObject(on, raw, host.cast(), 0, null(), null_mut()))
        })
    }
}

impl OpenClDriver {
    /// # Safety
    ///
    /// `address` must be a shared allocation of this context that nothing uses any more.
    unsafe fn free_shared(&self, address: Object) {
        // SAFETY: the context is live, and the caller vouches for the address.
        unsafe { call!(self.api, clSVMFree(self.context as Object, address)) };
    }
}

struct Shared {
    driver: OpenClDriver,
    buffer: usize,
    address: usize,
    bytes: usize,
}

impl Allocation for Shared {
    fn raw(&self) -> RawMemory {
        RawMemory(self.buffer)
    }

    fn release(self: Box<Self>) -> Result<()> {
        self.driver.forget_maps(self.address..self.address + self.bytes);
        self.driver.free(self.raw())?;
        // SAFETY: it is idle, the buffer over it is gone, and this is its node's release.
        unsafe { self.driver.free_shared(self.address as Object) };
        Ok(())
    }
}
