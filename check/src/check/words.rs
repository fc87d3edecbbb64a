//! What a finding says in any format: its message, its place and its cure.

use super::attribution::{Owner, file_name, owner, short_name};
use super::finding::{Cause, Finding, Stack};
use super::supervise::signal_name;
use super::symbols::Location;
use crate::terms::{Fault, Kind, Phase, Rule, phase_text};

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn phase(cause: Cause) -> Option<Phase> {
    match cause {
        Cause::Crash { phase, .. } | Cause::Hang { phase } => phase,
        Cause::Fault(_) => None,
    }
}

pub fn object_text(kind: Kind) -> String {
    format!("{} {}", kind.api().model().name(), kind.text())
}

fn object(finding: &Finding) -> Option<String> {
    let kind = finding.kind?;
    let name = object_text(kind);
    let size = match finding.bytes {
        0 => String::new(),
        bytes => format!(" ({})", count(bytes, "byte")),
    };
    Some(match finding.handle {
        Some(handle) => format!("{name} {handle:#x}{size}"),
        None => count(finding.count, &name) + &size,
    })
}

pub fn message(finding: &Finding) -> String {
    let when = phase(finding.cause).map_or(String::new(), |it| format!(" {}", phase_text(it)));
    let fault = match finding.cause {
        Cause::Crash { signal, .. } if finding.is_in_daemon => {
            return format!(
                "killed by {} as Python ended a daemon thread that was in a library",
                signal_name(signal)
            );
        }
        Cause::Crash { signal, .. } => return format!("killed by {}{when}", signal_name(signal)),
        Cause::Hang { .. } if when.is_empty() => return "still running at the time limit".into(),
        Cause::Hang { .. } => return format!("still running at the time limit,{when}"),
        Cause::Fault(fault) => fault,
    };
    let call = finding.stack("used").and_then(Stack::written_call).unwrap_or("a call");
    if let Some(code) = finding.code {
        return format!("{call} failed with error {code}");
    }
    match object(finding) {
        Some(object) if fault == Fault::Leaked && finding.count > 1 => {
            format!("{object} were never released")
        }
        Some(object) if fault.text().contains("{object}") => {
            fault.text().replace("{call}", call).replace("{object}", &object)
        }
        Some(object) => fault.text().replace("{call}", &format!("{call} on {object}")),
        None => fault.text().replace("{call}", call),
    }
}

/// A function or variable with its line, or else with its place in its file.
pub fn frame_text(frame: &Location) -> String {
    let place = match (&frame.file, frame.line, &frame.library) {
        (Some(file), Some(line), _) => format!("{file}:{line}"),
        (_, _, Some(library)) => format!("{}+{:#x}", file_name(library), frame.offset),
        _ => format!("{:#x}", frame.offset),
    };
    match &frame.function {
        // Python's names, such as `<module>`, have nothing to shorten.
        Some(name) if frame.library.is_none() => format!("{name} ({place})"),
        Some(name) => format!("{} ({place})", short_name(name)),
        None => place,
    }
}

/// Where in the user's code a finding is, a phrase for each thing that is known.
pub fn places(finding: &Finding) -> Vec<String> {
    let Some(stack) = finding.main_stack() else { return Vec::new() };
    let is_named = |frame: &&Location| frame.function.is_some() && owner(frame) != Owner::Runtime;
    let mut named = stack.outer_frames().iter().chain(&stack.python).filter(is_named);
    let frame = stack.user_frame().or_else(|| named.next().filter(|_| stack.variable.is_none()));
    let is_ending = matches!(finding.rule, Rule::LateCall | Rule::Crash | Rule::Hang);
    // Whatever libc or the dynamic linker called is the handler or destructor to change.
    let mut own =
        stack.outer_frames().iter().filter(|it| it.function.is_some() && owner(it) == Owner::User);
    let outermost = own.next_back().filter(|&it| is_ending && Some(it) != frame);

    let mut phrases = Vec::from_iter(frame.map(|frame| format!("at {}", frame_text(frame))));
    match (&stack.variable, outermost) {
        (Some(variable), _) => {
            phrases.push(format!("in the destructor of {}", frame_text(variable)))
        }
        (None, Some(outermost)) => phrases.push(format!("under {}", frame_text(outermost))),
        (None, None) => {}
    }
    phrases.extend(stack.test.iter().map(|test| format!("in the test {test}")));
    phrases
}

pub fn cure(finding: &Finding) -> String {
    let is_python = finding.processes.iter().any(|process| process.has_python);
    let is_in_destructor = finding.main_stack().is_some_and(|stack| stack.variable.is_some());
    let by_hand = match (finding.rule, finding.cause) {
        _ if finding.is_in_daemon => "stop and join the thread before the script ends",
        (_, Cause::Fault(Fault::ExitInside)) => {
            "have the signal handler or callback set a flag, and exit from ordinary code"
        }
        (_, Cause::Fault(Fault::ReleasedMapped)) => "unmap it before its last release",
        (Rule::FailedCall, _) => {
            "look the code up in the driver's header, or suppress the call if it is only a probe"
        }
        _ if finding.culprit.is_some() => "mend the finding that led to this",
        (Rule::Crash, _) => {
            "no misuse of a driver was seen to lead to this, so start from the stack"
        }
        (Rule::Hang, _) => {
            "look at the calls that have not returned, or raise --timeout if the program is only slow"
        }
        (Rule::UseAfterRelease, _) => {
            "release the object, and its context, only after its last use"
        }
        (Rule::DoubleRelease, _) => "give the handle one owner, or retain it once for each",
        (_, Cause::Fault(Fault::AfterThreadLocals)) => {
            "make this call before the thread ends, and not in a thread-local's destructor"
        }
        (Rule::LateCall, _) if is_in_destructor => {
            "have this static let go of its GPU objects before `main` returns"
        }
        (Rule::LateCall, _) if is_python => "make this call before the script ends",
        (Rule::LateCall, _) => "make this call before `main` returns",
        (Rule::InFlightAtExit, _) => "wait for the queue and its callbacks before exit",
        (Rule::ThreadAtExit, _) => "stop and join the thread before `main` returns",
        (Rule::CallAfterFork, _) if is_python => {
            "start child processes with multiprocessing's `spawn` method, or fork before the first driver call"
        }
        (Rule::CallAfterFork, _) => "fork before the first driver call, or exec in the child",
        (Rule::CallInCallback, _) => "have the callback hand this work to a thread of your own",
        (Rule::Leak, _) if is_python => {
            "drop the last reference to it before the script ends, or suppress it if it is meant to last"
        }
        (Rule::Leak, _) => {
            "release it before `main` returns, or suppress it if it is meant to last"
        }
    };
    match (finding.is_curable, is_python) {
        (false, _) => by_hand.into(),
        (true, true) => {
            format!("{by_hand}; or call `lastcall.protect()` first, or use `lastcall run`")
        }
        (true, false) => {
            format!("{by_hand}; or call lastcall's `protect` first, or use `lastcall run`")
        }
    }
}
