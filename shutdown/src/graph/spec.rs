//! The description of a node that is about to be inserted.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::panic::Location;

use super::id::NodeId;
use crate::report::Text;

/// Which backlog a node joins when it becomes an orphan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    General,
    Slow,
    Watcher,
    Host,
}

impl Class {
    pub(super) const ALL: [Self; 4] = [Self::General, Self::Slow, Self::Watcher, Self::Host];
}

/// What few nodes have, kept apart so that the others stay small.
#[derive(Clone, Debug, Default)]
pub(super) struct Extra {
    pub(super) text: Text,
    /// The parents after the first.
    pub(super) more_parents: Vec<NodeId>,
    /// The indices of the nodes that have this one among their `more_parents`.
    pub(super) more_children: BTreeSet<u32>,
    pub(super) why_abandoned: Option<String>,
}

/// Describes a node that is about to be inserted.
#[derive(Clone, Debug)]
#[must_use]
pub struct NodeSpec {
    pub(super) kind: &'static str,
    pub(super) caller: &'static Location<'static>,
    pub(super) bytes: u64,
    pub(super) first_parent: Option<NodeId>,
    pub(super) class: Class,
    pub(super) group: Option<NonZeroU32>,
    pub(super) extra: Option<Box<Extra>>,
}

impl NodeSpec {
    /// A node of the given kind, such as `"queue"`, created by the calling line.
    #[inline]
    #[track_caller]
    pub fn new(kind: &'static str) -> Self {
        Self {
            kind,
            caller: Location::caller(),
            bytes: 0,
            first_parent: None,
            class: Class::General,
            group: None,
            extra: None,
        }
    }

    /// Adds a parent, which will be released after this node.
    #[inline]
    pub fn parent(mut self, parent: NodeId) -> Self {
        match self.first_parent {
            None => self.first_parent = Some(parent),
            Some(_) => self.extra.get_or_insert_default().more_parents.push(parent),
        }
        self
    }

    /// Sets the size that reports show.
    #[inline]
    pub fn bytes(mut self, bytes: u64) -> Self {
        self.bytes = bytes;
        self
    }

    /// Sets the label that reports show.
    pub fn label(mut self, label: &str) -> Self {
        self.extra.get_or_insert_default().text.label = Some(label.into());
        self
    }

    /// Replaces the creating line, for a caller that is not written in Rust.
    pub fn site(mut self, file: &str, line: u32) -> Self {
        self.extra.get_or_insert_default().text.site = Some((file.into(), line));
        self
    }

    /// Says that the drain or the release may block for long. Once dropped, such a node does not
    /// delay the quick ones at all, and others of its sort only until another thread takes over.
    pub fn slow(mut self) -> Self {
        self.class = Class::Slow;
        self
    }

    /// Says that the node owns nothing, and only watches for some work to end by a drain that
    /// never blocks. Once dropped, it is not kept waiting by nodes that do block. Snapshots and
    /// the list of released nodes leave it out.
    pub fn watcher(mut self) -> Self {
        self.class = Class::Watcher;
        self
    }

    /// Says that the drain and the release are the host's own code. In a graph that has a
    /// [wake-up](crate::Settings::wake) they run only in [`Graph::poll`](crate::Graph::poll). In
    /// any other graph this is like [`slow`](Self::slow).
    pub fn on_host(mut self) -> Self {
        self.class = Class::Host;
        self
    }

    /// Puts the node in a group for `Graph::collect_group`, with all whose first parent is in it.
    #[doc(hidden)]
    pub fn group(mut self, group: NonZeroU32) -> Self {
        self.group = Some(group);
        self
    }

    #[inline]
    pub(super) fn more_parents(&self) -> &[NodeId] {
        self.extra.as_ref().map_or(&[], |extra| &extra.more_parents)
    }
}
