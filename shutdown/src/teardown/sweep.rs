//! One walk over a plan, newest node first.
//!
//! That order is topological, so a single sweep releases all that can be released. A sweep never
//! waits for the host: it moves itself there for the host's nodes, and back for the others.

use std::sync::Arc;
use std::time::Instant;

use super::plan::Answer;
use super::progress::Progress;
use crate::exec::sync::now;
use crate::gate::Vacant;
use crate::graph::{NodeId, Scope};

/// What a sweep does with one node.
pub(super) struct Step {
    pub(super) id: NodeId,
    pub(super) is_on_host: bool,
    pub(super) drain: Option<Answer>,
    pub(super) release: Option<Vacant>,
}

pub(super) struct Sweep {
    scope: Arc<Scope>,
    /// Oldest first, and taken from the end.
    steps: Vec<Step>,
    deadline: Instant,
    progress: Arc<Progress>,
}

impl Sweep {
    pub(super) fn start(scope: &Arc<Scope>, steps: Vec<Step>, deadline: Instant) -> Arc<Progress> {
        let progress = Arc::<Progress>::default();
        Self { scope: scope.clone(), steps, deadline, progress: progress.clone() }.move_on(false);
        progress
    }

    fn move_on(self, to_host: bool) {
        self.progress.set_runner(None);
        let graph = self.scope.graph().clone();
        let job = move || self.run(to_host);
        if to_host { graph.dispatch(Box::new(job)) } else { graph.executor().run(job) }
    }

    fn run(mut self, is_on_host: bool) {
        self.progress.set_runner(Some(self.scope.graph().gate().record()));
        // The coordinator cannot cancel a sweep that runs on its own thread, in its poll.
        while !self.progress.is_cancelled() && now() < self.deadline {
            let Some(step) = self.steps.pop() else { break };
            if step.is_on_host != is_on_host {
                self.steps.push(step);
                return self.move_on(!is_on_host);
            }
            if let Some(answer) = step.drain {
                self.scope.drain(step.id, answer == Answer::Final);
            }
            if let Some(vacant) = step.release {
                self.scope.release(step.id, vacant);
            }
            self.progress.step();
        }
        self.progress.finish();
        self.scope.graph().executor().notify.notify_all();
    }
}
