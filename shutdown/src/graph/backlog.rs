//! The orphans of one class that wait for their release, and whose turn it is to serve them.
//!
//! One worker serves a backlog at a time. While others wait behind the node in its hand, a
//! *standby* looks at it now and then, and gives the turn to a new worker if it is stuck.

use std::collections::VecDeque;

use super::id::NodeId;
use super::pressure::Pressure;

/// Beyond this many stuck calls the driver is taken to hang, and more threads would not help.
const MOST_WORKERS: usize = 32;
/// Of this many steps, one goes to a new orphan and the others poll those that were at work. So
/// neither sort starves the other, and polling outruns the orphans that arrive.
const STEPS_PER_NEW_ORPHAN: u64 = 5;
/// The room that an empty queue keeps.
const KEPT_CAPACITY: usize = 2048;

/// Names one worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Turn(u64);

/// What is left of one pass over a backlog.
pub(super) struct Round {
    steps: usize,
    /// The steps that may go to orphans that were at work.
    polls: usize,
}

/// The tasks that the caller must start.
#[derive(Default)]
pub(super) struct Needs {
    pub(super) worker: Option<Turn>,
    pub(super) standby: bool,
}

/// What the standby should do.
pub(super) enum Watch {
    LookAgain,
    Replace(Turn),
    End,
}

#[derive(Default)]
pub(super) struct Backlog {
    /// Orphans that were never drained, with their weights. Only they make others wait, because
    /// the end of the device's work may depend on the thread that would be waiting.
    new: VecDeque<(NodeId, u64)>,
    pub(super) pressure: Pressure,
    at_work: VecDeque<NodeId>,
    /// With their weights, or 0 for those that were at work.
    in_hand: Vec<(NodeId, u64)>,
    steps: u64,
    turn: Option<Turn>,
    turns: u64,
    /// The orphan that the worker whose turn it is may be stuck in: in its drain, its release, or
    /// the logger after that. A worker that merely waits for its time or for a core has none.
    current: Option<NodeId>,
    /// Those that have not ended, stuck ones among them.
    workers: usize,
    /// The steps that the standby saw last, if there is one.
    standby: Option<u64>,
}

impl Backlog {
    pub(super) fn push(&mut self, id: NodeId, weight: u64) {
        self.new.push_back((id, weight));
        self.pressure.add(weight);
    }

    /// Every orphan that was pushed and is not done with. Some may have left the table.
    pub(super) fn orphans(&self) -> impl Iterator<Item = NodeId> {
        let weighed = self.in_hand.iter().chain(&self.new);
        self.at_work.iter().copied().chain(weighed.map(|&(id, _)| id))
    }

    fn waiting(&self) -> usize {
        self.new.len() + self.at_work.len()
    }

    /// Call this whenever an orphan was pushed or put back.
    pub(super) fn needs(&mut self) -> Needs {
        let is_any_behind = self.waiting() + usize::from(self.turn.is_some()) > 1;
        let standby = is_any_behind && self.standby.is_none();
        if standby {
            self.standby = Some(self.steps);
        }
        let worker = (self.waiting() > 0 && self.turn.is_none()).then(|| self.next_turn());
        Needs { worker, standby }
    }

    fn next_turn(&mut self) -> Turn {
        self.turns += 1;
        self.current = None;
        self.workers += 1;
        *self.turn.insert(Turn(self.turns))
    }

    /// A round is bounded, so that its thread is given back even if orphans keep coming. Beside
    /// each poll it has room for a newcomer, which so need not wait for the end of a long round.
    pub(super) fn begin_round(&self) -> Round {
        Round { steps: self.new.len() + 2 * self.at_work.len(), polls: self.at_work.len() }
    }

    /// Takes the next orphan in hand, unless the round is over or the turn has passed.
    pub(super) fn take(&mut self, turn: Turn, round: &mut Round) -> Option<NodeId> {
        if self.turn != Some(turn) {
            return None;
        }
        round.steps = round.steps.checked_sub(1)?;
        self.steps += 1;
        let prefers_new = round.polls == 0 || self.steps.is_multiple_of(STEPS_PER_NEW_ORPHAN);
        let (id, weight) = if prefers_new && let Some((id, weight)) = self.new.pop_front() {
            self.pressure.take(weight);
            (id, weight)
        } else {
            round.polls = round.polls.checked_sub(1)?;
            (self.at_work.pop_front()?, 0)
        };
        self.in_hand.push((id, weight));
        self.current = Some(id);
        Some(id)
    }

    pub(super) fn put_down(&mut self, id: NodeId, is_at_work: bool) {
        if let Some(at) = self.in_hand.iter().position(|&(other, _)| other == id) {
            self.pressure.finish(self.in_hand.swap_remove(at).1);
        }
        if is_at_work {
            self.at_work.push_back(id);
            self.current.take_if(|current| *current == id);
        }
    }

    /// Returns whether the worker should run another round. If not, it has ended.
    pub(super) fn end_round(&mut self, turn: Turn) -> bool {
        if self.turn == Some(turn) {
            self.current = None;
            if self.waiting() > 0 {
                return true;
            }
            self.turn = None;
            self.new.shrink_to(KEPT_CAPACITY);
            self.at_work.shrink_to(KEPT_CAPACITY);
        }
        self.workers -= 1;
        false
    }

    pub(super) fn has_new(&self) -> bool {
        !self.new.is_empty()
    }

    /// One look by the standby.
    pub(super) fn watch(&mut self) -> Watch {
        if self.waiting() == 0 {
            self.standby = None;
            return Watch::End;
        }
        let stands_still = self.standby.replace(self.steps) == Some(self.steps);
        if stands_still && self.current.is_some() && self.workers < MOST_WORKERS {
            Watch::Replace(self.next_turn())
        } else {
            Watch::LookAgain
        }
    }
}
