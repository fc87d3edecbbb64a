//! A graph's nodes and edges. Inserting or removing a node takes constant time.
//!
//! A parent is older than its children, so the order of insertion is topological, and no walk
//! needs recursion. The children of a first parent form a linked list through their entries.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};
use std::panic::Location;
use std::sync::Arc;
use std::{iter, mem};

use super::id::NodeId;
use super::node::AnyNode;
use super::spec::{Class, Extra, NodeSpec};
use super::state::State;
use crate::exec::sync::atomic::Ordering;
use crate::gate::{Latch, Tag};
use crate::report::NodeInfo;

/// The index of no entry.
const NONE: u32 = u32::MAX;

fn link(index: u32) -> Option<u32> {
    (index != NONE).then_some(index)
}

pub(super) struct Entry {
    pub(super) node: Arc<dyn AnyNode>,
    /// How many nodes were inserted before it. Unlike the number in a tag, it never wraps.
    pub(super) serial: u64,
    kind: &'static str,
    caller: &'static Location<'static>,
    pub(super) bytes: u64,
    pub(super) extra: Option<Box<Extra>>,
    first_parent: u32,
    first_child: u32,
    previous_sibling: u32,
    next_sibling: u32,
    pub(super) group: Option<NonZeroU32>,
    pub(super) class: Class,
    state: State,
    /// A teardown's latest drain found work that had not ended.
    pub(super) is_at_work: bool,
}

impl Entry {
    #[inline]
    pub(super) fn state(&self) -> State {
        self.state
    }

    #[inline]
    pub(super) fn set_state(&mut self, next: State) {
        debug_assert!(self.state.may_become(next), "{:?} cannot become {next:?}", self.state);
        debug_assert!(next != State::Orphan || !self.has_children());
        self.state = next;
    }

    #[inline]
    pub(super) fn latch(&self) -> &Latch {
        &self.node.header().latch
    }

    #[inline]
    pub(super) fn has_children(&self) -> bool {
        self.first_child != NONE
            || self.extra.as_ref().is_some_and(|extra| !extra.more_children.is_empty())
    }

    pub(super) fn parents(&self) -> impl Iterator<Item = u32> {
        link(self.first_parent).into_iter().chain(self.more_parents().iter().map(|id| id.index))
    }

    #[inline]
    fn more_parents(&self) -> &[NodeId] {
        self.extra.as_ref().map_or(&[], |extra| &extra.more_parents)
    }
}

pub(super) struct Table {
    root: Tag,
    entries: Vec<Option<Entry>>,
    /// The indices of the entries that are `None`.
    free: Vec<u32>,
    inserted: u64,
}

impl Table {
    pub(super) fn new(root: Tag) -> Self {
        Self { root, entries: Vec::new(), free: Vec::new(), inserted: 0 }
    }

    #[inline]
    pub(super) fn inserted(&self) -> u64 {
        self.inserted
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.free.len() == self.entries.len()
    }

