//! Runs each case in a child, which must end with [`STATUS`] and print what the case says.

use std::process::Command;
use std::time::Duration;

use lastcall_shutdown::{Graph, Settings};
use testkit::{Finished, Scratch, Trial};

use crate::common::PATIENCE;

/// Not 0, 1 or 101, so that no accident produces it.
pub const STATUS: i32 = 7;
const CASE: &str = "LASTCALL_TEST_CASE";

pub struct Case {
    pub name: &'static str,
    /// Unless it ends the process, Rust's `exit` is called after it.
    pub body: fn(),
    pub env: &'static [(&'static str, &'static str)],
    pub judge: fn(&Finished) -> bool,
}

macro_rules! case {
    ($body:ident $(, $variable:literal = $value:literal)* => $judge:expr) => {
        $crate::runner::Case { name: stringify!($body), body: $body, env: &[$(($variable, $value)),*], judge: $judge }
    };
}
pub(crate) use case;

/// A graph whose deadline is past the test's time limit, so that waiting for it fails the test.
pub fn patient_graph() -> Graph {
    Graph::new(Settings::default().deadline(PATIENCE * 100))
}

/// Writes a line at once, with no lock that a stopped thread could hold.
pub fn say(line: &str) {
    let line = format!("{line}\n");
    // SAFETY: the pointer and the length are those of `line`.
    unsafe { libc::write(1, line.as_ptr().cast(), line.len() as _) };
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a function of the executable, and aborts rather than unwinds.
    assert_eq!(unsafe { libc::atexit(handler) }, 0);
}

fn trial(case: Case) -> Trial {
    Trial::test(case.name, move || {
        let scratch = Scratch::new();
        let mut command = Command::new(std::env::current_exe()?);
        command.env(CASE, case.name).envs(case.env.iter().copied()).current_dir(scratch.path());
        let mut child = testkit::run(&mut command, Duration::from_secs(40));
        child.stdout = child.stdout.replace("\r\n", "\n");
        let has_status = child.status.and_then(|status| status.code()) == Some(STATUS);
        if has_status && (case.judge)(&child) { Ok(()) } else { Err(child.into()) }
    })
}

pub fn main(cases: Vec<Case>, is_ignored: fn(&str) -> bool) {
    let mut cases = cases.into_iter();
    let Ok(name) = std::env::var(CASE) else {
        let trials = cases.map(|case| {
            let is_ignored = is_ignored(case.name);
            trial(case).with_ignored_flag(is_ignored)
        });
        testkit::run_trials(trials.collect())
    };
    (cases.find(|case| case.name == name).unwrap().body)();
    std::process::exit(STATUS)
}
