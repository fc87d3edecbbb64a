//! The lines that tell of one finding.

use std::collections::HashSet;
use std::slice;

use super::cure::cure;
use super::frames::{frame_lines, frame_text};
use super::message::{leak_name, message, places, role_name};
use super::plain::count;
use super::summary::Report;
use crate::findings::names::{file_name, short_name};
use crate::findings::{
    Cause, Finding, GpuLibrary, LateUse, Process, Role, Stack, Thread, ThreadGroup,
};
use crate::ledger::{Fault, Wait};

/// How many lines a stack gets, unless the user says. The JSON has every frame.
const DEPTH: usize = 10;
/// For a leak, of which there are often many, and for a thread that a driver started.
const SHORT_DEPTH: usize = 4;
const LONGEST_COMMAND_LINE: usize = 120;
const MOST_NAMED_THREADS: usize = 4;

/// The first line is the headline, without the command's name.
pub fn finding_lines(report: &Report<'_>, finding: &Finding) -> Vec<String> {
    let findings = report.findings;
    let mut notes = vec![format!("in {}", file_name(&finding.program))];
    if finding.count > 1 && finding.leak.is_none() {
        notes.push(count(finding.count, "time"));
    }
    notes.extend(finding.leak.map(|leak| leak_name(leak).into()));
    if findings.runs > 1 {
        notes.push(format!("{} of {} runs", finding.runs, findings.runs));
    }
    let headline =
        format!("{}: {} [{}]", finding.rule().name(), message(finding), notes.join(", "));

    let mut lines = places(finding);
    lines.extend(
        findings.death_after(finding).map(|it| format!("the process was then {}", message(it))),
    );
    if let Some(culprit) = findings.culprit_of(finding) {
        lines.push(format!("after the {}: {}", culprit.rule().name(), message(culprit)));
    }
    lines.extend(finding.late_use.as_ref().map(|late_use| late_use_line(finding, late_use)));
    lines.extend(process_line(&finding.processes));
    match &finding.hang {
        Some(hang) => {
            for (index, group) in hang.groups.iter().enumerate() {
                lines.extend(group_lines(finding, group, index == 0, report.depth));
            }
        }
        None => lines.extend(stacks_lines(finding, report.depth)),
    }
    lines.push(format!("cure: {}", cure(finding)));
    [headline].into_iter().chain(lines.into_iter().map(|line| format!("  {line}"))).collect()
}

fn late_use_line(finding: &Finding, late_use: &LateUse) -> String {
    let name = |library: &GpuLibrary| match library.is_linked_in {
        true => format!("{} (linked into {})", library.part_of, file_name(&library.path)),
        false => format!("{} ({})", file_name(&library.path), library.part_of),
    };
    let mut parts = HashSet::new();
    let distinct = late_use.ended.iter().filter(|library| parts.insert(&library.part_of));
    let ended = distinct.map(name).collect::<Vec<_>>().join(" and ");
    let Some(thread) = &late_use.user else {
        return format!("{ended} crashed after it had begun to shut down");
    };
    let variable =
        finding.main_stack().and_then(|stack| stack.variable.as_ref()?.function.as_deref());
    let user = match variable {
        Some(name) => format!("the destructor of {}", short_name(name)),
        None => threads_text(slice::from_ref(thread)),
    };
    match &late_use.used {
        None => format!("{user} failed after {ended} had begun to shut down"),
        Some(used) if late_use.ended.contains(used) => {
            format!("{user} used {ended}, which had begun to shut down")
        }
        Some(used) => format!("{user} used {} after {ended} had begun to shut down", name(used)),
    }
}

fn process_line(processes: &[Process]) -> Option<String> {
    let (first, others) = processes.split_first()?;
    let mut words = first.arguments.join(" ");
    if let Some((end, _)) = words.char_indices().nth(LONGEST_COMMAND_LINE) {
        words.replace_range(end.., "...");
    }
    let ranks: Vec<_> = processes.iter().filter_map(|it| Some(it.rank?.to_string())).collect();
    let mut line = format!("in process {}", first.id);
    if !others.is_empty() {
        line += &format!(" and {}", count(others.len() as u64, "other"));
    }
    if !ranks.is_empty() {
        line += &format!(", MPI rank {}", ranks.join(", "));
    }
    Some(format!("{line}: {words}"))
}

fn indented_frames(stack: &Stack, depth: usize) -> impl Iterator<Item = String> {
    frame_lines(stack, depth).into_iter().map(|line| format!("    {line}"))
}

