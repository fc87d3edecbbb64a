//! The graph itself: what its clones share, and the methods that need no other part.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Weak};

use super::backlog::Backlog;
use super::callback_queue::CallbackQueue;
use super::life::{Hook, Life};
use super::spec::Class;
use super::state::State;
use super::table::{Entry, Table};
use crate::exec::sync::{Mutex, MutexGuard};
use crate::exec::{Executor, Host, Job, catch};
use crate::gate::{Activity, Gate, Pass, Phase, Record, Refusal};
use crate::report::{Incident, Snapshot};
use crate::settings::Settings;

/// A program whose releases keep failing must not fill its memory with the reasons.
const MOST_FAILED_BEFORE_SHUTDOWN: usize = 1000;

/// A set of nodes that shut down together. Clones share the graph.
///
/// Graphs are independent: one's shutdown leaves the others alone. Dropping a `Graph` forces
/// nothing, and the exit guard still covers its nodes and hooks.
#[derive(Clone)]
pub struct Graph(Arc<Shared>);

struct Shared {
    gate: Gate,
    executor: &'static Executor,
    settings: Settings,
    host: Option<Host>,
    nodes: Mutex<Nodes>,
    life: Mutex<Life>,
    callbacks: [Mutex<CallbackQueue>; 2],
}

/// All that is under the graph's lock.
pub(super) struct Nodes {
    pub(super) table: Table,
    pub(super) backlogs: [Backlog; Class::ALL.len()],
    pub(super) failed: Vec<Incident>,
    pub(super) most_failed: usize,
    /// The failed releases that `failed` had no room for.
    pub(super) unlisted_failures: u64,
    /// The graph, while its table has a node, so that the exit guard finds it.
    pub(super) keep_alive: Option<Graph>,
    /// Shutdown has drawn up its report, and nothing may be claimed behind its back.
    pub(super) is_reported: bool,
}

impl Graph {
    pub(crate) fn with(gate: Gate, executor: &'static Executor, mut settings: Settings) -> Self {
        let nodes = Nodes {
            table: Table::new(gate.tag()),
            backlogs: Default::default(),
            failed: Vec::new(),
            most_failed: MOST_FAILED_BEFORE_SHUTDOWN,
            unlisted_failures: 0,
            keep_alive: None,
            is_reported: false,
        };
        Self(Arc::new(Shared {
            gate,
            executor,
            host: settings.wake.take().map(|wake| Host::new(executor, wake)),
            settings,
            nodes: Mutex::new(nodes),
            life: Mutex::default(),
            callbacks: Default::default(),
        }))
    }

