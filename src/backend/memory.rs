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

/// Whether a copy goes into the buffer or image at hand, or out of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    In,
    Out,
}

/// The host's side of a copy. It has no gaps.
#[derive(Clone, Copy)]
pub(crate) struct Host {
    pub(crate) start: *mut u8,
    pub(crate) direction: Direction,
    pub(crate) kind: HostKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostKind {
    /// The context's own, which is never freed after a fault.
    Staging,
    /// The user's pinned memory.
    Pinned,
    /// Any memory. The caller waits for the copy, so the driver may block instead.
    Borrowed,
}

pub(crate) enum Started {
    /// Where work may go on after a fault, it has the copy's own event, to be discarded. Only that
    /// can then tell when the driver has let go of the host's memory. Staging memory gets none.
    Running(Option<RawEvent>),
    /// The driver blocked until the copy had ended, and so had all that came before it.
    Ended,
}

pub(crate) trait Copies {
    /// # Safety
    ///
    /// `bytes` must be in bounds on both sides, and the host's memory left to the copy until it ends.
    unsafe fn copy_host(
        &self,
        queue: &RawQueue,
        host: Host,
        memory: At,
        bytes: usize,
    ) -> Result<Started>;
    /// As [`Self::copy_host`], for a box as in [`Self::copy_rect`].
    ///
    /// # Safety
    ///
    /// As for [`Self::copy_host`], and the box must not be empty.
    unsafe fn copy_host_rect(
        &self,
        queue: &RawQueue,
        host: Host,
        memory: Pitched,
        size: [usize; 3],
    ) -> Result<Started>;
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
    /// If other code has destroyed the context, frees all such memory, which outlives that.
    fn free_survivors(&self);
}

/// Where some memory of another context is.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub(super) context: usize,
    pub(super) device: i32,
    pub(super) is_pooled: bool,
}

/// Copies between any two contexts that have this. Their queues can wait for each other's events.
pub(crate) trait Peers {
    /// Fails if other code has destroyed the context.
    fn offer(&self, memory: &RawMemory) -> Result<Peer>;
    /// # Safety
    ///
    /// `from` must be the memory that `peer` was offered for, and `bytes` in bounds on both sides.
    unsafe fn copy_from(
        &self,
        queue: &RawQueue,
        peer: Peer,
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
