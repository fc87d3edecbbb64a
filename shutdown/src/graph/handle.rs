//! Inserting a node, and the handles that keep it alive.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::id::NodeId;
use super::node::Node;
use super::pressure;
use super::shared::Graph;
use super::spec::NodeSpec;
use super::state::State;
use super::table::Table;
use crate::exec::sync::atomic::Ordering;
use crate::gate::{Latch, Pass, Phase, Refusal};
use crate::resource::Resource;

/// A resource that a graph did not take, handed back with the reason.
#[non_exhaustive]
pub struct Refused<T> {
    /// Why it was refused.
    pub refusal: Refusal,
    /// The resource, which is the caller's to release or to leak.
    pub resource: T,
}

impl Graph {
    /// Adds a node that holds `resource`.
    ///
    /// To make a resource and insert it with no gap for shutdown to fall into, hold a pass
    /// on the graph or on a parent across both steps.
    ///
    /// If dropped nodes are piling up, this waits until some of them are released. It does not wait
    /// for work that they are draining, nor for long if their releases are stuck.
    ///
    /// # Errors
    ///
    /// The graph was shut down or inherited by `fork`, or a parent is released or foreign.
    #[inline]
    pub fn insert<T: Resource>(
        &self,
        spec: NodeSpec,
        resource: T,
    ) -> Result<Handle<T>, Refused<T>> {
        let gate = self.gate();
        if gate.is_inherited() {
            return Err(Refused { refusal: Refusal::INHERITED, resource });
        }
        let is_foreign = |parent: &NodeId| parent.tag.root() != gate.tag();
        if spec.first_parent.iter().any(is_foreign) || spec.more_parents().iter().any(is_foreign) {
            return Err(Refused { refusal: Refusal::Foreign, resource });
        }

        // Latches are sealed only under this lock, so no node slips in behind a teardown.
        let mut nodes = self.lock();
        let phase = phase_of_parents(&nodes.table, &spec);
        if !gate.admits(phase.max(gate.phase())) {
            drop(nodes);
            return Err(Refused { refusal: self.refusal(), resource });
        }
        let class = spec.class;
        let debt = match self.host_of(class) {
            None => nodes.backlogs[class as usize].pressure.charge(pressure::weight(spec.bytes)),
            Some(_) => None,
        };
        let node = Arc::new(Node::new(Latch::new(nodes.table.next_tag(), phase), resource));
        let index = nodes.table.insert(spec, node.clone());
        nodes.keep_alive.get_or_insert_with(|| self.clone());
        let is_first = nodes.table.inserted() == 1;
        drop(nodes);

        if is_first {
            self.executor().start();
        }
        if let Some(mut debt) = debt {
            self.pay(|| self.lock().backlogs[class as usize].pressure.settle(&mut debt));
        }
        Ok(Handle { node, graph: self.clone(), index })
    }

    /// Makes a handle for a node that a handle or a child keeps alive.
    ///
    /// # Errors
    ///
    /// As for [`Handle::enter`], and [`Refusal::Foreign`] if the node holds another type.
    pub fn find<T: Resource>(&self, id: NodeId) -> Result<Handle<T>, Refusal> {
        if self.gate().is_inherited() {
            return Err(Refusal::INHERITED);
        }
        let mut nodes = self.lock();
        let entry = nodes.table.get_mut(id);
        let Some(entry) = entry.filter(|it| matches!(it.state(), State::Owned | State::Unowned))
        else {
            drop(nodes);
            return Err(self.refusal());
        };
        let node: Arc<dyn Any + Send + Sync> = entry.node.clone();
        let node = node.downcast::<Node<T>>().map_err(|_| Refusal::Foreign)?;
        node.header.handles.fetch_add(1, Ordering::Relaxed);
        if entry.state() == State::Unowned {
            entry.set_state(State::Owned);
        }
        Ok(Handle { node, graph: self.clone(), index: id.index })
    }
}

/// The strictest phase among the parents. One that can take no more children counts as sealed.
#[inline]
fn phase_of_parents(table: &Table, spec: &NodeSpec) -> Phase {
    let phase = |&parent: &NodeId| match table.get(parent) {
        Some(entry) if matches!(entry.state(), State::Owned | State::Unowned) => {
            entry.latch().phase()
        }
        _ => Phase::Sealed,
    };
    let first = spec.first_parent.as_ref().map_or(Phase::Open, phase);
    spec.more_parents().iter().map(phase).fold(first, Phase::max)
}

/// Keeps a node alive until shutdown. Clones share the node.
///
/// When its last handle and its last child are gone, a node is drained and released without
/// blocking the thread that dropped them. Dropping a handle never panics, and does nothing
/// after shutdown or in a forked child.
pub struct Handle<T: Resource> {
    node: Arc<Node<T>>,
    graph: Graph,
    index: u32,
}

impl<T: Resource> Handle<T> {
    /// Takes a pass on the node.
    ///
    /// A thread that holds a pass on this graph is let in even once shutdown has begun, until
    /// shutdown stops waiting for it.
    ///
    /// # Errors
    ///
    /// The node was shut down or released, or this process is a forked child. While another
    /// thread is exiting the process, the error comes only after a grace period of a second.
    #[inline(always)]
    pub fn enter(&self) -> Result<Pass<'_, T>, Refusal> {
        let Some(mark) = self.graph.gate().enter_latch(&self.node.header.latch) else {
            return Err(self.graph.refusal());
        };
        // SAFETY: the pass borrows this handle, so the node is no orphan. The latch let the mark
        // in, so no scan finds the node vacant while the mark lasts. A release needs one of these.
        Ok(self.node.resource.with(|resource| unsafe { Pass::new(&**resource, mark) }))
    }

    /// The node's id, for naming it as a parent.
    #[inline]
    pub fn id(&self) -> NodeId {
        NodeId { tag: self.node.header.latch.tag(), index: self.index }
    }

    /// The graph that the node belongs to.
    #[inline]
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The label that reports show, unless the node has none or is released.
    pub fn label(&self) -> Option<String> {
        if self.graph.gate().is_inherited() {
            return None;
        }
        let nodes = self.graph.lock();
        nodes.table.get(self.id())?.extra.as_ref()?.text.label.as_deref().map(str::to_owned)
    }

    /// Sets the label that reports show. It does nothing once the node is released.
    pub fn set_label(&self, label: &str) {
        if self.graph.gate().is_inherited() {
            return;
        }
        if let Some(entry) = self.graph.lock().table.get_mut(self.id()) {
            entry.extra.get_or_insert_default().text.label = Some(label.into());
        }
    }
}

impl<T: Resource> Clone for Handle<T> {
    fn clone(&self) -> Self {
        // The `Arc` counts every handle too, and aborts before either count can overflow.
        let node = self.node.clone();
        node.header.handles.fetch_add(1, Ordering::Relaxed);
        Self { node, graph: self.graph.clone(), index: self.index }
    }
}

impl<T: Resource> Drop for Handle<T> {
    #[inline]
    fn drop(&mut self) {
        // AcqRel: what was done through every other handle comes before the release.
        let is_last = self.node.header.handles.fetch_sub(1, Ordering::AcqRel) == 1;
        if is_last && !self.graph.gate().is_inherited() {
            self.graph.disown(self.id());
        }
    }
}

impl<T: Resource> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handle(#{})", self.id().number())
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused").field("refusal", &self.refusal).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.refusal.fmt(f)
    }
}

impl<T> std::error::Error for Refused<T> {}
