//! `lastcall run`: becomes the program, so that its process id, signals and exit status are its own.

use std::os::unix::process::CommandExt;
use std::{env, process};

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgAction, ArgMatches, Command};

use crate::arguments::{all, option, program, time};
use crate::launch::{self, Probe};
use crate::mode::Mode;

const KEEP_VARIABLE: &str = "LASTCALL_KEEP";

pub fn command() -> Command {
    Command::new("run")
        .about("Run a program, and keep its GPU drivers working until it has ended")
        .override_usage("lastcall run [OPTIONS] -- PROGRAM [ARGS]...")
        .args([
            option("keep", "PATTERN", "Also keep the libraries whose name has this in it")
                .value_parser(NonEmptyStringValueParser::new())
                .action(ArgAction::Append),
            time("deadline", "Wait this long for unfinished work at exit"),
            program(),
        ])
}

pub fn main(matches: &ArgMatches) -> Result<u8, String> {
    let deadline = matches.get_one("deadline").copied();
    let probe = Probe::locate()?;
    let mut command = probe.command(&Mode::Run { deadline }, &all(matches, "program"));
    let mut patterns: Vec<String> = all(matches, "keep");
    patterns.extend(env::var(KEEP_VARIABLE));
    if !patterns.is_empty() {
        command.env(KEEP_VARIABLE, patterns.join(","));
        command.env(Mode::FIRST_VARIABLE, process::id().to_string());
    }
    let error = command.exec();
    Err(launch::cannot_start(&command, &error))
}
