//! Works out what a teardown can do next with each node, and what stands in the way.
//!
//! It is a pure function of a survey, and takes time in proportion to its nodes and edges. Facts
//! flow along the edges in both directions:
//!
//! - up: a pass on a node may add work to its ancestors, and a node that stays keeps them too;
//! - down: a node's work may use its descendants.

use crate::graph::{Claimant, Drained, Edge, Member, State};

#[cfg(test)]
mod tests;

/// A *family* is the nodes under one topmost node, such as a context. With this many of a
/// teardown's calls stuck there, the driver is taken to hang, and other families get the remaining
/// time. Calls that began at a drop cost the teardown no time, and may be waiting for its drains.
const MOST_STUCK_CALLS: u32 = 3;

/// What to do about one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Verdict {
    pub(super) drain: Option<Answer>,
    /// It may be released once it is drained and has no children.
    pub(super) may_release: bool,
    pub(super) outlook: Outlook,
    pub(super) obstacle: Obstacle,
}

/// What the answer of a drain is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Final,
    /// A pass may yet add work.
    Provisional,
}

/// What waiting for a node can bring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outlook {
    /// The end of its work, or of a call that is running.
    Busy,
    /// The return of a pass.
    Held,
    /// Its release.
    Idle,
    Hopeless,
}

/// Why a node is still there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    Abandoned,
    ExitingThread,
    HostCode,
    Pass,
    Call,
    Work,
    ParentWork,
    Child,
    Time,
}

impl Obstacle {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Abandoned => "it was abandoned earlier",
            Self::ExitingThread => "the thread that called `exit` was using it",
            Self::HostCode => "its release is host code, which the exit guard does not run",
            Self::Pass => "a thread still held a pass on it at the deadline",
            Self::Call => "its drain or release had not returned at the deadline",
            Self::Work => "its work had not ended at the deadline",
            Self::ParentWork => "an ancestor's work, which may use it, was not drained",
            Self::Child => "a descendant was abandoned",
            Self::Time => "the deadline passed before its turn",
        }
    }

    fn is_for_good(self) -> bool {
        matches!(self, Self::Abandoned | Self::ExitingThread | Self::HostCode)
    }
}

/// What is known of a node's own work.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Ended,
    /// It had ended, but a pass may add more.
    Paused,
    NeedsDrain,
    /// A drain or release is running.
    InCall,
    /// No drain will ever tell.
    Unknown,
}

/// For how long some work may go on using the nodes below it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Threat {
    #[default]
    None,
    ForNow,
    ForGood,
}

/// What a node's relatives mean for it.
#[derive(Clone, Copy, Default)]
struct Lineage {
    /// The position of its topmost ancestor, if it has any.
    family: Option<u32>,
    /// The teardown's running calls in its family, if it is the topmost.
    calls: u32,
    from_above: Threat,
    has_children: bool,
    has_pass_at_or_below: bool,
    stays: bool,
}

