//! The command line.

use clap::{Arg, Command};

use crate::console::{BAD_USAGE, CLEAN, tell};
use crate::supervise::witness;
use crate::{check, doctor, env, memory, run};

fn command() -> Command {
    Command::new("lastcall")
        .bin_name("lastcall")
        .about("Find and stop exit crashes in GPU programs")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([
            check::command(),
            memory::command(),
            run::command(),
            env::command(),
            Command::new("doctor")
                .about("List the drivers and devices, and run a short exit test on each"),
            Command::new(doctor::CHILD).hide(true).arg(Arg::new("device")),
            Command::new(witness::SUBCOMMAND).hide(true),
        ])
}

/// Runs the command, and returns its exit status.
#[inline(never)]
pub fn main() -> u8 {
    let mut words = std::env::args_os().collect();
    check::from_ctest(&mut words);
    let matches = command().get_matches_from(words);
    let outcome = match matches.subcommand() {
        Some(("check", matches)) => check::main(&check::Options::new(matches)),
        Some(("memory", matches)) => memory::main(&memory::Options::new(matches)),
        Some(("run", matches)) => run::main(matches),
        Some(("env", _)) => env::main(),
        Some((doctor::CHILD, matches)) => {
            let done = doctor::child(matches.get_one::<String>("device").map(String::as_str));
            done.map(|()| CLEAN).map_err(|error| error.to_string())
        }
        Some((witness::SUBCOMMAND, _)) => {
            witness::main();
            Ok(CLEAN)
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
