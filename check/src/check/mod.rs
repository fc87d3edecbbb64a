//! `lastcall check`: runs the program, then forms the verdict from the ledgers that it leaves.

mod attribution;
mod finding;
mod html;
mod json;
mod leaks;
mod machine;
mod output;
mod reader;
mod report;
mod story;
mod supervise;
mod suppress;
mod symbols;
mod verdict;
mod words;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub use self::finding::Findings;
use self::output::OutputFile;
pub use self::report::{DEPTH, text as report_text};
use self::supervise::{Ending, Supervisor};
pub use self::suppress::FRAMEWORKS;
use self::suppress::Suppressions;
use self::symbols::Symbols;
use crate::cli::{self, tell};
use crate::launch::{self, Probe};
use crate::mode::Mode;
use crate::terms::Rule;
use crate::unseen::Listener;

pub struct Options {
    pub program: Vec<OsString>,
    pub outputs: Vec<(Format, PathBuf)>,
    pub has_timeline: bool,
    pub keeps_status: bool,
    pub wants_failures: bool,
    pub timeout: Option<Duration>,
    pub runs: u32,
    pub depth: usize,
    pub allowed: Vec<Rule>,
    pub frameworks: Vec<String>,
    pub suppressions: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Log,
    Json,
    Html,
    Junit,
    Sarif,
    Suppressions,
}

impl Options {
    fn writes(&self, format: Format) -> bool {
        self.outputs.iter().any(|output| output.0 == format)
    }

    fn load_suppressions(&self) -> Result<Suppressions, String> {
        Suppressions::load(&self.allowed, &self.frameworks, &self.suppressions)
    }
}

/// What is kept from one run to the next.
pub struct Checker {
    probe: Probe,
    supervisor: Supervisor,
    symbols: Symbols,
    wants_stories: bool,
}

impl Checker {
    pub fn new() -> Result<Self, String> {
        Ok(Self {
            probe: Probe::locate()?,
            supervisor: Supervisor::new(),
            symbols: Symbols::default(),
            wants_stories: false,
        })
    }

    pub fn run_once(
        &mut self,
        program: &[OsString],
        timeout: Option<Duration>,
        adjust: impl FnOnce(&mut Command),
    ) -> Result<(Ending, verdict::Verdict), String> {
        let folder = launch::scratch_folder()?;
        let listener = Listener::new(folder.path())
            .map_err(|error| format!("cannot make a socket for the probe: {error}"))?;
        let mut command =
            self.probe.command(&Mode::Check { folder: folder.path().into() }, program);
        adjust(&mut command);
        let ending = self
            .supervisor
            .run(&mut command, timeout)
            .map_err(|error| launch::cannot_start(&command, &error))?;
        let verdict = verdict::form(
            folder.path(),
            &program[0],
            &ending,
            &mut self.symbols,
            self.wants_stories,
        );
        let mut verdict = verdict
            .map_err(|error| format!("cannot read the results in {:?}: {error}", folder.path()))?;
        verdict.unseen.extend(listener.messages());
        Ok((ending, verdict))
    }
}

pub fn main(options: &Options) -> Result<u8, String> {
    let mut suppressions = options.load_suppressions()?;
    // A bad path should fail before a long run does.
    let paths: Vec<_> = options.outputs.iter().map(|(_, path)| path).collect();
    output::require_distinct(&paths, &options.suppressions)?;
    let create = |(format, path): &(Format, PathBuf)| match format {
        Format::Suppressions => Ok((*format, OutputFile::create_or_keep(path)?)),
        _ => Ok::<_, String>((*format, OutputFile::create(path)?)),
    };
    let files = options.outputs.iter().map(create).collect::<Result<Vec<_>, _>>()?;

    let wants_stories = options.has_timeline || options.writes(Format::Html);
    let mut checker = Checker { wants_stories, ..Checker::new()? };
    let mut findings = Findings::default();
    let mut endings = Vec::new();
    for run in 1..=options.runs {
        let (ending, verdict) = checker.run_once(&options.program, options.timeout, |command| {
            if options.wants_failures {
                command.env(Mode::FAILURES_VARIABLE, "1");
            }
        })?;
        suppressions.begin_run();
        let count = findings.add_run(verdict, |finding| suppressions.covers(finding));
        if options.runs > 1 {
            tell(&format!(
                "run {run} of {}: {}; {ending}",
                options.runs,
                words::count(count as u64, "finding")
            ));
        }
        endings.push(ending);
        if endings.last().is_some_and(|ending| ending.interrupted.is_some() || ending.had_ctrl_c) {
            break;
        }
    }

    findings.unused_suppressions = suppressions.unused();

    let failure = endings.iter().find_map(Ending::failure);
    let status = match (endings.last().and_then(|ending| ending.interrupted), failure) {
        (Some(signal), _) => 128 + signal as u8,
        (_, Some(failure)) if options.keeps_status => failure,
        _ if !findings.unseen.is_empty() => cli::BAD_USAGE,
        _ if findings.iter().next().is_some() => cli::FINDINGS,
        _ if findings.calls == 0 => cli::NO_DRIVER,
        _ => cli::CLEAN,
    };
    let mut text = report::text(&findings, &endings, options.depth, options.has_timeline);
    if failure.is_some() && status == cli::CLEAN {
        text.insert_str(text.len() - 1, ". Warning: only --keep-status passes that failure on");
    }
    if !options.writes(Format::Log) {
        // The program's last line may have no end.
        let _ = std::io::stderr().write_all(format!("\n{text}").as_bytes());
    }
    let write = |(format, file): (Format, OutputFile)| {
        file.write(&match format {
            Format::Log => text.clone(),
            Format::Json => format!("{:#}\n", json::document(&findings, &endings)),
            Format::Html => html::page(&findings, &endings, options.depth),
            Format::Junit => machine::junit(&findings, options.depth),
            Format::Sarif => format!("{:#}\n", machine::sarif(&findings)),
            Format::Suppressions => suppress::file_for(&findings),
        })
    };
    // One file's failure does not cost the others.
    let written: Vec<_> = files.into_iter().map(write).collect();
    written.into_iter().collect::<Result<(), _>>().map(|()| status)
}

/// From inside a run, prints the findings of one test that has ended. This is for the plugin of pytest.
pub fn report_test(options: &Options, test: &str) -> Result<u8, String> {
    let mode = std::env::var_os(Mode::VARIABLE).and_then(|it| Mode::decode(&it));
    let Some(Mode::Check { folder }) = mode else {
        return Err("this process is not under `lastcall check`".into());
    };
    let mut suppressions = options.load_suppressions()?;
    let verdict = verdict::of_test(&folder, test)
        .map_err(|error| format!("cannot read the results in {folder:?}: {error}"))?;
    let mut findings = Findings::default();
    let count = findings.add_run(verdict, |finding| suppressions.covers(finding));
    for finding in findings.causes_first() {
        for line in report::finding_lines(&findings, finding, options.depth) {
            let _ = writeln!(std::io::stdout(), "{}", cli::printable(&line));
        }
    }
    Ok(if count == 0 { cli::CLEAN } else { cli::FINDINGS })
}
