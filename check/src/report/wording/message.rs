//! What a finding says in any format: its message, and its place in the user's code.

use std::os::unix::process::ExitStatusExt;

use super::frames::frame_text;
use super::plain::{count, signal_name, size};
use crate::findings::names::short_name;
use crate::findings::{
    Cause, Finding, Hang, Leak, Location, Moment, ObjectKind, Outcome, Owner, Role, Stack,
    Standstill,
};
use crate::ledger::{Fault, Phase, Rule};

pub fn rule_meaning(rule: Rule) -> &'static str {
    match rule {
        Rule::Crash => "A process was killed by a signal.",
        Rule::Hang => "A process was still running at the time limit.",
        Rule::UseAfterRelease => "A GPU object or address was used after its release.",
        Rule::DoubleRelease => "A GPU object was released once too often.",
        Rule::CallbackAfterUnload => {
            "A library was closed while the driver had yet to call back into it."
        }
        Rule::LateCall => "The driver was called after it had begun to shut down.",
        Rule::InFlightAtExit => {
            "Work or a callback was unfinished when the driver began to shut down."
        }
        Rule::ThreadAtExit => "Another thread was using the driver while it shut down.",
        Rule::CallAfterFork => "A forked child called a driver that its parent had started.",
        Rule::CallInCallback => "A callback made a call that the driver forbids there.",
        Rule::Leak => "A GPU object was never released, or outlived the test that made it.",
        Rule::FailedCall => "A driver call gave an error.",
    }
}

/// With `{call}` and `{object}` to fill in.
pub(super) fn template(fault: Fault) -> &'static str {
    match fault {
        Fault::Leaked => "{object} was never released",
        Fault::ReleasedMapped => "{call} was given {object} while it was still mapped",
        Fault::Used => "{call} was given {object} after its release",
        Fault::ArgumentUsed => "{call} launched a kernel whose argument, {object}, was released",
        Fault::Orphaned => "{call} was given {object}, whose context or module is gone",
        Fault::ReleasedTwice => "{call} was given {object}, which was already released",
        Fault::AfterHandlers => "{call} was called after the driver had begun to shut down",
        Fault::AfterThreadLocals => {
            "{call} was called after the driver's thread-locals were destroyed"
        }
        Fault::WorkUnfinished => "{call} was unfinished when the driver began to shut down",
        Fault::CallbackUnfinished => {
            "the callback given to {call} was unfinished when the driver began to shut down"
        }
        Fault::ExitInside => "exit began inside {call}",
        Fault::ThreadInside => {
            "another thread was inside {call} when the driver began to shut down"
        }
        Fault::ThreadCalling => {
            "another thread called {call} after the driver had begun to shut down"
        }
        Fault::ThreadEndedLate => {
            "a thread ended after the driver had begun to shut down, too late for its thread-local to release what it had made"
        }
        Fault::ThreadCrashed => {
            "another thread crashed during exit, so late that the process may survive it"
        }
        Fault::AfterFork => "{call} was called in a child that was forked after the driver started",
        Fault::InCallback => "{call} was called in a callback, where the driver forbids it",
        Fault::CallbackUnloaded => {
            "{call} unloaded a library while the driver still owed it a callback"
        }
        Fault::Failed => "{call} failed",
    }
}

pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::Made => "made",
        Role::Released => "released",
        Role::Used => "used",
        Role::Crashed => "crashed",
        Role::Inside => "inside",
        Role::Last => "last",
        Role::Stuck => "stuck",
    }
}

pub fn leak_name(leak: Leak) -> &'static str {
    match leak {
        Leak::PiledUp => "piled-up",
        Leak::Lost => "lost",
        Leak::Kept => "kept",
    }
}

pub fn kind_text(kind: &ObjectKind) -> String {
    format!("{} {}", kind.api, kind.noun)
}

pub fn outcome_text(outcome: &Outcome) -> String {
    match (outcome.status.and_then(|it| it.code()), outcome.status.and_then(|it| it.signal())) {
        _ if outcome.interrupted.is_some() => "the run was interrupted".into(),
        (Some(code), _) => format!("the program exited with status {code}"),
        (_, Some(signal)) => format!("the program was killed by {}", signal_name(signal)),
        _ => "the program ran out of time".into(),
    }
}

