//! Queues: work that runs in order.

pub(crate) mod callback;
pub(crate) mod event;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use lastcall_shutdown::{Drain, Failure, Handle, Pass, Resource};

use crate::backend::{self, Class, Driver, DriverError, QueueOptions, RawEvent, RawQueue, Started};
use crate::base::handle::{self, common_methods};
use crate::device::owner::Owner;
use crate::device::shared::Shared;
use crate::track::{Timeline, Turns, Usage, Use};
use crate::{Context, Result};

/// A CUDA stream or an OpenCL command queue. Clones share it.
///
/// Its work runs in order, and starts without a flush. When a buffer moves between queues, the
/// second waits on the device for the first's use of it, so no event is needed.
///
/// ```
/// let context = lastcall::Runtime::new().default_device()?.open()?;
/// let (first, second) = (context.new_queue()?, context.new_queue()?);
/// let mut data = first.alloc_uninit::<u32>(2)?;
/// first.fill(&mut data, 7)?;
/// assert_eq!(second.download(&data)?, [7, 7]);
/// # Ok::<(), lastcall::Error>(())
/// ```
#[derive(Clone)]
pub struct Queue {
    pub(crate) handle: Handle<QueueNode>,
}

pub(crate) struct QueueNode {
    pub(crate) shared: Arc<Shared>,
    pub(crate) raw: Arc<RawQueue>,
    pub(crate) timeline: Arc<Timeline>,
    /// Its events can be timed.
    pub(crate) is_timed: bool,
    usage: Usage,
    owner: Owner,
}

impl Context {
    /// Makes a queue. On CUDA it does not synchronize with the null stream.
    #[track_caller]
    pub fn new_queue(&self) -> Result<Queue> {
        self.queue_builder().build()
    }

    /// Begins to make a queue that differs from that of [`new_queue`](Self::new_queue).
    pub fn queue_builder(&self) -> QueueBuilder<'_> {
        QueueBuilder { context: self, options: QueueOptions { is_timed: true, priority: 0 } }
    }
}

/// The settings of a [`Queue`], from [`Context::queue_builder`].
///
/// ```
/// let context = lastcall::Runtime::new().default_device()?.open()?;
/// let urgent = context.queue_builder().timing(false).priority(1).build()?;
/// # Ok::<(), lastcall::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueBuilder<'a> {
    context: &'a Context,
    options: QueueOptions,
}

impl QueueBuilder<'_> {
    /// Sets whether its events work with [`Event::elapsed_since`](crate::Event::elapsed_since), as
    /// they do by default. Without that, every command is a little quicker on OpenCL.
    pub fn timing(mut self, is_timed: bool) -> Self {
        self.options.is_timed = is_timed;
        self
    }

    /// Asks the device to prefer its kernels to those of queues with a lower priority. The default
    /// is 0. CUDA has a few levels, and takes any higher number for the last. OpenCL ignores it.
    pub fn priority(mut self, priority: u8) -> Self {
        self.options.priority = priority;
        self
    }

    /// Makes the queue.
    #[track_caller]
    pub fn build(self) -> Result<Queue> {
        let context = handle::enter(&self.context.handle, "make a queue")?;
        Queue::own(&context.shared, self.options)
    }
}

impl Queue {
    /// The caller holds a pass on the context or on something in it.
    #[track_caller]
    pub(crate) fn own(shared: &Arc<Shared>, options: QueueOptions) -> Result<Self> {
        Self::new(shared, Owner::none(), options.is_timed, |driver| driver.new_queue(options))
    }

    /// The caller holds a pass on the context or on something in it.
    #[track_caller]
    pub(crate) fn new(
        shared: &Arc<Shared>,
        owner: Owner,
        is_timed: bool,
        make: impl FnOnce(&dyn Driver) -> backend::Result<RawQueue>,
    ) -> Result<Self> {
        const ACTION: &str = "make a queue";
        let raw = Arc::new(shared.call(ACTION, make)?);
        let timeline = shared.timelines.open(raw.clone());
        if owner.is_borrowed() {
            timeline.expose();
        }
        let usage = Usage::default();
        usage.follow_to_end(&timeline);
        let spec = owner.describe(shared.child("queue"));
        let node = QueueNode { shared: shared.clone(), raw, timeline, is_timed, usage, owner };
        Ok(Self { handle: handle::insert(&shared.graph, spec, node, ACTION)? })
    }

    /// Blocks until all work on the queue has ended.
    pub fn finish(&self) -> Result<()> {
        const ACTION: &str = "finish a queue";
        self.enter_uncaptured(ACTION)?.finish(ACTION)
    }

