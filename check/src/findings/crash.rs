//! Reads what a process was doing when it crashed, and which fault led to a crash or a hang.

use std::sync::atomic::Ordering::Relaxed;

use super::finding::{Cause, Finding, LastCalls, Moment, Thread};
use super::late_use;
use super::resolve::Resolver;
use super::stack::Role;
use crate::ledger::{Fault, Ledger, Phase, Rule, Site, Snapshot, Tally};

/// A process's other findings, in the order in which they first happened.
pub type Faults<'a> = [(&'a Tally, Finding)];

pub fn read(resolver: &mut Resolver<'_>, signal: i32, faults: &Faults<'_>) -> Finding {
    let ledger = resolver.ledger;
    // The kernel may have seen another signal than the probe last did.
    let snapshot = ledger.snapshots.get(ledger.signal_snapshot.load(Relaxed));
    let snapshot = snapshot.filter(|_| ledger.signal.load(Relaxed) == signal as u32);
    let id = snapshot.map(|snapshot| snapshot.thread.load(Relaxed));
    let mut finding =
        resolver.finding(Cause::Crash { signal, moment: Some(moment(ledger, snapshot)) });
    finding.thread = id.map(|id| thread(ledger, id, None));
    let stack = snapshot.map(|snapshot| resolver.snapshot(Role::Crashed, snapshot));
    finding.stacks.extend(stack.filter(|stack| !stack.frames.is_empty()));
    add_calls(resolver, &mut finding, id, faults);
    if let Some(snapshot) = snapshot {
        let is_abort = signal == libc::SIGABRT;
        late_use::explain(resolver, &mut finding, snapshot, is_abort, |id| {
            thread(ledger, id, None)
        });
    }

    if snapshot.is_some_and(|snapshot| snapshot.is_ended_by_python.load(Relaxed) != 0) {
        finding.is_in_daemon = true;
        finding.is_curable = true;
        // Python has freed a daemon thread's frames by the time that it crashes.
        let row = ledger.threads.rows().iter().find(|row| Some(row.id.load(Relaxed)) == id);
        let last = row.and_then(|row| row.last_calls().filter(|site| site.origin != 0).last());
        finding.stacks.extend(last.map(|site| resolver.stack(Role::Last, site)));
    }
    finding
}

/// The thread that crashed during the exit of a process that did not die of that, if one did.
pub fn read_outrun(resolver: &mut Resolver<'_>) -> Option<Finding> {
    let ledger = resolver.ledger;
    let snapshot = ledger.snapshots.get(ledger.outrun_snapshot.load(Relaxed))?;
    let mut finding = Finding {
        stacks: vec![resolver.snapshot(Role::Crashed, snapshot)],
        thread: Some(thread(ledger, snapshot.thread.load(Relaxed), None)),
        is_curable: true,
        ..resolver.finding(Cause::Fault(Fault::ThreadCrashed))
    };
    late_use::explain(resolver, &mut finding, snapshot, false, |id| thread(ledger, id, None));
    Some(finding)
}

pub fn moment(ledger: &Ledger, snapshot: Option<&Snapshot>) -> Moment {
    let phase = ledger.phase();
    let is_python_ending = snapshot.is_some_and(|it| it.is_python_ending.load(Relaxed) != 0);
    Moment { phase, is_python_ending: is_python_ending && phase == Phase::Running }
}

pub fn thread(ledger: &Ledger, id: u32, name: Option<String>) -> Thread {
    let row = ledger.threads.rows().iter().find(|row| row.id.load(Relaxed) == id);
    let started_by = row.and_then(|row| ledger.text(&row.started_by));
    Thread { id, name, is_main: id == ledger.pid.load(Relaxed), started_by }
}

/// Adds each thread's last calls, those that have not returned, and the fault that is to blame.
pub fn add_calls(
    resolver: &mut Resolver<'_>,
    finding: &mut Finding,
    dying: Option<u32>,
    faults: &Faults<'_>,
) {
    let ledger = resolver.ledger;
    if let Some(culprit) = culprit(ledger, dying, faults) {
        finding.blame(culprit);
    }
    for row in ledger.threads.rows() {
        let thread = row.id.load(Relaxed);
        let is_inside = row.inside.load(Relaxed) != 0;
        let Some(last) = row.last_calls().last().filter(|_| thread != 0) else { continue };
        let stack = is_inside.then(|| resolver.stack(Role::Inside, last));
        finding.stacks.extend(stack.filter(|stack| !finding.stacks.contains(stack)));
        let calls = row.last_calls().filter_map(|site| resolver.call(site)).collect();
        finding.last_calls.push(LastCalls { thread, calls, is_inside });
    }
}

/// A fault in one of the dying thread's last calls. Or else a callback whose code is gone, or the first
/// fault that concerns the exit, if the driver's part of that had begun.
fn culprit<'f>(ledger: &Ledger, dying: Option<u32>, faults: &'f Faults<'_>) -> Option<&'f Finding> {
    let threads = ledger.threads.rows().iter().filter(|row| match dying {
        None => row.inside.load(Relaxed) != 0,
        Some(id) => row.id.load(Relaxed) == id,
    });
    let last_calls: Vec<_> = threads.flat_map(|row| row.last_calls()).collect();
    let with_call = |&site| faults.iter().find(|(tally, _)| Site::load(&tally.used) == Some(site));
    let is_late = ledger.phase().has_reached(Phase::DriverHandlers);
    let is_to_blame = |(_, fault): &&(_, Finding)| match fault.rule() {
        Rule::CallbackAfterUnload => dying.is_some(),
        Rule::LateCall | Rule::ThreadAtExit | Rule::InFlightAtExit => is_late,
        _ => false,
    };
    let found =
        last_calls.iter().rev().find_map(with_call).or_else(|| faults.iter().find(is_to_blame));
    found.map(|(_, finding)| finding)
}
