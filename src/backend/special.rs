//! Memory that is more than the device's own: the host or another process reaches it too.

use super::{At, RawMemory, RawQueue, Result};

/// `CUipcMemHandle`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct IpcKey(pub(crate) [u8; 64]);

/// An object that commands take as memory, and that has a release of its own.
pub(crate) trait Allocation: Send + Sync {
    fn raw(&self) -> RawMemory;
    /// No work may be using it.
    fn release(self: Box<Self>) -> Result<()>;
}

/// Where a mapping starts.
#[derive(Clone, Copy)]
pub(crate) enum Mappable<'a> {
    Buffer(At<'a>),
    Unified(usize),
}

/// The caller has seen that the device has the [`Feature`](super::Feature) for each allocation.
pub(crate) trait SpecialMemory {
    /// Memory that has one address for the host and the device, and that address. `bytes` is not 0.
    fn alloc_unified(&self, bytes: usize) -> Result<(Box<dyn Allocation>, usize)>;
    /// Gives the host a range, which it may touch once the queue has finished.
    ///
    /// # Safety
    ///
    /// `bytes` must be in bounds and not 0. Until it is unmapped, nothing may write any of the
    /// allocation, nor use any of it if the host `writes`. For unified memory only the range counts.
    unsafe fn map(
        &self,
        queue: &RawQueue,
        start: Mappable,
        bytes: usize,
        writes: bool,
    ) -> Result<*mut u8>;
    /// # Safety
    ///
    /// `host` must be what [`Self::map`] returned for this range, and be used no more.
    unsafe fn unmap(
        &self,
        queue: &RawQueue,
        start: Mappable,
        bytes: usize,
        host: *mut u8,
    ) -> Result<()>;
    /// Whether any buffer can be mapped, and not only a unified one.
    fn maps_all_memory(&self) -> bool;

    fn exports(&self) -> Option<&dyn Exports> {
        None
    }
}

/// CUDA carves smaller allocations out of blocks of this size, and exports the whole block.
pub(crate) const EXPORT_GRANULARITY: usize = 2 << 20;

/// Memory that other processes can open.
pub(crate) trait Exports {
    /// `bytes` is a multiple of [`EXPORT_GRANULARITY`], and not 0.
    fn alloc_exportable(&self, bytes: usize) -> Result<Box<dyn Allocation>>;
    fn export(&self, memory: &RawMemory) -> Result<IpcKey>;
    /// # Safety
    ///
    /// The key must be of memory that outlives the result.
    unsafe fn open_exported(&self, key: IpcKey) -> Result<Box<dyn Allocation>>;
}
