//! The model test: several threads run random operations on several runtimes, contexts and queues,
//! and compare every value that they read with a copy that the CPU keeps. The process then ends at
//! a random moment in a random way, and the driver's door must have seen every object released.
//!
//! A seed fixes the plan and each thread's choices, but not how the threads interleave.
//! `LASTCALL_TEST_SEEDS=100..200` chooses the seeds.

mod buffers;
mod ending;
mod events;
#[path = "../rig/exporter.rs"]
mod exporter;
mod kinds;
mod launches;
mod ledger;
mod lifetimes;
mod managed;
mod mappings;
mod random;
mod recordings;
mod resets;
mod scope;
mod variables;
mod worker;
mod world;

use std::env;
use std::ops::Range;
use std::process::{Command, ExitCode};
use std::time::Duration;

use lastcall::testing::{self, ExitTest};
use testkit::{Case, DoorLog, Driver, Failed, Scratch, Trial};

use crate::ending::{Ending, Plan};

const SEED: &str = "LASTCALL_TEST_SEED";
const SEEDS: &str = "LASTCALL_TEST_SEEDS";
/// Set in the process that runs the model.
const CHILD: &str = "LASTCALL_TEST_MODEL";

fn main() -> ExitCode {
    exporter::serve_if_asked();
    if env::var_os(CHILD).is_some() {
        return ending::run(Plan::new(seeds().start));
    }
    let mut drivers = Driver::selected();
    drivers.extend(Some(Driver::named("everything")).filter(Driver::is_selected));
    let trials = seeds().flat_map(|seed| drivers.iter().map(move |driver| trial(driver, seed)));
    let sanitized = seeds().take(Ending::ALL.len()).filter_map(sanitized_trial);
    let resets = Case::new("resets", || resets::run(seeds().start)).cuda().without_door_check();
    let resets = resets.env("DOOR_ALLOW", "context-loss").env(SEED, seeds().start.to_string());
    testkit::main_with(&[resets], || sanitized.chain(trials).collect());
    ExitCode::SUCCESS
}

/// By default there are two seeds for each ending.
fn seeds() -> Range<u64> {
    let read = |name| env::var(name).ok().filter(|text| !text.trim().is_empty());
    if let Some(text) = read(SEED) {
        let seed = text.trim().parse().expect("a whole number in LASTCALL_TEST_SEED");
        return seed..seed + 1;
    }
    let Some(text) = read(SEEDS) else { return 0..2 * Ending::ALL.len() as u64 };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    match (first.trim().parse(), end.trim().parse()) {
        (Ok(first), Ok(end)) if first < end => first..end,
        _ => panic!("{SEEDS} is {text:?}, but must be a count or a range, such as 20 or 20..40"),
    }
}

fn trial(driver: &Driver, seed: u64) -> Trial {
    driver.trial(&format!("seed_{seed}"), move |driver| {
        let scratch = Scratch::new();
        let log = scratch.path().join("door.log");
        let mut command = Command::new(env::current_exe()?);
        command.envs(driver.env()).env("DOOR_LOG", &log);
        judge(command, seed)?;
        Ok(DoorLog::read(&log).check().map_err(|why| format!("at the driver's door: {why}"))?)
    })
}

/// The model makes queues after buffers, which the sanitizer takes for a use before the allocation.
fn sanitized_trial(seed: u64) -> Option<Trial> {
    let name = format!("seed_{seed}");
    testkit::sanitized_trial(&name, "use-after-free", move |command| judge(command, seed))
}

fn judge(mut command: Command, seed: u64) -> Result<(), Failed> {
    command.env(CHILD, "1");
    // On a loaded machine a build can outlast the default, which is not what is tested.
    command.env("LASTCALL_DEADLINE", "100");
    let shows_output = env::args().any(|argument| argument.replace('-', "") == "nocapture");
    let summary = ExitTest::new()
        .runs(1)
        .seed(seed)
        .status(Plan::new(seed).ending.status().into())
        .time_limit(Duration::from_secs(300))
        .allow(testing::Ending::Leaked)
        .check(move |run| {
            if shows_output {
                print!("{}", run.stdout());
            }
            if !run.stdout().contains(ledger::AUDITED) {
                return Err("the exit handler that checks the ledger never ran".into());
            }
            Ok(())
        })
        .run_command(&mut command);
    if summary.first_bad().is_some() { Err(summary.into()) } else { Ok(()) }
}
