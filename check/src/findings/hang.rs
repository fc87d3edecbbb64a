//! Reads where each thread of a process was at the time limit, and which one holds up the exit.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::crash::{self, Faults};
use super::finding::{Cause, Finding, Hang, Standstill, ThreadGroup};
use super::names::file_name;
use super::outcome::LiveProcess;
use super::resolve::Resolver;
use super::stack::Role;
use crate::ledger::{Phase, Snapshot, Wait};

pub fn read(resolver: &mut Resolver<'_>, process: &LiveProcess, faults: &Faults<'_>) -> Finding {
    let ledger = resolver.ledger;
    // A thread's last snapshot is the one that was asked for.
    let snapshots: BTreeMap<_, _> =
        ledger.snapshots.rows().iter().map(|it| (it.thread.load(Relaxed), it)).collect();
    // Each group has one thread for now.
    let mut threads: Vec<_> = process
        .threads
        .iter()
        .map(|thread| {
            let is_named = !file_name(&process.program).starts_with(&thread.name);
            let snapshot = snapshots.get(&thread.id);
            ThreadGroup {
                threads: vec![crash::thread(
                    ledger,
                    thread.id,
                    is_named.then(|| thread.name.clone()),
                )],
                stack: snapshot.map(|snapshot| resolver.snapshot(Role::Stuck, snapshot)),
                wait: snapshot.and_then(|snapshot| wait(snapshot, process)),
                is_deadlocked: false,
            }
        })
        .collect();

    let has_exit_begun = ledger.phase() != Phase::Running;
    let ending_thread =
        if has_exit_begun { ledger.exiting_thread.load(Relaxed) } else { process.id };
    let moment = crash::moment(ledger, snapshots.get(&ending_thread).copied());
    let standstill = match find(&threads, ending_thread).map(|at| &threads[at].stack) {
        _ if has_exit_begun || moment.is_python_ending => Standstill::Ending,
        None if threads.iter().all(is_drivers) => Standstill::OnlyDriverThreads,
        None => Standstill::AfterMainThread,
        Some(None) => Standstill::Unknown,
        Some(Some(stack)) => {
            match stack.python.last().and_then(|frame| frame.function.as_deref()) {
                Some("_shutdown") => Standstill::PythonThreads,
                _ => Standstill::InMain,
            }
        }
    };
    if standstill == Standstill::PythonThreads
        && let Some(main) = find(&threads, ending_thread)
    {
        let awaited = ledger.awaited_threads.rows().iter().map(|id| id.load(Relaxed));
        let mut others = awaited.filter(|&id| id != ending_thread && find(&threads, id).is_some());
        threads[main].wait = others.next().map(|id| (Wait::Join, id));
    }

    let groups = group(put_in_order(threads, ending_thread));
    let mut finding = resolver.finding(Cause::Hang { moment: Some(moment) });
    finding.stacks.extend(groups.first().and_then(|group| group.stack.clone()));
    finding.hang = Some(Hang { standstill, groups });
    crash::add_calls(resolver, &mut finding, None, faults);
    finding
}

/// The probe goes by the look of a futex call, so the id must be a thread's.
fn wait(snapshot: &Snapshot, process: &LiveProcess) -> Option<(Wait, u32)> {
    let wait = Wait::from_code(snapshot.wait.load(Relaxed).checked_sub(1)?)?;
    let id = snapshot.awaited.load(Relaxed);
    process.threads.iter().any(|thread| thread.id == id).then_some((wait, id))
}

fn find(threads: &[ThreadGroup], id: u32) -> Option<usize> {
    threads.iter().position(|group| group.threads[0].id == id)
}

fn is_drivers(group: &ThreadGroup) -> bool {
    group.threads[0].started_by.is_some()
}

/// Follows the waits from the thread that is to end the process. The last of that chain comes first,
/// then those that wait for it, the program's other threads, the driver's, and those with no answer.
fn put_in_order(mut threads: Vec<ThreadGroup>, ending_thread: u32) -> Vec<ThreadGroup> {
    let mut chain = Vec::<ThreadGroup>::new();
    let mut next = Some(ending_thread);
    while let Some(at) = next.and_then(|id| find(&threads, id)) {
        let thread = threads.remove(at);
        next = thread.wait.map(|(_, id)| id);
        chain.push(thread);
    }
    if let Some(start) = next.and_then(|id| find(&chain, id)) {
        chain[start..].iter_mut().for_each(|thread| thread.is_deadlocked = true);
    }
    threads.sort_by_key(|thread| (is_drivers(thread), thread.stack.is_none()));
    chain.into_iter().rev().chain(threads).collect()
}

fn group(threads: Vec<ThreadGroup>) -> Vec<ThreadGroup> {
    let mut groups = Vec::<ThreadGroup>::new();
    for single in threads {
        let is_same = |group: &&mut ThreadGroup| {
            (&group.stack, group.wait) == (&single.stack, single.wait)
                && group.threads[0].started_by == single.threads[0].started_by
        };
        match groups.iter_mut().find(is_same) {
            Some(group) => group.threads.extend(single.threads),
            None => groups.push(single),
        }
    }
    groups
}
