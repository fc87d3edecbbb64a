//! Writes findings as JSON.

use std::os::unix::process::ExitStatusExt;

use serde_json::{Value, json};

use super::finding::{Finding, Findings, LastCalls, Process, Stack};
use super::leaks::{self, Leak};
use super::supervise::Ending;
use super::symbols::Location;
use super::words::{cure, message, phase};
use crate::terms::Phase;

fn frame(frame: &Location) -> Value {
    let Location { function, file, line, library, offset } = frame;
    let offset = (library.is_some() || file.is_none()).then(|| format!("{offset:#x}"));
    json!({ "function": function, "file": file, "line": line, "library": library, "offset": offset })
}

fn stack(stack: &Stack) -> Value {
    json!({
        "role": stack.role,
        "call": stack.call,
        "written_call": stack.written_call(),
        "user_frame": stack.user_frame().map(frame),
        "frames": stack.frames.iter().map(frame).collect::<Value>(),
        "python_frames": stack.python.iter().map(frame).collect::<Value>(),
        "destructor_of": stack.variable.as_ref().map(frame),
        "test": stack.test,
    })
}

fn finding(findings: &Findings, finding: &Finding) -> Value {
    let object = finding.kind.map(|kind| {
        let handle = finding.handle.map(|handle| format!("{handle:#x}"));
        let bytes = Some(finding.bytes).filter(|&it| it != 0);
        json!({ "api": kind.api().model().name(), "kind": kind.text(), "handle": handle, "bytes": bytes })
    });
    let last_calls = |last: &LastCalls| json!({ "thread": last.thread, "calls": last.calls, "inside": last.is_inside });
    let process = |it: &Process| json!({ "id": it.id, "arguments": it.arguments, "rank": it.rank });
    let phase = phase(finding.cause).map(|phase| match phase {
        Phase::Running => "running",
        Phase::Exiting => "exit-handlers",
        Phase::VendorHandlers => "vendor-handlers",
        Phase::ElfDestructors | Phase::Finished => "elf-destructors",
    });
    let culprit = findings.culprit_of(finding);
    json!({
        "rule": finding.rule.text(),
        "message": message(finding),
        "cure": cure(finding),
        "program": finding.program,
        "processes": finding.processes.iter().map(process).collect::<Value>(),
        "count": finding.count,
        "runs": finding.runs,
        "object": object,
        "code": finding.code,
        "leak": finding.leak.map(Leak::text),
        "library": finding.main_stack().map(leaks::library),
        "stacks": finding.stacks.iter().map(stack).collect::<Value>(),
        "phase": phase,
        "caused_by": culprit.and_then(|culprit| findings.iter().position(|it| std::ptr::eq(it, culprit))),
        "last_calls": finding.last_calls.iter().map(last_calls).collect::<Value>(),
    })
}

pub fn document(findings: &Findings, endings: &[Ending]) -> Value {
    let status = endings
        .iter()
        .find(|it| it.failure().is_some())
        .or(endings.last())
        .and_then(|it| it.status);
    let status = status.map(|status| json!({ "code": status.code(), "signal": status.signal() }));
    json!({
        "schema": 1,
        "findings": findings.iter().map(|it| finding(findings, it)).collect::<Value>(),
        "runs": findings.runs,
        "calls": findings.calls,
        "suppressed": findings.suppressed(),
        "unused_suppressions": findings.unused_suppressions,
        "status": status,
    })
}
