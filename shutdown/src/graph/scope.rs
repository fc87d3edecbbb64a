//! What a teardown may do to a graph: close some of its nodes, seal them, and then survey, drain
//! and release those that it sealed.

use std::collections::HashSet;
use std::mem;

use super::claim::{Claim, Outcome, Proof};
use super::id::NodeId;
use super::shared::{Graph, Nodes};
use super::spec::Class;
use super::state::{Drained, State};
use super::table::{Entry, Table};
use crate::exec::sync::Mutex;
use crate::gate::{Scan, Sealed, Tag, Users, Vacant};
use crate::report::{Contents, Incident};
use crate::resource::Drain;

/// Which nodes a teardown is for. Until they are sealed, more may join them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    Graph,
    Subtree(NodeId),
}

impl Extent {
    /// Turns away the threads that hold no pass yet. A node that joins later inherits that.
    pub(crate) fn begin_closing(self, graph: &Graph) {
        let Self::Subtree(top) = self else { return graph.gate().begin_closing() };
        let table = &graph.lock().table;
        for index in table.subtree(top) {
            table[index].latch().begin_closing();
        }
    }

    /// Whether a pass that may yet be returned is held here.
    pub(crate) fn has_live_passes(self, graph: &Graph) -> bool {
        self.contains_any(graph, graph.gate().live_passes().map(|pass| pass.tag).collect())
    }

    /// Whether the current thread has a pass or is at work here, and so would wait for itself.
    pub(crate) fn has_own_marks(self, graph: &Graph) -> bool {
        self.contains_any(graph, graph.gate().own_marks().map(|(tag, _)| tag).collect())
    }

    pub(crate) fn is_empty(self, graph: &Graph) -> bool {
        let table = &graph.lock().table;
        match self {
            Self::Graph => table.is_empty(),
            Self::Subtree(top) => table.get(top).is_none(),
        }
    }

    fn contains_any(self, graph: &Graph, tags: HashSet<Tag>) -> bool {
        match self {
            Self::Subtree(top) if !tags.is_empty() => {
                let table = &graph.lock().table;
                table.subtree(top).into_iter().any(|index| tags.contains(&table.id(index).tag))
            }
            _ => !tags.is_empty(),
        }
    }

    /// Turns everybody away, which fixes the set of nodes.
    pub(crate) fn seal(self, graph: &Graph) -> Scope {
        let Nodes { table, most_failed, .. } = &mut *graph.lock();
        let (indices, sealed) = match self {
            Self::Graph => {
                // From here on the nodes that are left bound the list.
                *most_failed = usize::MAX;
                (table.all(), Sealed::gate(graph.gate()))
            }
            Self::Subtree(top) => {
                let indices = table.subtree(top);
                let latches = indices.iter().map(|&index| table[index].latch());
                let sealed = Sealed::latches(graph.gate(), latches);
                (indices, sealed)
            }
        };
        let progress = Progress {
            ids: indices.iter().map(|&index| table.id(index)).collect(),
            edges: edges_among(table, &indices),
            report: Some(Contents::default()),
        };
        Scope { graph: graph.clone(), sealed, progress: Mutex::new(progress) }
    }
}

/// An edge between two members of a survey, by their positions in it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge {
    pub(crate) child: usize,
    pub(crate) parent: usize,
}

fn edges_among(table: &Table, indices: &[u32]) -> Vec<Edge> {
    let serials: Vec<u64> = indices.iter().map(|&index| table[index].serial).collect();
    let mut edges = Vec::new();
    for (child, &index) in indices.iter().enumerate() {
        let parents = table[index].parents();
        let found = parents.filter_map(|parent| serials.binary_search(&table[parent].serial).ok());
        edges.extend(found.map(|parent| Edge { child, parent }));
    }
    edges
}

/// What a survey found of one node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    pub(crate) state: State,
    pub(crate) users: Users,
    /// Its drain and release wait for the host's polls.
    pub(crate) is_on_host: bool,
    /// The latest drain that returned found work that had not ended.
    pub(crate) is_at_work: bool,
}

/// The unreleased nodes of a scope at one moment.
pub(crate) struct Survey {
    /// Oldest first, and so parents before children.
    pub(crate) ids: Vec<NodeId>,
    /// One for each id.
    pub(crate) members: Vec<Member>,
    /// In the order of their children.
    pub(crate) edges: Vec<Edge>,
}

/// What the report says of a node that is left.
pub(crate) enum Fate {
    /// It was drained, and left on purpose.
    Kept,
    Abandoned(&'static str),
}

/// A fixed set of sealed nodes, with all their descendants among them.
pub(crate) struct Scope {
    graph: Graph,
    sealed: Sealed,
    /// Locked only under the graph's lock, so that it always agrees with the table.
    progress: Mutex<Progress>,
}

struct Progress {
    /// The nodes that were unreleased at the last survey, and the edges among them.
    ids: Vec<NodeId>,
    edges: Vec<Edge>,
    /// What was released so far. It is `None` once it was handed out.
    report: Option<Contents>,
}

impl Progress {
    fn forget_released(&mut self, table: &Table) {
        let mut kept = 0;
        let mut positions = Vec::with_capacity(self.ids.len());
        self.ids.retain(|&id| {
            let is_there = table.get(id).is_some();
            positions.push(is_there.then_some(kept));
            kept += usize::from(is_there);
            is_there
        });
        self.edges.retain_mut(|edge| {
            let moved = positions[edge.child].zip(positions[edge.parent]);
            moved.map(|(child, parent)| *edge = Edge { child, parent }).is_some()
        });
    }
}

impl Scope {
    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    pub(crate) fn scan(&self) -> Scan {
        self.sealed.scan()
    }

