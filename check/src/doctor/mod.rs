//! `lastcall doctor`: lists the drivers and devices, and tests the exit on each.
//!
//! Drivers are loaded only in child processes, under `check`, so one that crashes or hangs is a result.

mod child;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use serde_json::Value;

pub use self::child::main as child;
use crate::check::Checker;
use crate::findings::{Findings, Symbols};
use crate::ledger::Rule;
use crate::report::Format;
use crate::report::wording::{Report, printable};
use crate::supervise::Supervisor;
use crate::{console, launch};

/// The hidden subcommand that does the work.
pub const CHILD: &str = "doctor-child";
const EXITS: u32 = 3;
const TIME_LIMIT: Duration = Duration::from_secs(60);

enum Outcome {
    Passed { stdout: String },
    Failed { why: String },
    Interrupted { status: u8 },
}

fn run_child(checker: &mut Checker, device: Option<&str>) -> Result<Outcome, String> {
    let own = std::env::current_exe()
        .map_err(|error| format!("cannot find this command's own file: {error}"))?;
    let words: Vec<OsString> =
        [own.into(), CHILD.into()].into_iter().chain(device.map(Into::into)).collect();
    let folder = launch::scratch_folder()?;
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| folder.path().join(name));
    let create =
        |path| File::create(path).map_err(|error| format!("cannot write {path:?}: {error}"));
    let streams = (create(&stdout)?, create(&stderr)?);
    let (ending, verdict) = checker.run_once(&words, Some(TIME_LIMIT), |command| {
        // The test is of the library's default, whatever the user's programs choose.
        command
            .stdout(streams.0)
            .stderr(streams.1)
            .env_remove("LASTCALL_EXIT")
            .env_remove("LASTCALL_REPORT");
    })?;
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();

    if let Some(sentence) = verdict.unseen.first() {
        return Err(sentence.clone());
    }
    let mut findings = Findings::default();
    let has_failed = !ending.has_succeeded();
    findings.add_run(verdict, |finding| has_failed && finding.rule() == Rule::Leak);
    Ok(match ending.interrupted {
        Some(signal) => Outcome::Interrupted { status: 128 + signal as u8 },
        None if !has_failed && findings.all().is_empty() => {
            Outcome::Passed { stdout: read(&stdout) }
        }
        None => Outcome::Failed {
            why: read(&stderr) + &Format::Text.write(&Report::new(&findings, &[ending])),
        },
    })
}

fn say(indent: usize, text: &str) {
    for line in text.lines() {
        let _ = writeln!(std::io::stdout(), "{:indent$}{}", "", printable(line));
    }
}

pub fn main() -> Result<u8, String> {
    let mut checker = Checker {
        supervisor: Supervisor::new()?,
        symbols: Symbols::default(),
        wants_stories: false,
    };
    let listing: Value = match run_child(&mut checker, None)? {
        // A driver may have printed lines of its own.
        Outcome::Passed { stdout } => stdout
            .lines()
            .rev()
            .find_map(|line| serde_json::from_str(line).ok().filter(Value::is_object))
            .unwrap_or_default(),
        Outcome::Interrupted { status } => return Ok(status),
        Outcome::Failed { why } => {
            say(0, "Loading the drivers FAILED:");
            say(2, &why);
            return Ok(console::FINDINGS);
        }
    };
    let list = |name| listing[name].as_array().map_or(&[][..], Vec::as_slice);
    let mut status = if list("devices").is_empty() { console::NO_DRIVER } else { console::CLEAN };

    for device in list("devices") {
        let field = |name| device[name].as_str().unwrap_or_default();
        say(0, &format!("{}  {}", field("id"), field("name")));
        say(2, field("details"));
        let mut outcomes = (0..EXITS).map(|_| run_child(&mut checker, Some(field("id"))));
        match outcomes.find(|outcome| !matches!(outcome, Ok(Outcome::Passed { .. }))).transpose()? {
            Some(Outcome::Interrupted { status }) => return Ok(status),
            Some(Outcome::Failed { why }) => {
                say(2, "exit test: FAILED");
                say(4, &why);
                status = console::FINDINGS;
            }
            _ => say(2, &format!("exit test: clean in {EXITS} of {EXITS} runs")),
        }
    }
    if list("devices").is_empty() {
        say(0, "No device was found. Install NVIDIA's driver, or an OpenCL one such as PoCL.");
    }
    if !list("problems").is_empty() {
        say(0, "Not usable:");
        list("problems").iter().filter_map(Value::as_str).for_each(|problem| say(2, problem));
    }
    Ok(status)
}
