//! The words for each step of an exit.

use super::frames::short_frame_text;
use super::message::{death_text, template};
use super::plain::count;
use crate::findings::{Act, Stack, Step, Story};
use crate::ledger::Phase;

pub fn story_title(story: &Story) -> String {
    format!("process {}: {}", story.process.id, story.process.arguments.join(" "))
}

pub fn step_time(step: &Step) -> String {
    format!("{:.2} ms", step.microseconds as f64 / 1000.0)
}

pub fn call_text(stack: &Stack) -> String {
    let call = stack.written_call().unwrap_or("a thread-local's destructor");
    match stack.user_frame().or(stack.variable.as_ref()) {
        Some(frame) => format!("{call} at {}", short_frame_text(frame)),
        None => call.into(),
    }
}

pub fn step_text(step: &Step) -> String {
    match &step.act {
        Act::Phase(Phase::Running) => "the program runs".into(),
        Act::Phase(Phase::Exiting) => "exit begins".into(),
        Act::Phase(Phase::DriverHandlers) => "the driver begins to shut down".into(),
        Act::Phase(Phase::ElfDestructors) => "the ELF destructors begin".into(),
        Act::Phase(Phase::Finished) => "the ELF destructors have run".into(),
        Act::Handlers { library, count: times, vendor, last, is_destructor } => {
            let text = format!("{} of {library}", count((*times).into(), "exit handler"));
            let which = if *times > 1 { ", the last" } else { "" };
            let what = if *is_destructor { "the destructor of " } else { "" };
            match (vendor, last) {
                (Some(vendor), _) => format!("{text}, which is part of {vendor}"),
                (None, Some(last)) => format!("{text}{which}: {what}{last}"),
                (None, None) => text,
            }
        }
        Act::Call { stack, count: 1 } => call_text(stack),
        Act::Call { stack, count } => format!("{}, {count} times", call_text(stack)),
        Act::Fault { fault, stack } => {
            let call = stack.as_ref().map_or("a call".into(), call_text);
            let text = template(*fault).replace("{object}", "an object").replace("{call}", &call);
            format!("{}: {text}", fault.rule().name())
        }
        Act::Inside(call) => format!("has not returned from {call}"),
        Act::Death(cause) => death_text(*cause),
    }
}
