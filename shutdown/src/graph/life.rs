//! How far a graph is on its way from running to shut down, and what waits for that.

use std::mem;
use std::panic::Location;

use crate::exec::Job;
use crate::exec::sync::ThreadId;
use crate::gate::Record;
use crate::report::{Contents, Report};

/// A program whose callbacks keep panicking must not fill its memory with the messages.
const MOST_NOTES: usize = 100;

pub(crate) struct Hook {
    pub(crate) caller: &'static Location<'static>,
    pub(crate) run: Job,
}

/// What a shutdown came to.
#[derive(Clone)]
pub(crate) struct Conclusion {
    pub(crate) report: Report,
    /// The deadline passed with work or calls unfinished.
    pub(crate) overran: bool,
}

#[derive(Default)]
enum Stage {
    #[default]
    Running,
    /// The coordinator is `None` if the library's threads take turns at it.
    ShuttingDown {
        coordinator: Option<ThreadId>,
    },
    Over(Conclusion),
}

#[derive(Default)]
pub(crate) struct Life {
    stage: Stage,
    requests: usize,
    /// Oldest first.
    hooks: Vec<Hook>,
    /// The hook that has begun and not returned, and its thread.
    running_hook: Option<(&'static Location<'static>, &'static Record)>,
    notes: Vec<String>,
}

impl Life {
    /// Counts a request, unless shutdown has begun.
    pub(super) fn begin_request(&mut self) -> bool {
        let is_running = matches!(self.stage, Stage::Running);
        self.requests += usize::from(is_running);
        is_running
    }

    /// Returns whether a shutdown may have been waiting for this one alone.
    pub(super) fn end_request(&mut self) -> bool {
        self.requests -= 1;
        self.requests == 0 && matches!(self.stage, Stage::ShuttingDown { .. })
    }

    pub(crate) fn requests(&self) -> usize {
        self.requests
    }

    /// Adds a hook, or hands it back if shutdown has begun.
    pub(super) fn add_hook(&mut self, hook: Hook) -> Result<(), Hook> {
        if !matches!(self.stage, Stage::Running) {
            return Err(hook);
        }
        self.hooks.push(hook);
        Ok(())
    }

    pub(crate) fn has_hooks(&self) -> bool {
        !self.hooks.is_empty()
    }

    /// Takes the newest hook, which counts as unfinished until [`end_hook`](Self::end_hook).
    pub(crate) fn begin_hook(&mut self, runner: &'static Record) -> Option<Hook> {
        let hook = self.hooks.pop()?;
        self.running_hook = Some((hook.caller, runner));
        Some(hook)
    }

    pub(crate) fn end_hook(&mut self) {
        self.running_hook = None;
    }

    pub(super) fn add_note(&mut self, note: &str) {
        if self.notes.len() < MOST_NOTES {
            self.notes.push(note.into());
        }
    }

    /// Returns whether this call is the one that begins the shutdown.
    pub(crate) fn begin(&mut self, coordinator: Option<ThreadId>) -> bool {
        let is_first = matches!(self.stage, Stage::Running);
        if is_first {
            self.stage = Stage::ShuttingDown { coordinator };
        }
        is_first
    }

    pub(crate) fn is_coordinated_by(&self, thread: ThreadId) -> bool {
        matches!(self.stage, Stage::ShuttingDown { coordinator } if coordinator == Some(thread))
    }

    /// Adds the notes and the unfinished hooks to the report, and publishes it.
    pub(crate) fn end(&mut self, mut report: Contents, overran: bool) {
        // A hook that called `exit` has done what it meant to.
        let stuck = self.running_hook.filter(|(_, runner)| !runner.is_exiting());
        let mut unfinished = Vec::from_iter(stuck.map(|(caller, _)| caller));
        for hook in mem::take(&mut self.hooks).into_iter().rev() {
            unfinished.push(hook.caller);
            // What it captured is user code to drop, and this may be the exiting thread.
            mem::forget(hook.run);
        }
        for caller in unfinished.iter().take(MOST_NOTES) {
            report.add_unfinished(format!("the hook from {caller} did not finish"));
        }
        if let more @ 1.. = unfinished.len().saturating_sub(MOST_NOTES) {
            report.add_unfinished(format!("{more} more hook(s) did not finish"));
        }
        report.notes.append(&mut self.notes);
        self.stage = Stage::Over(Conclusion { report: report.into(), overran });
    }

    pub(crate) fn conclusion(&self) -> Option<Conclusion> {
        match &self.stage {
            Stage::Over(conclusion) => Some(conclusion.clone()),
            _ => None,
        }
    }
}
