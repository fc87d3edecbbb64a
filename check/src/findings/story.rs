//! What one process did after `main`, and which objects it had then.

use std::sync::atomic::Ordering::Relaxed;

use super::finding::{Cause, Finding, ObjectKind, Process};
use super::names::{file_name, short_name};
use super::resolve::Resolver;
use super::stack::{Role, Stack};
use super::tally;
use crate::ledger::{Event, Fault, Frame, Happening, Phase, Rule, Site, Tally};

pub struct Story {
    pub process: Process,
    pub worst_rule: Option<Rule>,
    pub steps: Vec<Step>,
    /// Those that were alive when exit began, or at the end if it never did.
    pub objects: Vec<Objects>,
    pub has_gaps: bool,
}

pub struct Step {
    pub microseconds: u64,
    pub thread: u32,
    pub act: Act,
}

pub enum Act {
    Phase(Phase),
    /// Exit handlers of one library, in a row.
    Handlers {
        library: String,
        count: u32,
        /// The GPU software that they are part of.
        vendor: Option<String>,
        /// The name of the last one's function, or of the static that it destroys.
        last: Option<String>,
        is_destructor: bool,
    },
    Call {
        stack: Stack,
        count: u32,
    },
    Fault {
        fault: Fault,
        stack: Option<Stack>,
    },
    /// A call that had not returned at the process's death.
    Inside(String),
    Death(Cause),
}

/// The objects that were made at one place.
pub struct Objects {
    pub id: u32,
    /// The id of those that they were made from.
    pub parent: u32,
    pub kind: ObjectKind,
    pub count: u64,
    pub made: Stack,
    /// How many of them were never released.
    pub leaked: u64,
}

pub fn read(resolver: &mut Resolver<'_>, death: Option<&Finding>) -> Story {
    let ledger = resolver.ledger;
    let events = ledger.events.rows();
    let what = |event: &Event| Happening::from_code(event.what.load(Relaxed));
    let key = |event: &Event| (event.thread.load(Relaxed), event.subject.load(Relaxed));
    // A fault's row says all that the row of its call does.
    let is_repeated = |&(index, event): &(usize, &Event)| {
        let next = events.get(index + 1).filter(|next| key(next) == key(event));
        what(event) == Some(Happening::Call) && next.and_then(what) == Some(Happening::Fault)
    };
    let told = events.iter().enumerate().filter(|it| !is_repeated(it));
    let mut steps: Vec<_> = told.filter_map(|(_, event)| step(resolver, event)).collect();
    if let Some(death) = death {
        let microseconds = steps.last().map_or(0, |step| step.microseconds);
        let last_thread = steps.last().map_or(ledger.pid.load(Relaxed), |step| step.thread);
        for calls in death.last_calls.iter().filter(|calls| calls.is_inside) {
            let act = Act::Inside(calls.calls.last().cloned().unwrap_or_default());
            steps.push(Step { microseconds, thread: calls.thread, act });
        }
        let thread = death.thread.as_ref().map_or(last_thread, |thread| thread.id);
        steps.push(Step { microseconds, thread, act: Act::Death(death.cause) });
    }
    let has_gaps = ledger.lost_events.load(Relaxed) != 0;
    Story {
        process: resolver.process(),
        worst_rule: None,
        steps,
        objects: objects(resolver),
        has_gaps,
    }
}

fn step(resolver: &mut Resolver<'_>, event: &Event) -> Option<Step> {
    let detail = event.detail.load(Relaxed);
    let mut stack = || Some(resolver.stack(Role::Used, Site::load(&event.subject)?));
    let act = match Happening::from_code(event.what.load(Relaxed))? {
        Happening::Phase => Act::Phase(Phase::from_code(detail)?),
        Happening::Call => Act::Call { stack: stack()?, count: event.count.load(Relaxed) },
        Happening::Fault => Act::Fault { fault: Fault::from_code(detail)?, stack: stack() },
        Happening::Handlers => handlers(resolver, event)?,
    };
    Some(Step {
        microseconds: event.microseconds.load(Relaxed),
        thread: event.thread.load(Relaxed),
        act,
    })
}

fn handlers(resolver: &mut Resolver<'_>, event: &Event) -> Option<Act> {
    let path = resolver.image(Frame::unpack(event.subject.load(Relaxed))?);
    let library = file_name(&String::from_utf8_lossy(path.as_deref().unwrap_or(b"no file"))).into();
    let vendor = resolver.ledger.text(&event.detail);
    let [function, argument] = event.handler.each_ref().map(|it| Frame::unpack(it.load(Relaxed)));
    let variable = argument.filter(|_| vendor.is_none()).and_then(|it| resolver.variable_name(it));
    let is_destructor = variable.is_some();
    let function = || resolver.locate(function.filter(|_| vendor.is_none())?).pop()?.function;
    let last = variable.or_else(function).as_deref().map(short_name);
    Some(Act::Handlers { library, count: event.count.load(Relaxed), vendor, last, is_destructor })
}

fn objects(resolver: &mut Resolver<'_>) -> Vec<Objects> {
    let ledger = resolver.ledger;
    let has_exited = ledger.phase() != Phase::Running;
    let group = |(id, tally): (u32, &Tally)| {
        let leaked = tally.count.load(Relaxed);
        let count = if has_exited { tally.count_at_exit.load(Relaxed) } else { leaked };
        if count == 0 || tally.fault() != Some(Fault::Leaked) {
            return None;
        }
        let kind = tally::kind(ledger, tally)?;
        let made = resolver.stack(Role::Made, Site::load(&tally.made)?);
        Some(Objects { id, parent: tally.parent.load(Relaxed), kind, count, made, leaked })
    };
    (1..).zip(ledger.tallies.rows()).filter_map(group).collect()
}
