//! Recordings: commands that are checked once, and replayed in one call.
//!
//! A recording's node is a child of each kernel and buffer that it uses. So the raw handles in its
//! commands are valid under its pass, whatever became of the user's handles.

mod recorder;

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lastcall_shutdown::{Drain, Failure, Handle, Resource, keep_guard_newest};
use smallvec::SmallVec;

pub use self::recorder::Recorder;
use crate::backend::{self, Command, CommandGraph, INLINE_ARGS};
use crate::base::handle::{self, common_methods};
use crate::device::shared::Shared;
use crate::launch::FirstLaunch;
use crate::queue::QueueNode;
use crate::track::{Access, Block, Usage};
use crate::{Error, Queue, Result};

/// Launches, copies and fills that any queue of their context can [replay](Queue::replay). Clones
/// share it. On CUDA it is a graph, and on OpenCL a list.
///
/// It keeps its kernels and buffers alive, and may be dropped while it runs. The buffers stay the
/// caller's to use between replays.
///
/// ```
/// let context = lastcall::Runtime::new().default_device()?.open()?;
/// let queue = context.new_queue()?;
/// let mut input = queue.alloc_zeroed::<u32>(2)?;
/// let mut output = queue.alloc_zeroed::<u32>(3)?;
///
/// let mut recorder = context.new_recorder();
/// recorder.fill(&mut output, 9)?;
/// recorder.copy(&input, output.slice_mut(1..)?)?;
/// let recording = recorder.finish()?;
///
/// for step in 0..3 {
///     queue.write_nowait(&mut input, &[step, step])?;
///     queue.replay(&recording)?;
///     assert_eq!(queue.download(&output)?, [9, step, step]);
/// }
/// # Ok::<(), lastcall::Error>(())
/// ```
#[derive(Clone)]
pub struct Recording {
    pub(crate) handle: Handle<RecordingNode>,
}

pub(crate) struct RecordingNode {
    pub(crate) shared: Arc<Shared>,
    body: Body,
    blocks: Vec<(Arc<Block>, Access)>,
    /// Those of its kernels' programs.
    variables: Vec<Arc<Usage>>,
    usage: Usage,
    /// The number of its commands.
    len: u64,
    /// The number of what a fault calls it, among the context's kernel names.
    name: usize,
    was_replayed: AtomicBool,
}

enum Body {
    Graph(Box<dyn CommandGraph>),
    List(Vec<Command>),
}

impl Queue {
    /// Starts a recording's commands after the work that is on the queue, and does not wait.
    ///
    /// It is ordered against the other uses of its buffers, on any queue, as one command would be. It
    /// borrows none of them, so another thread may use or replay them meanwhile: that comes wholly
    /// before this call's commands, or wholly after.
    ///
    /// # Errors
    ///
    /// [`Error::WrongContext`] for a foreign recording, and [`Error::InvalidArgument`] while one of
    /// its buffers is [mapped](Self::map). After any other error some of the commands may have been started.
    #[track_caller]
    pub fn replay(&self, recording: &Recording) -> Result<()> {
        const ACTION: &str = "replay a recording";
        let caller = Location::caller();
        let queue = self.enter_uncaptured(ACTION)?;
        let node = handle::enter(&recording.handle, ACTION)?;
        queue.shared.expect_own(&node.shared, &recording.handle, "recording", ACTION)?;
        let replays = node.blocks.iter().map(|(block, _)| block.mappings.begin_replay());
        let Some(_replays) = replays.collect::<Option<SmallVec<[_; INLINE_ARGS]>>>() else {
            let error = Error::invalid(ACTION, "one of its buffers is mapped");
            return Err(error.about(&recording.handle));
        };

        let blocks = node.blocks.iter().map(|(block, access)| (&block.usage, *access));
        let reads = node.variables.iter().map(Arc::as_ref).chain([&node.usage]);
        let uses = blocks.chain(reads.map(|usage| (usage, Access::Read)));
        let uses = SmallVec::<[_; INLINE_ARGS]>::from_iter(uses);
        let turns = queue.prepare(ACTION, &uses)?;
        let watch = (!node.was_replayed.load(Relaxed)).then(keep_guard_newest);
        let started = queue.timeline.log_launch(node.name, caller, || node.enqueue(&queue));
        queue.note(node.len, &uses);
        drop(turns);
        if let Some(watch) = watch {
            node.was_replayed.store(started.is_ok(), Relaxed);
            // The drivers that compile at a kernel's first launch have no graphs.
            if matches!(node.body, Body::List(_)) {
                FirstLaunch::watch(&queue, watch);
            }
        }
        started.map_err(|error| queue.shared.explain(ACTION, error).about(&recording.handle))
    }
}

common_methods!(Recording);

impl RecordingNode {
    fn enqueue(&self, queue: &QueueNode) -> backend::Result<()> {
        // SAFETY: the commands' objects are this node's parents. Their ranges were checked when
        // they were recorded, and whoever recorded a launch vouched for it.
        unsafe {
            match &self.body {
                Body::Graph(graph) => graph.launch(&queue.raw),
                Body::List(commands) => commands.iter().try_for_each(|command| {
                    command.enqueue(&*self.shared.driver, &queue.raw, queue.timeline.number)
                }),
            }
        }
    }
}

impl Resource for RecordingNode {
    fn drain(&self) -> Result<Drain, Failure> {
        self.shared.drain(&self.usage)
    }

    fn release(self) -> Result<(), Failure> {
        match self.body {
            Body::Graph(graph) => self.shared.released(graph.release()),
            Body::List(_) => Ok(()),
        }
    }
}
