//! One queue's progress, as the other queues and the drains see it.
//!
//! A command gets its serial after it is enqueued, and a mark gets its own before. So when a mark
//! completes, every command with a lower serial has ended, however many threads share the queue.
//!
//! Other queues and drains hold no pass on this queue. What keeps its raw object alive for them is
//! the lock of `queue`, which its release takes to remove it. A steady launch takes neither lock.

use std::collections::VecDeque;
use std::panic::Location;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::counts::Counts;
use super::lock;
use super::log::{LaunchLog, Names};
use super::serials::Serials;
use crate::backend::{Driver, DriverError, RawEvent, RawMemory, RawQueue, Result};

const MOST_MARKS: usize = 32;
/// A CUDA stream holds about a thousand commands, and then blocks whoever adds one.
const SURELY_NOT_FULL: u64 = 128;

#[repr(align(128))]
pub(crate) struct Timeline {
    pub(crate) number: usize,
    driver: Arc<dyn Driver>,
    counts: Counts,
    /// The user has the raw queue, so there may be work that has no serial, or a capture.
    is_exposed: AtomicBool,
    /// Names the crossing buffers of the latest command, or is 0 if it had none.
    run: AtomicUsize,
    /// It is held while a mark is recorded, so the marks' serials are in the queue's order.
    queue: Mutex<Option<Arc<RawQueue>>>,
    /// Oldest first. No driver is called under this lock.
    marks: Mutex<VecDeque<Arc<Mark>>>,
    /// How far into each other timeline this one has waited already.
    followed: Serials,
    pub(crate) failed_polls: AtomicU32,
    log: LaunchLog,
}

/// An event at a known place of a timeline. Like any raw object it is held only by resources.
pub(crate) struct Mark {
    pub(crate) timeline: usize,
    pub(crate) serial: u64,
    /// `None` only while the mark is taken apart.
    event: Option<RawEvent>,
    driver: Arc<dyn Driver>,
}

impl Mark {
    pub(crate) fn event(&self) -> &RawEvent {
        self.event.as_ref().expect("a mark has its event until it is consumed")
    }

    /// Gives up one share. Unlike a drop, it returns the failure if that releases the event.
    pub(crate) fn release(self: Arc<Self>) -> Result<()> {
        let Some(mut mark) = Arc::into_inner(self) else { return Ok(()) };
        mark.event.take().map_or(Ok(()), |event| mark.driver.release_event(event))
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        if let Some(event) = self.event.take() {
            self.driver.discard_event(event);
        }
    }
}

/// What there is to wait for, for some serial.
pub(crate) enum Awaited {
    Nothing,
    Mark(Arc<Mark>),
    /// The host captures the queue. An event would be part of its graph, and looking at it would
    /// void the capture.
    EndOfCapture,
}

impl Timeline {
    pub(super) fn new(number: usize, driver: Arc<dyn Driver>) -> Self {
        Self {
            number,
            driver,
            counts: Counts::default(),
            is_exposed: AtomicBool::new(false),
            run: AtomicUsize::new(0),
            queue: Mutex::default(),
            marks: Mutex::default(),
            followed: Serials::default(),
            failed_polls: AtomicU32::new(0),
            log: LaunchLog::default(),
        }
    }

    pub(super) fn open(&self, queue: Arc<RawQueue>) {
        *lock(&self.queue) = Some(queue);
    }

    /// Takes a drained queue off the timeline.
    pub(super) fn close(&self) {
        let mut slot = lock(&self.queue);
        // Only frees and marks can have come in since the drain. They take no time, but must not
        // outlive the context, and if waiting fails the release that follows says why.
        if let Some(queue) = slot.take()
            && !self.has_finished(self.issued())
            && !self.is_exposed()
        {
            let _ = self.driver.finish(&queue);
        }
        self.is_exposed.store(false, Relaxed);
        self.failed_polls.store(0, Relaxed);
        self.reached(self.end_span());
    }

    /// Counts commands that were enqueued, and returns the serial of the last.
    #[inline]
    pub(crate) fn count(&self, commands: u64) -> u64 {
        self.counts.issue(commands)
    }

