//! Releasing the nodes that were dropped: in place, or else by a backlog's worker.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::time::Duration;

use super::backlog::{Round, Turn, Watch};
use super::claim::{Claim, Ending, Outcome, Proof};
use super::id::NodeId;
use super::pressure;
use super::shared::{Graph, Nodes};
use super::spec::Class;
use super::state::State;
use super::table::{Entry, Table};
use crate::exec::Backoff;
use crate::exec::sync::{MutexGuard, now, plain_local};
use crate::gate::{Activity, Phase, Record};
use crate::resource::Drain;

/// How long one call may keep the other orphans of its class waiting, give or take as much again.
const STANDBY_PERIOD: Duration = Duration::from_millis(10);

plain_local!(
    static IS_RELEASING_IN_PLACE: Cell<bool> = Cell::new(false);
);

impl Graph {
    /// Waits until the nodes that were dropped so far are released, for the deadline at most.
    /// Returns whether they were.
    ///
    /// Nodes that wait for [`poll`](Self::poll) are left out, and so are
    /// [watchers](crate::NodeSpec::watcher) that keep no dropped node alive.
    pub fn collect(&self) -> bool {
        self.collect_where(|table, entry| {
            entry.class != Class::Watcher
                || entry.parents().any(|parent| table[parent].state() == State::Unowned)
        })
    }

    /// As `collect`, without any watcher, and without the nodes of other groups if one is given.
    #[doc(hidden)]
    pub fn collect_group(&self, group: Option<NonZeroU32>) -> bool {
        self.collect_where(|_, entry| {
            let is_foreign = group.is_some() && entry.group.is_some() && entry.group != group;
            entry.class != Class::Watcher && !is_foreign
        })
    }

    fn collect_where(&self, is_wanted: impl Fn(&Table, &Entry) -> bool) -> bool {
        if self.gate().is_inherited() {
            return false;
        }
        let inserted = self.lock().table.inserted();
        let is_collected = || {
            let Nodes { table, backlogs, .. } = &*self.lock();
            let classes = Class::ALL.into_iter().filter(|&class| self.host_of(class).is_none());
            let orphans = classes.flat_map(|class| backlogs[class as usize].orphans());
            let mut entries = orphans.filter_map(|id| table.get(id));
            !entries.any(|entry| entry.serial < inserted && is_wanted(table, entry))
        };
        // A drain or release that asks would wait for itself.
        let mut marks = self.gate().own_marks();
        if marks.any(|(tag, activity)| activity == Activity::Work && tag != tag.root()) {
            return is_collected();
        }
        // An old node may be dropped at any time, so asking once more could get another answer.
        let mut was_collected = false;
        self.executor().notify.wait_until(Some(now() + self.settings().deadline), || {
            was_collected = is_collected();
            was_collected || self.gate().phase() != Phase::Open
        });
        was_collected
    }

    /// Records that a node's last handle is gone. If that makes it an orphan, it is released in
    /// place or joins a backlog, and so does each ancestor that this frees.
    #[inline]
    pub(super) fn disown(&self, id: NodeId) {
        let record = self.gate().record();
        let mut nodes = self.lock();
        if nodes.table.disown(id) {
            let mut ancestors = Vec::new();
            self.offer_release_in_place(record, nodes, id, &mut ancestors);
            while let Some(id) = ancestors.pop() {
                self.offer_release_in_place(record, self.lock(), id, &mut ancestors);
            }
        }
    }

    #[inline]
    fn offer_release_in_place(
        &self,
        record: &'static Record,
        mut nodes: MutexGuard<'_, Nodes>,
        id: NodeId,
        ancestors: &mut Vec<NodeId>,
    ) {
        // A resource may own handles. Releasing those in place too would recurse without a bound.
        if IS_RELEASING_IN_PLACE.with(Cell::get) {
            return self.hand_over(nodes, &[id]);
        }
        let Some(claim) = Claim::of_orphan(self, record, &mut nodes, id) else { return };
        drop(nodes);
        IS_RELEASING_IN_PLACE.with(|flag| flag.set(true));
        let ending = claim.release_in_place();
        IS_RELEASING_IN_PLACE.with(|flag| flag.set(false));

        let is_declined = matches!(ending.outcome(), Outcome::Kept(_));
        let mut nodes = self.lock();
        let warning = ending.record(&mut nodes, ancestors);
        if is_declined {
            return self.hand_over(nodes, &[id]);
        }
        drop(nodes);
        if let Some(warning) = warning {
            self.warn(&warning);
        }
    }

