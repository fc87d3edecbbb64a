//! Allocating memory, and copying it.

use super::{At, Pitched, RawEvent, RawMemory, RawQueue, Result};

pub(crate) trait Memory {
    /// Allocates memory for use after the work that is on `queue` now. `bytes` is not 0.
    fn alloc(&self, queue: &RawQueue, bytes: usize) -> Result<RawMemory>;
    /// # Safety
    ///
    /// `memory` must be device memory of this backend that outlives the result.
    unsafe fn borrow_memory(&self, memory: usize, bytes: usize) -> Result<RawMemory>;
    /// Frees memory that no work uses.
    fn free(&self, memory: RawMemory) -> Result<()>;
    /// What a kernel is given for memory from `at` on, if the driver's pointers are addresses.
    fn address(&self, at: At) -> Option<usize>;
    /// Makes an object for `bytes` of the memory from `at` on, if the driver has a sound one. It
    /// must not be freed while any work may still be enqueued or run on that memory.
    fn new_sub_buffer(&self, at: At, bytes: usize) -> Result<Option<RawMemory>>;
    fn alloc_pinned(&self, bytes: usize) -> Result<Box<dyn HostMemory>>;
}

pub(crate) trait Copies {
    /// Starts a copy from the host.
    ///
    /// Where work may go on after a fault, it returns the copy's own event, to be discarded. Only
    /// that can then tell when the driver has let go of the host's memory.
    ///
    /// # Safety
    ///
    /// `bytes` must be in bounds on both sides, and `from` valid until the copy has ended.
    unsafe fn write(
        &self,
        queue: &RawQueue,
        from: *const u8,
        to: At,
        bytes: usize,
    ) -> Result<Option<RawEvent>>;
    /// Starts a copy to the host, and returns what [`Self::write`] does.
    ///
    /// # Safety
    ///
    /// `bytes` must be in bounds on both sides, and `to` left alone until the copy has ended.
    unsafe fn read(
        &self,
        queue: &RawQueue,
        from: At,
        to: *mut u8,
        bytes: usize,
    ) -> Result<Option<RawEvent>>;
    /// # Safety
    ///
    /// `bytes` must be in bounds on both sides, and the two must not overlap.
    unsafe fn copy(&self, queue: &RawQueue, from: At, to: At, bytes: usize) -> Result<()>;
    /// Copies a box of `size`: bytes in a row, rows, and slices.
    ///
    /// # Safety
    ///
    /// The box must be in bounds on both sides and not empty, and they must be of two allocations.
    unsafe fn copy_rect(
        &self,
        queue: &RawQueue,
        from: Pitched,
        to: Pitched,
        size: [usize; 3],
    ) -> Result<()>;
    /// Whether the driver can repeat a pattern of this length from `to` on.
    fn has_fill(&self, to: At, pattern_bytes: usize) -> bool;
    /// Repeats a pattern that the driver [has a fill](Self::has_fill) for.
    ///
    /// # Safety
    ///
    /// `bytes` must be in bounds, and both it and the offset multiples of the pattern's length.
    unsafe fn fill(&self, queue: &RawQueue, to: At, pattern: &[u8], bytes: usize) -> Result<()>;
}

/// Memory whose allocation is a command of a queue, and whose release can be one.
pub(crate) trait OrderedMemory {
    /// Frees memory after the work on `queue`, or hands it back. It is safe on any thread at any
    /// time, and blocks only if the queue is full.
    fn free_after(&self, memory: RawMemory, queue: &RawQueue) -> Result<(), RawMemory>;
}

/// Copies between any two contexts that have this. Their queues can wait for each other's events.
pub(crate) trait Peers {
    /// Fails if other code has destroyed the context.
    fn verify(&self) -> Result<()>;
    /// # Safety
    ///
    /// `from` must be memory of the verified `context`, and `bytes` in bounds on both sides.
    unsafe fn copy_from(
        &self,
        queue: &RawQueue,
        context: usize,
        from: At,
        to: At,
        bytes: usize,
    ) -> Result<()>;
}

/// Page-locked memory of the host.
pub(crate) trait HostMemory: Send + Sync {
    fn as_ptr(&self) -> *mut u8;
    fn release(self: Box<Self>) -> Result<()>;
}
