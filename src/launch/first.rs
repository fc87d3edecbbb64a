//! A kernel's first launch, which some drivers compile for.

use std::sync::Arc;

use lastcall_shutdown::{Drain, Failure, GuardWatch, Resource};

use crate::device::shared::Shared;
use crate::queue::QueueNode;
use crate::track::{Access, Usage};

/// Keeps the guard newest until a kernel's first launch has ended. Until then a thread of the
/// driver may be compiling it, and registering exit handlers as it goes.
pub(crate) struct FirstLaunch {
    shared: Arc<Shared>,
    usage: Usage,
    _watch: GuardWatch,
}

impl FirstLaunch {
    #[cold]
    pub(crate) fn watch(queue: &QueueNode, watch: GuardWatch) {
        let shared = &queue.shared;
        let usage = Usage::default();
        usage.note(&queue.timeline, queue.timeline.issued(), Access::Read);
        let node = Self { shared: shared.clone(), usage, _watch: watch };
        // Dropping the handle starts the watch. If it is refused, shutdown is draining already.
        let _ = shared.graph.insert(shared.child("first launch").watcher(), node);
    }
}

impl Resource for FirstLaunch {
    fn drain(&self) -> Result<Drain, Failure> {
        // Nothing is at stake here if the queue cannot be polled.
        self.shared.drain(&self.usage).or(Ok(Drain::Done))
    }

    fn release(self) -> Result<(), Failure> {
        Ok(())
    }
}
