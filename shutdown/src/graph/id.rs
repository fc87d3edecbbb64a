//! The name of a node.

use crate::gate::Tag;

/// Names a node as the parent of another. It does not keep the node alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId {
    pub(super) tag: Tag,
    /// Its place in the table, which a later node may take over. The tag tells the two apart.
    pub(super) index: u32,
}

impl NodeId {
    /// The number of the node's graph, as in [`NodeInfo::graph`](crate::NodeInfo::graph).
    pub fn graph(self) -> u64 {
        self.tag.gate().into()
    }

    /// The node's number, as in [`NodeInfo::id`](crate::NodeInfo::id).
    pub fn number(self) -> u64 {
        self.tag.number()
    }

    pub(crate) fn tag(self) -> Tag {
        self.tag
    }
}