    pub(crate) fn issued(&self) -> u64 {
        self.counts.issued()
    }

    /// A serial after those of all the uses that were noted so far.
    #[inline]
    pub(crate) fn end_span(&self) -> u64 {
        self.counts.end_span()
    }

    /// A serial that ends with all that is on the queue now, the user's own work included.
    pub(crate) fn end(&self) -> u64 {
        if !self.is_exposed() {
            return self.issued();
        }
        self.end_span();
        self.count(1)
    }

    #[inline]
    pub(super) fn has_finished(&self, serial: u64) -> bool {
        self.counts.finished() >= serial
    }

    /// Notes that a serial has ended, and lets go of the marks up to it.
    pub(crate) fn reached(&self, serial: u64) {
        self.counts.finish(serial);
        loop {
            let mut marks = lock(&self.marks);
            if marks.front().is_none_or(|mark| mark.serial > serial) {
                return;
            }
            let passed = marks.pop_front();
            drop(marks);
            drop(passed);
        }
    }

    pub(crate) fn expose(&self) {
        self.is_exposed.store(true, Release);
    }

    #[inline]
    pub(crate) fn is_exposed(&self) -> bool {
        self.is_exposed.load(Acquire)
    }

    /// Runs `launch`. It is logged beforehand, since another thread may see its fault before the
    /// driver has returned.
    #[inline]
    pub(crate) fn log_launch(
        &self,
        kernel: usize,
        caller: &'static Location<'static>,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let logged = self.log.entry(kernel, caller);
        let earlier = logged.load(Relaxed);
        logged.store(self.counts.issued() + 1, Relaxed);
        let launched = launch();
        let serial = if launched.is_ok() { self.counts.issued() + 1 } else { earlier };
        logged.store(serial, Relaxed);
        launched
    }

    pub(super) fn describe_unfinished(&self, names: &Names, launches: &mut Vec<String>) {
        self.log.describe_since(self.counts.finished(), names, launches);
    }

    /// Records a mark after all that is on the queue.
    pub(crate) fn mark(&self, is_timed: bool) -> Result<Awaited> {
        let queue = lock(&self.queue);
        let Some(queue) = &*queue else { return Ok(Awaited::Nothing) };
        let is_capturing = || Ok(self.is_exposed() && self.driver.is_capturing(queue)?);
        if is_capturing()? {
            return Ok(Awaited::EndOfCapture);
        }
        self.count(1);
        let serial = self.end_span();
        let event = Some(self.driver.record(queue, is_timed)?);
        let mark = Mark { timeline: self.number, serial, event, driver: self.driver.clone() };
        // The host may have begun in between.
        if is_capturing()? {
            return Ok(Awaited::EndOfCapture);
        }

        let mark = Arc::new(mark);
        let mut marks = lock(&self.marks);
        // The oldest stays, so that polls make progress however far ahead the host is.
        let evicted = if marks.len() == MOST_MARKS { marks.remove(1) } else { None };
        marks.push_back(mark.clone());
        drop(marks);
        drop(evicted);
        Ok(Awaited::Mark(mark))
    }

    /// Finds the first mark that comes after a serial, or else records one.
    pub(crate) fn awaited(&self, serial: u64) -> Result<Awaited> {
        let marks = lock(&self.marks);
        if self.has_finished(serial) {
            return Ok(Awaited::Nothing);
        }
        if let Some(mark) = marks.iter().find(|mark| mark.serial >= serial) {
            return Ok(Awaited::Mark(mark.clone()));
        }
        drop(marks);
        self.mark(false)
    }

    /// Says that the next command uses the crossing buffers that `run` names, or none if it is 0.
    /// If the last one used others, they get their mark. Returns whether that begins a new run.
    #[inline]
    pub(crate) fn turn_to(&self, run: usize) -> bool {
        let is_new = self.run.load(Relaxed) != run;
        if is_new && self.run.swap(run, Relaxed) != 0 {
            self.end_run();
        }
        is_new
    }

