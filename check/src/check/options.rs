//! The options of `lastcall check`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use crate::arguments::{all, file, flag, option, own, program, time};
use crate::findings::suppress::FRAMEWORKS;
use crate::ledger::Rule;
use crate::report::Format;

const HELP: &str = "\
Exit status: 0 clean, 1 findings, 2 bad usage, or the program could not be started or checked, 3 no use of a GPU driver was seen.

In the name of a file that is written, %p is a process id and %q{NAME} a variable.

A line of a suppressions file is `RULE library:PATTERN`, or has `function:`, `python:` or `stack:`. In a pattern, * matches anything.";

/// The options that name a file to write. One with no help is hidden.
const OUTPUTS: [(Format, &str, &str); 7] = [
    (Format::Text, "log", "Write the report to this file, and not to standard error"),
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
    (Format::Ctest, "log-file", ""),
];

pub struct Options {
    pub program: Vec<OsString>,
    pub outputs: Vec<(Format, PathBuf)>,
    pub has_timeline: bool,
    pub keeps_status: bool,
    pub allows_no_gpu: bool,
    pub wants_failures: bool,
    pub timeout: Option<Duration>,
    pub runs: u32,
    pub depth: Option<usize>,
    pub own_paths: Vec<PathBuf>,
    pub allowed: Vec<Rule>,
    pub frameworks: Vec<String>,
    pub suppressions: Vec<PathBuf>,
    pub errand: Option<Errand>,
}

/// What the plugin of pytest asks for, in place of a run.
pub enum Errand {
    /// Only say whether the options are good.
    Validate,
    /// From inside a run, print the findings of a test that has ended.
    Report { test: String },
    /// From inside a run, leave the findings of a test out of its verdict.
    Exempt { test: String },
}

pub fn command() -> Command {
    let repeated = |arg: Arg| arg.action(ArgAction::Append);
    let for_test = |name| option(name, "TEST", "").hide(true).allow_hyphen_values(true);
    Command::new("check")
        .about("Run a program, and report its GPU leaks, its misuse of a driver, and why it crashes or hangs")
        .override_usage("lastcall check [OPTIONS] -- PROGRAM [ARGS]...")
        .after_help(format!("Rules: {}.\n\n{HELP}", Rule::WORST_FIRST.map(Rule::name).join(", ")))
        .args(OUTPUTS.map(|(_, name, help)| file(name, help).hide(help.is_empty())))
        .args([
            flag("keep-status", "If the program fails, exit with its status"),
            flag("allow-no-gpu", "Let a program pass that uses no GPU driver"),
            flag("failed-calls", "Also report each driver call that gives an error"),
            flag("timeline", "Print what ran after `main`, in order"),
            time("timeout", "End a run that takes longer, and show where each thread is"),
            option("runs", "N", "Run it this many times, and give each finding's rate")
                .value_parser(value_parser!(u32).range(1..))
                .allow_negative_numbers(true)
                .default_value("1"),
            option("depth", "N", "Print this many frames of a stack, and not 10, or 4 for a leak; 0 prints all")
                .value_parser(value_parser!(usize))
                .allow_negative_numbers(true),
            own(),
            repeated(option("allow", "RULE", "Do not report this rule; may be repeated").value_parser(Rule::parse)),
            repeated(option("framework", "NAME", "Do not report what it keeps on purpose; may be repeated"))
                .value_parser(FRAMEWORKS.map(|(name, _)| name))
                .ignore_case(true),
            repeated(file("suppressions", "Do not report what this file lists; may be repeated")),
            flag("validate", "").hide(true),
            for_test("of-test"),
            for_test("exempt-test"),
            program(),
        ])
        // The plugin of pytest adds flags to the user's own.
        .args_override_self(true)
}

/// CTest calls its memory checker as `lastcall --log-file FILE OPTIONS PROGRAM`. The options are the
/// user's, which may start with `check`, or else those for NVIDIA's tool.
pub fn from_ctest(words: &mut Vec<OsString>) {
    const NVIDIAS_OPTIONS: [&str; 4] = ["--tool", "memcheck", "--leak-check", "full"];
    if words.len() < 3 || words[1] != "--log-file" {
        return;
    }
    if words.get(3..7).is_some_and(|options| options == NVIDIAS_OPTIONS) {
        words.drain(3..7);
    } else if words.get(3).is_some_and(|word| word == "check") {
        words.remove(3);
    }
    words.insert(1, "check".into());
}

impl Options {
    pub fn new(matches: &ArgMatches) -> Self {
        let output = |&(format, name, _): &(Format, &str, &str)| {
            Some((format, matches.get_one(name).cloned()?))
        };
        let test = |name| matches.get_one::<String>(name).cloned();
        let errands = [
            matches.get_flag("validate").then_some(Errand::Validate),
            test("of-test").map(|test| Errand::Report { test }),
            test("exempt-test").map(|test| Errand::Exempt { test }),
        ];
        Self {
            program: all(matches, "program"),
            outputs: OUTPUTS.iter().filter_map(output).collect(),
            has_timeline: matches.get_flag("timeline"),
            keeps_status: matches.get_flag("keep-status"),
            allows_no_gpu: matches.get_flag("allow-no-gpu") || matches.contains_id("log-file"),
            wants_failures: matches.get_flag("failed-calls"),
            timeout: matches.get_one("timeout").copied(),
            runs: *matches.get_one("runs").expect("it has a default"),
            depth: matches.get_one("depth").copied(),
            own_paths: all(matches, "own"),
            allowed: all(matches, "allow"),
            frameworks: all::<String>(matches, "framework")
                .iter()
                .map(|it| it.to_lowercase())
                .collect(),
            suppressions: all(matches, "suppressions"),
            errand: errands.into_iter().flatten().next(),
        }
    }

    pub fn writes(&self, format: Format) -> bool {
        self.outputs.iter().any(|output| output.0 == format)
    }
}