/// One verdict for each member. Parents come before children, and edges in their children's order.
pub(super) fn plan(members: &[Member], edges: &[Edge], is_host_gone: bool) -> Vec<Verdict> {
    debug_assert!(edges.is_sorted_by_key(|edge| edge.child));
    debug_assert!(edges.iter().all(|edge| edge.parent < edge.child));
    let start = |member: &Member| Lineage {
        has_pass_at_or_below: member.users.live_pass,
        ..Lineage::default()
    };
    let mut lineages: Vec<Lineage> = members.iter().map(start).collect();
    let node = |at: usize, lineage| Node { member: members[at], lineage, is_host_gone };

    for &Edge { child, parent } in edges.iter().rev() {
        lineages[parent].has_children = true;
        lineages[parent].has_pass_at_or_below |= lineages[child].has_pass_at_or_below;
    }
    for &Edge { child, parent } in edges {
        let above = lineages[parent];
        let threat = above.from_above.max(node(parent, above).threat());
        lineages[child].from_above = lineages[child].from_above.max(threat);
        lineages[child].family = above.family.or(Some(parent as u32));
    }
    let family = |at: usize, lineage: &Lineage| lineage.family.map_or(at, |top| top as usize);
    for (at, member) in members.iter().enumerate() {
        let lineage = lineages[at];
        lineages[at].stays =
            node(at, lineage).obstacle().is_for_good() || lineage.from_above == Threat::ForGood;
        lineages[family(at, &lineage)].calls +=
            u32::from(member.state == State::Claimed(Claimant::Teardown));
    }
    for &Edge { child, parent } in edges.iter().rev() {
        lineages[parent].stays |= lineages[child].stays;
    }

    let verdict = |(at, lineage): (usize, &Lineage)| {
        let verdict = node(at, *lineage).verdict();
        if lineages[family(at, lineage)].calls >= MOST_STUCK_CALLS {
            return Verdict { drain: None, may_release: false, ..verdict };
        }
        verdict
    };
    lineages.iter().enumerate().map(verdict).collect()
}

/// All that bears on one node.
struct Node {
    member: Member,
    lineage: Lineage,
    is_host_gone: bool,
}

impl Node {
    fn is_unreachable(&self) -> bool {
        self.member.is_on_host && self.is_host_gone
    }

    fn work(&self) -> Work {
        match self.member.state {
            State::Abandoned => Work::Unknown,
            State::Claimed(_) if self.member.users.exiting_work => Work::Unknown,
            State::Claimed(_) => Work::InCall,
            State::Draining(Drained::Yes) => Work::Ended,
            State::Draining(Drained::ForNow) if self.lineage.has_pass_at_or_below => Work::Paused,
            _ if self.is_unreachable() => Work::Unknown,
            _ => Work::NeedsDrain,
        }
    }

    fn threat(&self) -> Threat {
        match self.work() {
            Work::Ended => Threat::None,
            // A pass on one descendant reaches no other, since they are all sealed.
            Work::Paused if !self.member.users.live_pass => Threat::None,
            Work::Paused | Work::NeedsDrain | Work::InCall => Threat::ForNow,
            Work::Unknown => Threat::ForGood,
        }
    }

    fn obstacle(&self) -> Obstacle {
        let Member { state, users, .. } = self.member;
        if state == State::Abandoned {
            Obstacle::Abandoned
        } else if users.exiting_pass || users.exiting_work {
            Obstacle::ExitingThread
        } else if self.is_unreachable() {
            Obstacle::HostCode
        } else if users.live_pass {
            Obstacle::Pass
        } else if self.work() == Work::InCall && !self.member.is_at_work {
            Obstacle::Call
        } else if matches!(self.work(), Work::NeedsDrain | Work::InCall) {
            // The deadline may fall into one of the polls of long work.
            Obstacle::Work
        } else if self.lineage.from_above != Threat::None {
            Obstacle::ParentWork
        } else if self.lineage.has_children {
            Obstacle::Child
        } else {
            Obstacle::Time
        }
    }

    fn verdict(&self) -> Verdict {
        let work = self.work();
        let obstacle = self.obstacle();
        let answer =
            if self.lineage.has_pass_at_or_below { Answer::Provisional } else { Answer::Final };
        let outlook = match work {
            Work::NeedsDrain | Work::InCall => Outlook::Busy,
            _ if self.lineage.stays => Outlook::Hopeless,
            _ if self.member.users.live_pass => Outlook::Held,
            _ => Outlook::Idle,
        };
        let is_free = work != Work::InCall
            && matches!(obstacle, Obstacle::Work | Obstacle::Child | Obstacle::Time);
        Verdict {
            drain: (work == Work::NeedsDrain).then_some(answer),
            may_release: is_free && self.lineage.from_above == Threat::None,
            outlook,
            obstacle,
        }
    }
}
