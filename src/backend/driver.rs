//! One context, and the queues, events and memory in it.

use std::any::Any;
use std::time::Duration;

use super::{
    Binding, BuildFailure, DriverError, Graphs, Images, Module, Recipe, Result, SpecialMemory,
};

macro_rules! raw_objects {
    ($($name:ident),*) => {$(
        #[derive(Debug)]
        pub(crate) struct $name(pub(super) usize);

        impl $name {
            /// The driver's own handle or address.
            pub(crate) fn value(&self) -> usize {
                self.0
            }
        }
    )*};
}
raw_objects!(RawQueue, RawMemory, RawEvent);

impl RawMemory {
    /// A second name for the memory. Whoever keeps it must be released before the memory is.
    pub(crate) fn alias(&self) -> Self {
        Self(self.0)
    }
}

/// One context. Every method leaves the thread's current context as it found it.
pub(crate) trait Driver:
    Queues + Events + Memory + SpecialMemory + Copies + Images + Send + Sync
{
    fn raw(&self) -> usize;
    /// Makes the context current for the user's own calls.
    fn bind(&self) -> Result<Binding>;
    /// As [`Self::bind`], for the user's drains and releases, which must not void a capture.
    fn bind_unseen(&self) -> Result<Box<dyn Any>>;
    /// Releases a context that is not borrowed. No other method is called afterwards.
    fn release(&self) -> Result<()>;
    /// Keeps the error, if any, from the release of an object that is no node.
    fn keep_failure(&self, released: Result<()>);
    /// Takes the errors of the internal objects that could not be released.
    fn take_failed_releases(&self) -> Vec<DriverError>;
    /// Whether no work runs any more once a fault was reported.
    fn stops_at_fault(&self) -> bool;
    fn free_memory(&self) -> Result<Option<u64>>;
    fn build(&self, recipe: &Recipe) -> Result<Box<dyn Module>, BuildFailure>;

    fn limits(&self) -> Option<&dyn Limits> {
        None
    }

    fn ordered_memory(&self) -> Option<&dyn OrderedMemory> {
        None
    }

    fn graphs(&self) -> Option<&dyn Graphs> {
        None
    }

    fn peers(&self) -> Option<&dyn Peers> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueOptions {
    pub(crate) is_timed: bool,
    /// A higher one is more urgent.
    pub(crate) priority: u8,
}

pub(crate) trait Queues {
    fn new_queue(&self, options: QueueOptions) -> Result<RawQueue>;
    /// # Safety
    ///
    /// `queue` must be a queue of this backend that outlives the result.
    unsafe fn borrow_queue(&self, queue: usize) -> Result<RawQueue>;
    fn release_queue(&self, queue: RawQueue) -> Result<()>;
    fn finish(&self, queue: &RawQueue) -> Result<()>;
    /// Whether work given to the queue now would be recorded in a graph rather than run.
    fn is_capturing(&self, queue: &RawQueue) -> Result<bool>;
}

pub(crate) trait Events {
    /// Records an event after the queue's work. Only a `timed` one works with [`Self::elapsed`].
    fn record(&self, queue: &RawQueue, timed: bool) -> Result<RawEvent>;
    fn is_complete(&self, event: &RawEvent) -> Result<bool>;
    /// Whether the driver vouches that the event's command runs no more, be it well or badly.
    fn has_ended(&self, event: &RawEvent) -> bool;
    fn wait(&self, event: &RawEvent) -> Result<()>;
    fn wait_on_device(&self, queue: &RawQueue, event: &RawEvent) -> Result<()>;
    /// The time between two complete events, or zero if `end` came first.
    fn elapsed(&self, start: &RawEvent, end: &RawEvent) -> Result<Duration>;
    fn release_event(&self, event: RawEvent) -> Result<()>;
    /// Releases an event that is no node. A failure is kept for [`Driver::take_failed_releases`].
    fn discard_event(&self, event: RawEvent);
}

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

/// What a context sets aside for its kernels.
pub(crate) trait Limits {
    fn limit(&self, limit: KernelLimit) -> Result<usize>;
    fn set_limit(&self, limit: KernelLimit, bytes: usize) -> Result<()>;
    fn cache_preference(&self) -> Result<CachePreference>;
    fn set_cache_preference(&self, preference: CachePreference) -> Result<()>;
}

#[derive(Clone, Copy)]
pub(crate) enum KernelLimit {
    Heap,
    Stack,
    Printf,
    PendingLaunches,
}

/// How a CUDA multiprocessor should divide its memory between the L1 cache and shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CachePreference {
    /// As the driver sees fit.
    None,
    /// More shared memory.
    Shared,
    /// More L1 cache.
    L1,
    /// The same of each.
    Equal,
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

/// A byte's place in device memory.
#[derive(Clone, Copy)]
pub(crate) struct At<'a> {
    pub(crate) memory: &'a RawMemory,
    pub(crate) offset: usize,
}

/// The first byte of a box, and the steps from it to the next row and slice.
#[derive(Clone, Copy)]
pub(crate) struct Pitched<'a> {
    pub(crate) at: At<'a>,
    pub(crate) row_bytes: usize,
    pub(crate) rows_in_slice: usize,
}

/// Page-locked memory of the host.
pub(crate) trait HostMemory: Send + Sync {
    fn as_ptr(&self) -> *mut u8;
    fn release(self: Box<Self>) -> Result<()>;
}
