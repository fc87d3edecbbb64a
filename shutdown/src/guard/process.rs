//! The state that all graphs of a process share.
//!
//! Every global lock is in here. A forked child leaks its parent's and makes its own, so it never
//! meets a lock that a vanished thread holds.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::exec::Executor;
use crate::exec::sync::{Mutex, ThreadId};
use crate::gate::{Gate, Hazards, Tag};
use crate::graph::{Extent, Graph, WeakGraph};
use crate::report::Contents;
use crate::settings::Settings;
use crate::sys;

pub(super) struct Process {
    pid: u32,
    pub(super) executor: Executor,
    pub(super) hazards: Hazards,
    graphs: Mutex<Vec<WeakGraph>>,
    /// The first thread that was seen inside `exit`. It alone may run the exit handlers.
    pub(super) exiting_thread: OnceLock<ThreadId>,
    pub(super) watches: Mutex<Watches>,
}

/// The [`GuardWatch`](crate::GuardWatch)es that are alive, and whether a task serves them.
#[derive(Default)]
pub(super) struct Watches {
    pub(super) count: usize,
    pub(super) is_served: bool,
}

impl Process {
    /// `arm_thread` runs on each thread that enters a gate, or is the library's own.
    pub(super) fn new(arm_thread: fn()) -> Self {
        Self {
            pid: std::process::id(),
            executor: Executor::new(arm_thread),
            hazards: Hazards::new(arm_thread),
            graphs: Mutex::default(),
            exiting_thread: OnceLock::new(),
            watches: Mutex::default(),
        }
    }

    /// Whether this is a copy made by a bare `clone`, which runs no fork handler.
    pub(super) fn is_inherited(&self) -> bool {
        self.pid != std::process::id()
    }

    /// Makes a graph, and puts it under the guard.
    pub(super) fn new_graph(&'static self, settings: Settings) -> Graph {
        // A forked child goes on counting, so that none of its graphs has an inherited one's tag.
        static GRAPHS: AtomicU64 = AtomicU64::new(0);
        let tag = Tag::of_gate(GRAPHS.fetch_add(1, Ordering::Relaxed));
        let graph = Graph::with(Gate::sharing(&self.hazards, tag), &self.executor, settings);
        if !self.register(&graph) {
            Extent::Graph.seal(&graph);
            graph.life().end(Contents::default(), false);
        }
        graph
    }

    /// Returns `false` if exit has begun. The guard sets that before it takes this lock, so either
    /// it finds the graph in the list, or the graph finds that exit has begun.
    fn register(&self, graph: &Graph) -> bool {
        let mut graphs = self.graphs.lock();
        if self.executor.exit.has_begun() || sys::are_other_threads_dead() {
            return false;
        }
        if graphs.len() == graphs.capacity() {
            graphs.retain(WeakGraph::is_alive);
            // The next clean-up is then at least as far off as this one was long.
            let alive = graphs.len();
            graphs.reserve(alive);
        }
        graphs.push(graph.downgrade());
        true
    }

    /// The graphs that are alive, newest first.
    pub(super) fn graphs(&self) -> Vec<Graph> {
        self.graphs.lock().iter().rev().filter_map(WeakGraph::upgrade).collect()
    }
}