    /// Takes a pass on the whole graph: shutdown releases nothing while it is held.
    ///
    /// # Errors
    ///
    /// As for [`Handle::enter`](crate::Handle::enter).
    #[inline]
    pub fn enter(&self) -> Result<Pass<'_>, Refusal> {
        self.gate().enter().map_err(|_| self.refusal())
    }

    /// Adds a hook that runs first at shutdown, while the nodes can still be used.
    ///
    /// Hooks run one at a time, newest first, on a thread of the library or in
    /// [`poll`](Self::poll). Together they get half the deadline.
    ///
    /// # Errors
    ///
    /// Shutdown has begun, or this process is a forked child. The hook is dropped.
    #[track_caller]
    pub fn on_shutdown(&self, hook: impl FnOnce() + Send + 'static) -> Result<(), Refusal> {
        if self.gate().is_inherited() {
            return Err(Refusal::INHERITED);
        }
        // A graph with hooks stays alive, so that the exit guard finds it.
        let keep_alive = self.clone();
        let run = Box::new(move || {
            hook();
            drop(keep_alive);
        });
        let added = self.life().add_hook(Hook { caller: Location::caller(), run });
        if added.is_err() {
            self.wait_out_exit();
            return Err(Refusal::ShutDown);
        }
        self.executor().start();
        Ok(())
    }

    /// Runs the callbacks, hooks and releases that wait for the host, and says if there were any.
    ///
    /// It does nothing unless the graph has a [wake-up](Settings::wake).
    pub fn poll(&self) -> bool {
        !self.gate().is_inherited() && self.host().is_some_and(Host::poll)
    }

    /// The nodes that are unreleased now. It is empty in a forked child.
    pub fn snapshot(&self) -> Snapshot {
        if self.gate().is_inherited() {
            return Snapshot { nodes: Vec::new() };
        }
        let table = &self.lock().table;
        let listed = table.all().into_iter().filter(|&index| table[index].class != Class::Watcher);
        Snapshot { nodes: listed.map(|index| table.describe(index)).collect() }
    }

    /// How many nodes were ever inserted, released ones among them. It is 0 in a forked child.
    pub fn inserted(&self) -> u64 {
        if self.gate().is_inherited() { 0 } else { self.lock().table.inserted() }
    }

    #[inline]
    pub(crate) fn gate(&self) -> &Gate {
        &self.0.gate
    }

    #[inline]
    pub(crate) fn executor(&self) -> &'static Executor {
        self.0.executor
    }

    /// The settings that it was made with, but for the wake-up.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    #[inline]
    pub(crate) fn host(&self) -> Option<&Host> {
        self.0.host.as_ref()
    }

    /// The host, if nodes of this class wait for its polls.
    #[inline]
    pub(super) fn host_of(&self, class: Class) -> Option<&Host> {
        self.host().filter(|_| class == Class::Host)
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, Nodes> {
        self.0.nodes.lock_with_backoff()
    }

    pub(crate) fn life(&self) -> MutexGuard<'_, Life> {
        self.0.life.lock()
    }

    pub(super) fn callback_queues(&self) -> &[Mutex<CallbackQueue>; 2] {
        &self.0.callbacks
    }

    pub(crate) fn downgrade(&self) -> WeakGraph {
        WeakGraph(Arc::downgrade(&self.0))
    }

    /// Whether a node is an orphan that no teardown has taken over. A teardown never gives one back.
    #[inline]
    pub(super) fn is_served(&self, entry: &Entry) -> bool {
        entry.state() == State::Orphan
            && match entry.class {
                Class::Watcher => self.gate().phase() != Phase::Sealed,
                _ => self.gate().phase_of(entry.latch()) == Phase::Open,
            }
    }

    /// Runs user code where this graph's user wants it: in `poll`, or on a thread of the library.
    pub(crate) fn dispatch(&self, job: Job) {
        match self.host() {
            Some(host) => host.post(job),
            None => self.executor().run(job),
        }
    }

    /// Waits for a queue to get shorter, unless this thread may be the one that serves it.
    #[cold]
    pub(super) fn pay(&self, mut is_settled: impl FnMut() -> bool) {
        if self.gate().own_marks().all(|(_, activity)| activity == Activity::Pass) {
            let is_over = || self.gate().phase() != Phase::Open || is_settled();
            self.executor().notify.wait_until(None, is_over);
        }
    }

    /// Says why the gate refused. During exit this is where other threads wait.
    #[cold]
    pub(super) fn refusal(&self) -> Refusal {
        if self.gate().is_inherited() {
            return Refusal::INHERITED;
        }
        if self.gate().phase() == Phase::Open {
            return Refusal::Released;
        }
        self.wait_out_exit();
        Refusal::ShutDown
    }

    /// The exiting thread never waits, nor does one that the guard is waiting for.
    fn wait_out_exit(&self) {
        let is_needed = |record: &Record| record.is_exiting() || record.has_marks();
        let exit = &self.executor().exit;
        if exit.has_begun() && !self.gate().existing_record().is_some_and(is_needed) {
            exit.hold_refused_thread();
        }
    }

    /// Logs a mishap that belongs to no node, and keeps it for the report.
    pub(crate) fn note(&self, note: &str) {
        self.life().add_note(note);
        self.warn(note);
    }

    /// A logger is user code, so it may panic, and the exiting thread calls none.
    #[cold]
    pub(super) fn warn(&self, message: &str) {
        if !self.gate().existing_record().is_some_and(Record::is_exiting) {
            let _ = catch("the logger", || log::warn!(target: "lastcall", "{message}"));
        }
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Graph {}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({})", self.gate().tag().gate())
    }
}

/// A graph that this does not keep alive.
pub(crate) struct WeakGraph(Weak<Shared>);

impl WeakGraph {
    pub(crate) fn upgrade(&self) -> Option<Graph> {
        self.0.upgrade().map(Graph)
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}