    /// Whether nothing more may be claimed here: this scope or the whole graph has its report.
    pub(crate) fn is_reported(&self) -> bool {
        self.is_reported_in(&self.graph.lock())
    }

    fn is_reported_in(&self, nodes: &Nodes) -> bool {
        nodes.is_reported || self.progress.lock().report.is_none()
    }

    pub(crate) fn survey(&self, scan: &Scan) -> Survey {
        self.survey_in(&self.graph.lock().table, scan)
    }

    fn survey_in(&self, table: &Table, scan: &Scan) -> Survey {
        let mut progress = self.progress.lock();
        progress.forget_released(table);
        let member = |id: &NodeId| Member {
            state: table[id.index].state(),
            users: scan.users(id.tag),
            is_on_host: self.graph.host_of(table[id.index].class).is_some(),
            is_at_work: table[id.index].is_at_work,
        };
        Survey {
            ids: progress.ids.clone(),
            members: progress.ids.iter().map(member).collect(),
            edges: progress.edges.clone(),
        }
    }

    /// Drains a node that needs it. The answer `is_final` if no pass could add work any more.
    pub(crate) fn drain(&self, id: NodeId, is_final: bool) {
        let Some(claim) = self.claim(id, |entry| entry.state().drained() != Drained::Yes) else {
            return;
        };
        let answer = claim.drain();
        let is_at_work = matches!(answer, Ok(Drain::Pending));
        let ending = match answer {
            Ok(answer) => {
                let drained = claim.drained().after(answer, is_final);
                claim.keep(State::Draining(drained))
            }
            Err(failure) => claim.abandon(failure),
        };
        let mut nodes = self.graph.lock();
        nodes.table[id.index].is_at_work = is_at_work;
        self.graph.conclude(nodes, ending);
    }

    /// Releases a node if it is drained and has no children.
    pub(crate) fn release(&self, id: NodeId, vacant: Vacant) {
        let is_due =
            |entry: &Entry| entry.state().drained() == Drained::Yes && !entry.has_children();
        let Some(claim) = self.claim(id, is_due) else { return };
        let ending = claim.release(Proof::Sealed(vacant));
        let nodes = self.graph.lock();
        if let Some(report) = &mut self.progress.lock().report {
            let node = || nodes.table.describe(id.index);
            match ending.outcome() {
                Outcome::Released if nodes.table[id.index].class != Class::Watcher => {
                    report.released.push(node());
                }
                Outcome::Failed(reason) => {
                    report.failed.push(Incident { node: node(), reason: reason.clone().into() });
                }
                _ => {}
            }
        }
        self.graph.conclude(nodes, ending);
    }

    fn claim(&self, id: NodeId, is_due: impl FnOnce(&Entry) -> bool) -> Option<Claim<'_>> {
        let record = self.graph.gate().record();
        let mut nodes = self.graph.lock();
        if self.is_reported_in(&nodes) {
            return None;
        }
        Claim::of_sealed(&self.graph, record, &mut nodes, id, is_due)
    }

    /// Draws up the report, after which nothing more is claimed. `judge` gives one fate for each
    /// member, and runs under the graph's lock.
    pub(crate) fn report(&self, scan: &Scan, judge: impl FnOnce(&Survey) -> Vec<Fate>) -> Contents {
        let mut nodes = self.graph.lock();
        let survey = self.survey_in(&nodes.table, scan);
        let mut report = self.progress.lock().report.take().unwrap_or_default();
        for (id, fate) in survey.ids.iter().zip(judge(&survey)).rev() {
            let node = nodes.table.describe(id.index);
            let extra = nodes.table[id.index].extra.as_ref();
            match (extra.and_then(|extra| extra.why_abandoned.clone()), fate) {
                (Some(reason), _) => {
                    report.abandoned.push(Incident { node, reason: reason.into() })
                }
                (None, Fate::Abandoned(reason)) => {
                    report.abandoned.push(Incident { node, reason: reason.into() });
                }
                (None, Fate::Kept) => report.kept.push(node),
            }
        }
        if self.sealed.is_whole_gate() {
            nodes.is_reported = true;
            // The graph's own list has this scope's failures, and all earlier ones.
            report.failed = mem::take(&mut nodes.failed);
            if let more @ 1.. = nodes.unlisted_failures {
                report.notes.push(format!("{more} more release(s) failed before shutdown"));
            }
            nodes.table.shrink();
        }
        report
    }
}
