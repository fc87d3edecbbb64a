//! Events: points in a queue's work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lastcall_shutdown::{Drain, Failure, Handle, Resource};

use crate::backend::{self, DriverError};
use crate::base::handle::{self, common_methods};
use crate::device::shared::Shared;
use crate::track::{Access, Awaited, Mark, Timeline, Usage};
use crate::{Queue, Result};

/// The point at which all earlier work of a queue has ended. Clones share it.
///
/// It can be waited for, polled, given a [callback](Self::on_complete), or awaited.
#[derive(Clone)]
pub struct Event {
    pub(crate) handle: Handle<EventNode>,
}

pub(crate) struct EventNode {
    pub(crate) shared: Arc<Shared>,
    pub(crate) mark: Arc<Mark>,
    is_timed: bool,
    /// The queues that wait for it.
    usage: Usage,
}

impl EventNode {
    fn timeline(&self) -> &Timeline {
        self.shared.timelines.get(self.mark.timeline)
    }

    fn wait(&self) -> backend::Result<()> {
        self.shared.driver.wait(self.mark.event())?;
        self.timeline().reached(self.mark.serial);
        Ok(())
    }

    pub(crate) fn poll(&self) -> backend::Result<bool> {
        self.timeline().poll_mark(&self.mark)
    }
}

impl Queue {
    /// Makes an event that completes when the work that is on the queue now has ended.
    #[track_caller]
    pub fn record(&self) -> Result<Event> {
        const ACTION: &str = "record an event";
        let queue = self.enter(ACTION)?;
        let mark = queue.shared.call(ACTION, |_| match queue.timeline.mark(queue.is_timed)? {
            Awaited::Mark(mark) => Ok(mark),
            Awaited::Nothing | Awaited::EndOfCapture => Err(Timeline::captured()),
        })?;
        let is_timed = queue.is_timed;
        let node =
            EventNode { shared: queue.shared.clone(), mark, is_timed, usage: Usage::default() };
        Ok(Event {
            handle: handle::insert(self.handle.graph(), queue.shared.child("event"), node, ACTION)?,
        })
    }

    /// Makes the work that is added to this queue from now on wait for an event.
    ///
    /// The event may be of any context. If it is of another, the caller blocks until it completes.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        const ACTION: &str = "make a queue wait";
        {
            let queue = self.enter_uncaptured(ACTION)?;
            let node = handle::enter(&event.handle, ACTION)?;
            if Arc::ptr_eq(&queue.shared, &node.shared) {
                let wait = || queue.timeline.wait_for(&queue.raw, &node.mark);
                let serial = queue.shared.call(ACTION, |_| wait())?;
                node.usage.note(&queue.timeline, serial, Access::Read);
                return Ok(());
            }
        }
        event.wait()
    }
}

impl Event {
    /// Blocks until the event completes.
    pub fn wait(&self) -> Result<()> {
        self.call("wait for an event", EventNode::wait)
    }

    /// Whether the event has completed. It does not block.
    pub fn is_complete(&self) -> Result<bool> {
        self.call("poll an event", EventNode::poll)
    }

    /// Blocks until the event completes or `timeout` has passed, and returns whether it completed.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        // Neither driver has a wait with a limit.
        const LONGEST_PAUSE: Duration = Duration::from_millis(1);
        let start = Instant::now();
        while !self.is_complete()? {
            let waited = start.elapsed();
            if waited >= timeout {
                return Ok(false);
            }
            std::thread::sleep((waited / 4).min(LONGEST_PAUSE).min(timeout - waited));
        }
        Ok(true)
    }

    /// The device's time from `start` to this event, or zero if `start` came later. It blocks
    /// until both complete.
    ///
    /// # Errors
    ///
    /// [`Error::WrongContext`](crate::Error::WrongContext) if their contexts differ.
    /// [`Error::Unsupported`](crate::Error::Unsupported) if a queue was made without
    /// [timing](crate::QueueBuilder::timing), or the driver does not time events, as rusticl 22 and
    /// Intel's 2021 CPU runtime do not.
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        const ACTION: &str = "time two events";
        let first = &start.handle;
        let (end, start) = (handle::enter(&self.handle, ACTION)?, handle::enter(first, ACTION)?);
        end.shared.expect_own(&start.shared, first, "event", ACTION)?;
        end.shared.call(ACTION, |driver| {
            if !start.is_timed || !end.is_timed {
                return Err(DriverError::unsupported("a queue was made without timing"));
            }
            start.wait()?;
            end.wait()?;
            driver.elapsed(start.mark.event(), end.mark.event())
        })
    }

    fn call<T>(
        &self,
        action: &'static str,
        call: impl FnOnce(&EventNode) -> backend::Result<T>,
    ) -> Result<T> {
        let event = handle::enter(&self.handle, action)?;
        event.shared.call(action, |_| call(&event))
    }
}

common_methods!(Event);

impl Resource for EventNode {
    fn drain(&self) -> Result<Drain, Failure> {
        let timeline = self.timeline();
        // If its own event cannot be polled, a later one serves.
        let polled = self.poll().or_else(|_| timeline.poll(self.mark.serial));
        if !self.shared.polled(timeline, polled)? {
            return Ok(Drain::Pending);
        }
        self.shared.drain(&self.usage)
    }

    fn release(self) -> Result<(), Failure> {
        self.shared.released(self.mark.release())
    }
}