fn moment_text(moment: Moment) -> &'static str {
    match moment.phase {
        _ if moment.is_python_ending => "while Python was ending",
        Phase::Running => "before exit",
        Phase::Exiting => "in the exit handlers and static destructors",
        Phase::DriverHandlers => "after the driver had begun to shut down",
        Phase::ElfDestructors => "in the ELF destructors",
        Phase::Finished => "after the ELF destructors",
    }
}

/// What a crash or a hang was, and when.
pub(super) fn death_text(cause: Cause) -> String {
    let when = cause.moment().map(moment_text);
    match (cause, when) {
        (Cause::Crash { signal, .. }, Some(when)) => {
            format!("killed by {} {when}", signal_name(signal))
        }
        (Cause::Crash { signal, .. }, None) => format!("killed by {}", signal_name(signal)),
        (_, Some(when)) => format!("still running at the time limit, {when}"),
        (_, None) => "still running at the time limit".into(),
    }
}

fn hang_text(cause: Cause, hang: &Hang) -> String {
    let place = match hang.standstill {
        Standstill::InMain => "in `main`".into(),
        Standstill::PythonThreads => {
            "with Python waiting for its threads after the script's end".into()
        }
        Standstill::AfterMainThread => "with other threads left after the main one".into(),
        Standstill::OnlyDriverThreads => "with only the driver's threads left".into(),
        Standstill::Ending | Standstill::Unknown => {
            let mut stacks = hang.groups.iter().filter_map(|group| group.stack.as_ref());
            match stacks.find_map(|stack| stack.variable.as_ref()?.function.as_deref()) {
                Some(name) => format!("in the destructor of {}", short_name(name)),
                None => return death_text(cause),
            }
        }
    };
    format!("still running at the time limit, {place}")
}

fn object_text(finding: &Finding) -> Option<String> {
    let name = kind_text(finding.kind.as_ref()?);
    let size =
        if finding.bytes == 0 { String::new() } else { format!(" ({})", size(finding.bytes)) };
    Some(match finding.handle {
        Some(handle) => format!("{name} {handle:#x}{size}"),
        None => count(finding.count, &name) + &size,
    })
}

pub fn message(finding: &Finding) -> String {
    let fault = match (finding.cause, &finding.hang) {
        (Cause::Fault(fault), _) => fault,
        (Cause::Crash { signal, .. }, _) if finding.is_in_daemon => {
            let signal = signal_name(signal);
            return format!(
                "killed by {signal} as Python ended a daemon thread that was in a library"
            );
        }
        (cause, Some(hang)) => return hang_text(cause, hang),
        (cause, None) => return death_text(cause),
    };
    let call = finding.stack(Role::Used).and_then(Stack::written_call).unwrap_or("a call");
    if let Some(code) = finding.code {
        return format!("{call} failed with error {code}");
    }
    let template = template(fault);
    match object_text(finding) {
        Some(object) if finding.only_outlived_test => format!("{object} outlived the test"),
        Some(object) if fault == Fault::Leaked && finding.count > 1 => {
            format!("{object} were never released")
        }
        Some(object) if template.contains("{object}") => {
            template.replace("{call}", call).replace("{object}", &object)
        }
        Some(object) => template.replace("{call}", &format!("{call} on {object}")),
        None => template.replace("{call}", call),
    }
}

/// The frame that a finding is said to be at, if there is one worth naming.
fn headline_frame(stack: &Stack) -> Option<&Location> {
    let is_named = |frame: &&Location| frame.function.is_some() && frame.owner != Owner::Runtime;
    let mut named = stack.outer_frames().iter().chain(&stack.python).filter(is_named);
    let typed = || {
        stack.python.iter().find(|it| matches!(it.file.as_deref(), Some("<string>" | "<stdin>")))
    };
    stack.user_frame().or_else(typed).or_else(|| named.next().filter(|_| stack.variable.is_none()))
}

/// The line of the user's that best stands for a stack.
pub fn main_frame(stack: &Stack) -> Option<&Location> {
    stack.user_frame().into_iter().chain(&stack.variable).find(|frame| frame.line > Some(0))
}

/// Where in the user's code a finding is, a phrase for each thing that is known.
pub fn places(finding: &Finding) -> Vec<String> {
    let Some(stack) = finding.main_stack() else { return Vec::new() };
    let frame = headline_frame(stack);
    let is_ending = matches!(finding.rule(), Rule::LateCall | Rule::Crash);
    // Whatever libc or the dynamic linker called is the handler or destructor to change.
    let mut own =
        stack.outer_frames().iter().filter(|it| it.function.is_some() && it.owner == Owner::User);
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
