//! The command line, and the exit statuses.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use crate::check::Format;
use crate::launch::{self, Probe};
use crate::mode::Mode;
use crate::terms::Rule;
use crate::{check, doctor};

pub const CLEAN: u8 = 0;
pub const FINDINGS: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const NO_DRIVER: u8 = 3;

const CHECK_HELP: &str = "\
Exit status: 0 clean, 1 findings, 2 bad usage, or the program could not be started or checked, 3 no driver call was seen.

In the name of a file that is written, %p is a process id and %q{NAME} a variable.

A line of a suppressions file is `RULE library:PATTERN`, or has `function:`, `python:` or `stack:`. In a pattern, * matches anything.";

/// The options that name a file to write.
const OUTPUTS: [(Format, &str, &str); 6] = [
    (Format::Log, "log", "Write the report to this file, and not to standard error"),
    (Format::Json, "json", "Also write the findings to this file, as JSON"),
    (
        Format::Html,
        "html",
        "Also write the findings, the exit's timeline and the live objects, as a page",
    ),
    (Format::Junit, "junit", "Also write the findings as JUnit's XML"),
    (Format::Sarif, "sarif", "Also write the findings as SARIF"),
    (
        Format::Suppressions,
        "write-suppressions",
        "Write the suppressions that make these findings pass",
    ),
];

fn command() -> Command {
    let program = Arg::new("program")
        .value_name("PROGRAM")
        .help("The program and its arguments")
        .value_parser(value_parser!(OsString))
        .num_args(1..)
        .required(true)
        .trailing_var_arg(true);
    let option = |name: &'static str, value: &'static str, help: &'static str| {
        Arg::new(name).long(name).value_name(value).help(help)
    };
    let file =
        |name, help| option(name, "FILE", help).value_parser(value_parser!(std::path::PathBuf));
    let flag = |name: &'static str, help: &'static str| {
        Arg::new(name).long(name).help(help).action(ArgAction::SetTrue)
    };
    let time = |name, help| {
        option(name, "SECONDS", help).value_parser(seconds).allow_negative_numbers(true)
    };
    let rules: Vec<_> = Rule::ALL.iter().map(|rule| rule.text()).collect();

    let check = Command::new("check")
        .about("Run a program, and report how it misuses CUDA, OpenCL or Level Zero, at exit above all")
        .override_usage("lastcall check [OPTIONS] -- PROGRAM [ARGS]...")
        .after_help(format!("Rules: {}.\n\n{CHECK_HELP}", rules.join(", ")))
        .args(OUTPUTS.map(|(_, name, help)| file(name, help)))
        .args([
            flag("keep-status", "If the program fails, exit with its status"),
            flag("failed-calls", "Also report each driver call that gives an error"),
            flag("timeline", "Print what ran after `main`, in order"),
            time("timeout", "End a run that takes longer, and report a hang"),
            option("runs", "N", "Run it this many times, and give each finding's rate")
                .value_parser(value_parser!(u32).range(1..))
                .allow_negative_numbers(true)
                .default_value("1"),
            option(
                "depth",
                "N",
                "Print this many frames of a stack, and not 10; 0 prints all, runtimes' too",
            )
            .value_parser(value_parser!(usize))
            .allow_negative_numbers(true),
            option("allow", "RULE", "Do not report this rule; may be repeated")
                .value_parser(Rule::parse)
                .action(ArgAction::Append),
            option("framework", "NAME", "Do not report what it keeps on purpose; may be repeated")
                .value_parser(check::FRAMEWORKS.map(|(name, _)| name))
                .ignore_case(true)
                .action(ArgAction::Append),
            option("of-test", "TEST", "").hide(true).allow_hyphen_values(true),
            file("suppressions", "Do not report what this file lists; may be repeated")
                .action(ArgAction::Append),
            program.clone(),
        ]);
    let run = Command::new("run")
        .about("Run a program, and keep its threads and work out of the driver when it exits")
        .override_usage("lastcall run [OPTIONS] -- PROGRAM [ARGS]...")
        .args([
            time("deadline", "Wait this long for unfinished work at exit, and not half a second"),
            program,
        ]);
    Command::new("lastcall")
        .bin_name("lastcall")
        .about("Find and stop exit crashes in CUDA, OpenCL and Level Zero programs")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([
            check,
            run,
            Command::new("doctor")
                .about("List the drivers and devices, and run a short exit test on each"),
            Command::new(doctor::CHILD).hide(true).arg(Arg::new("device")),
        ])
}

fn seconds(text: &str) -> Result<Duration, String> {
    let duration =
        text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a number of seconds above zero, such as 2.5".into())
}

fn all<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Vec<T> {
    matches.get_many(name).into_iter().flatten().cloned().collect()
}

fn check(matches: &ArgMatches) -> Result<u8, String> {
    let output =
        |&(format, name, _): &(Format, &str, &str)| Some((format, matches.get_one(name).cloned()?));
    let options = check::Options {
        program: all(matches, "program"),
        outputs: OUTPUTS.iter().filter_map(output).collect(),
        has_timeline: matches.get_flag("timeline"),
        keeps_status: matches.get_flag("keep-status"),
        wants_failures: matches.get_flag("failed-calls"),
        timeout: matches.get_one("timeout").copied(),
        runs: *matches.get_one("runs").expect("it has a default"),
        depth: matches.get_one("depth").copied().unwrap_or(check::DEPTH),
        allowed: all(matches, "allow"),
        frameworks: all::<String>(matches, "framework")
            .iter()
            .map(|it| it.to_lowercase())
            .collect(),
        suppressions: all(matches, "suppressions"),
    };
    match matches.get_one::<String>("of-test") {
        Some(test) => check::report_test(&options, test),
        None => check::main(&options),
    }
}

/// Becomes the program, so that its process id, signals and exit status are its own.
fn run(matches: &ArgMatches) -> Result<u8, String> {
    let deadline = matches.get_one("deadline").copied();
    let probe = Probe::locate()?;
    let mut command = probe.command(&Mode::Run { deadline }, &all(matches, "program"));
    let error = command.exec();
    Err(launch::cannot_start(&command, &error))
}

/// Runs the command, and returns its exit status.
#[inline(never)]
pub fn main() -> u8 {
    let matches = command().get_matches();
    let outcome = match matches.subcommand() {
        Some(("check", matches)) => check(matches),
        Some(("run", matches)) => run(matches),
        Some((doctor::CHILD, matches)) => {
            let done = doctor::child(matches.get_one::<String>("device").map(String::as_str));
            done.map(|()| CLEAN).map_err(|error| error.to_string())
        }
        _ => doctor::main(),
    };
    if matches.subcommand_name() != Some(doctor::CHILD) {
        // SAFETY: this process has one thread. The report is for the program to write, not for the exit
        // guard that this command happens to link.
        unsafe { std::env::remove_var("LASTCALL_REPORT") };
    }
    outcome.unwrap_or_else(|message| {
        tell(&message);
        BAD_USAGE
    })
}

/// Writes a line to standard error.
pub fn tell(message: &str) {
    let _ = std::io::stderr().write_all(format!("lastcall: {message}\n").as_bytes());
}

/// Escapes what a terminal would act on: names come from the program's files and drivers.
pub fn printable(text: &str) -> String {
    let is_active = |it: char| {
        it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|it| if is_active(it) { it.escape_default().to_string() } else { it.to_string() })
        .collect()
}
