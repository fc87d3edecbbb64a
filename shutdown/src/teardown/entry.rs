//! The ways into a teardown: shutdown, the release of a subtree, and exit.

use std::slice;
use std::time::Duration;

use super::stages::{self, OVERTIME, Teardown};
use super::sweeper::Goal;
use crate::exec::sync::{ThreadId, now};
use crate::exec::{Backoff, Notify};
use crate::gate::Phase;
use crate::graph::{Conclusion, Extent, Graph, Handle};
use crate::report::Report;
use crate::resource::Resource;
use crate::settings::{ExitMode, Overrun};
use crate::sys;

impl Graph {
    /// Lets the requests finish, runs the hooks, closes the gate, waits for the passes, drains every
    /// node, settles the callbacks, and releases every node, children first, even one with a handle.
    ///
    /// # Shutdown
    ///
    /// The caller blocks for the [deadline](crate::Settings::deadline) at most. What is still in
    /// use or at work by then is abandoned with its ancestors, and everything else is released.
    /// Handles that survive get [`Refusal::ShutDown`](crate::Refusal::ShutDown). The one thing that
    /// can keep the caller longer is its own code, when it is a host that [polls](Self::poll).
    ///
    /// A second call waits for the first and returns the same report. A call under a pass on
    /// this graph, or from one of its hooks, callbacks or releases, cannot wait: it starts the
    /// shutdown, and its report is not [complete](Report::is_complete). Nor can one under Windows's
    /// loader lock, as in `DllMain` or a thread-local destructor.
    pub fn shutdown(&self) -> Report {
        if self.gate().is_inherited() {
            return Report::incomplete();
        }
        let can_wait = sys::may_wait() && !Extent::Graph.has_own_marks(self);
        let is_first = self.life().begin(can_wait.then(ThreadId::current));
        let teardown = is_first.then(|| Teardown::new(self, Extent::Graph, Goal::Released));
        match teardown {
            Some(mut teardown) if can_wait => self.run_here(&mut teardown),
            Some(teardown) => self.run_elsewhere(teardown),
            None if can_wait => self.await_conclusion(|| {}),
            None => {}
        }
        self.life().conclusion().map_or_else(Report::incomplete, |conclusion| conclusion.report)
    }

    /// Starts a [shutdown](Self::shutdown) and returns. A thread of the library calls `done` with
    /// the report, and `done` must not block.
    pub fn shutdown_then(&self, done: impl FnOnce(Report) + Send + 'static) {
        if self.gate().is_inherited() {
            return done(Report::incomplete());
        }
        let is_first = self.life().begin(None);
        if is_first {
            self.run_elsewhere(Teardown::new(self, Extent::Graph, Goal::Released));
        }
        let graph = self.clone();
        let backoff = Backoff::default();
        let mut done = Some(done);
        self.executor().repeat(Duration::ZERO, move || {
            let conclusion = graph.life().conclusion();
            let Some(conclusion) = conclusion else { return Some(backoff.pause()) };
            done.take()?(conclusion.report);
            None
        });
    }

    fn run_here(&self, teardown: &mut Teardown) {
        self.executor().notify.wait_until(None, || stages::advance(slice::from_mut(teardown)));
    }

    fn run_elsewhere(&self, mut teardown: Teardown) {
        let backoff = Backoff::default();
        self.executor().repeat(Duration::ZERO, move || {
            let is_done = stages::advance(slice::from_mut(&mut teardown));
            (!is_done).then(|| backoff.pause())
        });
    }

    /// Waits for a shutdown that another thread coordinates.
    fn await_conclusion(&self, mut meanwhile: impl FnMut()) {
        let limit = now() + self.settings().deadline + OVERTIME * 4;
        self.executor().notify.wait_until(Some(limit), || {
            meanwhile();
            if let Some(host) = self.host() {
                host.poll_if_current();
            }
            self.executor().retry();
            self.life().conclusion().is_some()
        });
    }
}

impl<T: Resource> Handle<T> {
    /// Shuts down this node and its descendants, and leaves the rest of the graph running.
    ///
    /// It blocks as [`Graph::shutdown`] does, under the same deadline. Called under a pass on
    /// one of these nodes, it only starts the release, and the report is incomplete. What the
    /// deadline leaves unreleased is tried again at shutdown.
    pub fn release_subtree(&self) -> Report {
        let graph = self.graph();
        let extent = Extent::Subtree(self.id());
        if graph.gate().is_inherited() {
            return Report::incomplete();
        }
        // Once shutdown has closed the gate, these nodes are its to release.
        if graph.gate().phase() != Phase::Open {
            return if extent.is_empty(graph) { Report::empty() } else { Report::incomplete() };
        }
        let mut teardown = Teardown::new(graph, extent, Goal::Released);
        if extent.has_own_marks(graph) || !sys::may_wait() {
            graph.run_elsewhere(teardown);
            return Report::incomplete();
        }
        graph.run_here(&mut teardown);
        teardown.into_report()
    }
}

/// Shuts graphs down in step, as their exit modes say, and calls `meanwhile` while it waits.
///
/// Returns one report for them all, and what each graph that overran its deadline asks for.
pub(crate) fn shut_down_at_exit(
    graphs: &[Graph],
    notify: &Notify,
    mut meanwhile: impl FnMut(),
) -> (Report, Vec<Overrun>) {
    let this_thread = ThreadId::current();
    let overrun = |graph: &Graph, conclusion: &Conclusion| {
        conclusion.overran.then_some(graph.settings().overrun)
    };
    let mut overruns = Vec::new();
    let mut teardowns = Vec::new();
    let mut awaited = Vec::new();
    for graph in graphs {
        let goal = match graph.settings().exit_mode {
            ExitMode::Release => Goal::Released,
            ExitMode::Drain => Goal::Vacant,
            ExitMode::Off => continue,
        };
        let mut life = graph.life();
        if let Some(conclusion) = life.conclusion() {
            // Its caller has had the report, but what it left running is a danger still.
            overruns.extend(overrun(graph, &conclusion));
            continue;
        }
        // This thread's own shutdown will never go on if a hook that it polled called `exit`.
        if life.begin(Some(this_thread)) || life.is_coordinated_by(this_thread) {
            teardowns.push(Teardown::new(graph, Extent::Graph, goal));
        }
        awaited.push(graph);
    }
    notify.wait_until(None, || {
        meanwhile();
        stages::advance(&mut teardowns)
    });

    let mut report = Report::empty();
    for graph in awaited {
        graph.await_conclusion(&mut meanwhile);
        let conclusion = graph.life().conclusion();
        overruns.extend(conclusion.as_ref().and_then(|conclusion| overrun(graph, conclusion)));
        report.merge(conclusion.map_or_else(Report::incomplete, |conclusion| conclusion.report));
    }
    (report, overruns)
}