    #[inline(always)]
    pub(crate) fn enter(&self, action: &'static str) -> Result<Pass<'_, QueueNode>> {
        let queue = handle::enter(&self.handle, action)?;
        queue.shared.check()?;
        Ok(queue)
    }

    /// Enters for a call that must run now. During a capture it would be recorded for later,
    /// with pointers that are gone by then, or would void the capture.
    #[inline(always)]
    pub(crate) fn enter_uncaptured(&self, action: &'static str) -> Result<Pass<'_, QueueNode>> {
        let queue = self.enter(action)?;
        let refusal = queue.timeline.refuse_capture(&queue.raw);
        refusal.map_err(|error| queue.shared.explain(action, error))?;
        Ok(queue)
    }
}

common_methods!(Queue);

impl QueueNode {
    /// Enqueues a command after the work that must come before its `uses`, and notes them.
    #[inline(always)]
    pub(crate) fn submit<T>(
        &self,
        action: &'static str,
        uses: &[Use<'_>],
        enqueue: impl FnOnce(&dyn Driver, &RawQueue) -> backend::Result<T>,
    ) -> Result<T> {
        let _turns = self.prepare(action, uses)?;
        let enqueued = self.shared.call(action, |driver| enqueue(driver, &self.raw))?;
        self.note(1, uses);
        Ok(enqueued)
    }

    /// Makes the queue wait for the work that must come before these uses. The caller keeps the
    /// result until it has noted them.
    #[inline(always)]
    pub(crate) fn prepare<'a>(
        &self,
        action: &'static str,
        uses: &[Use<'a>],
    ) -> Result<Option<Box<Turns<'a>>>> {
        let is_plain = uses.iter().all(|(usage, _)| usage.needs_no_order(self.timeline.number));
        let turns = if is_plain { None } else { self.order(action, uses)? };
        let run = uses.iter().fold(0usize, |run, (usage, _)| run.wrapping_add(usage.run_key()));
        if self.timeline.turn_to(run) {
            uses.iter().for_each(|(usage, _)| usage.begin_run());
        }
        Ok(turns)
    }

    #[inline(never)]
    fn order<'a>(&self, action: &'static str, uses: &[Use<'a>]) -> Result<Option<Box<Turns<'a>>>> {
        let turns = Turns::take(uses);
        for &(usage, access) in uses {
            let ordered = usage.order(&self.shared.timelines, &self.timeline, &self.raw, access);
            ordered.map_err(|error| self.shared.explain(action, error))?;
        }
        Ok(turns)
    }

    /// Counts commands that were enqueued, notes their uses, and returns the serial of the last.
    #[inline(always)]
    pub(crate) fn note(&self, commands: u64, uses: &[Use<'_>]) -> u64 {
        let timeline = &*self.timeline;
        let serial = timeline.count(commands);
        for &(usage, access) in uses {
            usage.note(timeline, serial, access);
        }
        serial
    }

    pub(crate) fn finish(&self, action: &'static str) -> Result<()> {
        self.shared.call(action, |_| self.wait())
    }

    fn wait(&self) -> backend::Result<()> {
        let end = self.timeline.end_span();
        self.shared.driver.finish(&self.raw)?;
        self.timeline.reached(end);
        Ok(())
    }

    /// As [`Self::submit`], for a copy that uses the caller's memory. It returns once that has ended.
    pub(crate) fn run_copy(
        &self,
        action: &'static str,
        used: Use<'_>,
        enqueue: impl FnOnce(&dyn Driver, &RawQueue) -> backend::Result<Started>,
    ) -> Result<()> {
        let turns = self.prepare(action, &[used])?;
        let before = self.timeline.end_span();
        match self.shared.call(action, |driver| enqueue(driver, &self.raw))? {
            Started::Ended => {
                self.timeline.reached(before);
                Ok(())
            }
            Started::Running(copy) => {
                self.note(1, &[used]);
                drop(turns);
                self.finish_copy(copy, action)
            }
        }
    }

    /// Waits for a copy, and discards its own event.
    fn finish_copy(&self, copy: Option<RawEvent>, action: &'static str) -> Result<()> {
        let outcome = self.wait().or_else(|error| self.outlast_copy(copy.as_ref(), error, action));
        if let Some(copy) = copy {
            self.shared.driver.discard_event(copy);
        }
        outcome
    }

    /// A wait can fail while the copy goes on. To return then would hand back memory that the
    /// driver still uses, so this blocks, however long, until the driver shows that the copy ended.
    #[cold]
    fn outlast_copy(
        &self,
        copy: Option<&RawEvent>,
        first: DriverError,
        action: &'static str,
    ) -> Result<()> {
        const LONGEST_PAUSE: Duration = Duration::from_millis(100);
        let start = Instant::now();
        let mut error = first;
        loop {
            // This also tells the context's other users of a fault at once.
            let explained = self.shared.explain(action, error);
            let has_ended = match copy {
                Some(copy) => self.shared.driver.has_ended(copy),
                None => error.is_final(),
            };
            match self.wait() {
                // Only the waiting had failed.
                Ok(()) if error.class == Class::Other => return Ok(()),
                Ok(()) => return Err(explained),
                Err(_) if has_ended => return Err(explained),
                Err(later) if later.is_final() && !error.is_final() => error = later,
                Err(_) => thread::sleep(LONGEST_PAUSE.min(start.elapsed() / 4)),
            }
        }
    }
}

impl Resource for QueueNode {
    fn drain(&self) -> Result<Drain, Failure> {
        self.shared.drain(&self.usage)
    }

    fn release(self) -> Result<(), Failure> {
        self.shared.timelines.close(&self.timeline);
        let raw = handle::unshare(self.raw)?;
        self.owner.release_or(&self.shared, |driver| driver.release_queue(raw))
    }
}
