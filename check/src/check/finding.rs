//! Findings, and how repeats are folded.

use std::collections::{BTreeMap, BTreeSet};

use super::attribution::file_name;
use super::leaks::Leak;
use super::story::Story;
use super::symbols::Location;
use super::verdict::Verdict;
use crate::terms::{Fault, Kind, Phase, Rule};

/// What makes two findings the same. Findings sort with the worst rule first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    rule: Rule,
    cause: Cause,
    program: String,
    kind: Option<Kind>,
    /// From the call that the program wrote outwards, since one such call makes many of the driver's.
    stacks: Vec<Stack>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Fault(Fault),
    /// The phase is unknown in a process that made no driver call.
    Crash {
        signal: i32,
        phase: Option<Phase>,
    },
    Hang {
        phase: Option<Phase>,
    },
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stack {
    /// `made`, `released`, `used`, `crashed`, `inside` for a call that has not returned, or `last`
    /// for a crashed thread's last call from Python.
    pub role: &'static str,
    /// The driver's function.
    pub call: Option<String>,
    pub frames: Vec<Location>,
    pub python: Vec<Location>,
    /// The static whose destructor is running, with the line that defines it.
    pub variable: Option<Location>,
    pub test: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    pub rank: Option<u32>,
    pub id: u32,
    pub arguments: Vec<String>,
    pub has_python: bool,
}

/// The last driver calls of one thread, oldest first.
pub struct LastCalls {
    pub thread: u32,
    pub calls: Vec<String>,
    /// Whether the last of them has not returned.
    pub is_inside: bool,
}

pub struct Finding {
    pub rule: Rule,
    pub cause: Cause,
    pub program: String,
    pub kind: Option<Kind>,
    pub leak: Option<Leak>,
    pub stacks: Vec<Stack>,
    /// Those that had it, in the run that `count` is from.
    pub processes: Vec<Process>,
    /// Its place among the findings of its run. Those of one process are in the order of time.
    pub position: usize,
    /// How many runs had it.
    pub runs: u32,
    /// Whether protection would prevent it.
    pub is_curable: bool,
    /// Whether a crash came as Python was ending a daemon thread.
    pub is_in_daemon: bool,
    /// The driver's code for a failed call.
    pub code: Option<i32>,
    /// For a crash, a hang or a leak, the finding that led to it.
    pub culprit: Option<Box<Identity>>,
    /// How often it happened in the run where it happened most. For a leak, how many objects.
    pub count: u64,
    /// One of the objects. Unknown for a leak of several.
    pub handle: Option<u64>,
    /// The object's size, or the leaked total. Zero if unknown.
    pub bytes: u64,
    pub last_calls: Vec<LastCalls>,
}

impl Finding {
    pub fn new(cause: Cause, program: String) -> Self {
        let rule = match cause {
            Cause::Fault(fault) => fault.rule(),
            Cause::Crash { .. } => Rule::Crash,
            Cause::Hang { .. } => Rule::Hang,
        };
        Self {
            rule,
            cause,
            program,
            kind: None,
            leak: None,
            stacks: Vec::new(),
            processes: Vec::new(),
            position: 0,
            runs: 1,
            is_curable: false,
            is_in_daemon: false,
            code: None,
            culprit: None,
            count: 1,
            handle: None,
            bytes: 0,
            last_calls: Vec::new(),
        }
    }

    pub fn identity(&self) -> Identity {
        let as_written = |stack: &Stack| Stack {
            call: stack.written_call().map(Into::into),
            frames: stack.outer_frames().into(),
            ..stack.clone()
        };
        // The stacks of a crash or a hang differ from run to run.
        let stacks = self.stacks.iter().filter(|_| matches!(self.cause, Cause::Fault(_)));
        let Self { rule, cause, kind, .. } = *self;
        let program = self.program.clone();
        Identity { rule, cause, program, kind, stacks: stacks.map(as_written).collect() }
    }

    pub fn blame(&mut self, culprit: &Self) {
        self.culprit = Some(Box::new(culprit.identity()));
        self.is_curable = culprit.is_curable;
    }

    pub fn stack(&self, role: &str) -> Option<&Stack> {
        self.stacks.iter().find(|stack| stack.role == role)
    }

    /// The stack at which the fault lies.
    pub fn main_stack(&self) -> Option<&Stack> {
        self.stack("used").or(self.stack("last")).or(self.stacks.first())
    }

