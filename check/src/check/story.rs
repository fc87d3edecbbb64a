//! What one process did after `main`, and which objects it had then.

use std::sync::atomic::Ordering::Relaxed;

use super::attribution::{file_name, short_name};
use super::finding::{Finding, Process, Stack};
use super::reader::Reader;
use super::symbols::Location;
use super::words::{count, frame_text, message, object_text};
use crate::cli::printable;
use crate::ledger::{Event, Frame, Site, Tally};
use crate::terms::{Api, Fault, Happening, Phase};

pub struct Story {
    pub process: Process,
    pub steps: Vec<Step>,
    /// Those that were alive when exit began, or at the end if it never did.
    pub objects: Vec<Objects>,
    pub has_gaps: bool,
}

pub struct Step {
    pub microseconds: u64,
    pub thread: u32,
    pub class: Class,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Phase,
    Handlers,
    VendorHandlers,
    Call,
    Fault,
}

/// The objects that were made at one place.
pub struct Objects {
    pub id: u32,
    /// The id of those that they were made from.
    pub parent: u32,
    pub what: String,
    pub made: String,
    /// How many of them were never released.
    pub leaked: u64,
}

fn call_text(stack: &Stack) -> String {
    let call = stack.written_call().unwrap_or("a thread-local's destructor");
    match stack.user_frame().or(stack.variable.as_ref()) {
        Some(frame) => {
            let file = frame.file.as_deref().map(|path| file_name(path).into());
            format!("{call} at {}", frame_text(&Location { file, ..frame.clone() }))
        }
        None => call.into(),
    }
}

impl Reader<'_> {
    pub fn story(&mut self, death: Option<&Finding>) -> Story {
        let ledger = self.ledger;
        let events = ledger.events.rows();
        // A fault's row says all that the row of its call does.
        let is_repeated = |index: usize| {
            let key = |event: &Event| (event.thread.load(Relaxed), event.subject.load(Relaxed));
            let is_fault = |next: &Event| next.what.load(Relaxed) == Happening::Fault as u32;
            events
                .get(index + 1)
                .is_some_and(|next| is_fault(next) && key(next) == key(&events[index]))
                && events[index].what.load(Relaxed) == Happening::Call as u32
        };
        let told = (0..events.len()).filter(|&index| !is_repeated(index));
        let mut steps: Vec<_> = told.filter_map(|index| self.step(&events[index])).collect();
        if let Some(death) = death {
            let last = steps
                .last()
                .map_or((0, ledger.pid.load(Relaxed)), |it| (it.microseconds, it.thread));
            let thread = Some(ledger.signal_thread.load(Relaxed)).filter(|&id| id != 0);
            let inside = death.last_calls.iter().filter(|calls| calls.is_inside).filter_map(|it| {
                Some((it.thread, format!("has not returned from {}", it.calls.last()?)))
            });
            let endings = inside.chain([(thread.unwrap_or(last.1), message(death))]);
            let step =
                |(thread, text)| Step { microseconds: last.0, thread, class: Class::Fault, text };
            steps.extend(endings.map(step));
        }
        let has_gaps = ledger.lost_events.load(Relaxed) != 0;
        Story { process: self.process(), steps, objects: self.objects(), has_gaps }
    }

    fn step(&mut self, event: &Event) -> Option<Step> {
        let detail = event.detail.load(Relaxed) as usize;
        let times = event.count.load(Relaxed);
        let mut call = || Some(call_text(&self.stack("", Site::load(&event.subject)?)));
        let (class, text) = match Happening::ALL.get(event.what.load(Relaxed) as usize)? {
            Happening::Phase => (Class::Phase, phase_begins(*Phase::ALL.get(detail)?)?.into()),
            Happening::Call if times > 1 => (Class::Call, format!("{}, {times} times", call()?)),
            Happening::Call => (Class::Call, call()?),
            Happening::Fault => {
                let fault = Fault::ALL.get(detail)?;
                let text = fault.text().replace("{object}", "an object");
                let text = text.replace("{call}", &call().unwrap_or("a call".into()));
                (Class::Fault, format!("{}: {text}", fault.rule().text()))
            }
            Happening::Handlers => self.handlers(event, Api::ALL.get(detail.wrapping_sub(1)))?,
        };
        let thread = event.thread.load(Relaxed);
        Some(Step { microseconds: event.microseconds.load(Relaxed), thread, class, text })
    }

    fn handlers(&mut self, event: &Event, vendor: Option<&Api>) -> Option<(Class, String)> {
        let library = self.image(Frame::unpack(event.subject.load(Relaxed))?);
        let library =
            String::from_utf8_lossy(library.as_deref().unwrap_or(b"no file")).into_owned();
        let library = file_name(&library);
        let times = event.count.load(Relaxed);
        let text = format!("{} of {library}", count(times.into(), "exit handler"));
        if let Some(api) = vendor {
            return Some((
                Class::VendorHandlers,
                format!("{text}, of {}'s vendor", api.model().name()),
            ));
        }
        let [function, argument] =
            event.handler.each_ref().map(|it| Frame::unpack(it.load(Relaxed)));
        let name = match argument.and_then(|it| self.variable_name(it)) {
            Some(variable) => Some(format!("the destructor of {}", short_name(&variable))),
            None => self.locate(function?).pop()?.function.as_deref().map(short_name),
        };
        let separator = if times > 1 { ", the last" } else { "" };
        Some((
            Class::Handlers,
            name.map_or(text.clone(), |name| format!("{text}{separator}: {name}")),
        ))
    }

    fn objects(&mut self) -> Vec<Objects> {
        let ledger = self.ledger;
        let has_exited = ledger.phase.load(Relaxed) != Phase::Running as u32;
        let group = |(id, tally): (u32, &Tally)| {
            let leaked = tally.count.load(Relaxed);
            let alive = if has_exited { tally.count_at_exit.load(Relaxed) } else { leaked };
            if alive == 0 || tally.fault() != Some(Fault::Leaked) {
                return None;
            }
            let kind = tally.kind()?;
            let made = call_text(&self.stack("", Site::load(&tally.made)?));
            let what = count(alive, &object_text(kind));
            Some(Objects { id, parent: tally.parent.load(Relaxed), what, made, leaked })
        };
        (1..).zip(ledger.tallies.rows()).filter_map(group).collect()
    }
}

fn phase_begins(phase: Phase) -> Option<&'static str> {
    Some(match phase {
        Phase::Running => return None,
        Phase::Exiting => "exit begins",
        Phase::VendorHandlers => "the vendor's exit handlers begin",
        Phase::ElfDestructors => "the ELF destructors begin",
        Phase::Finished => "the ELF destructors have run",
    })
}

impl Story {
    pub fn title(&self) -> String {
        format!("process {}: {}", self.process.id, self.process.arguments.join(" "))
    }

    pub fn text(&self) -> String {
        let mut lines = vec![format!("lastcall: the exit of {}", self.title())];
        lines.extend(self.steps.iter().map(|step| {
            let indent = if matches!(step.class, Class::Call | Class::Fault) { "  " } else { "" };
            format!("  {:>10}  thread {}  {indent}{}", step.time(), step.thread, step.text)
        }));
        if self.steps.is_empty() {
            lines.push("  it ended without calling `exit`".into());
        }
        if self.has_gaps {
            lines.push("  there was no room for some events".into());
        }
        lines.iter().map(|line| printable(line) + "\n").collect::<String>() + "\n"
    }
}

impl Step {
    pub fn time(&self) -> String {
        format!("{:.2} ms", self.microseconds as f64 / 1000.0)
    }
}
