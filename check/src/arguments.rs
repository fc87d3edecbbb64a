//! The kinds of option that the subcommands share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, value_parser};

pub fn program() -> Arg {
    Arg::new("program")
        .value_name("PROGRAM")
        .help("The program and its arguments")
        .value_parser(value_parser!(OsString))
        .num_args(1..)
        .required(true)
        .trailing_var_arg(true)
}

pub fn option(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value).help(help)
}

pub fn file(name: &'static str, help: &'static str) -> Arg {
    option(name, "FILE", help).value_parser(value_parser!(PathBuf))
}

pub fn own() -> Arg {
    let own = file("own", "Only the sources in this file or folder are yours; may be repeated");
    own.value_name("PATH").action(ArgAction::Append)
}

pub fn flag(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).help(help).action(ArgAction::SetTrue)
}

pub fn time(name: &'static str, help: &'static str) -> Arg {
    option(name, "SECONDS", help).value_parser(seconds).allow_negative_numbers(true)
}

fn seconds(text: &str) -> Result<Duration, String> {
    let duration =
        text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a number of seconds above zero, such as 2.5".into())
}

/// Every value of an option.
pub fn all<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Vec<T> {
    matches.get_many(name).into_iter().flatten().cloned().collect()
}
