//! How each run of an exit test ended, and how that is told.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::process::ExitStatus;

use super::seed;

/// How much of the end of each stream is printed for a bad run.
const MOST_PRINTED_BYTES: usize = 16 << 10;

/// How a run ended. Where several apply, it is the first here that the test does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Ending {
    /// It was still running at the time limit.
    Hung,
    /// A signal killed it, or on Windows an exception.
    Killed,
    /// One of its threads printed Rust's panic message.
    Panicked,
    /// Its exit status was not the expected one.
    WrongStatus,
    /// The exit guard abandoned an object, failed to release one, or did not finish.
    Abandoned,
    /// The test's own [check](super::ExitTest::check) failed.
    FailedCheck,
    /// The exit guard released objects whose handles were still alive.
    Leaked,
    /// None of the above.
    Clean,
}

impl Display for Ending {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hung => "hung",
            Self::Killed => "killed by a signal",
            Self::Panicked => "panicked",
            Self::WrongStatus => "wrong status",
            Self::Abandoned => "abandoned",
            Self::FailedCheck => "failed its check",
            Self::Leaked => "leaked",
            Self::Clean => "clean",
        })
    }
}

/// One child process, after its end.
#[derive(Clone, Debug)]
pub struct Run {
    pub(super) seed: u64,
    pub(super) status: Option<ExitStatus>,
    pub(super) stdout: String,
    pub(super) stderr: String,
    pub(super) reports: Vec<String>,
    pub(super) complaint: Option<String>,
}

impl Run {
    /// Its seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Its exit status, or `None` if it hung.
    pub fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    /// What it wrote to standard output.
    pub fn stdout(&self) -> &str {
        &self.stdout
    }

    /// What it wrote to standard error.
    pub fn stderr(&self) -> &str {
        &self.stderr
    }

    /// The exit guard's reports as [JSON](crate::Report::to_json), one for each of its processes
    /// that ran the guard.
    pub fn reports(&self) -> &[String] {
        &self.reports
    }

    /// Everything that is amiss, worst first.
    pub(super) fn faults(&self, expected_status: i32) -> Vec<Ending> {
        let is_no_crash = |&code: &i32| code == expected_status || !is_exception(code);
        let code = self.status.map(|status| status.code().filter(is_no_crash));
        // A quote inside a JSON string is escaped, so no label can pass for one of these fields.
        let lacks = |field| self.reports.iter().any(|report| !report.contains(field));
        let faults = [
            (Ending::Hung, code.is_none()),
            (Ending::Killed, code == Some(None)),
            (Ending::Panicked, self.stderr.lines().any(is_panic_message)),
            (Ending::WrongStatus, code.flatten().is_some_and(|code| code != expected_status)),
            (Ending::Abandoned, lacks(r#""clean":true"#)),
            (Ending::FailedCheck, self.complaint.is_some()),
            (Ending::Leaked, lacks(r#""live_at_shutdown":[]"#)),
        ];
        faults.into_iter().filter_map(|(ending, applies)| applies.then_some(ending)).collect()
    }
}

/// Windows ends a process that crashes with the exception's code, whose top bits say "error".
fn is_exception(code: i32) -> bool {
    cfg!(windows) && code.cast_unsigned() >> 28 == 0xc
}

fn is_panic_message(line: &str) -> bool {
    line.split_once("thread '").is_some_and(|(_, rest)| rest.contains(" panicked at "))
}

impl Display for Run {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => writeln!(f, "seed {}, {status}", self.seed)?,
            None => writeln!(f, "seed {}, stopped at the time limit", self.seed)?,
        }
        let sections = [("stdout", &self.stdout), ("stderr", &self.stderr)]
            .into_iter()
            .chain(self.complaint.iter().map(|complaint| ("the check", complaint)))
            .chain(self.reports.iter().map(|report| ("the guard's report", report)));
        for (title, text) in sections.filter(|(_, text)| !text.is_empty()) {
            let start = text.len().saturating_sub(MOST_PRINTED_BYTES);
            let tail = (start..).find_map(|start| text.get(start..)).unwrap_or_default();
            let cut = if start > 0 { " (the end)" } else { "" };
            writeln!(f, "--- {title}{cut}\n{}", tail.trim_end())?;
        }
        Ok(())
    }
}

/// The result of an exit test. Its `Display` has the counts, the first bad run's output, and
/// how to repeat that run.
#[derive(Clone, Debug, Default)]
#[must_use = "call `assert_ok`, or the test cannot fail"]
pub struct Summary {
    counts: BTreeMap<Ending, usize>,
    first_bad: Option<(Ending, Run)>,
}

impl Summary {
    /// How many runs ended this way.
    pub fn count(&self, ending: Ending) -> usize {
        self.counts.get(&ending).copied().unwrap_or(0)
    }

    /// The first run whose ending was neither clean nor allowed.
    pub fn first_bad(&self) -> Option<&Run> {
        self.first_bad.as_ref().map(|(_, run)| run)
    }

    /// Prints the counts.
    ///
    /// # Panics
    ///
    /// If there was a bad run.
    #[track_caller]
    pub fn assert_ok(&self) {
        assert!(self.first_bad.is_none(), "{self}");
        println!("{self}");
    }

    pub(super) fn add(&mut self, run: Run, faults: &[Ending], allowed: &[Ending]) {
        let bad = faults.iter().find(|fault| !allowed.contains(fault));
        let ending = *bad.or(faults.first()).unwrap_or(&Ending::Clean);
        *self.counts.entry(ending).or_default() += 1;
        if bad.is_some() {
            self.first_bad.get_or_insert((ending, run));
        }
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "exit test, {} run(s)", self.counts.values().sum::<usize>())?;
        for (at, (ending, count)) in self.counts.iter().rev().enumerate() {
            write!(f, "{} {count} {ending}", if at == 0 { ":" } else { "," })?;
        }
        if let Some((ending, run)) = &self.first_bad {
            write!(f, "\nfirst bad run: {ending}, {run}")?;
            write!(f, "--- to repeat it, run this test with {}={}", seed::VARIABLE, run.seed)?;
        }
        Ok(())
    }
}
