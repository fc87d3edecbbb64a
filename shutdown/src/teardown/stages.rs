//! The stages of a teardown, as a state machine that is polled. It runs no user code itself but a
//! polled host's: the wake-up, and on the host's own thread what waits for a poll.
//!
//! Each stage that waits gets half of the time that is left, so one that is stuck cannot use up
//! the time of those after it. Releasing gets all the rest, and goes on waiting for stragglers.

use std::mem;
use std::time::{Duration, Instant};

use super::hooks::Hooks;
use super::sweeper::{Goal, Sweeper};
use crate::exec::sync::now;
use crate::exec::{Host, Stall};
use crate::graph::{Extent, Graph};
use crate::report::{Contents, Report};

/// The time past the deadline in which callbacks are told that their work was abandoned.
pub(super) const OVERTIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Requests,
    Hooks,
    /// The latches are closing, and the calls inside them end.
    Calls,
    /// The latches are sealed from here on.
    Drain,
    Callbacks,
    Release,
    LastCallbacks,
    Done,
}

pub(super) struct Teardown {
    graph: Graph,
    extent: Extent,
    goal: Goal,
    deadline: Instant,
    stage: Stage,
    /// When the stage ends, finished or not.
    limit: Instant,
    is_stage_finished: bool,
    /// The requests that were still in flight when their time ran out.
    late_requests: usize,
    hooks: Hooks,
    /// It exists from the seal until the nodes are reported.
    sweeper: Option<Sweeper>,
    callback_stall: Stall,
    report: Contents,
    overran: bool,
}

/// Takes teardowns as far as they go without waiting, and returns whether all are done.
///
/// They go in step: none begins a stage while another is in an earlier one, unless its own time for
/// that has run out.
pub(super) fn advance(teardowns: &mut [Teardown]) -> bool {
    loop {
        for teardown in &mut *teardowns {
            teardown.work();
        }
        let unfinished = teardowns.iter().filter(|teardown| !teardown.is_stage_finished);
        let slowest = unfinished.map(|teardown| teardown.stage).min().unwrap_or(Stage::Done);
        let mut has_moved = false;
        for teardown in teardowns.iter_mut().filter(|teardown| teardown.stage != Stage::Done) {
            let is_in_step = teardown.stage < slowest || teardown.stage >= Stage::Release;
            if (teardown.is_stage_finished && is_in_step) || now() >= teardown.limit {
                teardown.begin_next_stage();
                has_moved = true;
            }
        }
        if !has_moved {
            return teardowns.iter().all(|teardown| teardown.stage == Stage::Done);
        }
    }
}

impl Teardown {
    pub(super) fn new(graph: &Graph, extent: Extent, goal: Goal) -> Self {
        let start = now();
        let allowed = graph.settings().deadline;
        Self {
            graph: graph.clone(),
            extent,
            goal,
            deadline: start + allowed,
            stage: Stage::Requests,
            limit: start + allowed / 2,
            is_stage_finished: false,
            late_requests: 0,
            hooks: Hooks::default(),
            sweeper: None,
            callback_stall: Stall::new(),
            report: Contents::default(),
            overran: false,
        }
    }

    /// The report of a subtree. That of a whole graph is published in the graph.
    pub(super) fn into_report(self) -> Report {
        self.report.into()
    }

    /// Requests, hooks and callbacks belong to the graph, and the release of a subtree leaves them alone.
    fn is_shutdown(&self) -> bool {
        self.extent == Extent::Graph
    }

    fn work(&mut self) {
        if self.is_stage_finished {
            return;
        }
        if let Some(host) = self.graph.host() {
            host.poll_if_current();
        }
        self.is_stage_finished = match self.stage {
            Stage::Requests => {
                self.late_requests =
                    if self.is_shutdown() { self.graph.life().requests() } else { 0 };
                self.late_requests == 0
            }
            Stage::Hooks => !self.is_shutdown() || self.hooks.advance(&self.graph, self.limit),
            Stage::Calls => !self.extent.has_live_passes(&self.graph),
            Stage::Drain => self.sweep(Goal::Drained),
            Stage::Release => self.sweep(self.goal),
            Stage::Callbacks | Stage::LastCallbacks => !self.is_shutdown() || self.run_callbacks(),
            Stage::Done => true,
        };
        if !self.is_stage_finished {
            // A job may be waiting for a thread that the system refused.
            self.graph.executor().retry();
        }
    }

    fn sweep(&mut self, goal: Goal) -> bool {
        self.sweeper.as_mut().is_none_or(|sweeper| sweeper.advance(goal, self.limit))
    }

    fn run_callbacks(&mut self) -> bool {
        let counts = self.graph.check_callbacks();
        if counts.unfinished == 0 || self.graph.host().is_some_and(Host::is_gone) {
            return true;
        }
        if self.callback_stall.is_stuck(counts.begun, self.limit) {
            self.graph.executor().exit.let_held_threads_go();
        }
        false
    }

    fn begin_next_stage(&mut self) {
        let start = now();
        self.limit = start + self.deadline.saturating_duration_since(start) / 2;
        self.stage = match self.stage {
            Stage::Requests => Stage::Hooks,
            Stage::Hooks => {
                self.extent.begin_closing(&self.graph);
                Stage::Calls
            }
            Stage::Calls => {
                self.sweeper = Some(Sweeper::new(self.extent.seal(&self.graph), self.deadline));
                Stage::Drain
            }
            Stage::Drain => {
                // While work is running, a callback that waits for it may yet get its result.
                if self.is_shutdown() && self.is_stage_finished {
                    self.graph.cancel_callbacks();
                }
                Stage::Callbacks
            }
            Stage::Callbacks => {
                if let Some(sweeper) = &mut self.sweeper {
                    sweeper.hurry();
                }
                self.limit = self.deadline;
                Stage::Release
            }
            Stage::Release => {
                if let Some(sweeper) = self.sweeper.take() {
                    (self.report, self.overran) = sweeper.report(self.goal);
                }
                if self.is_shutdown() {
                    self.graph.cancel_callbacks();
                }
                self.limit = self.deadline.max(now()) + OVERTIME;
                Stage::LastCallbacks
            }
            Stage::LastCallbacks | Stage::Done => {
                if self.is_shutdown() {
                    self.publish_report();
                }
                Stage::Done
            }
        };
        self.is_stage_finished = false;
        self.callback_stall = Stall::new();
    }

    fn publish_report(&mut self) {
        if let Some(host) = self.graph.host() {
            host.close(self.limit);
        }
        if let count @ 1.. = self.late_requests {
            self.report.add_unfinished(format!("{count} request(s) did not finish in time"));
        }
        if let count @ 1.. = self.graph.check_callbacks().unfinished {
            self.report.add_unfinished(format!("{count} callback(s) did not finish"));
        }
        self.graph.life().end(mem::take(&mut self.report), self.overran);
        self.graph.executor().notify.notify_all();
    }
}