    #[inline]
    pub(super) fn get(&self, id: NodeId) -> Option<&Entry> {
        let entry = self.entries.get(id.index as usize)?.as_ref()?;
        (self.root.of_latch(entry.serial) == id.tag).then_some(entry)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: NodeId) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(id.index as usize)?.as_mut()?;
        (self.root.of_latch(entry.serial) == id.tag).then_some(entry)
    }

    #[inline]
    pub(super) fn id(&self, index: u32) -> NodeId {
        NodeId { tag: self.root.of_latch(self[index].serial), index }
    }

    /// The tag that the next node must have.
    #[inline]
    pub(super) fn next_tag(&self) -> Tag {
        self.root.of_latch(self.inserted)
    }

    /// Adds an `Owned` node, and returns its index. Its parents must be in the table.
    #[inline(always)]
    pub(super) fn insert(&mut self, spec: NodeSpec, node: Arc<dyn AnyNode>) -> u32 {
        debug_assert_eq!(node.header().latch.tag(), self.next_tag());
        let index = self.free.pop().unwrap_or_else(|| self.grow());
        let mut group = spec.group;
        let mut next_sibling = NONE;
        if let Some(parent) = spec.first_parent {
            let parent = &mut self[parent.index];
            group = group.or(parent.group);
            next_sibling = mem::replace(&mut parent.first_child, index);
        }
        if let Some(sibling) = link(next_sibling) {
            self[sibling].previous_sibling = index;
        }
        for parent in spec.more_parents() {
            self[parent.index].extra.get_or_insert_default().more_children.insert(index);
        }
        // Unlike an assignment, this builds the entry in its place.
        self.entries[index as usize].get_or_insert_with(|| Entry {
            node,
            serial: self.inserted,
            kind: spec.kind,
            caller: spec.caller,
            bytes: spec.bytes,
            extra: spec.extra,
            first_parent: spec.first_parent.map_or(NONE, |parent| parent.index),
            first_child: NONE,
            previous_sibling: NONE,
            next_sibling,
            group,
            class: spec.class,
            state: State::Owned,
            is_at_work: false,
        });
        self.inserted += 1;
        index
    }

    fn grow(&mut self) -> u32 {
        // 2^32 nodes would take over half a terabyte.
        let index = u32::try_from(self.entries.len()).ok().and_then(link);
        self.entries.push(None);
        index.expect("a graph holds fewer than 2^32 nodes")
    }

    /// Records that a node's last handle is gone, and returns whether that made it an orphan.
    #[inline]
    pub(super) fn disown(&mut self, id: NodeId) -> bool {
        let Some(entry) = self.get_mut(id).filter(|entry| entry.state == State::Owned) else {
            return false;
        };
        // `Graph::find` may have made a handle since the caller dropped the last. Acquire: if that
        // one is gone too, what was done through it comes before the release.
        if entry.node.header().handles.load(Ordering::Acquire) > 0 {
            return false;
        }
        entry.set_state(if entry.has_children() { State::Unowned } else { State::Orphan });
        entry.state == State::Orphan
    }

    /// Removes a released node, and adds the parents that this makes orphans to `orphans`.
    #[inline]
    pub(super) fn remove(&mut self, index: u32, orphans: &mut Vec<NodeId>) {
        let Some(entry) = self.entries[index as usize].take() else { return };
        debug_assert!(matches!(entry.state, State::Claimed(_)) && !entry.has_children());
        self.free.push(index);
        if let Some(next) = link(entry.next_sibling) {
            self[next].previous_sibling = entry.previous_sibling;
        }
        if let Some(previous) = link(entry.previous_sibling) {
            self[previous].next_sibling = entry.next_sibling;
        } else if let Some(parent) = link(entry.first_parent) {
            self[parent].first_child = entry.next_sibling;
            self.orphan_if_childless(parent, orphans);
        }
        for parent in entry.more_parents() {
            self[parent.index].extra.get_or_insert_default().more_children.remove(&index);
            self.orphan_if_childless(parent.index, orphans);
        }
    }

    #[inline]
    fn orphan_if_childless(&mut self, index: u32, orphans: &mut Vec<NodeId>) {
        let entry = &mut self[index];
        if entry.state == State::Unowned && !entry.has_children() {
            entry.set_state(State::Orphan);
            orphans.push(self.id(index));
        }
    }

    /// Gives back the memory of a table that has been emptied.
    pub(super) fn shrink(&mut self) {
        if self.is_empty() {
            self.entries = Vec::new();
            self.free = Vec::new();
        }
    }

    /// The indices of all nodes, oldest first.
    pub(super) fn all(&self) -> Vec<u32> {
        let indices = (0..).zip(&self.entries).filter(|(_, entry)| entry.is_some());
        self.oldest_first(indices.map(|(index, _)| index).collect())
    }

    /// The indices of a node and its descendants, oldest first. Empty if it was released.
    pub(super) fn subtree(&self, top: NodeId) -> Vec<u32> {
        let mut found = Vec::from_iter(self.get(top).map(|_| top.index));
        let mut with_several_parents = HashSet::new();
        let mut visited = 0;
        while let Some(&index) = found.get(visited) {
            visited += 1;
            for child in self.children(index) {
                if self[child].more_parents().is_empty() || with_several_parents.insert(child) {
                    found.push(child);
                }
            }
        }
        self.oldest_first(found)
    }

    fn children(&self, index: u32) -> impl Iterator<Item = u32> {
        let entry = &self[index];
        let listed = iter::successors(link(entry.first_child), |&at| link(self[at].next_sibling));
        listed.chain(entry.extra.iter().flat_map(|extra| extra.more_children.iter().copied()))
    }

    fn oldest_first(&self, mut indices: Vec<u32>) -> Vec<u32> {
        indices.sort_by_cached_key(|&index| self[index].serial);
        indices
    }

    pub(super) fn describe(&self, index: u32) -> NodeInfo {
        let entry = &self[index];
        NodeInfo {
            graph: self.root.gate(),
            id: self.id(index).number(),
            kind: entry.kind,
            caller: entry.caller,
            bytes: entry.bytes,
            handles: entry.node.header().handles.load(Ordering::Relaxed),
            parents: entry.parents().map(|parent| self.id(parent).number()).collect(),
            text: entry.extra.as_ref().map(|extra| Box::new(extra.text.clone())),
        }
    }
}

impl Index<u32> for Table {
    type Output = Entry;

    #[inline]
    fn index(&self, index: u32) -> &Entry {
        self.entries[index as usize].as_ref().expect("links and edges name live entries")
    }
}

impl IndexMut<u32> for Table {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut Entry {
        self.entries[index as usize].as_mut().expect("links and edges name live entries")
    }
}
