//! The options of `lastcall memory`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgMatches, Command, value_parser};

use crate::arguments::{all, file, option, own, program};
use crate::report::memory::{html, json, text};
use crate::usage::Usage;

const HELP: &str = "\
The exit status is the program's. If that is 0, --fail-on-growth gives 1 for too much growth, 2 if a process could not be watched, and 3 if no GPU memory was seen.

In the name of a file that is written, %p is a process id and %q{NAME} a variable.";

pub type Format = fn(&Usage) -> String;

const OUTPUTS: [(Format, &str, &str); 3] = [
    (text::write, "log", "Write the report to this file, and not to the terminal"),
    (json::write, "json", "Also write the report to this file, as JSON"),
    (html::write, "html", "Also write a page with memory over time and a flame graph of the peak"),
];

pub struct Options {
    pub program: Vec<OsString>,
    pub process: Option<u32>,
    pub outputs: Vec<(Format, PathBuf)>,
    pub has_log: bool,
    pub most_growth: Option<u64>,
    pub own_paths: Vec<PathBuf>,
}

pub fn command() -> Command {
    Command::new("memory")
        .about("Run a program, and report which lines hold its GPU memory, and which keep growing")
        .override_usage("lastcall memory [OPTIONS] -- PROGRAM [ARGS]...\n       lastcall memory [OPTIONS] --pid PID")
        .after_help(HELP)
        .args(OUTPUTS.map(|(_, name, help)| file(name, help)))
        .args([
            option("pid", "PID", "Report on a program that is running under `lastcall memory`")
                .value_parser(value_parser!(u32).range(1..))
                .allow_negative_numbers(true)
                .conflicts_with("program"),
            option("fail-on-growth", "SIZE", "Exit with status 1 if memory grew by more than this, such as 10MiB")
                .value_parser(bytes)
                .allow_hyphen_values(true),
            own(),
            program().required(false).required_unless_present("pid"),
        ])
}

/// `K`, `M`, `G` and `T` are powers of 1024, as `KiB` and the like are. `KB` and the like are of 1000.
fn bytes(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = unit.get(..1).and_then(|letter| "kmgt".find(letter)).map(|index| index as i32 + 1);
    let factor = match (power, unit.get(1..)) {
        (None, _) if matches!(unit, "" | "b") => Some(1.0),
        (Some(power), Some("" | "ib")) => Some(1024f64.powi(power)),
        (Some(power), Some("b")) => Some(1000f64.powi(power)),
        _ => None,
    };
    let number = number.trim().parse::<f64>().ok().filter(|&number| number >= 0.0);
    let bytes = number.zip(factor).map(|(number, factor)| (number * factor) as u64);
    bytes.ok_or_else(|| "expected a size, such as 0, 512KiB or 1.5GiB".into())
}

impl Options {
    pub fn new(matches: &ArgMatches) -> Self {
        let output = |&(format, name, _): &(Format, &str, &str)| {
            Some((format, matches.get_one(name).cloned()?))
        };
        Self {
            program: all(matches, "program"),
            process: matches.get_one("pid").copied(),
            outputs: OUTPUTS.iter().filter_map(output).collect(),
            has_log: matches.contains_id("log"),
            most_growth: matches.get_one("fail-on-growth").copied(),
            own_paths: all(matches, "own"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::bytes;

    #[test]
    fn sizes_take_the_usual_units() {
        let good = [
            ("0", 0),
            ("12B", 12),
            ("1.5k", 1536),
            ("10 MiB", 10 << 20),
            ("2MB", 2_000_000),
            ("1G", 1 << 30),
        ];
        good.into_iter().for_each(|(text, size)| assert_eq!(bytes(text), Ok(size), "{text}"));
        for bad in ["", "MiB", "-1", "1x", "1é", "nan", "inf", "1 MiBs", "1,5M"] {
            assert!(bytes(bad).is_err(), "{bad}");
        }
    }
}
