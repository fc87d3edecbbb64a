//! Running a graph's hooks: in one job, so that no two overlap.

use std::sync::Arc;
use std::time::Instant;

use super::progress::Progress;
use crate::exec::sync::now;
use crate::exec::{Host, catch};
use crate::gate::Activity;
use crate::graph::Graph;

#[derive(Default)]
pub(super) struct Hooks {
    job: Option<Arc<Progress>>,
}

impl Hooks {
    /// Keeps the hooks going, and returns whether none is left to wait for. None begins after
    /// `limit`. If one calls `exit`, the rest get a job of their own.
    pub(super) fn advance(&mut self, graph: &Graph, limit: Instant) -> bool {
        if graph.host().is_some_and(Host::is_gone) {
            return true;
        }
        if self.job.as_ref().is_some_and(|job| !job.is_over()) {
            return false;
        }
        if !graph.life().has_hooks() {
            return true;
        }
        let progress = self.job.insert(Arc::default()).clone();
        let runner = graph.clone();
        graph.dispatch(Box::new(move || run(&runner, &progress, limit)));
        false
    }
}

fn run(graph: &Graph, progress: &Progress, limit: Instant) {
    let record = graph.gate().record();
    let mark = record.mark(graph.gate().tag(), Activity::Work);
    progress.set_runner(Some(record));
    while now() < limit {
        let Some(hook) = graph.life().begin_hook(record) else { break };
        let outcome = catch(format_args!("the hook from {}", hook.caller), hook.run);
        graph.life().end_hook();
        if let Err(panic) = outcome {
            graph.note(&panic);
        }
    }
    drop(mark);
    progress.finish();
    graph.executor().notify.notify_all();
}
