//! Unified memory, and memory that processes share. "Live" is meant as in the `driver` module.

use super::context::Context;
use super::driver::CudaDriver;
use super::sys::{CUdeviceptr, cu, value};
use crate::backend::{
    Allocation, DriverError, Exports, IpcKey, Mappable, RawMemory, RawQueue, Result, SpecialMemory,
};

impl SpecialMemory for CudaDriver {
    fn alloc_unified(&self, bytes: usize) -> Result<(Box<dyn Allocation>, usize)> {
        // SAFETY: the pointer is valid to write.
        let memory = self.acquire(Source::Allocated, |address| unsafe {
            cu!(cuMemAllocManaged(address, bytes, value::MEM_ATTACH_GLOBAL))
        })?;
        let address = memory.raw().0;
        Ok((memory, address))
    }

    /// Unified memory is the host's at all times.
    unsafe fn map(&self, _: &RawQueue, start: Mappable, _: usize, _: bool) -> Result<*mut u8> {
        match start {
            Mappable::Unified(address) => Ok(address as *mut u8),
            Mappable::Buffer(_) => {
                Err(DriverError::unsupported("CUDA maps only memory from `alloc_unified`"))
            }
        }
    }

    unsafe fn unmap(&self, _: &RawQueue, _: Mappable, _: usize, _: *mut u8) -> Result<()> {
        Ok(())
    }

    fn maps_all_memory(&self) -> bool {
        false
    }

    fn exports(&self) -> Option<&dyn Exports> {
        Some(self)
    }
}

impl Exports for CudaDriver {
    /// The memory of a stream's pool can be neither exported nor reached by a network card.
    fn alloc_exportable(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        // SAFETY: the pointer is valid to write.
        self.acquire(Source::Allocated, |address| unsafe { cu!(cuMemAlloc_v2(address, bytes)) })
    }

    fn export(&self, memory: &RawMemory) -> Result<IpcKey> {
        let (_bound, mut key) = (self.context.bind()?, IpcKey([0; 64]));
        // SAFETY: the memory is live, and the pointer valid to write.
        unsafe { cu!(cuIpcGetMemHandle(&mut key, memory.0 as CUdeviceptr)) }?;
        Ok(key)
    }

    unsafe fn open_exported(&self, key: IpcKey) -> Result<Box<dyn Allocation>> {
        // SAFETY: the pointer is valid to write, and the caller vouches for the key.
        self.acquire(Source::Opened, |address| unsafe {
            cu!(cuIpcOpenMemHandle_v2(address, key, value::IPC_MEM_LAZY_ENABLE_PEER_ACCESS))
        })
    }
}

impl CudaDriver {
    fn acquire(
        &self,
        source: Source,
        call: impl FnOnce(&mut CUdeviceptr) -> Result<()>,
    ) -> Result<Box<dyn Allocation>> {
        let (_bound, mut address) = (self.context.bind()?, 0);
        call(&mut address)?;
        Ok(Box::new(Special { context: self.context, address, source }))
    }
}

enum Source {
    Allocated,
    Opened,
}

struct Special {
    context: Context,
    address: CUdeviceptr,
    source: Source,
}

impl Allocation for Special {
    fn raw(&self) -> RawMemory {
        RawMemory(self.address as usize)
    }

    fn release(self: Box<Self>) -> Result<()> {
        let _bound = self.context.bind_unseen()?;
        // SAFETY: the memory is live and idle, and this is its node's release.
        unsafe {
            match self.source {
                Source::Allocated => cu!(cuMemFree_v2(self.address)),
                Source::Opened => cu!(cuIpcCloseMemHandle(self.address)),
            }
        }
    }
}
