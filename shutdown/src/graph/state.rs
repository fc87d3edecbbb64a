//! The state of a node, and the changes that it may undergo. The parent module has the diagram.

use crate::resource::Drain;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// It has a handle.
    Owned,
    /// It has children, but no handle.
    Unowned,
    /// It has neither.
    Orphan,
    /// One thread is running its drain or release.
    Claimed(Claimant),
    /// A teardown has taken it over, whether or not it has handles and children.
    Draining(Drained),
    /// It will never be released.
    Abandoned,
}

/// On whose behalf a node is claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claimant {
    /// The drop that made it an orphan, or a backlog's worker after that.
    Drop,
    Teardown,
}

impl State {
    pub(super) fn may_become(self, next: Self) -> bool {
        use State::{Abandoned, Claimed, Draining, Orphan, Owned, Unowned};
        matches!(
            (self, next),
            (Owned, Unowned | Orphan)
                | (Unowned, Owned | Orphan)
                | (Orphan, Claimed(Claimant::Drop))
                | (Claimed(Claimant::Drop), Orphan)
                | (Owned | Unowned | Orphan | Draining(_), Claimed(Claimant::Teardown))
                | (Claimed(Claimant::Teardown), Draining(_))
                | (Claimed(_), Abandoned)
        )
    }

    pub(crate) fn drained(self) -> Drained {
        match self {
            Self::Draining(drained) => drained,
            _ => Drained::No,
        }
    }
}

/// How far a teardown has got with draining a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Drained {
    No,
    /// A drain began while a pass could add work, and may miss what was added later.
    Begun,
    /// Such a drain has ended. It is repeated once no pass can add work.
    ForNow,
    Yes,
}

impl Drained {
    /// Takes in a drain's answer. It `is_final` if no pass could add work when it was asked.
    pub(super) fn after(self, answer: Drain, is_final: bool) -> Self {
        let covers_all_work = is_final && self != Self::Begun;
        match (answer, covers_all_work) {
            (Drain::NotNeeded, _) | (Drain::Done, true) => Self::Yes,
            (Drain::Done, false) => Self::ForNow,
            (Drain::Pending, true) => Self::No,
            (Drain::Pending, false) => Self::Begun,
        }
    }
}
