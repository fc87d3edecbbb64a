//! What a teardown did, and what a graph holds: plain data that outlives the graph.

mod export;
mod text;

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;

use smallvec::SmallVec;

/// The parts of a node's description that most nodes lack.
#[derive(Clone, Debug, Default)]
pub(crate) struct Text {
    pub(crate) label: Option<Box<str>>,
    pub(crate) site: Option<(Box<str>, u32)>,
}

/// The description of a node.
#[derive(Clone)]
pub struct NodeInfo {
    pub(crate) graph: u32,
    pub(crate) id: u64,
    pub(crate) kind: &'static str,
    pub(crate) caller: &'static Location<'static>,
    pub(crate) bytes: u64,
    pub(crate) handles: usize,
    pub(crate) parents: SmallVec<[u64; 1]>,
    pub(crate) text: Option<Box<Text>>,
}

impl NodeInfo {
    /// The number of the node's graph in this process.
    pub fn graph(&self) -> u64 {
        self.graph.into()
    }

    /// The node's number in its graph. Nodes are numbered from 1 as they are inserted.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What the node is, such as `"buffer"`.
    pub fn kind(&self) -> &str {
        self.kind
    }

    /// The label that its user gave it.
    pub fn label(&self) -> Option<&str> {
        self.text.as_ref()?.label.as_deref()
    }

    /// Its size, or 0 if it has none.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The source file that created it.
    pub fn file(&self) -> &str {
        self.site().0
    }

    /// The line that created it.
    pub fn line(&self) -> u32 {
        self.site().1
    }

    /// How many handles it had.
    pub fn handles(&self) -> usize {
        self.handles
    }

    /// The [ids](Self::id) of its parents.
    pub fn parents(&self) -> &[u64] {
        &self.parents
    }

    fn site(&self) -> (&str, u32) {
        match self.text.as_ref().and_then(|text| text.site.as_ref()) {
            Some((file, line)) => (file, *line),
            None => (self.caller.file(), self.caller.line()),
        }
    }
}

/// A node that was not released cleanly, and why.
#[derive(Clone, Debug)]
pub struct Incident {
    pub(crate) node: NodeInfo,
    pub(crate) reason: Cow<'static, str>,
}

impl Incident {
    /// The node.
    pub fn node(&self) -> &NodeInfo {
        &self.node
    }

    /// The reason, for people to read.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

/// The unreleased nodes of a graph at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(crate) nodes: Vec<NodeInfo>,
}

impl Snapshot {
    /// The nodes, oldest first, and so parents before children.
    pub fn nodes(&self) -> &[NodeInfo] {
        &self.nodes
    }
}

/// What a shutdown did. Its `Display` is a summary followed by every node, and clones are cheap.
#[derive(Clone, Debug)]
pub struct Report(Arc<Contents>);

/// A report that is still being written.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contents {
    is_incomplete: bool,
    pub(crate) released: Vec<NodeInfo>,
    /// Drained, and left unreleased on purpose.
    pub(crate) kept: Vec<NodeInfo>,
    pub(crate) abandoned: Vec<Incident>,
    pub(crate) failed: Vec<Incident>,
    pub(crate) notes: Vec<String>,
}

impl Contents {
    /// Adds a note that makes the report incomplete.
    pub(crate) fn add_unfinished(&mut self, note: String) {
        self.is_incomplete = true;
        self.notes.push(note);
    }
}

impl Report {
    /// Whether shutdown was complete, nothing was abandoned, and no release failed.
    pub fn is_clean(&self) -> bool {
        self.is_complete() && self.abandoned().is_empty() && self.failed().is_empty()
    }

    /// Whether shutdown ran to its end, with every hook and callback, before this was returned.
    pub fn is_complete(&self) -> bool {
        !self.0.is_incomplete
    }

    /// The nodes that shutdown released, in the order of their release.
    pub fn released(&self) -> &[NodeInfo] {
        &self.0.released
    }

    /// The nodes that still had a handle when their turn came. To a leak test, the leaks.
    pub fn live_at_shutdown(&self) -> Vec<&NodeInfo> {
        self.nodes().map(|(node, _)| node).filter(|node| node.handles > 0).collect()
    }

    /// The nodes that were left unreleased, because releasing them was not safe.
    pub fn abandoned(&self) -> &[Incident] {
        &self.0.abandoned
    }

    /// The releases that failed, at shutdown or earlier. Of the earlier ones it has the first
    /// thousand, and a [note](Self::notes) counts the rest.
    pub fn failed(&self) -> &[Incident] {
        &self.0.failed
    }

    /// What went wrong apart from nodes: hooks and callbacks that panicked or did not finish.
    pub fn notes(&self) -> &[String] {
        &self.0.notes
    }

    /// Every node, with what became of it.
    fn nodes(&self) -> impl Iterator<Item = (&NodeInfo, &'static str)> {
        let released = self.0.released.iter().map(|node| (node, "released"));
        released
            .chain(self.0.kept.iter().map(|node| (node, "kept")))
            .chain(self.0.abandoned.iter().map(|incident| (&incident.node, "abandoned")))
            .chain(self.0.failed.iter().map(|incident| (&incident.node, "failed")))
    }

    /// The report of a teardown that had nothing to do.
    pub(crate) fn empty() -> Self {
        Contents::default().into()
    }

    /// The report for a caller that could not wait for the teardown.
    pub(crate) fn incomplete() -> Self {
        Contents { is_incomplete: true, ..Contents::default() }.into()
    }

    pub(crate) fn merge(&mut self, other: Self) {
        if self.is_clean() && self.nodes().next().is_none() && self.notes().is_empty() {
            *self = other;
            return;
        }
        let contents = Arc::make_mut(&mut self.0);
        let other = Arc::unwrap_or_clone(other.0);
        contents.is_incomplete |= other.is_incomplete;
        contents.released.extend(other.released);
        contents.kept.extend(other.kept);
        contents.abandoned.extend(other.abandoned);
        contents.failed.extend(other.failed);
        contents.notes.extend(other.notes);
    }
}

impl From<Contents> for Report {
    fn from(contents: Contents) -> Self {
        Self(Arc::new(contents))
    }
}
