//! One finding.

use super::stack::{Role, Stack};
use crate::ledger::{Fault, Phase, Rule, Wait};

/// This many objects from one place are a pile.
const PILE: u64 = 10;

/// What makes two findings the same.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    cause: Cause,
    program: String,
    kind: Option<ObjectKind>,
    /// From the call that the program wrote outwards, since one such call makes many of the driver's.
    stacks: Vec<Stack>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cause {
    Fault(Fault),
    /// The moment is unknown in a process that the probe was not in, or that was killed from outside
    /// before it had called a driver.
    Crash {
        signal: i32,
        moment: Option<Moment>,
    },
    Hang {
        moment: Option<Moment>,
    },
}

/// How far a process had come when it crashed or hung.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Moment {
    pub phase: Phase,
    /// Python tears itself down before `exit` begins.
    pub is_python_ending: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ObjectKind {
    pub api: String,
    pub noun: String,
}

/// How objects came to be left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leak {
    PiledUp,
    /// Others from the same place were released.
    Lost,
    Kept,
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

#[derive(Clone, PartialEq)]
pub struct Thread {
    pub id: u32,
    /// Unless it is only the program's.
    pub name: Option<String>,
    pub is_main: bool,
    /// The API whose driver started it.
    pub started_by: Option<String>,
}

/// A GPU library had begun to shut down when a process crashed.
pub struct LateUse {
    /// The library that is to blame, or with no `used`, all that may be.
    pub ended: Vec<GpuLibrary>,
    /// The one that a thread was in. After an abort, or a call through a null pointer, that is unknown.
    pub used: Option<GpuLibrary>,
    /// That thread, unless no code of the program's was seen to call the library.
    pub user: Option<Thread>,
}

#[derive(Clone, PartialEq)]
pub struct GpuLibrary {
    pub path: String,
    /// Such as "the CUDA runtime".
    pub part_of: String,
    /// Whether `path` is a file of the program's, with the library linked in.
    pub is_linked_in: bool,
}

/// Where a process and its threads were at the time limit.
pub struct Hang {
    pub standstill: Standstill,
    /// Every thread. The first group has the one that holds up the exit.
    pub groups: Vec<ThreadGroup>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standstill {
    InMain,
    /// The script has ended, and Python waits for its threads.
    PythonThreads,
    /// Python is tearing itself down, or `exit` has begun.
    Ending,
    /// The main thread has ended by `pthread_exit`, and others of the program's go on.
    AfterMainThread,
    OnlyDriverThreads,
    /// The main thread gave no answer, and `exit` has not begun.
    Unknown,
}

/// Threads that are at the same place.
pub struct ThreadGroup {
    pub threads: Vec<Thread>,
    /// `None` if they gave no answer.
    pub stack: Option<Stack>,
    /// The thread that they wait for, where that is known.
    pub wait: Option<(Wait, u32)>,
    /// Whether that thread waits for them in the end.
    pub is_deadlocked: bool,
}

pub struct Finding {
    pub cause: Cause,
    pub program: String,
    pub kind: Option<ObjectKind>,
    pub leak: Option<Leak>,
    /// Whether the objects were alive when their test had ended, and are not known to stay so.
    pub only_outlived_test: bool,
    /// Whether it is in a test that is marked as not to be checked.
    pub is_exempt: bool,
    pub stacks: Vec<Stack>,
    /// Those that had it, in the run that `count` is from.
    pub processes: Vec<Process>,
    /// How many runs had it.
    pub runs: u32,
    /// Whether protection would prevent it.
    pub is_curable: bool,
    /// The thread that crashed.
    pub thread: Option<Thread>,
    /// Whether a crash came as Python was ending a daemon thread.
    pub is_in_daemon: bool,
    pub late_use: Option<LateUse>,
    pub hang: Option<Hang>,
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

impl Leak {
    pub const WORST_FIRST: [Self; 3] = [Self::PiledUp, Self::Lost, Self::Kept];

    pub fn of(left: u64, ever_made: u64) -> Self {
        match left {
            PILE.. => Self::PiledUp,
            _ if ever_made > left => Self::Lost,
            _ => Self::Kept,
        }
    }

    /// Its place in [`Self::WORST_FIRST`].
    pub fn rank(self) -> usize {
        Self::WORST_FIRST.iter().take_while(|&&leak| leak != self).count()
    }
}

impl Cause {
    pub fn moment(self) -> Option<Moment> {
        match self {
            Self::Crash { moment, .. } | Self::Hang { moment } => moment,
            Self::Fault(_) => None,
        }
    }
}

impl Finding {
    pub fn new(cause: Cause, program: String) -> Self {
        Self {
            cause,
            program,
            kind: None,
            leak: None,
            only_outlived_test: false,
            is_exempt: false,
            stacks: Vec::new(),
            processes: Vec::new(),
            runs: 1,
            is_curable: false,
            thread: None,
            is_in_daemon: false,
            late_use: None,
            hang: None,
            code: None,
            culprit: None,
            count: 1,
            handle: None,
            bytes: 0,
            last_calls: Vec::new(),
        }
    }

    pub fn rule(&self) -> Rule {
        match self.cause {
            Cause::Fault(fault) => fault.rule(),
            Cause::Crash { .. } => Rule::Crash,
            Cause::Hang { .. } => Rule::Hang,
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
        Identity {
            cause: self.cause,
            program: self.program.clone(),
            kind: self.kind.clone(),
            stacks: stacks.map(as_written).collect(),
        }
    }

    pub fn blame(&mut self, culprit: &Self) {
        self.culprit = Some(Box::new(culprit.identity()));
        self.is_curable = culprit.is_curable;
    }

    pub fn stack(&self, role: Role) -> Option<&Stack> {
        self.stacks.iter().find(|stack| stack.role == role)
    }

    /// The stack at which the fault lies.
    pub fn main_stack(&self) -> Option<&Stack> {
        self.stack(Role::Used).or(self.stack(Role::Last)).or(self.stacks.first())
    }

    /// Takes in a repeat from the same run.
    pub(super) fn absorb(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.leak = self.leak.into_iter().chain(other.leak).min_by_key(|leak| leak.rank());
        self.is_curable &= other.is_curable;
        self.only_outlived_test &= other.only_outlived_test;
        self.processes.extend(other.processes);
        self.processes.sort();
        self.processes.dedup();
        if self.rule() == Rule::Leak {
            self.bytes = self.bytes.saturating_add(other.bytes);
            self.handle = None;
        }
    }
}
