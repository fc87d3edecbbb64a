//! One context, and the queues and events in it.

use std::any::Any;
use std::time::Duration;

use super::compiler::Compiler;
use super::{
    Binding, BuildFailure, Copies, DriverError, Graphs, Images, Memory, Module, OrderedMemory,
    Peers, RawEvent, RawQueue, Recipe, Result, SpecialMemory,
};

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
    /// `None` if it has none. It may load a library.
    fn compiler(&self) -> Option<Compiler>;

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