fn stacks_lines(finding: &Finding, depth: Option<usize>) -> Vec<String> {
    let depth = depth.unwrap_or(if finding.leak.is_some() { SHORT_DEPTH } else { DEPTH });
    let mut lines = Vec::new();
    for stack in &finding.stacks {
        lines.push(stack_title(finding, stack));
        lines.extend(indented_frames(stack, depth));
    }
    for last in &finding.last_calls {
        let state = if last.is_inside { " (not returned)" } else { "" };
        lines.push(format!(
            "last calls of thread {}: {}{state}",
            last.thread,
            last.calls.join(", ")
        ));
    }
    lines
}

fn stack_title(finding: &Finding, stack: &Stack) -> String {
    let call = match (stack.written_call(), stack.call.as_deref()) {
        (Some(written), Some(call)) if written != call => {
            Some(format!("{written}, through {call}"))
        }
        (written, _) => written.map(Into::into),
    };
    let is_unloaded = finding.cause == Cause::Fault(Fault::CallbackUnloaded);
    match (stack.role, call) {
        (Role::Crashed, call) => {
            let thread = finding
                .thread
                .as_ref()
                .map(|it| format!(" on {}", threads_text(slice::from_ref(it))));
            let call = call.map(|call| format!(", in {call}"));
            format!("crashed{}{}", thread.unwrap_or_default(), call.unwrap_or_default())
        }
        (Role::Made, Some(call)) if is_unloaded => format!("the callback was set by {call}"),
        (Role::Used, Some(call)) if is_unloaded => format!("its library was unloaded by {call}"),
        (Role::Inside, Some(call)) => format!("not returned from {call}"),
        (Role::Last, Some(call)) => format!("the thread was last seen in {call}"),
        (role, Some(call)) => format!("{} by {call}", role_name(role)),
        (Role::Used, None) if finding.late_use.is_some() => "the thread that used it".into(),
        (role, None) => role_name(role).into(),
    }
}

/// Names threads that the same driver, or none, has started.
fn threads_text(threads: &[Thread]) -> String {
    let name = |thread: &Thread| match &thread.name {
        Some(name) => format!("{} \"{name}\"", thread.id),
        None => thread.id.to_string(),
    };
    let mut names: Vec<_> = threads.iter().take(MOST_NAMED_THREADS).map(name).collect();
    names.extend((threads.len() > MOST_NAMED_THREADS).then(|| "...".into()));
    let names = names.join(", ");
    let driver = threads.first().and_then(|thread| thread.started_by.as_ref());
    let of_driver = driver.map(|api| format!(" of the {api} driver")).unwrap_or_default();
    match threads {
        [thread] if thread.is_main => format!("the main thread {}", thread.id),
        [_] => format!("thread {names}{of_driver}"),
        _ => format!("{} threads{of_driver} ({names})", threads.len()),
    }
}

fn group_lines(
    finding: &Finding,
    group: &ThreadGroup,
    is_first: bool,
    depth: Option<usize>,
) -> Vec<String> {
    let is_one = group.threads.len() == 1;
    let verb = |one: &'static str, several: &'static str| if is_one { one } else { several };
    let mut facts = Vec::new();
    if is_first {
        facts.push(format!("{} up the exit", verb("holds", "hold")));
    }
    let variable = group.stack.as_ref().and_then(|stack| stack.variable.as_ref());
    facts.extend(variable.map(|it| format!("is in the destructor of {}", frame_text(it))));
    let is_member = |id| group.threads.iter().any(|thread| thread.id == id);
    let inside = finding.last_calls.iter().find(|last| last.is_inside && is_member(last.thread));
    if let Some(call) = inside.and_then(|last| last.calls.last()) {
        let call = group.stack.as_ref().and_then(Stack::written_call).unwrap_or(call);
        facts.push(format!("{} not returned from {call}", verb("has", "have")));
    }
    facts.extend(group.wait.map(|(wait, id)| match wait {
        Wait::Join => format!("{} for thread {id} to end", verb("waits", "wait")),
        Wait::Mutex => format!("{} for a mutex that thread {id} holds", verb("waits", "wait")),
    }));
    if group.stack.is_none() {
        facts.push(format!("gave no answer, as when {} signals", verb("it blocks", "they block")));
    }

    let title = format!("{} {}", threads_text(&group.threads), facts.join(", and "));
    let is_minor = !is_first && group.threads[0].started_by.is_some();
    let depth = depth.unwrap_or(if is_minor { SHORT_DEPTH } else { DEPTH });
    let frames = group.stack.iter().flat_map(|stack| indented_frames(stack, depth));
    [title.trim_end().into()].into_iter().chain(frames).collect()
}
