//! Writes findings as JSON, in schema 1. Fields are only ever added to it.

use serde_json::{Value, json};

use super::values::{self, frame, process};
use super::wording::{Report, cure, leak_name, message, role_name};
use crate::findings::{
    Finding, Findings, GpuLibrary, LastCalls, Stack, Standstill, Thread, ThreadGroup,
};
use crate::ledger::{Phase, Wait};

pub fn write(report: &Report<'_>) -> String {
    let Report { findings, outcomes, .. } = *report;
    let outcome = outcomes.iter().find(|it| it.failure().is_some()).or(outcomes.last());
    let status = outcome.and_then(|outcome| outcome.status);
    let document = json!({
        "schema": 1,
        "findings": findings.all().iter().map(|it| finding(findings, it)).collect::<Value>(),
        "runs": findings.runs,
        "calls": findings.calls,
        "suppressed": findings.suppressed(),
        "unused_suppressions": findings.unused_suppressions,
        "status": status.map(values::status),
    });
    format!("{document:#}\n")
}

fn finding(findings: &Findings, finding: &Finding) -> Value {
    let object = finding.kind.as_ref().map(|kind| {
        let handle = finding.handle.map(|handle| format!("{handle:#x}"));
        let bytes = Some(finding.bytes).filter(|&it| it != 0);
        json!({ "api": kind.api, "kind": kind.noun, "handle": handle, "bytes": bytes })
    });
    let last_calls =
        |it: &LastCalls| json!({ "thread": it.thread, "calls": it.calls, "inside": it.is_inside });
    let moment = finding.cause.moment();
    let phase = moment.map(|moment| match moment.phase {
        Phase::Running => "running",
        Phase::Exiting => "exit-handlers",
        Phase::DriverHandlers => "vendor-handlers",
        Phase::ElfDestructors | Phase::Finished => "elf-destructors",
    });
    let ended = finding.late_use.iter().flat_map(|late_use| &late_use.ended);
    let library = |it: &GpuLibrary| json!({ "library": it.path, "part_of": it.part_of });
    let hang = finding.hang.as_ref().map(|hang| {
        let place = match hang.standstill {
            Standstill::InMain => "main",
            Standstill::PythonThreads => "python-threads",
            Standstill::Ending => "ending",
            Standstill::AfterMainThread => "other-threads",
            Standstill::OnlyDriverThreads => "driver-threads",
            Standstill::Unknown => "unknown",
        };
        json!({ "place": place, "groups": hang.groups.iter().map(group).collect::<Value>() })
    });
    json!({
        "rule": finding.rule().name(),
        "message": message(finding),
        "cure": cure(finding),
        "program": finding.program,
        "processes": finding.processes.iter().map(process).collect::<Value>(),
        "count": finding.count,
        "runs": finding.runs,
        "object": object,
        "code": finding.code,
        "leak": finding.leak.map(leak_name),
        "outlived_test": finding.only_outlived_test,
        "library": finding.main_stack().map(Stack::library),
        "stacks": finding.stacks.iter().map(stack).collect::<Value>(),
        "phase": phase,
        "python_ending": moment.map(|moment| moment.is_python_ending),
        "thread": finding.thread.as_ref().map(thread),
        "ended_libraries": ended.map(library).collect::<Value>(),
        "hang": hang,
        "caused_by": findings.place_of_culprit(finding),
        "last_calls": finding.last_calls.iter().map(last_calls).collect::<Value>(),
    })
}

fn thread(thread: &Thread) -> Value {
    json!({ "id": thread.id, "name": thread.name, "main": thread.is_main, "driver": thread.started_by })
}

fn group(group: &ThreadGroup) -> Value {
    let wait = group.wait.map(|(wait, thread)| {
        json!({ "thread": thread, "by": if wait == Wait::Join { "join" } else { "mutex" } })
    });
    json!({
        "threads": group.threads.iter().map(thread).collect::<Value>(),
        "stack": group.stack.as_ref().map(stack),
        "waits_for": wait,
    })
}

fn stack(stack: &Stack) -> Value {
    json!({
        "role": role_name(stack.role),
        "call": stack.call,
        "written_call": stack.written_call(),
        "user_frame": stack.user_frame().map(frame),
        "frames": stack.frames.iter().map(frame).collect::<Value>(),
        "python_frames": stack.python.iter().map(frame).collect::<Value>(),
        "destructor_of": stack.variable.as_ref().map(frame),
        "test": stack.test,
    })
}