    #[cold]
    fn end_run(&self) {
        // Without the mark another queue only waits longer, and the command reports the cause.
        let _ = self.awaited(self.issued());
    }

    /// Polls whether a serial has ended.
    pub(crate) fn poll(&self, serial: u64) -> Result<bool> {
        if self.has_finished(serial) {
            return Ok(true);
        }
        // While an older mark is pending there is no need for another.
        let older = lock(&self.marks).front().filter(|mark| mark.serial < serial).cloned();
        if let Some(older) = older
            && !self.poll_mark(&older)?
        {
            return Ok(false);
        }
        match self.awaited(serial)? {
            Awaited::Nothing => Ok(true),
            Awaited::Mark(mark) => self.poll_mark(&mark),
            Awaited::EndOfCapture => Ok(false),
        }
    }

    pub(crate) fn poll_mark(&self, mark: &Mark) -> Result<bool> {
        // On NVIDIA's OpenCL an event can still be pending when its queue has finished.
        if self.has_finished(mark.serial) {
            return Ok(true);
        }
        let is_complete = self.driver.is_complete(mark.event()).inspect_err(|_| {
            // The event may be what is wrong, so the next poll records another.
            let mut marks = lock(&self.marks);
            marks.retain(|listed| listed.serial != mark.serial);
        })?;
        if is_complete {
            self.reached(mark.serial);
        }
        Ok(is_complete)
    }

    /// Makes `queue`, which is this timeline's, wait on the device for a serial of another.
    /// Returns whether there was anything to wait for.
    pub(super) fn follow(&self, queue: &RawQueue, other: &Self, serial: u64) -> Result<bool> {
        if self.followed.get(other.number) >= serial {
            return Ok(false);
        }
        if other.has_finished(serial) {
            // From now on this queue need not even read the other's cache line.
            self.followed.raise(other.number, serial);
            return Ok(false);
        }
        let Some(mark) = other.mark_to_follow(serial)? else { return Ok(false) };
        self.wait_for(queue, &mark).map(|_| true)
    }

    /// As [`Self::awaited`], for a queue that cannot wait for the end of a capture.
    pub(super) fn mark_to_follow(&self, serial: u64) -> Result<Option<Arc<Mark>>> {
        match self.awaited(serial)? {
            Awaited::Nothing => Ok(None),
            Awaited::Mark(mark) => Ok(Some(mark)),
            Awaited::EndOfCapture => Err(DriverError::unsupported(
                "a queue that used the buffer is being captured into a graph",
            )),
        }
    }

    /// Makes `queue`, which is this timeline's, wait on the device. Returns the wait's serial.
    pub(crate) fn wait_for(&self, queue: &RawQueue, mark: &Mark) -> Result<u64> {
        self.refuse_capture(queue)?;
        self.turn_to(0);
        self.driver.wait_on_device(queue, mark.event())?;
        let serial = self.count(1);
        self.followed.raise(mark.timeline, mark.serial);
        Ok(serial)
    }

    #[inline]
    pub(crate) fn refuse_capture(&self, queue: &RawQueue) -> Result<()> {
        if self.is_exposed() && self.driver.is_capturing(queue)? {
            return Err(Self::captured());
        }
        Ok(())
    }

    pub(crate) fn captured() -> DriverError {
        DriverError::unsupported("the queue is being captured into a graph")
    }

    /// Frees memory behind the queue's work, or hands it back if that might block or be seen.
    pub(crate) fn try_free(&self, memory: RawMemory) -> Result<(), RawMemory> {
        let Some(ordered) = self.driver.ordered_memory() else { return Err(memory) };
        let Ok(queue) = self.queue.try_lock() else { return Err(memory) };
        let has_room = self.has_finished(self.issued().saturating_sub(SURELY_NOT_FULL));
        match &*queue {
            Some(queue) if has_room && !self.is_exposed() => ordered.free_after(memory, queue)?,
            _ => return Err(memory),
        }
        self.count(1);
        Ok(())
    }
}
