//! The claim: the one way to a node's drain and release, for drops and teardowns alike.
//!
//! A thread takes a [`Claim`] under the graph's lock, and runs user code without the lock. That
//! gives an [`Ending`], which it records under the lock again. A claim or an ending that is lost
//! leaves its node `Claimed` for good, which leaks it and no more.

use std::ptr::NonNull;

use super::id::NodeId;
use super::node::AnyNode;
use super::shared::{Graph, Nodes};
use super::state::{Claimant, Drained, State};
use super::table::Entry;
use crate::exec::catch;
use crate::gate::{Activity, Mark, Phase, Record, Vacant};
use crate::report::Incident;
use crate::resource::{Drain, Failure};

/// Why no pass on a node exists, or ever will.
pub(super) enum Proof {
    /// It was an orphan when it was claimed.
    Orphan,
    Sealed(Vacant),
}

/// The sole right to run a node's drain and release.
pub(super) struct Claim<'a> {
    graph: &'a Graph,
    id: NodeId,
    /// The table owns the node, and only this claim's ending can remove it from there.
    node: NonNull<dyn AnyNode>,
    before: State,
    was_childless: bool,
    mark: Mark,
}

impl<'a> Claim<'a> {
    /// Claims an orphan, unless a teardown has taken it over. `record` is the current thread's.
    #[inline]
    pub(super) fn of_orphan(
        graph: &'a Graph,
        record: &'static Record,
        nodes: &mut Nodes,
        id: NodeId,
    ) -> Option<Self> {
        let entry = nodes.table.get_mut(id).filter(|entry| graph.is_served(entry))?;
        Some(Self::new(graph, record, entry, id, Claimant::Drop))
    }

    /// Claims a sealed node for a teardown, if it is to be had and `is_due` accepts it.
    pub(super) fn of_sealed(
        graph: &'a Graph,
        record: &'static Record,
        nodes: &mut Nodes,
        id: NodeId,
        is_due: impl FnOnce(&Entry) -> bool,
    ) -> Option<Self> {
        let entry = nodes.table.get_mut(id)?;
        debug_assert_eq!(graph.gate().phase_of(entry.latch()), Phase::Sealed);
        let claimant = Claimant::Teardown;
        let is_free = entry.state().may_become(State::Claimed(claimant)) && !graph.is_served(entry);
        (is_free && is_due(entry)).then(|| Self::new(graph, record, entry, id, claimant))
    }

    #[inline]
    fn new(
        graph: &'a Graph,
        record: &'static Record,
        entry: &mut Entry,
        id: NodeId,
        claimant: Claimant,
    ) -> Self {
        let before = entry.state();
        entry.set_state(State::Claimed(claimant));
        Self {
            graph,
            id,
            node: NonNull::from(&*entry.node),
            before,
            was_childless: !entry.has_children(),
            mark: record.mark(id.tag, Activity::Work),
        }
    }

    #[inline]
    fn node(&self) -> &dyn AnyNode {
        // SAFETY: the graph is borrowed, and its table keeps a claimed node.
        unsafe { self.node.as_ref() }
    }

    pub(super) fn drained(&self) -> Drained {
        self.before.drained()
    }

    pub(super) fn drain(&self) -> Result<Drain, Failure> {
        // SAFETY: a release consumes the claim, and none is given for a node that was released.
        let answer = catch("its drain", || unsafe { self.node().drain() });
        answer.unwrap_or_else(|panic| Err(Failure::new(panic)))
    }

    pub(super) fn release(self, proof: Proof) -> Ending {
        self.check(proof);
        // SAFETY: the claim keeps out other claims, and the proof keeps out passes. Each outcome
        // below removes or abandons the node, so it is never claimed again.
        let released = catch("its release", || unsafe { self.node().release() });
        self.end(match released {
            Ok(Ok(())) => Outcome::Released,
            Ok(Err(failure)) if failure.abandons => Outcome::Abandoned(failure.reason),
            Ok(Err(failure)) => Outcome::Failed(failure.reason),
            Err(panic) => Outcome::Failed(panic),
        })
    }

    /// Offers an orphan the release that does not block.
    #[inline]
    pub(super) fn release_in_place(self) -> Ending {
        self.check(Proof::Orphan);
        // SAFETY: as in `release`. The node is claimed again only if it declined.
        let released = catch("its release", || unsafe { self.node().release_in_place() });
        self.end(match released {
            Ok(true) => Outcome::Released,
            Ok(false) => Outcome::Kept(State::Orphan),
            Err(panic) => Outcome::Failed(panic),
        })
    }

    /// Memory safety rests on this, so it is checked in every build.
    #[inline]
    fn check(&self, proof: Proof) {
        let holds = match proof {
            Proof::Orphan => self.before == State::Orphan,
            Proof::Sealed(vacant) => {
                let phase = self.graph.gate().phase_of(&self.node().header().latch);
                vacant.tag() == self.id.tag && phase == Phase::Sealed
            }
        };
        assert!(holds && self.was_childless, "a release needs its proof, and no child");
    }

    /// Gives the claim up, and leaves the node in `state`.
    pub(super) fn keep(self, state: State) -> Ending {
        assert!(state != State::Orphan || self.before == State::Orphan, "it may have a handle");
        self.end(Outcome::Kept(state))
    }

    pub(super) fn abandon(self, failure: Failure) -> Ending {
        self.end(Outcome::Abandoned(failure.reason))
    }

    #[inline]
    fn end(self, outcome: Outcome) -> Ending {
        Ending { index: self.id.index, outcome, _mark: self.mark }
    }
}

pub(super) enum Outcome {
    Kept(State),
    Released,
    /// The release was tried. The resource is gone, and its parents may follow.
    Failed(String),
    Abandoned(String),
}

/// What became of a claimed node.
#[must_use = "the node stays claimed until this is recorded"]
pub(super) struct Ending {
    index: u32,
    outcome: Outcome,
    _mark: Mark,
}

impl Ending {
    #[inline]
    pub(super) fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// Ends the claim, and adds the parents that this makes orphans to `orphans`. Returns a
    /// warning, which the caller logs once it has let go of the lock.
    #[inline]
    #[must_use]
    pub(super) fn record(self, nodes: &mut Nodes, orphans: &mut Vec<NodeId>) -> Option<String> {
        let warning = match self.outcome {
            Outcome::Kept(state) => {
                nodes.table[self.index].set_state(state);
                return None;
            }
            Outcome::Abandoned(reason) => return Some(record_abandoned(nodes, self.index, reason)),
            Outcome::Failed(reason) => Some(record_failed(nodes, self.index, reason)),
            Outcome::Released => None,
        };
        nodes.table.remove(self.index, orphans);
        if nodes.table.is_empty() {
            // The caller has the graph too, so this drops nothing under the lock.
            nodes.keep_alive = None;
        }
        warning
    }
}

#[cold]
fn record_abandoned(nodes: &mut Nodes, index: u32, reason: String) -> String {
    let warning = format!("abandoned {}: {reason}", nodes.table.describe(index));
    let entry = &mut nodes.table[index];
    entry.set_state(State::Abandoned);
    entry.extra.get_or_insert_default().why_abandoned = Some(reason);
    warning
}

#[cold]
fn record_failed(nodes: &mut Nodes, index: u32, reason: String) -> String {
    let incident = Incident { node: nodes.table.describe(index), reason: reason.into() };
    let warning = format!("could not release {incident}");
    if nodes.failed.len() < nodes.most_failed {
        nodes.failed.push(incident);
    } else {
        nodes.unlisted_failures += 1;
    }
    warning
}