    /// Records an ending, and hands the parents that it frees to their backlogs in the same step.
    pub(super) fn conclude(&self, mut nodes: MutexGuard<'_, Nodes>, ending: Ending) {
        let mut parents = Vec::new();
        let warning = ending.record(&mut nodes, &mut parents);
        self.hand_over(nodes, &parents);
        if let Some(warning) = warning {
            self.warn(&warning);
        }
    }

    /// Adds orphans to their backlogs, and starts the tasks that any backlog lacks.
    fn hand_over(&self, mut nodes: MutexGuard<'_, Nodes>, orphans: &[NodeId]) {
        let Nodes { table, backlogs, .. } = &mut *nodes;
        for &id in orphans {
            if let Some(entry) = table.get(id).filter(|entry| self.is_served(entry)) {
                backlogs[entry.class as usize].push(id, pressure::weight(entry.bytes));
            }
        }
        let needs = Class::ALL.map(|class| (class, backlogs[class as usize].needs()));
        drop(nodes);
        for (class, needs) in needs {
            if let Some(turn) = needs.worker {
                Worker::start(self, class, turn);
            }
            // A host has one thread to offer, so nobody could take over.
            if needs.standby && self.host_of(class).is_none() {
                self.start_standby(class);
            }
        }
    }

    fn start_standby(&self, class: Class) {
        let graph = self.clone();
        self.executor().tick(STANDBY_PERIOD, move || {
            let watch = graph.lock().backlogs[class as usize].watch();
            match watch {
                Watch::LookAgain => {}
                Watch::Replace(turn) => Worker::start(&graph, class, turn),
                Watch::End => return false,
            }
            true
        });
    }
}

/// A task that drains and releases the orphans of one backlog, until it is empty.
struct Worker {
    graph: Graph,
    class: Class,
    turn: Turn,
    backoff: Backoff,
}

impl Worker {
    fn start(graph: &Graph, class: Class, turn: Turn) {
        let mut worker = Self { graph: graph.clone(), class, turn, backoff: Backoff::default() };
        if graph.host_of(class).is_some() {
            worker.post_after(Duration::ZERO);
        } else {
            graph.executor().repeat(Duration::ZERO, move || worker.run_round());
        }
    }

    /// Posting calls the wake-up, which a drop must not, so a thread of the library does it.
    fn post_after(mut self, delay: Duration) {
        let graph = self.graph.clone();
        graph.executor().run_after(delay, move || {
            graph.dispatch(Box::new(move || {
                if let Some(pause) = self.run_round() {
                    self.post_after(pause);
                }
            }));
        });
    }

    /// Returns the pause before the next round, if there is to be one.
    fn run_round(&mut self) -> Option<Duration> {
        let record = self.graph.gate().record();
        let (mut round, mut has_progressed) = {
            let backlog = &self.graph.lock().backlogs[self.class as usize];
            (backlog.begin_round(), backlog.has_new())
        };
        while let Some(is_at_work) = self.serve_next(record, &mut round) {
            has_progressed |= !is_at_work;
        }
        if has_progressed {
            self.backoff = Backoff::default();
            self.graph.executor().notify.notify_all();
        }
        let backlog = &mut self.graph.lock().backlogs[self.class as usize];
        let is_eager = self.class == Class::Watcher && self.backoff.is_young();
        let pause =
            if backlog.has_new() || is_eager { Duration::ZERO } else { self.backoff.pause() };
        backlog.end_round(self.turn).then_some(pause)
    }

    /// Drains the next orphan, and releases it if it is done. Returns whether it is still at work.
    fn serve_next(&self, record: &'static Record, round: &mut Round) -> Option<bool> {
        let graph = &self.graph;
        let mut nodes = graph.lock();
        let id = nodes.backlogs[self.class as usize].take(self.turn, round)?;
        let Some(claim) = Claim::of_orphan(graph, record, &mut nodes, id) else {
            nodes.backlogs[self.class as usize].put_down(id, false);
            return Some(false);
        };
        drop(nodes);
        let ending = match claim.drain() {
            Ok(Drain::Pending) => claim.keep(State::Orphan),
            // The drain may have outlasted shutdown, and the driver be gone by now.
            Ok(_) if graph.gate().phase() == Phase::Sealed => claim.keep(State::Orphan),
            Ok(_) => claim.release(Proof::Orphan),
            Err(failure) => claim.abandon(failure),
        };
        let is_at_work = matches!(ending.outcome(), Outcome::Kept(_));
        let mut nodes = graph.lock();
        nodes.backlogs[self.class as usize].put_down(id, is_at_work);
        graph.conclude(nodes, ending);
        Some(is_at_work)
    }
}
