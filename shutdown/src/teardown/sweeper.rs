//! Keeps one sweep going until nothing in a scope is worth waiting for.
//!
//! A sweep that is stuck in one node is cancelled, and the next goes around that node on another
//! thread.

use std::sync::Arc;
use std::time::Instant;

use super::plan::{Outlook, Verdict, plan};
use super::progress::Progress;
use super::sweep::{Step, Sweep};
use crate::exec::sync::now;
use crate::exec::{Backoff, Host, Stall};
use crate::gate::Scan;
use crate::graph::{Fate, Scope, Survey};
use crate::report::Contents;

/// How far the nodes are to be taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    /// No work is running.
    Drained,
    /// No pass can add any, either.
    Vacant,
    Released,
}

impl Goal {
    fn awaits(self, verdict: &Verdict) -> bool {
        match verdict.outlook {
            Outlook::Busy => true,
            Outlook::Held => self != Self::Drained,
            Outlook::Idle => self == Self::Released,
            Outlook::Hopeless => false,
        }
    }
}

pub(super) struct Sweeper {
    scope: Arc<Scope>,
    deadline: Instant,
    sweep: Option<(Arc<Progress>, Stall)>,
    has_stalled: bool,
    backoff: Backoff,
    next_sweep: Instant,
}

impl Sweeper {
    pub(super) fn new(scope: Scope, deadline: Instant) -> Self {
        Self {
            scope: Arc::new(scope),
            deadline,
            sweep: None,
            has_stalled: false,
            backoff: Backoff::default(),
            next_sweep: now(),
        }
    }

    /// Has the next sweep begin at once, because the goal has changed.
    pub(super) fn hurry(&mut self) {
        self.backoff = Backoff::default();
        self.next_sweep = now();
    }

    /// Returns whether the goal is reached, or out of reach. The stage ends at `limit`.
    pub(super) fn advance(&mut self, goal: Goal, limit: Instant) -> bool {
        if self.is_sweeping(limit) || now() < self.next_sweep || now() >= self.deadline {
            return false;
        }
        if self.scope.is_reported() {
            return true;
        }
        let scan = self.scope.scan();
        let survey = self.scope.survey(&scan);
        let verdicts = self.plan(&survey);
        // A thread can be inside a driver before it has made any node.
        let awaits_gate = goal != Goal::Drained && scan.is_gate_in_use();
        if !awaits_gate && !verdicts.iter().any(|verdict| goal.awaits(verdict)) {
            return true;
        }
        let steps = self.steps(goal, &scan, &survey, &verdicts);
        self.next_sweep = now() + self.backoff.pause();
        if !steps.is_empty() {
            self.sweep = Some((Sweep::start(&self.scope, steps, self.deadline), Stall::new()));
        }
        false
    }

    fn is_sweeping(&mut self, limit: Instant) -> bool {
        let Some((progress, stall)) = &mut self.sweep else { return false };
        if !progress.is_over() {
            if !stall.is_stuck(progress.steps(), limit) {
                return true;
            }
            self.has_stalled = true;
            self.scope.graph().executor().exit.let_held_threads_go();
        }
        progress.cancel();
        self.sweep = None;
        false
    }

    fn plan(&self, survey: &Survey) -> Vec<Verdict> {
        plan(&survey.members, &survey.edges, self.scope.graph().host().is_some_and(Host::is_gone))
    }

    fn steps(&self, goal: Goal, scan: &Scan, survey: &Survey, verdicts: &[Verdict]) -> Vec<Step> {
        // A host that has kept one sweep waiting is not asked again until it has polled.
        let is_host_away =
            self.has_stalled && self.scope.graph().host().is_some_and(Host::has_jobs);
        let mut steps = Vec::new();
        for ((&id, member), verdict) in survey.ids.iter().zip(&survey.members).zip(verdicts) {
            let may_release = goal == Goal::Released && verdict.may_release;
            let release = if may_release { scan.vacant(id.tag()) } else { None };
            let has_task = verdict.drain.is_some() || release.is_some();
            if has_task && !(member.is_on_host && is_host_away) {
                steps.push(Step {
                    id,
                    is_on_host: member.is_on_host,
                    drain: verdict.drain,
                    release,
                });
            }
        }
        steps
    }

    /// Ends the sweeps, and lists every node. Also returns whether any was still worth waiting for.
    pub(super) fn report(self, goal: Goal) -> (Contents, bool) {
        if let Some((progress, _)) = &self.sweep {
            progress.cancel();
        }
        let scan = self.scope.scan();
        let mut overran = false;
        let mut report = self.scope.report(&scan, |survey| {
            let fate = |verdict: Verdict| {
                overran |= goal.awaits(&verdict);
                if goal == Goal::Released || goal.awaits(&verdict) {
                    Fate::Abandoned(verdict.obstacle.reason())
                } else {
                    Fate::Kept
                }
            };
            self.plan(survey).into_iter().map(fate).collect()
        });
        if !overran && scan.is_gate_in_use() && now() >= self.deadline {
            overran = true;
            report.add_unfinished("a thread still held a pass at the deadline".into());
        }
        (report, overran)
    }
}