    /// Names the finding in a suppressions file, with none of the characters that are special there.
    pub fn signature(&self) -> String {
        // The stacks of a crash or a hang differ from run to run.
        let stack = self.main_stack().filter(|_| matches!(self.cause, Cause::Fault(_)));
        let text = match stack {
            // Which call of a busy thread meets the exit is a matter of timing.
            Some(stack) if self.rule == Rule::ThreadAtExit => stack.thread_signature(),
            Some(stack) => stack.signature(),
            None => file_name(&self.program).into(),
        };
        let is_special = |it: char| it.is_control() || "*#\u{fffd}".contains(it);
        text.replace(is_special, "?").trim().into()
    }

    fn absorb(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.leak = self.leak.min(other.leak);
        self.is_curable &= other.is_curable;
        self.processes.extend(other.processes);
        self.processes.sort();
        self.processes.dedup();
        if self.rule == Rule::Leak {
            self.bytes = self.bytes.saturating_add(other.bytes);
            self.handle = None;
        }
    }
}

/// The findings of all runs so far.
#[derive(Default)]
pub struct Findings {
    all: BTreeMap<Identity, Finding>,
    suppressed: BTreeSet<Identity>,
    pub runs: u32,
    pub calls: u64,
    pub is_incomplete: bool,
    pub unseen: Vec<String>,
    /// Those of the first run that had the most findings, and how many it had.
    pub stories: Vec<Story>,
    most_in_a_run: usize,
    /// The suppressions that covered nothing, each as `FILE:LINE: TEXT`.
    pub unused_suppressions: Vec<String>,
}

impl Findings {
    /// Returns how many findings the run had.
    pub fn add_run(
        &mut self,
        verdict: Verdict,
        mut is_suppressed: impl FnMut(&Finding) -> bool,
    ) -> usize {
        self.runs += 1;
        self.calls = self.calls.saturating_add(verdict.calls);
        self.is_incomplete |= verdict.is_incomplete;
        self.unseen.extend(verdict.unseen);
        let mut folded = BTreeMap::<_, Finding>::new();
        let mut excused = BTreeSet::new();
        for (position, finding) in verdict.findings.into_iter().enumerate() {
            let identity = finding.identity();
            if is_suppressed(&finding) {
                self.suppressed.insert(identity);
                excused.extend(finding.culprit.filter(|_| finding.rule == Rule::Leak));
            } else if let Some(same) = folded.get_mut(&identity) {
                same.absorb(finding);
            } else {
                folded.insert(identity, Finding { position, ..finding });
            }
        }
        // A late thread is known only by its leaks, so it is no fault if they are all meant.
        for culprit in excused {
            if !folded.values().any(|it| it.culprit.as_ref() == Some(&culprit)) {
                self.suppressed.extend(folded.remove_entry(&culprit).map(|(identity, _)| identity));
            }
        }
        let count = folded.len();
        if self.runs == 1 || count > self.most_in_a_run {
            self.most_in_a_run = count;
            self.stories = verdict.stories;
        }
        for (identity, finding) in folded {
            let earlier = self.all.remove(&identity);
            let runs = earlier.as_ref().map_or(1, |earlier| earlier.runs + 1);
            let worst = earlier.filter(|earlier| earlier.count >= finding.count).unwrap_or(finding);
            self.all.insert(identity, Finding { runs, ..worst });
        }
        count
    }

    /// The worst rule comes first.
    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.all.values()
    }

    /// The same, but that the finding which led to another comes just before it, and that
    /// the leaks that matter come before the others.
    pub fn causes_first(&self) -> Vec<&Finding> {
        let mut sorted: Vec<_> = self.iter().collect();
        sorted.sort_by_key(|finding| (finding.rule, finding.leak, finding.position));
        let mut seen = BTreeSet::new();
        let all = sorted
            .into_iter()
            .flat_map(|finding| self.culprit_of(finding).into_iter().chain([finding]));
        all.filter(|&finding| seen.insert(std::ptr::from_ref(finding))).collect()
    }

    pub fn culprit_of(&self, finding: &Finding) -> Option<&Finding> {
        self.all.get(finding.culprit.as_deref()?)
    }

    pub fn saw_no_driver(&self) -> bool {
        self.calls == 0 && self.all.is_empty() && self.unseen.is_empty()
    }

    pub fn suppressed(&self) -> usize {
        self.suppressed.len()
    }
}
