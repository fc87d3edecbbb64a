//! `lastcall check`: runs the program, then reports on the ledgers that it leaves.

mod options;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use self::options::Errand;
pub use self::options::{Options, command, from_ctest};
use crate::console::{self, tell};
use crate::findings::suppress::{self, Suppressions};
use crate::findings::verdict::{self, Verdict};
use crate::findings::{Findings, Outcome, OwnCode, Symbols};
use crate::mode::Mode;
use crate::output::{self, OutputFile};
use crate::report::Format;
use crate::report::wording::{Report, count, outcome_text};
use crate::supervise::{Run, Supervisor};

/// What is kept from one run to the next.
pub struct Checker {
    pub supervisor: Supervisor,
    pub symbols: Symbols,
    pub wants_stories: bool,
}

impl Checker {
    pub fn run_once(
        &mut self,
        program: &[OsString],
        timeout: Option<Duration>,
        adjust: impl FnOnce(&mut Command),
    ) -> Result<(Outcome, Verdict), String> {
        let Run { folder, outcome, unseen } =
            self.supervisor.run(|folder| Mode::Check { folder }, program, timeout, adjust)?;
        let folder = folder.path();
        let mut verdict =
            verdict::of_run(folder, &program[0], &outcome, &mut self.symbols, self.wants_stories)
                .map_err(|error| format!("cannot read the results in {folder:?}: {error}"))?;
        verdict.unseen.extend(unseen);
        Ok((outcome, verdict))
    }
}

pub fn main(options: &Options) -> Result<u8, String> {
    // A bad option or file should fail before a long run does.
    let suppressions =
        Suppressions::load(&options.allowed, &options.frameworks, &options.suppressions)?;
    let symbols = Symbols::new(OwnCode::new(&options.own_paths)?);
    let paths: Vec<_> = options.outputs.iter().map(|(_, path)| path).collect();
    output::require_distinct(&paths, &options.suppressions)?;
    match &options.errand {
        None => check(options, suppressions, symbols),
        Some(Errand::Validate) => Ok(console::CLEAN),
        Some(Errand::Report { test }) => report_test(options, test, suppressions, symbols),
        Some(Errand::Exempt { test }) => {
            in_own_run(|folder| verdict::exempt_test(&folder, test)).map(|()| console::CLEAN)
        }
    }
}

fn check(
    options: &Options,
    mut suppressions: Suppressions,
    symbols: Symbols,
) -> Result<u8, String> {
    let create = |(format, path): &(Format, PathBuf)| match format {
        Format::Suppressions => Ok((*format, OutputFile::create_or_keep(path)?)),
        _ => Ok::<_, String>((*format, OutputFile::create(path)?)),
    };
    let files = options.outputs.iter().map(create).collect::<Result<Vec<_>, _>>()?;

    let wants_stories = options.has_timeline || options.writes(Format::Html);
    let mut checker = Checker { supervisor: Supervisor::new()?, symbols, wants_stories };
    let mut findings = Findings::default();
    let mut outcomes = Vec::<Outcome>::new();
    while findings.runs < options.runs
        && !outcomes.last().is_some_and(|last| last.was_asked_to_stop || last.interrupted.is_some())
    {
        let (outcome, verdict) =
            checker.run_once(&options.program, options.timeout, |command| {
                if options.wants_failures {
                    command.env(Mode::FAILURES_VARIABLE, "1");
                }
            })?;
        suppressions.begin_run();
        let found = findings.add_run(verdict, |finding| suppressions.covers(finding));
        if options.runs > 1 {
            let found = count(found as u64, "finding");
            tell(&format!(
                "run {} of {}: {found}; {}",
                findings.runs,
                options.runs,
                outcome_text(&outcome)
            ));
        }
        outcomes.push(outcome);
    }
    findings.unused_suppressions = suppressions.unused();
    findings.frameworks = suppress::frameworks_among(findings.all());

    let mut report = Report {
        depth: options.depth,
        has_timeline: options.has_timeline,
        allows_no_gpu: options.allows_no_gpu,
        ..Report::new(&findings, &outcomes)
    };
    let status = status(options, &report);
    report.hidden_failure =
        outcomes.iter().find_map(Outcome::failure).filter(|_| status == console::CLEAN);
    if !options.writes(Format::Text) && !options.writes(Format::Ctest) {
        // The program's last line may have no end.
        let _ =
            std::io::stderr().write_all(format!("\n{}", Format::Text.write(&report)).as_bytes());
    }
    // One file's failure does not cost the others.
    let written: Vec<_> =
        files.into_iter().map(|(format, file)| file.write(&format.write(&report))).collect();
    written.into_iter().collect::<Result<(), _>>().map(|()| status)
}

fn status(options: &Options, report: &Report<'_>) -> u8 {
    let Report { findings, outcomes, .. } = *report;
    // CTest counts the defects apart from whether a test passed.
    let is_for_ctest = options.writes(Format::Ctest);
    let failure = outcomes.iter().find_map(Outcome::failure);
    match (outcomes.last().and_then(|outcome| outcome.interrupted), failure) {
        (Some(signal), _) => 128 + signal as u8,
        (_, Some(failure)) if options.keeps_status || is_for_ctest => failure,
        _ if is_for_ctest && outcomes.iter().all(Outcome::has_succeeded) => console::CLEAN,
        _ if !findings.unseen.is_empty() => console::BAD_USAGE,
        _ if !findings.all().is_empty() => console::FINDINGS,
        _ if report.misses_gpu() => console::NO_DRIVER,
        _ => console::CLEAN,
    }
}

/// Gives `read` the folder of the run that this process is part of.
fn in_own_run<T>(read: impl FnOnce(PathBuf) -> std::io::Result<T>) -> Result<T, String> {
    let mode = std::env::var_os(Mode::VARIABLE).and_then(|it| Mode::decode(&it));
    let Some(Mode::Check { folder }) = mode else {
        return Err("this process is not under `lastcall check`".into());
    };
    read(folder.clone()).map_err(|error| format!("cannot read the results in {folder:?}: {error}"))
}

fn report_test(
    options: &Options,
    test: &str,
    mut suppressions: Suppressions,
    mut symbols: Symbols,
) -> Result<u8, String> {
    let verdict = in_own_run(|folder| verdict::of_test(&folder, test, &mut symbols))?;
    let mut findings = Findings::default();
    let found = findings.add_run(verdict, |finding| suppressions.covers(finding));
    let report = Report { depth: options.depth, ..Report::new(&findings, &[]) };
    let _ = std::io::stdout().write_all(Format::Text.write(&report).as_bytes());
    let _ = std::io::stdout().flush();
    Ok(if found == 0 { console::CLEAN } else { console::FINDINGS })
}
