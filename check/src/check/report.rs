//! Writes findings for people.

use super::attribution::{Owner, file_name, owner};
use super::finding::{Cause, Finding, Findings, Process, Stack};
use super::story::Story;
use super::supervise::Ending;
use super::symbols::Location;
use super::words::{count, cure, frame_text, message, places};
use super::{leaks, suppress};
use crate::cli::printable;
use crate::terms::{Fault, Rule};

/// How many frames of a stack are printed, unless the user says. The JSON has all of them.
pub const DEPTH: usize = 10;
const LONGEST_COMMAND_LINE: usize = 120;

/// At most `depth` lines of frames. Runtimes' frames are left out, unless `depth` is zero.
fn frame_lines(frames: &[Location], depth: usize) -> Vec<String> {
    let line = |frame| format!("      at {}", frame_text(frame));
    if depth == 0 {
        return frames.iter().map(line).collect();
    }
    let mut shown: Vec<_> = frames.iter().filter(|it| owner(it) != Owner::Runtime).collect();
    if shown.is_empty() {
        shown.extend(frames);
    }
    // The libraries' frames that come first must not crowd out the user's.
    let first_own = shown.iter().position(|it| owner(it) == Owner::User).unwrap_or(0);
    let crowding = depth / 3..first_own;
    let mut lines = Vec::new();
    let mut room = depth;
    if shown.len() > depth && crowding.len() > 1 {
        lines.extend(shown.drain(..first_own).take(crowding.start).map(line));
        lines.push(format!("      through {} of libraries", count(crowding.len() as u64, "frame")));
        room -= crowding.start;
    }
    lines.extend(shown.iter().take(room).map(|&frame| line(frame)));
    if shown.len() > room {
        lines.push(format!("      and {}", count((shown.len() - room) as u64, "more frame")));
    }
    lines
}

fn stack_lines(stack: &Stack, depth: usize) -> Vec<String> {
    let call = match (stack.written_call(), stack.call.as_deref()) {
        (Some(written), Some(call)) if written != call => {
            Some(format!("{written}, through {call}"))
        }
        (written, _) => written.map(Into::into),
    };
    let mut lines = vec![match (stack.role, call) {
        ("inside", Some(call)) => format!("  not returned from {call}"),
        ("last", Some(call)) => format!("  the thread was last seen in {call}"),
        (role, Some(call)) => format!("  {role} by {call}"),
        (role, None) => format!("  {role}"),
    }];
    let native = if depth == 0 { &stack.frames } else { stack.outer_frames() };
    if depth == 0 || stack.python.is_empty() || native.iter().any(|it| owner(it) != Owner::Runtime)
    {
        lines.extend(frame_lines(native, depth));
    }
    if !stack.python.is_empty() {
        lines.push("    from Python".into());
        lines.extend(frame_lines(&stack.python, depth));
    }
    lines
}

fn process_line(processes: &[Process]) -> Option<String> {
    let (first, others) = processes.split_first()?;
    let mut words = first.arguments.join(" ");
    if let Some((end, _)) = words.char_indices().nth(LONGEST_COMMAND_LINE) {
        words.replace_range(end.., "...");
    }
    let ranks: Vec<_> = processes.iter().filter_map(|it| Some(it.rank?.to_string())).collect();
    let mut line = format!("  in process {}", first.id);
    if !others.is_empty() {
        line += &format!(" and {}", count(others.len() as u64, "other"));
    }
    if !ranks.is_empty() {
        line += &format!(", MPI rank {}", ranks.join(", "));
    }
    Some(format!("{line}: {words}"))
}

pub fn finding_lines(findings: &Findings, finding: &Finding, depth: usize) -> Vec<String> {
    let mut notes = vec![format!("in {}", file_name(&finding.program))];
    if finding.count > 1 && finding.cause != Cause::Fault(Fault::Leaked) {
        notes.push(count(finding.count, "time"));
    }
    notes.extend(finding.leak.map(|leak| leak.text().into()));
    if findings.runs > 1 {
        notes.push(format!("{} of {} runs", finding.runs, findings.runs));
    }
    let rule = finding.rule.text();
    let mut lines = vec![format!("lastcall: {rule}: {} [{}]", message(finding), notes.join(", "))];
    lines.extend(places(finding).iter().map(|place| format!("  {place}")));
    let identity = finding.identity();
    let effects = findings.iter().filter(|it| it.culprit.as_deref() == Some(&identity));
    let deaths = effects.filter(|it| it.rule != Rule::Leak);
    lines.extend(deaths.take(1).map(|death| format!("  the process was then {}", message(death))));
    if let Some(culprit) = findings.culprit_of(finding) {
        lines.push(format!("  after the {}: {}", culprit.rule.text(), message(culprit)));
    }
    lines.extend(process_line(&finding.processes));
    lines.extend(finding.stacks.iter().flat_map(|stack| stack_lines(stack, depth)));
    for last in &finding.last_calls {
        let state = if last.is_inside { " (not returned)" } else { "" };
        lines.push(format!(
            "  last calls of thread {}: {}{state}",
            last.thread,
            last.calls.join(", ")
        ));
    }
    lines.extend([format!("  cure: {}", cure(finding)), String::new()]);
    lines
}

pub fn text(findings: &Findings, endings: &[Ending], depth: usize, has_timeline: bool) -> String {
    let join = |lines: Vec<String>| lines.iter().map(|it| printable(it) + "\n").collect::<String>();
    let each = findings.causes_first().into_iter();
    let mut text: String = each.map(|it| join(finding_lines(findings, it, depth))).collect();
    if has_timeline {
        text.extend(findings.stories.iter().map(Story::text));
    }
    text + &join(summary(findings, endings))
}

/// The report's last lines.
pub fn summary(findings: &Findings, endings: &[Ending]) -> Vec<String> {
    let mut lines = leaks::summary(findings);
    let frameworks = suppress::frameworks_among(findings).into_iter();
    lines.extend(frameworks.map(|name| {
        format!("lastcall: `--framework {name}` leaves out what {name} keeps on purpose")
    }));
    lines.extend(
        findings
            .unused_suppressions
            .iter()
            .map(|line| format!("lastcall: unused suppression: {line}")),
    );
    if findings.is_incomplete {
        lines.push("lastcall: the program has more call sites or threads than can be recorded, so findings may be missing".into());
    }
    lines.extend(findings.unseen.iter().map(|sentence| format!("lastcall: {sentence}")));
    let mut summary = match findings.iter().count() as u64 {
        0 if !findings.unseen.is_empty() => "the check is incomplete".to_owned(),
        0 if findings.calls == 0 => "no CUDA or OpenCL call was seen".to_owned(),
        0 => format!("no findings in {}", count(findings.calls, "driver call")),
        found => format!("{} in {}", count(found, "finding"), count(findings.calls, "driver call")),
    };
    if findings.suppressed() > 0 {
        summary += &format!(", {} suppressed", findings.suppressed());
    }
    let failed = endings
        .iter()
        .filter(|ending| !ending.status.is_some_and(|status| status.success()))
        .count();
    lines.push(match endings {
        [ending] => format!("lastcall: {summary}; {ending}"),
        _ => {
            format!("lastcall: {summary}; the program failed in {failed} of {} runs", endings.len())
        }
    });
    lines
}
